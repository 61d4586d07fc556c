"""Making a `Glossary` from what a user gives: a table's file, or the terms themselves."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from t2t.errors import UserError
from t2t.system.files import is_path, locate, read_json
from t2t.text.glossary import LONGEST_TERM, Glossary

Terms = str | os.PathLike[str] | Mapping[str, str | Iterable[str]] | Iterable[tuple[str, str]]
"""A file, a mapping from each term to one or several translations, or pairs of terms."""
_TOO_LONG = f"has a term of over {LONGEST_TERM} characters."


class FaultyEntry(UserError):
    """A glossary has the right languages, but a row that cannot be used."""


def glossary_of(terms: Terms | None, languages: tuple[str, str]) -> Glossary | None:
    if terms is None:
        return None
    if is_path(terms):
        return Glossary(read_terms(locate(terms), languages))
    return Glossary(checked(terms))


def checked(
    terms: Mapping[str, str | Iterable[str]] | Iterable[tuple[str, str]],
) -> list[tuple[str, str]]:
    entries = terms.items() if isinstance(terms, Mapping) else terms
    wrong = "A glossary is a file, a dictionary from terms to translations, or a list of pairs."
    if not isinstance(entries, Iterable):
        raise UserError(wrong)
    pairs: list[Any] = []
    for number, entry in enumerate(entries, 1):
        if not isinstance(entry, tuple | list) or len(entry) != 2:
            raise UserError(wrong)
        source, targets = entry
        are_several = isinstance(targets, Iterable) and not isinstance(targets, str)
        for target in (list(targets) or [""]) if are_several else [targets]:
            if not all(isinstance(term, str) and term.strip() for term in (source, target)):
                raise UserError(f"Entry {number:,} of the glossary needs text on both sides.")
            if max(len(source), len(str(target))) > LONGEST_TERM:
                raise UserError(f"Entry {number:,} of the glossary {_TOO_LONG}")
            pairs.append((source, target))
    return pairs


def read_terms(path: Path, languages: tuple[str, str]) -> list[tuple[str, str]]:
    """The pairs of terms in any table that a corpus can be read from, or in a JSON object."""
    from t2t.data import readers  # Slow to import, and most translating does without.
    from t2t.data.readers.options import ReadOptions

    if not path.is_file():
        raise UserError(f"The glossary {path} is not a file.")
    if path.suffix.lower() == ".json" and isinstance(terms := read_json(path), dict):
        return checked(terms)
    source, target = languages[0] or "source", languages[1] or "target"
    try:
        blocks = list(readers.blocks((path,), ReadOptions((source, target))))
    except UserError as error:  # Its advice is about options that only corpora have.
        cause = "\n".join(line for line in str(error).splitlines() if " --" not in line)
        advice = f"Save the glossary in UTF-8, with a header row that names {source} and {target}."
        raise UserError(f"{cause or f'{path} cannot be read.'}\n{advice}") from error
    pairs = []
    for block in blocks:
        for line, pair in zip(block.lines, block, strict=True):
            if any(pair) and not all(pair):
                raise FaultyEntry(
                    f"{path}, line {line:,}: {max(pair)!r} has nothing on its other side.\n"
                    "To keep a term as it is, give it as its own translation."
                )
            if max(map(len, pair)) > LONGEST_TERM:
                raise FaultyEntry(f"{path}, line {line:,} {_TOO_LONG}")
            pairs += [pair] if all(pair) else []
    if pairs and [term.lower() for term in pairs[0]] == ["term", "translation"]:
        del pairs[0]
    if not pairs:
        raise UserError(f"The glossary {path} has no terms.")
    return pairs

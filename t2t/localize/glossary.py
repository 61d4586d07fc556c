"""Glossaries: reading the required translations of terms, and finding those terms in a text."""

import json
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import regex

from t2t.data.text import is_missing_value
from t2t.errors import UserError
from t2t.localize.segments import ATOM
from t2t.runtime.console import warn
from t2t.runtime.files import is_path, locate
from t2t.runtime.streams import ending, raw_lines
from t2t.text import languages as language_names
from t2t.text.sentences import UNSPACED

# In characters. A term's prefixes are all stored, so a longer one could fill memory.
_LONGEST_TERM = 200
_LEAST_INFLECTED = 4  # A term with fewer characters must be a whole word in the translation.
Terms = str | os.PathLike[str] | Mapping[str, str | Iterable[str]] | Iterable[tuple[str, str]]
"""A file, a mapping from each term to one or several translations, or pairs of terms."""
_LANGUAGE_CODE = re.compile(r"[a-z]{2}(?:[-_]\w+)?")
_OMEGAT = ".txt", ".tab", ".utf8"  # The endings of the translation tool OmegaT's glossaries.
_Entry = tuple[str, Any, Any]
"""A glossary's entry: its location for error messages, its term and its translation."""


class Term(NamedTuple):
    """A glossary term found at `atoms[start:end]`, with its translations in glossary order."""

    start: int
    end: int
    targets: tuple[str, ...]


class Glossary:
    """Terms and their translations.

    A lower-case term matches text in any case. A term with capitals must match exactly.
    """

    def __init__(
        self, pairs: Iterable[tuple[str, str]], fallback: "Glossary | None" = None
    ) -> None:
        """`pairs` are terms with their translations. Other terms are looked up in `fallback`."""
        self._entries: dict[str, list[tuple[str, str]]] = {}
        self._prefixes: set[str] = set()
        self._fallback = fallback
        for source, target in pairs:
            source, target = _tidy(source).replace("’", "'"), _tidy(target)
            self._entries.setdefault(source.lower(), []).append((source, target))
            self._prefixes |= {source[: atom.end()].lower() for atom in ATOM.finditer(source)}

    def find(self, atoms: Sequence[str], ignore_case: bool = False) -> list[Term]:
        """Find the terms in a text split into words and symbols. The longer wins an overlap."""
        matches: list[tuple[int, Term]] = []
        for start in range(len(atoms)):
            text = ""
            for end in range(start + 1, len(atoms) + 1):
                text += atoms[end - 1].replace("’", "'")
                if not self._begins_a_term(text.lower()):
                    break
                if targets := self._targets(text, ignore_case):
                    matches.append((len(text), Term(start, end, targets)))
        terms, taken = [], set[int]()
        for _, term in sorted(matches, key=lambda match: -match[0]):
            if taken.isdisjoint(places := range(term.start, term.end)):
                terms.append(term)
                taken.update(places)
        return sorted(terms)

    def _begins_a_term(self, text: str) -> bool:
        fallback = self._fallback
        return text in self._prefixes or bool(fallback and fallback._begins_a_term(text))

    def _targets(self, text: str, ignore_case: bool) -> tuple[str, ...]:
        entries = self._entries.get(text.lower(), [])
        exact = [target for source, target in entries if source == text]
        loose = [target for source, target in entries if source.islower() or ignore_case]
        if self._fallback and not exact and not loose:
            return self._fallback._targets(text, ignore_case)
        return tuple(dict.fromkeys(exact or loose))


def occurrences(targets: Sequence[str], translation: str) -> int:
    """Count the occurrences of `targets` in `translation`, also inflected or in compound words."""
    patterns = []
    for target in sorted(targets, key=len, reverse=True):
        first, rest = target[0], regex.escape(target[1:])
        begins = rf"{regex.escape(first)}|{regex.escape(first.upper())}"
        if len(target) < _LEAST_INFLECTED and not UNSPACED.search(target):
            patterns.append(rf"(?<!\w)(?:{begins}){rest}(?!\w)")
        else:
            patterns.append(rf"(?:{begins}|(?<=\p{{L}}){regex.escape(first.lower())}){rest}")
    return len(regex.findall("|".join(patterns), translation))


def _tidy(term: str) -> str:
    return " ".join(unicodedata.normalize("NFC", term).split())


class FaultyEntry(UserError):
    """The error for a glossary that has the right languages, but a row that cannot be used."""


def glossary_of(terms: Terms | None, languages: tuple[str, str]) -> Glossary | None:
    """Build a glossary for (source, target) `languages` from a file, a mapping or pairs."""
    if terms is None:
        return None
    if is_path(terms):
        return Glossary(read_terms(locate(terms), languages))
    return Glossary(pairs_of(terms, languages))


def pairs_of(
    terms: object, languages: tuple[str, str], other_languages: Iterable[str] = ()
) -> list[tuple[str, str]]:
    """Return (term, translation) pairs from a mapping, a list of pairs, or columns by language.

    `other_languages` are the other languages that a server translates. They may name columns too.
    """
    wrong = "A glossary is a file, a dictionary from terms to translations, or a list of pairs."
    rows = terms.items() if hasattr(terms, "items") else terms  # Also a pandas DataFrame.
    if not isinstance(rows, Iterable):
        raise UserError(wrong)
    rows = list(rows)
    if not all(isinstance(row, tuple | list) and len(row) == 2 for row in rows):
        raise UserError(wrong)
    if _are_columns(rows, [*languages, *other_languages]):
        rows = _rows_of(dict(rows), languages)
    return _validate(
        (f"Entry {number:,} of the glossary", term, target)
        for number, (term, targets) in enumerate(rows, 1)
        for target in _as_list(targets)
    )


def _are_columns(members: list[tuple[object, object]], model_languages: list[str]) -> bool:
    """Whether the (key, value) `members` of a glossary are columns by language, and not terms.

    A key such as "to" or "be" is both a language code and a word. Such keys name columns if one of
    them is in `model_languages`. A language's full name, such as "English", is always a term.
    """
    lists = {str(key): cells for key, cells in members if not hasattr(cells, "items")}
    if len(members) < 2 or not all(
        isinstance(cells, list) and _LANGUAGE_CODE.fullmatch(key) and language_names.is_common(key)
        for key, cells in lists.items()
    ):
        return False
    codes = set(map(language_names.code, lists))
    has_mappings = any(hasattr(cells, "items") for _, cells in members)
    if has_mappings or not codes.isdisjoint(map(language_names.code, model_languages)):
        return True
    warn(
        f"The glossary's keys ({', '.join(lists)}) are read as terms, though they are also codes "
        "of languages. If they name columns, the glossary is not for this model's languages."
    )
    return False


def _rows_of(columns: dict[str, Any], languages: tuple[str, str]) -> list[tuple[object, object]]:
    """Pair up the cells of the two `languages`' columns. A column is a list or a mapping."""
    names = list(map(str, columns))
    if not all(chosen := language_names.match(languages, names)):
        raise UserError(
            f"The glossary needs columns for {' and '.join(languages)}.\n"
            "If its keys are terms and not languages, give it as a table or as a list of pairs."
        )
    listed = list(columns.values())
    terms, targets = (
        dict(cells.items() if hasattr(cells, "items") else enumerate(cells))
        for cells in (listed[chosen[0][0]], listed[chosen[1][0]])
    )
    return [(terms.get(row), targets.get(row)) for row in terms | targets]


def _as_list(targets: object) -> list[object]:
    """Return a term's translations as a list. An empty list becomes [""], to be refused later."""
    if isinstance(targets, Iterable) and not isinstance(targets, str | Mapping):
        return list(targets) or [""]
    return [targets]


def read_terms(
    path: Path, languages: tuple[str, str], other_languages: Iterable[str] = ()
) -> list[tuple[str, str]]:
    """Read (term, translation) pairs from JSON, an OmegaT glossary, or a table such as a CSV."""
    if not path.is_file():
        raise UserError(f"The glossary {path} is not a file.")
    if ending(path) == ".json" and (members := _read_json_members(path)) is not None:
        pairs = pairs_of(members, languages, other_languages)
    else:
        pairs = _validate(_omegat_entries(path, languages) or _table_entries(path, languages))
    if pairs and [term.lower() for term in pairs[0]] == ["term", "translation"]:
        del pairs[0]
    if not pairs:
        raise UserError(f"The glossary {path} has no terms.")
    return pairs


def _read_json_members(path: Path) -> list[tuple[str, object]] | None:
    """Return a JSON object's (key, value) pairs, keeping duplicates, or None for other JSON."""
    objects: list[list[tuple[str, object]]] = []

    def remember(members: list[tuple[str, object]]) -> dict[str, object]:
        objects.append(members)
        return dict(members)

    try:
        content = json.loads("\n".join(_read_lines(path)), object_pairs_hook=remember)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is damaged: {error}.") from error
    return objects[-1] if isinstance(content, dict) else None


def _omegat_entries(path: Path, languages: tuple[str, str]) -> list[_Entry]:
    """Read an OmegaT glossary's (term, translation, comment) rows. Return [] for any other file."""
    lines = enumerate(_read_lines(path) if ending(path) in _OMEGAT else (), 1)
    rows = {n: line.split("\t") for n, line in lines if line.strip() and not line.startswith("# ")}
    first = next(iter(rows.values()), [])
    if len(first) < 2 or all(language_names.match(languages, first)):
        return []
    return [(f"{path}, line {n:,}", *[*row, ""][:2]) for n, row in rows.items()]  # type: ignore[misc]


def _read_lines(path: Path) -> list[str]:
    return [line.rstrip("\r") for line in raw_lines(path, None, "Save the glossary in UTF-8.")]


def _table_entries(path: Path, languages: tuple[str, str]) -> Iterator[_Entry]:
    from t2t.data import formats  # Slow to import, and only needed for a table.
    from t2t.data.formats import ReadOptions

    source, target = languages[0] or "source", languages[1] or "target"
    try:
        blocks = list(formats.blocks((path,), ReadOptions((source, target))))
    except UserError as error:  # Drop the reader's advice, which names flags for corpora.
        cause = "\n".join(line for line in str(error).splitlines() if " --" not in line)
        advice = f"Save the glossary in UTF-8, with a header row that names {source} and {target}."
        raise UserError(f"{cause or f'{path} cannot be read.'}\n{advice}") from error
    for block in blocks:
        rows = zip(block.lines, block, strict=True)
        yield from ((f"{path}, line {line:,}", *pair) for line, pair in rows if any(pair))


def _validate(entries: Iterable[_Entry]) -> list[tuple[str, str]]:
    """Return (term, translation) pairs. Refuse empty cells, a spreadsheet's #N/A and long terms."""
    pairs = []
    for where, *pair in entries:
        texts = [side if isinstance(side, str) else "" for side in pair]
        sides = zip(texts, texts[::-1], strict=True)
        if len(kept := [a for a, b in sides if a.strip() and not is_missing_value(a, b)]) < 2:
            cause = f"{kept[0]!r} has a blank or an error beside it" if kept else "There is no term"
            advice = "To keep a term as it is, give it as its own translation."
            raise FaultyEntry(f"{where}: {cause}.\n{advice}")
        if max(map(len, texts)) > _LONGEST_TERM:
            raise FaultyEntry(f"{where} has a term of over {_LONGEST_TERM} characters.")
        pairs.append((texts[0], texts[1]))
    return pairs

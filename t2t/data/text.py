"""Text as t2t holds it: one line a sentence, normalised."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from t2t.errors import UserError
from t2t.runtime.files import write_bytes

Pair = tuple[str, str]
_DENSE = re.compile("[\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]")
_SURROGATE = re.compile("[\ud800-\udfff]")


def normalise(text: str) -> str:
    """Compose accents (NFC), and turn every run of white space into one plain space."""
    text = unicodedata.normalize("NFC", text)
    # The plain space is the only printable white space, and checking is faster than splitting.
    return text.strip() if text.isprintable() and "  " not in text else " ".join(text.split())


def weighted_length(text: str) -> int:
    """A text's length in characters, of which a Chinese, Japanese or Korean one counts as three."""
    return len(text) if text.isascii() else len(text) + 2 * len(_DENSE.findall(text))


def lines_of(
    texts: Iterable[str], name: str, tidy: Callable[[str], str] = normalise, are_paths: bool = False
) -> list[str]:
    """Check and normalize a caller's sentences."""
    should = f"The {name} should be a list of strings, one for each sentence"
    if cause := _why_not_a_list(texts):
        raise UserError(f"{should}, and not {cause}")
    lines = [str(line) if are_paths and isinstance(line, Path) else line for line in texts]
    for number, line in enumerate(lines, 1):
        if not isinstance(line, str):
            is_missing = line is None or str(line).lower() in ("nan", "<na>", "nat")
            raise UserError(
                f"{should}, but number {number:,} is {line!r:.60}, of type {type(line).__name__}."
                + ('\nFill in the missing values, as with column.fillna("").' if is_missing else "")
            )
    for number, line in enumerate(() if are_paths else lines, 1):
        if half := _SURROGATE.search(line):
            raise UserError(
                f"Number {number:,} of the {name} holds U+{ord(half[0]):X}, a lone surrogate, "
                "which is no character.\nThe text was probably decoded with the wrong encoding."
            )
    return list(map(tidy, lines))


def _why_not_a_list(texts: object) -> str | None:
    """What `texts` is, if iterating over it would not give its sentences in order."""
    if isinstance(texts, str):
        return "one string.\nFor one sentence, write [text]."
    if isinstance(texts, Mapping):
        return "a dictionary.\nGive its values(), or one of them that is a list."
    if hasattr(type(texts), "columns"):  # A table of pandas, Polars or Arrow.
        return f'a table ({type(texts).__name__}).\nGive one of its columns, as in table["en"].'
    if isinstance(texts, set | frozenset):
        return "a set, which has no order.\nMake a list of it."
    if isinstance(texts, bytes) or not isinstance(texts, Iterable):
        return f"{type(texts).__name__}."
    return None


def write_lines(path: Path, lines: Iterable[str]) -> None:
    write_bytes(path, "".join(f"{line}\n" for line in lines).encode())

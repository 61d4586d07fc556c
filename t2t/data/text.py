"""Text as t2t holds it: one line a sentence, normalised."""

import unicodedata
from collections.abc import Callable, Iterable
from pathlib import Path

from t2t.errors import UserError
from t2t.files import write_bytes

Pair = tuple[str, str]


def normalise(text: str) -> str:
    """Composed accents, and single plain spaces for every kind of white space."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def lines_of(texts: Iterable[str], name: str, tidy: Callable[[str], str] = normalise) -> list[str]:
    """A caller's sentences, normalised. A lone string would pass for one sentence a letter."""
    lines = list(texts)
    if isinstance(texts, str) or not all(isinstance(line, str) for line in lines):
        raise UserError(f"The {name} should be a list of strings, one for each sentence.")
    return list(map(tidy, lines))


def write_lines(path: Path, lines: Iterable[str]) -> None:
    write_bytes(path, "".join(f"{line}\n" for line in lines).encode())

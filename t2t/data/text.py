"""Normalizing, reading and writing sentences, and detecting damaged text."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from t2t.errors import UserError
from t2t.runtime.files import write_bytes
from t2t.runtime.streams import raw_lines

Pair = tuple[str, str]
_CJK = re.compile("[\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af]")
_SURROGATE = re.compile("[\ud800-\udfff]")
# Spreadsheets translate their errors (#VALUE!, #WERT!, #ЗНАЧ!, #N/A, #Н/Д), but keep their shape.
_SPREADSHEET_ERROR = re.compile(r"#[¡¿]?[^\W\d_][\w./]*[!?]|#[^\W\d_]/[^\W\d_]|#NV|#GETTING_DATA")
_LIBREOFFICE_ERROR = re.compile(r"Err:\d{3}")
_SHOULD = "The {} should be a list of strings, one for each sentence"
_NULLS = "NULL", "NaN", "<NA>", "\\N"  # As SQL, pandas and database dumps write them.


def normalize(text: str) -> str:
    """Compose accents (NFC), and turn every run of white space into one plain space."""
    text = unicodedata.normalize("NFC", text)
    # A fast path: printable text has no white space but plain spaces, so it rarely needs splitting.
    return text.strip() if text.isprintable() and "  " not in text else " ".join(text.split())


def weighted_length(text: str) -> int:
    """Return a text's length, counting each Chinese, Japanese or Korean character as three."""
    return len(text) if text.isascii() else len(text) + 2 * len(_CJK.findall(text))


def read_lines(path: Path, encoding: str | None = None) -> Iterator[str]:
    """A text file's lines, normalized."""
    return map(normalize, raw_lines(path, encoding))


def write_lines(path: Path, lines: Iterable[str]) -> None:
    write_bytes(path, "".join(f"{line}\n" for line in lines).encode())


def validate_sentences(
    texts: Iterable[str], name: str, tidy: Callable[[str], str] = normalize, are_paths: bool = False
) -> list[str]:
    """Validate the sentences that a Python caller gave, and return them with `tidy` applied.

    `texts` must be an ordered collection of strings. `name` is what error messages call them.
    """
    refuse_unless_ordered(texts, name)
    should = _SHOULD.format(name)
    lines = [str(line) if are_paths and isinstance(line, Path) else line for line in texts]
    for number, line in enumerate(lines, 1):
        if not isinstance(line, str):
            raise UserError(
                f"{should}, but number {number:,} is {line!r:.60}, of type {type(line).__name__}."
                + (
                    '\nFill in the missing values, as with column.fillna("").'
                    if _is_null(line)
                    else ""
                )
            )
    for number, line in enumerate(() if are_paths else lines, 1):
        if half := _SURROGATE.search(line):
            raise UserError(
                f"Number {number:,} of the {name} holds U+{ord(half[0]):X}, a lone surrogate, "
                "which is no character.\nThe text was probably decoded with the wrong encoding."
            )
    return list(map(tidy, lines))


def refuse_unless_ordered(texts: object, name: str) -> None:
    """Refuse `texts` unless iterating over it gives sentences in order, as a list's items."""
    if cause := _why_not_a_list(texts):
        raise UserError(f"{_SHOULD.format(name)}, and not {cause}")


def blank_if_null(lines: Any) -> Any:
    """Return a list of `lines` in which the empty cells of a column are blank lines."""
    return lines if _why_not_a_list(lines) else ["" if _is_null(x) else x for x in lines]


def _is_null(cell: object) -> bool:
    """Whether `cell` is how Python, pandas or NumPy says that a value is missing."""
    return not isinstance(cell, str) and str(cell).lower() in ("none", "nan", "<na>", "nat")


def _why_not_a_list(texts: object) -> str | None:
    """Return a description and advice if `texts` is no ordered collection, or else None."""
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


def is_missing_value(text: str, beside: str = "") -> bool:
    """Whether a cell holds a spreadsheet's error or a database's null in place of text.

    `null`, `NA`, `nan` and `None` are words of some languages, so they count as text. `beside` is
    the pair's other sentence, if known. Beside a word in capitals (`ZERO`), `NULL` counts as text.
    """
    text, beside = text.strip(), beside.strip()
    if text == "NULL" and beside != text and beside.isupper() and beside.isalpha():
        return False
    is_error = _SPREADSHEET_ERROR.fullmatch(text) and text.isupper()
    return bool(is_error or _LIBREOFFICE_ERROR.fullmatch(text) or text in _NULLS)


def is_mojibake(text: str) -> bool:
    """Whether text was once decoded with the wrong encoding, as `naÃ¯ve` was."""
    if text.isascii():
        return False
    import ftfy  # It is slow to load, and only cleaning needs it.

    return "\ufffd" in text or ftfy.fix_encoding(text) != text

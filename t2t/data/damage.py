"""Damage that other programs do to a corpus: error values in cells, and mojibake."""

import re

# Spreadsheets translate their errors (#VALUE!, #WERT!, #ЗНАЧ!, #N/A, #Н/Д), but keep their shape.
_SPREADSHEET_ERROR = re.compile(r"#[¡¿]?[^\W\d_][\w./]*[!?]|#[^\W\d_]/[^\W\d_]|#NV|#GETTING_DATA")
_LIBREOFFICE_ERROR = re.compile(r"Err:\d{3}")
_NULLS = "NULL", "NaN", "<NA>", "\\N"  # As SQL, pandas and database dumps write them.


def is_missing_value(text: str, beside: str = "") -> bool:
    """Whether a cell holds a spreadsheet's error or a database's null in place of text.

    `null`, `NA`, `nan` and `None` are words of some languages, so they count as text. `beside` is
    the row's other side, if it is known: beside `ZERO`, `NULL` is German in capitals.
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

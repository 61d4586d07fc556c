"""JSON, of which the string values are translated, and not the keys."""

import json
import re

from t2t.text.documents.document import Document, Segment
from t2t.text.marks import LETTER, Piece, plain

_STRING = re.compile(r'("(?:[^"\\]|\\.)*+")(\s*:)?')
_SURROGATE = re.compile("[\ud800-\udfff]")


def read(document: Document) -> None:
    try:
        json.loads(document.text, parse_int=str)
    except json.JSONDecodeError as error:
        raise document.error(error.lineno, f"This is not valid JSON: {error.msg}.") from None
    except RecursionError:
        raise document.error(1, "This JSON is nested too deeply.") from None
    for string in _STRING.finditer(document.text):
        if not string[2] and LETTER.search(text := json.loads(string[1])):
            if _SURROGATE.search(text):
                line = document.line_of(string.start())
                raise document.error(line, "A string holds half of a character's \\u escapes.")
            document.splice(*string.span(), Segment(text, string.start(), _write))


def _write(pieces: list[Piece]) -> str:
    return json.dumps(plain(pieces), ensure_ascii=False)

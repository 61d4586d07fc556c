"""JSON files. String values are translated, and keys and metadata are not."""

import json
import re
from collections.abc import Iterator

from t2t.localize.documents import Document
from t2t.localize.report import Reason
from t2t.localize.segments import LETTER, Segment, Syntax, Unescaped
from t2t.text import languages

_STRING = re.compile(r'"((?:[^"\\]|\\.)*+)"(\s*:)?')
_ESCAPE = re.compile(r"\\u[dD][89abAB]..\\u[dD][c-fC-F]..|\\u....|\\.")
_SURROGATE = re.compile("[\ud800-\udfff]")
# Browser extensions, FormatJS and Lingui store each message in an object. Its text is under one of
# `_MESSAGE_KEYS`, and `_NOTES` are the keys of its metadata, which is not translated.
_MESSAGE_KEYS = {"message", "defaultMessage"}
_NOTES = {"id", "description", "placeholders", "comment", "origin", "file"}


class _Object(list[tuple[str, object]]):
    """A JSON object as a list of its members, because two may have the same key."""


def read(document: Document) -> None:
    try:
        values = list(_strings(_parse(document.text), "", is_metadata=False))
    except json.JSONDecodeError as error:
        raise document.error(error.lineno, f"This is not valid JSON: {error.msg}.") from None
    except RecursionError:
        raise document.error(1, "This JSON is nested too deeply.") from None
    document.structure = _structure
    syntax = Syntax("message", document.languages, _unescape, _escape)
    strings = (string for string in _STRING.finditer(document.text) if not string[2])
    for string, (key, text, is_metadata) in zip(strings, values, strict=True):
        if key == "@@locale" and (language := document.languages[1]):
            document.splice(*string.span(1), languages.tag(language).replace("-", "_"))
        elif not LETTER.search(text):
            continue
        elif is_metadata:
            document.leave(string.start(), Reason.METADATA)
        elif _SURROGATE.search(text):
            line = document.line_of(string.start())
            raise document.error(line, "A string holds half of a character's \\u escapes.")
        else:
            document.splice(*string.span(1), Segment(string[1], syntax, string.start()))


def _parse(text: str) -> object:
    return json.loads(text, parse_int=len, object_pairs_hook=_Object)


def _strings(value: object, key: str, is_metadata: bool) -> Iterator[tuple[str, str, bool]]:
    """Yield each string value as (key, text, whether it is metadata and not a message)."""
    if isinstance(value, str):
        yield key, value, is_metadata
    elif isinstance(value, _Object):
        keys = {name for name, _ in value}
        is_a_message = keys & _MESSAGE_KEYS and keys <= _MESSAGE_KEYS | _NOTES
        for name, member in value:
            is_a_note = name.startswith(("@", "$schema")) or is_a_message and name in _NOTES
            yield from _strings(member, name, is_metadata or bool(is_a_note))
    elif isinstance(value, list):
        for member in value:
            yield from _strings(member, key, is_metadata)


def _structure(text: str) -> list[str] | None:
    try:
        return [key for key, _, _ in _strings(_parse(text), "", is_metadata=False)]
    except json.JSONDecodeError:
        return None


def _unescape(raw: str) -> Unescaped:
    escapes = _ESCAPE.finditer(raw)
    return Unescaped.of(raw).replace((*each.span(), json.loads(f'"{each[0]}"')) for each in escapes)


def _escape(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)[1:-1]

"""gettext's PO files. Empty translations are filled, and flagged as fuzzy for a person to check."""

import gettext
import re
from collections.abc import Iterator

import polib

from t2t.text import languages
from t2t.text.documents.document import Document, Segment
from t2t.text.marks import Piece, plain

_STRING = r'"(?:[^"\\\r\n]|\\.)*+"'
_FIELD = re.compile(
    rf"(?P<key>msg\w+)(?:\[(?P<form>\d+)\])?[ \t]*(?P<strings>{_STRING}(?:\s*{_STRING})*+)"
)
_TOKEN = re.compile(rf"\s*(?:(?P<comment>#[^\r\n]*)|{_FIELD.pattern}|(?P<other>\S))")
_ESCAPE = re.compile(r"(?P<bytes>(?:\\[0-7]{1,3}|\\x[\da-fA-F]{1,2})+)|\\.")
_SEQUENCE = re.compile(r"(?:msgctxt )?msgid (?:msgstr |msgid_plural (?:msgstr )+)")


def read(document: Document) -> None:
    singular = 0
    for comments, fields in _entries(document):
        sources = [_text_of(field) for field in fields if field["key"].startswith("msgid")]
        targets = [field for field in fields if field["key"] == "msgstr"]
        if not sources[0] and fields[0]["key"] == "msgid":
            singular = _read_header(document, targets[0])
        elif sources[0] and not any(map(_text_of, targets)):
            _flag_as_fuzzy(document, comments, fields[0])
            for form, target in enumerate(targets):
                source = sources[0] if form == singular and targets[1:] else sources[-1]
                document.splice(*target.span("strings"), Segment(source, target.end(), _write))


def _entries(document: Document) -> Iterator[tuple[list[re.Match[str]], list[re.Match[str]]]]:
    """Yield each entry's comments and fields. polib would not say where in the file they are."""
    entries: list[tuple[list[re.Match[str]], list[re.Match[str]]]] = [([], [])]
    for token in _TOKEN.finditer(document.text.rstrip()):
        if token["other"]:
            line = document.line_of(token.start("other"))
            raise document.error(line, "This is not valid PO. Is a quotation mark missing?")
        fields = entries[-1][1]
        if fields and fields[-1]["key"] == "msgstr" and token["key"] != "msgstr":
            entries.append(([], []))
        if (token["comment"] or "").startswith("#~"):  # The comments were an obsolete entry's.
            entries[-1][0].clear()
        else:
            entries[-1][bool(token["key"])].append(token)
    for comments, fields in (entry for entry in entries if entry[1]):
        if not _SEQUENCE.fullmatch("".join(f"{field['key']} " for field in fields)):
            line = document.line_of(fields[0].start("key"))
            raise document.error(line, "An entry needs one msgid, and then its msgstr.")
        yield comments, fields


def _read_header(document: Document, header: re.Match[str]) -> int:
    """Check the language, declare UTF-8, and return the plural form that is used for one thing."""
    text, line = _text_of(header), document.line_of(header.start("key"))
    declared = re.search(r"^Language: *(\S+)", text, re.MULTILINE)
    code = languages.code(declared[1].partition("@")[0]) if declared else ""
    if declared and document.target_lang and code != languages.code(document.target_lang):
        cause = f"It is for {declared[1]}, and the model writes {document.target_lang}."
        raise document.error(line, cause)
    charset = re.compile(r"charset=([\w-]+)").search(document.text, *header.span())
    if charset and charset[1].upper() != "UTF-8":
        document.splice(*charset.span(1), "UTF-8")
    try:
        return gettext.c2py(text.partition("plural=")[2].partition(";")[0])(1)
    except (ValueError, ArithmeticError):  # A template has no rule yet.
        return 0


def _flag_as_fuzzy(document: Document, comments: list[re.Match[str]], first: re.Match[str]) -> None:
    flags = [comment for comment in comments if comment["comment"].startswith("#,")]
    if not flags:
        place = first.start("key")
        document.splice(place, place, f"#, fuzzy{document.line_ending}")
    elif not any("fuzzy" in comment["comment"] for comment in flags):
        place = flags[0].start("comment") + len("#,")
        document.splice(place, place, " fuzzy,")


def _text_of(field: re.Match[str]) -> str:
    def unescaped(escape: re.Match[str]) -> str:
        codes = escape[0].split("\\")[1:]
        if escape["bytes"]:
            numbers = (
                int(code[1:], 16) if code[0] == "x" else int(code, 8) % 256 for code in codes
            )
            return bytes(numbers).decode(errors="replace")
        return "\a" if escape[0] == r"\a" else polib.unescape(escape[0])

    strings = re.findall(_STRING, field["strings"])
    return "".join(_ESCAPE.sub(unescaped, string[1:-1]) for string in strings)


def _write(pieces: list[Piece]) -> str:
    text = re.sub("[\0-\x1f]", lambda sign: f"\\{ord(sign[0]):03o}", polib.escape(plain(pieces)))
    return f'"{text}"'

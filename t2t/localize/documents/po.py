"""gettext's PO files. Empty translations are filled, and flagged as fuzzy for a person to check."""

import gettext
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import polib

from t2t.errors import UserError
from t2t.localize.documents import Document
from t2t.localize.report import Reason
from t2t.localize.segments import Segment, Splice, Syntax, Unescaped
from t2t.text import languages

_STRING = r'"(?:[^"\\\r\n]|\\.)*+"'
_FIELD = re.compile(
    rf"(?P<key>msg\w+)(?:\[(?P<form>\d+)\])?[ \t]*(?P<strings>{_STRING}(?:\s*{_STRING})*+)"
)
_TOKEN = re.compile(rf"\s*(?:(?P<comment>#[^\r\n]*)|{_FIELD.pattern}|(?P<other>\S))")
# One backslash escape, or the octal or hex escapes of all the bytes of one UTF-8 character.
_ESCAPE = re.compile(
    r"(?P<bytes>(?:\\[0-7]{1,3}|\\x[\da-fA-F]{1,2})(?:\\2[0-7]{2}|\\x[89abAB][\da-fA-F])*)|\\."
)
_SEQUENCE = re.compile(r"(?:msgctxt )?msgid (?:msgstr |msgid_plural (?:msgstr )+)")


def read(document: Document) -> None:
    document.structure = partial(_structure, document)
    syntax, singular, forms = Syntax("message", document.languages, _unescape, _escape), 0, 0
    for comments, fields in _entries(document):
        sources = [_raw(field) for field in fields if field["key"].startswith("msgid")]
        targets = [field for field in fields if field["key"] == "msgstr"]
        place = fields[0].start("key")
        if not sources[0]:
            if fields[0]["key"] == "msgid":
                singular, forms = _read_header(document, targets[0])
            continue
        count = forms if forms and sources[1:] and not any(map(_raw, targets)) else len(targets)
        if all(map(_raw, targets)):
            document.leave(place, Reason.TRANSLATED)
        elif sources[0] == "translator-credits":  # GNOME's entry for the translators' names.
            document.leave(place, Reason.METADATA)
        else:
            splices = _flag_as_fuzzy(document, comments, fields[0])
            for form in range(max(count, len(targets))):
                is_singular = form == singular and count > 1
                own = replace(syntax, is_singular=is_singular)
                parts = '"', Segment(sources[0 if is_singular else -1], own, place), '"'
                # Delete surplus msgstr lines: a PO template has two plural forms, even if the
                # target language has only one.
                if form >= count:
                    splices.append(Splice(*targets[form].span(), ()))
                elif form >= len(targets):
                    key = f"{document.line_ending}msgstr[{form}] "
                    splices.append(Splice(targets[-1].end(), targets[-1].end(), (key, *parts)))
                elif not _raw(targets[form]):
                    splices.append(Splice(*targets[form].span("strings"), parts))
            document.splice_if_translated(*splices)


def _structure(document: Document, text: str) -> list[list[str]] | None:
    """Return each entry's msgctxt, msgid and msgid_plural, or None if `text` is not valid PO."""
    try:
        entries = list(_entries(replace(document, text=text)))
    except UserError:
        return None
    return [[_raw(each) for each in fields if each["key"] != "msgstr"] for _, fields in entries]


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
        if (token["comment"] or "").startswith("#~"):  # Drop an obsolete entry's comments.
            entries[-1][0].clear()
        else:
            entries[-1][bool(token["key"])].append(token)
    for comments, fields in (entry for entry in entries if entry[1]):
        if not _SEQUENCE.fullmatch("".join(f"{field['key']} " for field in fields)):
            line = document.line_of(fields[0].start("key"))
            raise document.error(line, "An entry needs one msgid, and then its msgstr.")
        yield comments, fields


def _read_header(document: Document, header: re.Match[str]) -> tuple[int, int]:
    """Check the PO header's language, and fill in its Language, Plural-Forms and charset.

    Returns the index of the singular form and the number of plural forms, or (0, 0) if unknown.
    """
    text, language = _unescape(_raw(header)).text, document.languages[1]
    fields = dict(re.findall(r"(?m)^([\w-]+): *(.*)", text))
    declared = fields.get("Language", "").partition("@")[0].strip()
    own, source, target = map(languages.code, (declared, *document.languages))
    is_a_template = not languages.parse(declared) or own == source != target
    if language and not is_a_template and own != target:
        cause = f"The file is for {declared}, and the model writes {language}."
        raise document.error(document.line_of(header.start("key")), cause)
    new = {}
    if not re.search(r"(?i)charset=utf-8", fields.get("Content-Type", "")):
        new["Content-Type"] = "text/plain; charset=UTF-8"
    if language and is_a_template:
        new["Language"] = languages.tag(language).replace("-", "_")
        # A PO template's Plural-Forms describes the source language, so it must be replaced.
        fields.pop("Plural-Forms", None)
    has_plurals = "Plural-Forms" in text or "msgid_plural" in document.text
    if (
        language
        and has_plurals
        and not re.search(r"nplurals *= *\d", fields.get("Plural-Forms", ""))
    ):
        new |= _plural_forms(language)
    if new:
        lines = {line.partition(":")[0]: line for line in text.splitlines()}
        lines |= {name: f"{name}: {value}" for name, value in new.items()}
        strings = ['""', *(f'"{_escape(line)}\\n"' for line in lines.values())]
        document.splice(*header.span("strings"), document.line_ending.join(strings))
    rule = re.search(
        r"nplurals *= *(\d)\s*;\s*plural *=([^;]*)", (fields | new).get("Plural-Forms", "")
    )
    try:
        return (gettext.c2py(rule[2])(1), int(rule[1])) if rule else (0, 0)
    except (ValueError, ArithmeticError):
        return 0, 0


def _plural_forms(language: str) -> dict[str, str]:
    """Return the Plural-Forms header field for `language`, or {} if Babel does not know it."""
    from babel import UnknownLocaleError
    from babel.messages.plurals import get_plural

    try:
        return {"Plural-Forms": get_plural(languages.code(language)).plural_forms}
    except (UnknownLocaleError, ValueError):
        return {}


def _flag_as_fuzzy(
    document: Document, comments: list[re.Match[str]], first: re.Match[str]
) -> list[Splice]:
    flags = [comment for comment in comments if comment["comment"].startswith("#,")]
    if any("fuzzy" in comment["comment"] for comment in flags):
        return []
    if flags:  # gettext heeds only an entry's last line of flags.
        place = flags[-1].start("comment") + len("#,")
        return [Splice(place, place, [" fuzzy,"])]
    previous = (each.start("comment") for each in comments if each["comment"].startswith("#|"))
    place = next(previous, first.start("key"))
    return [Splice(place, place, [f"#, fuzzy{document.line_ending}"])]


def _raw(field: re.Match[str]) -> str:
    return "".join(string[1:-1] for string in re.findall(_STRING, field["strings"]))


def _unescape(raw: str) -> Unescaped:
    def unescaped(escape: re.Match[str]) -> str:
        codes = escape[0].split("\\")[1:]
        if escape["bytes"]:
            numbers = (
                int(code[1:], 16) if code[0] == "x" else int(code, 8) % 256 for code in codes
            )
            return bytes(numbers).decode(errors="replace")
        return "\a" if escape[0] == r"\a" else polib.unescape(escape[0])

    return Unescaped.of(raw).replace(
        (*each.span(), unescaped(each)) for each in _ESCAPE.finditer(raw)
    )


def _escape(text: str) -> str:
    return re.sub("[\0-\x1f]", lambda sign: f"\\{ord(sign[0]):03o}", polib.escape(text))

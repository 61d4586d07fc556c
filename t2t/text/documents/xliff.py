"""XLIFF 1.2 and 2. Empty targets are filled and marked for review, and all others stay."""

import re
from collections.abc import Iterator
from xml.sax.saxutils import escape, quoteattr

from t2t.text import languages
from t2t.text.documents import xml_tree
from t2t.text.documents.document import Document, Segment, escaping
from t2t.text.documents.xml_tree import Element
from t2t.text.marks import Kind, Mark, Piece

# XLIFF 2 has no such state: there "translated" comes before "reviewed".
_FOR_REVIEW_1 = {"state": "needs-review-translation", "state-qualifier": "mt-suggestion"}
_FOR_REVIEW_2 = {"state": "translated", "subState": "t2t:needs-review"}
_AROUND_TEXT = "g", "pc", "mrk"
_CODES = dict.fromkeys(["bx", "bpt", "sc", "sm"], Kind.OPENING)
_CODES |= dict.fromkeys(["ex", "ept", "ec", "em"], Kind.CLOSING)
_NOT_IN_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_write = escaping(lambda text: escape(_NOT_IN_XML.sub("", text)))


def read(document: Document) -> None:
    root = xml_tree.parse(document)
    if root.name != "xliff":
        raise document.error(document.line_of(root.start), "XLIFF begins with <xliff>.")
    document.declare_utf_8()
    if root.attributes.get("version", "").startswith("2"):
        _declare_languages(document, root, "srcLang", "trgLang")
        for segment in root.descendants("segment"):
            if _fill(document, segment, {}):
                _set_attributes(document, segment, _FOR_REVIEW_2)
        return
    for file in root.descendants("file"):
        _declare_languages(document, file, "source-language", "target-language")
        for unit in file.descendants("trans-unit"):
            _fill(document, unit, _FOR_REVIEW_1)


def _declare_languages(document: Document, element: Element, *names: str) -> None:
    for name, language in zip(names, (document.source_lang, document.target_lang), strict=True):
        declared = element.attributes.get(name)
        if language and declared and languages.code(declared) != languages.code(language):
            cause = f"Its {name} is {declared}, and the model's is {language}."
            raise document.error(document.line_of(element.start), cause)
    if document.target_lang and not element.attributes.get(names[1]):
        _set_attributes(document, element, {names[1]: languages.tag(document.target_lang)})


def _fill(document: Document, unit: Element, state: dict[str, str]) -> bool:
    """Have a unit's target written if it needs one, and say whether it does."""
    source, target = unit.child("seg-source") or unit.child("source"), unit.child("target")
    if not source:
        raise document.error(document.line_of(unit.start), f"<{unit.name}> has no <source>.")
    if not source.content or not _needs_a_translation(unit, source, target):
        return False
    pieces = list(_pieces_of(document, source))
    segment = Segment(pieces, source.start, _write)
    tag = source.tag.removesuffix(source.name) + "target"
    if target:
        opening = _opening(document, target, state).removesuffix(">").removesuffix("/")
        document.splice(target.start, target.end, f"{opening}>", segment, f"</{target.tag}>")
    else:
        indent = document.text[max(0, source.start - 200) : source.start]
        indent = indent[len(indent.rstrip()) :]
        kept = {name: value for name, value in source.attributes.items() if name == "xml:space"}
        opening = f"{indent}<{tag}{_spelled(kept | state)}>"
        document.splice(source.end, source.end, opening, segment, f"</{tag}>")
    return True


def _needs_a_translation(unit: Element, source: Element, target: Element | None) -> bool:
    state = (target.attributes if target else {}).get("state") or unit.attributes.get("state")
    is_approved = unit.attributes.get("approved") == "yes" or state in ("final", "signed-off")
    if unit.inherited("translate") == "no" or is_approved:
        return False
    if not target or not target.text.strip():
        return not target or bool(source.text.strip()) or not target.content
    # Some tools start a target as a copy of its source.
    return state in ("new", "needs-translation", "initial") and target.text == source.text


def _pieces_of(document: Document, element: Element) -> Iterator[Piece]:
    def mark(kind: Kind, start: int, end: int, name: str = "") -> Mark:
        return Mark(kind, document.text[start:end], name, is_markup=True)

    for part in element.content:
        if isinstance(part, str):
            is_indented = element.inherited("xml:space") != "preserve"
            yield re.sub(r"(?<![ \t])[ \t]*\n[ \t]+", " ", part) if is_indented else part
            continue
        about = part.attributes
        if about.get("translate") == "no" or about.get("mtype") == "protected":
            yield mark(Kind.PROTECTED, part.start, part.end)
        elif part.name in _AROUND_TEXT and part.end > part.inner_start:
            is_sentence = about.get("mtype") == "seg"
            kinds = (Kind.BREAK, Kind.BREAK) if is_sentence else (Kind.OPENING, Kind.CLOSING)
            yield mark(kinds[0], part.start, part.inner_start, part.name)
            yield from _pieces_of(document, part)
            yield mark(kinds[1], part.inner_end, part.end, part.name)
        elif about.get("ctype") == "lb" or about.get("subType") == "xlf:lb":
            yield mark(Kind.BREAK, part.start, part.end)
        else:
            pair = about.get("startRef") or about.get("rid") or about.get("id", "")
            name = "code" if part.name in ("bx", "ex") and "rid" not in about else f"code {pair}"
            yield mark(_CODES.get(part.name, Kind.POINT), part.start, part.end, name)


def _set_attributes(document: Document, element: Element, attributes: dict[str, str]) -> None:
    document.splice(element.start, element.inner_start, _opening(document, element, attributes))


def _opening(document: Document, element: Element, attributes: dict[str, str]) -> str:
    """An element's start tag as it was written, but with those attributes."""
    tag = document.text[element.start : element.inner_start]
    for name in attributes:
        tag = re.sub(rf"""\s+{name}\s*=\s*(?:"[^"]*"|'[^']*')""", "", tag)
    return re.sub(r"\s*/?>$", lambda end: _spelled(attributes) + end[0].strip(), tag, count=1)


def _spelled(attributes: dict[str, str]) -> str:
    return "".join(f" {name}={quoteattr(value)}" for name, value in attributes.items())

"""XLIFF 1.2 and 2. Empty targets are filled and marked for review, and all other targets stay.

The file is parsed with expat, which gives each element's position. lxml only checks the result.
"""

import html
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NoReturn
from xml.parsers import expat
from xml.sax.saxutils import escape, quoteattr

from lxml import etree

from t2t.localize.documents import Document
from t2t.localize.report import Reason
from t2t.localize.segments import LETTER, Kind, Part, Piece, Segment, Splice, Syntax, Unescaped
from t2t.text import languages

# XLIFF 2 has no state that asks for a review, but its "translated" means not yet "reviewed".
_FOR_REVIEW_1 = {"state": "needs-review-translation", "state-qualifier": "mt-suggestion"}
_FOR_REVIEW_2 = {"state": "translated", "subState": "t2t:needs-review"}
_AROUND_TEXT = "g", "pc", "mrk"
_CODES = dict.fromkeys(["bx", "bpt", "sc", "sm"], Kind.OPENING)
_CODES |= dict.fromkeys(["ex", "ept", "ec", "em"], Kind.CLOSING)
_ANGULAR_PAIR = re.compile(r"(START|CLOSE)_(\w+?)(?:_\d+)?")
_TOKEN = re.compile(
    r"""(?P<entity>&[#\w]+;)|<!--.*?-->|<\?.*?\?>
    |<(?P<slash>/?)(?:[\w.-]+:)?(?P<name>[\w.-]+)(?:[^>"']|"[^"]*"|'[^']*')*+>""",
    re.VERBOSE | re.DOTALL,
)
_ATTRIBUTE = re.compile(r"""([\w:.-]++)\s*=\s*(?:"([^"]*)"|'([^']*)')""")
_CDATA = re.compile(r"<!--.*?-->|<!\[CDATA\[(.*?)\]\]>", re.DOTALL)
_NOT_IN_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_TAG = re.compile(r"""<(?:[^>"']|"[^"]*"|'[^']*')*+>""")
_DEEPEST = 256


@dataclass(eq=False)
class _Element:
    """An element at `text[start:end]`, with its content at `text[inner_start:inner_end]`."""

    tag: str
    attributes: dict[str, str]
    parent: "_Element | None"
    start: int
    inner_start: int
    inner_end: int = 0
    end: int = 0
    content: list["_Element | str"] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.tag.rpartition(":")[2]

    @property
    def text(self) -> str:
        return "".join(part if isinstance(part, str) else part.text for part in self.content)

    def child(self, name: str) -> "_Element | None":
        return next((child for child in self._children() if child.name == name), None)

    def descendants(self, name: str) -> Iterator["_Element"]:
        for child in self._children():
            yield from [child] if child.name == name else child.descendants(name)

    def inherited(self, attribute: str) -> str | None:
        """Return the attribute's value on this element or the nearest ancestor that has it."""
        if attribute in self.attributes or not self.parent:
            return self.attributes.get(attribute)
        return self.parent.inherited(attribute)

    def _children(self) -> Iterator["_Element"]:
        return (part for part in self.content if isinstance(part, _Element))


def read(document: Document) -> None:
    root = _parse_tree(document)
    if root.name != "xliff":
        raise document.error(document.line_of(root.start), "XLIFF begins with <xliff>.")
    document.declare_utf_8()
    document.structure = _structure
    if root.attributes.get("version", "").startswith("2"):
        is_a_template = _declare_languages(document, root, "srcLang", "trgLang")
        for unit in root.descendants("unit"):
            kept = _segments_within_kept_spans(unit)
            for segment in unit.descendants("segment"):
                if segment in kept:
                    document.leave(segment.start, Reason.MARKED)
                elif splices := _target_splices(document, segment, {}, is_a_template):
                    state = _with_attributes(document, segment, _FOR_REVIEW_2)
                    document.splice_if_translated(state, *splices)
        return
    for file in root.descendants("file"):
        is_a_template = _declare_languages(document, file, "source-language", "target-language")
        for unit in file.descendants("trans-unit"):
            if splices := _target_splices(document, unit, _FOR_REVIEW_1, is_a_template):
                document.splice_if_translated(*splices)


def _declare_languages(document: Document, element: _Element, *names: str) -> bool:
    """Check the declared languages against the model's, and add a missing target language.

    Returns whether the file is a template, which declares one language as source and target.
    """
    declared = [element.attributes.get(name, "") for name in names]
    is_a_template = bool(declared[0]) and declared[0] == declared[1]
    declared[1] = "" if is_a_template else declared[1]
    for name, own, language in zip(names, declared, document.languages, strict=True):
        if language and own and languages.code(own) != languages.code(language):
            cause = f"The file's {name} is {own}, and the model's is {language}."
            raise document.error(document.line_of(element.start), cause)
    if (language := document.languages[1]) and not declared[1]:
        start, end, parts = _with_attributes(document, element, {names[1]: languages.tag(language)})
        document.splice(start, end, *parts)
    return is_a_template


def _segments_within_kept_spans(unit: _Element) -> set[_Element]:
    """Return the <segment>s that start inside an <sm translate="no"> from an earlier segment."""
    kept, opened = set[_Element](), set[str | None]()
    for segment in unit.descendants("segment"):
        kept |= {segment} if opened else set()
        source = segment.child("source") or segment
        starts = (sm for sm in source.descendants("sm") if sm.attributes.get("translate") == "no")
        opened |= {start.attributes.get("id") for start in starts}
        opened -= {end.attributes.get("startRef") for end in source.descendants("em")}
    return kept


def _target_splices(
    document: Document, unit: _Element, state: dict[str, str], is_a_template: bool
) -> list[Splice]:
    """Return the edits that fill in a unit's missing <target>, or the target's empty sentences."""
    source, target = unit.child("seg-source") or unit.child("source"), unit.child("target")
    if not source:
        raise document.error(document.line_of(unit.start), f"<{unit.name}> has no <source>.")
    if not LETTER.search(source.text):
        return []
    if unit.inherited("translate") == "no":
        document.leave(source.start, Reason.MARKED)
        return []
    tag = source.tag.removesuffix(source.name) + "target"
    if not target:
        indent = document.text[max(0, source.start - 200) : source.start]
        indent = indent[len(indent.rstrip()) :]
        kept = {name: value for name, value in source.attributes.items() if name == "xml:space"}
        parts = (
            f"{indent}<{tag}{_write_attributes(kept | state)}>",
            _segment(document, source),
            f"</{tag}>",
        )
        return [Splice(source.end, source.end, parts)]
    progress = target.attributes.get("state") or unit.attributes.get("state")
    is_approved = unit.attributes.get("approved") == "yes" or progress in ("final", "signed-off")
    # Some tools start a target as a copy of its source. Such a target still needs translating.
    is_new = is_a_template or progress in ("new", "needs-translation", "initial")
    is_a_copy = is_new and target.text == source.text
    if (is_a_template and is_a_copy) or (
        not is_approved and (is_a_copy or not target.text.strip())
    ):
        if "xml:lang" in target.attributes and document.languages[1]:
            state = state | {"xml:lang": languages.tag(document.languages[1])}
        return [_with_content(document, target, state, _segment(document, source))]
    sentences = {each.attributes.get("mid"): each for each in source.descendants("mrk")}
    splices = [
        _with_content(document, empty, {}, _segment(document, sentence))
        for empty in target.descendants("mrk")
        if empty.attributes.get("mtype") == "seg" and not is_approved and not empty.text.strip()
        if (sentence := sentences.get(empty.attributes.get("mid")))
    ]
    document.leave(source.start, Reason.TRANSLATED)
    return [_with_attributes(document, target, state), *splices] if splices else []


def _segment(document: Document, source: _Element) -> Segment:
    for flow in source.descendants("sub"):  # A <sub> is text inside an inline element. Keep it.
        document.leave(flow.start, Reason.CODE)
    raw = document.text[source.inner_start : source.inner_end]
    raw = _CDATA.sub(lambda found: found[0] if found[1] is None else escape(found[1]), raw)
    syntax = Syntax("message", document.languages, _unescape, _escape, structure=_inline_structure)
    is_indented = source.inherited("xml:space") != "preserve" and re.search(r"\n[ \t]", raw)
    return Segment(raw, replace(syntax, flows=bool(is_indented)), source.start)


def _escape(text: str) -> str:
    return escape(_NOT_IN_XML.sub("", text))


def _unescape(raw: str) -> Unescaped:
    text = Unescaped.of(raw)
    return text.replace(_inline_elements(text))


def _inline_elements(text: Unescaped) -> Iterator[tuple[int, int, Piece]]:
    """Yield (start, end, replacement) to decode each entity and protect each inline element."""
    tokens = _TOKEN.finditer(text.text)
    for token in tokens:
        (start, end), name = token.span(), token["name"]
        if token["entity"]:
            yield start, end, html.unescape(token[0]) or "\ufffd"
            continue
        attributes = {each[1]: each[2] or each[3] or "" for each in _ATTRIBUTE.finditer(token[0])}
        is_kept = attributes.get("translate") == "no" or attributes.get("mtype") == "protected"
        is_empty = token[0].endswith("/>") or not name
        if name in _AROUND_TEXT and not is_empty and not is_kept:
            kind = Kind.CLOSING if token["slash"] else Kind.OPENING
            yield start, end, text.protect(kind, start, end, f"XLIFF's {name}")
            if attributes.get("mtype") == "seg":
                yield end, end, text.protect(Kind.BREAK, end, end)
            continue
        if name == "sm" and is_kept:
            ends = (each for each in tokens if each["name"] == "em")
            own = re.compile(rf"""startRef\s*=\s*["']{re.escape(attributes.get("id", ""))}["']""")
            end = next((each.end() for each in ends if own.search(each[0])), len(text.text))
        elif not is_empty and not token["slash"]:
            end = _end_of_element(tokens, name) or len(text.text)
        kind, name = (Kind.WORD, "") if is_kept else _kind_and_name(name, attributes)
        yield start, end, text.protect(kind, start, end, name)


def _end_of_element(tokens: Iterator[re.Match[str]], name: str) -> int | None:
    depth = 1
    for token in tokens:
        if token["name"] == name and not token[0].endswith("/>"):
            depth += -1 if token["slash"] else 1
            if not depth:
                return token.end()
    return None


def _kind_and_name(name: str, attributes: dict[str, str]) -> tuple[Kind, str]:
    """Return the `Kind` and the pairing name for an inline element such as <x/>, <ph> or <bpt>."""
    identifier = attributes.get("equiv", attributes.get("id", ""))
    if (
        attributes.get("ctype") == "lb"
        or attributes.get("subType") == "xlf:lb"
        or "LINE_BREAK" in identifier
    ):
        return Kind.BREAK, ""
    if pair := _ANGULAR_PAIR.fullmatch(identifier):
        return Kind.OPENING if pair[1] == "START" else Kind.CLOSING, pair[2]
    if name in ("bx", "ex") and "rid" not in attributes:
        return _CODES[name], "code"
    partner = attributes.get("startRef") or attributes.get("rid") or attributes.get("id", "")
    return _CODES.get(name, Kind.STANDALONE), f"code {partner}"


def _parse(text: str) -> etree._Element | None:
    parser = etree.XMLParser(encoding="utf-8", resolve_entities=False, huge_tree=True)
    try:
        return etree.fromstring(text.encode(errors="replace"), parser)
    except etree.XMLSyntaxError:
        return None


def _inline_structure(raw: str) -> object:
    """Return each inline element's (tag, id, parent's id), sorted, or True for invalid XML.

    Namespace prefixes are declared outside `raw`, so their colons are replaced before parsing.
    """
    root = _parse("<source>" + re.sub(r"([<\s]/?[\w.-]+):(?=\w)", r"\1.", raw) + "</source>")
    elements = [] if root is None else root.iterdescendants(etree.Element)
    pairs = ((each.tag, each.get("id", ""), each.getparent().get("id", "")) for each in elements)
    return root is None or sorted(pairs)


def _structure(text: str) -> object:
    root = _parse(text)
    return root is None or [
        etree.tostring(each, with_tail=False) for each in root.iter("{*}source")
    ]


def _with_content(
    document: Document, element: _Element, attributes: dict[str, str], content: Part
) -> Splice:
    opening = _start_tag(document, element, attributes).removesuffix(">").removesuffix("/")
    return Splice(element.start, element.end, (f"{opening}>", content, f"</{element.tag}>"))


def _with_attributes(document: Document, element: _Element, attributes: dict[str, str]) -> Splice:
    return Splice(element.start, element.inner_start, [_start_tag(document, element, attributes)])


def _start_tag(document: Document, element: _Element, attributes: dict[str, str]) -> str:
    """Return the element's original start tag, with `attributes` added or replaced."""
    tag = document.text[element.start : element.inner_start]
    for name in attributes:
        tag = re.sub(rf"""\s+{name}\s*=\s*(?:"[^"]*"|'[^']*')""", "", tag)
    return re.sub(
        r"\s*/?>$", lambda end: _write_attributes(attributes) + end[0].strip(), tag, count=1
    )


def _write_attributes(attributes: dict[str, str]) -> str:
    return "".join(f" {name}={quoteattr(value)}" for name, value in attributes.items())


def _parse_tree(document: Document) -> _Element:
    """Parse the XML and return its root. Declared entities are refused, so none is expanded."""
    data, parser = document.text.encode(), expat.ParserCreate("utf-8")
    opened = [_Element("", {}, None, 0, 0)]
    bytes_done = characters_done = 0

    def place() -> int:
        nonlocal bytes_done, characters_done
        characters_done += len(data[bytes_done : parser.CurrentByteIndex].decode())
        bytes_done = parser.CurrentByteIndex
        return characters_done

    def end_of_tag(start: int) -> int:
        return _TAG.match(document.text, start).end()  # type: ignore[union-attr]  # expat read it.

    def start_element(tag: str, attributes: dict[str, str]) -> None:
        if len(opened) > _DEEPEST:
            refuse(f"The XML is nested over {_DEEPEST} levels deep.")
        element = _Element(tag, attributes, opened[-1], start := place(), end_of_tag(start))
        opened[-1].content.append(element)
        opened.append(element)

    def end_element(tag: str) -> None:
        element = opened.pop()
        if document.text[element.inner_start - 2] == "/":
            element.inner_end = element.end = element.inner_start
        else:
            element.inner_end, element.end = place(), end_of_tag(place())

    def refuse(cause: str) -> NoReturn:
        raise document.error(parser.CurrentLineNumber, cause)

    def refuse_entities(*_: object) -> NoReturn:
        refuse("The XML declares entities of its own. Replace them with their characters.")

    parser.buffer_text = True
    parser.StartElementHandler, parser.EndElementHandler = start_element, end_element
    parser.CharacterDataHandler = lambda text: opened[-1].content.append(text)
    parser.EntityDeclHandler = parser.SkippedEntityHandler = refuse_entities
    try:
        parser.Parse(data, True)
    except expat.ExpatError as error:
        cause = f"This is not valid XML: {expat.ErrorString(error.code)}."
        raise document.error(error.lineno, cause) from None
    return next(part for part in opened[0].content if isinstance(part, _Element))

"""Reading the XML formats: translation memories (TMX), XLIFF 1 and 2, and WMT's test sets.

A file is streamed. Nothing outside it is loaded, and no entity is expanded. A segment's inline
elements (XLIFF's "codes") are dropped if they stand for formatting, and kept if they hold text.
"""

import codecs
import html
import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

from lxml import etree

from t2t.data.formats import DEEPEST, OtherContent, ReadOptions, Row
from t2t.data.formats.records import Record, select_pairs
from t2t.errors import UserError
from t2t.runtime.console import notice_once
from t2t.runtime.streams import LONGEST_LINE, open_bytes, too_long

Element = Any  # lxml has no type annotations.
# How XLIFF 1, XLIFF 2, Trados and memoQ say that a unit holds no finished translation.
_UNFINISHED = {
    "state": re.compile(r"new|initial|needs-.*|x-(?:deleted|obsolete|rejected|fuzzy)"),
    "subState": re.compile(r".*:needs-review"),
    "state-qualifier": re.compile(r"rejected-.*"),
    "translate": re.compile(r"no"),
    "restype": re.compile(r"x-gettext-domain-header"),
    "conf": re.compile(r"Draft|Rejected.*"),
    "status": re.compile(
        r"NotStarted|PartiallyEdited|PreTranslated|MachineTranslated|AssembledFromFragments|Rejected"
    ),
}
# Inline elements that begin or end formatting. Others, such as <hi>, <g> and <pc>, enclose text.
_FORMATTING = {"bpt", "ept", "it", "bx", "ex", "sc", "ec"}
_PLACEHOLDERS = {"ph", "x", "ut"}
_BREAK_KIND = re.compile(r"(?:x-|xlf:)?(?:lb|pb|br|tab)")
_BREAK = re.compile(
    r"\s+|LINE_BREAK.*|(?:</?(?:w:)?(?:br|tab|p|li|div|t[dhr]|h\d)\b[^<]*>|\\(?:n|t|tab|line|par))\s*",
    re.IGNORECASE,
)
# Matches XML, RTF or BBCode markup, and the empty braces that memoQ leaves in place of a tag.
_MARKUP = re.compile(r"\s*(?:<[/!?]?[^\W\d].*>|\{?\\[a-z*].*|\{?\}|\[/?[biu]\])\s*", re.DOTALL)
_RTF = {r"\_": "-", r"\-": "", r"\~": " ", r"\emdash": "—", r"\endash": "–", r"\bullet": "•"}
_RTF |= {r"\lquote": "‘", r"\rquote": "’", r"\ldblquote": "“", r"\rdblquote": "”"}
# The names that Angular gives to inline elements for markup, and for an interpolated value.
_ANGULAR_MARKUP, _ANGULAR_VALUE = re.compile(r"(?:START|CLOSE|TAG)_"), re.compile(r"INTERPOLATION")
_MEMOQ_VALUE = re.compile(r'<mq:(?:ch|rxt)\b[^<]*?\bval="([^"]*)"')
_ENTITY = re.compile(r"&(?:\w{1,32}|#\d{1,7}|#x[\da-fA-F]{1,6});")
_XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
_SAFE = {"resolve_entities": False, "load_dtd": False, "no_network": True, "collect_ids": False}
_CONTROL = re.compile(
    r"[\x01-\x08\x0b\x0c\x0e-\x1a\x1c-\x1f]"
    r"|&#(?:x0{0,6}(?P<hex>1?[\da-fA-F])|0{0,6}(?P<decimal>[12]?\d|3[01]));"
)
# Control characters become spaces, except for these: Word's non-breaking hyphen becomes "-", its
# optional hyphen is dropped, and tab, line feed and carriage return stay.
_REPLACEMENTS = {0x1E: "-", 0x1F: "", 9: "&#9;", 10: "&#10;", 13: "&#13;"}
_LONGEST_REFERENCE = 12


def read(path: Path, options: ReadOptions) -> Iterator[Row]:
    """Read the pairs of a TMX, XLIFF or WMT file. The root element tells the format."""
    readers = {"tmx": _tmx_records, "xliff": _xliff_records, "dataset": _wmt_records}
    if (root := _root_name(path)) not in readers:
        raise OtherContent(
            f"{path} starts with <{root}>, so it is not TMX, XLIFF or WMT's XML.\n"
            "If it holds one side of a corpus, give both to --source and --target."
        )
    return select_pairs(readers[root](path), path, options)


def _tmx_records(path: Path) -> Iterator[Record]:
    for unit in _elements(path, "tu"):
        segments = unit.findall("{*}tuv/{*}seg")
        variants = (segment.getparent() for segment in segments)
        names = tuple(variant.get(_XML_LANG) or variant.get("lang", "") for variant in variants)
        yield unit.sourceline, names, [_text_of(segment, path, {}) for segment in segments]


def _xliff_records(path: Path) -> Iterator[Record]:
    tags: dict[str, str] = {}  # Trados defines its inline elements in the file's header.
    unfinished = []
    for unit in _elements(path, "trans-unit", "unit", "tag-defs"):
        if _name_of(unit) == "tag-defs":
            tags = {
                tag.get("id"): tag.findtext("{*}ph") or "" for tag in unit.iterchildren("{*}tag")
            }
            continue
        declared = {key: value for node in unit.iterancestors() for key, value in node.items()}
        source = declared.get("source-language") or declared.get("srcLang") or "source"
        target = declared.get("target-language") or declared.get("trgLang") or "target"
        data = {
            item.get("id"): item.text or "" for item in unit.iterfind("{*}originalData/{*}data")
        }
        for *sides, marked in _xliff_segments(unit):
            if _is_unfinished([unit, sides[1], *marked, *unit.iterancestors("{*}group")]):
                unfinished.append(unit.sourceline)
                continue
            names = tuple(
                language if side is None else side.get(_XML_LANG, language)
                for side, language in zip(sides, (source, target), strict=True)
            )
            texts = [None if side is None else _text_of(side, path, data or tags) for side in sides]
            yield unit.sourceline, names, [text or None for text in texts]
    if unfinished:
        notice_once(
            f"{path}: Skipped, as they are marked as unfinished or not to be translated: "
            f"{len(unfinished):,} of its entries, the first at line {unfinished[0]:,}. "
            "To have them read, confirm them in your translation tool, and export the file again."
        )


def _xliff_segments(unit: Element) -> list[tuple[Element, Element, list[Element]]]:
    """Return each segment's source and target elements, and any elements with its status."""
    if _name_of(unit) == "unit":
        segments = unit.iterchildren("{*}segment")
        return [(each.find("{*}source"), each.find("{*}target"), [each]) for each in segments]
    sources, targets = (
        {mark.get("mid"): mark for mark in unit.iterfind(f"{{*}}{side}//{{*}}mrk[@mtype='seg']")}
        for side in ("seg-source", "target")
    )
    states = {state.get("id"): state for state in unit.iterfind("{*}seg-defs/{*}seg")}
    whole = unit.find("{*}target")
    if sources and targets:
        keys = sources | targets
        return [(sources.get(key), targets.get(key), [whole, states.get(key)]) for key in keys]
    return [(unit.find("{*}source"), whole, [])]


def _is_unfinished(marked: list[Element]) -> bool:
    """Whether any element in `marked` has an attribute that marks a translation as unfinished."""
    for about in (_attributes(element) for element in marked if element is not None):
        is_a_copy = about.get("origin") == "source" and "conf" not in about  # Left untranslated.
        if is_a_copy or any(
            marks.fullmatch(about.get(key, "")) for key, marks in _UNFINISHED.items()
        ):
            return True
    return False


def _wmt_records(path: Path) -> Iterator[Record]:
    for document in _elements(path, "doc"):
        records: dict[str, tuple[int, list[str], list[str]]] = {}
        for side in document.iterchildren("{*}src", "{*}ref"):
            for place, segment in enumerate(side.iter("{*}seg"), 1):
                key = segment.get("id", str(place))
                _, names, texts = records.setdefault(key, (segment.sourceline, [], []))
                names.append(side.get("lang", ""))
                texts.append(_text_of(segment, path, {}))
        yield from ((line, tuple(names), texts) for line, names, texts in records.values())


def _text_of(element: Element, path: Path, originals: Mapping[str, str], depth: int = 0) -> str:
    """Return an XML segment's plain text, without any text that is marked as deleted.

    `originals` maps the ids of inline elements to the content that they stand for.
    """
    if depth > DEEPEST:
        raise UserError(
            f"{path}, line {element.sourceline:,} is nested over {DEEPEST} levels deep."
        )
    parts, length = [element.text or ""], 0
    for child in element:
        if child.tag is etree.Entity:
            raise UserError(
                f"{path}, line {element.sourceline:,}: XML has no entity {child.text}\n"
                "Write the character itself."
            )
        kind, about = _name_of(child), _attributes(child)
        if about.get("mtype") == "x-sdl-deleted" or about.get("tctype") == "del":
            text = ""
        elif kind == "cp":  # XLIFF 2's way to write a control character.
            text = _code_point(about.get("hex", ""))
        elif kind in _FORMATTING or kind in _PLACEHOLDERS:
            text = _text_of_code(child, originals, follows_word=parts[-1][-1:].isalnum())
        else:
            text = _text_of(child, path, originals, depth + 1) or (
                " " if _is_break(about, "") else ""
            )
        parts += filter(None, [text, child.tail])
        if (length := length + len(text)) > LONGEST_LINE:
            break
    if sum(map(len, parts)) > LONGEST_LINE:
        raise too_long(path, element.sourceline)
    return "".join(parts)


def _text_of_code(code: Element, originals: Mapping[str, str], follows_word: bool) -> str:
    """Return an inline element's text: " " for a line break, "" for formatting, or its content."""
    about = _attributes(code)
    reference = about.get("dataRef") or (about.get("id", "") if _name_of(code) == "x" else "")
    name = about.get("equiv") or about.get("id", "")
    equivalent = about.get("equiv-text") or about.get("equiv")
    # A value such as INTERPOLATION is the placeholder's name, and not its text.
    if equivalent and re.fullmatch(r"[A-Z]{2}[A-Z_\d]*", equivalent):
        equivalent = about.get("disp", equivalent)
    original = code.text or originals.get(reference) or equivalent or ""
    if value := _MEMOQ_VALUE.match(original):
        original = _unescaped(value[1])
    if _is_break(about, original) or (equivalent and equivalent.isspace()):
        return " "
    # Some tools write formatting tags as {1}. Keep {1} as a variable unless it is joined to a word.
    is_tag = follows_word and re.fullmatch(r"\{\d+\}", original)
    if _name_of(code) in _FORMATTING or is_tag or _ANGULAR_MARKUP.match(name):
        return ""
    if original.strip() in _RTF:
        return _RTF[original.strip()]
    texts = (text for text in (original, equivalent) if text and not _MARKUP.fullmatch(text))
    return _unescaped(next(texts, f"{{{name}}}" if _ANGULAR_VALUE.match(name) else ""))


def _is_break(about: Mapping[str, str], original: str) -> bool:
    """Whether an inline XML element stands for a line break or a tab, and so separates words.

    `about` has the element's attributes, and `original` is the content that it stands for.
    """
    kinds = (about.get(name, "") for name in ("type", "ctype", "subType"))
    return any(map(_BREAK_KIND.fullmatch, kinds)) or bool(_BREAK.fullmatch(original))


def _unescaped(text: str) -> str:
    return _ENTITY.sub(lambda entity: html.unescape(entity[0]), text)


def _code_point(digits: str) -> str:
    try:
        return chr(int(digits, 16)).encode().decode()
    except (ValueError, OverflowError):
        return "\ufffd"


def _root_name(path: Path) -> str:
    """Return the name of an XML file's root element. Refuse a file that declares entities."""
    for _, root in _parse(path, events=["start"]):
        declarations = root.getroottree().docinfo.internalDTD
        if declarations is not None and declarations.entities():
            raise UserError(
                f"{path}, above line {root.sourceline}, declares XML entities, which are never "
                "expanded.\nWrite out their text, and remove the <!ENTITY> lines."
            )
        return _name_of(root)
    return ""


def _elements(path: Path, *names: str) -> Iterator[Element]:
    """Yield each element with one of `names`, in any namespace, and then free its memory.

    Call `_root_name` first: this function lifts libxml2's limits on size, because SDLXLIFF embeds
    whole documents.
    """
    for _, element in _parse(path, tag=[f"{{*}}{name}" for name in names], huge_tree=True):
        yield element
        element.clear()
        for node in element, *element.iterancestors():
            while node.getprevious() is not None:
                del node.getparent()[0]


def _name_of(element: Element) -> str:
    return element.tag.rpartition("}")[2]


def _attributes(element: Element) -> dict[str, str]:
    """An element's attributes, without their namespaces."""
    return {key.rpartition("}")[2]: value for key, value in element.items()}


def _parse(path: Path, **options: Any) -> Iterator[Any]:
    try:
        with open_bytes(path) as file:
            content = _WithoutControls(file, path)
            yield from etree.iterparse(
                content,
                encoding=content.encoding,
                remove_comments=True,
                remove_pis=True,
                **_SAFE,
                **options,
            )
    except (etree.XMLSyntaxError, UnicodeError) as error:
        line, cause = getattr(error, "lineno", None) or 1, getattr(error, "msg", error)
        raise UserError(
            f"{path}, line {line:,} cannot be read as XML: {cause}\nFix it there, or export it "
            "again. It must be saved in the encoding that its first line declares, or else UTF-8."
        ) from error


class _WithoutControls:
    """A file wrapper that replaces the control characters that XML forbids but tools write."""

    def __init__(self, file: BinaryIO, path: Path) -> None:
        self._file, self._path, self._rest = file, path, ""
        start = file.peek(200)[:200]  # type: ignore[attr-defined]
        if declared := re.match(
            rb"""[^<]{0,3}<\?xml[^>]*encoding=["'](utf-?(?:16|32))""", start, re.I
        ):
            raise UserError(
                f"{path} declares the encoding {declared[1].decode()}, which is wrong: it has been "
                'saved in another.\nIf that is UTF-8, write encoding="utf-8" in its first line.'
            )
        # Latin-1 passes on the bytes of any encoding that extends ASCII, for the parser to decode.
        wide = json.detect_encoding(start)
        self.encoding = None if wide.startswith("utf-8") else "utf-8"
        self._decoder = codecs.getincrementaldecoder(wide if self.encoding else "latin-1")()

    def read(self, size: int) -> bytes:
        chunk = self._file.read(size)
        text, self._rest = self._rest + self._decoder.decode(chunk, final=not chunk), ""
        if len(chunk) == size and (cut := text.rfind("&", -_LONGEST_REFERENCE)) > 0:
            text, self._rest = text[:cut], text[cut:]
        content = _CONTROL.sub(self._replacement, text).encode(self.encoding or "latin-1")
        return content if content or not chunk else self.read(size)

    def _replacement(self, control: re.Match[str]) -> str:
        code = (
            int(control["hex"], 16)
            if control["hex"]
            else int(control["decimal"] or ord(control[0]))
        )
        if code not in (9, 10, 13):
            notice_once(
                f"{self._path} has control characters, which XML forbids. Word's hyphens are read "
                "as such, and any others as spaces."
            )
        return _REPLACEMENTS.get(code, " ")

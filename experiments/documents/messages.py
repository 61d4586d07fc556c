"""Parses PO, JSON, XLIFF and subtitle files into blocks, with parsers that t2t does not use."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import icu
import polib
import srt
import webvtt
from lxml import etree

DESCRIPTIVE = ("alt", "title", "placeholder", "aria-label", "label")
ADDRESS = r"""(?:https?://|www\.)[^\s<>"]*[^\s<>".,;:!?)\]'“”]|[\w.+-]+@\w[\w-]*(?:\.\w+)+"""
_PRINTF = r"[-+#0]*[\d*]*(?:\.[\d*]+)?(?:hh?|ll?|[zjt])?[diuxXfegGscpr@]"
_PLACEHOLDER = re.compile(
    rf"</?[\w:.-]+(?:\s[^<>]*)?/?>|\{{\{{.*?\}}\}}|[%$]?\{{[^{{}}]*\}}|\$t\(.*?\)|\$\w+\$|\$\d"
    rf"|%%|%#@\w+@|%(?:\d+\$|\(\w+\))?{_PRINTF}|%\d+|%[A-Za-z]\b|@(?:\.\w+)?:[\w.]*\w|&#?\w+;"
    rf"|`[^`]+`|\]\([^()\s]*\)|\*\*|\||{ADDRESS}"
)
_ACCELERATOR = re.compile(r"[_&](?=[^\W_])")
_ICU = re.compile(r"(?<!\{)\{\s*\w+\s*,\s*(plural|select|selectordinal|number|date|time)\b")


@dataclass
class Block:
    """A paragraph, cell, message, cue or piece of markup, as a translation must preserve it."""

    label: str  # What the block is and where it stands. Labels are compared in order.
    marks: Counter[str] = field(default_factory=Counter)  # Its contents that may be reordered.
    sequence: list[str] = field(default_factory=list)  # Its contents that may not be reordered.
    units: list[str] = field(default_factory=list)  # Its prose, without placeholders and code.
    translation: str = ""  # In PO and XLIFF files, the translation that the entry has.


def parse_plain(label: str, text: str) -> Block:
    """Separate a string's placeholders, tags and accelerator signs from its prose."""
    block = Block(label)
    opened: list[tuple[str, int]] = []
    for match in _PLACEHOLDER.finditer(text):
        mark = re.sub(rf"""\b({"|".join(DESCRIPTIVE)})=(".*?"|'.*?')""", r"\1", match[0])
        if tag := re.match(r"<(/?)([\w:.-]+)", mark):
            if not tag[1] and f"</{tag[2]}>" in text[match.end() :] and mark[-2] != "/":
                opened.append((tag[2], match.end()))
            elif tag[1] and opened and opened[-1][0] == tag[2]:
                inside = text[opened.pop()[1] : match.start()]
                if re.search(r"(?i)^a$|^\d+$|link", tag[2]) and not inside.strip():
                    mark += " with no text"
            elif tag[1]:
                mark += " unopened"
            mark = "".join(f"{name} > " for name, _ in opened) + mark
        elif re.fullmatch(f"%{_PRINTF}", mark):
            block.sequence.append(mark)
        block.marks[mark] += 1
    prose = _PLACEHOLDER.sub(" ", text)
    signs = _ACCELERATOR.findall(prose)
    block.marks.update(f"accelerator {sign}" for sign in signs)
    block.marks.update(re.findall(r"[{}]", prose))
    block.units = [_ACCELERATOR.sub("", prose) if len(signs) == 1 else prose]
    return block


def parse_message(label: str, text: str) -> list[Block]:
    """Give a block for a message, and one for each of its ICU branches."""
    if not _ICU.search(text):
        return [parse_plain(label, text)]
    text = re.sub("[^\0-\uffff]", "\ufffd", text)  # ICU's offsets count UTF-16 code units.
    try:
        text = re.sub(r"\{VAR_SELECT\w*, select,", r"\g<0> other {}", text)  # Angular needs none.
        pattern = icu.MessagePattern(text)
    except icu.ICUError:
        return [parse_plain(f"{label} (not valid ICU)", text)]
    kinds, blocks, end = icu.UMessagePatternPartType, [], 0
    branches: list[list[str]] = []  # The label and the text so far of each open branch.
    arguments: list[list[str]] = []  # The name, type and style of each open argument.
    selector, inside = "", False
    for part in map(pattern.getPart, range(pattern.countParts())):
        kind, piece = part.getType(), text[part.getIndex() : part.getLimit()]
        if inside:  # Quoted syntax is literal text, and so must not look like a placeholder.
            branches[-1][1] += re.sub("[{}]", " ", text[end : part.getIndex()])
        end = part.getLimit()
        if kind == kinds.MSG_START:
            name = f"{branches[-1][0]} {arguments[-1][0]}:{selector}" if branches else label
            branches.append([name, ""])
        elif kind == kinds.MSG_LIMIT:
            blocks.append(parse_plain(*branches.pop()))
        elif kind == kinds.ARG_START:
            arguments.append([])
        elif kind == kinds.ARG_LIMIT:
            branches[-1][1] += f"{{{' '.join(arguments.pop())} {part.getArgType()}}}"
        elif kind == kinds.REPLACE_NUMBER:
            branches[-1][1] += "{#}"
        elif kind == kinds.ARG_SELECTOR:
            selector = piece
        elif not inside:
            arguments[-1].append(piece)
        inside = len(branches) > len(arguments)
    return sorted(blocks, key=lambda block: block.label)


def _parse_entry(label: str, source: str, target: str) -> list[Block]:
    """Parse an entry's target, or its source if it has no target."""
    blocks = parse_message(label, target if target.strip() else source)
    for block in blocks:
        block.translation = target.strip()
    return blocks


def parse_po(text: str) -> Iterator[Block]:
    catalog = polib.pofile(text)
    for name, value in catalog.metadata.items():
        if name not in ("Language", "Plural-Forms", "Content-Type"):
            yield Block(f"{name}: {value}")
    for entry in catalog:
        flags = sorted(set(entry.flags) - {"fuzzy"})
        yield Block(repr((entry.msgctxt, flags, entry.comment, entry.tcomment, entry.occurrences)))
        forms = [(entry.msgid, entry.msgstr_plural.get(0, entry.msgstr))]
        if entry.msgid_plural:
            forms.append((entry.msgid_plural, entry.msgstr_plural.get(1, "")))
        for source, target in forms:
            if entry.obsolete or re.fullmatch("translator[-_]credits", source):
                yield Block(f"{source!r} {target!r}")
            else:
                yield from _parse_entry(repr(source), source, target)


def parse_json(text: str) -> Iterator[Block]:
    root = json.loads(text)
    entries = list(root.values()) if isinstance(root, dict) else [None]
    # In Chrome's, FormatJS's and Transifex's layouts, one field of each entry is the message.
    fields = [
        name
        for name in ("message", "defaultMessage", "string")
        if all(isinstance(entry, dict) and name in entry for entry in entries)
    ]

    def walk(path: tuple[str, ...], value: Any) -> Iterator[Block]:
        label = "/".join(path)
        is_note = fields and len(path) == 2 and path[1] not in fields
        if is_note or (path and path[-1].startswith("@")):
            yield Block(label if label == "@@locale" else f"{label} = {value!r}")
        elif isinstance(value, str):
            yield from parse_message(label, value)
        elif isinstance(value, dict | list) and value:
            for key, child in value.items() if isinstance(value, dict) else enumerate(value):
                yield from walk((*path, str(key)), child)
        else:
            yield Block(f"{label} = {value!r}")

    return walk((), root)


def _serialize_inline(element: Any) -> str:
    """Write XLIFF's inline elements as tags, and Angular's START and CLOSE pairs as pairs."""
    text = element.text or ""
    for child in element:
        if isinstance(child.tag, str):
            name = etree.QName(child).localname
            attributes = re.sub("[<>{}'#|]", "_", str(sorted(child.attrib.items())))
            if pair := re.fullmatch(r"(START|CLOSE)_(\w+?)(_\d+)?", child.get("id", "")):
                text += f"<{pair[2]} {attributes}>" if pair[1] == "START" else f"</{pair[2]}>"
            elif name in ("g", "pc", "mrk"):
                name += "-link" * (child.get("type") == "link")
                text += f"<{name} {attributes}>{_serialize_inline(child)}</{name}>"
            else:
                text += f"<{name} {attributes} {(child.text or '').encode().hex()}/>"
        text += child.tail or ""
    return text


def parse_xliff(text: str, is_source: bool) -> Iterator[Block]:
    root = etree.fromstring(text.encode(), etree.XMLParser(resolve_entities=False))
    free = ("target-language", "trgLang", "state", "subState", "state-qualifier")
    for element in root.xpath("//*[not(ancestor-or-self::*[local-name() = 'target'])]"):
        name, parent = etree.QName(element).localname, element.getparent()
        attributes = sorted(item for item in element.attrib.items() if item[0] not in free)
        tail = (element.tail or "").strip()
        yield Block(f"<{name} {attributes}> {(element.text or '').strip()} {tail}")
        if name != "source" or etree.QName(parent).localname not in ("trans-unit", "segment"):
            continue
        targets = parent.findall(element.tag.removesuffix("source") + "target")
        if len(targets) > 1:
            yield Block("a second target")
        source, target = _serialize_inline(element), "".join(map(_serialize_inline, targets))
        states = {node.get("state") for node in (parent, *targets)}
        if is_source and states & {"new", "needs-translation", "initial"}:
            target = ""
        if element.xpath("string(ancestor::*[@translate][1]/@translate)") == "no":
            yield Block(target or source)
        elif segments := parent.findall("{*}seg-source/{*}mrk[@mtype='seg']"):
            for segment in segments:
                found = parent.findall(f"{{*}}target/{{*}}mrk[@mid='{segment.get('mid')}']")
                part = "".join(map(_serialize_inline, found)) if target else ""
                yield from _parse_entry(segment.get("mid"), _serialize_inline(segment), part)
        else:
            yield from _parse_entry(repr(source), source, target)


def _find_other_blocks(text: str) -> Iterator[Block]:
    """Give the headers, comments and stray text between cues, which the parsers overlook."""
    for chunk in re.split(r"\n\n+", re.sub(r"(?m)^Language:.*\n", "", text)):
        if chunk.strip() and "-->" not in chunk:
            yield Block(chunk.strip())


def _parse_cue(label: str, text: str) -> Block:
    """A cue has no accelerator keys, and a word with an underscore may move to the next cue."""
    return parse_plain(label, text.replace("_", ""))


def parse_srt(text: str) -> Iterator[Block]:
    for cue in srt.parse(text):
        yield _parse_cue(f"{cue.index} {cue.start} {cue.end} {cue.proprietary}", cue.content)


def parse_vtt(text: str) -> Iterator[Block]:
    # webvtt-py drops the cues' settings, and takes a line of spaces for the end of a cue.
    yield from map(Block, re.findall(r".*-->.*", text))
    yield from _find_other_blocks(text)
    for cue in webvtt.from_string(re.sub(r"(?m)^[ \t]+\n(?=.)(?!.*-->)", "", text)):
        yield _parse_cue(f"{cue.identifier} {cue.start} {cue.end}", cue.raw_text)

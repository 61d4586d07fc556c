"""HTML. The text between two block-level tags is a segment, including its inline elements."""

import html
import re
from collections import Counter

import regex
from lxml import etree

from t2t.localize import html_tags
from t2t.localize.documents import Document
from t2t.localize.html_tags import HtmlTag, OpenElements
from t2t.localize.report import Reason
from t2t.localize.segments import LETTER, Kind, Segment, Syntax

_TOKEN = regex.compile(rf"{html_tags.UNSEEN}|{html_tags.TEMPLATE}|{html_tags.TAG}")
_FRONT_MATTER = re.compile(r"(---|\+\+\+)[ \t]*\r?\n.*?\n\1[ \t]*(?=\r?\n|$)", re.DOTALL)
_SPACE = " \t\r\n\f"


def read(document: Document) -> None:
    document.declare_utf_8()
    document.structure = _structure
    syntax = Syntax("html", document.languages, flows=True)
    elements = OpenElements(document.languages[0])
    add_segments(document, after_front_matter(document), len(document.text), syntax, elements)


def after_front_matter(document: Document) -> int:
    """Return the offset after the page's front matter, if any, and report that as untranslated."""
    front = _FRONT_MATTER.match(document.text)
    if not front or not re.search(r"""(?m)^[\w"'-]+\s*[:=]""", front[0]):
        return 0
    document.leave(0, Reason.METADATA)
    return front.end()


def add_segments(
    document: Document, start: int, end: int, syntax: Syntax, elements: OpenElements
) -> None:
    """Record the segments to translate in the HTML `text[start:end]`, inside open `elements`."""
    text = document.text

    def add(start: int, end: int, is_translated: bool) -> None:
        raw = text[start:end].lstrip(_SPACE)
        start, raw = end - len(raw), raw.rstrip(_SPACE)
        if is_translated and LETTER.search(raw):
            document.splice(start, start + len(raw), Segment(raw, syntax, start))
        elif LETTER.search(html.unescape(raw)) and not is_reported:
            document.leave(start, Reason.MARKED)

    is_translated, is_reported, depth = elements.is_translated, False, len(elements)
    for match in _TOKEN.finditer(text, start, end):
        if not match["name"]:
            continue
        tag = HtmlTag.of(match)
        elements.close_before(tag.name)
        is_in_prose = elements.is_translated
        elements.follow(tag)
        returns_to_kept = len(elements) < depth and not elements.is_translated
        if tag.name not in html_tags.BLOCKS and is_translated and not returns_to_kept:
            continue
        add(start, match.start(), is_translated)
        is_reported = not is_translated and (
            is_reported or bool(text[start : match.start()].strip())
        )
        if value := elements.is_translated and _implied_value(tag):
            opening = f'{match[0][:-1]} value="{value}">'
            document.splice(match.start(), match.end(), Segment(opening, syntax, match.start()))
        elif tag.attributes and is_in_prose:
            add(match.start(), match.end(), is_translated=True)
        start, is_translated, depth = match.end(), elements.is_translated, len(elements)
    add(start, end, is_translated)


def _implied_value(tag: HtmlTag) -> str:
    """Return the text that a form submits for an <option> without a value, or "" for other tags."""
    if tag.name != "option" or tag.kind is not Kind.OPENING:
        return ""
    if any(re.fullmatch(r"\W*(?:v-bind:|ng-?|th:)?value\W*", name) for name in tag.attributes):
        return ""
    label = re.compile(r"([^<]*+)(?:</?opt|</select|$)").match(tag.match.string, tag.match.end())
    if not label or not LETTER.search(regex.sub(html_tags.TEMPLATE, "", label[1])):
        return ""
    return " ".join(label[1].split()).replace('"', "&quot;")


def _structure(text: str) -> Counter[tuple[str, str]]:
    """Parse the page as HTML, and count each pair of (element's tag, parent's tag)."""
    parser = etree.HTMLParser(encoding="utf-8", huge_tree=True)
    root = etree.fromstring(b"<html><body><hr>" + text.encode(errors="replace"), parser)
    return Counter((str(each.tag), str(each.getparent().tag)) for each in root.iterdescendants())

"""The text of a segment in TMX or XLIFF, in which codes stand for formatting or for more text."""

import html
import re
from collections.abc import Mapping
from pathlib import Path

from lxml import etree

from t2t.data.formats.streams import DEEPEST, LONGEST_LINE, too_long
from t2t.data.formats.xml_stream import Element, attributes, name_of
from t2t.errors import UserError

# These begin or end formatting. Others that come in pairs, such as <hi>, <g> and <pc>, hold text.
_FORMATTING = {"bpt", "ept", "it", "bx", "ex", "sc", "ec"}
_PLACEHOLDERS = {"ph", "x", "ut"}
_BREAK_KIND = re.compile(r"(?:x-|xlf:)?(?:lb|pb|br|tab)")
_BREAK = re.compile(
    r"\s+|LINE_BREAK.*|(?:</?(?:w:)?(?:br|tab|p|li|div|t[dhr]|h\d)\b[^<]*>|\\(?:n|t|tab|line|par))\s*",
    re.IGNORECASE,
)
# XML, RTF or BBCode, and the empty braces that memoQ leaves for a tag.
_MARKUP = re.compile(r"\s*(?:<[/!?]?[^\W\d].*>|\{?\\[a-z*].*|\{?\}|\[/?[biu]\])\s*", re.DOTALL)
_RTF = {r"\_": "-", r"\-": "", r"\~": " ", r"\emdash": "—", r"\endash": "–", r"\bullet": "•"}
_RTF |= {r"\lquote": "‘", r"\rquote": "’", r"\ldblquote": "“", r"\rdblquote": "”"}
# Angular names its codes: those for markup, and those for a value.
_ANGULAR_MARKUP, _ANGULAR_VALUE = re.compile(r"(?:START|CLOSE|TAG)_"), re.compile(r"INTERPOLATION")
_MEMOQ_VALUE = re.compile(r'<mq:(?:ch|rxt)\b[^<]*?\bval="([^"]*)"')
_ENTITY = re.compile(r"&(?:\w{1,32}|#\d{1,7}|#x[\da-fA-F]{1,6});")


def text_of(element: Element, path: Path, originals: Mapping[str, str], depth: int = 0) -> str:
    """A segment's text, without what is marked as deleted. `originals` has the codes' content."""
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
        kind, about = name_of(child), attributes(child)
        if about.get("mtype") == "x-sdl-deleted" or about.get("tctype") == "del":
            text = ""
        elif kind == "cp":  # XLIFF 2's way to write a control character.
            text = _code_point(about.get("hex", ""))
        elif kind in _FORMATTING or kind in _PLACEHOLDERS:
            text = _of_code(child, originals, follows_word=parts[-1][-1:].isalnum())
        else:
            text = text_of(child, path, originals, depth + 1) or (
                " " if _is_break(about, "") else ""
            )
        parts += filter(None, [text, child.tail])
        if (length := length + len(text)) > LONGEST_LINE:
            break
    if sum(map(len, parts)) > LONGEST_LINE:
        raise too_long(path, element.sourceline)
    return "".join(parts)


def _of_code(code: Element, originals: Mapping[str, str], follows_word: bool) -> str:
    """A space for a line break, nothing for formatting, and otherwise what the code stands for."""
    about = attributes(code)
    reference = about.get("dataRef") or (about.get("id", "") if name_of(code) == "x" else "")
    name = about.get("equiv") or about.get("id", "")
    equivalent = about.get("equiv-text") or about.get("equiv")
    if equivalent and re.fullmatch(r"[A-Z]{2}[A-Z_\d]*", equivalent):  # It is only a name.
        equivalent = about.get("disp", equivalent)
    original = code.text or originals.get(reference) or equivalent or ""
    if value := _MEMOQ_VALUE.match(original):
        original = _unescaped(value[1])
    if _is_break(about, original) or (equivalent and equivalent.isspace()):
        return " "
    # Some tools number their tags. Such a number is a variable only if it stands as a word.
    is_tag = follows_word and re.fullmatch(r"\{\d+\}", original)
    if name_of(code) in _FORMATTING or is_tag or _ANGULAR_MARKUP.match(name):
        return ""
    if original.strip() in _RTF:
        return _RTF[original.strip()]
    texts = (text for text in (original, equivalent) if text and not _MARKUP.fullmatch(text))
    return _unescaped(next(texts, f"{{{name}}}" if _ANGULAR_VALUE.match(name) else ""))


def _is_break(about: Mapping[str, str], original: str) -> bool:
    """Whether a code stands for a line break or a tab, without which two words would be joined."""
    kinds = (about.get(name, "") for name in ("type", "ctype", "subType"))
    return any(map(_BREAK_KIND.fullmatch, kinds)) or bool(_BREAK.fullmatch(original))


def _unescaped(text: str) -> str:
    return _ENTITY.sub(lambda entity: html.unescape(entity[0]), text)


def _code_point(digits: str) -> str:
    try:
        return chr(int(digits, 16)).encode().decode()
    except (ValueError, OverflowError):
        return "\ufffd"

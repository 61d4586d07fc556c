"""XML, streamed. Nothing outside the file is loaded, and no entity is expanded."""

import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from lxml import etree

from t2t.data.readers.streams import open_bytes
from t2t.errors import UserError

XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
_BREAK_KIND = re.compile(r"(?:x-|xlf:)?(?:lb|pb|br|tab)")
_BREAK = re.compile(r"\s+|(?:<(?:w:)?(?:br|tab)\s*/?>|\\(?:n|t|tab|line|par))\s*", re.IGNORECASE)
_SAFE = {"resolve_entities": False, "load_dtd": False, "no_network": True, "collect_ids": False}


def root_name(path: Path) -> str:
    for _, root in _parse(path, events=["start"]):
        declarations = root.getroottree().docinfo.internalDTD
        if declarations is not None and declarations.entities():
            raise UserError(
                f"{path}, above line {root.sourceline}, declares XML entities, which are never "
                "expanded.\nWrite out their text, and remove the <!ENTITY> lines."
            )
        return name_of(root)
    return ""


def elements(path: Path, *names: str) -> Iterator[Any]:
    """Each element of those names, in any namespace. What came before it is forgotten."""
    for _, element in _parse(path, tag=[f"{{*}}{name}" for name in names]):
        yield element
        element.clear()
        for node in element, *element.iterancestors():
            while node.getprevious() is not None:
                del node.getparent()[0]


def name_of(element: Any) -> str:
    return element.tag.rpartition("}")[2]


def text_of(element: Any, path: Path, codes: Collection[str] = ()) -> str:
    """All text within, but for that of `codes`, which hold formatting."""
    parts = [element.text or ""]
    for child in element:
        if child.tag is etree.Entity:
            raise UserError(
                f"{path}, line {element.sourceline:,}: XML has no entity {child.text}\n"
                "Write the character itself."
            )
        if name_of(child) == "cp":  # XLIFF 2's way to write a control character.
            parts.append(_code_point(child.get("hex", "")))
        elif name_of(child) not in codes:
            parts.append(text_of(child, path, codes) or " " * _is_break(child))
        elif _is_break(child):
            parts.append(" ")
        parts.append(child.tail or "")
    return "".join(parts)


def _is_break(code: Any) -> bool:
    """Whether it stands for a line break or a tab, without which two words would be one."""
    kinds = (code.get(name, "") for name in ("type", "ctype", "subType"))
    return any(map(_BREAK_KIND.fullmatch, kinds)) or bool(_BREAK.fullmatch(code.text or ""))


def _code_point(digits: str) -> str:
    try:
        return chr(int(digits, 16)).encode().decode()
    except (ValueError, OverflowError):
        return "\ufffd"


def _parse(path: Path, **options: Any) -> Iterator[Any]:
    try:
        with open_bytes(path) as file:
            yield from etree.iterparse(
                file, remove_comments=True, remove_pis=True, **_SAFE, **options
            )
    except etree.XMLSyntaxError as error:
        raise UserError(
            f"{path}, line {error.lineno or 1:,} cannot be read as XML: {error.msg}\n"
            "Mend it there, or export it again. XML is UTF-8 unless its first line says otherwise."
        ) from error

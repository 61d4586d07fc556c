"""XML, streamed. Nothing outside the file is loaded, and no entity is expanded."""

import codecs
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from lxml import etree

from t2t.data.formats.streams import open_bytes
from t2t.errors import UserError
from t2t.runtime.console import notice_once

Element = Any  # lxml has no type annotations.
XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
_SAFE = {"resolve_entities": False, "load_dtd": False, "no_network": True, "collect_ids": False}
_CONTROL = re.compile(
    r"[\x01-\x08\x0b\x0c\x0e-\x1a\x1c-\x1f]"
    r"|&#(?:x0{0,6}(?P<hex>1?[\da-fA-F])|0{0,6}(?P<decimal>[12]?\d|3[01]));"
)
# Word's non-breaking and optional hyphens, and the white space that XML allows.
_IN_PLACE_OF = {0x1E: "-", 0x1F: "", 9: "&#9;", 10: "&#10;", 13: "&#13;"}
_LONGEST_REFERENCE = 12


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


def elements(path: Path, *names: str) -> Iterator[Element]:
    """Each element of those names, in any namespace. What came before it is forgotten.

    Call `root_name` first: this lifts libxml2's limits, for the originals that SDLXLIFF embeds.
    """
    for _, element in _parse(path, tag=[f"{{*}}{name}" for name in names], huge_tree=True):
        yield element
        element.clear()
        for node in element, *element.iterancestors():
            while node.getprevious() is not None:
                del node.getparent()[0]


def name_of(element: Element) -> str:
    return element.tag.rpartition("}")[2]


def attributes(element: Element) -> dict[str, str]:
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
            f"{path}, line {line:,} cannot be read as XML: {cause}\nMend it there, or export it "
            "again. It must be saved in the encoding that its first line declares, or else UTF-8."
        ) from error


class _WithoutControls:
    """A file without the control characters that XML forbids, and translation tools write."""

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
        return _IN_PLACE_OF.get(code, " ")

"""XML as a tree whose elements know where they are in the text, which lxml's do not."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NoReturn
from xml.parsers import expat

from t2t.localize.documents.document import Document

_TAG = re.compile(r"""<(?:[^>"']|"[^"]*"|'[^']*')*+>""")
_DEEPEST = 256


@dataclass(eq=False)
class Element:
    """An element at `text[start:end]`, with its content at `text[inner_start:inner_end]`."""

    tag: str
    attributes: dict[str, str]
    parent: "Element | None"
    start: int
    inner_start: int
    inner_end: int = 0
    end: int = 0
    content: list["Element | str"] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.tag.rpartition(":")[2]

    @property
    def text(self) -> str:
        return "".join(part if isinstance(part, str) else part.text for part in self.content)

    def child(self, name: str) -> "Element | None":
        return next((child for child in self._children() if child.name == name), None)

    def descendants(self, name: str) -> Iterator["Element"]:
        for child in self._children():
            yield from [child] if child.name == name else child.descendants(name)

    def inherited(self, attribute: str) -> str | None:
        """The attribute's value here, or on the nearest ancestor that has it."""
        if attribute in self.attributes or not self.parent:
            return self.attributes.get(attribute)
        return self.parent.inherited(attribute)

    def _children(self) -> Iterator["Element"]:
        return (part for part in self.content if isinstance(part, Element))


def parse(document: Document) -> Element:
    """The root element. A document that declares entities is refused, so none can be expanded."""
    data, parser = document.text.encode(), expat.ParserCreate("utf-8")
    opened = [Element("", {}, None, 0, 0)]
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
            refuse(f"It is nested over {_DEEPEST} levels deep.")
        element = Element(tag, attributes, opened[-1], start := place(), end_of_tag(start))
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
        refuse("It uses entities of its own. Write the characters themselves.")

    parser.buffer_text = True
    parser.StartElementHandler, parser.EndElementHandler = start_element, end_element
    parser.CharacterDataHandler = lambda text: opened[-1].content.append(text)
    parser.EntityDeclHandler = parser.SkippedEntityHandler = refuse_entities
    try:
        parser.Parse(data, True)
    except expat.ExpatError as error:
        cause = f"This is not valid XML: {expat.ErrorString(error.code)}."
        raise document.error(error.lineno, cause) from None
    return next(part for part in opened[0].content if isinstance(part, Element))

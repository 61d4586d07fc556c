"""The XML formats: translation memories (TMX), XLIFF 1 and 2, and WMT's test sets."""

import re
from collections.abc import Iterator
from pathlib import Path

from t2t.data.formats.options import OtherContent, ReadOptions, Row
from t2t.data.formats.records import Record, select
from t2t.data.formats.segments import text_of
from t2t.data.formats.xml_stream import XML_LANG, Element, attributes, elements, name_of, root_name
from t2t.runtime.console import notice_once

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


def read(path: Path, request: ReadOptions) -> Iterator[Row]:
    readers = {"tmx": _tmx, "xliff": _xliff, "dataset": _wmt}
    if (root := root_name(path)) not in readers:
        raise OtherContent(
            f"{path} starts with <{root}>, so it is not TMX, XLIFF or WMT's XML.\n"
            "If it holds one side of a corpus, give both to --source and --target."
        )
    return select(readers[root](path), path, request)


def _tmx(path: Path) -> Iterator[Record]:
    for unit in elements(path, "tu"):
        segments = unit.findall("{*}tuv/{*}seg")
        variants = (segment.getparent() for segment in segments)
        names = tuple(variant.get(XML_LANG) or variant.get("lang", "") for variant in variants)
        yield unit.sourceline, names, [text_of(segment, path, {}) for segment in segments]


def _xliff(path: Path) -> Iterator[Record]:
    tags: dict[str, str] = {}  # Trados defines the codes of a file in its header.
    unfinished = []
    for unit in elements(path, "trans-unit", "unit", "tag-defs"):
        if name_of(unit) == "tag-defs":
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
        for *sides, marked in _segments(unit):
            if _is_unfinished([unit, sides[1], *marked, *unit.iterancestors("{*}group")]):
                unfinished.append(unit.sourceline)
                continue
            names = tuple(
                language if side is None else side.get(XML_LANG, language)
                for side, language in zip(sides, (source, target), strict=True)
            )
            texts = [None if side is None else text_of(side, path, data or tags) for side in sides]
            yield unit.sourceline, names, [text or None for text in texts]
    if unfinished:
        notice_once(
            f"{path}: Skipped, as they are marked as unfinished or not to be translated: "
            f"{len(unfinished):,} of its entries, the first at line {unfinished[0]:,}. "
            "To have them read, confirm them in your translation tool, and export the file again."
        )


def _segments(unit: Element) -> list[tuple[Element, Element, list[Element]]]:
    """Each sentence's source, its target, and the further elements that give its state."""
    if name_of(unit) == "unit":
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
    for about in (attributes(element) for element in marked if element is not None):
        is_a_copy = about.get("origin") == "source" and "conf" not in about  # In Trados.
        if is_a_copy or any(
            marks.fullmatch(about.get(key, "")) for key, marks in _UNFINISHED.items()
        ):
            return True
    return False


def _wmt(path: Path) -> Iterator[Record]:
    for document in elements(path, "doc"):
        records: dict[str, tuple[int, list[str], list[str]]] = {}
        for side in document.iterchildren("{*}src", "{*}ref"):
            for place, segment in enumerate(side.iter("{*}seg"), 1):
                key = segment.get("id", str(place))
                _, names, texts = records.setdefault(key, (segment.sourceline, [], []))
                names.append(side.get("lang", ""))
                texts.append(text_of(segment, path, {}))
        yield from ((line, tuple(names), texts) for line, names, texts in records.values())

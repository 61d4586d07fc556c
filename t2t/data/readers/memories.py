"""The XML formats: translation memories (TMX), XLIFF 1 and 2, and WMT's test sets."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from t2t.data.readers import labels
from t2t.data.readers.markup import XML_LANG, elements, name_of, root_name, text_of
from t2t.data.readers.request import Request, Row
from t2t.errors import UserError

# These hold the original's formatting. Others, such as <hi>, <g> and <pc>, hold text.
_CODES = {"bpt", "ept", "ph", "it", "ut"}


def read(path: Path, request: Request) -> Iterator[Row]:
    match root := root_name(path):
        case "tmx":
            records = _tmx(path)
        case "xliff":
            records = _xliff(path, request)
        case "dataset":
            records = _wmt(path)
        case _:
            raise UserError(f"{path} starts with <{root}>, so it is not TMX, XLIFF or WMT's XML.")
    return labels.select(records, path, request)


def _tmx(path: Path) -> Iterator[labels.Record]:
    for unit in elements(path, "tu"):
        fields = [
            (variant.get(XML_LANG) or variant.get("lang", ""), text_of(segment, path, _CODES))
            for variant in unit.iterchildren("{*}tuv")
            for segment in variant.iterchildren("{*}seg")
        ]
        yield unit.sourceline, fields


def _xliff(path: Path, request: Request) -> Iterator[labels.Record]:
    for unit in elements(path, "trans-unit", "unit"):
        declared = {key: value for node in unit.iterancestors() for key, value in node.items()}
        source = declared.get("source-language") or declared.get("srcLang") or request.wanted[0]
        target = declared.get("target-language") or declared.get("trgLang") or request.wanted[1]
        for sides in _segments(unit):
            fields = [
                (side.get(XML_LANG, language), text_of(side, path, _CODES))
                for side, language in zip(sides, (source, target), strict=True)
                if side is not None
            ]
            yield unit.sourceline, fields


def _segments(unit: Any) -> list[tuple[Any, Any]]:
    """The source and target elements. XLIFF 1 marks a unit's sentences, where it has several."""
    if name_of(unit) == "unit":
        return [(s.find("{*}source"), s.find("{*}target")) for s in unit.iterchildren("{*}segment")]
    sources, targets = (
        {mark.get("mid"): mark for mark in unit.iterfind(f"{{*}}{side}//{{*}}mrk[@mtype='seg']")}
        for side in ("seg-source", "target")
    )
    if sources and targets:
        return [(sources.get(key), targets.get(key)) for key in sources | targets]
    return [(unit.find("{*}source"), unit.find("{*}target"))]


def _wmt(path: Path) -> Iterator[labels.Record]:
    for document in elements(path, "doc"):
        records: dict[str, tuple[int, list[tuple[str, str]]]] = {}
        for side in document.iterchildren("{*}src", "{*}ref"):
            for place, segment in enumerate(side.iter("{*}seg"), 1):
                key = segment.get("id", str(place))
                _, fields = records.setdefault(key, (segment.sourceline, []))
                fields.append((side.get("lang", ""), text_of(segment, path)))
        yield from records.values()

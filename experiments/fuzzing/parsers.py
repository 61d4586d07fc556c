"""Each parser as a function of arbitrary bytes, and of a folder to write them to."""

import io
import zipfile
from collections.abc import Callable
from pathlib import Path

import openpyxl

from t2t.config import Files
from t2t.config.loading import load_config
from t2t.data import corpora, vectors
from t2t.data.formats import ReadOptions, excel, json_records, parquet, tmx_xliff  # noqa: F401
from t2t.localize import documents
from t2t.localize.report import Report
from t2t.tasks import trees
from tests import fake_models

Parser = Callable[[bytes, Path], object]
BETWEEN = b"\n====\n"


def _read(path: Path, columns: tuple[str, str] | None = None) -> None:
    parts = corpora.locate(Files(path=str(path), columns=columns), ReadOptions(("en", "de")))
    for pair in corpora.read(parts):
        "".join(pair).encode()


def _file(name: str) -> Parser:
    def parse(data: bytes, folder: Path) -> None:
        (folder / name).write_bytes(data)
        _read(folder / name)

    return parse


def _table(data: bytes, folder: Path) -> None:
    (path := folder / ("a.csv" if len(data) % 2 else "a.tsv")).write_bytes(data)
    _read(path, ("3", "1") if len(data) % 5 == 0 else None)


def _sides(data: bytes, folder: Path) -> None:
    ending = ".sgm" if b"<seg" in data else ""
    for language, content in zip(("en", "de"), data.partition(BETWEEN)[::2], strict=True):
        (folder / f"a.tags.{language}{ending}").write_bytes(content)
    _read(folder / "a.tags")


def _empty_workbook() -> zipfile.ZipFile:
    openpyxl.Workbook().save(content := io.BytesIO())
    return zipfile.ZipFile(content)


_WORKBOOK = _empty_workbook()


def _workbook(data: bytes, folder: Path) -> None:
    """The bytes are a sheet's XML, as a zip file's checksums would stop nearly every change."""
    with zipfile.ZipFile(folder / "a.xlsx", "w") as book:
        for name in _WORKBOOK.namelist():
            book.writestr(name, data if "sheet1" in name else _WORKBOOK.read(name))
    _read(folder / "a.xlsx")


def _archive(data: bytes, folder: Path) -> None:
    """An archive as it is, or else the names of an archive's members."""
    path = folder / ("a.tar" if b"ustar" in data else "a.zip")
    if data.startswith(b"PK") or b"ustar" in data:
        path.write_bytes(data)
    else:
        with zipfile.ZipFile(path, "w") as archive:
            for name in dict.fromkeys(data.decode(errors="replace").replace("\0", "").split()):
                archive.writestr(name, "en\tde\na\tb\n" if "sv" in name else "a\n")
    _read(path)


def _trees(data: bytes, folder: Path) -> None:
    for _, tree in trees.read_trees(data.decode(errors="replace").split("\n"), folder):
        assert str(trees.parse_line(str(tree), folder, 1)) == str(tree)


def _vectors(data: bytes, folder: Path) -> None:
    (folder / "vectors.txt").write_bytes(data)
    vectors.read(folder / "vectors.txt", {"dog", "cat"}, 3)


def _config(data: bytes, folder: Path) -> None:
    (folder / "a.yaml").write_bytes(data)
    load_config(folder / "a.yaml")


def _document(format: documents.Format) -> Parser:
    """Reading, translating with a careless synthetic model, checking and writing."""

    def parse(data: bytes, folder: Path) -> None:
        text = data.decode(errors="replace")
        fake_models.document(
            text, format, fake_models.careless(0), Report(lambda message: None)
        ).encode()

    return parse


def _line(data: bytes, folder: Path) -> None:
    line = data.decode(errors="replace")
    (translated,) = fake_models.translated([line], fake_models.careless(0), align=True)
    assert "".join(translated.by_sentence()) == translated.text


PARSERS: dict[str, Parser] = {
    "table": _table,
    "json": _file("a.json"),
    "xml": _file("a.xml"),
    "sides": _sides,
    "xlsx": _workbook,
    "parquet": _file("a.parquet"),
    "archive": _archive,
    "trees": _trees,
    "vectors": _vectors,
    "config": _config,
    "line": _line,
    "html": _document("html"),
    "markdown": _document("markdown"),
    "xliff": _document("xliff"),
    "po": _document("po"),
    "messages": _document("json"),
    "srt": _document("srt"),
    "vtt": _document("vtt"),
}

"""Pairs in every format, each written by a library that knows nothing of t2t."""

import csv
import json
from xml.etree.ElementTree import Element, ElementTree, SubElement
from xml.sax.saxutils import escape

import openpyxl
import pyarrow.parquet

XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"


def records(pairs):
    return [{"de": target, "en": source} for source, target in pairs]


def nested(pairs):
    return [{"id": index, "translation": record} for index, record in enumerate(records(pairs))]


def as_csv(path, pairs, **dialect):
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, **dialect).writerows([("en", "de"), *pairs])


def as_tsv(path, pairs):
    path.write_text("".join(f"{a}\t{b}\n" for a, b in [("en", "de"), *pairs]), "utf-8")


def as_xlsx(path, pairs, header=(("en", "de"),)):
    book = openpyxl.Workbook()
    for row in [*header, *pairs]:
        book.active.append(row)
    for cell in (cell for row in book.active for cell in row if isinstance(cell.value, str)):
        cell.data_type = "s"  # Or "=a" would be a formula.
    book.save(path)


def as_tmx(path, pairs):
    body = SubElement(root := Element("tmx", version="1.4"), "body")
    for record in records(pairs):
        unit = SubElement(body, "tu")
        for language, text in record.items():
            SubElement(SubElement(unit, "tuv", {XML_LANG: language}), "seg").text = text
    ElementTree(root).write(path, "utf-16")


def as_xliff_1(path, pairs):
    root = Element("xliff", xmlns="urn:oasis:names:tc:xliff:document:1.2")
    file = SubElement(root, "file", {"source-language": "en-US", "target-language": "de-DE"})
    body = SubElement(file, "body")
    for pair in pairs:
        _sides(SubElement(body, "trans-unit"), pair)
    ElementTree(root).write(path, "utf-8")


def as_xliff_2(path, pairs):
    root = Element(
        "xliff", xmlns="urn:oasis:names:tc:xliff:document:2.0", srcLang="de", trgLang="en"
    )
    unit = SubElement(SubElement(root, "file"), "unit")
    for pair in pairs:
        _sides(SubElement(unit, "segment"), pair[::-1])
    ElementTree(root).write(path, "utf-8")


def _sides(parent, pair):
    for name, text in zip(("source", "target"), pair, strict=True):
        SubElement(parent, name).text = text


def as_wmt_xml(path, pairs):
    document = SubElement(root := Element("dataset"), "doc")
    for side, (role, language) in enumerate([("src", "en"), ("ref", "de")]):
        paragraph = SubElement(SubElement(document, role, lang=language), "p")
        for number, pair in enumerate(pairs, 1):
            SubElement(paragraph, "seg", id=str(number)).text = pair[side]
    ElementTree(root).write(path, "utf-8")


def as_sgml(folder, pairs):
    folder.mkdir()
    for side, name in enumerate(["news-src.en.sgm", "news-ref.de.sgm"]):
        segments = (f'<seg id="{n}">{escape(pair[side])}</seg>\n' for n, pair in enumerate(pairs))
        (folder / name).write_text(
            f'<set><doc docid="a">\n{"".join(segments)}</doc></set>', "utf-8"
        )


def as_lines(prefix, pairs):
    for side, language in enumerate(["en", "de"]):
        text = "".join(f"{pair[side]}\n" for pair in pairs)
        prefix.with_suffix(f".{language}").write_text(text, "utf-8")


def as_parquet(path, rows):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)


def as_json_lines(path, rows):
    path.write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows), "utf-8")


WRITERS = {
    "lines": as_lines,
    "comma.csv": as_csv,
    "semicolon.csv": lambda path, pairs: as_csv(path, pairs, delimiter=";"),
    "plain.tsv": as_tsv,
    "quoted.tsv": lambda path, pairs: as_csv(path, pairs, delimiter="\t", quoting=csv.QUOTE_ALL),
    "book.xlsx": as_xlsx,
    "array.json": lambda path, pairs: path.write_text(json.dumps(records(pairs), indent=1)),
    "flat.jsonl": lambda path, pairs: as_json_lines(path, records(pairs)),
    "nested.json": lambda path, pairs: as_json_lines(path, nested(pairs)),
    "flat.parquet": lambda path, pairs: as_parquet(path, records(pairs)),
    "nested.parquet": lambda path, pairs: as_parquet(path, nested(pairs)),
    "memory.tmx": as_tmx,
    "one.xlf": as_xliff_1,
    "two.xliff": as_xliff_2,
    "wmt.xml": as_wmt_xml,
    "sgml": as_sgml,
}

import bz2
import gzip
import json
import lzma
import re
import shutil
import unicodedata
import zipfile

import openpyxl
import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

from t2t import UserError
from t2t.config import Files
from t2t.data import corpora
from t2t.data.formats import ReadOptions
from t2t.runtime import streams
from tests.data.writers import WRITERS, as_csv, as_lines, as_xlsx

PAIRS = [("A dog, running.", "Ein Hund läuft."), ("NA", "null"), ("007", "1.50")]
TRICKY = st.sampled_from(
    ['"', '""', ",", ";", "|", "<b>", "&amp;", "\\", "=", "NA", "007", "e\u0301"]
)
WORD = TRICKY | st.text(st.characters(categories=["L", "M", "N", "P", "S"]), min_size=1, max_size=6)
TEXT = st.lists(WORD, min_size=1, max_size=4).map(" ".join)


def read(path, languages=("en", "de"), **how):
    return corpora.read(corpora.locate(Files(path=str(path), **how), ReadOptions(languages)))


def saved(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return tmp_path / name


@pytest.mark.parametrize("name", WRITERS)
@given(pairs=st.lists(st.tuples(TEXT, TEXT), min_size=1, max_size=6))
@example(pairs=PAIRS)
@settings(max_examples=30)
def test_random_pairs_come_back_from_every_format(tmp_path_factory, name, pairs):
    # A plain TSV whose cells are wrapped in quotes is byte for byte a quoted one.
    assume(name != "plain.tsv" or not any(side[0] == '"' for pair in pairs for side in pair))
    path = tmp_path_factory.mktemp("corpus") / name
    WRITERS[name](path, pairs)
    assert read(path) == [tuple(unicodedata.normalize("NFC", s) for s in pair) for pair in pairs]


@pytest.mark.parametrize("name", ["comma.csv", "book.xlsx", "flat.parquet", "memory.tmx"])
@pytest.mark.parametrize(("ending", "codec"), [("gz", gzip), ("BZ2", bz2), ("xz", lzma)])
def test_a_packed_file_gives_the_same_pairs(tmp_path, name, ending, codec):
    WRITERS[name](tmp_path / name, PAIRS)
    packed = codec.compress((tmp_path / name).read_bytes())
    assert read(saved(tmp_path, f"{name}.{ending}", packed)) == PAIRS


def test_a_folder_a_glob_and_an_archive_give_all_their_corpora_in_order(tmp_path, capsys):
    (folder := tmp_path / "all").mkdir()
    as_csv(folder / "a.csv", PAIRS[:1])
    as_lines(folder / "b", PAIRS[1:2])
    WRITERS["memory.tmx"](folder / "c.tmx", PAIRS[2:])
    saved(folder, "README.txt", "Some pairs.")
    archive = shutil.make_archive(str(tmp_path / "packed"), "zip", folder)
    assert read(folder) == read(folder / "*") == read(archive) == PAIRS
    assert "Skipping what seems no corpus in en and de: README.txt" in capsys.readouterr().err


BODY = '"A dog, running.",Ein Hund läuft.\nNA,null\n007,1.50\n'
SEMICOLONS = "A dog, running.;Ein Hund läuft.\nNA;null\n007;1.50\n"


@pytest.mark.parametrize(
    "text",
    [
        BODY,
        f"EN,de-DE\n{BODY}",
        f"eng,deu\n{BODY}",
        f"\ufeffEnglish,German\n{BODY}".replace("\n", "\r\n"),
        f"source,target\n{BODY}".replace("ä", "a\u0308"),
        f"My glossary\n\nen,de\n,\n{BODY}\n\n",
        f"en;de\n{SEMICOLONS}",
        f"translation.en,translation.de\n{BODY}",
        'en\tde\n"A dog, running."\tEin Hund läuft.\nNA\tnull\n007\t1.50',
        'No,Source,Target\n1,"A dog, running.",Ein Hund läuft.\n2,NA,null\n3,007,1.50',
        f"sep=;\n{SEMICOLONS}",
        'id,German,note,English\n1,Ein Hund läuft.,,"A dog,\nrunning."\n2,null,a,NA\n3,1.50,,007',
    ],
)
def test_a_table_as_people_save_it_gives_the_clean_one_s_pairs(tmp_path, text):
    assert read(saved(tmp_path, "pairs.CSV", text)) == PAIRS


def test_a_table_without_a_header_says_how_it_was_read(tmp_path, capsys):
    read(saved(tmp_path, "a.csv", BODY))
    assert "column 1 is the source and column 2 the target" in capsys.readouterr().err


def test_a_sheet_may_have_a_title_and_numbers(tmp_path):
    as_xlsx(tmp_path / "a.xlsx", [("zwölf", 12)], [["Glossary"], [], ["German", "English"]])
    assert read(tmp_path / "a.xlsx") == [("12", "zwölf")]


def test_a_sheet_may_have_a_margin_and_formatted_numbers(tmp_path):
    book = openpyxl.Workbook()
    for value, form in (7, "000"), (1.5, "0.00"), (0.5, "0%"):
        book.active.append([None, "text", value])
        book.active.cell(book.active.max_row, 3).number_format = form
    book.save(tmp_path / "a.xlsx")
    assert read(tmp_path / "a.xlsx") == [("text", "007"), ("text", "1.50"), ("text", "50%")]


@pytest.mark.parametrize(
    ("name", "text", "columns", "told"),
    [
        ("a.csv", "source,target\na,b", None, "'source' is read as en"),
        ("a.csv", "en,de,fr\na,b,c", ("3", "2"), "'fr' is read as en"),
        ("a.json", '{"en": "a", "de-AT": "b"}{"en": "c", "de-CH": "d"}', None, "de-AT and de-CH"),
    ],
)
def test_a_doubtful_reading_is_told(tmp_path, capsys, name, text, columns, told):
    read(saved(tmp_path, name, text), columns=columns)
    assert told in capsys.readouterr().err


def test_two_regions_of_a_language_make_a_pair(tmp_path):
    path = saved(tmp_path, "a.csv", "en_GB,English (US)\ncolour,color\n")
    assert read(path, ("en-US", "en-GB")) == [("color", "colour")]


def test_a_codec_that_refuses_all_text_is_no_encoding(tmp_path):
    with pytest.raises(UserError, match="'undefined' is not an encoding"):
        read(saved(tmp_path, "a.csv", b"en,de\na,b\n"), encoding="undefined")


def test_another_encoding_is_read_once_it_is_named(tmp_path):
    assert read(saved(tmp_path, "a.csv", BODY.encode("cp1252")), encoding="cp1252") == PAIRS


def tmx(segment, prologue=""):
    sides = f'<tuv xml:lang="en"><seg>{segment}</seg></tuv><tuv lang="DE"><seg>b</seg></tuv>'
    return f"{prologue}<tmx><body><tu>{sides}</tu></body></tmx>"


def test_formatting_codes_go_and_the_text_between_them_stays(tmp_path):
    codes = "A <bpt>&lt;b&gt;</bpt>big<ept>&lt;/b&gt;</ept> <hi>red</hi> dog<ph>{1}</ph>."
    assert read(saved(tmp_path, "a.tmx", tmx(codes))) == [("A big red dog.", "b")]
    unit = '<source>A<x ctype="lb"/><g id="1">big</g> dog<x id="2"/>.</source><target>b</target>'
    xliff = f"<xliff><file><body><trans-unit>{unit}</trans-unit></body></file></xliff>"
    assert read(saved(tmp_path, "a.xlf", xliff)) == [("A big dog.", "b")]


def test_xml_loads_nothing_from_outside(tmp_path):
    saved(tmp_path, "own.dtd", '<!ENTITY word "secret">')
    prologue = f'<!DOCTYPE tmx SYSTEM "{tmp_path / "own.dtd"}">'
    with pytest.raises(UserError, match="XML has no entity &word;"):
        read(saved(tmp_path, "a.tmx", tmx("&word;", prologue)))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "en,de\na,b\nc,d,e\n", "line 3 has 3 cells.*--delimiter"),
        ("a.csv", 'en,de\na,b\n"c,d\ne,f\n', "line 3 has a cell whose quotes do not close"),
        ("a.csv", "en,fr\na,b\n", "line 1 does not have both en and de. It has 'en', 'fr'.*--to"),
        ("a.csv", "en-US,en-GB,de\na,b,c\n", "line 1: en could be 'en-US' or 'en-GB'.*--from"),
        ("a.csv", "1,a,b\n2,c,d\n", "line 1: no header names en and de.*--columns 2,3"),
        ("a.csv", "en,de\na,ß\n".encode("cp1252"), "line 2 is not UTF-8.*--encoding"),
        ("a.csv", "English,German,a,b,c\nEnglish,German,d,e,f\n", "line 1: .*--columns 3,4"),
        ("a.json", '{"data": [{"en": "a", "de": "b"}]}', "records within 'data'"),
        ("a.csv", "en,de\n", "is empty"),
        ("a.csv.gz", gzip.compress(BODY.encode())[:-9], "cannot be unpacked"),
        ("a.docx", "text", "has no known ending"),
        ("a.xlsx", "text", "cannot be read as a workbook"),
        ("a.parquet", "text", "cannot be read as Parquet"),
        ("a.jsonl", '{"en": "a", "de": "b"}\n{"en": }\n', "line 2 is not valid JSON"),
        ("a.jsonl", '{"en": ["a"], "de": "b"}', "line 1: 'en' holds a list"),
        ("a.json", '{"a":' * 300, "nested over 256 levels"),
        ("a.tmx", tmx("a")[:-8], "line 1 cannot be read as XML"),
        ("a.tmx", tmx("<hi>" * 300 + "</hi>" * 300), "cannot be read as XML.*depth"),
        ("a.tmx", tmx("&a;", '<!DOCTYPE tmx [<!ENTITY a "aa">]>'), "declares XML entities"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 10 else "",
)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(tmp_path, name, content, message):
    with pytest.raises(UserError, match=f"(?s){re.escape(name)}.*{message}"):
        read(saved(tmp_path, name, content))


def test_a_line_over_the_limit_is_refused(tmp_path):
    with pytest.raises(UserError, match="line 2: .*more than 10,000,000 characters"):
        read(saved(tmp_path, "a.csv", "en,de\n" + "a" * 10_000_001))


def test_a_file_that_unpacks_beyond_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(streams, "_ANY_SIZE", 1_000_000)
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_BZIP2) as archive:
        archive.writestr("a.csv", text := b"a,b\n" * 1_000_000)
    for path in tmp_path / "a.zip", saved(tmp_path, "a.csv.gz", gzip.compress(text)):
        with pytest.raises(UserError, match="unpacks to more than 1 MB"):
            read(path)


def test_records_that_lack_a_side_are_counted(tmp_path, capsys):
    path = saved(tmp_path, "a.jsonl", '{"en": "a", "de": "b"}\n{"en": "c"}\n{"en": "d"}')
    assert read(path) == [("a", "b")]
    assert "2 of its entries, the first at line 2" in capsys.readouterr().err


def tidy(text):
    return " ".join(unicodedata.normalize("NFC", text).split())


@pytest.mark.parametrize(
    ("name", "count"),
    [("wmt_en_ro.train", 11), ("wmt_en_ro.val", 16), ("wmt_en_ro.test", 20), ("wmt16.sample", 10)],
)
def test_real_json_lines(real_data, name, count):
    path = real_data / "forms" / f"{name}.json"
    rows = [json.loads(line)["translation"] for line in path.read_bytes().splitlines()]
    assert read(path, ("en", "ro")) == [(tidy(row["en"]), tidy(row["ro"])) for row in rows]
    assert len(rows) == count


def test_a_real_table_without_a_header(real_data):
    rows = (real_data / "forms/hin.txt").read_text("utf-8").splitlines()
    with pytest.raises(UserError, match="probably with --columns 1,2"):  # A third has credits.
        read(real_data / "forms/hin.txt", ("en", "hi"))
    pairs = read(real_data / "forms/hin.txt", ("en", "hi"), columns=("1", "2"))
    assert pairs == [tuple(map(tidy, row.split("\t")[:2])) for row in rows]
    assert len(pairs) == 1747


@pytest.mark.parametrize(
    ("name", "target", "count"),
    [("project_save.tmx", "de", 834), ("sample-src-ref.xml", "ha", 820)],
)
def test_real_xml_has_the_segments_that_another_parser_finds(real_data, name, target, count):
    from xml.etree import ElementTree

    tree = ElementTree.parse(real_data / "forms" / name)
    units = [list(unit.iter("seg")) for unit in tree.iter("tu")] + [
        pair
        for document in tree.iterfind(".//doc[ref]")
        for pair in zip(document.iterfind("src//seg"), document.iterfind("ref//seg"), strict=True)
    ]
    expected = [tuple(tidy("".join(side.itertext())) for side in unit) for unit in units]
    assert read(real_data / "forms" / name, ("en", target)) == expected
    assert len(expected) == count


@pytest.mark.parametrize("other", ["de", "fr"])
def test_real_sgml_holds_the_published_plain_text(real_data, other):
    pairs = read(real_data / f"newstest/sgm/*-{other}en-*", ("en", other))
    assert len(pairs) == 3003
    assert set(read(real_data / f"newstest/newstest2014.en-{other}", ("en", other))) <= set(pairs)
    back = read(real_data / f"newstest/sgm/*-{other}en-*", (other, "en"))
    assert back == [pair[::-1] for pair in pairs]

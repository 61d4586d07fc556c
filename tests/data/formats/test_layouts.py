"""Corpora as people lay them out, through `t2t data show`. All sentences are model-written."""

import csv
import io
import json
import re
import shlex
import shutil
import subprocess
import sys
import tarfile
import zipfile
from random import Random

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from tests import toys
from tests.data.writers import as_json_lines, as_parquet, as_tmx, nested

SENTENCES = [
    ("The train leaves at noon.", "Der Zug fährt am Mittag ab.", "Le train part à midi."),
    ("We bought fresh bread.", "Wir haben frisches Brot gekauft.", "Nous avons acheté du pain."),
    ("She is reading a letter.", "Sie liest gerade einen Brief.", "Elle est en train de lire."),
    ("The window is still open.", "Das Fenster ist noch offen.", "La fenêtre est encore ouverte."),
    ("My brother works at night.", "Mein Bruder arbeitet nachts.", "Mon frère travaille la nuit."),
    ("They have found the key.", "Sie haben den Schlüssel gefunden.", "Ils ont trouvé la clé."),
    (
        "Nobody answered the phone.",
        "Niemand ist ans Telefon gegangen.",
        "Personne n'a répondu ici.",
    ),
    ("The children are playing.", "Die Kinder spielen draußen.", "Les enfants jouent dehors."),
]
EN, DE, FR = zip(*SENTENCES, strict=True)
PAIRS = list(zip(EN, DE, strict=True))
EN_DE = "--from", "en", "--to", "de"


def lines(*columns, header=None, separator="\t"):
    rows = [header.split()] * bool(header) if header else []
    return "".join(
        separator.join(map(str, row)) + "\n" for row in [*rows, *zip(*columns, strict=False)]
    )


def lay_out(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if callable(content):
            content(folder / name)
        else:
            (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def pairs_in(result):
    assert result.status == 0, result.err
    return [tuple(json.loads(line).values()) for line in result.out.splitlines()]


@pytest.fixture
def show(cli, tmp_path):
    def show(files, *arguments):
        lay_out(tmp_path / "corpus", files)
        name = "corpus" if len(files) > 1 else f"corpus/{next(iter(files))}"
        return cli("data", "show", name, *(arguments or EN_DE))

    return show


def xliff(units, target='target-language="de"', header=""):
    names = 'xmlns:sdl="urn:sdl" xmlns:mq="MQXliff"'
    body = "".join(
        unit if "<trans-" in unit else f"<trans-unit>{unit}</trans-unit>" for unit in units
    )
    file = f'<file source-language="en" {target}>{header}<body>{body}</body></file>'
    return f"<xliff {names}>{file}</xliff>"


def xliff_of(targets, target):
    pairs = zip(EN, targets, strict=False)
    return xliff([f"<source>{a}</source><target>{b}</target>" for a, b in pairs], target)


def xliff_2(data, source, state=""):
    return (
        f'<xliff srcLang="en" trgLang="de"><file><unit><originalData>{data}</originalData>'
        f"<segment {state}><source>{source}</source><target>b</target></segment>"
        "</unit></file></xliff>"
    )


def tmx(*pairs, target="de", declaration=""):
    sides = '<tu><tuv xml:lang="en"><seg>{}</seg></tuv><tuv xml:lang="{}"><seg>{}</seg></tuv></tu>'
    units = "".join(sides.format(a, target, b) for a, b in pairs)
    return f"{declaration}<tmx><body>{units}</body></tmx>"


def talks(texts):
    segments = "".join(f'<seg id="{n}"> {text} </seg>\n' for n, text in enumerate(texts))
    return f'<mteval><doc docid="7">\n<talkid>7</talkid>\n{segments}</doc></mteval>'


def parquet(pairs):
    return lambda path: as_parquet(path, nested(pairs))


SIDES = {"train.en": lines(EN), "train.de": lines(DE)}
TABLE = lines(EN, DE, header="en de")
OTHER_TABLE = "en\tde\na\tb\n"
FOLDERS = {
    "a vocabulary": SIDES | {"vocab.txt": "Zug\nBrot\n"},
    "metadata": {"a.tsv": TABLE, "metadata.json": '{"rows": 8}'},
    "another table": SIDES | {"fixes.csv": "Before,After\ndaß,dass\n"},
    "another locale": {
        "de/ui.xlf": xliff_of(DE, 'target-language="de"'),
        "fr/ui.xlf": xliff_of(FR, 'target-language="fr"'),
    },
    "a clone of the hub": {
        "de-en/train-00000.parquet": parquet(PAIRS),
        "de-en/validation-00000.parquet": parquet([("valid", "gültig")]),
        "de-en/test-00000.parquet": parquet([("test", "Test")]),
        "en-fr/train-00000.parquet": lambda p: as_parquet(
            p, [{"translation": {"en": "a", "fr": "b"}}]
        ),
    },
    "OpenNMT": {"src-train.txt": lines(EN), "tgt-train.txt": lines(DE)},
    "FLORES": {"eng_Latn.dev": lines(EN), "deu_Latn.dev": lines(DE), "fra_Latn.dev": lines(FR)},
    "Tatoeba": {"train.src": lines(EN), "train.trg": lines(DE)},
    "splits without headers": {"train.tsv": lines(EN, DE), "test.tsv": "a\tb\n"},
    "a table of something else": {"a.tsv": TABLE, "sizes.csv": "file,bytes\na,10\nb,20\n"},
    "no ending": {"tiny_en": lines(EN), "tiny_de": lines(DE)},
    "a folder a language": {"en/a.txt": lines(EN), "de/a.txt": lines(DE), "fr/a.txt": lines(FR)},
    "a table a language": {"deu.txt": lines(EN, DE), "fra.txt": lines(EN, FR)},
    "IWSLT's tests": {"tst.de-en.en.xml": talks(EN), "tst.de-en.de.xml": talks(DE)},
    "IWSLT's training": {
        f"train.tags.de-en.{language}": "<url>http://a.example</url>\n<talkid>7</talkid>\n"
        + lines(side)
        for language, side in {"en": EN, "de": DE}.items()
    },
    "locales that only their folders name": {
        "de/ui.xlf": xliff_of(DE, ""),
        "fr/ui.xlf": xliff_of(["Oui"], ""),
    },
    "a vocabulary a language": SIDES | {"vocab.en": "train\n", "vocab.de": "Zug\n"},
    "splits in other words": SIDES
    | {f"{name}.tsv": "en\tde\na\tb\n" for name in ("eval", "testData")},
    "roles in a folder a pair": {"en-de/a.src": lines(EN), "en-de/a.tgt": lines(DE)}
    | {"en-fr/a.src": lines(EN), "en-fr/a.tgt": lines(FR)},
    "a code within a name": {"en/en_route_1.txt": lines(EN), "de/en_route_1.txt": lines(DE)},
    "a table named as paperwork": {"license_terms.tsv": TABLE, "LICENSE.txt": "a\tb\n"},
    "a split's word in a title": {"a-manual.tsv": lines(EN[:4], DE, header="en de")}
    | {"blood-test-kit.tsv": lines(EN[4:], DE[4:], header="en de")},
    "a split's folder": {"training/a.tsv": TABLE, "dev/news-test2008.tsv": "en\tde\na\tb\n"},
    "a name with and without a split": {"ted.tsv": TABLE, "ted_test.tsv": "en\tde\na\tb\n"},
    "tokenised copies": SIDES
    | {
        f"{name}.{side}": "a@@ b\n"
        for name in ("tok/train", "train.bpe.32000")
        for side in ("en", "de")
    },
    "predictions beside a split": {"train.tsv": TABLE, "predictions.tsv": OTHER_TABLE},
    "predictions beside named splits": {"ted_train.tsv": TABLE}
    | {"ted_dev.tsv": OTHER_TABLE, "output.tsv": OTHER_TABLE},
    "another form of a split": SIDES | {f"train_nontok.{side}": "a\n" for side in ("en", "de")},
    "numbered parts of a split": {"train.tsv": lines(EN[:4], DE, header="en de")}
    | {"train_2.tsv": lines(EN[4:], DE[4:], header="en de")},
    "named parts of a split": {"train_law.tsv": lines(EN[:4], DE, header="en de")}
    | {"train_news.tsv": lines(EN[4:], DE[4:], header="en de")},
    "fairseq's dictionaries": SIDES | {"dict.en.txt": "the 9\n", "dict.de.txt": "Zug 9\n"},
    "a graph": SIDES | {"edges.csv": "source,target\n1,2\n2,3\n"},
    "splits as files": SIDES | {"test.en": "test\n", "test.de": "Test\n"},
    "another pair's sides": {"a.de-en.en": lines(EN), "a.de-en.de": lines(DE)}
    | {"a.en-fr.fr": lines(FR), "a.de-fr.fr": lines(FR)},
}
NUMBERS = range(101, 109)
FILES = {
    "no header.tsv": lines(EN, DE),
    "semicolons.csv": lines(EN, DE, separator=";"),
    "keys.csv": lines(
        [f"k_{n}" for n in NUMBERS], EN, DE, header="key text translated", separator=","
    ),
    "codes.txt": lines(["deu"] * 8, ["eng"] * 8, DE, EN),
    "kaggle.csv": "German words/sentences,English words/sentences\n" + lines(DE, EN, separator=","),
    "terms.csv": lines(
        ["en"] * 8, ["de_XX"] * 8, EN, DE, header="sourceLang targetLang sourceString targetString"
    ),
    "mixed.tsv": lines(
        ["en"] * 7, ["de"] * 7, EN, DE, header="source_lang target_lang source target"
    )
    + f"en\tfr\t{EN[0]}\t{FR[0]}\nde\ten\t{DE[7]}\t{EN[7]}\n",
    "joined.tsv": lines(EN[:4], DE, header="en de") + lines(DE[4:], EN[4:], header="de en"),
    "ids named as languages.tsv": lines(
        NUMBERS, EN, NUMBERS, DE, header="en_id text de_id translation"
    ),
    "joined in capitals.tsv": lines(EN[:4], DE, header="en de")
    + lines(DE[4:], EN[4:], header="DE EN"),
    "pandas.tsv": lines(EN, DE, header="0 1"),
    "one language column.tsv": lines(
        EN * 2, DE + FR, ["de"] * 8 + ["fr"] * 8, header="source target lang"
    ),
    "roles.tsv": lines(DE, EN, header="target source"),
    "mixed.jsonl": lambda path: as_json_lines(
        path,
        [
            {"src_lang": "en", "tgt_lang": language, "src": source, "tgt": target}
            for source, *targets in SENTENCES
            for language, target in zip(("de", "fr"), targets, strict=True)
        ],
    ),
}


@pytest.mark.parametrize("name", FOLDERS)
def test_a_folder_gives_the_pairs_in_its_two_languages(show, name):
    assert pairs_in(show(FOLDERS[name])) == PAIRS


@pytest.mark.parametrize("name", FILES)
def test_a_table_gives_its_sentences_the_right_way_round(show, name):
    assert pairs_in(show({name: FILES[name]})) == PAIRS


def advice_in(refusal):
    """The first flags, with their values, that an error tells the user to give."""
    assert refusal.status == 2
    flags = r"--columns \S+|--delimiter \S+|--source \S+ --target \S+"
    return shlex.split(re.search(flags, refusal.err)[0])


WORDS = [("house", "Haus"), ("street", "Straße"), ("window", "Fenster"), ("friend", "Freund")]
LEFT_OPEN = {
    "reversed": {"a.tsv": lines(DE, EN)},
    "reversed words": {"a.csv": "".join(f"{b},{a}\n" for a, b in WORDS)},
    "scores": {"a.tsv": lines([f"1.0{n}" for n in NUMBERS], DE, EN)},
    "ids": {"a.tsv": lines(NUMBERS, EN, NUMBERS, DE)},
    "pandas": {"a.tsv": lines(DE, EN, header="0 1")},
    "reversed roles": {"a.tsv": lines(DE, EN, header="source target")},
    "reversed XLIFF": {
        "a.xlf": xliff([f"<source>{b}</source><target>{a}</target>" for a, b in PAIRS], "").replace(
            'source-language="en"', ""
        )
    },
    "unknown header": {"a.tsv": lines(EN, DE, header="Ausgang Ziel")},
    "header over numbers": {"a.tsv": lines(NUMBERS, DE, EN, header="n x y")},
    "two English columns": {
        "a.tsv": lines(EN, DE, [f"Checked by the editor on day {n} of the week" for n in NUMBERS])
    },
    "no header in a folder": {"a.tsv": lines(EN, DE), "README.md": "Pairs"},
    "semicolons in a .txt": {"a.txt": lines(EN, DE, separator=";")},
}


@pytest.mark.parametrize("name", LEFT_OPEN)
def test_a_table_that_does_not_name_its_sides_is_refused_with_a_flag_that_reads_it(show, name):
    files, expected = LEFT_OPEN[name], WORDS if "words" in name else PAIRS
    assert pairs_in(show(files, *EN_DE, *advice_in(show(files)))) == expected


def test_a_csv_that_two_delimiters_would_split_is_refused_with_the_likelier(show):
    rows = [(EN[0], DE[0]), *((f"Yes, {a}", f"Ja, {b}") for a, b in PAIRS)]
    files = {"a.csv": lines(*zip(*rows, strict=True), separator=";")}
    assert pairs_in(show(files, *EN_DE, *advice_in(show(files)))) == rows


def test_files_whose_roles_are_reversed_are_refused_with_flags_that_read_them(show, cli):
    refusal = show({"train.src": lines(DE), "train.trg": lines(EN)})
    assert pairs_in(cli("data", "show", *EN_DE, *advice_in(refusal))) == PAIRS


@pytest.mark.parametrize("flags", [(), ("--no-language-check",)])
def test_a_folder_does_not_skip_what_may_be_a_corpus_without_a_header(show, flags):
    refusal = show({"a.tsv": TABLE, "b.tsv": lines(EN, DE)}, *EN_DE, *flags)
    assert refusal.status == 2 and "b.tsv, line 1: no header names en and de" in refusal.err


@pytest.mark.parametrize("name", ["ted_train.tsv", "train-timetable.tsv"])
def test_a_train_that_may_be_a_split_or_a_word_of_a_title_is_refused(show, cli, name):
    refusal = show({name: TABLE, "output.tsv": OTHER_TABLE})
    assert refusal.status == 2 and "unclear whether output.tsv is training data" in refusal.err
    assert pairs_in(cli("data", "show", f"corpus/{name}", *EN_DE)) == PAIRS


def test_with_several_directions_a_table_must_name_its_languages(cli, tmp_path):
    tables = {"a.en-de.tsv": lines(EN, DE), "a.en-fr.tsv": lines(EN, FR), "b.tsv": lines(EN, FR)}
    lay_out(tmp_path, tables)
    directions = "--from", "en", "--to", "de,fr"
    named = cli("data", "show", "a.en-de.tsv", "a.en-fr.tsv", *directions)
    assert pairs_in(named) == [*PAIRS, *zip(EN, FR, strict=True)]
    unnamed = cli("data", "show", "a.en-de.tsv", "b.tsv", *directions)
    assert unnamed.status == 2 and "b.tsv does not say which pair of languages" in unnamed.err


def test_what_is_skipped_is_listed(show):
    assert "no corpus in en and de: sizes.csv" in show(FOLDERS["a table of something else"]).err


def test_files_beside_the_splits_are_listed_and_can_be_named(show, cli):
    result = show(FOLDERS["predictions beside a split"])
    assert re.search(r"none of its splits.*: predictions.tsv", result.err)
    both = cli("data", "show", "corpus", "corpus/predictions.tsv", *EN_DE)
    assert pairs_in(both) == [*PAIRS, ("a", "b")]


TERMS = [("bus stop", "arrêt de bus"), ("bread", "pain"), ("car park", "parc de stationnement")]


@pytest.mark.parametrize("case", [str, str.upper])
def test_a_term_list_has_one_header(show, case):
    header = case("id sourceLang targetLang sourceString targetString")
    table = lines(NUMBERS, ["en"] * 3, ["fr_XX"] * 3, *zip(*TERMS, strict=True), header=header)
    assert pairs_in(show({"a.tsv": table}, "--from", "en", "--to", "fr")) == TERMS


@pytest.mark.parametrize("header", ["German English", "Deutsch English", "deu eng"])
def test_a_table_that_was_joined_on_is_read_by_its_own_header(show, header):
    joined = lines(EN[:4], DE[:4], header="en de") + lines(DE[4:], EN[4:], header=header)
    assert pairs_in(show({"a.tsv": joined})) == list(zip(EN, DE, strict=True))


def test_a_header_below_rows_that_have_none_is_refused(show):
    result = show({"a.tsv": lines(EN, DE) + lines(DE[:1], EN[:1], header="German English")})
    assert result.status == 2 and "the rows above it have none" in result.err


def test_a_language_s_name_with_its_translation_is_a_pair(show):
    terms = [("house", "Haus"), ("German", "Deutsch"), ("English", "Englisch")]
    assert pairs_in(show({"a.tsv": lines(*zip(*terms, strict=True), header="en de")})) == terms


def test_numbered_columns_do_not_reverse_a_table_whose_header_names_the_sides(show):
    table = lines(["Haus"], ["house"], header="de en")
    result = show({"a.tsv": table}, "--from", "en", "--to", "de", "--columns", "1,2")
    assert result.status == 2 and "other way round" in result.err


def test_two_codes_below_a_phrase_are_no_header(show):
    words = [TERMS[0], ("to", "en"), TERMS[1]]
    table = lines(*zip(*words, strict=True), header="en fr")
    assert pairs_in(show({"a.tsv": table}, "--from", "en", "--to", "fr")) == words


def test_rows_that_name_their_languages_are_no_header_below_an_unknown_one(show):
    table = lines(["en"] * 8, ["de"] * 8, EN, DE, header="von nach Ausgang Ziel")
    refusal = show({"a.tsv": table})
    assert refusal.status == 2 and "--columns Ausgang,Ziel" in refusal.err


@pytest.mark.parametrize(
    "content",
    [
        xliff(["<source>The lake is deep.</source>"]),
        xliff(["<source>The lake is deep.</source><target/>"], target=""),
        '<tmx><body><tu><tuv xml:lang="en"><seg>The lake is deep.</seg></tuv></tu></body></tmx>',
    ],
    ids=["no targets", "empty targets", "a memory in one language"],
)
def test_a_file_without_translations_is_said_to_have_none(show, content):
    result = show({"a.xml": content})
    assert result.status == 2 and "has text in en, but no translations" in result.err


def test_a_row_of_a_word_list_is_no_header(show):
    result = show({"a.tsv": "en\tfr\nin\ten\nto\tde\nat\tà\n"}, "--from", "en", "--to", "fr")
    assert pairs_in(result) == [("in", "en"), ("to", "de"), ("at", "à")]


def test_names_of_languages_in_a_word_list_do_not_swap_the_rows_below(show):
    words = [("train", "Zug"), ("German", "Englisch"), ("bread", "Brot")]
    assert pairs_in(show({"a.tsv": lines(*zip(*words, strict=True), header="en de")})) == words


def test_subtitles_are_not_read_as_a_sentence_a_line(cli, tmp_path):
    cue = "1\n00:00:01,000 --> 00:00:02,000\n{}\n"
    lay_out(tmp_path, {"a.srt": cue.format(EN[0]), "b.srt": cue.format(DE[0])})
    result = cli("data", "show", "--source", "a.srt", "--target", "b.srt", *EN_DE)
    assert result.status == 2 and "Save only their text" in result.err


def test_a_folder_s_training_files_are_never_its_test_set(cli, finished_run, tmp_path):
    result = cli("eval", finished_run, "--test", lay_out(tmp_path / "corpus", SIDES))
    assert result.status == 2 and "has no test split" in result.err


def test_rows_of_several_splits_are_not_merged(show):
    result = show({"a.tsv": lines(EN, DE, ["train"] * 7 + ["test"], header="en de split")})
    assert result.status == 2 and "test and train, which are never merged" in result.err


def test_a_workbook_s_sheets_count_as_a_folder_s_files_do(show):
    book, content = openpyxl.Workbook(), io.BytesIO()
    sheets = {
        "Info": [("Project", "Manual"), ("Client", "ACME")],
        "French": zip(EN, FR, strict=True),
        "train": PAIRS,
        "test": PAIRS[:4],
    }
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(content)
    assert pairs_in(show({"a.xlsx": content.getvalue()})) == PAIRS


def test_several_sheets_without_headers_are_refused_with_a_flag_for_the_first(show):
    book, content = openpyxl.Workbook(), io.BytesIO()
    for sheet, targets in (book.active, DE), (book.create_sheet(), FR):
        for row in zip(EN, targets, strict=True):
            sheet.append(row)
    book.save(content)
    files = {"a.xlsx": content.getvalue()}
    assert pairs_in(show(files, *EN_DE, *advice_in(show(files)))) == PAIRS


def test_splits_are_not_merged_where_none_is_for_training(show):
    splits = {
        f"{language}.{split}": "a\n" for language in ("en", "de") for split in ("dev", "devtest")
    }
    result = show(splits)
    assert result.status == 2 and "never merged" in result.err


@pytest.mark.parametrize("kind", ["gztar", "xztar", "zip"])
def test_an_archive_keeps_its_folders_apart(cli, tmp_path, kind):
    halves = [lines(EN[half], DE[half], header="en de") for half in (slice(4), slice(4, 8))]
    folder = lay_out(tmp_path / "all", dict(zip(["a/b-c.tsv", "a-b/c.tsv"], halves, strict=True)))
    archive = shutil.make_archive("packed", kind, folder)
    assert pairs_in(cli("data", "show", archive, *EN_DE)) == PAIRS


def test_an_archive_can_neither_write_nor_read_outside_its_folder(cli, tmp_path, empty_cache):
    lay_out(tmp_path, {"a.tsv": TABLE, "secret.tsv": "en\tde\nsecret\tgeheim\n"})
    with tarfile.open("a.tgz", "w:gz") as archive:
        archive.add("a.tsv", "../../../../escaped.tsv")
        link = tarfile.TarInfo("link.tsv")
        link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path / "secret.tsv")
        archive.addfile(link)
    assert pairs_in(cli("data", "show", "a.tgz", *EN_DE)) == PAIRS
    assert not (tmp_path / "escaped.tsv").exists()


def test_an_archive_with_one_name_twice_is_refused(cli):
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.writestr("a/b.tsv", TABLE), archive.writestr("a\\b.tsv", TABLE)
    assert "two members named a/b.tsv" in cli("data", "show", "a.zip", *EN_DE).err


def test_a_quotation_over_several_rows_does_not_join_them(show):
    rows = '"We left.\t„Wir gingen.\nIt rained.\tRegen.\tok\nWe ran."\tWir rannten.“\nEnd.\tEnde.\n'
    assert len(pairs_in(show({"a.tsv": f"en\tde\tnote\n{rows}"}))) == 4


@pytest.mark.parametrize(
    "files",
    [
        {"a.tsv": lines(EN, FR)},
        {"a.tsv": lines(EN, FR, header="en de")},
        {"a.tsv": lines(EN, FR, header="source target")},
        {"train.en": lines(EN), "train.de": lines(FR)},
    ],
)
def test_french_is_not_read_as_german_unless_the_user_insists(show, files):
    refusal = show(files)
    assert refusal.status == 2 and "French" in refusal.err
    assert pairs_in(show(files, *EN_DE, "--no-language-check")) == list(zip(EN, FR, strict=True))


def test_reversed_columns_are_noticed_even_if_the_identifier_lacks_one_language(show):
    refusal = show({"a.tsv": lines(DE, EN)}, "--from", "en", "--to", "gsw")
    assert advice_in(refusal) == ["--columns", "2,1"]


def test_a_test_set_the_wrong_way_round_is_refused(cli, finished_run, tmp_path):
    lay_out(tmp_path, SIDES)
    result = cli("eval", finished_run / "model", "--source", "train.de", "--reference", "train.en")
    assert result.status == 2 and "the other way round" in result.err


@pytest.mark.parametrize("targets", ["de,fr", "de fr", "German, French"])
def test_a_list_of_languages_is_not_a_language_and_its_region(show, targets):
    result = show({"a.tsv": TABLE}, "--from", "en", "--to", targets)
    assert result.status == 2 and "No corpus of data.train has en and fr" in result.err


def unit(source, target="b"):
    return f"<source>{source}</source><target>{target}</target>"


BREAK_TAG = '<header><tag-defs><tag id="5"><ph>&lt;br/&gt;</ph></tag></tag-defs></header>'


@pytest.mark.parametrize(
    ("content", "source"),
    [
        (xliff_2('<data id="d">&amp;#39;</data>', 'It<ph dataRef="d"/>s'), "It's"),
        (xliff_2('<data id="d">{n}</data>', 'Send <ph dataRef="d"/> files'), "Send {n} files"),
        (xliff_2('<data id="d">&lt;br/&gt;</data>', 'one<ph dataRef="d"/>two'), "one two"),
        (xliff([unit('Hi <x equiv-text="{{ who }}"/>, <ph>%d</ph> new')]), "Hi {{ who }}, %d new"),
        (xliff([unit('one<x equiv-text=" "/>two')]), "one two"),
        (xliff([unit('one<x id="5"/>two')], header=BREAK_TAG), "one two"),
        (xliff([unit('is <mrk mtype="x-sdl-deleted">shut</mrk><mrk>open</mrk>')]), "is open"),
        (xliff([unit('is <mrk mq:tctype="del">shut</mrk><mrk mq:tctype="ins">on</mrk>')]), "is on"),
        (xliff([unit('R<ph>&lt;mq:ch val="&amp;amp;"/&gt;</ph>D<ph>&lt;img/&gt;</ph>')]), "R&D"),
        (
            xliff(
                [unit("a")],
                header=f"<header><internal-file>{'A' * 11_000_000}</internal-file></header>",
            ),
            "a",
        ),
        (
            xliff_2("", 'Hi <ph equiv="INTERPOLATION" disp="{{a}}"/><ph equiv="TAG_IMG"/>'),
            "Hi {{a}}",
        ),
        (xliff([unit('<x id="START_BLOCK_IF" equiv-text="@if (a) {"/>on<ph>{}</ph>')]), "on"),
        (tmx((r"e<ph>\_</ph>mail<ph>&lt;/li&gt;</ph>now<ph>[b]</ph>", "b")), "e-mail now"),
        (tmx(("Page <ph>{0}</ph> of it", "b")), "Page {0} of it"),
        (tmx(("e&#x1E;mail&#11;now", "b")), "e-mail now"),
        (tmx(("e\x1email", "b")).encode("utf-16"), "e-mail"),
    ],
    ids=lambda value: value[-12:] if len(value) < 30 else "",
)
def test_a_code_that_stands_for_text_keeps_it_and_deleted_text_goes(show, content, source):
    assert pairs_in(show({"a.xml": content})) == [(source, "b")]


@pytest.mark.parametrize(
    "unfinished",
    [
        '<source>x</source><target state="needs-translation">y</target>',
        '<source>x</source><target state="new">y</target>',
        "<source>x</source><target/>",
        f'<trans-unit translate="no">{unit("x")}</trans-unit>',
        f'<trans-unit mq:status="PreTranslated">{unit("x")}</trans-unit>',
        '<seg-source><mrk mtype="seg" mid="1">x</mrk></seg-source><target><mrk mtype="seg" mid="1">'
        'y</mrk></target><sdl:seg-defs><sdl:seg id="1" conf="Draft"/></sdl:seg-defs>',
    ],
)
def test_an_unfinished_unit_is_not_a_pair(show, unfinished):
    result = show({"a.xlf": xliff([unit("a"), unfinished])})
    assert pairs_in(result) == [("a", "b")] and "1 of its entries" in result.err


@pytest.mark.parametrize(
    "fault", ["<![- a>", '<doc docid="&#' + "9" * 5000 + ';">'], ids=["section", "number"]
)
def test_faulty_sgml_outside_the_segments_does_no_harm(show, fault):
    result = show({f"a.{side}.sgm": f'{fault}<seg id="1">a</seg>' for side in ("en", "de")})
    assert pairs_in(result) == [("a", "a")]


def test_an_sgml_segment_keeps_its_markup_and_may_span_lines(show):
    segment = "<DOC docid=x>\n<seg id=1>AT&T <b>is</b>\n&lt;big&gt;</SEG>"
    text = "AT&T <b>is</b> <big>"
    assert pairs_in(show({"a.en.sgm": segment, "a.de.sgm": segment})) == [(text, text)]


@pytest.mark.parametrize(
    ("target", "cause"),
    [('<seg id="2">b</seg>', "has segment 2 of"), ('<seg id="1">b', "a <seg> is never closed")],
)
def test_sgml_files_whose_segments_differ_are_refused(show, target, cause):
    result = show({"a.en.sgm": '<seg id="1">a</seg>', "a.de.sgm": target})
    assert result.status == 2 and cause in result.err


def test_an_archive_whose_directory_points_before_its_start_is_refused(show):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("a.tsv", TABLE)
    damaged = content.getvalue()[:-6] + b"55\0\0\0\0"
    assert "a.zip cannot be unpacked" in show({"a.zip": damaged}).err


def test_parquet_with_damaged_statistics_does_not_abort(tmp_path):
    """Asking Arrow about such a column throws an exception of C++ that nothing catches."""
    as_parquet(path := tmp_path / "a.parquet", [{"en": "a", "de": "b"}])
    histogram = b"\x19\x26\x00\x02"  # A list of two counts, of which one is now left out.
    path.write_bytes(path.read_bytes().replace(histogram, b"\x19\x16\x80\x02"))
    done = subprocess.run([*toys.T2T, "data", "show", path, *EN_DE], capture_output=True, text=True)
    assert done.returncode == 2 and "cannot be read as Parquet" in done.stderr


def test_dot_net_s_code_for_chinese_is_chinese(show):
    result = show({"a.tmx": tmx(("tea", "茶"), target="zh-CHS")}, "--from", "en", "--to", "zh")
    assert pairs_in(result) == [("tea", "茶")]


def test_a_wrongly_declared_encoding_is_named(show):
    result = show({"a.tmx": tmx(("a", "b"), declaration='<?xml version="1.0" encoding="UTF-16"?>')})
    assert result.status == 2 and "declares the encoding UTF-16, which is wrong" in result.err


def test_a_workbook_s_hidden_sheets_and_errors_are_not_pairs(show):
    book, content = openpyxl.Workbook(), io.BytesIO()
    for row in ("en", "de"), PAIRS[0], (EN[1], "#REF!"), (EN[2], "=B2"):
        book.active.append(row)
    hidden = book.create_sheet("draft")
    hidden.sheet_state = "hidden"
    hidden.append(("en", "de")), hidden.append(PAIRS[3])
    book.save(content)
    assert pairs_in(show({"a.xlsx": content.getvalue()})) == PAIRS[:1]


@pytest.mark.parametrize("name", ["a.tsv", "./a.tsv", ".", "*.tsv"])
def test_a_path_that_exists_here_wins_over_t2t_data(
    cli, tmp_path, tmp_path_factory, monkeypatch, name
):
    elsewhere = lay_out(tmp_path_factory.mktemp("data"), {"a.tsv": "en\tde\nold\talt\n"})
    monkeypatch.setenv("T2T_DATA", str(elsewhere))
    lay_out(tmp_path, {"a.tsv": TABLE})
    assert pairs_in(cli("data", "show", name, *EN_DE)) == PAIRS


def test_a_small_parquet_file_with_one_huge_repeated_value_takes_little_memory(tmp_path):
    column = pyarrow.DictionaryArray.from_arrays([0] * 2000, ["a" * 1_000_000])
    table = pyarrow.table({"en": column, "de": column})
    pyarrow.parquet.write_table(
        table, tmp_path / "a.parquet", compression="zstd", store_schema=False
    )
    code = (
        "import atexit, t2t.cli; "
        "atexit.register(lambda: print(open('/proc/self/status').read())); t2t.cli.main()"
    )
    command = [sys.executable, "-c", code, "data", "show", tmp_path / "a.parquet", *EN_DE]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2 and "unpacks to more than" in done.stderr
    assert int(re.search(r"VmHWM:\s*(\d+)", done.stdout)[1]) < 800_000


def random_table(random, pairs):
    """With further columns, in any order, under a header of any kind or none."""
    count = len(pairs)
    names = random.choice(
        [
            ("en", "de"),
            ("English", "German"),
            ("source", "target"),
            ("text_en", "text_de"),
            ("A", "B"),
            None,
        ]
    )
    columns = list(zip(names or "  ", zip(*pairs, strict=True), strict=True))
    extras = {
        "id": [str(n) for n in range(count)],
        "score": [f"{random.random():.3f}" for _ in pairs],
        "key": [f"msg_{n}" for n in range(count)],
        "fr": [FR[EN.index(source)] for source, _ in pairs],
        "comment": random.sample([f"{text[:-1]}, she thought." for text in EN], count),
        "domain": ["news"] * count,
    }
    columns += random.sample(list(extras.items()), random.randint(0, 3))
    random.shuffle(columns)
    ending, delimiter = random.choice([("tsv", "\t"), ("csv", ","), ("csv", ";"), ("txt", "\t")])
    header, cells = zip(*columns, strict=True)
    text = io.StringIO()
    rows = [header] * bool(names) + list(zip(*cells, strict=True))
    csv.writer(text, delimiter=delimiter).writerows(rows)
    return {f"part.{ending}": text.getvalue()}


def random_layout(random):
    sides = random.choice(
        [("a.en", "a.de"), ("a_en.txt", "a_de.txt"), ("en/a.txt", "de/a.txt"), ("a.src", "a.tgt")]
        + [("a.tgt", "a.src"), ("eng_Latn.train", "deu_Latn.train")]
    )
    forms = [
        {sides[0]: lines(EN), sides[1]: lines(DE)},
        {"a.tmx": lambda path: as_tmx(path, PAIRS)},
    ]
    files = random.choice(forms + [random_table(random, PAIRS)] * 3)
    strays = {
        "README.md": "# Pairs\n",
        "notes.txt": "Collected in spring.\nChecked twice.\n",
        "stats.json": '{"lines": 8}',
        "sizes.csv": "file,bytes\na,10\nb,20\n",
        "french.tsv": lines(EN, FR),
        "other.tsv": lines(EN, FR, header="en fr"),
        "test.tsv": "en\tde\nheld back\tzurückgehalten\n",
        "a.fr": lines(FR),
        "layout.xml": "<page><p>Text</p></page>",
    }
    inner = random.choice(["", "data/", "v1/clean/"])
    files |= random.sample(list(strays.items()), random.randint(0, 4))
    return {inner + name: content for name, content in files.items()}


def test_any_layout_gives_the_same_pairs_if_need_be_with_the_advised_flags_or_an_error(
    cli, tmp_path
):
    read = 0
    for seed in range(150):
        random = Random(seed)
        name = lay_out(tmp_path / str(seed), files := random_layout(random))
        if kind := random.choice([None, None, "zip", "gztar"]):
            name = shutil.make_archive(str(name), kind, name)
        result = cli("data", "show", name, *EN_DE)
        table = re.search(r"(\S+), line \d+: no header names", result.err)
        if "--source /" in result.err:
            result = cli("data", "show", *EN_DE, *advice_in(result))
        elif table and result.err.count("English?") == 1:  # Between two, only the user can choose.
            result = cli("data", "show", table[1], *EN_DE, *advice_in(result))
        assert result.status == 2 or pairs_in(result) == PAIRS, (seed, files)
        read += result.status == 0
    assert read > 120

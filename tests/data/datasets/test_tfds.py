"""Corpora of TFDS, from stand-ins for their servers and for the Hub. `make test-tfds` runs these.

All the text is synthetic, except in the test that takes `real_data`.
"""

import gzip
import hashlib
import io
import json
import os
import shutil
import sys
import tracemalloc
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pyarrow
import pyarrow.parquet
import pytest
import yaml
from sacrebleu.dataset import DATASETS
from tensorboardX.record_writer import RecordWriter

import t2t
from t2t.data import corpora
from t2t.data.corpora import data_by_pair
from t2t.data.datasets import downloads, tfds
from t2t.data.formats import ReadOptions
from t2t.runs.run_folder import Run
from t2t.runtime import cache
from t2t.runtime.files import fingerprint
from tests import toys
from tests.support import offline, wmt_archives

pytestmark = pytest.mark.tfds
WMT14 = "tfds:wmt14_translate/de-en"
WMT = "tensorflow_datasets.translate.wmt"
EN_DE = "en", "de"
NUMBERS = range(wmt_archives.TEST_LINES)
TRAIN = [  # CR, U+0085 and U+2028 end no line, and only a pair with an empty line is left out.
    ("the house", "das Haus"),
    ("", ""),
    ("one two", "eins zwei"),
    ("a b", "c"),
    ("ä", "news"),
]
TEST = [(f"AT&T test {n}", f"Prüfung <{n}>") for n in NUMBERS]


def sgml(lines):
    segments = "".join(f'<seg id="{n}">{line}</seg>\n' for n, line in enumerate(lines, 1))
    return f'<srcset>\n<doc docid="a">\n{segments}</doc>\n</srcset>\n'.encode()


def contents(language="de"):
    def both(stem, english, foreign):
        return {f"{stem}.en": english.encode(), f"{stem}.{language}": foreign.encode()}

    pair, (english, foreign) = f"{language}-en", zip(*TEST, strict=True)
    valid = ("".join(f"{word} {n}\n" for n in NUMBERS) for word in ("valid", "gültig"))
    giga = both("giga-fren.release2.fixed", "giga\n", "géant\n")
    return {
        "training-parallel-europarl-v7.tgz": both(
            f"training/europarl-v7.{pair}", "the house\n\n\r\n", "das Haus\nallein\n \n"
        ),
        "training-parallel-commoncrawl.tgz": both(
            f"./commoncrawl.{pair}", "one\u2028two\na\rb", "eins\x85zwei\nc"
        ),
        "training-parallel-un.tgz": both(f"un/undoc.2000.{pair}", "nations\n", "unies\n"),
        "training-parallel-nc-v9.tgz": both(
            f"training/news-commentary-v9.{pair}", "a\u0308\n", "news\n"
        ),
        "training-giga-fren.tar": {f"{n}.gz": gzip.compress(x) for n, x in giga.items()},
        "dev.tgz": both("dev/newstest2013", *valid)
        | {
            f"dev/newstest2014-{language}en-src.{language}.sgm": sgml(foreign),
            f"dev/newstest2014-{language}en-ref.en.sgm": sgml(english),
        },
    }


@pytest.fixture(autouse=True)
def publish(publisher, monkeypatch, tmp_path):
    """`publish(archives)` puts them on the server to which every request goes."""
    if not offline.is_offline():
        pytest.skip("needs a namespace without a network: make test-tfds")
    pytest.importorskip("tensorflow_datasets", reason="needs the extra wmt")

    def publish(archives, **other_files):
        publisher.files |= wmt_archives.packed(archives) | other_files
        wmt_archives.redirect(monkeypatch.setattr, publisher.url, wmt_archives.checksums(publisher))

    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "prepared"))
    monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
    publish({})
    return publish


def put_on_hub(publisher, shards):
    listing = [{"type": "file", "path": "de-en/README.md"}]
    for name, pairs in shards.items():
        table = pyarrow.table({"translation": [{"de": de, "en": en} for en, de in pairs]})
        pyarrow.parquet.write_table(table, buffer := io.BytesIO())
        publisher.files[name] = buffer.getvalue()
        checksum = hashlib.sha256(buffer.getvalue()).hexdigest()
        listing.insert(0, {"type": "file", "path": f"de-en/{name}", "lfs": {"oid": checksum}})
    publisher.files["de-en"] = json.dumps(listing).encode()


def pairs_of(name, languages=EN_DE):
    return [pair for part in corpora.locate(name, ReadOptions(languages)) for pair in part]


def prepare_with_tfds(archives, folder, monkeypatch, file_format="tfrecord"):
    """Have TFDS itself parse, shuffle and store the pairs. Returns the builder.

    Only what would need TensorFlow is replaced: unpacking, and the writer of TFRecord files.
    """
    import tensorflow_datasets as real
    from tensorflow_datasets.core import file_adapters
    from tensorflow_datasets.translate.wmt14 import Wmt14Translate

    def unpacked(urls):
        return (
            folder / "unpacked"
            if isinstance(urls, str)
            else real.core.utils.map_nested(unpacked, urls)
        )

    def write_examples(path, examples):
        writer = RecordWriter(str(path))
        for _, example in examples:
            writer.write(example)
        writer.close()

    for name, content in (item for files in archives.values() for item in files.items()):
        (folder / "unpacked" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "unpacked" / name).write_bytes(content)
    manager = SimpleNamespace(download_and_extract=unpacked, extract=dict, downloaded_size=0)
    with monkeypatch.context() as patch:
        patch.setattr(real.core.utils.gcs_utils, "_is_gcs_disabled", True)
        patch.setattr(file_adapters.TfRecordFileAdapter, "write_examples", write_examples)
        patch.setattr(Wmt14Translate, "_make_download_manager", lambda *_, **__: manager)
        builder = Wmt14Translate(config="de-en", data_dir=folder / "prepared")
        config = real.download.DownloadConfig(num_shards=2)
        builder.download_and_prepare(file_format=file_format, download_config=config)
    return builder


def test_the_archives_give_their_pairs_in_the_published_order(publish, publisher, empty_cache):
    publish(contents())
    publisher.faults["dev.tgz"].append("cut")
    assert pairs_of(f"{WMT14}:test") == TEST
    half = len(publisher.files["dev.tgz"]) // 2
    assert [first for _, first in publisher.asked] == [0, half]  # No training archive yet.
    assert pairs_of(f"{WMT14}:train") == TRAIN
    assert pairs_of(f"{WMT14}:validation")[:2] == [("valid 0", "gültig 0"), ("valid 1", "gültig 1")]
    assert pairs_of(f"{WMT14}:test", ("de", "en")) == [pair[::-1] for pair in TEST]
    assert len(publisher.asked) == 5  # Neither French archive, and the test sets' only once.
    assert not list(empty_cache.rglob("unpacked")) and "tensorflow" not in sys.modules


def test_the_short_spelling_names_the_same_files(publish):
    publish(contents())
    for short, split in (
        ("train", "train"),
        ("newstest2013", "validation"),
        ("newstest2014", "test"),
    ):
        assert tfds.fetch(f"wmt14:{short}", EN_DE) == tfds.fetch(f"{WMT14}:{split}", EN_DE)


def test_a_name_may_have_the_data_set_s_version(publish):
    publish(contents())
    assert pairs_of(f"{WMT14}:1.0.0:test") == TEST


def test_several_directions_take_each_corpus_of_a_list_for_its_own_languages():
    both = [f"{WMT14}:train", "tfds:wmt15_translate/fr-en:train"]
    config = t2t.load_config("base", {"data.train": both}, "data.directions=[[en, de], [fr, en]]")
    assert [data.train for data in data_by_pair(config.data).values()] == [(x,) for x in both]


def test_french_adds_the_un_s_documents_and_the_giga_corpus(publish):
    publish(contents("fr"))
    expected = [*TRAIN[:4], ("nations", "unies"), TRAIN[4], ("giga", "géant")]
    assert pairs_of("wmt14:train", ("en", "fr")) == expected


def test_the_giga_corpus_is_never_held_in_memory(publish):
    archives, text = contents("fr"), (b"word " * 40 + b"\n") * 200_000
    giga = archives["training-giga-fren.tar"]
    publish(archives | {"training-giga-fren.tar": dict.fromkeys(giga, gzip.compress(text))})
    tracemalloc.start()
    english, _ = tfds.fetch("wmt14:train", ("en", "fr"))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert english.stat().st_size > 0.99 * len(text) > 2 * peak


def test_another_year_and_language_come_from_its_own_formats(publish):
    unit = '<tu><tuv xml:lang="en"><seg>A &amp; B</seg></tuv><tuv xml:lang="tr"><seg>A ve B</seg>'
    memory = gzip.compress(f"<tmx><body>{unit}</tuv></tu></body></tmx>".encode())
    titles = gzip.compress("ઘર\tho\ruse\n".encode())
    publish({}, **{"en-tr.tmx.gz": memory, "wikititles-v1.gu-en.tsv.gz": titles})
    assert pairs_of("tfds:wmt16_translate/tr-en:train", ("en", "tr")) == [("A & B", "A ve B")]
    assert pairs_of("tfds:wmt19_translate/gu-en:train", ("en", "gu")) == [("ho use", "ઘર")]


def test_a_data_set_outside_of_wmt_needs_no_tensorflow_either(publish, monkeypatch):
    from tensorflow_datasets import builder_cls

    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("EMEA.de-en.de", "die Dosis\n")
        archive.writestr("EMEA.de-en.en", "the dose\n")
    publish({}, **{"de-en.txt.zip": buffer.getvalue()})
    monkeypatch.setattr(builder_cls("opus"), "url_infos", sys.modules[WMT].WmtTranslate.url_infos)
    assert pairs_of("tfds:opus/medical:train") == [("the dose", "die Dosis")]


def test_an_archive_that_the_user_brings_is_used_if_it_is_intact(
    publish, publisher, empty_cache, capsys
):
    publish(contents())
    (folder := empty_cache / "tfds" / "downloads" / "manual").mkdir(parents=True)
    for name, content in publisher.files.items():
        (folder / name).write_bytes(content[:-1] if "nc-v9" in name else content)
    assert pairs_of(f"{WMT14}:train") == TRAIN
    assert [path for path, _ in publisher.asked] == ["/wmt14/training-parallel-nc-v9.tgz"]
    assert "nc-v9.tgz does not have the checksum" in capsys.readouterr().err


@pytest.mark.parametrize("file_format", ["tfrecord", "array_record", "parquet"])
def test_a_prepared_data_set_needs_no_download_and_its_test_set_is_put_in_order(
    publisher, monkeypatch, tmp_path, file_format
):
    prepare_with_tfds(contents(), tmp_path, monkeypatch, file_format)
    train = pairs_of(f"{WMT14}:train")
    assert sorted(train) == sorted(TRAIN) and train != TRAIN
    assert pairs_of(f"{WMT14}:test") == TEST
    assert publisher.asked == []


@pytest.mark.parametrize(
    "damage",
    [lambda x: x[:-9], lambda x: x.replace(b"Haus", b"Maus"), lambda x: bytes(len(x))],
    ids=["cut short", "a letter changed", "zeroed"],
)
def test_a_damaged_prepared_data_set_is_refused(monkeypatch, tmp_path, damage):
    builder = prepare_with_tfds(contents(), tmp_path, monkeypatch)
    shard = next(x for x in Path(builder.data_dir).glob("*train*") if b"Haus" in x.read_bytes())
    shard.write_bytes(damage(shard.read_bytes()))
    with pytest.raises(t2t.UserError, match=f"{shard} is damaged"):
        pairs_of(f"{WMT14}:train")
    shard.unlink()
    with pytest.raises(t2t.UserError, match=f"lacks the file {shard}"):
        tfds.check([f"{WMT14}:train"], EN_DE)


@pytest.mark.parametrize("split", ["test[:30%]", "test[-4:]+validation[2:5]"])
def test_a_slice_of_a_prepared_data_set_has_the_pairs_that_tfds_gives(monkeypatch, tmp_path, split):
    prepare_with_tfds(contents(), tmp_path, monkeypatch)
    ours = pairs_of(f"{WMT14}:{split}")
    builder = prepare_with_tfds(contents(), tmp_path / "other", monkeypatch, "array_record")
    theirs = [(x["en"].decode(), x["de"].decode()) for x in builder.as_data_source(split)]
    assert ours == theirs and len(theirs) in (3, 7)


@pytest.mark.parametrize("fault", [[503] * 5, [404], [b"other"] * 2], ids=str)
def test_the_hub_gives_the_same_text_when_wmt_s_servers_fail(
    publish, publisher, empty_cache, capsys, fault
):
    publish(contents())
    from_archives = corpora.digest(corpora.locate("wmt14:train", ReadOptions(EN_DE)))
    shutil.rmtree(empty_cache)
    publisher.faults["training-parallel-commoncrawl.tgz"] += fault
    shards = {"train-00000-of-00002.parquet": TRAIN[:3], "train-00001-of-00002.parquet": TRAIN[3:]}
    put_on_hub(publisher, shards | {"test-00000-of-00001.parquet": TEST})
    assert corpora.digest(corpora.locate("wmt14:train", ReadOptions(EN_DE))) == from_archives
    assert "corpus from the Hugging Face Hub" in capsys.readouterr().err
    assert publisher.asked[-1][0] == (
        "/datasets/wmt/wmt14/resolve/main/de-en/train-00001-of-00002.parquet"
    )


def test_the_hub_s_incomplete_copy_of_a_corpus_is_never_taken(publisher, monkeypatch):
    # WMT19 asks for 52 GB, which the disk under this test may not have.
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=10**12))
    with pytest.raises(t2t.UserError, match="answered 404"):
        pairs_of("tfds:wmt19_translate/de-en:train")
    assert not any("datasets" in path for path, _ in publisher.asked)


@pytest.mark.parametrize("hub_works", [True, False])
def test_a_slow_server_gives_way_to_the_hub_if_that_works(
    publish, publisher, monkeypatch, capsys, hub_works
):
    publish(contents())
    monkeypatch.setattr(downloads, "TIMEOUT_SECONDS", 0.5)
    monkeypatch.setattr(downloads, "_LEAST_BYTES", 1)
    publisher.faults["training-parallel-nc-v9.tgz"].append("trickle")
    if hub_works:
        put_on_hub(publisher, {"train-00000-of-00001.parquet": TRAIN})
    assert pairs_of("wmt14:train") == TRAIN
    printed = capsys.readouterr().err
    assert "comes at only" in printed and ("however slowly" in printed) != hub_works


@pytest.mark.parametrize(
    ("listing", "cause"),
    [
        (None, "does not list all the files of train"),
        (b"<html>", "does not list all the files of train"),
        (403, "answered 403"),
    ],
)
def test_if_the_hub_fails_too_both_causes_and_the_archives_are_named(
    publish, publisher, cli, empty_cache, listing, cause
):
    publish(contents())
    publisher.faults["training-parallel-nc-v9.tgz"] += [503] * 5
    put_on_hub(publisher, {"train-00000-of-00002.parquet": TRAIN[:4]})
    publisher.faults["de-en"] += [listing]
    result = cli("prepare", "base")
    error = result.err[result.err.index("Error: ") :]
    assert result.status == 2 and "answered 503" in error and cause in error
    assert (
        str(empty_cache / "tfds" / "downloads" / "manual") in error and "nc-v9.tgz (0 MB)" in error
    )
    assert not tfds.is_built("wmt14:train", EN_DE)


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("data.test=wmt14:test", "splits are: wmt14:train, wmt14:newstest2013, wmt14:newstest2014"),
        ("data.target_lang=cs", "has en with de or fr"),
        ("data.test=tfds:wmt14_translate/en-de:test", "has cs-en, de-en, fr-en"),
        ("data.test=tfds:wmt14_translate/de-en:dev", "has no split dev"),
        ("data.test=tfds:wmt14_translate/de-en:test[:5]", "needs the data set to be prepared"),
        ("data.test=tfds:wmt14_translate/fr-en:test", "has text in fr and en"),
        ("data.test=tfds:wmt41_translate/de-en:test", "finds no data set wmt41_translate"),
    ],
)
def test_a_wrong_name_is_refused_before_any_download(publisher, cli, override, cause):
    result = cli("prepare", "base", override)
    assert (result.status, cause in result.err, publisher.asked) == (2, True, []), result.err


@pytest.mark.parametrize(
    ("corpus", "sides", "causes"),
    [
        ("wmt14_translate/ru-en", "en ru", ["manual download", "1mcorpus.zip", "downloads/manual"]),
        ("newsroom", "text summary", ["manual download", "train.jsonl", "downloads/manual"]),
        ("tatoeba", "source_sentence target_sentence", ["needs TensorFlow", "tensorflow-cpu"]),
    ],
)
def test_a_data_set_that_needs_more_says_what_and_how(publisher, corpus, sides, causes):
    with pytest.raises(t2t.UserError) as refusal:
        corpora.check_fetchable([f"tfds:{corpus}:train"], tuple(sides.split()))
    assert all(cause in str(refusal.value) for cause in causes) and publisher.asked == []


def test_too_small_a_disk_is_refused_before_any_download(publisher, cli, monkeypatch, empty_cache):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=10**9))
    result = cli("prepare", "base-enfr")
    assert "needs 33.28 GB, but its disk has 1.00 GB free" in result.err
    assert publisher.asked == [] and not empty_cache.exists()


@pytest.mark.parametrize(
    ("archives", "hub", "status", "finding"),
    [
        (True, False, 0, "needs a download of 0 MB: www.statmt.org answers."),
        (False, True, 0, "answers with the error 404. As a fall-back, huggingface.co answers"),
        (False, False, 2, "data.train cannot be fetched"),
    ],
)
def test_doctor_says_whether_the_servers_answer(
    publish, publisher, cli, config_file, empty_cache, archives, hub, status, finding
):
    publish(contents() if archives else {}, **({"de-en": b"[]"} if hub else {}))
    result = cli("doctor", config_file, f"data.train={WMT14}:train")
    assert (result.status, finding in result.out) == (status, True), result
    assert ("cannot be downloaded" in result.err) == bool(status) and "fits: " in result.out
    assert not list(empty_cache.rglob("*.tgz*"))


@pytest.mark.parametrize("language", ["de", "fr"])
def test_newstest2014_is_sacrebleu_s_wmt14_full_line_for_line(
    publish, real_data, tmp_path, language
):
    folder, files = real_data / "newstest" / "sgm", contents(language)
    names = [name for name in files["dev.tgz"] if name.endswith(".sgm")]
    files["dev.tgz"] |= {name: (folder / Path(name).name).read_bytes() for name in names}
    publish(files)
    theirs, sides = DATASETS["wmt14/full"], []
    for number, name in enumerate(theirs.langpairs[f"en-{language}"]):
        theirs._convert_format(str(folder / Path(name).name), str(tmp_path / str(number)))
        sides.append((tmp_path / str(number)).read_text("utf-8").split("\n")[:-1])
    assert pairs_of("wmt14:newstest2014", ("en", language)) == list(zip(*sides, strict=True))


def put_in_cache(entry, pairs):
    def write(folder):
        for language, lines in zip(EN_DE, zip(*pairs, strict=True), strict=True):
            (folder / f"text.{language}").write_text("".join(f"{x}\n" for x in lines), "utf-8")
        return {}

    cache.cached(entry, write)


def test_text_that_earlier_releases_prepared_needs_no_download(publisher, monkeypatch, tmp_path):
    builder = prepare_with_tfds(contents(), tmp_path / "elsewhere", monkeypatch, "array_record")
    shuffled = [(x["en"].decode(), x["de"].decode()) for x in builder.as_data_source("test")]
    key = fingerprint(("wmt14_translate/de-en", "test"), ["de", "en"])
    put_in_cache(f"text/tfds-{key}", shuffled)
    put_in_cache("text/wmt14-de-en-train", TRAIN)
    assert shuffled != TEST == pairs_of(f"{WMT14}:test")
    assert pairs_of(f"{WMT14}:train") == TRAIN and publisher.asked == []


@pytest.mark.parametrize("has_stored_pairs", [True, False], ids=["today's", "format version 1"])
def test_a_run_that_began_in_the_shuffled_order_resumes_and_is_scored_in_the_published_one(
    publish, config_file, cli, monkeypatch, tmp_path, empty_cache, has_stored_pairs
):
    archives, run = contents(), Run(tmp_path / "run")
    for name in (europarl := archives["training-parallel-europarl-v7.tgz"]):
        europarl[name] = (config_file.parent / f"train.{name[-2:]}").read_bytes()
    publish(archives)
    prepare_with_tfds(archives, tmp_path, monkeypatch)
    train = "train", config_file, "--run", run.folder, "data.check_languages=false", "data.valid="
    with monkeypatch.context() as patch:
        patch.setattr("t2t.data.datasets.tfds_builder.Split.unshuffled", lambda _, pairs: pairs)
        names = f"data.train={WMT14}:train", f"data.test={WMT14}:test"
        assert cli(*train, *names, "train.steps=2").status == 0
    for folder in empty_cache, tmp_path / "prepared", run.eval:
        shutil.rmtree(folder)
    if not has_stored_pairs:
        shutil.rmtree(run.corpora)
        record = json.loads(run.record_file.read_text())
        del record["starts"][0]["train_bytes"]
        newer = "pairs", "format_version", "files"
        run.record_file.write_text(json.dumps({k: v for k, v in record.items() if k not in newer}))

    assert "sacreBLEU" in cli("eval", run.folder).out
    result = cli(*train, "data.train=wmt14:train", "data.test=wmt14:newstest2014", "train.steps=3")
    assert result.status == 0 and "after step 2" in result.err, result
    result = cli(*train, f"data.train={WMT14}:validation", names[1], "train.steps=4")
    assert result.status == 2 and "data.train holds other text" in result.err
    shutil.rmtree(empty_cache)
    publish(contents())  # Other pairs under the same name.
    assert "data.train holds other text" in cli(*train, *names, "train.steps=4").err


def test_a_user_s_file_beside_a_corpus_of_tfds_is_still_known_by_its_content(
    publish, config_file, cli, tmp_path
):
    publish(contents())
    toys.write_corpus(tmp_path / "own", 100)
    mixed = {"extends": str(config_file), "data": {"train": [f"{WMT14}:train", "own"]}}
    mixed["data"] |= {"valid": None, "test": None, "check_languages": False}
    (tmp_path / "mixed.yaml").write_text(yaml.safe_dump(mixed))
    assert cli("train", "mixed.yaml", "train.steps=1").status == 0
    toys.write_corpus(tmp_path / "own", 101)
    for file in tmp_path.glob("own.*"):
        os.utime(file, (0, 0))  # As `mv` or `tar` may leave it.
    result = cli("train", "mixed.yaml", "train.steps=2")
    assert result.status == 2 and "data.train holds other text" in result.err

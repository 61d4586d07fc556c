"""WMT14 from stand-ins for its archives and for the Hub. All the text here is synthetic."""

import gzip
import hashlib
import importlib.util
import io
import json
import shutil
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest
import yaml
from sacrebleu.dataset import DATASETS

import t2t
from t2t.checkpoint.run_folder import Run
from t2t.data import corpora
from t2t.data.datasets import downloads, tfds, wmt14
from t2t.data.readers.options import ReadOptions
from t2t.paper import published
from tests.support import wmt_archives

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


@pytest.fixture
def publish(publisher, monkeypatch):
    def publish(files, language="de", train=5, test=wmt_archives.TEST_LINES):
        publisher.files |= wmt_archives.packed(files)
        for name, archive in wmt14.ARCHIVES.items():
            file = archive.path.name
            checksum = hashlib.sha256(publisher.files[file]).hexdigest()
            stand_in = archive._replace(url=f"{publisher.url}/{file}", sha256=checksum)
            monkeypatch.setitem(wmt14.ARCHIVES, name, stand_in)
        counts = {"train": train, "newstest2013": wmt_archives.TEST_LINES, "newstest2014": test}
        monkeypatch.setitem(wmt14.PAIRS, language, counts)

    monkeypatch.setenv("HF_ENDPOINT", publisher.url)
    monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
    monkeypatch.setattr(wmt14, "_DISK_BYTES", {"de": 0, "fr": 0})
    monkeypatch.setattr(wmt14, "in_parallel", lambda f, jobs, most: (f(*job) for job in jobs))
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


def test_the_archives_give_their_pairs_in_the_published_order(publish, publisher):
    publish(contents())
    assert pairs_of("wmt14:train") == TRAIN
    assert pairs_of("wmt14:newstest2013")[:2] == [("valid 0", "gültig 0"), ("valid 1", "gültig 1")]
    assert pairs_of("wmt14:newstest2014") == TEST
    assert pairs_of("wmt14:newstest2014", ("de", "en")) == [pair[::-1] for pair in TEST]
    assert len(publisher.asked) == 4  # Neither French archive, and the test sets' only once.


def test_french_adds_the_un_s_documents_and_the_giga_corpus(publish):
    publish(contents("fr"), "fr", train=7)
    expected = [*TRAIN[:4], ("nations", "unies"), TRAIN[4], ("giga", "géant")]
    assert pairs_of("wmt14:train", ("en", "fr")) == expected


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
    assert "same corpus from the Hugging Face Hub: wmt/wmt14" in capsys.readouterr().err
    assert publisher.asked[-1][0] == (
        "/datasets/wmt/wmt14/resolve/main/de-en/train-00001-of-00002.parquet"
    )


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
        (None, "wmt14:train has 5 pairs, but the Hub's files hold 4"),
        (b"<html>", "did not answer with a list of files"),
        (403, "answered 403"),
    ],
)
def test_if_the_hub_fails_too_both_causes_and_the_archives_are_named(
    publish, publisher, cli, empty_cache, listing, cause
):
    publish(contents())
    publisher.faults["training-parallel-nc-v9.tgz"] += [503] * 5
    put_on_hub(publisher, {"train-00000-of-00001.parquet": TRAIN[:4]})
    publisher.faults["de-en"] += [listing]
    result = cli("prepare", "base")
    error = result.err[result.err.index("Error: ") :]
    assert result.status == 2 and "answered 503" in error and cause in error
    assert str(empty_cache / "tfds" / "downloads" / "manual") in error and error.count("MB)") == 4
    assert not wmt14.is_built("wmt14:train", EN_DE)


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("data.test=wmt14:test", "These are: wmt14:train, wmt14:newstest2013, wmt14:newstest2014"),
        ("data.target_lang=cs", "has en with de or fr"),
        ("data.source_lang=fr", "has en with de or fr"),
    ],
)
def test_a_wrong_name_is_refused_before_any_download(publish, publisher, cli, override, cause):
    publish(contents())
    result = cli("prepare", "base", override)
    assert (result.status, cause in result.err, publisher.asked) == (2, True, [])


@pytest.mark.parametrize("language", ["de", "fr"])
def test_newstest2014_is_sacrebleu_s_wmt14_full_line_for_line(
    publish, real_data, tmp_path, language
):
    folder, files = real_data / "newstest" / "sgm", contents(language)
    names = wmt14.members("newstest2014", language)["dev"]
    files["dev.tgz"] |= {name: (folder / Path(name).name).read_bytes() for name in names}
    publish(files, language, test=3003)
    theirs, sides = DATASETS["wmt14/full"], []
    for number, name in enumerate(theirs.langpairs[f"en-{language}"]):
        theirs._convert_format(str(folder / Path(name).name), str(tmp_path / str(number)))
        sides.append((tmp_path / str(number)).read_text("utf-8").split("\n")[:-1])
    assert pairs_of("wmt14:newstest2014", ("en", language)) == list(zip(*sides, strict=True))


@pytest.mark.slow
@pytest.mark.optimized
@pytest.mark.skipif(not importlib.util.find_spec("tensorflow_datasets"), reason="needs extra wmt")
@pytest.mark.parametrize("language", ["de", "fr"])
def test_tfds_finds_the_same_pairs_through_a_cut_download(
    publish, publisher, monkeypatch, real_data, language
):
    real_archives, files = dict(wmt14.ARCHIVES), contents(language)
    count = len(TRAIN)
    if language == "fr":  # Real text, and enough of it for TFDS's shuffle to spill to disk.
        files = wmt_archives.contents(real_data, language)
        count = wmt_archives.training_pairs(files)
    publish(files, language, count)
    for name, value in wmt_archives.environment(publisher, language, count).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(tfds, "check_room", lambda *_: None)
    publisher.faults["dev.tgz"].append("cut")
    for split in "train", "newstest2013", "newstest2014":
        name, languages = f"wmt14:{split}", ("en", language)
        theirs = pairs_of(wmt14._tfds_name(name, languages), languages)
        assert sorted(pairs_of(name, languages)) == sorted(theirs)
    assert any(first for path, first in publisher.asked if path.endswith("dev.tgz"))

    from tensorflow_datasets.core.download.checksums import get_all_url_infos

    known = get_all_url_infos()
    for url, size, checksum in real_archives.values():
        assert (known[url].size, known[url].checksum) == (size, checksum)


@pytest.mark.slow
@pytest.mark.optimized
def test_a_run_that_began_on_tfds_s_order_resumes_with_the_presets_names(
    run, config_file, cli, monkeypatch
):
    """Its cache holds the text, as that of a run of `base` in format version 1 does."""
    splits = {"train": "train", "validation": "valid", "test": "test"}

    def from_the_cache(name, languages):
        stem = config_file.parent / splits[name.rpartition(":")[2]]
        return tuple(stem.with_suffix(f".{language}") for language in languages)

    monkeypatch.setattr(tfds, "fetch", from_the_cache)
    monkeypatch.setattr(tfds, "check", lambda *_: None)
    monkeypatch.setattr(wmt14, "fetch", None)
    stored = yaml.safe_load((run / "config.yaml").read_text())
    stored["data"] |= {key: f"tfds:wmt14_translate/de-en:{name}" for name, key in splits.items()}
    (run / "config.yaml").write_text(yaml.safe_dump(stored))
    base = t2t.load_config("base").data
    names = [f"data.{key}={getattr(base, key)}" for key in splits.values()]
    result = cli("train", config_file, "train.steps=301", *names)
    assert result.status == 0 and "Resuming runs/toy after step 300" in result.err
    assert Run(run).config().data.train == "tfds:wmt14_translate/de-en:train"
    old_base = t2t.load_config("base", *(f"data.{k}={stored['data'][k]}" for k in splits.values()))
    assert published(old_base, 3003).differs_in == []

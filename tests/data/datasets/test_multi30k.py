import gzip
import hashlib

import pytest

from t2t import UserError
from t2t.data.datasets import multi30k
from t2t.runtime.files import sha256

TEXT = b"A dog runs.\n"
GOOD = gzip.compress(TEXT)
FAULTS = {
    "unavailable": 503,
    "cut short": GOOD[:-9],
    "other text": gzip.compress(b"A cat.\n"),
    "a login page": b"<html>",
}


@pytest.fixture
def publisher(monkeypatch, publisher):
    for language in "en", "de":
        publisher.files[f"test_2016_flickr.{language}.gz"] = GOOD
        publisher.files[f"val.lc.norm.tok.{language}"] = TEXT
    checksums = dict.fromkeys(multi30k.SHA256, hashlib.sha256(TEXT).hexdigest())
    monkeypatch.setattr(multi30k, "URL", f"{publisher.url}/")
    monkeypatch.setattr(multi30k, "SHA256", checksums)
    return publisher


def asked(publisher):
    return [path for path, _ in publisher.asked]


def fetch():
    return [path.read_bytes() for path in multi30k.fetch("multi30k/test2016", ("en", "de"))]


def test_files_are_downloaded_once_under_the_publishers_names(publisher):
    assert fetch() == fetch() == [TEXT, TEXT]
    assert asked(publisher) == ["/raw/test_2016_flickr.en.gz", "/raw/test_2016_flickr.de.gz"]


def test_the_tokenised_files_are_not_packed(publisher):
    files = multi30k.fetch("multi30k/tok/val", ("en", "de"))
    assert [file.read_bytes() for file in files] == [TEXT, TEXT]
    assert asked(publisher) == ["/tok/val.lc.norm.tok.en", "/tok/val.lc.norm.tok.de"]


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_retried(publisher, fault):
    publisher.faults["test_2016_flickr.en.gz"].append(FAULTS[fault])
    assert fetch() == [TEXT, TEXT]


@pytest.mark.parametrize("fault", FAULTS)
def test_a_failed_download_leaves_nothing_and_says_what_to_do(publisher, fault, cli, empty_cache):
    publisher.faults["train.en.gz"].extend([FAULTS[fault]] * 5)
    result = cli("train", "multi30k", "--run", "run")
    folder = empty_cache / "downloads" / "multi30k"
    assert result.status == 2
    assert f"unpack it and save it as {folder / 'train.en'}" in result.err
    assert all(file.suffix == ".lock" for file in folder.iterdir())
    assert not (empty_cache.parent / "run").exists()


def test_a_language_that_it_lacks_is_named(publisher):
    with pytest.raises(UserError, match="no train.es"):
        multi30k.fetch("multi30k/train", ("es", "de"))


def test_the_checksums_are_those_of_the_real_files(real_data):
    assert {
        name: sha256(real_data / "multi30k" / name) for name in multi30k.SHA256
    } == multi30k.SHA256

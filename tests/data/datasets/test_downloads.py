"""Downloads from a server on loopback that fails in the ways that real ones do."""

import hashlib
import socket

import numpy as np
import pytest

from t2t.data.datasets import downloads
from t2t.data.datasets.downloads import DownloadError
from t2t.runtime import console

CONTENT = np.random.default_rng(0).bytes(4096)


@pytest.fixture
def fetch(publisher, empty_cache, monkeypatch):
    publisher.files["file"] = CONTENT
    monkeypatch.setattr(downloads, "TIMEOUT_SECONDS", 0.5)

    def fetch(*faults, url=f"{publisher.url}/file"):
        publisher.faults["file"] += faults
        checksum = hashlib.sha256(CONTENT).hexdigest()
        return downloads.fetch(url, empty_cache / "file", checksum).read_bytes()

    return fetch


def firsts(publisher):
    return [first for _, first in publisher.asked]


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("cut", "connection was cut"), ("stall", "silent for 0.5 seconds"), ("trickle", "stalled")],
)
def test_a_broken_transfer_goes_on_where_it_ended(fetch, publisher, capsys, fault, cause):
    assert fetch(fault) == CONTENT
    assert firsts(publisher)[0] == 0 and 2048 <= firsts(publisher)[1] < 2200
    assert cause in capsys.readouterr().err


def test_a_server_that_cannot_resume_is_asked_for_the_whole_file(fetch):
    assert fetch("cut", "no ranges") == CONTENT


def test_what_one_process_got_serves_the_next(fetch, publisher):
    with pytest.raises(DownloadError, match="the server answered 503"):
        fetch("cut", *[503] * 4)
    assert fetch() == fetch() == CONTENT
    assert firsts(publisher) == [0] + [2048] * 5


def test_a_download_that_was_killed_just_before_its_end_needs_no_byte(fetch, empty_cache):
    empty_cache.mkdir()
    (empty_cache / "file.part").write_bytes(CONTENT)
    assert fetch() == CONTENT


def test_cuts_cost_no_try_while_the_file_grows(fetch, monkeypatch):
    monkeypatch.setattr(downloads, "_LEAST_BYTES", 1)
    assert fetch(*["cut"] * 9) == CONTENT


def test_a_wrong_checksum_gets_one_more_try_and_leaves_no_file(fetch, publisher, empty_cache):
    with pytest.raises(DownloadError, match="does not match its checksum"):
        fetch(b"other", b"other")
    assert [file.name for file in empty_cache.iterdir() if file.suffix != ".lock"] == []
    assert fetch(b"other") == CONTENT
    (empty_cache / "file").write_bytes(b"damaged on the disk")
    assert fetch() == CONTENT


def test_a_missing_file_is_asked_for_once(fetch, publisher):
    with pytest.raises(DownloadError, match="answered 404"):
        fetch(404)
    assert len(publisher.asked) == 1


def test_a_server_that_is_down_is_named(fetch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(DownloadError, match=r"cannot be reached \(Connection refused\)"):
            fetch(url=f"http://127.0.0.1:{closed.getsockname()[1]}/file")


def test_progress_is_logged_without_a_terminal(fetch, monkeypatch, capsys):
    monkeypatch.setattr(console, "_SECONDS_BETWEEN_LINES", -1)
    fetch()
    assert "Downloading file, MB 0" in capsys.readouterr().err

import gzip
import hashlib
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from t2t import UserError
from t2t.data import multi30k
from t2t.files import sha256

TEXT = b"A dog runs.\n"
GOOD = 200, gzip.compress(TEXT)
FAULTS = {
    "unavailable": (503, b""),
    "cut short": (200, GOOD[1][:-9]),
    "other text": (200, gzip.compress(b"A cat.\n")),
    "a login page": (200, b"<html>"),
}


@pytest.fixture
def publisher(monkeypatch, empty_cache):
    """A server on loopback. It gives the queued answers, and then the right one."""
    answers, asked = [], []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            status, body = answers.pop(0) if answers else GOOD
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body)

    checksums = dict.fromkeys(multi30k.SHA256, hashlib.sha256(TEXT).hexdigest())
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(multi30k, "URL", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setattr(multi30k, "SHA256", checksums)
        monkeypatch.setattr("pooch.core.time.sleep", lambda seconds: None)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield answers, asked
        server.shutdown()


def fetch():
    return [path.read_bytes() for path in multi30k.fetch("multi30k/test2016", ("en", "de"))]


def test_files_are_downloaded_once_under_the_publishers_names(publisher):
    assert fetch() == fetch() == [TEXT, TEXT]
    assert publisher[1] == ["/raw/test_2016_flickr.en.gz", "/raw/test_2016_flickr.de.gz"]


def test_the_tokenised_files_are_not_packed(publisher):
    publisher[0].extend([(200, TEXT)] * 2)
    files = multi30k.fetch("multi30k/tok/val", ("en", "de"))
    assert [file.read_bytes() for file in files] == [TEXT, TEXT]
    assert publisher[1] == ["/tok/val.lc.norm.tok.en", "/tok/val.lc.norm.tok.de"]


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_retried(publisher, fault):
    publisher[0].append(FAULTS[fault])
    assert fetch() == [TEXT, TEXT]


@pytest.mark.parametrize("fault", FAULTS)
def test_a_failed_download_leaves_nothing_and_says_what_to_do(publisher, fault, cli, empty_cache):
    publisher[0].extend([FAULTS[fault]] * 3)
    result = cli("train", "multi30k", "--run", "run")
    folder = empty_cache / "downloads" / "multi30k"
    assert result.status == 2
    assert f"unpack it and save it as {folder / 'train.en'}" in result.err
    assert not any(folder.iterdir())
    assert not (empty_cache.parent / "run").exists()


def test_a_language_that_it_lacks_is_named(publisher):
    with pytest.raises(UserError, match="no train.es"):
        multi30k.fetch("multi30k/train", ("es", "de"))


def test_the_checksums_are_those_of_the_real_files(real_data):
    assert {
        name: sha256(real_data / "multi30k" / name) for name in multi30k.SHA256
    } == multi30k.SHA256

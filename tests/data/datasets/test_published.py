"""The downloads of the treebank and the digits, from a stand-in for their publishers."""

import gzip
import hashlib
import io
import tarfile
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from t2t import UserError
from t2t.runtime.files import sha256
from t2t.tasks import datasets


def fetch(name):
    (path,) = datasets.PUBLISHED[name].fetch(name, ("", ""))
    return path


def digest(content):
    return hashlib.sha256(content).hexdigest()


@pytest.fixture
def publish(tmp_path, monkeypatch, empty_cache):
    def publish(name, content):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)

    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        url = f"http://127.0.0.1:{server.server_port}/"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(datasets, "CRAFT_URL", url)
        monkeypatch.setattr(datasets, "MNIST_URL", url)
        monkeypatch.setattr(datasets, "SPOKEN_URL", f"{url}all.tar.gz")
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield publish
        server.shutdown()


def test_articles_are_joined_in_the_lists_order_and_held_to_a_checksum(publish, monkeypatch):
    publish("articles/ids/craft-ids-dev.txt", b"7\r\n3\r\n")
    for number in 3, 7:
        publish(f"structural-annotation/treebank/penn/{number}.tree", b"((CD %d))\n" % number)
    with pytest.raises(UserError, match="does not hold the published data"):
        fetch("treebank/dev.mrg")
    monkeypatch.setitem(datasets.CRAFT_SHA256, "dev", digest(joined := b"((CD 7))\n((CD 3))\n"))
    assert fetch("treebank/dev.mrg").read_bytes() == joined


def test_the_first_five_takes_are_the_test(publish, monkeypatch):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name in "recordings/3_a_5.wav", "recordings/9_a_4.wav", "README.md":
            archive.addfile(tarfile.TarInfo(f"top/{name}"))
    publish("all.tar.gz", packed.getvalue())
    monkeypatch.setitem(datasets.DIGITS_SHA256, "recordings.tar", digest(b""))
    tables = (fetch(f"spoken-digits/{own}") for own in ("train", "test"))
    assert [table.read_text().split()[2:] for table in tables] == [
        ["3_a_5.wav", "three"],
        ["9_a_4.wav", "nine"],
    ]


def test_each_image_lands_in_its_labels_folder_of_one_split(publish, monkeypatch):
    image = pytest.importorskip("PIL.Image")
    pixels = bytes(16) + b"".join(bytes([digit]) * 784 for digit in range(10))
    for file, content in ("images-idx3", pixels), ("labels-idx1", bytes(8) + bytes(range(10))):
        publish(f"t10k-{file}-ubyte.gz", gzip.compress(content))
        monkeypatch.setitem(datasets.DIGITS_SHA256, f"t10k-{file}-ubyte", digest(content))
    train, test = ([*fetch(f"mnist/{own}").glob("*/*")] for own in ("train", "test"))
    found = {int(file.parent.name): image.open(file).getpixel((0, 0)) for file in train + test}
    assert (len(train), len(test)) == (8, 2) and found == {digit: digit for digit in range(10)}


def test_the_treebanks_checksums_are_those_of_the_real_files(real_data):
    folder = real_data / "treebank"
    found = {split: sha256(folder / f"{split}.mrg") for split in ("dev", "test")}
    found["train"] = digest(gzip.decompress((folder / "train.mrg.gz").read_bytes()))
    assert found == datasets.CRAFT_SHA256

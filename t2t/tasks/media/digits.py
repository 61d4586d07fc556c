"""Two small sets of digits, laid out in the cache as one's own media would be.

They are the Free Spoken Digit Dataset (Jackson et al.) and MNIST's test images (LeCun et al. 1998).
"""

import gzip
import tarfile
from pathlib import Path
from typing import Any

import numpy as np

from t2t.data.datasets.downloads import check, download
from t2t.data.text import write_lines
from t2t.errors import UserError
from t2t.runtime import cache
from t2t.runtime.files import is_cloud
from t2t.tasks.media.features import library

SPOKEN_URL = (
    "https://github.com/Jakobovski/free-spoken-digit-dataset/archive/"
    "26eb9aaf76e81b692f806f9140c2d2777410d7a1.tar.gz"
)
MNIST_URL = "https://raw.githubusercontent.com/fgnt/mnist/ae608a02b796c9ee908c082585a5f006fe05258e/"
SERVERS = SPOKEN_URL, MNIST_URL
SHA256 = {  # Once unpacked. That of the recordings is of all, in the order of their names.
    "recordings.tar": "ddb17656a0bca4c5ddace082be188ca630516dc2ef1110afe3c4e9cc71173de4",
    "t10k-images-idx3-ubyte": "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
    "t10k-labels-idx1-ubyte": "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
}
NAMES = "spoken-digits/train", "spoken-digits/test", "mnist/train", "mnist/test"
_WORDS = "zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"


def fetch(name: str, languages: tuple[str, str]) -> tuple[Path]:
    data_set, split = name.split("/")
    is_spoken = data_set == "spoken-digits"
    folder, _ = cache.cached(f"media/{data_set}", _spoken if is_spoken else _written)
    return (folder / (f"{split}.tsv" if is_spoken else split),)


def _spoken(folder: Path) -> dict[str, Any]:
    """Write the spoken digits. Each speaker's first five takes of a digit are the test set."""
    path = _given("spoken-digits/recordings.tar.gz")
    path = path or download(SPOKEN_URL, "spoken-digits", "recordings.tar", None)
    recordings = {}
    try:
        with tarfile.open(path) as archive:
            for member in archive:
                is_recording = Path(member.name).match("recordings/*.wav")
                if is_recording and (file := archive.extractfile(member)):
                    recordings[Path(member.name).name] = file.read()
    except (tarfile.TarError, EOFError) as error:
        raise UserError(f"{path} is damaged: {error}.\nDelete it, and run again.") from error
    check(b"".join(map(recordings.__getitem__, sorted(recordings))), SHA256["recordings.tar"], path)
    tables = {"train": ["file\ttext"], "test": ["file\ttext"]}
    for name, content in sorted(recordings.items()):
        digit, _, take = Path(name).stem.split("_")
        (folder / name).write_bytes(content)
        tables["test" if int(take) < 5 else "train"].append(f"{name}\t{_WORDS[int(digit)]}")
    for split, rows in tables.items():
        write_lines(folder / f"{split}.tsv", rows)
    return {}


def _written(folder: Path) -> dict[str, Any]:
    """Write MNIST's images. A random fifth become the test set, as the first half is cleaner."""
    pixels = np.frombuffer(_idx("t10k-images-idx3-ubyte"), np.uint8, offset=16).reshape(-1, 28, 28)
    labels = _idx("t10k-labels-idx1-ubyte")[8:]
    for place, number in enumerate(np.random.RandomState(0).permutation(len(labels))):
        class_folder = (
            folder / ("test" if place < len(labels) // 5 else "train") / str(labels[number])
        )
        class_folder.mkdir(parents=True, exist_ok=True)
        library("image").Image.fromarray(pixels[number]).save(class_folder / f"{number}.png")
    return {}


def _idx(file: str) -> bytes:
    if path := _given(f"mnist/{file}.gz"):
        check(content := gzip.decompress(path.read_bytes()), SHA256[file], path)
        return content
    return download(f"{MNIST_URL}{file}.gz", "mnist", file, SHA256[file]).read_bytes()


def _given(name: str) -> Path | None:
    root = cache.data_root()
    return root / name if root and not is_cloud(root) and (root / name).is_file() else None

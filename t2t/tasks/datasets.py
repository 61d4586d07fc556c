"""The small published data sets that a config can name, and how each is downloaded.

SST-2 is the Stanford Sentiment Treebank's sentences with two classes (Socher et al. 2013), and the
treebank is CRAFT (Verspoor et al. 2012). The digits are the Free Spoken Digit Dataset (Jackson et
al.) and MNIST's test images (LeCun et al. 1998), laid out in the cache as a user's media would be.
"""

import gzip
import tarfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from t2t.data.datasets import multi30k
from t2t.data.datasets.downloads import check, download
from t2t.data.text import write_lines
from t2t.errors import UserError
from t2t.runtime import cache
from t2t.runtime.files import is_cloud
from t2t.tasks.media_files import import_reader

SST2_URL = (
    "https://raw.githubusercontent.com/clairett/pytorch-sentiment-classification/"
    "457ffd83de90a9d6d472d8ffc31bbffe40a8b236/data/SST2/"
)
SST2_SHA256 = {
    "train.tsv": "ec192f833a64da08f475488a77b0d0b47db47acd0f458bd18433fc793b569920",
    "dev.tsv": "eddea6b39e601dd4e7a672b53cc40fdf6019fa80522f351206c24340ca5d9359",
}
CRAFT_URL = (
    "https://raw.githubusercontent.com/UCDenver-ccp/CRAFT/2abe82b8bb8089448b84937d5f61d8c218011322/"
)
CRAFT_SHA256 = {  # The checksum of each split's articles, concatenated.
    "train": "c323e628d100655b28735eae553f4f39055f74ca3c01387ece2f8ca307501f3d",
    "dev": "375a93c83b1ea203c58881d75d68627f549f3b7dd9237e64f40710e97c428b30",
    "test": "c06bf57da48d79bf33ab9d67b8faf45eb6c34486d4f169ae0953c7475a5b2600",
}
SPOKEN_URL = (
    "https://github.com/Jakobovski/free-spoken-digit-dataset/archive/"
    "26eb9aaf76e81b692f806f9140c2d2777410d7a1.tar.gz"
)
MNIST_URL = "https://raw.githubusercontent.com/fgnt/mnist/ae608a02b796c9ee908c082585a5f006fe05258e/"
DIGITS_SHA256 = {  # Checksums of unpacked content. The recordings are joined in order of name.
    "recordings.tar": "ddb17656a0bca4c5ddace082be188ca630516dc2ef1110afe3c4e9cc71173de4",
    "t10k-images-idx3-ubyte": "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
    "t10k-labels-idx1-ubyte": "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
}
_DIGIT_WORDS = "zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"


class Published(NamedTuple):
    """The servers that host a published data set, and the function that downloads it."""

    servers: tuple[str, ...]
    fetch: Callable[[str, tuple[str, str]], tuple[Path, ...]]
    """Takes a split's name and the two languages, and returns the split's files in the cache."""


def _fetch_sst2(name: str, languages: tuple[str, str]) -> tuple[Path]:
    file = name.removeprefix("sst2/")
    return (download(SST2_URL + file, "sst2", file, SST2_SHA256[file]),)


def _fetch_craft(name: str, languages: tuple[str, str]) -> tuple[Path]:
    split = name.removeprefix("treebank/").partition(".")[0]

    def join(folder: Path) -> dict[str, Any]:
        listing = _download_from_craft("articles/ids", f"craft-ids-{split}.txt")
        numbers = filter(bytes.isdigit, listing.read_bytes().split())
        files = (
            _download_from_craft("structural-annotation/treebank/penn", f"{n.decode()}.tree")
            for n in numbers
        )
        text = b"".join(file.read_bytes() for file in files)
        check(text, CRAFT_SHA256[split], listing.parent)
        (folder / f"{split}.mrg").write_bytes(text)
        return {}

    return (cache.cached(f"text/craft-{split}", join)[0] / f"{split}.mrg",)


def _download_from_craft(folder: str, file: str) -> Path:
    return download(f"{CRAFT_URL}{folder}/{file}", "craft", file, None)


def _fetch_digits(name: str, languages: tuple[str, str]) -> tuple[Path]:
    data_set, split = name.split("/")
    is_spoken = data_set == "spoken-digits"
    folder, _ = cache.cached(
        f"media/{data_set}", _write_spoken_digits if is_spoken else _write_mnist
    )
    return (folder / (f"{split}.tsv" if is_spoken else split),)


def _write_spoken_digits(folder: Path) -> dict[str, Any]:
    """Unpack the Free Spoken Digit Dataset into `folder`, with a train.tsv and a test.tsv.

    The test set is each speaker's first five recordings of each digit.
    """
    path = _local_copy("spoken-digits/recordings.tar.gz")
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
    check(
        b"".join(map(recordings.__getitem__, sorted(recordings))),
        DIGITS_SHA256["recordings.tar"],
        path,
    )
    tables = {"train": ["file\ttext"], "test": ["file\ttext"]}
    for name, content in sorted(recordings.items()):
        digit, _, take = Path(name).stem.split("_")
        (folder / name).write_bytes(content)
        tables["test" if int(take) < 5 else "train"].append(f"{name}\t{_DIGIT_WORDS[int(digit)]}")
    for split, rows in tables.items():
        write_lines(folder / f"{split}.tsv", rows)
    return {}


def _write_mnist(folder: Path) -> dict[str, Any]:
    """Write MNIST's 10,000 test images into `folder` as PNG files, split into train and test.

    The test split is a random fifth, because the first half of MNIST's file has cleaner digits.
    """
    pixels = np.frombuffer(_read_mnist_file("t10k-images-idx3-ubyte"), np.uint8, offset=16).reshape(
        -1, 28, 28
    )
    labels = _read_mnist_file("t10k-labels-idx1-ubyte")[8:]
    for place, number in enumerate(np.random.RandomState(0).permutation(len(labels))):
        class_folder = (
            folder / ("test" if place < len(labels) // 5 else "train") / str(labels[number])
        )
        class_folder.mkdir(parents=True, exist_ok=True)
        import_reader("image").Image.fromarray(pixels[number]).save(class_folder / f"{number}.png")
    return {}


def _read_mnist_file(file: str) -> bytes:
    if path := _local_copy(f"mnist/{file}.gz"):
        check(content := gzip.decompress(path.read_bytes()), DIGITS_SHA256[file], path)
        return content
    return download(f"{MNIST_URL}{file}.gz", "mnist", file, DIGITS_SHA256[file]).read_bytes()


def _local_copy(name: str) -> Path | None:
    """Return the local file `name` under T2T_DATA, or None if it has to be downloaded."""
    root = cache.data_root()
    return root / name if root and not is_cloud(root) and (root / name).is_file() else None


PUBLISHED = {
    **dict.fromkeys(multi30k.NAMES, Published(multi30k.SERVERS, multi30k.fetch)),
    **dict.fromkeys(["sst2/train.tsv", "sst2/dev.tsv"], Published((SST2_URL,), _fetch_sst2)),
    **dict.fromkeys(
        ["treebank/train.mrg.gz", "treebank/dev.mrg", "treebank/test.mrg"],
        Published((CRAFT_URL,), _fetch_craft),
    ),
    **dict.fromkeys(
        ["spoken-digits/train", "spoken-digits/test", "mnist/train", "mnist/test"],
        Published((SPOKEN_URL, MNIST_URL), _fetch_digits),
    ),
}
"""Maps the name that a config gives a published split to where that split is downloaded from."""

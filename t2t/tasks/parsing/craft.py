"""The CRAFT treebank (Verspoor et al. 2012), downloaded article by article from its publishers."""

from pathlib import Path
from typing import Any

from t2t.data.datasets.downloads import check, download
from t2t.runtime import cache

URL = (
    "https://raw.githubusercontent.com/UCDenver-ccp/CRAFT/2abe82b8bb8089448b84937d5f61d8c218011322/"
)
SERVERS = (URL,)
SHA256 = {  # Of a split's articles, one after the other.
    "train": "c323e628d100655b28735eae553f4f39055f74ca3c01387ece2f8ca307501f3d",
    "dev": "375a93c83b1ea203c58881d75d68627f549f3b7dd9237e64f40710e97c428b30",
    "test": "c06bf57da48d79bf33ab9d67b8faf45eb6c34486d4f169ae0953c7475a5b2600",
}
NAMES = "treebank/train.mrg.gz", "treebank/dev.mrg", "treebank/test.mrg"


def fetch(name: str, languages: tuple[str, str]) -> tuple[Path]:
    split = name.removeprefix("treebank/").partition(".")[0]

    def join(folder: Path) -> dict[str, Any]:
        listing = _download("articles/ids", f"craft-ids-{split}.txt")
        numbers = filter(bytes.isdigit, listing.read_bytes().split())
        files = (
            _download("structural-annotation/treebank/penn", f"{n.decode()}.tree") for n in numbers
        )
        text = b"".join(file.read_bytes() for file in files)
        check(text, SHA256[split], listing.parent)
        (folder / f"{split}.mrg").write_bytes(text)
        return {}

    return (cache.cached(f"text/craft-{split}", join)[0] / f"{split}.mrg",)


def _download(folder: str, file: str) -> Path:
    return download(f"{URL}{folder}/{file}", "craft", file, None)

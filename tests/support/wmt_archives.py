"""Small archives with the names and layout of WMT14's, filled from the samples in `T2T_DATA`."""

import gzip
import hashlib
import io
import json
import tarfile
from pathlib import Path

from tests.support.download_server import Publisher

PATCHES = Path(__file__).parent / "patches"
TEST_LINES = 10  # So short that a score on them can never pass for one on newstest2014.
Sides = dict[str, list[bytes]]


def read_sides(data: Path, prefixes: list[str], language: str, lines: slice = slice(None)) -> Sides:
    def read(file: str) -> list[bytes]:
        return (data / file).read_bytes().removesuffix(b"\n").split(b"\n")[lines]

    return {
        side: [line for prefix in prefixes for line in read(f"{prefix}.{side}")]
        for side in ("en", language)
    }


def _text(stem: str, sides: Sides) -> dict[str, bytes]:
    return {f"{stem}.{side}": b"\n".join(lines) + b"\n" for side, lines in sides.items()}


def _sgml(data: Path, name: str) -> bytes:
    lines = (data / "newstest" / "sgm" / name).read_bytes().split(b"\n")
    segments = [index for index, line in enumerate(lines) if line.startswith(b"<seg")]
    return b"\n".join(lines[: segments[TEST_LINES]]) + b"\n"


def contents(data: Path, language: str) -> dict[str, dict[str, bytes]]:
    """The files in each archive, for `language` ("de" or "fr") and English."""
    pair = f"{language}-en"
    if language == "de":
        europarl = read_sides(data, [f"europarl/part{number}" for number in range(1, 6)], "de")
        crawl = read_sides(data, ["commoncrawl/train.10k"], "de")
        news = read_sides(
            data, [f"newstest/newstest{year}.en-de" for year in range(2008, 2013)], "de"
        )
        more = {}
    else:  # The samples hold no French training text, so the rest of the newstests stands in.
        newstests = ["newstest/newstest2013.en-fr", "newstest/newstest2014.en-fr"]
        europarl, crawl, news, un, giga = (
            read_sides(data, newstests, "fr", slice(100 + part, None, 5)) for part in range(5)
        )
        packed = _text("giga-fren.release2.fixed", giga)
        more = {
            "training-parallel-un.tgz": _text(f"un/undoc.2000.{pair}", un),
            "training-giga-fren.tar": {f"{n}.gz": gzip.compress(x) for n, x in packed.items()},
        }
    valid = read_sides(data, [f"newstest/newstest2013.en-{language}"], language, slice(TEST_LINES))
    tests = [f"newstest2014-{language}en-{end}.sgm" for end in (f"src.{language}", "ref.en")]
    return more | {
        "training-parallel-europarl-v7.tgz": _text(f"training/europarl-v7.{pair}", europarl),
        "training-parallel-commoncrawl.tgz": _text(f"commoncrawl.{pair}", crawl),
        "training-parallel-nc-v9.tgz": _text(f"training/news-commentary-v9.{pair}", news),
        "dev.tgz": _text("dev/newstest2013", valid) | {f"dev/{n}": _sgml(data, n) for n in tests},
    }


def packed(archives: dict[str, dict[str, bytes]]) -> dict[str, bytes]:
    """Each archive as its server would send it."""
    served = {}
    for name, files in archives.items():
        packing = {"mode": "w:gz", "compresslevel": 1} if name.endswith(".tgz") else {"mode": "w"}
        with tarfile.open(fileobj=(buffer := io.BytesIO()), **packing) as archive:
            for member, content in files.items():
                info = tarfile.TarInfo(member)
                info.size = len(content)
                archive.addfile(info, io.BytesIO(content))
        served[name] = buffer.getvalue()
    return served


def training_pairs(archives: dict[str, dict[str, bytes]]) -> int:
    """Those with text on both sides, as WMT's published count has them."""
    count = 0
    for name, files in archives.items():
        if name != "dev.tgz":
            texts = (gzip.decompress(x) if n.endswith(".gz") else x for n, x in files.items())
            count += sum(map(all, zip(*(text.split(b"\n") for text in texts), strict=True)))
    return count


def environment(server: Publisher, language: str, pairs: int) -> dict[str, str]:
    """The variables with which t2t takes what `server` has for WMT14, with so many `pairs`."""
    stand_in = {
        "server": server.url,
        "checksums": {name: hashlib.sha256(x).hexdigest() for name, x in server.files.items()},
        "sizes": {name: len(content) for name, content in server.files.items()},
        "pairs": {
            language: {"train": pairs, "newstest2013": TEST_LINES, "newstest2014": TEST_LINES}
        },
    }
    # The patched requests use no proxy. One that the patch missed would stay on loopback too.
    proxies = dict.fromkeys(["http_proxy", "https_proxy"], server.url) | {"no_proxy": "127.0.0.1"}
    assert (PATCHES / "sitecustomize.py").is_file()
    return {"PYTHONPATH": str(PATCHES), "T2T_STAND_IN": json.dumps(stand_in), **proxies}

"""WMT14 (Bojar et al. 2014), from its organisers' archives or else from the Hugging Face Hub.

Both ways give the same text, in the published order. It has the pairs of TensorFlow Datasets'
`wmt14_translate`, which shuffles them.
"""

import gzip
import itertools
import os
import re
import shutil
import tarfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from t2t.config import SPLITS, Config
from t2t.data import readers
from t2t.data.datasets import downloads
from t2t.data.datasets.downloads import DownloadError, TooSlow
from t2t.data.readers.options import ReadOptions
from t2t.data.text import Pair, normalise
from t2t.data.workers import in_parallel
from t2t.errors import UserError
from t2t.system import cache
from t2t.system.console import notice, progress
from t2t.system.files import check_writable, read_json, size_of

PREFIX = "wmt14:"
HUB_NAME = "wmt/wmt14"


class Archive(NamedTuple):
    url: str
    size: int
    sha256: str

    @property
    def path(self) -> Path:
        return archive_folder() / self.url.rpartition("/")[2]


ARCHIVES = {
    "europarl": Archive(
        "http://www.statmt.org/wmt13/training-parallel-europarl-v7.tgz",
        657_632_379,
        "0224c7c710c8a063dfd893b0cc0830202d61f4c75c17eb8e31836103d27d96e7",
    ),
    "commoncrawl": Archive(
        "http://www.statmt.org/wmt13/training-parallel-commoncrawl.tgz",
        918_311_367,
        "c7a74e2ea01ac6c920123108627e35278d4ccb5701e15428ffa34de86fa3a9e5",
    ),
    "un": Archive(
        "http://www.statmt.org/wmt13/training-parallel-un.tgz",
        2_365_634_246,
        "29141b5c1eba149a94f7a59d3b1a834b2e47fe0f8758d68dcd77a3d3f497ee47",
    ),
    "news": Archive(
        "http://www.statmt.org/wmt14/training-parallel-nc-v9.tgz",
        80_418_416,
        "cb8953f292298e6877ae433c98912b927cb0766b303f4540512ddd286c748485",
    ),
    "giga": Archive(
        "http://www.statmt.org/wmt10/training-giga-fren.tar",
        2_595_102_720,
        "3ff8319f6919393520559bfbc7ad6a747ec81b3abc7be9993b338d4b017b4d9a",
    ),
    "dev": Archive(
        "http://data.statmt.org/wmt19/translation-task/dev.tgz",
        38_654_961,
        "7a7deccf82ebb05ba508dba5eb21356492224e8f630ec4f992132b029b4b25e7",
    ),
}
PAIRS = {  # For each language beside English.
    "de": {"train": 4_508_785, "newstest2013": 3000, "newstest2014": 3003},
    "fr": {"train": 40_836_876, "newstest2013": 3000, "newstest2014": 3003},
}
_LEAST_SPEED = 1e6  # Bytes a second. At this speed, English-German takes half an hour.
# The disk space for all stages, from the archives to the store. See docs/paper.md.
_DISK_BYTES = {"de": 6e9, "fr": 40e9}
# What TensorFlow Datasets and the Hub call the splits.
_THEIR_SPLITS = {"train": "train", "newstest2013": "validation", "newstest2014": "test"}


def members(split: str, language: str) -> dict[str, tuple[str, str]]:
    """For each archive of a split, in order, its file in `language` and its English one."""

    def both(stem: str, ending: str = "") -> tuple[str, str]:
        return f"{stem}.{language}{ending}", f"{stem}.en{ending}"

    if split == "newstest2013":
        return {"dev": both("dev/newstest2013")}
    if split == "newstest2014":
        stem = f"dev/newstest2014-{language}en"
        return {"dev": (f"{stem}-src.{language}.sgm", f"{stem}-ref.en.sgm")}
    files = {
        "europarl": both(f"training/europarl-v7.{language}-en"),
        "commoncrawl": both(f"commoncrawl.{language}-en"),
        "un": both(f"un/undoc.2000.{language}-en"),
        "news": both(f"training/news-commentary-v9.{language}-en"),
        "giga": both("giga-fren.release2.fixed", ".gz"),
    }
    return files if language == "fr" else {n: files[n] for n in ("europarl", "commoncrawl", "news")}


def archive_folder() -> Path:
    """The archives' folder. TensorFlow Datasets looks there too, and so need not download them."""
    return cache.cache_root() / "tfds" / "downloads" / "manual"


def is_built(name: str, languages: Pair) -> bool:
    return cache.find(_entry(*_parse(name, languages))) is not None


def check(name: str, languages: Pair) -> None:
    """Refuse a wrong name or language, or too small a disk, before anything is downloaded."""
    split, language = _parse(name, languages)
    if split == "train" and not is_built(name, languages):
        needed = int(_DISK_BYTES[language]) - size_of(archive_folder())
        check_writable(cache.cache_root(), cache.ELSEWHERE, needed)


def fetch(name: str, languages: Pair) -> tuple[Path, Path]:
    split, language = _parse(name, languages)

    def build(folder: Path) -> dict[str, Any]:
        try:
            return _from_archives(split, language, folder, _LEAST_SPEED)
        except DownloadError as error:
            first_error = error
        notice(f"{first_error}\nTaking the same corpus from the Hugging Face Hub: {HUB_NAME}.")
        try:
            return _from_hub(split, language, folder)
        except DownloadError as error:
            if not isinstance(first_error, TooSlow):
                advice = _by_hand(split, language)
                raise UserError(f"{first_error}\nThe Hub failed too. {error}\n{advice}") from error
            notice(f"The Hub failed. {error}\nGoing on with WMT's archives, however slowly.")
        return _from_archives(split, language, folder, least_speed=0)

    folder, _ = cache.cached(_entry(split, language), build)
    return folder / f"text.{languages[0]}", folder / f"text.{languages[1]}"


def _tfds_name(name: object, languages: Pair) -> str | None:
    """TensorFlow Datasets' name for the same pairs, if `name` is one of this module's."""
    split, others = str(name).removeprefix(PREFIX), set(languages) - {"en"}
    if not str(name).startswith(PREFIX) or split not in _THEIR_SPLITS or len(others) != 1:
        return None
    return f"tfds:wmt14_translate/{others.pop()}-en:{_THEIR_SPLITS[split]}"


def keep_tfds_names(stored: Config, config: Config) -> Config:
    """`config`, but with TFDS's name for each split that the `stored` run took from there.

    The pairs are the same, but the run knows its text by a hash, which depends on their order.
    """
    data = config.data
    theirs = {split: _tfds_name(getattr(data, split), data.languages) for split in SPLITS}
    same = {key: name for key, name in theirs.items() if name and name == getattr(stored.data, key)}
    return config.model_copy(update={"data": data.model_copy(update=same)})


def _parse(name: str, languages: Pair) -> tuple[str, str]:
    split, others = name.removeprefix(PREFIX), set(languages) - {"en"}
    if split not in _THEIR_SPLITS:
        known = ", ".join(PREFIX + known_split for known_split in _THEIR_SPLITS)
        raise UserError(f"{name} is no part of WMT14. These are: {known}.")
    if "en" not in languages or not others or not others <= PAIRS.keys():
        raise UserError(
            f"{name} has en with de or fr, but data.source_lang and data.target_lang are "
            f"{' and '.join(languages)}.\nOther pairs come from tfds:wmt14_translate/cs-en:train "
            "and its like."
        )
    return split, others.pop()


def _entry(split: str, language: str) -> str:
    return f"text/wmt14-{language}-en-{split}"


def _from_archives(split: str, language: str, folder: Path, least_speed: float) -> dict[str, Any]:
    jobs = []
    for name, files in members(split, language).items():  # In turn: the servers refuse several.
        archive = ARCHIVES[name]
        path = downloads.fetch(archive.url, archive.path, archive.sha256, least_speed=least_speed)
        jobs.append((path, files))
    return _write(_pairs_in_archive, jobs, split, language, folder, origin="WMT's archives")


def _from_hub(split: str, language: str, folder: Path) -> dict[str, Any]:
    """Download a split from the Hugging Face Hub's HTTP interface, which gives the checksums."""
    if os.environ.get("HF_HUB_OFFLINE", "").upper() in ("1", "ON", "YES", "TRUE"):
        raise DownloadError("HF_HUB_OFFLINE is set.")
    hub = (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")
    kept = cache.cache_root() / "downloads" / "wmt14" / f"{language}-en"
    listing = kept / f"{split}.json"
    listing.unlink(missing_ok=True)
    downloads.fetch(f"{hub}/api/datasets/{HUB_NAME}/tree/main/{language}-en", listing, None)
    try:
        checksums = {
            PurePosixPath(file["path"]).name: file.get("lfs", {}).get("oid")
            for file in read_json(listing)
        }
    except (UserError, AttributeError, KeyError, TypeError) as error:
        raise DownloadError(f"{hub} did not answer with a list of files.") from error
    address, jobs = f"{hub}/datasets/{HUB_NAME}/resolve/main/{language}-en", []
    for name, checksum in sorted(checksums.items()):
        if re.fullmatch(rf"{_THEIR_SPLITS[split]}-[\w-]+\.parquet", name):
            file = downloads.fetch(f"{address}/{name}", kept / name, checksum)
            jobs.append((file, (language, "en")))
    return _write(_pairs_in_parquet, jobs, split, language, folder, origin="the Hub's files")


def _write(
    read: Callable[..., Iterable[Pair]],
    jobs: list[tuple[Path, Pair]],
    split: str,
    language: str,
    folder: Path,
    origin: str,
) -> dict[str, Any]:
    """Write a file for each side. Each job's pairs are `read` in a process of its own."""
    for left_over in list(folder.iterdir()):  # They are left from a source that failed.
        left_over.unlink()
    pieces = [[folder / f"{n}.{side}" for side in (language, "en")] for n in range(len(jobs))]
    arguments = [(read, job, files) for job, files in zip(jobs, pieces, strict=True)]
    wanted, count = PAIRS[language][split], 0
    with progress("Reading pairs", wanted) as show:
        for more in in_parallel(_write_piece, arguments, len(jobs)):
            show(count := count + more)
    if count != wanted:
        raise DownloadError(f"{PREFIX}{split} has {wanted:,} pairs, but {origin} hold {count:,}.")
    for side, side_pieces in zip((language, "en"), zip(*pieces, strict=True), strict=True):
        with side_pieces[0].replace(folder / f"text.{side}").open("ab") as text:
            for piece in side_pieces[1:]:
                with piece.open("rb") as file:
                    shutil.copyfileobj(file, text, 2**24)
                piece.unlink()
    return {"corpus": PREFIX + split, "origin": origin}


def _write_piece(
    read: Callable[..., Iterable[Pair]], job: tuple[Path, Pair], files: list[Path]
) -> int:
    count = 0
    with files[0].open("wb") as foreign, files[1].open("wb") as english:
        for one, other in read(*job):
            foreign.write(f"{one}\n".encode())
            english.write(f"{other}\n".encode())
            count += 1
    return count


def _pairs_in_archive(archive: Path, files: Pair) -> Iterator[Pair]:
    """Yield an archive's pairs.

    Those with an empty line are left out, as in the published count.
    """
    for one, other in itertools.zip_longest(*(_lines(archive, file) for file in files)):
        if one and other:
            yield normalise(one.decode()), normalise(other.decode())


def _lines(archive: Path, name: str) -> Iterator[bytes]:
    """Yield a member's lines. Only LF ends one, as WMT has CR and U+2028 within lines."""
    with tarfile.open(archive) as tar:
        member = next((m for m in tar if PurePosixPath(m.name) == PurePosixPath(name)), None)
        if not (file := member and tar.extractfile(member)):
            raise DownloadError(f"{archive} does not hold {name}.")
        for line in gzip.GzipFile(fileobj=file) if name.endswith(".gz") else file:
            if not name.endswith(".sgm"):
                yield line.removesuffix(b"\n")
            elif segment := re.match(rb'<seg id="\d+">(.*)</seg>', line):  # It is not XML.
                yield segment[1]


def _pairs_in_parquet(file: Path, languages: Pair) -> Iterator[Pair]:
    for block in readers.blocks((file,), ReadOptions(languages)):
        yield from block


def _by_hand(split: str, language: str) -> str:
    archives = [ARCHIVES[name] for name in dict.fromkeys([*members(split, language), "dev"])]
    lines = [f"  {archive.url} ({archive.size / 1e6:,.0f} MB)" for archive in archives]
    advice = f"Run again, and it goes on where it stopped. Or put these in {archive_folder()}:"
    return "\n".join([advice, *lines])

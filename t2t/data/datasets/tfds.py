"""Corpora of TensorFlow Datasets (TFDS), such as WMT14. Each split is written once, as text.

The text comes from a local copy that TFDS has prepared, from the publisher's archives, or else
from the Hugging Face Hub. TFDS is imported only for a split that is not in the cache yet.
"""

import os
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

from t2t.config.data import full_name, names_other_languages, short_name
from t2t.data import formats
from t2t.data.datasets import downloads
from t2t.data.datasets.downloads import DownloadError, TooSlow
from t2t.data.formats import ReadOptions
from t2t.data.text import Pair, normalize
from t2t.errors import UserError, needs_extra
from t2t.runtime import cache
from t2t.runtime.console import notice, progress
from t2t.runtime.files import check_writable, fingerprint, read_json

if TYPE_CHECKING:
    from t2t.data.datasets.tfds_builder import Archive, Split

_LEAST_SPEED = 1e6  # Bytes a second. At this speed, WMT14 English-German takes half an hour.
_DISK_PER_ARCHIVE_BYTE = 5  # Covers the archives, unpacked files, text and token ids.


def is_built(corpus: str, languages: Pair) -> bool:
    """Whether the corpus's text is in the cache."""
    return cache.find(_entry(corpus, languages)) is not None


def check(corpora: Iterable[str], languages: Pair) -> "list[Archive]":
    """Refuse a wrong name, a missing requirement or too small a disk, before any download.

    Returns the archives that are still to be downloaded.
    """
    archives = {archive for corpus in corpora for archive in _archives_of(corpus, languages)}
    if total := sum(archive.size for archive in archives):
        downloaded = sum(archive.size for archive in archives if archive.is_downloaded)
        needed = _DISK_PER_ARCHIVE_BYTE * total - downloaded
        check_writable(cache.cache_root(), cache.ELSEWHERE, needed)
    return sorted(archive for archive in archives if not archive.is_downloaded)


def _archives_of(corpus: str, languages: Pair) -> "set[Archive]":
    """Return the archives needed to build the corpus, or none if a local copy of it exists."""
    if is_built(corpus, languages):
        return set()
    split = _split(corpus, languages)
    has_copy = split.is_prepared or cache.find(_shuffled_entry(corpus, languages))
    return set() if has_copy else split.archives()


def hub_url(corpus: str, languages: Pair) -> str | None:
    """Return the URL that lists the corpus's files on the Hugging Face Hub.

    Returns None if the Hub has no adequate copy, or if `HF_HUB_OFFLINE` is set.
    """
    # Use the Hub only for corpora that it has whole, or nearly so (it lacks 161 French pairs).
    # Other corpora lack far more there, such as most Czech pairs and a tenth of WMT19's German.
    same = r"tfds:(wmt1[4-8]|wmt_t2t)_translate/((?:de|et|fi|fr|lv|ro|tr)-en):[a-z]+"
    match = re.fullmatch(same, full_name(corpus, languages))
    if not match or os.environ.get("HF_HUB_OFFLINE", "").upper() in ("1", "ON", "YES", "TRUE"):
        return None
    hub = (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")
    return f"{hub}/api/datasets/wmt/{match[1]}/tree/main/{match[2]}"


def fetch(corpus: str, languages: Pair) -> tuple[Path, ...]:
    """Return the corpus's source and target text files, building them in the cache if needed."""

    def files_of(entry: str) -> tuple[Path, ...]:
        folder, _ = cache.cached(entry, build)
        return tuple(folder / f"text.{language}" for language in languages)

    def build(folder: Path) -> dict[str, Any]:
        split = _split(corpus, languages)
        if cache.find(entry := _shuffled_entry(corpus, languages)):
            _write(split.unshuffled(_read(files_of(entry), languages)), folder, languages)
        elif split.is_prepared:
            _write(split.unshuffled(split.prepared_pairs()), folder, languages)
        else:
            check([corpus], languages)
            _download(split, folder, hub_url(corpus, languages))
        return {"corpus": split.corpus}

    return files_of(_entry(corpus, languages))


def _download(split: "Split", folder: Path, hub: str | None) -> None:
    """Write a split's text from its publisher's archives, or else from the Hugging Face Hub.

    The Hub's URL `hub` is tried only if the archives fail to download or are too slow.
    """
    try:
        pairs = split.generated_pairs(folder, least_speed=_LEAST_SPEED if hub else 0)
        return _write(pairs, folder, split.languages)
    except DownloadError as error:
        causes, is_only_slow = str(error), isinstance(error, TooSlow)
    if hub:
        notice(f"{causes}\nTaking the corpus from the Hugging Face Hub instead.")
        try:
            return _write(_pairs_on_hub(hub, split), folder, split.languages)
        except DownloadError as error:
            causes += f"\nThe Hub failed too. {error}"
    if not is_only_slow:
        missing = sorted(archive for archive in split.archives() if not archive.is_downloaded)
        lines = [f"  {archive.url} ({archive.size / 1e6:,.0f} MB)" for archive in missing]
        advice = f"Run the command again to resume, or put these in {split.manual_dir}:"
        raise UserError("\n".join([causes, advice, *lines]))
    notice(f"{causes}\nGoing on with the publisher's archives, however slowly.")
    return _download(split, folder, hub=None)


def _pairs_on_hub(url: str, split: "Split") -> Iterator[Pair]:
    """Download the split's Parquet files, verify the Hub's checksums, and yield the pairs."""
    folder = cache.cache_root() / "downloads" / split.data_set.replace("_translate", "")
    (listing := folder / f"{split.name}.json").unlink(missing_ok=True)
    downloads.fetch(url, listing, None)
    try:
        files = {PurePosixPath(file["path"]).name: file for file in read_json(listing)}
        count = max(1, sum(name.startswith(f"{split.name}-") for name in files))
        names = [f"{split.name}-{number:05}-of-{count:05}.parquet" for number in range(count)]
        checksums = {name: files[name].get("lfs", {}).get("oid") for name in names}
    except (UserError, AttributeError, KeyError, TypeError) as error:
        raise DownloadError(f"{url} does not list all the files of {split.name}.") from error
    files_url = url.replace("/api/datasets/", "/datasets/").replace("/tree/", "/resolve/")
    for name, checksum in checksums.items():
        file = downloads.fetch(f"{files_url}/{name}", folder / name, checksum)
        yield from _read((file,), split.languages)


def _read(files: tuple[Path, ...], languages: Pair) -> Iterator[Pair]:
    return (pair for block in formats.blocks(files, ReadOptions(languages)) for pair in block)


def _write(pairs: Iterator[Pair], folder: Path, languages: Pair) -> None:
    count = 0
    with (
        (folder / f"text.{languages[0]}").open("wb") as sources,
        (folder / f"text.{languages[1]}").open("wb") as targets,
        progress("Reading pairs", total=None) as show,
    ):
        while block := list(islice(pairs, 4096)):
            for file, lines in zip((sources, targets), zip(*block, strict=True), strict=True):
                file.write(("\n".join(map(normalize, lines)) + "\n").encode())
            show(count := count + len(block))


def _split(corpus: str, languages: Pair) -> "Split":
    with needs_extra("wmt", corpus):
        from t2t.data.datasets.tfds_builder import Split
    return Split(*_parse(corpus, languages), languages)


def _parse(corpus: str, languages: Pair) -> tuple[str, str]:
    """Split a TFDS name into data set and split, such as `wmt14_translate/de-en` and `train`."""
    match = re.fullmatch(r"tfds:(.+?):([A-Za-z].*)", full_name(corpus, languages))
    if not match:
        raise UserError(f"{corpus} should be tfds:NAME:SPLIT: tfds:wmt14_translate/de-en:train.")
    return match[1], match[2]


def _entry(corpus: str, languages: Pair) -> str:
    """Return the cache key of the corpus's text files.

    Keys must not change, or the folders that `t2t prepare --output` wrote would no longer be used.
    """
    name, pair = full_name(corpus, languages), _parse(corpus, languages)[0].partition("/")[2]
    if (short := short_name(name)) and not names_other_languages(name, languages):
        return f"text/{short.replace(':', f'-{pair}-')}"
    return f"{_shuffled_entry(corpus, languages)}-ordered"


def _shuffled_entry(corpus: str, languages: Pair) -> str:
    """Return the cache key of the corpus's text in TFDS's shuffled order.

    If the cache has that text, the corpus need not be downloaded.
    """
    return f"text/tfds-{fingerprint(_parse(corpus, languages), sorted(languages))}"

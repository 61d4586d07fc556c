"""The child process of `tfds.py`: runs a TFDS builder, and writes one split as two text files."""

import contextlib
import gzip
import json
import re
import shutil
import sys
import threading
from collections.abc import Iterator
from functools import partialmethod
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import tensorflow_datasets as tfds
from tensorflow_datasets.core.download import checksums, downloader
from tensorflow_datasets.core.utils import gcs_utils
from tensorflow_datasets.translate import wmt

from t2t.data.datasets.downloads import fetch
from t2t.data.text import normalise
from t2t.errors import UserError
from t2t.system.cache import cache_lock
from t2t.system.console import progress
from t2t.system.files import fingerprint

_BATCH = 4096
_read_whole = wmt._parse_parallel_sentences
_their_download = downloader._Downloader._sync_download
_one_download = threading.Lock()


def main(splits: list[list[str]], languages: list[str], data_dir: str, folder: str | None) -> None:
    """Check every name and split. Given a `folder`, build the first and write it there."""
    gcs_utils._is_gcs_disabled = True  # Or it asks Google Cloud Storage about the data set.
    wmt._parse_parallel_sentences = read_line_by_line
    if not sys.stderr.isatty():
        tfds.disable_progress_bar()
    builders = [_builder(name, split, Path(data_dir), languages) for name, split in splits]
    if folder:
        _export(builders[0], splits[0][1], Path(data_dir), Path(folder), languages)


def read_line_by_line(one: str, other: str) -> Iterator[tuple[str, dict[str, str]]]:
    """Yield what TFDS's reader of WMT would, without holding 8 GB of French text in memory."""
    if one.endswith((".sgm", ".txt")) or "*" in one:
        yield from _read_whole(one, other)
        return

    def lines(path: str) -> Iterator[str]:
        line = b"\n"
        with gzip.open(path) if path.endswith(".gz") else Path(path).open("rb") as file:
            for line in file:
                yield line.removesuffix(b"\n").decode()
        if line.endswith(b"\n"):
            yield ""

    languages = [path.removesuffix(".gz").rpartition(".")[2] for path in (one, other)]
    with progress(f"Reading {Path(one).name}, line", total=None) as show:
        for number, pair in enumerate(zip(lines(one), lines(other), strict=True)):
            yield f"0/{number}", dict(zip(languages, pair, strict=True))
            if number % _BATCH == 0:
                show(number)


def _export(builder: Any, split: str, data_dir: Path, folder: Path, languages: list[str]) -> None:
    with cache_lock(data_dir):
        for unfinished in Path(builder.data_dir).parent.glob("incomplete.*"):
            shutil.rmtree(unfinished)  # What a killed build left.
        downloader._Downloader._sync_download = partialmethod(_download, builder, data_dir)
        try:
            builder.download_and_prepare()
        except Exception as error:  # Those of requests, TensorFlow, tarfile and TFDS itself.
            advice = _manual_download(builder, data_dir / "downloads" / "manual")
            raise UserError(
                f"TFDS could not build {builder.info.full_name}: {error}\n{advice}"
            ) from error

    with contextlib.ExitStack() as stack:
        files = {key: stack.enter_context((folder / f"text.{key}").open("wb")) for key in languages}
        pairs = builder.as_dataset(split=split)
        show = stack.enter_context(progress("Writing pairs", int(pairs.cardinality())))
        for number, batch in enumerate(pairs.batch(_BATCH).as_numpy_iterator()):
            show(number * _BATCH)
            for key, file in files.items():
                file.writelines(f"{normalise(text.decode())}\n".encode() for text in batch[key])


def _download(
    theirs: Any, builder: Any, data_dir: Path, url: str, folder: Any, verify: bool = True
) -> Any:
    """Replaces TFDS's downloader, which neither times out nor resumes.

    It takes one file at a time.
    """
    if not url.startswith("http") or urlsplit(url).netloc == "drive.google.com":
        return _their_download(theirs, url, folder, verify)
    known = (builder.url_infos or {}).get(url) or checksums.get_all_url_infos().get(url)
    name = (known and known.filename) or Path(urlsplit(url).path).name or "download"
    with _one_download:
        path = data_dir / "downloads" / "unfinished" / fingerprint(url)
        path = fetch(url, path, known and known.checksum).replace(Path(folder) / name)
    return downloader.DownloadResult(folder / name, checksums.compute_url_info(path))


def _builder(name: str, split: str, data_dir: Path, languages: list[str]) -> Any:
    """The builder, once all that can be checked without a download has been."""
    dataset, _, configuration = name.partition("/")
    if dataset not in tfds.list_builders(with_community_datasets=False):
        raise UserError(
            f"TFDS has no data set {dataset}. WMT14 is wmt14_translate/de-en or /fr-en."
        )
    kind = tfds.builder_cls(dataset)
    if configuration and configuration not in kind.builder_configs:
        raise UserError(
            f"TFDS has no {name}. {dataset} has {', '.join(kind.builder_configs)}.\n"
            "Each serves both directions: data.source_lang and data.target_lang pick the sides."
        )
    builder = kind(config=configuration or None, data_dir=data_dir)
    if not set(languages) <= set(builder.info.features):
        raise UserError(
            f"{name} has {' and '.join(builder.info.features)}, but data.source_lang and "
            f"data.target_lang are {' and '.join(languages)}."
        )
    if isinstance(builder, wmt.WmtTranslate) and re.split(r"\W", split)[0] not in builder.subsets:
        raise UserError(f"{name} has no split {split}. It has {', '.join(builder.subsets)}.")
    return builder


def _archives(builder: Any) -> list[str]:
    """The addresses of all that a WMT builder downloads."""
    language = builder.builder_config.language_pair[0]
    subsets = [wmt.DATASET_MAP[subset] for split in builder.subsets.values() for subset in split]
    return sorted({url for subset in subsets for url in subset.get_url(language)})


def _manual_download(builder: Any, folder: Path) -> str:
    if not isinstance(builder, wmt.WmtTranslate):
        return f"Run again. Archives that you download by hand go in {folder}."
    known = checksums.get_all_url_infos()
    lines = [
        f"  {url}" + (f" ({known[url].size})" if url in known else "") for url in _archives(builder)
    ]
    return "\n".join(
        [f"Finished downloads are kept. If one keeps failing, put it in {folder}:", *lines]
    )


if __name__ == "__main__":
    job, complaint = sys.argv[1:]
    try:
        main(*json.loads(job))
    except UserError as error:
        Path(complaint).write_text(str(error), "utf-8")
        sys.exit(2)

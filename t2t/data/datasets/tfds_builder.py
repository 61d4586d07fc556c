"""Reading a TFDS split without TensorFlow, from its builder or from a prepared data set.

A builder has one hook that says what to download, and one that yields the pairs in their published
order. We call both directly, because `download_and_prepare` needs TensorFlow, shuffles even the
test set, and takes many times as long.
"""

import contextlib
import importlib.util
import logging
import re
import shutil
import sys
from collections.abc import Iterator
from fnmatch import fnmatch
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import google_crc32c
import tensorflow_datasets as tfds
import tree
from etils.epath.backend import os_backend
from tensorflow_datasets.core import constants, hashing
from tensorflow_datasets.core.download import checksums, extractor, resource
from tensorflow_datasets.core.utils import gcs_utils
from tensorflow_datasets.proto.tf_example_generated_pb2 import Example
from tensorflow_datasets.translate import wmt  # Without TensorFlow, only this import finds WMT.
from xopen import xopen

from t2t.data.datasets import downloads
from t2t.data.text import Pair
from t2t.errors import UserError
from t2t.runtime import process
from t2t.runtime.cache import cache_root
from t2t.runtime.console import notice, notice_once
from t2t.runtime.files import fingerprint, remove_tree, sha256

_INSTALL_TENSORFLOW = "Install it beside t2t: pip install tensorflow-cpu (on ARM, tensorflow)."
_unzipped = partial(xopen, threads=0)
_read_whole_files = wmt._parse_parallel_sentences


class Archive(NamedTuple):
    url: str
    size: int
    is_downloaded: bool


class Split:
    """A split of a TFDS data set. For a prepared data set, `name` may be a slice: `train[:10%]`."""

    def __init__(self, data_set: str, name: str, languages: Pair) -> None:
        self.data_set, self.name, self.languages = data_set, name, languages
        self.corpus = f"tfds:{data_set}:{name}"
        self.manual_dir = cache_root() / "tfds" / "downloads" / "manual"
        with _using_tfds(self.corpus):
            self.builder = _builder_of(data_set, languages)
            self.is_prepared: bool = self.builder.is_prepared()
            shards = self.builder.info.splits[name].file_instructions if self.is_prepared else []
            if missing := [x.filename for x in shards if not tfds.core.Path(x.filename).exists()]:
                raise UserError(f"The prepared {self.corpus} lacks the file {missing[0]}.")
        self._is_wmt = isinstance(self.builder, wmt.WmtTranslate)

    def archives(self) -> set[Archive]:
        """List the split's archives by a dry run, which fails if the split cannot be built."""
        manager = _DownloadManager(self, folder=None)
        with _using_tfds(self.corpus):
            try:
                next(self._examples(manager), None)
            except (ImportError, UserError):
                raise
            except Exception as error:  # A dry run has no files, so the builder soon fails.
                if str(manager.manual_dir) in str(error):
                    how = "" if self._is_wmt else self.builder.MANUAL_DOWNLOAD_INSTRUCTIONS
                    message = f"{self.corpus} needs a manual download. {error}\n{how or ''}"
                    raise UserError(message.strip()) from error
        return manager.archives

    def generated_pairs(self, folder: Path, least_speed: float) -> Iterator[Pair]:
        """Download the archives, unpack them temporarily in `folder`, and yield their pairs."""
        notice(f"Building {self.corpus} with TensorFlow Datasets. This happens once.")
        manager = _DownloadManager(self, folder / "unpacked", least_speed)
        source, target = self.languages
        with _using_tfds(self.corpus), contextlib.ExitStack() as cleanup:
            cleanup.callback(remove_tree, folder / "unpacked")
            for _, example in self._examples(manager):
                yield _as_text(example[source]), _as_text(example[target])

    def prepared_pairs(self) -> Iterator[Pair]:
        """Yield the pairs of a data set that TFDS has prepared, in its shuffled order."""
        notice(f"Reading {self.corpus} from {self.builder.data_dir}. This happens once.")
        with _using_tfds(self.corpus):
            for record in _records(self.builder, self.name):
                features = Example.FromString(record).features.feature
                source, target = (features[key].bytes_list.value[0] for key in self.languages)
                yield source.decode(), target.decode()

    def unshuffled(self, pairs: Iterator[Pair]) -> Iterator[Pair]:
        """Undo TFDS's shuffle for a WMT test set, so that translations match its published files.

        TFDS sorts examples by a hash of their keys, and a test example's key holds its line number.
        """
        subsets = self.builder.subsets.get(self.name, []) if self._is_wmt else []
        if self.name == "train" or len(subsets) != 1:
            return pairs
        shuffled, hasher = list(pairs), hashing.Hasher(self.name)
        lines = sorted(range(len(shuffled)), key=lambda n: hasher.hash_key(f"{subsets[0]}/0/{n}"))
        return (pair for _, pair in sorted(zip(lines, shuffled, strict=True)))

    def _examples(self, manager: "_DownloadManager") -> Iterator[Any]:
        """Return the TFDS builder's iterator of (key, example) for this split."""
        builder = self.builder
        if self._is_wmt:  # WMT's own builder would download every split and language.
            parts, pair = self._pick(builder.subsets), builder.builder_config.language_pair
            paths = (path for name in parts for path in wmt.DATASET_MAP[name].get_path(pair[0]))
            # Also unpack Perl scripts, because one of them defines which pairs are in CzEng 1.7.
            manager.members = [*paths, "*.pl"]
            config = wmt.WmtConfig(language_pair=pair, subsets={self.name: parts}, version="0.0.1")
            builder = wmt.WmtTranslate(config=config, data_dir=manager.manual_dir)
        found = builder._split_generators(manager)
        if not isinstance(found, dict):
            found = {each.name: builder._generate_examples(**each.gen_kwargs) for each in found}
        return self._pick(found)

    def _pick(self, by_split: dict[str, Any]) -> Any:
        if self.name not in by_split:
            raise UserError(
                f"{self.data_set} has no split {self.name}. It has {', '.join(by_split)}.\n"
                "A slice of a split needs the data set to be prepared in TFDS_DATA_DIR."
            )
        return by_split[self.name]


class _DownloadManager:
    """Replaces TFDS's download manager, which neither times out nor resumes, and needs TensorFlow.

    It unpacks the files that match `members` in `folder`. Without a folder it makes a dry run,
    which only lists the downloads in `archives`.
    """

    def __init__(self, split: Split, folder: Path | None, least_speed: float = 0) -> None:
        self._folder, self._least_speed = folder, least_speed
        self._known = checksums.get_all_url_infos() | (split.builder.url_infos or {})
        self.manual_dir, self.members = split.manual_dir, ["*"]
        self.archives: set[Archive] = set()

    def download(self, urls: Any) -> Any:
        """Download one file at a time, because statmt.org rejects parallel requests."""
        return tree.map_structure(self._download, urls)

    def extract(self, paths: Any) -> Any:
        return tree.map_structure(self._extract, paths)

    def download_and_extract(self, urls: Any) -> Any:
        return self.extract(self.download(urls))

    def iter_archive(self, path: Path) -> Iterator[tuple[str, Any]]:
        # Pass TFDS an open file, because it would open a path with TensorFlow. Gzip is decompressed
        # with xopen, which is faster than tarfile.
        method = resource.guess_extract_method(str(path))
        opener: Any = _unzipped if method == resource.ExtractMethod.TAR_GZ else open
        with opener(path, "rb") as file:
            yield from extractor.iter_archive(file, method)

    def _download(self, wanted: Any) -> Path:
        url = wanted.url if isinstance(wanted, resource.Resource) else wanted
        known = self._known.get(url) or checksums.UrlInfo(0, None, None)
        name = known.filename or Path(url).name
        path = self.manual_dir.with_name(fingerprint(url)) / name  # Archives may share a name.
        by_hand = self.manual_dir / name
        is_by_hand = by_hand.is_file() and known.checksum in (sha256(by_hand), None)
        if by_hand.is_file() and not is_by_hand:
            notice_once(f"{by_hand} does not have the checksum of {url}, so it is not used.")
        if not self._folder:
            self.archives.add(Archive(url, int(known.size), is_by_hand or path.exists()))
            return self.manual_dir.with_name("dry-run") / name
        if is_by_hand:
            return by_hand
        return downloads.fetch(url, path, known.checksum, least_speed=self._least_speed)

    def _extract(self, archive: Path) -> Path:
        method = resource.guess_extract_method(str(archive))
        if not self._folder or method == resource.ExtractMethod.NO_EXTRACT:
            return archive
        # Keep the archive's name, from which the WMT builders tell its format and languages.
        unpacked = self._folder / fingerprint(str(archive)) / Path(archive).name
        for name, member in () if unpacked.exists() else self.iter_archive(archive):
            if not name or any(fnmatch(name, pattern) for pattern in self.members):
                (unpacked / name).parent.mkdir(parents=True, exist_ok=True)
                with (unpacked / name).open("wb") as file:
                    shutil.copyfileobj(member, file, 2**20)
        return unpacked


def _builder_of(data_set: str, languages: Pair) -> Any:
    """Return TFDS's builder for `name/configuration:version`. Fail if it lacks a language."""
    name, configuration, version = re.findall(r"^([^/:]*)/?([^:]*):?(.*)", data_set)[0]
    has_tensorflow = importlib.util.find_spec("tensorflow")
    if has_tensorflow and not name.startswith("wmt") and "tensorflow" not in sys.modules:
        # Other builders may import TensorFlow, which would take the GPUs' memory from JAX.
        importlib.import_module("tensorflow").config.set_visible_devices([], "GPU")
    try:
        kind = tfds.builder_cls(name)
    except tfds.core.DatasetNotFoundError:
        hint = "" if has_tensorflow else f"\nSome others need TensorFlow. {_INSTALL_TENSORFLOW}"
        raise UserError(f"TFDS finds no data set {name}. WMT14 is wmt14_translate.{hint}") from None
    if configuration not in ("", *kind.builder_configs):
        raise UserError(
            f"TFDS has no {data_set}. {name} has {', '.join(kind.builder_configs)}.\n"
            "Each serves both directions: data.source_lang and data.target_lang pick the sides."
        )
    folder = tfds.core.Path(constants.get_default_data_dir()).expanduser()
    builder = kind(config=configuration or None, version=version or None, data_dir=folder)
    texts = [key for key, x in builder.info.features.items() if isinstance(x, tfds.features.Text)]
    if not set(languages) <= set(texts):
        raise UserError(
            f"{data_set} has text in {' and '.join(texts) or 'no feature'}, but data.source_lang "
            f"and data.target_lang are {' and '.join(languages)}."
        )
    return builder


def _records(builder: Any, split: str) -> Iterator[bytes]:
    """Yield a prepared split's raw records. TFRecord is parsed here to avoid TensorFlow."""
    if builder.info.file_format in tfds.core.FileFormat.with_random_access():
        raw = tfds.decode.DeserializeMethod.RAW_BYTES
        source = builder.as_data_source(split, deserialize_method=raw)
        for first in range(0, len(source), 2**14):
            yield from source.__getitems__(range(len(source))[first : first + 2**14])
        return
    for shard in builder.info.splits[split].file_instructions:
        with tfds.core.Path(shard.filename).open("rb") as file:
            for number in range(shard.skip + shard.take):
                header = file.read(12)  # The record's length, and the length's checksum.
                is_sound = header[8:] == _checksum(header[:8])
                record = file.read(int.from_bytes(header[:8], "little") if is_sound else 0)
                if not is_sound or file.read(4) != _checksum(record):
                    raise UserError(f"{shard.filename} is damaged at record {number + 1:,}.")
                if number >= shard.skip:
                    yield record


def _checksum(data: bytes) -> bytes:
    """The masked CRC-32C of the TFRecord format."""
    crc = google_crc32c.value(data)
    return (((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32).to_bytes(4, "little")


@contextlib.contextmanager
def _using_tfds(corpus: str) -> Iterator[None]:
    """Keep TFDS quiet and away from Google's servers, patch its readers, and explain errors."""
    process.keep_from_tensorflow()
    try:
        with (
            contextlib.redirect_stdout(sys.stderr),
            patch.object(logging.getLogger("absl"), "disabled", True),
            patch.object(gcs_utils, "_is_gcs_disabled", True),
            patch.object(wmt, "_parse_parallel_sentences", _read_line_by_line),
            patch.object(os_backend, "open", _open),
        ):
            yield
    except (UserError, OSError):
        raise
    except Exception as error:  # Builders and archives fail with every kind of exception.
        if isinstance(error, ImportError) and error.name == "tensorflow":
            raise UserError(f"{corpus} needs TensorFlow.\n{_INSTALL_TENSORFLOW}") from error
        raise UserError(f"TFDS cannot read {corpus}: {error}") from error


def _open(path: str, mode: str, opener: Any = open) -> Any:
    """Open a file so that only LF ends a line. Corpora have CR inside their sentences."""
    return opener(path, mode, **({} if "b" in mode else {"encoding": "utf-8", "newline": "\n"}))


def _read_line_by_line(one: str, other: str) -> Iterator[tuple[str, dict[str, str]]]:
    """Stream WMT's parallel files in place of TFDS's reader, which loads all 8 GB of French."""
    if one.endswith((".sgm", ".txt")):
        yield from _read_whole_files(one, other)
        return
    first, second = (path.removesuffix(".gz").rpartition(".")[2] for path in (one, other))
    with _open(one, "rt", _unzipped) as file, _open(other, "rt", _unzipped) as other_file:
        for number, (a, b) in enumerate(zip_longest(file, other_file, fillvalue="")):
            yield f"0/{number}", {first: a.removesuffix("\n"), second: b.removesuffix("\n")}


def _as_text(value: str | bytes) -> str:
    return value.decode() if isinstance(value, bytes) else value

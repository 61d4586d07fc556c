"""From a corpus as the config names it to pairs of text files."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from t2t.cache import data_root
from t2t.config import SPLITS, Corpus, DataConfig, FilePair
from t2t.data import multi30k, synthetic, tfds
from t2t.data.text import Block, Pair, read_aligned, read_blocks
from t2t.errors import UserError
from t2t.files import fingerprint, is_cloud, sha256


@dataclass(frozen=True)
class Part:
    source: Path
    target: Path
    weight: int = 1

    def __iter__(self) -> Iterator[Pair]:
        return read_aligned(self.source, self.target)

    def blocks(self) -> Iterator[Block]:
        return read_blocks(self.source, self.target)


def locate(corpus: Corpus, data: DataConfig) -> list[Part]:
    """The corpus's files, after downloading or generating them if need be."""
    return [_local(name, data) or _fetch(str(name), data) for name in _names(corpus)]


def local_parts(corpus: Corpus, data: DataConfig) -> list[Part]:
    """The parts that need no fetching. Fails if a part can be neither found nor fetched."""
    return [part for name in _names(corpus) if (part := _local(name, data))]


def must_fetch(corpus: Corpus, data: DataConfig) -> bool:
    return len(local_parts(corpus, data)) < len(_names(corpus))


def tfds_names(corpus: Corpus) -> list[str]:
    return [str(name) for name in _names(corpus) if str(name).startswith("tfds:")]


def check(parts: list[Part]) -> None:
    """Read to the end, to fail now on files that are misaligned, not UTF-8, or empty."""
    if parts and not sum(all(pair) for part in parts for pair in part):
        raise empty(parts)


def read(parts: list[Part]) -> list[Pair]:
    """All of a validation or test corpus."""
    pairs = [pair for part in parts for pair in part]
    if not any(map(all, pairs)):
        raise empty(parts)
    return pairs


def empty(parts: list[Part]) -> UserError:
    files = ", ".join(f"{part.source} and {part.target}" for part in parts)
    return UserError(f"The corpus in {files} is empty: no line has text on both sides.")


def digest(parts: list[Part]) -> str:
    """Names the content, wherever it lies."""
    return fingerprint([(sha256(part.source), sha256(part.target), part.weight) for part in parts])


def is_synthetic(corpus: Corpus | None) -> bool:
    return corpus is not None and any(str(name).startswith("synthetic:") for name in _names(corpus))


def absolute(data: DataConfig) -> DataConfig:
    """The same corpora from any working directory. Named data sets keep their names."""

    def pin(corpus: Any) -> Any:
        if isinstance(corpus, tuple):
            return tuple(map(pin, corpus))
        if corpus is None or corpus in multi30k.NAMES or not (part := _local(corpus, data)):
            return corpus
        if isinstance(corpus, FilePair):
            return FilePair(source=str(part.source), target=str(part.target), weight=part.weight)
        return str(part.source).removesuffix(f".{data.source_lang}")

    return data.model_copy(update={split: pin(getattr(data, split)) for split in SPLITS})


def _names(corpus: Corpus) -> tuple[str | FilePair, ...]:
    return corpus if isinstance(corpus, tuple) else (corpus,)


def _local(name: str | FilePair, data: DataConfig) -> Part | None:
    if isinstance(name, FilePair):
        files, weight = [name.source, name.target], name.weight
    elif name.startswith(("tfds:", "synthetic:")):
        return None
    elif data.source_lang == data.target_lang:
        raise UserError(
            f"Both sides of {name} would be {name}.{data.source_lang}.\n"
            "Give data.source_lang and data.target_lang different values, or name the two files."
        )
    else:
        files, weight = [f"{name}.{data.source_lang}", f"{name}.{data.target_lang}"], 1

    roots = [root for root in (data_root(), Path()) if root and not is_cloud(root)]
    places = [[(root / Path(file).expanduser()).absolute() for file in files] for root in roots]
    for source, target in places:
        if source.is_file() and target.is_file():
            return Part(source, target, weight)
    if name in multi30k.NAMES:
        return None
    missing = dict.fromkeys(str(path) for place in places for path in place if not path.is_file())
    raise UserError(
        f"A file of the corpus is missing. Looked for {', '.join(missing)}.\n"
        "A corpus is the prefix of two files (corpus/train for corpus/train.en and "
        "corpus/train.de), or {source: FILE, target: FILE}."
    )


def _fetch(name: str, data: DataConfig) -> Part:
    languages = data.source_lang, data.target_lang
    if name.startswith("tfds:"):
        return Part(*tfds.fetch(name, languages))
    if name.startswith("synthetic:"):
        return Part(*synthetic.fetch(name, languages))
    return Part(*multi30k.fetch(name, languages))

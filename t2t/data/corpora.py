"""Resolving the name of a corpus, from a config or a command, to the files that hold it.

A name is a path, two paths, or a published data set. `locate` turns it into `CorpusFile`s, which a
run records, so that resuming does not depend on the rules by which the files were found.
"""

import contextlib
import glob
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePath
from typing import Any

from t2t.config import SPLITS, Corpus, DataConfig, FilePair, Files, held_out
from t2t.config.data import PREFIXES, names_other_languages
from t2t.data import discovery, formats, language_id
from t2t.data.datasets import synthetic, tfds
from t2t.data.file_names import language_of, pattern_and_languages
from t2t.data.formats import Ambiguous, Block, CorpusFormat, OtherContent, ReadOptions
from t2t.data.text import Pair
from t2t.errors import UserError
from t2t.runtime.cache import search_roots
from t2t.runtime.console import notice_once
from t2t.runtime.files import fingerprint, is_cloud, sha256
from t2t.runtime.files import locate as locate_file
from t2t.tasks.datasets import PUBLISHED
from t2t.tasks.registry import task_of
from t2t.text.languages import closeness, code

Name = str | FilePair | Files
"""One entry of a corpus in a config: a path or a data set, two files, or a path with options."""
_BY_PREFIX = {"synthetic:": synthetic} | dict.fromkeys(PREFIXES, tfds)


@dataclass(frozen=True)
class CorpusFile:
    """A file or file pair of a corpus, with its reading options. Iterating gives its pairs.

    `files` holds one file with both sources and targets, or a source file and a target file, or a
    folder of media.
    """

    files: tuple[Path, ...]
    options: ReadOptions
    weight: float = 1
    is_from_tfds: bool = False

    def __iter__(self) -> Iterator[Pair]:
        return (pair for block in self.blocks() for pair in block)

    def __str__(self) -> str:
        return " and ".join(map(str, self.files))

    def blocks(self) -> Iterator[Block]:
        return formats.blocks(self.files, self.options)


def locate(corpus: Corpus, options: ReadOptions) -> list[CorpusFile]:
    """Return the corpus's files, after downloading or generating any that need it."""
    return [
        part
        for name in names_in(corpus)
        for part in local_parts(name, options) or [_fetch(name, options)]
    ]


def local_parts(corpus: Corpus, options: ReadOptions) -> list[CorpusFile]:
    """Return the corpus's local files. Fail if one is missing or in the wrong language."""
    for name in names_in(corpus):
        _refuse_swapped_names(name, options.languages)
    parts = [part for name in names_in(corpus) for part in _find_local(name, options)[1]]
    for part in parts:
        check_languages(part)
    return parts


def must_fetch(corpus: Corpus, options: ReadOptions) -> bool:
    """Whether any of the corpus is a data set that has to be downloaded or generated."""
    return not all(_find_local(name, options)[1] for name in names_in(corpus))


def check_fetchable(corpora: Iterable[Corpus], languages: Pair) -> None:
    """Before any download, refuse unknown TFDS data sets, wrong languages or too small a disk."""
    tfds.check(dict.fromkeys(name for each in corpora for name in names_in_tfds(each)), languages)


def check_languages(part: CorpusFile, pairs: list[Pair] | None = None) -> None:
    """Refuse a file in the wrong language, judged from `pairs` or else the file's first pairs."""
    options = part.options
    if options.check_languages and options.format.is_text:
        sample = pairs or formats.sample(part.files, options)
        language_id.check_sample(sample, options.languages, part)


def check_readable(parts: list[CorpusFile]) -> None:
    """Read all the files once, to fail early if they are misaligned, undecodable or empty."""
    if parts and not sum(all(pair) for part in parts for pair in part):
        raise empty_error(parts)


def read(parts: list[CorpusFile]) -> list[Pair]:
    """Read all the pairs of a validation or test corpus."""
    pairs = [pair for part in parts for pair in part]
    if not any(map(all, pairs)):
        raise empty_error(parts)
    return pairs


def digest(parts: list[CorpusFile]) -> str:
    """Return a hash of the files' content and of the options with which they are read.

    Saved runs record these hashes, so the way they are computed must never change.
    """

    def facts(part: CorpusFile) -> list[object]:
        options, weight = part.options, part.weight
        if options.format.names_files:
            return [fingerprint(options.format.identities(part)), weight]
        how = [*options.wanted, options.places, options.delimiter] if len(part.files) == 1 else []
        how += [options.encoding] if options.encoding else []
        return [*map(sha256, part.files), int(weight) if weight % 1 == 0 else weight, *how]

    return fingerprint(list(map(facts, parts)))


def empty_error(parts: list[CorpusFile]) -> UserError:
    files = ", ".join(map(str, parts))
    return UserError(f"The corpus in {files} is empty: no line has text on both sides.")


def read_options(data: DataConfig, split: str = "train") -> ReadOptions:
    """Return the config's options for reading a split. Per-file options are added later."""
    return ReadOptions(
        data.languages, format=format_of(data), split=split, check_languages=data.check_languages
    )


def format_of(data: DataConfig) -> CorpusFormat:
    """Return the corpus format of the config's task, which says if it has text, trees or media."""
    return task_of(data).format_of(data)


def two_files(source: Path, target: Path, encoding: str | None = None) -> CorpusFile:
    """Return a corpus of two files that are aligned by line, whose languages are not checked."""
    return CorpusFile((source, target), ReadOptions(("source", "target"), encoding=encoding))


def read_aligned(paths: Sequence[Path], encoding: str | None) -> list[list[str]]:
    """Return each file's lines. The files must be equally long, except for final blank lines."""
    first, *others = paths
    if others[1:] and first.exists() and not (first.is_file() or first.is_dir()):
        raise UserError(
            f"{first} is a pipe, and would have to be read for each of the other files."
        )
    pairs = [list(two_files(first, other, encoding)) for other in others]
    columns = [
        [left for left, _ in max(pairs, key=len)],
        *([b for _, b in file_pairs] for file_pairs in pairs),
    ]
    return [column + [""] * (len(columns[0]) - len(column)) for column in columns]


def names_in(corpus: Corpus) -> tuple[Name, ...]:
    """Return a config's corpus as a tuple of entries, even if it is a single entry."""
    return corpus if isinstance(corpus, tuple) else (corpus,)


def path_of(name: Name) -> str:
    """Return the path or data set name of a corpus entry, or "" if the entry is a `FilePair`."""
    return name if isinstance(name, str) else name.path if isinstance(name, Files) else ""


def names_in_tfds(corpus: Corpus) -> list[str]:
    """Return the corpus's entries that name a data set of TensorFlow Datasets (TFDS)."""
    return [path for path in map(path_of, names_in(corpus)) if path.startswith(PREFIXES)]


def is_synthetic(corpus: Corpus | None) -> bool:
    return any(path_of(name).startswith("synthetic:") for name in names_in(corpus or ()))


def names_with_split(corpus: Corpus, split: str, options: ReadOptions) -> tuple[Name, ...]:
    """Return the training corpus's folders, globs and archives that also contain `split`."""
    names = []
    for name in names_in(corpus):
        located, parts = _find_local(name, options)
        if parts and options.format.is_text and not isinstance(located, FilePair):
            splits = discovery.splits_in(path_of(located), parts[0].options)
            if split in splits and splits & {"train", None}:
                names.append(
                    name if isinstance(name, str) else name.model_copy(update={"weight": 1})
                )
    return tuple(names)


def with_absolute_paths(data: DataConfig, split: str) -> Corpus | dict[str, Corpus] | None:
    """Return the config's corpora for `split` with absolute paths. Data set names are kept."""

    def resolve(corpus: Any) -> Any:
        if isinstance(corpus, dict):
            return {name: resolve(each) for name, each in corpus.items()}
        if isinstance(corpus, tuple):
            return tuple(map(resolve, corpus))
        if corpus is None or held_out(corpus) is not None or corpus in PUBLISHED:
            return corpus
        *others, last = (read_options(data.in_direction(p), split) for p in data.language_pairs)
        for options in others:
            # The corpus may lack this language pair, so after an error the next pair is tried.
            with contextlib.suppress(UserError):
                return _find_local(corpus, options)[0]
        return _find_local(corpus, last)[0]

    return resolve(getattr(data, split))


def data_by_pair(
    data: DataConfig, recorded: Mapping[str, Sequence[CorpusFile]] | None = None
) -> dict[Pair, DataConfig]:
    """Map each language pair to a copy of `data` that has only the corpora in those languages.

    `recorded` has the files that a run already found for its corpora, by keys such as "valid.news".
    """
    pairs = data.language_pairs
    if len(pairs) == 1:
        return {pairs[0]: data.in_direction(pairs[0])}
    corpora_of: dict[Pair, dict[str, object]] = {pair: {} for pair in pairs}
    for split in SPLITS:
        by_name = {
            name: {part.options.languages: corpus for part in parts}
            if (parts := (recorded or {}).get(f"{split}.{name}" if name else split))
            else _corpus_by_pair(corpus, data, split)
            for name, corpus in data.corpora(split).items()
        }
        for pair in pairs:
            held = {name: found[pair] for name, found in by_name.items() if pair in found}
            if split == "train" and not held:
                raise UserError(
                    f"No corpus of data.train has {' and '.join(pair)}.\n"
                    "Add one, or leave that direction out."
                )
            corpora_of[pair][split] = held.get("", held or None)
    return {pair: data.in_direction(pair).model_copy(update=corpora_of[pair]) for pair in pairs}


def _find_local(name: Name, options: ReadOptions) -> tuple[Name, list[CorpusFile]]:
    """Return a corpus entry with absolute paths, and its files ([] for a data set to fetch)."""
    path, weight = path_of(name), getattr(name, "weight", 1)
    options = replace(options, encoding=getattr(name, "encoding", None))
    if isinstance(name, Files):
        options = replace(options, columns=name.columns, delimiter=name.delimiter)
    if path.startswith(tuple(_BY_PREFIX)) and options.format.is_text:
        return name, []
    paths = (name.source, name.target) if isinstance(name, FilePair) else (path,)
    if any(is_cloud(locate_file(each)) for each in paths):
        raise UserError("A corpus must be on a disk. Copy it there from Cloud Storage.")
    for root in (roots := search_roots(*paths)):
        files = tuple(root / locate_file(each) for each in paths)
        if isinstance(name, FilePair):
            if all(file.is_file() for file in files):
                located = name.model_copy(update={"source": str(files[0]), "target": str(files[1])})
                return located, [CorpusFile(files, options, weight)]
        elif found := discovery.find(path, root, options):
            is_glob = glob.has_magic(path) and not files[0].exists()
            whole = str(Path(glob.escape(str(root))) / locate_file(path) if is_glob else files[0])
            parts = [CorpusFile(each, options, weight) for each in found]
            return whole if isinstance(name, str) else name.model_copy(
                update={"path": whole}
            ), parts
    if path in PUBLISHED:
        return name, []
    raise _missing_error(paths, roots, options)


def _missing_error(names: Sequence[str], roots: list[Path], options: ReadOptions) -> UserError:
    """Return the error for a corpus whose paths `names` are in none of the folders `roots`."""
    if len(names) == 1 and options.format.is_text:
        if len(set(options.wanted)) == 1:
            return UserError(
                f"Both sides of {names[0]} would be {names[0]}.{options.wanted[0]}.\nGive "
                "data.source_lang and data.target_lang different values, or name the two files."
            )
        names = [*names, *(f"{names[0]}.{side}" for side in options.wanted)]
    paths = (root / locate_file(name) for root in roots for name in names)
    missing = ", ".join(dict.fromkeys(str(path) for path in paths if not path.is_file()))
    if not options.format.is_text:
        return UserError(f"The corpus is missing. Looked for {missing}.")
    return OtherContent(
        f"A file of the corpus is missing. Looked for {missing}.\n"
        "A corpus is a file, a folder, a glob, the prefix of two files (corpus/train for "
        "corpus/train.en and corpus/train.de), or {source: FILE, target: FILE}."
    )


def _fetch(name: Name, options: ReadOptions) -> CorpusFile:
    """Download or generate a data set, unless it is in the cache."""
    path = path_of(name)
    origin = PUBLISHED.get(path) or _BY_PREFIX[path[: path.index(":") + 1]]
    files = origin.fetch(path, options.languages)
    return CorpusFile(files, options, getattr(name, "weight", 1), is_from_tfds=origin is tfds)


def _refuse_swapped_names(name: Name, languages: Pair) -> None:
    """Refuse a source and a target (files or columns) whose names say that they are swapped."""
    if isinstance(name, FilePair):
        given, keys = (name.source, name.target), "--source and --target (`source` and `target`"
        labels = _languages_of_files(name)
    elif isinstance(name, Files) and name.columns:
        given = labels = name.columns
        keys = "the two --columns (`columns`"
    else:
        return
    straight, crossed = (min(map(closeness, languages, x)) for x in (labels, labels[::-1]))
    if crossed > straight:
        raise UserError(
            f"{given[0]} would be read as {languages[0]} and {given[1]} as {languages[1]}, but "
            f"their names say the opposite.\nSwap {keys} in a config), or swap the languages."
        )


def _languages_of_files(files: FilePair) -> Pair:
    source, target = (language_of(PurePath(file)) or "" for file in (files.source, files.target))
    return source, target


def _corpus_by_pair(corpus: Corpus, data: DataConfig, split: str) -> dict[Pair, Corpus]:
    """Map each language pair to the entries of `corpus` that have text in those languages."""
    pairs = data.language_pairs
    if held_out(corpus) is not None:
        return dict.fromkeys(pairs, corpus)
    found: dict[Pair, tuple[Name, ...]] = {}
    for name in names_in(corpus):
        options = {pair: read_options(data.in_direction(pair), split) for pair in pairs}
        held = (
            _direction_of_files(name, pairs)
            if isinstance(name, FilePair)
            else _directions_of_corpus(name, options)
        )
        if len(held) < len(pairs):
            label = name.source if isinstance(name, FilePair) else path_of(name)
            notice_once(f"{label} is read for {', '.join(map('-'.join, held))} only.")
        for pair, part in held.items():
            found[pair] = (*found.get(pair, ()), part)
    return dict(found)


def _direction_of_files(files: FilePair, pairs: list[Pair]) -> dict[Pair, Name]:
    """Return {language pair: `files`} for the one of `pairs` that the files' names state.

    The source and target files are swapped if their names give the languages in reverse order.
    """
    named = _languages_of_files(files)
    swapped = files.model_copy(update={"source": files.target, "target": files.source})
    for pair in pairs:
        for order, oriented in (named, files), (named[::-1], swapped):
            if all(map(closeness, pair, order)):
                return {pair: oriented}
    raise UserError(
        f"The names of {files.source} and {files.target} do not end in the languages of any "
        "direction.\nWith several pairs of languages, name them like corpus.en and corpus.de."
    )


def _directions_of_corpus(name: Name, by_pair: dict[Pair, ReadOptions]) -> dict[Pair, Name]:
    """Return {language pair: `name`} for each language pair that the corpus `name` contains.

    The languages are told from the corpus's name, headers or markup.
    """
    path = path_of(name)
    pairs = [pair for pair in by_pair if not names_other_languages(path, pair)] or list(by_pair)
    samples: dict[Pair, tuple[Pair, ...]] = {}
    objections: list[UserError] = []
    is_unclear = False
    for pair in pairs:
        try:
            parts = local_parts(name, by_pair[pair])
            samples[pair] = tuple(formats.sample(parts[0].files, parts[0].options) if parts else ())
        except OtherContent as objection:
            objections.append(objection)
        except Ambiguous:
            is_unclear = True
    if len(objections) == len(pairs):
        raise objections[0]
    read = list(filter(None, samples.values()))
    if len(set(read)) == len(read) and not is_unclear:
        return dict.fromkeys(samples, name)
    named = {pair: pattern_and_languages(PurePath(PurePath(path).name), pair)[1] for pair in pairs}
    fitting = [pair for pair, codes in named.items() if codes and codes <= set(map(code, pair))]
    if len(fitting) != 1:
        raise UserError(
            f"{path} does not say which pair of languages it holds.\nName the languages in a "
            "header row and choose no columns, or name them in the file's name: news.en-de.tsv."
        )
    return {fitting[0]: name}

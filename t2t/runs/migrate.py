"""Everything that t2t knows about the layouts of earlier releases.

The rest of the package sees only the present layout. The `upgrade_*` functions convert what was
read, in memory, because a run may be read-only or in Cloud Storage. An old run gets the present
layout on disk only when it resumes.

| layout | what it lacks |
|---|---|
| commit 058c8d5 | `corpora/`, the language check, checkpoints' checksums, receipts of results |
| commit cec6ff7 | the `nll` in `metrics.jsonl`, the length ratio |
| any `run.json` without `format_version` | the corpus's files, and how each was read |

`config.yaml`, a model folder's `config.json` and a checkpoint's manifest have only gained optional
keys, so their own `format_version` is still 1.
"""

from __future__ import annotations

import contextlib
import functools
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain, groupby, islice, product
from pathlib import Path
from typing import TYPE_CHECKING, Any

from t2t.config import Config, DataConfig, FilePair
from t2t.data.text import Pair
from t2t.errors import UserError
from t2t.runtime import outputs
from t2t.runtime.cache import cache_root, search_roots
from t2t.runtime.console import muted, notice_once
from t2t.runtime.files import fingerprint, locate, read_json, sha256
from t2t.runtime.streams import ending

if TYPE_CHECKING:
    from t2t.data.corpora import CorpusFile, Name
    from t2t.data.formats import ReadOptions

# The most lists of files to try, in search of the one that matches an old run's digest.
_MOST_TRIALS = 100_000


def upgrade_record(stored: Any) -> Any:
    """Convert an old `run.json` to format 2. `find_corpus_files` fills in its `files` later."""
    if not isinstance(stored, dict) or "format_version" in stored:
        return stored
    only_subwords = {"tokenizer/subwords.model": stored.get("vocabulary_sha256")}
    return {"pairs": {}, "files": {}, "vocabulary_files": only_subwords} | stored


def upgrade_config(config: Config) -> Config:
    """Return a run's config, with `data.check_languages` off if the run predates that key."""
    if "check_languages" in config.data.model_fields_set:
        return config
    data = config.data.model_copy(update={"check_languages": False})
    return config.model_copy(update={"data": data})


def upgrade_manifest(stored: dict[str, Any]) -> dict[str, Any]:
    """Fill in the keys that an old checkpoint's manifest lacks. Missing checksums become None."""
    checksums = {"parameters": None, "optimizer": None}
    return {"crc32": checksums, "metrics": {}, "for_forks": False} | stored


def upgrade_log_line(line: dict[str, float]) -> dict[str, float]:
    """Add `nll` and `valid_nll` to an old line of `metrics.jsonl`, from its logged perplexities."""
    prefixes = (prefix for prefix in ("", "valid_") if f"{prefix}perplexity" in line)
    return {f"{prefix}nll": math.log(line[f"{prefix}perplexity"]) for prefix in prefixes} | line


def upgrade_sweep_result(stored: dict[str, Any]) -> dict[str, Any]:
    """Return a sweep job's stored result, with `length_ratio` set to None if it is missing."""
    return {"length_ratio": None} | stored


def sweep_run_key(
    runs: Mapping[str, Path], key: str, old_key: str, is_same_run: Callable[[Path], bool]
) -> str:
    """Return the hash in a sweep run's folder name: `old_key` if that run exists, or else `key`.

    Commit 058c8d5 left the validation settings out of the hash, even with `train.keep=best`.
    """
    return old_key if old_key in runs and is_same_run(runs[old_key]) else key


def add_receipts(folder: Path, names: Iterable[str]) -> None:
    """Write receipts for the files `names` in `folder`, if they are results of commit 058c8d5.

    A receipt marks a file as t2t's own output, and `outputs.check_folder` lets t2t replace no other
    files. That commit wrote no receipts, so its folders are recognized by how `origin.json` or
    `table.csv` begins. Call this only just before writing to `folder`.
    """
    if (folder / outputs.RECEIPTS).exists():
        return
    origin, table = (
        file.read_bytes() if file.is_file() else b""
        for file in (folder / "origin.json", folder / "table.csv")
    )
    is_evaluation = origin.startswith(b'{\n  "steps": [') and b'"files"' not in origin
    if is_evaluation or table.startswith(b"variation,seeds,finished,"):
        for file in (folder / name for name in names if (folder / name).exists()):
            outputs.write_receipt(file, sha256(file))


def copies_of_pairs(evaluation: Path, split: str) -> Iterator[tuple[list[Pair], str | None]]:
    """Yield lists of pairs that may be a validation or test set of which a run stored no copy.

    Runs of commit 058c8d5 stored no copies. The first list is read from the set's `evaluation`
    folder, and comes with its corpus's digest. The others are the pairs that each cached corpus
    held out for `split`, and come with None.
    """
    with contextlib.suppress(UserError, OSError, StopIteration):
        files = [next(evaluation.glob(f"{side}.*")) for side in ("source", "reference")]
        sources, references = (file.read_bytes().decode().split("\n")[:-1] for file in files)
        origin = read_json(evaluation / "origin.json")
        yield list(zip(sources, references, strict=False)), origin["corpus"]
    for file in cache_root().glob("cleaned/*/held_out.json"):
        yield list(map(tuple, read_json(file).get(split, []))), None


def find_corpus_files(data: DataConfig, key: str, digest: str) -> list[CorpusFile]:
    """Work out which files an old run read for the split `key`, and with which options.

    Before format 2 a run recorded only a `digest` of its files, their order and its options.
    Earlier readers chose other files than today's, so this tries the possible choices until one has
    that digest. It returns an empty list if none has.
    """
    from t2t.data import corpora  # Opening a run for translation must not import the readers.

    if not corpora.format_of(data).is_text:  # Media and treebanks are found as they always were.
        return []
    scored, hash_file = data.scored_sets().get(key), functools.cache(sha256)
    choices = []
    with muted(True), contextlib.suppress(UserError):
        for pair, of_pair in corpora.data_by_pair(data).items():
            options = corpora.read_options(of_pair, scored.split if scored else key)
            if not scored or set(pair) == set(scored.languages):
                corpus = of_pair.corpora(options.split).get(scored.name if scored else "", ())
                choices += [_choices_of_files(name, options) for name in corpora.names_in(corpus)]
    for trial, choice in enumerate(islice(product(*choices), _MOST_TRIALS)):
        parts = list(chain.from_iterable(choice))
        by_pair = groupby(parts, lambda part: part.options.languages)
        digests = [_digest(group, hash_file) for _, group in by_pair]
        # With `data.directions`, the training corpus's digest hashes one digest per language pair.
        if digests == [digest] or fingerprint(digests) == digest:
            if trial:
                notice_once(
                    f"The run began with an earlier release, so data.{key} is read as that release "
                    f"read it, from {', '.join(map(str, parts))}."
                )
            return list(map(_with_old_guesses, parts))
    return []


def _digest(parts: Iterable[CorpusFile], hash_file: Callable[[Path], str]) -> str:
    """Hash a split's files and options as old releases did, without options that were guessed."""

    def facts(part: CorpusFile) -> list[object]:
        options, weight = part.options, part.weight
        how = [*options.wanted, options.places, options.delimiter] if len(part.files) == 1 else []
        how += [options.encoding] if options.encoding else []
        return [*map(hash_file, part.files), int(weight) if weight % 1 == 0 else weight, *how]

    return fingerprint(list(map(facts, parts)))


def _choices_of_files(name: Name, options: ReadOptions) -> list[list[CorpusFile]]:
    """Return each list of files that a release may have read for the corpus `name`, today's first.

    The lists also differ in their reading options, for two reasons. Today's release swaps columns
    or files when the languages are swapped, which earlier ones did not. And the user may since have
    set options that an earlier release guessed.
    """
    from t2t.data import corpora

    today, unchecked = [], replace(options, check_languages=False)
    with contextlib.suppress(UserError):
        today = corpora.locate(name, unchecked)
    keys = "columns", "delimiter", "encoding"
    given: dict[str, Any] = {key: getattr(name, key, None) for key in keys}
    swapped = given | {"columns": given["columns"] and given["columns"][::-1]}
    variants = dict.fromkeys(replace(options, **each) for each in (given, swapped, {}))
    groups = _groups_of_files(name, replace(unchecked, **given)) or [part.files for part in today]
    selections = [[part.files for part in today], *islice(_selections(groups), _MOST_TRIALS // 10)]
    weight, is_from_tfds = getattr(name, "weight", 1), any(part.is_from_tfds for part in today)
    return [
        [corpora.CorpusFile(files, variant, weight, is_from_tfds) for files in selection]
        for selection in filter(None, selections)
        for variant in variants
    ]


def _groups_of_files(name: Name, options: ReadOptions) -> list[tuple[Path, ...]]:
    """List all file pairs and table files of the corpus `name`, whatever their content or split."""
    from t2t.data import corpora, discovery, formats

    paths = (name.source, name.target) if isinstance(name, FilePair) else (corpora.path_of(name),)
    for root in search_roots(*paths):
        if not paths[1:] and (listing := discovery.list_files(paths[0], root)):
            pairs = list(discovery.pair_by_name(listing, options))
            unpaired = listing.keys() - set(chain.from_iterable(pairs))
            return pairs + [(file,) for file in unpaired if ending(file) in formats.FORMATS]
        files = tuple(root / locate(path) for path in paths)
        if all(file.is_file() for file in files):
            return [files]
    return []


def _selections(groups: list[tuple[Path, ...]]) -> Iterator[list[tuple[Path, ...]]]:
    """Yield each subset of `groups` (file pairs or single tables), with each pair in either order.

    To limit the subsets of over six groups, files whose paths differ only in numbers are taken or
    left out together.
    """
    shards = defaultdict(list)
    for files in sorted(groups):
        shards[re.sub(r"\d+", "", str(files)) if len(groups) > 6 else str(files)].append(files)
    ways = [
        [same, [], *([[files[::-1] for files in same]] if len(same[0]) == 2 else [])]
        for same in shards.values()
    ]
    for chosen in product(*ways):
        yield sorted(chain.from_iterable(chosen))


def _with_old_guesses(part: CorpusFile) -> CorpusFile:
    """Return the table file `part` with the columns and delimiter that an old release guessed.

    The run's digest does not cover those guesses. Today's readers refuse an ambiguous table, but
    the option that their error suggests is the old guess.
    """
    from t2t.data import formats

    for _ in "delimiter", "columns":
        try:
            formats.sample(part.files, part.options)
            break
        except formats.Ambiguous as error:
            part = replace(part, options=replace(part.options, **error.suggestion))
    return part

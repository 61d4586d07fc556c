"""What a run keeps of its corpus, so that later changes cannot alter its training or its scores.

Its record lists the files that it reads. Its `corpora/` folder holds the validation and test
pairs, and a hash of each sentence that it trains on.
"""

import contextlib
import json
import math
import stat
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from t2t.config import SPLITS, Config, Corpus, DataConfig, FilePair, Files, ScoredSet, held_out
from t2t.config.data import PREFIXES
from t2t.config.schema import changed_settings
from t2t.data import corpora, splits
from t2t.data.cleaning import SENTENCE_HASH, History, pair_features
from t2t.data.corpora import CorpusFile
from t2t.data.datasets import tfds
from t2t.data.splits import Splits
from t2t.data.text import Pair
from t2t.errors import UserError
from t2t.runs import migrate
from t2t.runs.run_folder import CorpusRecord, RecordedCorpus, RecordedFile, Run
from t2t.runtime.cache import search_roots
from t2t.runtime.console import muted, notice_once, warn
from t2t.runtime.files import fingerprint, is_cloud, json_line, locate, write_bytes
from t2t.tasks.datasets import PUBLISHED

_TRAINED_FILE = "trained.hashes"
_HARMLESS_OVERLAP = 0.02  # Short, common sentences recur in any two texts.
_RECORDED_OPTIONS = {"languages", "columns", "delimiter", "encoding"}
_NO_HASHES = np.zeros(0, SENTENCE_HASH)


class _Pairs(NamedTuple):
    texts: list[Pair]
    identities: list[Pair]
    """The values by which the pairs are compared: for a media file, its hash and not its path."""


def history(config: Config, run: Run | None, parent: Run | None = None) -> History:
    """Return a run's recorded corpus files, held-out pairs and hashes of trained-on sentences.

    A new fork inherits all three from the run `parent`. Any other new run has only the hashes of
    the sentences that its `train.init` model and its teacher were trained on.
    """
    data, earlier = config.data, run if run and run.has_begun else parent
    if not earlier:
        models = filter(None, (config.train.init, config.distill.teacher))
        return History(seen=np.unique(np.concatenate([_NO_HASHES, *map(trained_by, models)])))
    sets = data.scored_sets()
    held = {
        key: pairs.identities
        for key in _held_out_keys(earlier, data)
        if (pairs := _read_pairs(earlier, key) or _recover_pairs(earlier, sets[key], data))
    }
    files = _files_of(earlier, data, ["train", *sets])
    _warn_of_added_files(earlier, data, files)
    return History(held, seen=_read_trained(earlier), files=files)


def store_corpus(
    run: Run, config: Config, text: Splits, digests: dict[str, str], history: History
) -> CorpusRecord:
    """Write the run's `corpora/`, and return the corpus entries for `run.json` and its config."""
    data, pair_hashes = config.data, dict(run.record().pairs) if run.has_begun else {}
    if not run.has_begun and not is_cloud(run.folder):
        _restrict_permissions(run.folder, text)
    # Pairs that hold media paths are always rewritten, because the media files may have moved.
    names_files = corpora.format_of(data).names_files
    for key, pairs in text.scored.items():
        if key not in pair_hashes or names_files or not _read_pairs(run, key):
            pair_hashes[key] = _write_pairs(run, key, pairs, data)
    if not (run.has_begun and (run.corpora / _TRAINED_FILE).exists()):
        # Hashing a corpus such as WMT would take minutes, so `trained_by` does it when needed.
        trained = _NO_HASHES if corpora.names_in_tfds(data.train) else text.trained_sentences()
        store_trained(run.folder, np.union1d(trained, history.seen))
    data = _with_absolute_paths(data)
    files = {
        key: RecordedCorpus(name=name, files=tuple(map(_record_file, text.parts[key])))
        for key, name in _local_corpora(data).items()
        if key in text.parts
    }
    return CorpusRecord(data, digests, pair_hashes, files)


def store_trained(folder: Path, hashes: np.ndarray) -> None:
    """Write the hashes of the sentences that a model has seen to its run or model folder."""
    write_bytes(Run(folder).corpora / _TRAINED_FILE, hashes.tobytes())


def trained_by(model: str) -> np.ndarray:
    """Return the hashes of the sentences that `model`, a run or its `model/`, was trained on."""
    run = Run.holding(model) or Run(locate(model))
    known = _read_trained(run)
    if not run.exists:
        return known  # A folder that is no run may store hashes too, as a cached pruned model does.
    data = run.config().data
    in_tfds = corpora.names_in_tfds(data.train)
    if (run.corpora / _TRAINED_FILE).exists() and not in_tfds:
        return known
    if not all(tfds.is_built(name, pair) for name in in_tfds for pair in data.language_pairs):
        return known  # Hashing the TFDS corpus is not worth downloading gigabytes.
    # Count today's whole corpus as trained on, even if it has changed, except for held-out pairs.
    with contextlib.suppress(UserError):
        with muted(True):
            stored = history(run.config(), run)
        text = splits.gather(data, stored)
        return np.union1d(known, text.trained_sentences())
    return known


def warn_if_trained_on(model: str, pairs: list[Pair], title: str) -> None:
    """Warn if the run of `model` has trained on more of the test `pairs` than chance explains."""
    if (run := Run.holding(model)) and pairs:
        hashes = pair_features(pairs)["alike"].astype(SENTENCE_HASH)
        count = np.isin(hashes, _read_trained(run)).all(axis=1).sum()
        if count > _HARMLESS_OVERLAP * len(pairs):
            warn(
                f"{model} has trained on {count:,} of the {len(pairs):,} pairs of {title}, so it "
                "scores higher there than on new text."
            )


def train_bytes(text: Splits) -> int:
    """The size of the training corpus's files."""
    return sum(file.stat().st_size for part in text.parts["train"] for file in part.files)


def changed_splits(run: Run, text: Splits, digests: dict[str, str]) -> list[str]:
    """The keys of the splits whose text is not the text that the run began with.

    The list includes "teacher" if the teacher's weights have changed.
    """
    before = run.record().corpora if run.has_begun else digests
    changed = [key for key in before | digests if before.get(key) != digests.get(key)]
    changed = [key for key in changed if not _is_same_tfds_corpus(run, text, key)]
    if not changed:
        return []
    migrated = _migrated_files(run, text.data, changed)
    changed = [key for key in changed if key not in migrated or migrated[key] != text.parts[key]]
    if "train" in changed:
        return changed

    # Even unchanged text may now give other held-out pairs, so check the sets with no copy left.
    held, began = _held_out_keys(run, text.data), run.config().data
    lost = {
        key: each
        for key, each in began.scored_sets().items()
        if key in changed and held_out(each.corpus) is not None and not _read_pairs(run, key)
    }
    for key, each in lost.items():
        if key in held and each.split == "test":
            raise UserError(
                f"The test pairs that {run.folder} held out are lost, and new ones would be pairs "
                "that it has trained on.\nTo go on without a test set, add data.test=null."
            )
        if key in held:
            notice_once(f"The {key} pairs that {run.folder} held out are lost, so it draws others.")
        if key in held or not text.data.corpora(each.split):
            changed.remove(key)
    return changed


def scored_sets(run: Run, split: str) -> list[ScoredSet]:
    """A run's validation or test sets, without the directions that their corpora lack."""
    sets, recorded = run.config().data.scored_sets(split), run.record().corpora
    return [each for key, each in sets.items() if key in recorded] or list(sets.values())


def scored_pairs(run: Run, scored: ScoredSet) -> tuple[list[Pair], str]:
    """The validation or test pairs that the run began with, and the digest of their corpus."""
    key, data, digests = scored.key, run.config().data, run.record().corpora
    if key not in digests:  # The set was added to the run's config after training.
        if held_out(scored.corpus) is not None:
            raise UserError(f"{run.folder} held out no {key} pairs, and has trained on them all.")
        return splits.scored_pairs(data, scored)
    pairs = _read_pairs(run, key)
    if pairs and _identities(pairs.texts, data) != pairs.identities:  # Its media have changed.
        pairs = None
    if pairs := pairs or _recover_pairs(run, scored, data):
        return pairs.texts, digests[key]
    raise UserError(
        f"The {key} pairs that {run.folder} began with are lost: it has no intact copy of them, "
        "and its corpus has changed or is gone.\nRestore the corpus, or score the run on other "
        "text with --test CORPUS."
    )


def _local_corpora(data: DataConfig) -> dict[str, Corpus]:
    """Return each split's corpus by its key, if it has any of the user's own files."""
    named = {"train": data.train} | {key: each.corpus for key, each in data.scored_sets().items()}
    return {key: each for key, each in named.items() if any(map(_is_local, corpora.names_in(each)))}


def _is_local(name: corpora.Name) -> bool:
    path = corpora.path_of(name)
    is_published = path in PUBLISHED or path.startswith(("synthetic:", *PREFIXES))
    return held_out(name) is None and not is_published


def _warn_of_added_files(run: Run, data: DataConfig, files: dict[str, list[CorpusFile]]) -> None:
    """Warn of files that a new run would read from a corpus, but that are not among `files`."""
    for key, parts in files.items():
        found: list[CorpusFile] = []
        names = filter(_is_local, corpora.names_in(_local_corpora(data)[key]))
        for name, of_pair in product(names, corpora.data_by_pair(data).values()):
            options = corpora.read_options(of_pair, key.partition(".")[0])
            with muted(True), contextlib.suppress(UserError):
                found += corpora.locate(name, replace(options, check_languages=False))
        now, recorded = ({f.resolve() for p in each for f in p.files} for each in (found, parts))
        if added := sorted(map(str, now - recorded)):
            warn(
                f"{run.folder} reads only the files that it began with, so data.{key} leaves out "
                f"{', '.join(added)}.\nTo train on those too, start a new run with --init."
            )


def _files_of(run: Run, data: DataConfig, keys: list[str]) -> dict[str, list[CorpusFile]]:
    """Return the files that `run` recorded for each split in `keys`, so that it reads them again.

    A split is left out if its files are gone or `data` now names another corpus. Its files are then
    looked up by the corpus's name, as for a new run.
    """
    files = _migrated_files(run, data, keys)
    recorded, names = run.record().files, _local_corpora(data)
    for key in recorded.keys() & names.keys() & set(keys):
        parts = [_open_recorded(file, data, key) for file in recorded[key].files]
        is_there = all(path.exists() for part in parts for path in part.files)
        if is_there and _is_same_name(names[key], recorded[key].name):
            files[key] = parts
    return files


def _migrated_files(run: Run, data: DataConfig, keys: list[str]) -> dict[str, list[CorpusFile]]:
    """Search for the files of each split in `keys` that an older record knows only by digest."""
    record = run.record()
    unlisted = (_local_corpora(data).keys() & record.corpora.keys()) - record.files.keys()
    files = {
        key: migrate.find_corpus_files(data, key, record.corpora[key])
        for key in keys
        if key in unlisted
    }
    return {key: parts for key, parts in files.items() if parts}


def _record_file(part: CorpusFile) -> RecordedFile:
    options = {key: getattr(part.options, key) for key in _RECORDED_OPTIONS}
    paths = tuple(str(path.absolute()) for path in part.files)
    return RecordedFile(paths=paths, weight=part.weight, is_from_tfds=part.is_from_tfds, **options)


def _open_recorded(file: RecordedFile, data: DataConfig, key: str) -> CorpusFile:
    stored = file.model_dump(include=_RECORDED_OPTIONS)
    options = replace(corpora.read_options(data, key.partition(".")[0]), **stored)
    return CorpusFile(tuple(map(Path, file.paths)), options, file.weight, file.is_from_tfds)


def _is_same_name(now: Corpus, stored: Corpus) -> bool:
    """Whether a config's corpus is the `stored` one, once its relative paths are made absolute."""

    def absolute(name: corpora.Name, root: Path) -> corpora.Name:
        name = Files(path=name) if isinstance(name, str) else name
        fields = ("source", "target") if isinstance(name, FilePair) else ("path",)
        return name.model_copy(update={f: root / locate(getattr(name, f)) for f in fields})

    names, stored_names = corpora.names_in(now), corpora.names_in(stored)
    return len(names) == len(stored_names) and all(
        any(
            absolute(name, root) == absolute(stored_name, root)
            for root in search_roots(corpora.path_of(name))
        )
        for name, stored_name in zip(names, stored_names, strict=True)
    )


def _with_absolute_paths(data: DataConfig) -> DataConfig:
    """Return `data` with its corpora's paths made absolute, to be valid from any directory.

    A name that the readers refuse stays as it is. That can happen only to a corpus that was read
    from the recorded files.
    """
    pinned = {}
    for split in SPLITS:
        with muted(True), contextlib.suppress(UserError):
            pinned[split] = corpora.with_absolute_paths(data, split)
    return data.model_copy(update=pinned)


def _is_same_tfds_corpus(run: Run, text: Splits, key: str) -> bool:
    """Whether a split is still the run's corpus of TFDS, though its digest has changed.

    The order of such a corpus depends on where it was downloaded from. So it is known by its name,
    and by the size of the training text.
    """
    split, stored, parts = key.partition(".")[0], run.config(), text.parts.get(key, [])
    if not parts or not all(part.is_from_tfds for part in parts):
        return False
    changes = changed_settings(stored, stored.model_copy(update={"data": text.data}))
    size = run.record().starts[-1].train_bytes or train_bytes(text)
    # The Hub's copy of WMT14 lacks a few French pairs.
    return f"data.{split}" not in changes and math.isclose(size, train_bytes(text), rel_tol=1e-4)


def _restrict_permissions(folder: Path, text: Splits) -> None:
    """Close the run folder to users who may not read the corpus, as it holds some of its text."""
    files = [file for parts in text.parts.values() for part in parts for file in part.files]
    permissions = folder.stat().st_mode
    for may_read, may_use in (stat.S_IRGRP, stat.S_IRWXG), (stat.S_IROTH, stat.S_IRWXO):
        if not all(file.stat().st_mode & may_read for file in files):
            permissions &= ~may_use
    with contextlib.suppress(PermissionError):  # The folder is another user's.
        folder.chmod(permissions)


def _held_out_keys(run: Run, data: DataConfig) -> list[str]:
    """Return the keys of the `held-out` sets that `data` and the run's config define alike."""
    began = run.config().data.scored_sets()
    return [
        key
        for key, each in data.scored_sets().items()
        if held_out(each.corpus) is not None and each == began.get(key)
    ]


def _write_pairs(run: Run, key: str, pairs: list[Pair], data: DataConfig) -> str:
    """Write a set's pairs to `corpora/`, and return their hash."""
    identities = splits.identities(pairs, data)
    records = [{"source": source, "target": target} for source, target in pairs]
    if corpora.format_of(data).names_files:
        for record, (content, _) in zip(records, identities, strict=True):
            record["sha256"] = content
    lines = "".join(json_line(record) + "\n" for record in records)
    write_bytes(run.corpora / f"{key}.jsonl", lines.encode())
    return fingerprint(identities)


def _read_pairs(run: Run, key: str) -> _Pairs | None:
    """A set's pairs from `corpora/`, if the run has an intact copy."""
    with contextlib.suppress(FileNotFoundError, KeyError, TypeError, ValueError):
        records = list(map(json.loads, (run.corpora / f"{key}.jsonl").read_bytes().splitlines()))
        pairs = [(record["source"], record["target"]) for record in records]
        identities = [(r.get("sha256", r["source"]), r["target"]) for r in records]
        if fingerprint(identities) == run.record().pairs[key]:
            return _Pairs(pairs, identities)
    return None


def _recover_pairs(run: Run, scored: ScoredSet, data: DataConfig) -> _Pairs | None:
    """Find a set's pairs outside `corpora/`. Return None unless they match the run's hashes."""
    record = run.record()
    digest = record.corpora.get(scored.key)
    # The digest of a held-out set is the hash of its pairs.
    pair_hash = digest if held_out(scored.corpus) is not None else record.pairs.get(scored.key)
    # A TFDS corpus's order, and so its digest, varies with the download site. Its name suffices.
    is_in_tfds = corpora.names_in_tfds(scored.corpus) == [scored.corpus]
    for pairs, origin in _other_copies(run, scored, data) if digest else ():
        identities = _identities(pairs, data)
        has_same_origin = origin == digest or (origin and is_in_tfds)
        if identities and (fingerprint(identities) == pair_hash if pair_hash else has_same_origin):
            return _Pairs(pairs, identities)
    return None


def _other_copies(
    run: Run, scored: ScoredSet, data: DataConfig
) -> Iterator[tuple[list[Pair], str | None]]:
    """Yield pairs that may be the set's, each with the digest of its corpus if that is known."""
    key = scored.key
    with contextlib.suppress(UserError, OSError, KeyError):
        if held_out(scored.corpus) is not None or data.directions:
            files = _files_of(run, data, ["train", *data.scored_sets()])
            text = splits.gather(data, History(files=files))
            yield text.scored[key], text.digests[key]
        elif parts := _migrated_files(run, data, [key]).get(key):
            yield corpora.read(parts), run.record().corpora[key]
        else:
            yield splits.scored_pairs(data, scored)
    yield from migrate.copies_of_pairs(run.eval / key, scored.split)


def _identities(pairs: list[Pair], data: DataConfig) -> list[Pair]:
    """Return the pairs with hashes in place of media paths, or [] if a media file is gone."""
    with contextlib.suppress(OSError):
        return splits.identities(pairs, data)
    return []


def _read_trained(run: Run) -> np.ndarray:
    file = run.corpora / _TRAINED_FILE
    return np.frombuffer(file.read_bytes(), SENTENCE_HASH) if file.exists() else _NO_HASHES

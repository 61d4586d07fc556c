"""A run's `corpora/` folder, which keeps later changes to a corpus from changing its scores.

It holds the validation and test pairs, and a hash of each training sentence.

Runs in the older format (commit 058c8d5) have no such folder. Their pairs are recovered from the
corpus, `eval/` or the cache, and verified against the hashes in `run.json`.
"""

import contextlib
import json
import math
import stat
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import numpy as np

from t2t.config import RULES, SPLITS, Config, DataConfig, ScoredSet, held_out
from t2t.config.schema import changed_settings
from t2t.data import corpora, splits
from t2t.data import splits as gathering
from t2t.data.cleaning import SENTENCE_HASH
from t2t.data.datasets import tfds
from t2t.data.file_names import STRAY
from t2t.data.splits import History, Splits
from t2t.data.text import Pair
from t2t.errors import UserError
from t2t.runs.run_folder import Run
from t2t.runtime.console import notice_once
from t2t.runtime.files import fingerprint, is_cloud, json_line, locate, read_json, write_bytes

_TRAINED = "trained.hashes"
_NOTHING = np.zeros(0, SENTENCE_HASH)


class _Pairs(NamedTuple):
    texts: list[Pair]
    identities: list[Pair]
    """The values by which the pairs are compared, such as a media file's hash for its path."""


def as_begun(config: Config, run: Run) -> Config:
    """The config with the checks that the run began with, so that the same pairs are read.

    A run that began with all the cleaning rules of an earlier release keeps to those.
    """
    if not run.has_begun:
        return config
    began = _data_of(run)
    kept: dict[str, object] = {"check_languages": began.check_languages}
    if config.data.clean == RULES == ("missing", "mojibake", *began.clean):
        kept["clean"] = began.clean
    return config.model_copy(update={"data": config.data.model_copy(update=kept)})


def history(config: Config, run: Run | None, parent: Run | None = None) -> History:
    """The pairs that a run has held out, and the sentences that it or its starting model has seen.

    A fork inherits both from `parent`.
    """
    earlier = run if run and run.has_begun else parent
    if not earlier:
        starts = filter(None, (config.train.init, config.distill.teacher))
        return History(seen=np.unique(np.concatenate([_NOTHING, *map(trained_by, starts)])))
    fixed, before = {}, _data_of(earlier).scored_sets()
    for key, each in config.data.scored_sets().items():
        is_held_out = held_out(each.corpus) is not None and each == before.get(key)
        if is_held_out and (pairs := _stored(earlier, key) or _recovered(earlier, each)):
            fixed[key] = pairs.identities
    return History(fixed, seen=_stored_hashes(earlier))


def store(run: Run, data: DataConfig, text: Splits, history: History) -> dict[str, str]:
    """Write `corpora/`. Returns the hash of each split's pairs, for `run.json`."""
    hashes = run.pair_hashes() if run.has_begun else {}
    if not run.has_begun and not is_cloud(run.folder):
        _make_as_private(run.folder, text)
    names_files = corpora.format_of(data).names_files  # They may have moved.
    for split, pairs in text.scored.items():
        if split not in hashes or names_files or not _stored(run, split):
            identities = splits.identities(pairs, data)
            records = [{"source": source, "target": target} for source, target in pairs]
            if names_files:
                for record, (content, _) in zip(records, identities, strict=True):
                    record["sha256"] = content
            lines = "".join(json_line(record) + "\n" for record in records)
            write_bytes(run.corpora / f"{split}.jsonl", lines.encode())
            hashes[split] = fingerprint(identities)
    if not (run.has_begun and (run.corpora / _TRAINED).exists()):
        # A corpus such as WMT would take minutes, and is known by its name.
        trained = _NOTHING if corpora.names_in_tfds(data.train) else text.trained_sentences()
        store_trained(run.folder, np.union1d(trained, history.seen))
    return hashes


def store_trained(folder: Path, hashes: np.ndarray) -> None:
    """Keep the hashes of the sentences that a model has seen in its folder."""
    write_bytes(Run(folder).corpora / _TRAINED, hashes.tobytes())


def scored_sets(run: Run, split: str) -> list[ScoredSet]:
    """A run's validation or test sets, without the directions that their corpora lack."""
    sets = run.config().data.scored_sets(split)
    return [each for key, each in sets.items() if key in run.digests()] or list(sets.values())


def scored_pairs(run: Run, scored: ScoredSet) -> tuple[list[Pair], str]:
    """The validation or test pairs that the run began with, and the digest of their corpus."""
    key = scored.key
    if key not in run.digests():  # It has been added to the run's config since.
        if held_out(scored.corpus) is not None:
            raise UserError(f"{run.folder} held out no {key} pairs, and has trained on them all.")
        return gathering.scored_pairs(run.config().data, scored)
    stored = _stored(run, key)
    if stored and _identities_now(stored.texts, _data_of(run)) != stored.identities:
        stored = None
    if pairs := stored or _recovered(run, scored):
        return pairs.texts, run.digests()[key]
    raise UserError(
        f"The {key} pairs that {run.folder} began with are lost: it has no intact copy of them, "
        "and its corpus has changed or is gone.\nRestore the corpus, or score the run on other "
        "text with --test CORPUS."
    )


def changed(run: Run, data: DataConfig, text: Splits, digests: dict[str, str]) -> list[str]:
    """The names of the splits whose text has changed since the run began.

    The list includes "teacher" if the teacher's weights have changed.
    """
    before = run.digests() if run.has_begun else digests
    names = [name for name in before | digests if before.get(name) != digests.get(name)]
    names = [name for name in names if not _is_same_tfds_corpus(run, data, text, name)]
    if not names or not _is_untouched(run, data, text):
        return names
    # Today's readers may take other files from a folder, and other pairs from the same file.
    reread = [
        name
        for name in SPLITS
        if name in names and name in text.parts and _may_be_read_otherwise(run, data, name)
    ]
    if run.has_pairs and not reread:
        return names
    if (
        "valid" in names
        and "valid" not in text.parts
        and ("train" not in names or "train" in reread)
    ):
        reread.append("valid")
    if "test" in names and not data.test:
        reread.append("test")
    elif set(names) - set(reread) == {"test"} and "test" not in text.parts:
        raise UserError(
            f"The test pairs that {run.folder} held out are lost, and new ones would be pairs that "
            "it has trained on.\nTo go on without a test set, add data.test=null."
        )
    if reread:
        notice_once(
            f"{run.folder} began with an earlier release, which read its corpus otherwise. From "
            f"here on, data.{' and data.'.join(reread)} hold what is read now."
        )
    return [name for name in names if name not in reread]


def _is_same_tfds_corpus(run: Run, data: DataConfig, text: Splits, key: str) -> bool:
    """Whether a split is still the run's corpus of TFDS, whose order depends on its origin.

    It must have the same name, and the training text the size that the run has recorded.
    """
    split, stored, parts = key.partition(".")[0], run.config(), text.parts.get(key, [])
    if not parts or not all(part.is_from_tfds for part in parts):
        return False
    changes = changed_settings(stored, stored.model_copy(update={"data": data}))
    size = run.starts()[-1].get("train_bytes", train_bytes(text))
    # The Hub's copy of WMT14 lacks a few French pairs.
    return f"data.{split}" not in changes and math.isclose(size, train_bytes(text), rel_tol=1e-4)


def train_bytes(text: Splits) -> int:
    return sum(file.stat().st_size for part in text.parts["train"] for file in part.files)


def _may_be_read_otherwise(run: Run, data: DataConfig, split: str) -> bool:
    """Whether the run's release may have picked other files from a folder, a glob or an archive.

    Since runs store their pairs, the only difference is that strays are skipped.
    """
    request = corpora.request_for(data, split)
    found = corpora.splits_by_name(getattr(data, split), request).values()
    return any(STRAY in splits if run.has_pairs else splits for splits in found)


def _make_as_private(folder: Path, text: Splits) -> None:
    """Close the run folder to users who may not read the corpus, as it holds some of its text."""
    files = [file for parts in text.parts.values() for part in parts for file in part.files]
    permissions = folder.stat().st_mode
    for may_read, may_use in (stat.S_IRGRP, stat.S_IRWXG), (stat.S_IROTH, stat.S_IRWXO):
        if not all(file.stat().st_mode & may_read for file in files):
            permissions &= ~may_use
    with contextlib.suppress(PermissionError):  # It is another user's folder.
        folder.chmod(permissions)


def _is_untouched(run: Run, data: DataConfig, text: Splits) -> bool:
    """Whether the corpora have the names that they had, and no file is newer than the run."""
    began = datetime.fromisoformat(run.starts()[0]["time"]).timestamp() + 1
    now, before = corpora.absolute(data), run.config().data
    files = [file for parts in text.parts.values() for part in parts for file in part.files]
    is_same = all(getattr(now, split) in (getattr(before, split), None) for split in SPLITS)
    return is_same and all(file.stat().st_mtime <= began for file in files)


def _data_of(run: Run) -> DataConfig:
    data = run.config().data
    return data if run.has_pairs else data.model_copy(update={"check_languages": False})


def _stored(run: Run, split: str) -> _Pairs | None:
    """A split's pairs from `corpora/`, if the run has an intact copy."""
    with contextlib.suppress(FileNotFoundError, KeyError, TypeError, ValueError):
        records = list(map(json.loads, (run.corpora / f"{split}.jsonl").read_bytes().splitlines()))
        pairs = [(record["source"], record["target"]) for record in records]
        identities = [(r.get("sha256", r["source"]), r["target"]) for r in records]
        if fingerprint(identities) == run.pair_hashes()[split]:
            return _Pairs(pairs, identities)
    return None


def _recovered(run: Run, scored: ScoredSet) -> _Pairs | None:
    """A set's pairs from the corpus or an earlier evaluation, if they match the run's hashes."""
    data, digest = _data_of(run), run.digests().get(scored.key)
    is_held_out = held_out(scored.corpus) is not None
    proof = run.pair_hashes().get(scored.key) or (digest if is_held_out else None)
    # The order of TFDS's pairs depends on their origin, so their name stands in for their hash.
    is_in_tfds = corpora.names_in_tfds(scored.corpus) == [scored.corpus]
    for pairs, origin in _candidates(run, data, scored):
        identities = _identities_now(pairs, data)
        is_same = origin == digest or (origin and is_in_tfds)
        if identities and (fingerprint(identities) == proof if proof else is_same):
            return _Pairs(pairs, identities)
    return None


def _candidates(
    run: Run, data: DataConfig, scored: ScoredSet
) -> Iterator[tuple[list[Pair], str | None]]:
    """Yield pairs that may be the set's, each with the digest of its corpus if that is known."""
    with contextlib.suppress(UserError, OSError):
        yield gathering.scored_pairs(data, scored)
    with contextlib.suppress(UserError, OSError, StopIteration):
        folder = run.eval / scored.key
        files = [next(folder.glob(f"{side}.*")) for side in ("source", "reference")]
        sources, references = (file.read_bytes().decode().split("\n")[:-1] for file in files)
        origin = read_json(folder / "origin.json")
        yield list(zip(sources, references, strict=False)), origin["corpus"]
    yield from ((pairs, None) for pairs in splits.ever_held_out(scored.split))


def _identities_now(pairs: list[Pair], data: DataConfig) -> list[Pair]:
    with contextlib.suppress(OSError):
        return splits.identities(pairs, data)
    return []


def _stored_hashes(run: Run) -> np.ndarray:
    file = run.corpora / _TRAINED
    return np.frombuffer(file.read_bytes(), SENTENCE_HASH) if file.exists() else _NOTHING


def trained_by(model: str) -> np.ndarray:
    """The hashes of the sentences that a run, or the run around a model folder, has trained on."""
    folder: Path = locate(model)
    run = Run(folder.parent if folder.name == "model" and not Run(folder).exists else folder)
    if not run.exists:
        return _stored_hashes(run)  # A pruned model in the cache has those of its original.
    data, known = _data_of(run), _stored_hashes(run)
    in_tfds = corpora.names_in_tfds(data.train)
    if run.has_pairs and not in_tfds:  # It has stored all of its hashes.
        return known
    if not all(tfds.is_built(name, pair) for name in in_tfds for pair in data.language_pairs):
        return known  # The rest is not worth a download of gigabytes.
    # Even if the corpus has changed since, all of it counts, except for the run's held-out pairs.
    with contextlib.suppress(UserError):
        text = gathering.gather(data, history(run.config(), run))
        return np.union1d(known, text.trained_sentences())
    return known

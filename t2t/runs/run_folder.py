"""The run folder: what it holds, who may write to it, and what may change when it resumes.

`run.json` is the run's record. It says what the run trains on, and how each start of it was run.
"""

import json
import os
import platform
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Literal, NamedTuple

import yaml
from filelock import FileLock
from pydantic import BaseModel, ConfigDict, Field

from t2t import __version__
from t2t.config import Config, Corpus, DataConfig, differences, role_of, validate
from t2t.config.loading import Override, load_config
from t2t.config.plugin import COPY_FILE, Plugin, PluginRecord
from t2t.data.tokenizers.protocol import Tokenizer
from t2t.errors import UserError
from t2t.parameters import Parameters
from t2t.runs import migrate
from t2t.runs.model_folder import (
    CONFIG_FILE,
    ModelMetadata,
    read_tokenizer,
    read_weights,
    tokenizer_hashes,
    write_tokenizer,
)
from t2t.runtime.cloud import lease, local_copy
from t2t.runtime.files import is_cloud, locate, read_json, write_bytes, write_json

RUNS = Path("runs")
ELSEWHERE = "To start another run, give it a folder of its own: --run DIR, or RUN=DIR with make."
_LOCK = ".t2t-lock"
_LIBRARIES = "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "sentencepiece"


def versions() -> dict[str, str]:
    """Return the versions of Python, t2t and its libraries.

    t2t's version comes from `__version__`, because a checkout run in place has no package metadata.
    """
    ours = {"python": platform.python_version(), "t2t-jax": __version__}
    return ours | {name: version(name) for name in _LIBRARIES}


class _Stored(BaseModel):
    """A part of `run.json`. The names of its fields are the stored keys."""

    model_config = ConfigDict(frozen=True, defer_build=True)


class Start(_Stored):
    """The record of one launch of a run, whether fresh or resumed. Unknown fields are None."""

    time: str = Field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))
    step: int
    """The number of updates that the run had made before this start."""
    devices: str
    precision: str
    train_bytes: int | None = None
    """The size of the training corpus's files."""
    updates_per_epoch: int | None = None
    fork: str | None = None
    """The parent of a forked run, as RUN[:STEP]."""
    init: str | None = None
    """The Hugging Face model that the run fine-tunes, as owner/name@commit."""
    micro_batch_tokens: int | None = None
    """The size of micro-batch that was used, which may be less than the planned one."""
    attention_kernels: dict[str, str] = {}
    """For each compiled row width, whether attention was "fused", "plain" or "off"."""
    system: str = Field(default_factory=platform.platform)
    versions: dict[str, str] = Field(default_factory=versions)


class RecordedFile(_Stored):
    """A file of a corpus, or a file for each side, with every option that it was read with."""

    paths: tuple[str, ...]
    """Absolute paths. Of two, the source's is the first."""
    languages: tuple[str, str]
    columns: tuple[str, str] | None = None
    delimiter: str | None = None
    encoding: str | None = None
    weight: float = 1
    is_from_tfds: bool = False


class RecordedCorpus(_Stored):
    """The files that a corpus's name stood for when the run began."""

    name: Corpus
    """The corpus as the config gave it, with absolute paths."""
    files: tuple[RecordedFile, ...]


class RunRecord(_Stored):
    """The content of `run.json`. Its splits go by keys such as "train" or "test.news.en-de"."""

    format_version: Literal[2] = 2
    corpora: dict[str, str]
    """The hash of each split's text, and under "teacher" that of a teacher's weights."""
    pairs: dict[str, str]
    """The hash of each validation and test set of which `corpora/` has a copy."""
    files: dict[str, RecordedCorpus]
    """The files of each split that names the user's own files. A resumed run reads these again."""
    vocabulary_sha256: str
    vocabulary_files: dict[str, str]
    """The hash of each file in `tokenizer/`."""
    plugin: PluginRecord | None = None
    starts: tuple[Start, ...]


class CorpusRecord(NamedTuple):
    """A run's `data` config section, and the three fields of `RunRecord` that describe corpora."""

    data: DataConfig
    corpora: dict[str, str]
    pairs: dict[str, str]
    files: dict[str, RecordedCorpus]


class Run:
    """Names, reads and writes the files of a run folder, which need not exist yet."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.config_file = folder / "config.yaml"
        self.record_file = folder / "run.json"
        self.corpora = folder / "corpora"
        self.metrics_file = folder / "metrics.jsonl"
        self.tensorboard = folder / "tensorboard"
        self.checkpoints = folder / "checkpoints"
        self.model = folder / "model"
        self.frozen = folder / "frozen"
        self.profile = folder / "profile"
        self.eval = folder / "eval"

    @classmethod
    def of(cls, config: Config, folder: str | os.PathLike[str] | None) -> "Run":
        """Return the run in `folder`, or by default in `runs/` under the config's name."""
        return cls(locate(folder) if folder else RUNS / config.name)

    @classmethod
    def holding(cls, model: str) -> "Run | None":
        """Return the run that `model` is, or whose `model/` it is, or else None."""
        folder = locate(model)
        runs = [cls(folder), *([cls(folder.parent)] if folder.name == "model" else [])]
        return next((run for run in runs if run.exists), None)

    @classmethod
    def latest(cls) -> "Run":
        """Return the run under `runs/` that trained most recently."""
        logs = [log for log in RUNS.glob("*/metrics.jsonl") if cls(log.parent).exists]
        if not logs:
            raise UserError(f"There is no run in {RUNS}/.\nName a model, or `make train` first.")
        return cls(max(logs, key=lambda log: log.stat().st_mtime).parent)

    @property
    def baseline(self) -> "Run":
        """The run beside this one that trains without its back-translated pairs."""
        return Run(self._beside("baseline"))

    @property
    def pairs_folder(self) -> Path:
        """The local folder for the corpus that a teacher makes for this run from plain text."""
        folder = self._beside("pairs")
        return RUNS / folder.name if is_cloud(folder) else folder

    def _beside(self, ending: str) -> Path:
        folder = self.folder if self.folder.name.strip(".") else self.folder.resolve()
        return folder.with_name(f"{folder.name}-{ending}")

    @property
    def exists(self) -> bool:
        return self.config_file.is_file() and self.record_file.is_file()

    @property
    def has_model(self) -> bool:
        return (self.model / CONFIG_FILE).is_file()

    @property
    def has_begun(self) -> bool:
        """Whether the folder holds any metrics, checkpoint or model.

        A run that failed in its first step has none, so another run may replace it.
        """
        has_metrics = self.metrics_file.exists() and self.metrics_file.stat().st_size > 0
        return self.exists and (has_metrics or self.has_model or any(self.checkpoints.glob("*")))

    def config(self, *overrides: Override) -> Config:
        return migrate.upgrade_config(load_config(self.config_file, *overrides))

    def record(self) -> RunRecord:
        stored = migrate.upgrade_record(read_json(self.record_file))
        return validate(RunRecord, stored, str(self.record_file))

    def tokenizer(self) -> Tokenizer:
        return read_tokenizer(self.folder, self.record().vocabulary_files)

    def metadata(self, config: Config | None = None) -> ModelMetadata:
        """Return the metadata of the run's model. Any plug-in is named, but its code is not run."""
        metadata = ModelMetadata.of(config or self.config(), self.tokenizer())
        if (plugin := self.record().plugin) and plugin.changes_model:
            return replace(metadata, plugin_record=plugin)
        return metadata

    def frozen_weights(self) -> Parameters:
        """Read the run's frozen weights, which are stored in `frozen/` and not in checkpoints."""
        config = self.config()
        if not config.adapt.freezes and not config.train.freeze_embeddings:
            return {}
        with local_copy(self.frozen) as local:
            return read_weights(local)

    def earlier_starts(self, devices: str, precision: str) -> list[Start]:
        """Return the run's launches that had the same devices, precision and library versions."""
        starts, now = self.record().starts if self.has_begun else (), versions()
        return [
            start
            for start in starts
            if (start.devices, start.precision, start.versions) == (devices, precision, now)
        ]

    def check_settings(self, config: Config) -> None:
        """Refuse a folder that holds other files, or a run that `config` cannot resume."""
        is_half_made = (self.folder / _LOCK).exists() and not self.metrics_file.exists()
        is_empty = all(path.name.startswith(".t2t-") for path in self.folder.glob("*"))
        if not self.exists and not is_half_made and not is_empty:
            raise UserError(f"{self.folder} is not empty, and is not a run.\n{ELSEWHERE}")
        if not self.has_begun:
            return
        stored = self.config()
        changes = differences(stored, config).items()
        fixed = {key: both for key, both in changes if not role_of(key).may_change_on_resume}
        # The first validation set decides which checkpoint is the best.
        old, new = (next(iter(each.data.corpora("valid")), None) for each in (stored, config))
        if None not in (old, new) and old != new:
            fixed["the first set of data.valid"] = old, new
        advice = f"To resume it with its own settings, give {self.config_file} as the config."
        self._refuse(changes_text(fixed), advice)

    def refuse_corpora(self, changed: list[str]) -> None:
        """Refuse to resume if `changed` is not empty. It lists changed splits, or "teacher"."""
        lines = {"teacher": "  distill.teacher is another model"}
        lines["back_translator"] = "  data.back_translator is another model"
        self._refuse([lines.get(key, f"  data.{key} holds other text") for key in changed])

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Create the run folder and lock it, so that no other process can train in it.

        If the process is killed, its lock is released automatically.
        """
        file, lock = self.folder / _LOCK, ExitStack()
        try:
            lock.enter_context(lease(file) if is_cloud(file) else FileLock(file, timeout=0))
        except TimeoutError as error:
            raise UserError(f"Another process is training {self.folder}.\n{ELSEWHERE}") from error
        with lock:
            yield

    def record_start(
        self,
        config: Config,
        tokenizer: Tokenizer,
        plugin: Plugin | None,
        corpus: CorpusRecord,
        start: Start,
    ) -> None:
        """Store the run's config, tokenizer and plug-in, and append `start` to `run.json`."""
        record = RunRecord(
            corpora=corpus.corpora,
            pairs=corpus.pairs,
            files=corpus.files,
            vocabulary_sha256=tokenizer.sha256,
            vocabulary_files=tokenizer_hashes(tokenizer),
            plugin=plugin.record if plugin else None,
            starts=(*(self.record().starts if self.has_begun else ()), start),
        )
        write_tokenizer(self.folder, tokenizer)
        if plugin:
            write_bytes(self.folder / COPY_FILE, plugin.source)
        self._write_record(record)
        self.write_config(config.model_copy(update={"data": corpus.data}))

    def update_start(self, attention_kernels: dict[str, str], micro_batch_tokens: int) -> None:
        """Record the attention kernels and micro-batch size of the latest launch in `run.json`."""
        record = self.record()
        *earlier, newest = record.starts
        decided = {"attention_kernels": attention_kernels, "micro_batch_tokens": micro_batch_tokens}
        starts = *earlier, newest.model_copy(update=decided)
        self._write_record(record.model_copy(update={"starts": starts}))

    def write_config(self, config: Config) -> None:
        settings = yaml.safe_dump(config.model_dump(mode="json"), sort_keys=False)
        write_bytes(self.config_file, settings.encode())

    def _write_record(self, record: RunRecord) -> None:
        write_json(self.record_file, record.model_dump(exclude_none=True))

    def _refuse(self, changes: list[str], *advice: str) -> None:
        if changes:
            lines = f"{self.folder} holds another run:", *changes, *advice, ELSEWHERE
            raise UserError("\n".join(lines))


def changes_text(changes: dict[str, tuple[object, object]]) -> list[str]:
    """Return an error message's line for each changed setting, with its old and its new value."""
    return [
        f"  {key} was {json.dumps(old)} and is now {json.dumps(new)}"
        for key, (old, new) in changes.items()
    ]


def not_a_model(folder: Path) -> UserError:
    """Build the error for a `folder` that holds no model, listing the runs next to that folder."""
    runs = [str(path) for path in sorted(folder.parent.glob("*")) if Run(path).exists]
    problem = "is neither a run folder nor a model folder" if folder.exists() else "does not exist"
    return UserError(f"{folder} {problem}." + (f"\nRuns there: {', '.join(runs)}." if runs else ""))

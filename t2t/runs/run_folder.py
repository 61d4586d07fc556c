"""The run folder: what it holds, who may write to it, and what may change when it resumes."""

import json
import os
import platform
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock

from t2t import __version__
from t2t.config import Config, differences, role_of, validate
from t2t.config.loading import load_config
from t2t.config.plugin import COPY_FILE, Plugin, PluginRecord
from t2t.data.tokenizers.protocol import Tokenizer
from t2t.data.tokenizers.subword import SUBWORDS_FILE
from t2t.errors import UserError
from t2t.runs.model_folder import (
    CONFIG_FILE,
    TOKENIZER_FOLDER,
    ModelMetadata,
    read_tokenizer,
    read_weights,
    tokenizer_hashes,
    write_tokenizer,
)
from t2t.runtime.cloud import lease, local_copy
from t2t.runtime.files import is_cloud, locate, read_json, write_bytes, write_json

RUNS = Path("runs")
_LOCK = ".t2t-lock"
_LIBRARIES = ["jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "sentencepiece"]
ELSEWHERE = "To start another run, give it a folder of its own: --run DIR, or RUN=DIR with make."


def changes_text(changes: dict[str, tuple[object, object]]) -> list[str]:
    return [
        f"  {key} was {json.dumps(old)} and is now {json.dumps(new)}"
        for key, (old, new) in changes.items()
    ]


def versions() -> dict[str, str]:
    """The versions of Python, t2t and its libraries.

    t2t's is `__version__`, because a checkout that is run in place has no package metadata.
    """
    ours = {"python": platform.python_version(), "t2t-jax": __version__}
    return ours | {name: version(name) for name in _LIBRARIES}


class Run:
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
        return cls(locate(folder) if folder else RUNS / config.name)

    @classmethod
    def latest(cls) -> "Run":
        """The run under `runs/` that trained last."""
        logs = [log for log in RUNS.glob("*/metrics.jsonl") if cls(log.parent).exists]
        if not logs:
            raise UserError(f"There is no run in {RUNS}/.\nName a model, or `make train` first.")
        return cls(max(logs, key=lambda log: log.stat().st_mtime).parent)

    @property
    def exists(self) -> bool:
        return self.config_file.is_file() and self.record_file.is_file()

    @property
    def has_model(self) -> bool:
        return (self.model / CONFIG_FILE).is_file()

    @property
    def has_begun(self) -> bool:
        """Whether the folder holds any work.

        A run that failed in its first step may be replaced.
        """
        has_metrics = self.metrics_file.exists() and self.metrics_file.stat().st_size > 0
        return self.exists and (has_metrics or self.has_model or any(self.checkpoints.glob("*")))

    def config(self, *overrides: str) -> Config:
        return load_config(self.config_file, *overrides)

    def tokenizer(self) -> Tokenizer:
        record = read_json(self.record_file)
        only_subwords = {f"{TOKENIZER_FOLDER}/{SUBWORDS_FILE}": record["vocabulary_sha256"]}
        return read_tokenizer(self.folder, record.get("vocabulary_files", only_subwords))

    def plugin_record(self) -> PluginRecord | None:
        stored = read_json(self.record_file).get("plugin")
        return validate(PluginRecord, stored, str(self.record_file)) if stored else None

    def metadata(self, config: Config | None = None) -> ModelMetadata:
        """That of the run's model. No plug-in is run."""
        metadata, record = (
            ModelMetadata.of(config or self.config(), self.tokenizer()),
            self.plugin_record(),
        )
        is_needed = record and record.changes_model
        return replace(metadata, plugin_record=record) if is_needed else metadata

    def frozen_weights(self) -> dict[str, Any]:
        """The weights that are not trained, and so are in no checkpoint."""
        config = self.config()
        if not config.adapt.freezes and not config.train.freeze_embeddings:
            return {}
        with local_copy(self.frozen) as local:
            return read_weights(local)

    def digests(self) -> dict[str, str]:
        """The hash of each split's text, and of any teacher's weights, when the run was trained."""
        return read_json(self.record_file)["corpora"]

    @property
    def has_pairs(self) -> bool:
        """Whether the run stores its validation and test pairs.

        Runs in the older format (commit 058c8d5) do not.
        """
        return "pairs" in read_json(self.record_file)

    def pair_hashes(self) -> dict[str, str]:
        return read_json(self.record_file).get("pairs", {})

    def starts(self) -> list[dict[str, Any]]:
        return read_json(self.record_file)["starts"] if self.has_begun else []

    def check_settings(self, config: Config) -> None:
        """Refuse a folder that holds anything but this same run."""
        is_half_made = (self.folder / _LOCK).exists() and not self.metrics_file.exists()
        is_empty = all(path.name.startswith(".t2t-") for path in self.folder.glob("*"))
        if not self.exists and not is_half_made and not is_empty:
            raise UserError(f"{self.folder} is not empty, and is not a run.\n{ELSEWHERE}")
        if not self.has_begun:
            return
        changes = differences(self.config(), config).items()
        fixed = {key: both for key, both in changes if not role_of(key).may_change_on_resume}
        first_sets = [list(each.data.corpora("valid"))[:1] for each in (self.config(), config)]
        if all(first_sets) and first_sets[0] != first_sets[1]:  # Its scores pick the checkpoint.
            fixed["the first set of data.valid"] = first_sets[0][0], first_sets[1][0]
        advice = f"To resume it with its own settings, give {self.config_file} as the config."
        self._refuse(changes_text(fixed), advice)

    def refuse_corpora(self, changed: list[str]) -> None:
        lines = {"teacher": "  distill.teacher is another model"}
        self._refuse([lines.get(name, f"  data.{name} holds other text") for name in changed])

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Create the folder and keep other trainers out. A killed process's lock frees itself."""
        file, lock = self.folder / _LOCK, ExitStack()
        try:
            lock.enter_context(lease(file) if is_cloud(file) else FileLock(file, timeout=0))
        except TimeoutError as error:
            raise UserError(f"Another process is training {self.folder}.\n{ELSEWHERE}") from error
        with lock:
            yield

    def begin(
        self,
        config: Config,
        tokenizer: Tokenizer,
        digests: dict[str, str],
        pair_hashes: dict[str, str],
        plugin: Plugin | None,
        **facts: object,
    ) -> None:
        """Store the run's config, tokenizer and plug-in, and add this start to `run.json`."""
        starts = self.starts()
        start = {
            "time": datetime.now(UTC).isoformat(timespec="seconds"),
            **facts,
            "system": platform.platform(),
            "versions": versions(),
        }
        record = {"corpora": digests, "pairs": pair_hashes, "vocabulary_sha256": tokenizer.sha256}
        record["vocabulary_files"] = tokenizer_hashes(tokenizer)
        write_tokenizer(self.folder, tokenizer)
        if plugin:
            record["plugin"] = plugin.record.model_dump()
            write_bytes(self.folder / COPY_FILE, plugin.source)
        write_json(self.record_file, record | {"starts": [*starts, start]})
        self.write_config(config)

    def write_config(self, config: Config) -> None:
        settings = yaml.safe_dump(config.model_dump(mode="json"), sort_keys=False)
        write_bytes(self.config_file, settings.encode())

    def add_to_start(self, **facts: object) -> None:
        """Add what has been decided since `begin` to the newest start in `run.json`."""
        record = read_json(self.record_file)
        record["starts"][-1] |= facts
        write_json(self.record_file, record)

    def _refuse(self, changes: list[str], *advice: str) -> None:
        if changes:
            lines = f"{self.folder} holds another run:", *changes, *advice, ELSEWHERE
            raise UserError("\n".join(lines))


def not_a_model(folder: Path) -> UserError:
    runs = [str(path) for path in sorted(folder.parent.glob("*")) if Run(path).exists]
    problem = "is neither a run folder nor a model folder" if folder.exists() else "does not exist"
    return UserError(f"{folder} {problem}." + (f"\nRuns there: {', '.join(runs)}." if runs else ""))

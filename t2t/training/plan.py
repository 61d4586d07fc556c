"""Planning a run: whether it is fresh, resumed or forked, and with which config.

This is the only file that rewrites a config on the way to training. The first host decides, and
broadcasts its decisions, so the hosts cannot disagree about what the run folder held.
"""

import os
import re
import tempfile
import time
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

from t2t.backends import multihost
from t2t.config import (
    LONGEST_INPUT,
    SMALLEST_VOCABULARY,
    Config,
    Role,
    differences,
    role_of,
    settings_of,
    validate,
)
from t2t.config.plugin import Plugin, PluginLike
from t2t.data.cleaning import History
from t2t.data.plain_text import find_file
from t2t.errors import UserError
from t2t.inference.loading import absolute_path, describe
from t2t.runs import run_corpora
from t2t.runs.checkpoints import Checkpoints, disk_needed
from t2t.runs.run_folder import ELSEWHERE, Run, changes_text, versions
from t2t.runtime.console import notice
from t2t.runtime.files import check_writable, is_cloud, locate, size_of, write_bytes
from t2t.sizing.parameters import count_parameters, count_trainable
from t2t.tasks.registry import spec_of
from t2t.training.variants import fine_tuning, plugins

Kind = Literal["fresh", "resumed", "forked"]

# Config keys that name files which every host reads. Each host may mount them at a different path.
_HOST_PATHS = {
    "data.train",
    "data.valid",
    "data.test",
    "data.back_translate",
    "data.back_translator",
    "train.init",
    "train.vectors",
    "distill.teacher",
}
_SHARED_FOLDER_SECONDS = 15  # How long a network file system may take to show a new file.
_DISK_REMEDY = "Free some space, or choose another run folder: --run DIR, or RUN=DIR with make."
_CLOUD_REMEDY = "Check that the bucket exists, and that this machine's credentials may write to it."


@dataclass(frozen=True)
class Fork:
    """`--fork RUN[:STEP]`: the checkpoint that a new run starts from, by default the newest."""

    parent: Run
    step: int | None

    @classmethod
    def parse(cls, name: str | os.PathLike[str]) -> Self:
        folder, _, step = str(name).rpartition(":")
        if folder and re.fullmatch(r"\d{1,10}", step) and not Run(locate(name)).exists:
            return cls(Run(locate(folder)), int(step))
        return cls(Run(locate(name)), None)

    def __str__(self) -> str:
        return f"{self.parent.folder}{'' if self.step is None else f':{self.step}'}"


@dataclass(frozen=True)
class RunPlan:
    """Everything that is decided about a run before its corpus is read."""

    kind: Kind
    """A forked run counts as "resumed" once it has a checkpoint of its own."""
    config: Config
    """The final config, which nothing changes again before training."""
    plugin: Plugin | None
    fork: Fork | None
    earlier: Run | None
    """The run whose vocabulary and weights are continued: the run itself, or a fork's parent."""
    step: int
    """The step of the checkpoint of `earlier` to start from, unless that checkpoint is damaged.

    At step 0 the weights come from `train.init` or `train.vectors`, and are otherwise random.
    """
    history: History
    """The files and held-out pairs that `earlier` recorded, and the sentences not to hold out."""


def plan(
    config: Config,
    run: Run | None = None,
    fork: Fork | None = None,
    plugin: PluginLike | None = None,
) -> RunPlan:
    """Decide whether a run is fresh, resumed or forked, and settle its config and plug-in.

    Refuses a run that conflicts with its folder, its parent or its plug-in. All hosts must call
    this together. With several hosts or in a bucket, it writes and removes a probe file in the run
    folder, and changes no other file there. Without `run`, it plans a fresh run only to prepare the
    data.
    """
    decisions: dict[str, Any] = {}
    loaded = None
    if multihost.is_leader():
        if run:  # This comes first, because listing a bucket that does not exist is an error.
            check_folder_is_writable(run)
        kind, step = _find_start(run, fork)
        earlier = _earlier_run(kind, run, fork)
        config = inherit_settings(config, run, earlier)
        if loaded := plugins.load_plugin(plugin, config, earlier, is_fork=kind == "forked"):
            config = fit_to_plugin(config, loaded)
        if run:
            check_folder(config, run)
        if earlier and kind == "forked":
            _check_fork_settings(config, earlier, step)
        decisions = {"kind": kind, "step": step, "config": config.model_dump(mode="json")}

    decisions = multihost.broadcast(lambda: decisions)
    if not multihost.is_leader():
        config = _with_own_paths(decisions["config"], config)
        loaded = Plugin.load(plugin, config.plugin) if plugin else None
    facts = {"the plug-in": loaded and loaded.record.model_dump(exclude={"file"})}
    multihost.assert_equal(facts, "Give every host the same --plugin and settings.")
    if run:
        _check_shared_folder(run)
    kind, step = decisions["kind"], decisions["step"]
    earlier = _earlier_run(kind, run, fork)
    history = run_corpora.history(config, run, earlier if kind == "forked" else None)
    return RunPlan(kind, config, loaded, fork, earlier, step, history)


def _find_start(run: Run | None, fork: Fork | None) -> tuple[Kind, int]:
    """Return whether the run is fresh, resumed or forked, and the step that it starts from."""
    if not run:
        return "fresh", 0
    newest = max(Checkpoints(run.checkpoints).steps(), default=0)
    if fork and run.folder.resolve() == fork.parent.folder.resolve():
        raise UserError(f"{run.folder} cannot be its own fork.\n{ELSEWHERE}")
    if fork and not newest:
        if not fork.parent.exists:
            raise UserError(f"{fork.parent.folder} is not a run folder. Give --fork RUN[:STEP].")
        steps = Checkpoints(fork.parent.checkpoints).resumable()
        if not steps or fork.step not in (None, *steps):
            raise UserError(
                f"{fork} is no checkpoint with the optimizer's state. "
                f"The steps that can be forked are: {', '.join(map(str, steps)) or 'none'}."
            )
        return "forked", fork.step or steps[-1]
    if not run.has_begun:
        return "fresh", 0
    if fork and all(start.fork != str(fork) for start in run.record().starts):
        raise UserError(f"{run.folder} holds a run that is not this fork.\n{ELSEWHERE}")
    return "resumed", newest


def _earlier_run(kind: Kind, run: Run | None, fork: Fork | None) -> Run | None:
    return {"fresh": None, "resumed": run, "forked": fork.parent if fork else None}[kind]


def inherit_settings(config: Config, run: Run | None, earlier: Run | None = None) -> Config:
    """Return `config` with the settings it inherits from a model, a tokenizer or an earlier run.

    `earlier` is the run to resume or fork, by default `run` if that has begun. Its stored model
    shape and vocabulary size are used, so `train.init` and `data.tokenizer` need no longer exist.
    """
    earlier = earlier or (run if run and run.has_begun else None)
    stored = earlier.config() if earlier else None
    if config.train.init:
        config = _with_starting_model(config, config.train.init, run, stored)
    elif config.train.trim_vocabulary:
        raise UserError("train.trim_vocabulary needs a model whose vocabulary to trim: --init.")
    elif config.adapt.freezes:
        raise UserError(f"adapt.method={config.adapt.method} needs a model to adapt: --init.")
    # Keep the run's own setting, so that a run begun without the language check still resumes.
    if stored:
        config = _with_keys(config, "data", check_languages=stored.data.check_languages)
    if name := config.data.tokenizer:
        size = stored.data.vocab_size if stored else fine_tuning.read_tokenizer(name).source.size
        size = max(SMALLEST_VOCABULARY, size)
        config = _with_keys(config, "data", tokenizer=str(absolute_path(name)), vocab_size=size)
    if name := config.data.back_translator:
        files = tuple(str(find_file(each)) for each in config.data.back_translate)
        translator = str(absolute_path(name))
        config = _with_keys(config, "data", back_translate=files, back_translator=translator)
    if config.distill.teacher:
        config = _with_keys(config, "distill", teacher=str(absolute_path(config.distill.teacher)))
    return config


def _with_starting_model(
    config: Config, name: str, run: Run | None, stored: Config | None
) -> Config:
    """Return `config` with the shape, vocabulary size and input limit of the `train.init` model."""
    init = absolute_path(name)
    if run and run.folder.resolve() in (init, init.parent) and run.exists:
        raise UserError(f"{run.folder} cannot start from its own model.\n{ELSEWHERE}")
    if stored:
        config = _with_whisper_audio(config, stored.media.model_dump(mode="json"))
        shape, size, limit = stored.model, stored.data.vocab_size, stored.data.max_input_length
        if stored.train.init == str(path := locate(name).resolve()):
            init = path  # Once its folder is gone, a relative path looks like a Hugging Face name.
    else:
        start = describe(init)
        config = _with_whisper_audio(config, start.task.config_keys.get("media", {}))
        fine_tuning.check_starting_model(start.task, config, init)
        shape, size = start.model, max(SMALLEST_VOCABULARY, start.spec().text_vocab_size)
        limit = None if start.task.media else min(start.task.max_length, LONGEST_INPUT)

    if config.export_to and shape.positions == "rotary":
        raise UserError(
            f"{init} has rotary positions, which transformers cannot express, and fine-tuning "
            "keeps them.\nLeave export_to out, or start from another model."
        )
    inherited, given = shape.model_dump(), config.model.model_dump(exclude_unset=True)
    clashes = [
        f"  model.{key} is {inherited[key]} there, and {value} here"
        for key, value in given.items()
        if value != inherited[key] and role_of(f"model.{key}") != Role.REGULARIZER
    ]
    if clashes:
        lines = [f"Fine-tuning keeps the shape of {init}:", *clashes, "Leave those keys out."]
        raise UserError("\n".join(lines))
    settings = config.model_dump() | {"model": inherited | given}
    settings["train"]["init"] = str(init)
    has_learned_positions = shape.positions == "learned" and not config.data.media
    if has_learned_positions and "max_length" not in config.data.model_fields_set:
        settings["data"]["max_length"] = min(config.data.max_length, shape.max_positions)
    if limit and limit > config.data.max_length and not config.data.max_input_length:
        settings["data"]["max_input_length"] = limit
    if not config.train.new_vocabulary:
        settings["data"]["vocab_size"] = size
    return validate(Config, settings, f"the config, with the shape of {init}")


def _with_whisper_audio(config: Config, media: dict[str, Any]) -> Config:
    """Fill the unset audio settings of `config` from `media`, if those describe a Whisper model."""
    if media.get("front_end") != "whisper" or config.media.kind != "audio":
        return config
    settings = config.model_dump(exclude_unset=True)
    settings["media"] = media | {"language": None} | settings["media"]
    settings["data"]["max_length"] = settings["media"]["window"]
    return validate(Config, settings, "the config, with Whisper's audio")


def fit_to_plugin(config: Config, plugin: Plugin) -> Config:
    """Test `plugin`, and return `config` with the plug-in's settings and a batching it allows."""
    is_new_and_rotary = config.model.positions == "rotary" and not config.train.init
    if is_new_and_rotary and plugins.needs_added_positions(config, plugin):
        notice(
            f"{plugin.path} replaces the positions or self-attention. So positions are added to "
            "the embeddings, and are not rotary: model.positions=sinusoidal."
        )
        config = _with_keys(config, "model", positions="sinusoidal")
    findings = plugins.check_plugin(config, plugin)
    if findings.depends_on_packing and config.train.batching == "packed":
        notice(
            f"With {plugin.path}, a pair's logits depend on its place in a packed row. "
            "So each pair gets a row of its own: train.batching=buckets."
        )
        config = _with_keys(config, "train", batching="buckets")
    return config.model_copy(update={"plugin": plugin.record.settings})


def _with_keys(config: Config, section: str, **keys: object) -> Config:
    return config.model_copy(update={section: getattr(config, section).model_copy(update=keys)})


def _with_own_paths(settings: dict[str, Any], own: Config) -> Config:
    """Build a config from the first host's `settings`, with the file paths of the config `own`."""
    own_settings = own.model_dump(mode="json")
    for section, key in (path.split(".") for path in _HOST_PATHS):
        settings[section][key] = own_settings[section][key]
    return validate(Config, settings, "the first host's config")


def check_folder_is_writable(run: Run) -> None:
    check_writable(run.folder, _CLOUD_REMEDY if is_cloud(run.folder) else _DISK_REMEDY)


def check_folder(config: Config, run: Run) -> None:
    """Refuse a folder that holds a different run, is past `train.steps`, or cannot be resumed."""
    run.check_settings(config)
    newest = max(Checkpoints(run.checkpoints).steps(), default=0)
    if newest > config.train.steps:
        raise UserError(f"{run.folder} is at step {newest:,} already. Raise train.steps to that.")
    if run.has_model and not newest:
        raise UserError(
            f"{run.folder} holds a model but no checkpoint to resume from.\n{ELSEWHERE}"
        )


def check_disk_space(config: Config, run: Run) -> None:
    """Refuse a run whose checkpoints will not fit on the disk."""
    model_spec = spec_of(config)
    trained = count_trainable(model_spec)
    if is_cloud(run.folder):  # Each checkpoint, with Adam's two moments, is first written locally.
        check_writable(Path(tempfile.gettempdir()), "Set TMPDIR to a larger disk.", 12 * trained)
        return
    size = disk_needed(trained, config.train) - size_of(run.checkpoints)
    if not Checkpoints(run.checkpoints).steps():  # Any frozen weights have yet to be written.
        size += 4 * (count_parameters(model_spec) - trained)
    check_writable(run.folder, _DISK_REMEDY, size)


def _check_fork_settings(config: Config, parent: Run, step: int) -> None:
    changes = {
        key: values
        for key, values in differences(parent.config(), config).items()
        if not role_of(key).may_change_in_fork
    }
    if changes:
        lines = changes_text(changes)
        raise UserError("\n".join(["A fork keeps its parent's model and data:", *lines]))
    if step >= config.train.steps:
        raise UserError(f"The fork would start after step {step:,}. Raise train.steps above that.")


def check_same_config(config: Config) -> None:
    """Refuse to go on unless all hosts were given the same settings, and have the same versions."""
    settings = {key: value for key, value in settings_of(config).items() if key not in _HOST_PATHS}
    settings |= {f"the version of {name}": versions()[name] for name in ("t2t-jax", "jax", "flax")}
    multihost.assert_equal(settings, "Give every host the same config, overrides and set-up.")


def _check_shared_folder(run: Run) -> None:
    """Check that all hosts share the run folder, by looking for a file the first host writes."""
    if multihost.count() == 1:
        return
    probe = run.folder / multihost.broadcast(lambda: f".t2t-{uuid.uuid4().hex}")
    multihost.broadcast(lambda: write_bytes(probe, b""))
    deadline = time.monotonic() + _SHARED_FOLDER_SECONDS
    while not probe.exists() and time.monotonic() < deadline:
        time.sleep(0.5)
    sees = multihost.all_gather(probe.exists())
    multihost.broadcast(probe.unlink)
    if not all(sees):
        raise UserError(
            f"Host {sees.index(False)} does not share the run folder {run.folder}.\n"
            "Give --run (RUN with make) a gs:// path, or a folder on a file system that all mount."
        )

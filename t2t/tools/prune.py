"""`t2t.prune`: cut a model down with `prune_weights`, and then train it until it recovers."""

import os
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import t2t
from t2t.backends import devices
from t2t.config import Config, DistillConfig, ModelConfig, validate
from t2t.config.loading import ConfigLike, Override, configure, load_config, parse_overrides
from t2t.config.plugin import LAYERS, PluginLike, check_named
from t2t.data.splits import gather_for_training
from t2t.errors import UserError
from t2t.inference.loading import absolute_path, describe, load, load_plain
from t2t.inference.predictor import Predictor
from t2t.interop.exporting import check_exportable
from t2t.interop.importing import hub_name
from t2t.parameters import digest
from t2t.runs import run_corpora
from t2t.runs.run_folder import Run
from t2t.runtime import cache, outputs
from t2t.runtime.console import notice, warn
from t2t.runtime.files import fingerprint, is_path, locate
from t2t.tools.prune_weights import prune_weights, sample_batches
from t2t.training.hooks import Callback


def prune(
    model: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *overrides: Override,
    heads: int | None = None,
    kv_heads: int | None = None,
    d_ff: int | None = None,
    encoder_layers: int | None = None,
    decoder_layers: int | None = None,
    steps: int | None = None,
    config: ConfigLike | None = None,
    plugin: PluginLike | None = None,
    callbacks: Iterable[Callback] = (),
) -> Predictor:
    """Remove a model's least important layers, heads and units, and train the rest to recover.

    Args:
        model: A run folder, a model folder or a Hugging Face name.
        output: The run folder of the recovery, or with `steps=0` the model folder to make.
        *overrides: Settings for the recovery, such as "train.lr_scale=0.1".
        heads: The number of heads to keep in each attention layer.
        kv_heads: The number of key and value heads to keep, for grouped-query attention.
        d_ff: The number of units to keep in each feed-forward layer.
        encoder_layers: The number of layers to keep in the encoder.
        decoder_layers: The number of layers to keep in the decoder.
        steps: The training steps after pruning, by default a quarter of `train.steps`.
        config: A config with the data and the optimizer to use, by default the run's.
        plugin: The plug-in that the model was trained with.
        callbacks: Functions to call with each line of metrics, as in `train`.

    Returns:
        The pruned model.

    Example:
        >>> small = t2t.prune("runs/multi30k", "runs/pruned", heads=2, decoder_layers=1)
    """
    counts = {"heads": heads, "kv_heads": kv_heads, "d_ff": d_ff}
    counts |= {"encoder_layers": encoder_layers, "decoder_layers": decoder_layers}
    if not (wanted := {key: count for key, count in counts.items() if count is not None}):
        flags = ", ".join(f"--{key.replace('_', '-')}" for key in counts)
        raise UserError(f"Say what to keep, with one or more of {flags}.")
    if min(wanted.values()) < 1 or (steps or 0) < 0:
        raise UserError("Pruning keeps at least 1 of everything, and --steps is 0 or more.")
    if not is_path(model):
        raise UserError(
            "Pruning takes a folder or a name. Save a loaded model first: .save(folder)."
        )
    origin, folder = Run(locate(model)), locate(output)
    if steps == 0 or not Run(folder).exists or folder.resolve() == origin.folder.resolve():
        outputs.check_new_folder(folder)
    if not config and not origin.exists:
        raise UserError(f"{model} is not a run, so it names no corpus for pruning. Give --config.")
    settings = load_config(config, *overrides) if config else origin.config(*overrides)
    if not config and steps != 0 and (record := origin.record().plugin):
        check_named(record, plugin, origin.folder)  # The plug-in may define the optimizer.

    pruned = prune_into_cache(origin.folder, settings, wanted, plugin)
    if steps == 0:
        smaller = load(pruned, plugin=plugin)
        smaller.save(folder)
        return smaller
    if (earlier := Run(folder)).has_begun and earlier.config().model == describe(pruned).model:
        # When the recovery training resumes, it keeps the pruned model that it started from.
        pruned = locate(earlier.config().train.init or pruned)
    steps = steps or max(1, settings.train.steps // 4)
    distill = _choose_teacher(origin, settings, earlier, overrides)
    recovery = _recovery_config(pruned, settings, distill, steps, overrides)
    return t2t.train(recovery, output, plugin=plugin, callbacks=callbacks)


def prune_into_cache(
    name: Path, config: Config, wanted: Mapping[str, int], plugin: PluginLike | None
) -> Path:
    """Prune the model `name` to the `wanted` sizes, which are keyed as in the `model` section.

    Returns the path of the pruned model's folder in the cache.
    """
    # JAX fixes the number of CPU devices on first use. Create the mesh now, so that the training
    # after pruning has as many devices as it needs.
    devices.make_mesh(config.train.devices)
    metadata, weights = load_plain(name, plugin)
    if config.export_to:
        check_exportable(metadata, config.export_to, name)
    if metadata.spec().plugged(*LAYERS):
        raise UserError(
            f"{name} has layers from a plug-in, and pruning knows only the built-in layers."
        )
    if metadata.task.name != config.task:
        raise UserError(
            f"{name} has task={metadata.task.name}, but the config has task={config.task}."
        )
    task = metadata.task.with_languages(*config.data.languages, name)
    metadata = replace(metadata, task=task)
    shape = _pruned_shape(metadata.model, wanted, name)
    history = run_corpora.history(config, origin if (origin := Run(locate(name))).exists else None)
    text, seen = gather_for_training(config.data, history), run_corpora.trained_by(str(name))

    def make(folder: Path) -> dict[str, Any]:
        batches = sample_batches(metadata, config, text)
        smaller = prune_weights(metadata, weights, shape, batches)
        replace(metadata, model=shape).write(folder, smaller)
        # Record the original's training pairs, so that later training never tests on them.
        run_corpora.store_trained(folder, seen)
        return {}

    settings = metadata.decode.model_dump(), shape.model_dump(), config.data.languages
    plugged = [metadata.plugin_record.model_dump()] if metadata.plugin_record else []
    vocabulary = task.tokenizer.sha256, task.max_length, *plugged
    data = text.key, config.data.max_length, zlib.crc32(seen.tobytes())
    key = fingerprint(digest(weights), vocabulary, settings, data)
    return cache.cached(f"pruned/{key}", make)[0]


def _choose_teacher(
    origin: Run, config: Config, recovery: Run, overrides: Sequence[Override]
) -> DistillConfig:
    """Choose the `distill` settings for training after pruning. The default teacher is `origin`.

    If the unpruned model was trained on a teacher's translations, they are used again,
    because the corpus's own targets would undo what the model gained from its teacher.
    """
    unpruned = DistillConfig(teacher=str(absolute_path(str(origin.folder))))
    if parse_overrides(overrides).get("distill", {}).keys() & {"teacher", "method"}:
        return unpruned
    if recovery.has_begun:  # A resumed run keeps the teacher that it started with.
        return began if (began := recovery.config().distill).translations else unpruned
    learned = config.distill
    if origin.exists and not learned.teacher:
        learned = origin.config().distill
    if not learned.translations:
        return unpruned
    if not locate(teacher := str(learned.teacher)).exists() and not hub_name(teacher):
        warn(
            f"{origin.folder} learned the translations of {teacher}, which is gone. The recovery "
            f"learns the translations of {origin.folder} instead."
        )
        return unpruned.model_copy(update={"method": "both"})
    notice(f"{origin.folder} learned the translations of {teacher}, and so does the recovery.")
    return learned


def _recovery_config(
    pruned: Path, config: Config, distill: DistillConfig, steps: int, overrides: Sequence[Override]
) -> Config:
    """Build the config that retrains a pruned model, at half the original peak learning rate."""
    old, warmup = config.train, max(1, steps // 20)
    changes = {"init": str(pruned), "steps": steps, "warmup_steps": warmup, "decay": "linear"}
    changes |= {
        "lr_scale": old.lr_scale * (warmup / old.warmup_steps) ** 0.5 / 2,
        "decay_fraction": 1,
    }
    changes |= {"checkpoint_every": max(1, steps // 4), "valid_every": steps, "average_last": 1}
    dropped = {"like", "new_vocabulary", "vectors", "keep", "patience", "r_drop"}
    settings = config.model_dump(include={"task", "media", "decode", "plugin"}) | {
        # Leave out `data.tokenizer`, because the pruned model brings its own tokenizer. The
        # teacher passes on what it has learned from back-translated pairs.
        "data": config.data.model_dump(exclude={"tokenizer", "back_translate", "back_translator"}),
        "name": f"{config.name}-pruned",
        "train": old.model_dump(exclude=dropped) | changes,
        "distill": distill.model_dump(),
    }
    return configure(settings, overrides, "the recovery's config")


def _pruned_shape(model: ModelConfig, wanted: Mapping[str, int], name: Path) -> ModelConfig:
    """Return `model` with the `wanted` sizes. Raises a `UserError` if pruning cannot reach them."""
    d_k, d_v = model.head_widths
    settings = model.model_dump() | {"kv_heads": model.num_kv_heads, "d_k": d_k, "d_v": d_v}
    for key, value in wanted.items():
        if value > settings[key]:
            raise UserError(f"{name} has model.{key}={settings[key]}, so cannot keep {value}.")
    if all(settings[key] == value for key, value in wanted.items()):
        raise UserError(f"{name} has that shape already. Ask for a smaller shape.")
    heads = wanted.get("heads", model.heads)
    left = heads if model.num_kv_heads == model.heads else model.num_kv_heads
    shared = wanted.get("kv_heads", left)
    if left % shared or heads % left:
        raise UserError(
            f"{heads} heads with {left} key and value heads cannot make {shared} equal groups."
        )
    settings |= {**wanted, "kv_heads": None if shared == heads else shared}
    return validate(ModelConfig, settings, "the pruned shape")

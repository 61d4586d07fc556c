"""`t2t prune`: choose what to remove from a model, remove it, and let the rest recover."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import numpy as np

from t2t.checkpoint import run_corpora
from t2t.checkpoint.model_folder import ModelMetadata
from t2t.checkpoint.run_folder import Run
from t2t.compress import pruning
from t2t.config import Config, ModelConfig, validate
from t2t.config.loading import configure
from t2t.config.spec import ModelSpec
from t2t.data.encoding import encode_pairs
from t2t.data.gathering import gather_for_training
from t2t.data.sides import Batch, Ragged
from t2t.data.splits import Splits
from t2t.distributed import devices
from t2t.errors import UserError
from t2t.inference.loading import load_plain
from t2t.parameters import Parameters, digest
from t2t.sizing.parameters import count_parameters
from t2t.system import cache
from t2t.system.console import notice
from t2t.system.files import fingerprint, locate
from t2t.training.input_pipeline import make_data_loader
from t2t.training.variants.fine_tuning import absolute_path
from t2t.workflows.importance import importance, mean_loss

_PAIRS, _BATCH_TOKENS = 1000, 256


def prune_model(name: Path, config: Config, wanted: Mapping[str, int]) -> Path:
    """Prune a model to the `wanted` values of `model.*`.

    Returns the new model folder, in the cache.
    """
    devices.make_mesh(config.train.devices)  # Recovery's devices must be made first.
    metadata, weights = load_plain(name)
    if metadata.task.name != config.task:
        raise UserError(f"{name} is for {metadata.task.name}, and the config for {config.task}.")
    task = metadata.task.with_languages(*config.data.languages, name)
    metadata = replace(metadata, task=task)
    shape = _smaller(metadata.model, wanted, name)
    history = run_corpora.history(config, origin if (origin := Run(locate(name))).exists else None)
    text = gather_for_training(config.data, history)

    def make(folder: Path) -> dict[str, Any]:
        batches = _sample(metadata, config, text)
        replace(metadata, model=shape).write(folder, _cut(metadata, weights, shape, batches))
        return {}

    settings = metadata.decode.model_dump(), shape.model_dump(), config.data.languages
    vocabulary = task.tokenizer.sha256, task.max_length
    key = fingerprint(digest(weights), vocabulary, settings, text.key, config.data.max_length)
    return cache.cached(f"pruned/{key}", make)[0]


def recovery(
    name: Path, pruned: Path, config: Config, steps: int, overrides: Sequence[str]
) -> Config:
    """The config for training a pruned model until it recovers.

    It has half the original peak learning rate, and the unpruned model as its teacher.
    """
    old, warmup = config.train, max(1, steps // 20)
    train = {"init": str(pruned), "steps": steps, "warmup_steps": warmup, "decay": "linear"}
    train |= {
        "lr_scale": old.lr_scale * (warmup / old.warmup_steps) ** 0.5 / 2,
        "decay_fraction": 1,
    }
    train |= {"checkpoint_every": max(1, steps // 4), "valid_every": steps, "average_last": 1}
    unfit = {"new_vocabulary", "vectors", "keep", "patience", "r_drop"}
    settings = config.model_dump(include={"task", "media", "data", "decode"}) | {
        "name": f"{config.name}-pruned",
        "train": old.model_dump(exclude=unfit) | train,
        "distill": {"teacher": str(absolute_path(str(name)))},
    }
    return configure(settings, overrides, "the recovery's config")


def _smaller(model: ModelConfig, wanted: Mapping[str, int], name: Path) -> ModelConfig:
    d_k, d_v = model.head_widths
    settings = model.model_dump() | {"kv_heads": model.num_kv_heads, "d_k": d_k, "d_v": d_v}
    for key, value in wanted.items():
        if value > settings[key]:
            raise UserError(f"{name} has model.{key}={settings[key]}, so cannot keep {value}.")
    if all(settings[key] == value for key, value in wanted.items()):
        raise UserError(f"{name} has that shape already. Ask for a smaller one.")
    heads = wanted.get("heads", model.heads)
    left = heads if model.num_kv_heads == model.heads else model.num_kv_heads
    shared = wanted.get("kv_heads", left)
    if left % shared or heads % left:
        raise UserError(
            f"{heads} heads with {left} keys and values cannot make {shared} equal groups."
        )
    settings |= {**wanted, "kv_heads": None if shared == heads else shared}
    return validate(ModelConfig, settings, "the pruned shape")


def _sample(metadata: ModelMetadata, config: Config, text: Splits) -> list[Batch]:
    task, sources, targets = metadata.task, [], []
    for direction, pairs in text.samples_by_direction(_PAIRS).items():
        task.check([target for _, target in pairs], "a sample of data.train")
        encoded = encode_pairs(pairs, task.tokenizer, direction)
        sources.append(encoded[0])
        targets.append(encoded[1])
    sides = Ragged.joined(sources), Ragged.joined(targets)
    longest = min(task.max_length, config.data.max_length)
    fitting = np.flatnonzero(np.maximum(*(side.lengths() for side in sides)) <= longest)
    if not len(fitting):
        raise UserError(f"The pairs of data.train have over {longest} tokens. Give shorter ones.")
    train = config.train.model_copy(update={"batching": "packed", "batch_tokens": _BATCH_TOKENS})
    one = devices.mesh_of(jax.local_devices()[:1])
    source, target = (side.take(fitting) for side in sides)
    batches = make_data_loader(source, target, train, one, 2**20, config.data.is_parallel)
    updates = range(batches.plan.updates_per_epoch)
    return [jax.tree.map(lambda cells: cells[0], batches[number]) for number in updates]


def _cut(
    metadata: ModelMetadata, weights: Parameters, shape: ModelConfig, batches: list[Batch]
) -> Parameters:
    model_spec = metadata.spec()
    before = mean_loss(model_spec, weights, batches)
    for stack in "encoder", "decoder":
        while getattr(model_spec.config, f"{stack}_layers") > getattr(shape, f"{stack}_layers"):
            model_spec, weights = _without_a_layer(model_spec, weights, stack, batches)
    model = model_spec.config
    if (shape.heads, shape.d_ff) != (model.heads, model.d_ff):
        scores = importance(model_spec, weights, batches)
        weights = pruning.with_units(weights, scores, shape.d_ff)
        weights = pruning.with_heads(weights, model, scores, shape.heads)
    weights = pruning.with_key_heads(
        weights, min(model.num_kv_heads, shape.heads), shape.num_kv_heads
    )
    old, new = metadata.spec(), replace(model_spec, config=shape)
    notice(
        f"Pruned from {count_parameters(old):,} to {count_parameters(new):,} parameters. "
        f"On a sample, the loss goes from {before:.3f} to {mean_loss(new, weights, batches):.3f}."
    )
    return weights


def _without_a_layer(
    model_spec: ModelSpec, weights: Parameters, stack: str, batches: list[Batch]
) -> tuple[ModelSpec, Parameters]:
    """The model without that layer of `stack` whose removal raises the loss least."""
    layers = range(getattr(model_spec.config, f"{stack}_layers"))
    config = model_spec.config.model_copy(update={f"{stack}_layers": len(layers) - 1})
    shallower = replace(model_spec, config=config)
    if config.share_layers:
        return shallower, weights
    options = [
        pruning.with_layers(weights, stack, [kept for kept in layers if kept != gone])
        for gone in layers
    ]
    return shallower, min(options, key=lambda candidate: mean_loss(shallower, candidate, batches))

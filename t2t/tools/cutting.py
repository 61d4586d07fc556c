"""Choosing which layers, heads and units a model can best do without, and removing them."""

from dataclasses import replace

import jax
import numpy as np

from t2t.backends import devices
from t2t.config import Config, ModelConfig
from t2t.config.spec import ModelSpec
from t2t.data.sides import Batch, Ragged
from t2t.data.splits import Splits
from t2t.data.store import encode_pairs
from t2t.errors import UserError
from t2t.parameters import Parameters
from t2t.runs.model_folder import ModelMetadata
from t2t.runtime.console import notice
from t2t.sizing.parameters import count_parameters
from t2t.tools import pruning
from t2t.tools.importance import importance, mean_loss
from t2t.training.input_pipeline import make_data_loader

_PAIRS, _BATCH_TOKENS = 1000, 256


def sample(metadata: ModelMetadata, config: Config, text: Splits) -> list[Batch]:
    task, sources, targets = metadata.task, [], []
    for direction, pairs in text.samples_by_direction(_PAIRS).items():
        task.check_references([target for _, target in pairs], "a sample of data.train")
        encoded = encode_pairs(pairs, task.tokenizer, direction)
        sources.append(encoded[0])
        targets.append(encoded[1])
    sides = Ragged.joined(sources), Ragged.joined(targets)
    longest = min(task.max_length, config.data.max_length)
    fitting = np.flatnonzero(np.maximum(*(side.lengths() for side in sides)) <= longest)
    if not len(fitting):
        raise UserError(f"The pairs of data.train have over {longest} tokens. Give shorter ones.")
    batching = config.train.batching if metadata.plugin else "packed"
    small = config.train.model_copy(update={"batching": batching, "batch_tokens": _BATCH_TOKENS})
    one = devices.mesh_of(jax.local_devices()[:1])
    source, target = (side.take(fitting) for side in sides)
    batches = make_data_loader(source, target, small, one, 2**20, config.data.sides_are_alike)
    updates = range(batches.plan.updates_per_epoch)
    return [jax.tree.map(lambda cells: cells[0], batches[number]) for number in updates]


def cut(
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
        f"On a sample of the training corpus, the loss is {before:.3f} for the original, and "
        f"{mean_loss(new, weights, batches):.3f} for the pruned model before any recovery."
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

"""Finding the layers, heads and units that a model needs least, and cutting them out.

Every layer keeps the same number of heads and feed-forward units. An ordinary config therefore
describes a pruned model, and its model folder needs no record of the pruning.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import jax
import numpy as np

from t2t.backends import devices
from t2t.config import Config, ModelConfig
from t2t.config.spec import ModelSpec
from t2t.data.sides import Batch, Ragged
from t2t.data.splits import Splits
from t2t.data.store import encode_pairs
from t2t.errors import UserError
from t2t.model.weights import build_model
from t2t.parameters import Parameters
from t2t.runs.model_folder import ModelMetadata
from t2t.runtime.console import notice
from t2t.sizing.parameters import count_parameters
from t2t.training.input_pipeline import make_data_loader
from t2t.training.objectives import paper_objective

_SAMPLE_PAIRS, _BATCH_TOKENS = 1000, 256
_BATCHES_PER_LAYER = 16  # Whole layers differ so much that a few batches rank them.
# The name endings of the output matrices of attention and feed-forward sub-layers.
_LAST_PROJECTIONS = ".output.weight", ".outer.weight"
Importance = Mapping[str, np.ndarray]
"""For each sub-layer's name, how much the loss depends on each of its heads or units."""


def sample_batches(metadata: ModelMetadata, config: Config, text: Splits) -> list[Batch]:
    """Return small batches of sampled training pairs, for measuring what pruning can remove."""
    task, sources, targets = metadata.task, [], []
    for direction, pairs in text.samples_by_direction(_SAMPLE_PAIRS).items():
        task.check_references([target for _, target in pairs], "a sample of data.train")
        encoded = encode_pairs(pairs, task.tokenizer, direction)
        sources.append(encoded[0])
        targets.append(encoded[1])
    sides = Ragged.joined(sources), Ragged.joined(targets)
    longest = min(task.max_length, config.data.max_length)
    fitting = np.flatnonzero(np.maximum(*(side.lengths() for side in sides)) <= longest)
    if not len(fitting):
        raise UserError(
            f"All sampled pairs of data.train have over {longest} tokens. Shorten them."
        )
    batching = config.train.batching if metadata.plugin else "packed"
    small = config.train.model_copy(update={"batching": batching, "batch_tokens": _BATCH_TOKENS})
    one = devices.mesh_of(jax.local_devices()[:1])
    source, target = (side.take(fitting) for side in sides)
    batches = make_data_loader(source, target, small, one, 2**20, config.data.sides_are_alike)
    updates = range(batches.plan.updates_per_epoch)
    return [jax.tree.map(lambda cells: cells[0], batches[number]) for number in updates]


def prune_weights(
    metadata: ModelMetadata, weights: Parameters, shape: ModelConfig, batches: list[Batch]
) -> Parameters:
    """Return `weights` pruned to the sizes in `shape`, judging importance on `batches`.

    Whole layers are removed first, and then feed-forward hidden units and attention heads.
    """
    model_spec = metadata.spec()
    before = mean_loss(model_spec, weights, batches)
    for stack in "encoder", "decoder":
        while getattr(model_spec.config, f"{stack}_layers") > getattr(shape, f"{stack}_layers"):
            model_spec, weights = _drop_one_layer(model_spec, weights, stack, batches)
    model = model_spec.config
    if (shape.heads, shape.d_ff) != (model.heads, model.d_ff):
        scores = measure_importance(model_spec, weights, batches)
        weights = keep_units(weights, scores, shape.d_ff)
        weights = keep_heads(weights, model, scores, shape.heads)
    weights = merge_key_heads(weights, min(model.num_kv_heads, shape.heads), shape.num_kv_heads)
    old, new = metadata.spec(), replace(model_spec, config=shape)
    notice(
        f"Pruned from {count_parameters(old):,} to {count_parameters(new):,} parameters. "
        f"On a sample of the training corpus, the loss is {before:.3f} for the original, and "
        f"{mean_loss(new, weights, batches):.3f} for the pruned model before any recovery."
    )
    return weights


def _drop_one_layer(
    model_spec: ModelSpec, weights: Parameters, stack: str, batches: list[Batch]
) -> tuple[ModelSpec, Parameters]:
    """Remove the layer of `stack` whose removal raises the loss least."""
    layers = range(getattr(model_spec.config, f"{stack}_layers"))
    config = model_spec.config.model_copy(update={f"{stack}_layers": len(layers) - 1})
    shallower = replace(model_spec, config=config)
    if config.share_layers:
        return shallower, weights
    options = [
        keep_layers(weights, stack, [kept for kept in layers if kept != gone]) for gone in layers
    ]
    few = batches[:_BATCHES_PER_LAYER]
    return shallower, min(options, key=lambda candidate: mean_loss(shallower, candidate, few))


def mean_loss(model_spec: ModelSpec, parameters: Parameters, batches: Sequence[Batch]) -> float:
    """Return the mean cross-entropy per target token of `batches`, without label smoothing."""
    parameters = jax.device_put(parameters)
    loss, count = np.sum([_loss(model_spec, parameters, batch) for batch in batches], axis=0)
    return float(loss / count)


def measure_importance(
    model_spec: ModelSpec, parameters: Parameters, batches: Sequence[Batch]
) -> Importance:
    """Estimate how much removing each head or unit changes the loss (Michel et al. 2019)."""
    parameters = jax.device_put(parameters)
    each = [
        jax.device_get(_first_order_effects(model_spec, parameters, batch)) for batch in batches
    ]
    return {
        name: np.abs([batch_scores[name] for batch_scores in each]).mean(axis=0) + 1e-20
        for name in each[0]
    }


@partial(jax.jit, static_argnames="model_spec")
def _loss(
    model_spec: ModelSpec, parameters: Parameters, batch: Batch
) -> tuple[jax.Array, jax.Array]:
    sums, count = paper_objective(smoothing=0)(build_model(model_spec, parameters), batch, None)
    return sums["loss"], count


@partial(jax.jit, static_argnames="model_spec")
def _first_order_effects(model_spec: ModelSpec, parameters: Parameters, batch: Batch) -> Importance:
    """Estimate each head's and feed-forward unit's effect on one batch's loss, to first order.

    Removing a head or a unit is the same as zeroing its rows in the sub-layer's last matrix.
    """
    last = {name: x for name, x in parameters.items() if name.endswith(_LAST_PROJECTIONS)}
    gradients = jax.grad(lambda changed: _loss(model_spec, parameters | changed, batch)[0])(last)
    changes = {}
    for name, weight in last.items():
        members = model_spec.config.heads if "attention" in name else len(weight)
        sublayer = name.rsplit(".", 2)[0]
        changes[sublayer] = (gradients[name] * weight).reshape(members, -1).sum(axis=1)
    return changes


def keep_layers(parameters: Parameters, stack: str, kept: Sequence[int]) -> Parameters:
    """Return the weights with only the `kept` layers of `stack`, renumbered from 0."""
    result = {}
    for name, tensor in parameters.items():
        its_stack, number, *rest = name.split(".")
        if its_stack != stack or not number.isdecimal():
            result[name] = tensor
        elif int(number) in kept:
            result[".".join([its_stack, str(kept.index(int(number))), *rest])] = tensor
    return result


def keep_units(parameters: Parameters, importance: Importance, count: int) -> Parameters:
    """Return the weights with only the `count` most important units of each feed-forward layer."""
    result = dict(parameters)
    for sublayer in (name for name in importance if name.endswith("feed_forward")):
        kept = _most_important(importance[sublayer], count, groups=1)
        _keep_outputs(result, f"{sublayer}.inner", kept)
        _keep_outputs(result, f"{sublayer}.gate", kept)
        result[f"{sublayer}.outer.weight"] = result[f"{sublayer}.outer.weight"][kept]
    return result


def keep_heads(
    parameters: Parameters, model: ModelConfig, importance: Importance, count: int
) -> Parameters:
    """Return the weights with only the `count` most important heads of each attention layer.

    With grouped-query attention, each group keeps the same number of heads.
    """
    result, (d_k, d_v) = dict(parameters), model.head_widths
    groups = 1 if model.num_kv_heads == model.heads else model.num_kv_heads
    attentions = {name: scores for name, scores in importance.items() if name.endswith("attention")}
    for stack in ("encoder", "decoder") if model.positions == "relative" else ():
        # A stack's layers share each head's position bias, so they must all keep the same heads.
        names = [name for name in attentions if name.startswith(stack) and "self_" in name]
        together = np.sum([attentions[name] / attentions[name].sum() for name in names], axis=0)
        attentions |= dict.fromkeys(names, together)
        bias = f"{stack}.positions.bias"
        result[bias] = result[bias][:, _most_important(together, count, groups)]
    for sublayer, head_scores in attentions.items():
        kept = _most_important(head_scores, count, groups)
        _keep_outputs(result, f"{sublayer}.query", _head_columns(kept, d_k))
        if model.num_kv_heads == model.heads:
            _keep_outputs(result, f"{sublayer}.key", _head_columns(kept, d_k))
            _keep_outputs(result, f"{sublayer}.value", _head_columns(kept, d_v))
        output = f"{sublayer}.output.weight"
        result[output] = result[output][_head_columns(kept, d_v)]
    return result


def merge_key_heads(parameters: Parameters, before: int, after: int) -> Parameters:
    """Reduce the key and value heads from `before` to `after` in number, by averaging neighbors.

    This is the conversion to grouped-query attention of Ainslie et al. 2023.
    """

    def mean(tensor: np.ndarray) -> np.ndarray:
        rows = tensor.shape[:-1]
        return tensor.reshape(*rows, after, before // after, -1).mean(axis=-2).reshape(*rows, -1)

    return {
        name: mean(tensor) if name.split(".")[-2] in ("key", "value") else tensor
        for name, tensor in parameters.items()
    }


def _most_important(importance: np.ndarray, count: int, groups: int) -> np.ndarray:
    """Return the sorted indices of the `count` largest values of `importance`.

    The array is split into `groups` equal slices, and each slice supplies equally many indices.
    """
    ranks = np.argsort(-importance.reshape(groups, -1), axis=1, kind="stable")
    firsts = np.arange(groups)[:, None] * ranks.shape[1]
    return np.sort((firsts + ranks[:, : count // groups]).ravel())


def _head_columns(heads: np.ndarray, width: int) -> np.ndarray:
    return (heads[:, None] * width + np.arange(width)).ravel()


def _keep_outputs(parameters: Parameters, projection: str, kept: np.ndarray) -> None:
    """Cut a linear layer's weight and bias down to the `kept` outputs, in place."""
    for name in parameters.keys() & {f"{projection}.weight", f"{projection}.bias"}:
        parameters[name] = parameters[name][..., kept]

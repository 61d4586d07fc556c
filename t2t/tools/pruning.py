"""Layers, heads and feed-forward units cut out of the weights. What is left is a plain model.

All layers keep equally many heads and units, though not the same ones, so a config describes it.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from t2t.config import ModelConfig
from t2t.parameters import Parameters

Importance = Mapping[str, np.ndarray]
"""By a sub-layer's name, a number for each of its heads or units."""


def with_layers(parameters: Parameters, stack: str, kept: Sequence[int]) -> Parameters:
    """The `encoder` or `decoder` with only those layers, numbered anew."""
    result = {}
    for name, tensor in parameters.items():
        its_stack, number, *rest = name.split(".")
        if its_stack != stack or not number.isdecimal():
            result[name] = tensor
        elif int(number) in kept:
            result[".".join([its_stack, str(kept.index(int(number))), *rest])] = tensor
    return result


def with_units(parameters: Parameters, importance: Importance, count: int) -> Parameters:
    result = dict(parameters)
    for sublayer in (name for name in importance if name.endswith("feed_forward")):
        kept = _best(importance[sublayer], count, groups=1)
        _keep_outputs(result, f"{sublayer}.inner", kept)
        _keep_outputs(result, f"{sublayer}.gate", kept)
        result[f"{sublayer}.outer.weight"] = result[f"{sublayer}.outer.weight"][kept]
    return result


def with_heads(
    parameters: Parameters, model: ModelConfig, importance: Importance, count: int
) -> Parameters:
    """The weights with the `count` most important heads.

    Grouped-query groups keep equally many each.
    """
    result, (d_k, d_v) = dict(parameters), model.head_widths
    groups = 1 if model.num_kv_heads == model.heads else model.num_kv_heads
    attentions = {
        name: head_scores for name, head_scores in importance.items() if name.endswith("attention")
    }
    for stack in ("encoder", "decoder") if model.positions == "relative" else ():
        # Its layers share each head's bias, so they must keep the same heads.
        names = [name for name in attentions if name.startswith(stack) and "self_" in name]
        together = np.sum([attentions[name] / attentions[name].sum() for name in names], axis=0)
        attentions |= dict.fromkeys(names, together)
        bias = f"{stack}.positions.bias"
        result[bias] = result[bias][:, _best(together, count, groups)]
    for sublayer, head_scores in attentions.items():
        kept = _best(head_scores, count, groups)
        _keep_outputs(result, f"{sublayer}.query", _columns(kept, d_k))
        if model.num_kv_heads == model.heads:
            _keep_outputs(result, f"{sublayer}.key", _columns(kept, d_k))
            _keep_outputs(result, f"{sublayer}.value", _columns(kept, d_v))
        output = f"{sublayer}.output.weight"
        result[output] = result[output][_columns(kept, d_v)]
    return result


def with_key_heads(parameters: Parameters, before: int, after: int) -> Parameters:
    """The weights with fewer key and value heads, each a group's mean (Ainslie et al. 2023)."""

    def mean(tensor: np.ndarray) -> np.ndarray:
        rows = tensor.shape[:-1]
        return tensor.reshape(*rows, after, before // after, -1).mean(axis=-2).reshape(*rows, -1)

    return {
        name: mean(tensor) if name.split(".")[-2] in ("key", "value") else tensor
        for name, tensor in parameters.items()
    }


def _best(importance: np.ndarray, count: int, groups: int) -> np.ndarray:
    """The ascending indices of the `count` most important, equally many from each group."""
    ranks = np.argsort(-importance.reshape(groups, -1), axis=1, kind="stable")
    firsts = np.arange(groups)[:, None] * ranks.shape[1]
    return np.sort((firsts + ranks[:, : count // groups]).ravel())


def _columns(heads: np.ndarray, width: int) -> np.ndarray:
    return (heads[:, None] * width + np.arange(width)).ravel()


def _keep_outputs(parameters: Parameters, projection: str, kept: np.ndarray) -> None:
    for name in parameters.keys() & {f"{projection}.weight", f"{projection}.bias"}:
        parameters[name] = parameters[name][..., kept]

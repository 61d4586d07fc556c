"""Counting FLOPs. Only matrix products on real tokens count, and recomputation does not."""

from typing import Any, NamedTuple

import numpy as np

from t2t.config import ModelConfig
from t2t.config.spec import ModelSpec
from t2t.sizing.parameters import Matrices, added_matrices, count_tables, layer_matrices


class MultiplyAdds(NamedTuple):
    """Multiply-adds in a forward pass."""

    weights: Any
    added: Any
    attention: Any
    output: Any


def multiply_adds(model_spec: ModelSpec, source: Any, target: Any) -> MultiplyAdds:
    """The multiply-adds of a forward pass, for pairs of these lengths."""
    model = model_spec.config

    def through(matrices: Matrices) -> Any:
        layer = sum(matrices)
        encoder = model.encoder_layers * layer + model.distinct_layers[1] * matrices.key_and_value
        return source * encoder + target * model.decoder_layers * (
            layer + matrices.query_and_output
        )

    query_key_pairs = model.encoder_layers * source * keys_met(model, source)
    query_key_pairs += model.decoder_layers * target * (keys_met(model, target) + source)
    output = target * model.d_model * model_spec.logits
    weights = (
        through(layer_matrices(model_spec))
        + source * model_spec.input_layer.features * model.d_model
    )
    return MultiplyAdds(
        weights, through(added_matrices(model_spec)), query_key_pairs * _heads(model), output
    )


def keys_met(model: ModelConfig, length: Any) -> Any:
    """About how many keys each query attends to in self-attention, along one axis."""
    if model.attention == "full":
        return length
    # A query meets a block of 64 keys, and two running sums.
    is_linear = model.attention == "linear"
    most = (
        64 + 2 * model.head_widths[0]
        if is_linear
        else 3 * model.window + 2 * model.num_global_tokens
    )
    return np.minimum(length, most) if np.ndim(length) else min(length, most)


def passes(model_spec: ModelSpec) -> MultiplyAdds:
    """How often training computes each kind of product: forward, and for up to two gradients."""
    if model_spec.adapt.method == "head":
        return MultiplyAdds(1, 0, 1, 3)
    if model_spec.adapt.freezes:
        return MultiplyAdds(2, 3, 3, 3 if model_spec.output_layer.head_size else 2)
    is_frozen = (
        model_spec.freeze_embeddings
        and count_tables(model_spec) == 1
        and not model_spec.output_layer.head_size
    )
    return MultiplyAdds(3, 0, 3, 3 - is_frozen)


def flops_per_token(model_spec: ModelSpec, source: np.ndarray, target: np.ndarray) -> float:
    """The FLOPs of training for each target token, on pairs with these lengths."""
    made = multiply_adds(model_spec, source.astype(float), target.astype(float))
    total = sum(
        count * per_pair.sum() for count, per_pair in zip(passes(model_spec), made, strict=True)
    )
    return float(2 * total / target.sum())


def attention_dominates(model_spec: ModelSpec) -> int:
    """The length from which an encoder layer's attention costs more than all its matrices."""
    return sum(layer_matrices(model_spec)) // _heads(model_spec.config)


def layer_kinds(n: int, d: int, k: int, r: int) -> list[dict[str, Any]]:
    """The rows of the paper's table 1, for length n, width d, kernel k and neighbourhood r."""
    convolutions = max(1, int(np.ceil(np.log(n) / np.log(k) - 1e-9)))
    rows = {
        "self-attention": (("n²d", n * n * d), ("1", 1), ("1", 1)),
        "restricted attention": (("rnd", r * n * d), ("1", 1), ("n/r", -(-n // r))),
        "recurrence": (("nd²", n * d * d), ("n", n), ("n", n)),
        "convolution": (("knd²", k * n * d * d), ("1", 1), ("log_k n", convolutions)),
    }
    columns = "complexity", "sequential_steps", "path_length"
    return [{"layer": name, **dict(zip(columns, row, strict=True))} for name, row in rows.items()]


def _heads(model: ModelConfig) -> int:
    """The multiply-adds for one query-key pair, over all heads."""
    return model.heads * sum(model.head_widths)

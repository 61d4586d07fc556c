"""The number of parameters in each part of a model.

Each count has one formula. With numbers it gives the count, and with SymPy's symbols it gives the
derivation that `t2t size --explain` prints.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from t2t.config import AdaptConfig
from t2t.config.spec import ModelSpec

LETTER_MEANINGS = {
    "V": "tokens in the vocabulary",
    "S": "tokens in the source's own vocabulary, or numbers in a position of media",
    "D": "d_model",
    "F": "d_ff",
    "L": "layers in the encoder, and in the decoder unless N says otherwise",
    "N": "layers in the decoder",
    "Q": "all heads' queries together",
    "U": "all heads' outputs together",
    "K": "all keys together",
    "W": "all values together",
    "P": "learned positions, or classes of distance times heads",
    "C": "classes",
    "M": "an adapter's width, or LoRA's rank",
}
Letter = Callable[[str, int], Any]
"""A function from a formula's letter and its value to either that value or a SymPy symbol."""


def _as_number(name: str, value: int) -> int:
    return value


class ModelPart(NamedTuple):
    """A model part that occurs `copies` times, with `each` parameters. `why` explains the count."""

    copies: Any
    each: Any
    why: str

    @property
    def size(self) -> Any:
        return self.copies * self.each


class Matrices(NamedTuple):
    """The number of weights in one sub-layer's matrices, by kind and without biases."""

    query_and_output: Any
    key_and_value: Any
    feed_forward: Any


def count_parameters(model_spec: ModelSpec) -> int:
    return sum(part.size for part in parts_of(model_spec).values())


def count_trainable(model_spec: ModelSpec) -> int:
    """Count the parameters that training updates, which excludes the frozen ones."""
    if not model_spec.adapt.freezes:
        table = model_spec.vocab_size * model_spec.config.d_model
        return count_parameters(model_spec) - model_spec.freeze_embeddings * table
    parts = parts_of(model_spec)
    return sum(parts[name].size for name in adapting_parts(model_spec))


def adapting_parts(model_spec: ModelSpec) -> list[str]:
    """List the keys of `parts_of` that are trained when the rest of the model is frozen."""
    added = {"adapters": ["adapters"], "lora": ["lora_attention", "lora_feed_forward"]}
    names = [*added[model_spec.adapt.method], "norms"] if model_spec.adapt.method in added else []
    names += ["embedding_norms"] if names and model_spec.config.embedding_norm else []
    return [*names, "output_layer"] if model_spec.output_layer.head_size else names


def count_tables(model_spec: ModelSpec) -> int:
    """Count the embedding tables, including the output layer's matrix if it is not tied."""
    return (
        _input_tables(model_spec)
        + _has_output_table(model_spec)
        + bool(model_spec.input_layer.table_rows)
    )


def _input_tables(model_spec: ModelSpec) -> int:
    is_apart = model_spec.config.embeddings in ("target", "separate")
    return 2 if is_apart and model_spec.input_layer.is_shared else 1


def _has_output_table(model_spec: ModelSpec) -> bool:
    return (
        model_spec.config.embeddings in ("inputs", "separate")
        and not model_spec.output_layer.head_size
    )


def _letters(model_spec: ModelSpec, letter: Letter = _as_number) -> dict[str, Any]:
    """Map each letter of the formulas, such as D for `d_model`, to `letter(name, value)`.

    `letter` returns either the number or a SymPy symbol. Widths that are equal share a symbol, so
    the paper's model needs only five symbols.
    """
    model, (d_k, d_v) = model_spec.config, model_spec.config.head_widths
    encoder, decoder = model.distinct_layers
    relative = model.relative_buckets * model.heads
    values = {"V": model_spec.vocab_size, "D": model.d_model, "F": model.d_ff, "L": encoder}
    values |= {"N": decoder, "Q": model.heads * d_k, "U": model.heads * d_v}
    values |= {"K": model.num_kv_heads * d_k, "W": model.num_kv_heads * d_v}
    values |= {"P": model.max_positions if model.positions == "learned" else relative}
    values |= {
        "C": model_spec.output_layer.head_size,
        "M": model_spec.adapt.width,
        "S": model_spec.input_layer.table_rows + model_spec.input_layer.features,
    }
    may_equal = {"N": "L", "Q": "D", "U": "DQ", "K": "DQ", "W": "DUK"}
    letters: dict[str, Any] = {}
    for name, value in values.items():
        same = [letters[other] for other in may_equal.get(name, "") if values[other] == value]
        letters[name] = same[0] if same else letter(name, value)
    return letters


def layer_matrices(model_spec: ModelSpec, letter: Letter = _as_number) -> Matrices:
    """Count the weights in the matrices of one attention and one feed-forward sub-layer."""
    D, F, Q, U, K, W = map(_letters(model_spec, letter).__getitem__, "DFQUKW")
    return Matrices(D * Q + U * D, D * K + D * W, (2 + model_spec.config.gated) * D * F)


def added_matrices(model_spec: ModelSpec, letter: Letter = _as_number) -> Matrices:
    """Count the weights that adapters or LoRA add to one attention and one feed-forward block."""
    D, F, Q, U, K, W, M = map(_letters(model_spec, letter).__getitem__, "DFQUKWM")
    if model_spec.adapt.method == "lora":
        sides = 2 * D + Q + U, 2 * D + K + W, (2 + model_spec.config.gated) * (D + F)
        return Matrices(*(M * side for side in sides))
    adapter = 2 * D * M if model_spec.adapt.method == "adapters" else 0
    return Matrices(adapter, 0, adapter)


def parts_of(model_spec: ModelSpec, letter: Letter = _as_number) -> dict[str, ModelPart]:
    """Count the parameters of each part of a model, keyed by its name in `t2t size --json`."""
    model = model_spec.config
    matrices, added = layer_matrices(model_spec, letter), added_matrices(model_spec, letter)
    V, D, F, L, N, Q, K, W, P, C, M = map(_letters(model_spec, letter).__getitem__, "VDFLNQKWPCM")
    bias, gated, is_pre = int(model.bias), int(model.gated), int(model.norm == "pre")
    attention = matrices.query_and_output + matrices.key_and_value + bias * (Q + K + W + D)
    feed_forward = matrices.feed_forward + bias * ((1 + gated) * F + D)
    biases = ", and a bias for each of their outputs" if bias else ""
    projections = f"the projections of queries, keys, values and output{biases}"
    positions = {
        "sinusoidal": ModelPart(0, 0, "sinusoids are not learned"),
        "fairseq": ModelPart(0, 0, "sinusoids are not learned"),
        "rotary": ModelPart(0, 0, "rotations are not learned"),
        "learned": ModelPart(1 + model.separate_positions, P * D, "a vector for each position"),
        "relative": ModelPart(2, P, "in each stack, a number for each head and class of distance"),
    }
    if model_spec.output_layer.head_size:
        output = ModelPart(1, C * D + C, "a vector and a bias for each class")
    else:
        has_table = _has_output_table(model_spec)
        table = "a table of its own" if has_table else "it reuses the embeddings"
        each = int(has_table) * V * D + int(model.output_bias) * V
        why = f"{table}, and has a bias for each token" if model.output_bias else table
        output = ModelPart(1, each, why)
    is_layer_norm = int(model.norm_kind == "layer")
    norm_weights = "a scale and a bias" if is_layer_norm else "a scale"
    parts = {
        "embeddings": ModelPart(_input_tables(model_spec), V * D, "a vector for each token"),
        "positions": positions[model.positions],
        "self_attention": ModelPart(L + N, attention, f"in every layer: {projections}"),
        "cross_attention": ModelPart(N, attention, "the same again, in every layer of the decoder"),
        "feed_forward": ModelPart(
            L + N, feed_forward, f"in every layer: {2 + gated} matrices of D by F{biases}"
        ),
        "norms": ModelPart(
            2 * L + 3 * N + 2 * is_pre,
            (1 + is_layer_norm) * D,
            f"{norm_weights} at each sub-layer, of which an encoder layer has two and a decoder "
            f"layer three{', and after each stack' if is_pre else ''}",
        ),
        "output_layer": output,
    }
    if not model_spec.input_layer.is_shared:
        projects = model_spec.input_layer.features > 0
        what = "a projection, with a bias" if projects else "a vector for each subword"
        each = (_letters(model_spec, letter)["S"] + int(projects)) * D
        parts["input_layer"] = ModelPart(1, each, f"the source's own: {what}")
    if (media := model_spec.input_layer.media) and media.has_windows:
        each = (3 * media.mel_bins + 1 + 3 * D + 1 + media.window) * D
        why = "two convolutions of width 3, with biases, and a vector for each position"
        parts["input_layer"] = ModelPart(1, each, why)
    if model.embedding_norm:
        parts["embedding_norms"] = ModelPart(
            2, 2 * D, "a scale and a bias after each stack's embeddings"
        )
    if model_spec.adapt.method == "adapters":
        why = "after each sub-layer: down to M and up to D again, with both biases"
        parts["adapters"] = ModelPart(2 * L + 3 * N, added.feed_forward + D + M, why)
    if model_spec.adapt.method == "lora":
        why = "beside each matrix: its inputs by M, and M by its outputs"
        each = added.query_and_output + added.key_and_value
        parts["lora_attention"] = ModelPart(L + 2 * N, each, why)
        parts["lora_feed_forward"] = ModelPart(L + N, added.feed_forward, why)
    return parts


def widest_adapters(model_spec: ModelSpec, tasks: int) -> int:
    """Return the largest `adapt.width` at which adapters save parameters, or 0 if none does.

    For one task, the adapters must have fewer parameters than the model. For several `tasks`, one
    shared model plus a set of adapters per task must be smaller than a full model per task.
    """
    whole = count_parameters(replace(model_spec, adapt=AdaptConfig()))
    one, two = (
        count_trainable(replace(model_spec, adapt=AdaptConfig(method="adapters", width=width)))
        for width in (1, 2)
    )
    spare = whole * max(1, tasks - 1) - tasks * one
    return max(0, 1 + (spare - 1) // (tasks * (two - one)))

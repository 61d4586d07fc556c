"""Code shared by the imported model families: mapping tensors, and checking settings.

BART, Marian and Whisper name their settings and tensors alike. Here that is "BART's layout".
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from t2t.config import ModelConfig
from t2t.errors import UserError
from t2t.interop.tensors import Tensors
from t2t.parameters import Parameters, check_shapes

ACTIVATIONS = {"relu": "relu", "gelu": "gelu", "gelu_tanh": "gelu_new", "swish": "silu"}
_SYNONYMS = {"swish": "swish", "gelu_pytorch_tanh": "gelu_tanh"}
# The constants and tensor names that BART, Marian and Whisper share in transformers.
_EPSILON = 1e-5
_SOURCE_TABLE, TARGET_TABLE = (
    "model.encoder.embed_tokens.weight",
    "model.decoder.embed_tokens.weight",
)
_SHARED_TABLE, _OUTPUT_TABLE = "model.shared.weight", "lm_head.weight"
OUTPUT_BIAS = "final_logits_bias"
_DROPOUTS = {"dropout": 0.1, "attention_dropout": 0, "activation_dropout": 0}  # The defaults.
_SAME_NAMES = "encoder_layers", "decoder_layers", "d_model", *_DROPOUTS
# Settings that config.json has twice, with the prefixes "encoder_" and "decoder_".
_PER_STACK = {"d_ff": "ffn_dim", "heads": "attention_heads"}
# For each value of `model.embeddings`, transformers' name for each of the model's tables.
_TABLES = {
    "shared": {"target": _SHARED_TABLE},
    "inputs": {"target": _SHARED_TABLE, "output": _OUTPUT_TABLE},
    "target": {"source": _SOURCE_TABLE, "target": TARGET_TABLE},
    "separate": {"source": _SOURCE_TABLE, "target": TARGET_TABLE, "output": _OUTPUT_TABLE},
}
_SUBLAYERS = {"self_attention": "self_attn", "cross_attention": "encoder_attn"}
_PARTS = {"query": "q_proj", "key": "k_proj", "value": "v_proj", "output": "out_proj"}
_FEED_FORWARD = {"inner": "fc1", "outer": "fc2"}


class TensorMapping(NamedTuple):
    """A tensor's name in transformers, and the functions that convert it in each direction."""

    name: str
    to_hf: Callable[[np.ndarray], np.ndarray] = np.asarray
    from_hf: Callable[[np.ndarray], np.ndarray] = np.asarray


def are_equal(one: np.ndarray | None, other: np.ndarray | None) -> bool:
    """Compare two embedding tables row by row, which takes less memory than a whole comparison."""
    if one is other or one is None or other is None:
        return one is other
    return one.shape == other.shape and all(map(np.array_equal, one, other))


def read_activation(name: str) -> str:
    """Return t2t's name for the activation function that transformers calls `name`."""
    ours = {theirs: our_name for our_name, theirs in ACTIVATIONS.items()} | _SYNONYMS
    if name not in ours:
        raise UserError(f"The activation {name} is not among those of t2t: {', '.join(ours)}.")
    return ours[name]


def convert_tensors(
    tensors: Tensors, mappings: dict[str, TensorMapping], shapes: Mapping[str, Any], where: object
) -> Parameters:
    """Convert transformers' tensors to t2t's, after checking their names and shapes.

    This empties `tensors`, so that a tensor which has to be copied is not in memory twice.
    """
    needed, stored = (sum(x.size for x in group.values()) for group in (shapes, tensors))
    # The shape check below allocates arrays of the config's sizes, so refuse a damaged config with
    # huge sizes before it fills memory.
    if needed > 2 * stored + 10**7:
        raise UserError(f"{where} has far fewer weights than its config needs.")
    expected = {
        mapping.name: np.broadcast_to(0, mapping.to_hf(np.zeros(shapes[name].shape, bool)).shape)
        for name, mapping in mappings.items()
    }
    check_shapes(tensors, expected, where)
    return {name: mapping.from_hf(tensors.pop(mapping.name)) for name, mapping in mappings.items()}


def unsupported_settings(model: ModelConfig, **allowed: tuple[object, ...]) -> list[str]:
    """Return a message for each field of `model` whose value is not in `allowed[field]`."""
    values = model.model_dump() | dict(zip(("d_k", "d_v"), model.head_widths, strict=True))
    allowed = {"attention": ("full",)} | allowed
    return [
        f"model.{field} is {values[field]}, and must be {' or '.join(map(str, choices))}"
        for field, choices in allowed.items()
        if values[field] not in choices
    ]


def read_bart_layout(config: dict[str, Any]) -> dict[str, Any]:
    """Read the `ModelConfig` fields that BART, Marian and Whisper name alike in config.json."""
    fields = {name: (_DROPOUTS | config)[name] for name in _SAME_NAMES}
    for ours, theirs in _PER_STACK.items():
        fields[ours] = config[one := f"encoder_{theirs}"]
        if fields[ours] != config[other := f"decoder_{theirs}"]:
            raise UserError(f"Its {one} and {other} differ, and t2t has one setting for both.")
    return fields | {
        "activation": read_activation(config.get("activation_function", "gelu")),
        "norm_epsilon": _EPSILON,
        "scale_embeddings": config.get("scale_embedding", False),
    }


def read_bart_tying(config: dict[str, Any], tensors: Tensors) -> str:
    """Return which embeddings are tied, as `model.embeddings`, and drop copies from `tensors`."""
    is_tied = config.get("tie_word_embeddings", True)
    stored = tensors.pop(_OUTPUT_TABLE, None)
    shared = tensors.pop(_SHARED_TABLE, tensors.get(TARGET_TABLE, stored if is_tied else None))
    source, target = tensors.pop(_SOURCE_TABLE, shared), tensors.pop(TARGET_TABLE, shared)
    # With tied embeddings, ignore the stored output matrix: Marian's may be out of date.
    output = target if is_tied else stored
    if are_equal(source, target):
        tying = "shared" if are_equal(target, output) else "inputs"
    else:
        tying = "target" if are_equal(target, output) else "separate"
    ours = {"source": source, "target": target, "output": output}
    tensors |= {name: x for table, name in _TABLES[tying].items() if (x := ours[table]) is not None}
    return tying


def export_bart_layout(model: ModelConfig) -> dict[str, Any]:
    """Return the settings for config.json that BART, Marian and Whisper have in common."""
    config = {name: getattr(model, name) for name in _SAME_NAMES}
    for ours, theirs in _PER_STACK.items():
        config[f"encoder_{theirs}"] = config[f"decoder_{theirs}"] = getattr(model, ours)
    return config | {
        "activation_function": ACTIVATIONS[model.activation],
        "scale_embedding": model.scale_embeddings,
        "tie_word_embeddings": model.embeddings in ("shared", "target"),
    }


def unsupported_in_bart_layout(model: ModelConfig, **allowed: tuple[object, ...]) -> list[str]:
    """List the settings of `model` that are not `allowed`, or that no BART-like model can have."""
    width = (model.d_model / model.heads,)
    fixed = {"norm_kind": ("layer",), "gated": (False,), "bias": (True,), "scale_logits": (False,)}
    reasons = unsupported_settings(model, **fixed, d_k=width, d_v=width, **allowed)
    # transformers has no setting for layer norm's epsilon. A model with a smaller epsilon is
    # accepted, because the difference changes results less than rounding does.
    too_large = f"model.norm_epsilon is {model.norm_epsilon}, and must be at most {_EPSILON}"
    return [*reasons, too_large] if model.norm_epsilon > _EPSILON else reasons


def bart_tensor_mapping(model: ModelConfig, name: str) -> TensorMapping:
    """Map t2t's tensor `name` to the same tensor in transformers' BART, Marian or Whisper."""
    *path, kind = name.replace(".scale", ".weight").split(".")
    match path:
        case ["embeddings"] if kind == "bias":
            return TensorMapping(OUTPUT_BIAS, lambda x: x[None], lambda x: x.ravel())
        case ["embeddings"]:
            theirs = _TABLES[model.embeddings][kind]
        case ["embeddings", side, "norm"]:
            stack = "encoder" if side == "source" else "decoder"
            theirs = f"model.{stack}.layernorm_embedding.{kind}"
        case [stack, "norm"]:
            theirs = f"model.{stack}.layer_norm.{kind}"
        case [stack, layer, sublayer, "norm"]:
            before = _SUBLAYERS.get(sublayer, "final")
            theirs = f"model.{stack}.layers.{layer}.{before}_layer_norm.{kind}"
        case [stack, layer, sublayer, part]:
            module = _FEED_FORWARD.get(part) or f"{_SUBLAYERS[sublayer]}.{_PARTS[part]}"
            theirs = f"model.{stack}.layers.{layer}.{module}.{kind}"
            return TensorMapping(theirs, lambda x: x.T, lambda x: x.T)
    return TensorMapping(theirs)

"""The settings and the tensors' names that transformers uses for BART, Marian and Whisper alike."""

from typing import Any

from t2t.config import ModelConfig
from t2t.errors import UserError
from t2t.interop import family
from t2t.interop.tensors import Tensors

EPSILON = 1e-5
SOURCE, TARGET = "model.encoder.embed_tokens.weight", "model.decoder.embed_tokens.weight"
SHARED, OUTPUT, BIAS = "model.shared.weight", "lm_head.weight", "final_logits_bias"
_SUBLAYERS = {"self_attention": "self_attn", "cross_attention": "encoder_attn"}
_PARTS = {"query": "q_proj", "key": "k_proj", "value": "v_proj", "output": "out_proj"}
_FEED_FORWARD = {"inner": "fc1", "outer": "fc2"}


def read_shape(config: dict[str, Any]) -> dict[str, Any]:
    for key in "{}_ffn_dim", "{}_attention_heads":
        one, other = key.format("encoder"), key.format("decoder")
        if config[one] != config[other]:
            raise UserError(f"Its {one} and {other} differ, and t2t has one setting for both.")
    return {
        "encoder_layers": config["encoder_layers"],
        "decoder_layers": config["decoder_layers"],
        "d_model": config["d_model"],
        "d_ff": config["encoder_ffn_dim"],
        "heads": config["encoder_attention_heads"],
        "dropout": config.get("dropout", 0.1),
        "attention_dropout": config.get("attention_dropout", 0),
        "activation_dropout": config.get("activation_dropout", 0),
        "activation": family.activation(config.get("activation_function", "gelu")),
        "norm_epsilon": EPSILON,
        "scale_embeddings": config.get("scale_embedding", False),
    }


def read_tying(config: dict[str, Any], tensors: Tensors) -> str:
    """The value of `model.embeddings`. Removes the copies of tied tables from `tensors`."""
    is_tied = config.get("tie_word_embeddings", True)
    stored = tensors.pop(OUTPUT, None)
    shared = tensors.pop(SHARED, tensors.get(TARGET, stored if is_tied else None))
    source, target = tensors.pop(SOURCE, shared), tensors.pop(TARGET, shared)
    output = target if is_tied else stored  # Marian's old converter left a stale copy.
    tying = family.tying(source, target, output)
    ours: dict[str, Any] = {"source": source, "target": target, "output": output}
    tensors |= {
        name: ours[table] for table, name in tables(tying).items() if ours[table] is not None
    }
    return tying


def settings(model: ModelConfig) -> dict[str, Any]:
    return {
        "encoder_layers": model.encoder_layers,
        "decoder_layers": model.decoder_layers,
        "d_model": model.d_model,
        **dict.fromkeys(["encoder_ffn_dim", "decoder_ffn_dim"], model.d_ff),
        **dict.fromkeys(["encoder_attention_heads", "decoder_attention_heads"], model.heads),
        "dropout": model.dropout,
        "attention_dropout": model.attention_dropout,
        "activation_dropout": model.activation_dropout,
        "activation_function": family.ACTIVATIONS[model.activation],
        "scale_embedding": model.scale_embeddings,
        "tie_word_embeddings": model.embeddings in ("shared", "target"),
    }


def unsupported_settings(model: ModelConfig, **allowed: tuple[object, ...]) -> list[str]:
    width = (model.d_model / model.heads,)
    usual: dict[str, tuple[object, ...]] = {
        "norm_kind": ("layer",),
        "gated": (False,),
        "bias": (True,),
    }
    usual |= {"scale_logits": (False,), "d_k": width, "d_v": width}
    reasons = family.unsupported_settings(model, **usual | allowed)
    # A smaller one moves a norm's output by less than rounding does.
    too_large = f"model.norm_epsilon is {model.norm_epsilon}, and must be at most {EPSILON}"
    return [*reasons, too_large] if model.norm_epsilon > EPSILON else reasons


def tables(tying: str) -> dict[str, str]:
    """transformers' name for each of the tables that a model has."""
    inputs = {"source": SOURCE, "target": TARGET} if tying in ("target", "separate") else {}
    output = {"output": OUTPUT} if tying in ("inputs", "separate") else {}
    return (inputs or {"target": SHARED}) | output


def place(model: ModelConfig, name: str) -> family.TensorMapping:
    """The mapping of a table, a norm or a projection."""
    *path, kind = name.replace(".scale", ".weight").split(".")
    match path:
        case ["embeddings"] if kind == "bias":
            return family.TensorMapping(BIAS, lambda x: x[None], lambda x: x.ravel())
        case ["embeddings"]:
            theirs = tables(model.embeddings)[kind]
        case ["embeddings", side, "norm"]:
            theirs = (
                f"model.{'encoder' if side == 'source' else 'decoder'}.layernorm_embedding.{kind}"
            )
        case [stack, "norm"]:
            theirs = f"model.{stack}.layer_norm.{kind}"
        case [stack, layer, sublayer, "norm"]:
            before = _SUBLAYERS.get(sublayer, "final")
            theirs = f"model.{stack}.layers.{layer}.{before}_layer_norm.{kind}"
        case [stack, layer, sublayer, part]:
            module = _FEED_FORWARD.get(part) or f"{_SUBLAYERS[sublayer]}.{_PARTS[part]}"
            theirs = f"model.{stack}.layers.{layer}.{module}.{kind}"
            return family.TensorMapping(theirs, lambda x: x.T, lambda x: x.T)
    return family.unchanged(theirs)

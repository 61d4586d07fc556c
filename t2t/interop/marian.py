"""Marian (OPUS-MT): the paper's model, with a bias on the logits and its sinusoids rearranged.

transformers' Pegasus is the same with pre-norm, so such a model is exported as one.
"""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import sentencepiece

from t2t.config import ModelConfig
from t2t.data.tokenizers.imported import ImportedTokenizer
from t2t.errors import UserError
from t2t.interop import family, vocabulary
from t2t.interop.family import TensorMapping
from t2t.interop.tensors import Tensors
from t2t.system.files import read_json
from t2t.tasks.translation import Translation
from t2t.text import languages

EPSILON = 1e-5
_SOURCE, _TARGET = "model.encoder.embed_tokens.weight", "model.decoder.embed_tokens.weight"
_SHARED, _OUTPUT, _BIAS = "model.shared.weight", "lm_head.weight", "final_logits_bias"
_TAG = re.compile(">>(.+)<<")
_SUBLAYERS = {"self_attention": "self_attn", "cross_attention": "encoder_attn"}
_PARTS = {"query": "q_proj", "key": "k_proj", "value": "v_proj", "output": "out_proj"}
_FEED_FORWARD = {"inner": "fc1", "outer": "fc2"}


def read_model(config: dict[str, Any], tensors: Tensors) -> dict[str, Any]:
    """t2t's settings for a Marian.

    Removes copies of tied tables, and the sinusoids, from `tensors`.
    """
    for key in "{}_ffn_dim", "{}_attention_heads":
        one, other = key.format("encoder"), key.format("decoder")
        if config[one] != config[other]:
            raise UserError(f"Its {one} and {other} differ, and t2t has one setting for both.")
    for stack in "encoder", "decoder":
        tensors.pop(f"model.{stack}.embed_positions.weight", None)
    is_tied = config.get("tie_word_embeddings", True)
    shared = tensors.pop(_SHARED, tensors.get(_OUTPUT) if is_tied else None)
    source, target = tensors.pop(_SOURCE, shared), tensors.pop(_TARGET, shared)
    stored = tensors.pop(_OUTPUT, None)
    output = target if is_tied else stored  # Marian's old converter left a stale copy.
    tying = family.tying(source, target, output)
    tables: dict[str, Any] = {"source": source, "target": target, "output": output}
    tensors |= {
        name: tables[their_name]
        for their_name, name in _tables(tying).items()
        if tables[their_name] is not None
    }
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
        "embeddings": tying,
        "scale_embeddings": config.get("scale_embedding", False),
        "output_bias": _BIAS in tensors or not tensors,  # By its settings alone, it has one.
    }


def read_task(config: dict[str, Any], folder: Path) -> Translation:
    about = vocabulary.optional_json(folder, "tokenizer_config.json")
    if about.get("separate_vocabs"):
        raise UserError("It has separate_vocabs, and t2t numbers both sides' subwords in one list.")
    ids = read_json(family.required(folder, "vocab.json"))
    models = [family.required(folder, f"{side}.spm") for side in ("source", "target")]
    for model in models:
        _check_coverage(model, ids)
    by_id = dict(zip(ids.values(), ids, strict=True))
    numbering = vocabulary.numbering_of(
        [by_id.get(token, "") for token in range(min(max(by_id), config["vocab_size"]) + 1)],
        config["vocab_size"],
        folder,
        pad_id=config["pad_token_id"],
        start_id=config["decoder_start_token_id"],
        end_id=config["eos_token_id"],
        unknown_id=ids["<unk>"],
    )
    matches = map(_TAG.fullmatch, numbering.pieces)
    tags = {match[1]: token for token, match in enumerate(matches) if match}
    named = (about.get(key) or "" for key in ("source_lang", "target_lang"))
    source, target = (name if languages.is_single(name) else "" for name in named)
    # opus-mt-zh-en has the vocabulary of opus-mt-en-zh, and so tags that it was not trained with.
    if target and not any(languages.includes(target, tag) for tag in tags):
        tags = {}
    if tags:
        target = languages.nearest(target, list(tags)) or "" if len(tags) > 1 else next(iter(tags))
    numbering = numbering.model_copy(update={"tags": tags})
    tokenizer = ImportedTokenizer.of(models[0].read_bytes(), models[1].read_bytes(), numbering)
    longest = config.get("max_position_embeddings", 512)
    return Translation(tokenizer, source, target, longest, tuple(tags))


def _check_coverage(model: Path, ids: dict[str, int]) -> None:
    subwords = sentencepiece.SentencePieceProcessor(model_proto=model.read_bytes())
    pieces = subwords.id_to_piece(list(range(subwords.get_piece_size())))
    if 2 * (known := sum(piece in ids for piece in pieces)) < len(pieces):
        raise UserError(
            f"Its vocab.json has only {known:,} of the {len(pieces):,} subwords of {model.name}, "
            "so most text would be unknown. It was probably converted from two vocabularies."
        )


def unsupported_settings(model: ModelConfig) -> list[str]:
    width = (model.d_model / model.heads,)
    reasons = family.unsupported_settings(
        model,
        positions=("sinusoidal",),
        norm_kind=("layer",),
        gated=(False,),
        bias=(True,),
        scale_logits=(False,),
        embeddings=("shared", "target", "separate") if model.norm == "post" else ("shared",),
        d_k=width,
        d_v=width,
    )
    # A smaller one moves a norm's output by less than rounding does.
    too_large = f"model.norm_epsilon is {model.norm_epsilon}, and must be at most {EPSILON}"
    return [*reasons, too_large] if model.norm_epsilon > EPSILON else reasons


def settings(model: ModelConfig) -> dict[str, Any]:
    is_marian = model.norm == "post"
    return {
        "model_type": "marian" if is_marian else "pegasus",
        "architectures": ["MarianMTModel" if is_marian else "PegasusForConditionalGeneration"],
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
        "share_encoder_decoder_embeddings": model.embeddings == "shared",
        "tie_word_embeddings": model.embeddings != "separate",
    }


def places(model: ModelConfig, names: Iterable[str]) -> dict[str, TensorMapping]:
    return {name: _place(model, name) for name in names}


def _tables(tying: str) -> dict[str, str]:
    tables = {"source": _SOURCE, "target": _TARGET} if tying in ("target", "separate") else {}
    return (tables or {"target": _SHARED}) | (
        {"output": _OUTPUT} if tying in ("inputs", "separate") else {}
    )


def _place(model: ModelConfig, name: str) -> TensorMapping:
    """A tensor's mapping.

    Marian puts all sines before all cosines, so d_model is permuted throughout.
    """
    order = np.arange(model.d_model).reshape(-1, 2).T.ravel()
    *path, kind = name.replace(".scale", ".weight").split(".")
    is_matrix = False
    axis: int | None = -1  # The axis of our tensor that is d_model wide.
    match path:
        case ["embeddings"] if kind == "bias":
            return TensorMapping(_BIAS, lambda x: x[None], np.ravel)
        case ["embeddings"]:
            theirs = _tables(model.embeddings)[kind]
        case [stack, "norm"]:
            theirs = f"model.{stack}.layer_norm.{kind}"
        case [stack, layer, sublayer, "norm"]:
            before = _SUBLAYERS.get(sublayer, "final")
            theirs = f"model.{stack}.layers.{layer}.{before}_layer_norm.{kind}"
        case [stack, layer, sublayer, part]:
            module = _FEED_FORWARD.get(part) or f"{_SUBLAYERS[sublayer]}.{_PARTS[part]}"
            theirs, is_matrix = f"model.{stack}.layers.{layer}.{module}.{kind}", kind == "weight"
            if part not in ("output", "outer"):
                axis = 0 if is_matrix else None

    def reorder(x: np.ndarray, order: np.ndarray) -> np.ndarray:
        return x if axis is None else x.take(order, axis)

    flip = np.transpose if is_matrix else np.asarray
    return TensorMapping(
        theirs, lambda x: flip(reorder(x, order)), lambda x: reorder(flip(x), order.argsort())
    )

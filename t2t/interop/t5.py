"""T5 and Flan-T5: pre-norm with RMS norm, relative positions, and no biases."""

import base64
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import sentencepiece

from t2t.config import ModelConfig
from t2t.data.imported_tokenizer import ImportedTokenizer, Numbering
from t2t.files import read_json
from t2t.interop import family
from t2t.interop.family import Place
from t2t.interop.tensors import Tensors
from t2t.tasks.translation import Translation

_SUBLAYERS = {"self_attention": "SelfAttention", "cross_attention": "EncDecAttention"}
_SOURCE, _TARGET = "encoder.embed_tokens.weight", "decoder.embed_tokens.weight"
_SHARED, _OUTPUT = "shared.weight", "lm_head.weight"
_UNUSED = "decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight"


def read_model(config: dict[str, Any], tensors: Tensors) -> dict[str, Any]:
    """Our settings. Copies of tied tables leave `tensors`, as does a bias that T5 never uses."""
    tensors.pop(_UNUSED, None)
    for copy in [tensors.pop(name) for name in (_SOURCE, _TARGET) if name in tensors]:
        tensors.setdefault(_SHARED, copy)
    is_tied = config.get("tie_word_embeddings", True)
    shared = tensors.get(_SHARED)
    has_output = not is_tied or not np.array_equal(shared, tensors.get(_OUTPUT, shared))  # type: ignore[arg-type]
    if not has_output:
        tensors.pop(_OUTPUT, None)
    kind, dropout = config.get("feed_forward_proj", "relu"), config.get("dropout_rate", 0.1)
    activation = "gelu_new" if kind == "gated-gelu" else kind.removeprefix("gated-")
    return {
        "encoder_layers": config["num_layers"],
        "decoder_layers": config.get("num_decoder_layers") or config["num_layers"],
        "d_model": config["d_model"],
        "d_ff": config["d_ff"],
        "heads": config["num_heads"],
        **dict.fromkeys(["d_k", "d_v"], config["d_kv"]),
        **dict.fromkeys(["dropout", "attention_dropout", "activation_dropout"], dropout),
        "activation": family.activation(config.get("dense_act_fn", activation)),
        "gated": kind.startswith("gated-"),
        "bias": False,
        "norm": "pre",
        "norm_kind": "rms",
        "norm_epsilon": config.get("layer_norm_epsilon", 1e-6),
        "positions": "relative",
        "relative_buckets": config.get("relative_attention_num_buckets", 32),
        "relative_distance": config.get("relative_attention_max_distance", 128),
        "embeddings": "inputs" if has_output else "shared",
        "scale_embeddings": False,
        "scale_logits": config.get("scale_decoder_outputs", is_tied),
    }


def read_task(config: dict[str, Any], folder: Path) -> Translation:
    if (folder / "tokenizer.json").is_file() and not (folder / "spiece.model").is_file():
        model = _sentencepiece_of(read_json(folder / "tokenizer.json"))
    else:
        model = family.required(folder, "spiece.model").read_bytes()
    subwords = sentencepiece.SentencePieceProcessor(model_proto=model)
    pieces = subwords.id_to_piece(list(range(subwords.get_piece_size())))
    pad_id = config.get("pad_token_id", 0)
    numbering = Numbering(
        pieces=(pieces + [""] * config["vocab_size"])[: config["vocab_size"]],
        pad_id=pad_id,
        start_id=config.get("decoder_start_token_id") or pad_id,
        end_id=config.get("eos_token_id", 1),
        unknown_id=subwords.unk_id(),
        prompt="translate {source} to {target}:",
    )
    tasks = " ".join(config.get("task_specific_params") or {})
    pairs = re.findall(r"translation_(\w+?)_to_(\w+)", tasks)
    source = pairs[0][0] if pairs else ""
    targets = tuple(target for own, target in pairs if own == source)
    tokenizer, only = ImportedTokenizer.of(model, model, numbering), len(targets) == 1
    longest = config.get("n_positions", 512)
    return Translation(tokenizer, source, targets[0] if only else "", longest, targets)


def obstacles(model: ModelConfig) -> list[str]:
    return family.obstacles(
        model,
        positions=("relative",),
        norm=("pre",),
        norm_kind=("rms",),
        bias=(False,),
        output_bias=(False,),
        scale_embeddings=(False,),
        embeddings=("shared", "inputs"),
        d_v=model.head_widths[:1],
    )


def settings(model: ModelConfig) -> dict[str, Any]:
    activation = family.ACTIVATIONS[model.activation]
    is_usual = model.gated and activation == "gelu_new"
    return {
        "model_type": "t5",
        "architectures": ["T5ForConditionalGeneration"],
        "num_layers": model.encoder_layers,
        "num_decoder_layers": model.decoder_layers,
        "d_model": model.d_model,
        "d_ff": model.d_ff,
        "num_heads": model.heads,
        "d_kv": model.head_widths[0],
        "dropout_rate": model.dropout,
        "feed_forward_proj": "gated-gelu" if is_usual else "gated-" * model.gated + activation,
        "layer_norm_epsilon": model.norm_epsilon,
        "relative_attention_num_buckets": model.relative_buckets,
        "relative_attention_max_distance": model.relative_distance,
        "tie_word_embeddings": model.scale_logits,  # To T5, the two are one setting.
    }


def tasks(task: Translation) -> dict[str, Any]:
    """The settings from which `read_task`, and transformers' users, learn the languages."""
    source, targets = task.source_lang, task.choices or [task.target_lang]
    prefixes = {
        f"translation_{source}_to_{target}": {"prefix": task.tokenizer.decode(request) + " "}
        for target in targets
        if source and target and (request := task.tokenizer.request(source, target))
    }
    return {"task_specific_params": prefixes, "n_positions": task.max_length}


def places(model: ModelConfig, names: Iterable[str]) -> dict[str, Place]:
    return {name: _place(model, name) for name in names}


def _place(model: ModelConfig, name: str) -> Place:
    match name.split("."):
        case ["embeddings", table]:
            theirs = _OUTPUT if table == "output" else _SHARED
        case [stack, "norm", _]:
            theirs = f"{stack}.final_layer_norm.weight"
        case [stack, "positions", _]:
            theirs = f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias.weight"
        case [stack, layer, sublayer, part, _]:
            last = 1 if stack == "encoder" else 2
            number = {"self_attention": 0, "cross_attention": 1}.get(sublayer, last)
            block = f"{stack}.block.{layer}.layer.{number}"
            if part == "norm":
                return Place(f"{block}.layer_norm.weight", np.asarray, np.asarray)
            inner = {"inner": "wi_0" if model.gated else "wi", "gate": "wi_1", "outer": "wo"}
            module = f"{_SUBLAYERS.get(sublayer, 'DenseReluDense')}.{inner.get(part, part[0])}"
            # T5 does not divide its scores by the square root of d_k, so its queries hold that.
            scale = np.float32(model.head_widths[0] ** 0.5 if part == "query" else 1)
            return Place(f"{block}.{module}.weight", lambda x: x.T / scale, lambda x: x.T * scale)
    return Place(theirs, np.asarray, np.asarray)


def _sentencepiece_of(saved: dict[str, Any]) -> bytes:
    """transformers 5 saves only `tokenizer.json`, which holds the same pieces and normalisation."""
    from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

    model, kinds = ModelProto(), ModelProto.SentencePiece
    special = {token["content"] for token in saved["added_tokens"]}
    for number, (piece, score) in enumerate(saved["model"]["vocab"]):
        if piece.startswith("<extra_id_"):
            break
        kind = kinds.CONTROL if piece in special else kinds.NORMAL
        is_unknown = number == saved["model"]["unk_id"]
        model.pieces.add(piece=piece, score=score, type=kinds.UNKNOWN if is_unknown else kind)
    normalizer = saved["normalizer"] or {}
    for step in normalizer.get("normalizers", [normalizer]):
        if table := step.get("precompiled_charsmap"):
            model.normalizer_spec.precompiled_charsmap = base64.b64decode(table)
    return model.SerializeToString()

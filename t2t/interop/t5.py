"""T5, Flan-T5 and mT5: pre-norm with RMS norm, relative positions, and no biases."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import sentencepiece

from t2t.config import ModelConfig
from t2t.data.tokenizers.imported import ImportedTokenizer
from t2t.interop import family, generation, tokenizer_files
from t2t.interop.family import TensorMapping
from t2t.interop.tensors import Tensors
from t2t.parameters import Parameters
from t2t.runtime.files import read_json
from t2t.tasks.task import Task
from t2t.tasks.translation import Translation
from t2t.text import languages

_SUBLAYERS = {"self_attention": "SelfAttention", "cross_attention": "EncDecAttention"}
_SOURCE, _TARGET = "encoder.embed_tokens.weight", "decoder.embed_tokens.weight"
_SHARED, _OUTPUT = "shared.weight", "lm_head.weight"
_PROMPT = "translate {source} to {target}:"
# MADLAD-400 asks for German with <2de>. Its other tags name no language: they are for scripts,
# regions and tasks, such as <2Thai>, <2CA> and <2en_xx_simple>.
_TAG = re.compile(r"<2([a-z]{2,3}(?:[_-][A-Z]\w*)*)>")
_UNUSED = "decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight"
FOLLOWED_SETTINGS: set[str] = set()


def read_model_config(config: dict[str, Any], tensors: Tensors) -> dict[str, Any]:
    """Return `ModelConfig` fields. Drop tied embeddings' copies and `_UNUSED` from `tensors`."""
    tensors.pop(_UNUSED, None)
    for copy in [tensors.pop(name) for name in (_SOURCE, _TARGET) if name in tensors]:
        tensors.setdefault(_SHARED, copy)
    is_tied = config.get("tie_word_embeddings", True)
    shared = tensors.get(_SHARED)
    has_output = not is_tied or not family.are_equal(shared, tensors.get(_OUTPUT, shared))
    # transformers 5 marks every mT5's embeddings as tied, yet never scales its logits as it does a
    # tied T5's. So an mT5's `tie_word_embeddings` cannot be trusted.
    is_mt5 = config.get("model_type") == "mt5"
    has_output |= is_mt5 and not tensors
    if not has_output:
        tensors.pop(_OUTPUT, None)
    kind = config.get("feed_forward_proj", "gated-gelu" if is_mt5 else "relu")
    dropout = config.get("dropout_rate", 0.1)
    activation = "gelu_new" if kind == "gated-gelu" else kind.removeprefix("gated-")
    return {
        "encoder_layers": config["num_layers"],
        "decoder_layers": config.get("num_decoder_layers") or config["num_layers"],
        "d_model": config["d_model"],
        "d_ff": config["d_ff"],
        "heads": config["num_heads"],
        **dict.fromkeys(["d_k", "d_v"], config["d_kv"]),
        **dict.fromkeys(["dropout", "attention_dropout", "activation_dropout"], dropout),
        "activation": family.read_activation(config.get("dense_act_fn", activation)),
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
        "scale_logits": not is_mt5 and config.get("scale_decoder_outputs", is_tied),
    }


def read_task(config: dict[str, Any], folder: Path) -> Translation:
    generation.refuse_forced_tokens(config)
    if (folder / "tokenizer.json").is_file() and not (folder / "spiece.model").is_file():
        model = tokenizer_files.sentencepiece_from_json(read_json(folder / "tokenizer.json"))
    else:
        model = tokenizer_files.require_file(folder, "spiece.model").read_bytes()
    subwords = sentencepiece.SentencePieceProcessor(model_proto=model)
    pieces = subwords.id_to_piece(list(range(subwords.get_piece_size())))
    pad_id = config.get("pad_token_id", 0)
    tags = {
        match[1]: token for token, piece in enumerate(pieces) if (match := _TAG.fullmatch(piece))
    }
    tags = {tag: token for tag, token in tags.items() if languages.parse(tag)}
    general, prefixes = _read_prefixes(config)
    numbering = tokenizer_files.make_numbering(
        pieces,
        config["vocab_size"],
        tokenizer_files.read_added_tokens(folder),
        pad_id=pad_id,
        start_id=config.get("decoder_start_token_id", pad_id),
        end_id=config.get("eos_token_id", 1),
        unknown_id=subwords.unk_id(),
        prompt=general or _PROMPT,
        tags=tags,
        prefixes=[] if tags else prefixes,
    )
    source = numbering.prefixes[0][0] if numbering.prefixes and not general else ""
    targets = tuple(
        tags or (target for prefix_source, target, _ in prefixes if prefix_source == source)
    )
    only = targets[0] if len(targets) == 1 else ""
    tokenizer = ImportedTokenizer.of(model, model, numbering)
    return Translation(tokenizer, source, only, config.get("n_positions", 512), targets)


def _read_prefixes(config: dict[str, Any]) -> tuple[str, list[tuple[str, str, str]]]:
    """Return the task prefix for all inputs, or "", and a list of (source, target, prefix)."""
    tasks, prefixes = config.get("task_specific_params") or {}, []
    for name, settings in tasks.items():
        if pair := re.fullmatch(r"translation_(\w+?)_to_(\w+)", name):
            usual = _PROMPT.format(source=languages.name(pair[1]), target=languages.name(pair[2]))
            prefixes.append((pair[1], pair[2], settings.get("prefix", usual).strip()))
    general = config.get("prefix") or tasks.get("translation", {}).get("prefix") or ""
    return general.strip(), prefixes


def unsupported_settings(model: ModelConfig) -> list[str]:
    return family.unsupported_settings(
        model,
        positions=("relative",),
        embedding_norm=(False,),
        norm=("pre",),
        norm_kind=("rms",),
        bias=(False,),
        output_bias=(False,),
        scale_embeddings=(False,),
        embeddings=("shared", "inputs"),
        d_v=model.head_widths[:1],
    )


def export_model_config(model: ModelConfig) -> dict[str, Any]:
    activation = family.ACTIVATIONS[model.activation]
    if model.gated:
        activation = "gated-gelu" if activation == "gelu_new" else f"gated-{activation}"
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
        "feed_forward_proj": activation,
        "layer_norm_epsilon": model.norm_epsilon,
        "relative_attention_num_buckets": model.relative_buckets,
        "relative_attention_max_distance": model.relative_distance,
        "tie_word_embeddings": model.scale_logits,
    }


def untie_if_needed(model: ModelConfig, parameters: Parameters) -> tuple[ModelConfig, Parameters]:
    """Return an equivalent model that T5's config can express, untying the output layer if needed.

    T5 has one setting for two things: it scales the logits if and only if its embeddings are tied.
    """
    if model.scale_logits == (model.embeddings == "shared"):
        return model, parameters
    table = parameters["embeddings.target" if model.embeddings == "shared" else "embeddings.output"]
    scale = np.float32(model.d_model**-0.5 if model.scale_logits else 1)
    untied = model.model_copy(update={"embeddings": "inputs", "scale_logits": False})
    return untied, parameters | {"embeddings.output": table * scale}


def export_task_config(task: Task) -> dict[str, Any]:
    """Return the settings for T5's config.json that hold the task prefixes and the length limit."""
    if task.prompt is not None:
        return {"n_positions": task.max_length, "prefix": f"{task.prompt} "}
    tokenizer, source = task.tokenizer, task.source_lang
    directions = tokenizer.directions if task.choices else [(source, task.target_lang)]
    directions = task.directions or directions
    prefixes = {
        f"translation_{source}_to_{target}": {"prefix": f"{prefix} "}
        for source, target in directions
        if source and target and (prefix := tokenizer.decode(tokenizer.task_prefix(source, target)))
    }
    prompt = tokenizer.numbering.prompt if isinstance(tokenizer, ImportedTokenizer) else ""
    general = {"prefix": f"{prompt} "} if prompt.strip() not in ("", _PROMPT) else {}
    return {"task_specific_params": prefixes, "n_positions": task.max_length} | general


def tensor_mapping(model: ModelConfig, name: str) -> TensorMapping:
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
                return TensorMapping(f"{block}.layer_norm.weight")
            inner = {"inner": "wi_0" if model.gated else "wi", "gate": "wi_1", "outer": "wo"}
            module = f"{_SUBLAYERS.get(sublayer, 'DenseReluDense')}.{inner.get(part, part[0])}"
            # T5 does not divide attention's scores by √d_k. Multiplying its query weights by that
            # factor cancels t2t's division, so t2t needs no setting for it.
            scale = np.float32(model.head_widths[0] ** 0.5 if part == "query" else 1)
            return TensorMapping(
                f"{block}.{module}.weight", lambda x: x.T / scale, lambda x: x.T * scale
            )
    return TensorMapping(theirs)

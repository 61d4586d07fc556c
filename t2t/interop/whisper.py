"""Whisper: a pre-norm Transformer with two input convolutions and a prompt of special tokens."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from t2t.config import MediaConfig, ModelConfig
from t2t.data.tokenizers.imported import ByteLevelTokenizer, Template
from t2t.errors import UserError
from t2t.interop import family, tokenizer_files
from t2t.interop.family import TensorMapping
from t2t.interop.tensors import Tensors
from t2t.tasks.registry import transcription_of
from t2t.tasks.task import Task
from t2t.text import languages

_TAG = re.compile(r"<\|([a-z]{2,3})\|>")
_FEWEST_MULTILINGUAL_TOKENS = 51_865
_FEATURES = {"sampling_rate": 16_000, "hop_length": 160, "n_fft": 400}
_CONVOLUTIONS = {"first": "conv1", "second": "conv2"}
FOLLOWED_SETTINGS = {"forced_decoder_ids", "suppress_tokens", "begin_suppress_tokens", "language"}


def read_model_config(config: dict[str, Any], tensors: Tensors) -> dict[str, Any]:
    """Return `ModelConfig` fields. Add zero key biases to `tensors`, and drop the tied output."""
    if not config.get("tie_word_embeddings", True):
        raise UserError("Its output layer is not tied to its embeddings, as Whisper's is.")
    tensors.pop("proj_out.weight", None)
    for name in [name for name in tensors if name.endswith("k_proj.weight")]:
        tensors[name.replace("weight", "bias")] = np.zeros(len(tensors[name]), np.float32)
    return family.read_bart_layout({"dropout": 0} | config) | {
        "norm": "pre",
        "positions": "learned",
        "max_positions": config["max_target_positions"],
        "scale_embeddings": False,  # transformers' Whisper ignores its scale_embedding.
    }


def read_media_config(config: dict[str, Any]) -> MediaConfig:
    return MediaConfig(
        kind="audio",
        front_end="whisper",
        window=config["max_source_positions"],
        mel_bins=config["num_mel_bins"],
        subsampling=2,
        frequency_mask=0,
        time_mask=0,
    )


def read_task(config: dict[str, Any], folder: Path) -> Task:
    features = tokenizer_files.read_optional_json(folder, "preprocessor_config.json")
    if other := [key for key, usual in _FEATURES.items() if features.get(key, usual) != usual]:
        raise UserError(
            f"Its {other[0]} is {features[other[0]]}, and Whisper's is {_FEATURES[other[0]]}."
        )
    added = tokenizer_files.read_added_tokens(folder)
    ids = {about["content"]: token for token, about in added.items()}
    tags: dict[str, int] = {}
    opening: list[Any] = [ids["<|notimestamps|>"]]
    if config.get("is_multilingual", config["vocab_size"] >= _FEWEST_MULTILINGUAL_TOKENS):
        tags = {match[1]: token for piece, token in ids.items() if (match := _TAG.fullmatch(piece))}
        opening = ["target", ids["<|transcribe|>"], *opening]
    forced = dict(config.get("forced_decoder_ids", []))
    if "<|translate|>" in ids and (
        ids["<|translate|>"] in forced.values() or config.get("task") == "translate"
    ):
        raise UserError("It is set to translate speech, and t2t only transcribes.")
    named = str(config.get("language", "")).strip("<|>")
    language = {token: tag for tag, token in tags.items()}.get(forced.get(1, -1), "")
    if named and tags:
        language = languages.nearest(named.removesuffix(" creole"), list(tags)) or ""
        if not language:
            raise UserError(f"Its language is {named!r}, which is not among its tokens.")
    # The special tokens, and the timestamps that follow them, are never text.
    never = {*range(config["decoder_start_token_id"], ids["<|notimestamps|>"] + 1)}
    never |= {token for piece, token in ids.items() if piece.startswith("<|")}
    text = tokenizer_files.read_byte_level_tokenizer(
        config,
        folder,
        tags=tags,
        template=Template(before_target=opening),
        language=language,
        suppressed=sorted({*config.get("suppress_tokens", []), *never} - {config["eos_token_id"]}),
        suppressed_first=config.get("begin_suppress_tokens", []),
        most_tokens=config["max_target_positions"],
    )
    return transcription_of(read_media_config(config), text)


def unsupported_settings(model: ModelConfig) -> list[str]:
    return family.unsupported_in_bart_layout(
        model,
        positions=("learned",),
        norm=("pre",),
        embeddings=("shared",),
        **dict.fromkeys(
            ["separate_positions", "embedding_norm", "output_bias", "scale_embeddings"], (False,)
        ),
    )


def export_model_config(model: ModelConfig) -> dict[str, Any]:
    return family.export_bart_layout(model) | {
        "model_type": "whisper",
        "architectures": ["WhisperForConditionalGeneration"],
        "max_target_positions": model.max_positions,
    }


def export_task_config(media: MediaConfig, text: ByteLevelTokenizer) -> tuple[dict[str, Any], ...]:
    """Return settings for config.json, generation_config.json and preprocessor_config.json."""
    numbering = text.numbering
    ids = {piece: token for token, piece in enumerate(numbering.pieces)}
    generation = {
        "is_multilingual": bool(numbering.tags),
        "no_timestamps_token_id": ids["<|notimestamps|>"],
        "begin_suppress_tokens": numbering.suppressed_first,
    }
    if numbering.tags:
        generation |= {
            "lang_to_id": {numbering.pieces[token]: token for token in numbering.tags.values()},
            "task_to_id": {task: ids[f"<|{task}|>"] for task in ("transcribe", "translate")},
            "language": numbering.language or None,
            "task": "transcribe",
        }
    features: dict[str, Any] = _FEATURES | {
        "feature_size": media.mel_bins,
        "chunk_length": media.window // 50,
    }
    features |= {
        "feature_extractor_type": "WhisperFeatureExtractor",
        "processor_class": "WhisperProcessor",
    }
    config = {"num_mel_bins": media.mel_bins, "max_source_positions": media.window}
    return config | {"begin_suppress_tokens": None}, generation, features


def tensor_mapping(model: ModelConfig, name: str) -> TensorMapping:
    match name.split("."):
        case ["patches", "positions"]:
            return TensorMapping("model.encoder.embed_positions.weight")
        case ["patches", convolution, "bias"]:
            return TensorMapping(f"model.encoder.{_CONVOLUTIONS[convolution]}.bias")
        case ["patches", convolution, "weight"]:  # Whisper stores [outputs, inputs, frames].
            return TensorMapping(
                f"model.encoder.{_CONVOLUTIONS[convolution]}.weight",
                lambda x: x.reshape(3, -1, x.shape[1]).T,
                lambda x: x.T.reshape(-1, len(x)),
            )
        case ["embeddings", "positions"]:
            return TensorMapping("model.decoder.embed_positions.weight")
        case ["embeddings", "target"]:
            return TensorMapping(family.TARGET_TABLE)
    return family.bart_tensor_mapping(model, name)

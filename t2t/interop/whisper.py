"""Whisper: a pre-norm Transformer behind two convolutions, with a prompt of special tokens."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from t2t.config import MediaConfig, ModelConfig
from t2t.data.tokenizers.imported import ByteLevelTokenizer, Template
from t2t.errors import UserError
from t2t.interop import bart_layout, byte_level, family, vocabulary
from t2t.interop.family import TensorMapping
from t2t.interop.tensors import Tensors
from t2t.tasks.registry import transcription_of
from t2t.tasks.task import Task
from t2t.text import languages

_TAG = re.compile(r"<\|([a-z]{2,3})\|>")
_FEWEST_MULTILINGUAL_TOKENS = 51_865
_FEATURES = {"sampling_rate": 16_000, "hop_length": 160, "n_fft": 400}
_CONVOLUTIONS = {"first": "conv1", "second": "conv2"}
FOLLOWED = {"forced_decoder_ids", "suppress_tokens", "begin_suppress_tokens", "language"}


def read_model(config: dict[str, Any], tensors: Tensors) -> dict[str, Any]:
    """t2t's settings. Gives `tensors` biases of zeros for the keys, and removes a tied table."""
    if not config.get("tie_word_embeddings", True):
        raise UserError("Its output layer is not tied to its embeddings, as Whisper's is.")
    tensors.pop("proj_out.weight", None)
    for name in [name for name in tensors if name.endswith("k_proj.weight")]:
        tensors[name.replace("weight", "bias")] = np.zeros(len(tensors[name]), np.float32)
    return bart_layout.read_shape({"dropout": 0} | config) | {
        "norm": "pre",
        "positions": "learned",
        "max_positions": config["max_target_positions"],
        "scale_embeddings": False,  # transformers reads that setting, and never applies it.
    }


def media_of(config: dict[str, Any]) -> MediaConfig:
    window, bands = config["max_source_positions"], config["num_mel_bins"]
    return MediaConfig(
        kind="audio",
        front_end="whisper",
        window=window,
        mel_bins=bands,
        subsampling=2,
        frequency_mask=0,
        time_mask=0,
    )


def read_task(config: dict[str, Any], folder: Path) -> Task:
    features = vocabulary.optional_json(folder, "preprocessor_config.json")
    if other := [key for key, usual in _FEATURES.items() if features.get(key, usual) != usual]:
        raise UserError(
            f"Its {other[0]} is {features[other[0]]}, and Whisper's is {_FEATURES[other[0]]}."
        )
    added = vocabulary.added_tokens(folder)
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
    text = byte_level.read_tokenizer(
        config,
        folder,
        tags=tags,
        template=Template(before_target=opening),
        language=language,
        suppressed=sorted({*config.get("suppress_tokens", []), *never} - {config["eos_token_id"]}),
        suppressed_first=config.get("begin_suppress_tokens", []),
        most_tokens=config["max_target_positions"],
    )
    return transcription_of(media_of(config), text)


def unsupported_settings(model: ModelConfig) -> list[str]:
    return bart_layout.unsupported_settings(
        model,
        positions=("learned",),
        norm=("pre",),
        embeddings=("shared",),
        **dict.fromkeys(
            ["separate_positions", "embedding_norm", "output_bias", "scale_embeddings"], (False,)
        ),
    )


def settings(model: ModelConfig) -> dict[str, Any]:
    return bart_layout.settings(model) | {
        "model_type": "whisper",
        "architectures": ["WhisperForConditionalGeneration"],
        "max_target_positions": model.max_positions,
    }


def task_settings(media: MediaConfig, text: ByteLevelTokenizer) -> tuple[dict[str, Any], ...]:
    """What config.json, generation_config.json and preprocessor_config.json say of the task."""
    numbering = text.numbering
    ids = {piece: token for token, piece in enumerate(numbering.pieces)}
    generation = {
        "is_multilingual": bool(numbering.tags),
        "no_timestamps_token_id": ids["<|notimestamps|>"],
        "begin_suppress_tokens": numbering.suppressed_first,
    }
    if numbering.tags:
        generation["lang_to_id"] = {
            numbering.pieces[token]: token for token in numbering.tags.values()
        }
        generation["task_to_id"] = {
            task: ids[f"<|{task}|>"] for task in ("transcribe", "translate")
        }
        generation |= {"language": numbering.language or None, "task": "transcribe"}
    features = _FEATURES | {"feature_size": media.mel_bins, "chunk_length": media.window // 50}
    return (
        {
            "num_mel_bins": media.mel_bins,
            "max_source_positions": media.window,
            "begin_suppress_tokens": None,
        },
        generation,
        features
        | {
            "feature_extractor_type": "WhisperFeatureExtractor",
            "processor_class": "WhisperProcessor",
        },
    )


def places(model: ModelConfig, names: Iterable[str]) -> dict[str, TensorMapping]:
    return {name: _place(model, name) for name in names}


def _place(model: ModelConfig, name: str) -> TensorMapping:
    match name.split("."):
        case ["patches", "positions"]:
            return family.unchanged("model.encoder.embed_positions.weight")
        case ["patches", convolution, "bias"]:
            return family.unchanged(f"model.encoder.{_CONVOLUTIONS[convolution]}.bias")
        case ["patches", convolution, "weight"]:  # Theirs is [outputs, inputs, frames].
            return TensorMapping(
                f"model.encoder.{_CONVOLUTIONS[convolution]}.weight",
                lambda x: x.reshape(3, -1, x.shape[1]).T,
                lambda x: x.T.reshape(-1, len(x)),
            )
        case ["embeddings", "positions"]:
            return family.unchanged("model.decoder.embed_positions.weight")
        case ["embeddings", "target"]:
            return family.unchanged(bart_layout.TARGET)
    return bart_layout.place(model, name)

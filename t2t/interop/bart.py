"""BART, mBART, M2M-100 and NLLB: fairseq's Transformers, with other norms and positions."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from t2t.config import ModelConfig
from t2t.data.tokenizers.imported import Template
from t2t.interop import bart_layout, byte_level, language_tokens
from t2t.interop.family import TensorMapping
from t2t.interop.tensors import Tensors
from t2t.tasks.task import Task
from t2t.tasks.text_to_text import TextToText

_LEARNED = {"positions": "learned", "separate_positions": True, "embedding_norm": True}
_KINDS: dict[str, dict[str, Any]] = {
    "bart": _LEARNED | {"norm": "post"},
    "mbart": _LEARNED | {"norm": "pre"},
    "m2m_100": {
        "positions": "fairseq",
        "norm": "pre",
        "embedding_norm": False,
        "output_bias": False,
    },
}
_CLASSES = {"bart": "Bart", "mbart": "MBart", "m2m_100": "M2M100"}
_UNUSED_POSITIONS = 2  # The first rows of a table of positions.
FOLLOWED = {"forced_bos_token_id"}


def read_model(config: dict[str, Any], tensors: Tensors) -> dict[str, Any]:
    """t2t's settings. Removes tied copies, sinusoids and a bias of zeros from `tensors`."""
    kind = _KINDS[config["model_type"]]
    if config["model_type"] == "m2m_100":
        config = {"scale_embedding": True, "activation_function": "relu"} | config
        for stack in "encoder", "decoder":
            tensors.pop(f"model.{stack}.embed_positions.weights", None)
    # A model that was saved without its head lacks the prefix.
    for name in [name for name in tensors if name.startswith(("shared.", "encoder.", "decoder."))]:
        tensors[f"model.{name}"] = tensors.pop(name)
    for stack in "encoder", "decoder":  # fairseq numbers the format of its checkpoints.
        tensors.pop(f"model.{stack}.version", None)
    if not (has_bias := bool(np.any(tensors.get(bart_layout.BIAS, 0)))):
        tensors.pop(bart_layout.BIAS, None)
    tables = {"embeddings": bart_layout.read_tying(config, tensors), "output_bias": has_bias}
    return bart_layout.read_shape(config) | tables | kind | {"max_positions": _longest(config)}


def read_task(config: dict[str, Any], folder: Path) -> Task:
    if config["model_type"] != "bart":
        return language_tokens.read_task(config, folder, _longest(config))
    forced = config.get("forced_bos_token_id")
    template = Template(
        before_source=(config.get("bos_token_id", 0),),
        before_target=() if forced is None else (forced,),
    )
    tokenizer = byte_level.read_tokenizer(config, folder, template=template)
    return TextToText(tokenizer, "source", "target", _longest(config))


def unsupported_settings(model: ModelConfig) -> list[str]:
    allowed = {key: (value,) for key, value in _KINDS[_kind_of(model)].items()}
    return bart_layout.unsupported_settings(model, embeddings=("shared",), **allowed)


def settings(model: ModelConfig) -> dict[str, Any]:
    kind = _kind_of(model)
    return bart_layout.settings(model) | {
        "model_type": kind,
        "architectures": [f"{_CLASSES[kind]}ForConditionalGeneration"],
        "max_position_embeddings": model.max_positions,
        **dict.fromkeys(["encoder_layerdrop", "decoder_layerdrop"], 0.0),
    }


def places(model: ModelConfig, names: Iterable[str]) -> dict[str, TensorMapping]:
    """t2t multiplies learned positions by the embeddings' factor, and fairseq does not."""
    scale = np.float32(model.d_model**0.5 if model.scale_embeddings else 1)
    positions = {
        f"embeddings.{table}": TensorMapping(
            f"model.{stack}.embed_positions.weight",
            lambda x: np.pad(x * scale, [(_UNUSED_POSITIONS, 0), (0, 0)]),
            lambda x: x[_UNUSED_POSITIONS:] / scale,
        )
        for table, stack in {"source_positions": "encoder", "positions": "decoder"}.items()
    }
    return {name: positions.get(name) or bart_layout.place(model, name) for name in names}


def _kind_of(model: ModelConfig) -> str:
    if model.positions == "fairseq":
        return "m2m_100"
    return "bart" if model.norm == "post" else "mbart"


def _longest(config: dict[str, Any]) -> int:
    return config.get("max_position_embeddings", 1024)

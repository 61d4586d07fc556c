"""A model as a folder that transformers opens with its Auto classes."""

from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from t2t.data.tokenizers.imported import ByteLevelTokenizer
from t2t.data.tokenizers.protocol import DETECTED
from t2t.interop import bart, family, generation, marian, t5, tokenizer_files, whisper
from t2t.parameters import TABLES, Parameters
from t2t.runs import model_folder
from t2t.runs.model_folder import ModelMetadata
from t2t.runtime.files import write_json

_NEVER = -100.0  # A logit that no search picks, and that leaves a smoothed loss finite.
_FEWEST_POSITIONS = 1024


def unsupported_settings(metadata: ModelMetadata) -> list[str]:
    reasons = _family(metadata).unsupported_settings(metadata.model)
    if metadata.task.reads_files and not isinstance(
        metadata.task.tokenizer.sides[1], ByteLevelTokenizer
    ):
        reasons.append(f"it reads {metadata.task.corpus_format.name}, and is not a Whisper")
    return reasons


def write(metadata: ModelMetadata, parameters: Parameters, folder: Path) -> None:
    metadata, parameters = _in_their_order(metadata, parameters)
    kind, task, model = _family(metadata), metadata.task, metadata.model
    tokenizer = task.tokenizer.sides[1]
    size, start_id = tokenizer.size, tokenizer.start_id
    if kind is t5:
        model, parameters = t5.as_one_setting(model, parameters)
    if kind is marian:
        parameters = {"embeddings.bias": np.zeros(size)} | parameters
    if start_id is None:  # transformers always starts from a token, so one is added for the zeros.
        start_id, size, parameters = size, size + 1, _with_a_start_token(parameters)
    if kind is whisper:  # A bias on the keys moves all of a query's scores alike, so it can go.
        parameters = {name: x for name, x in parameters.items() if not name.endswith("key.bias")}
    tensors = family.to_hf(parameters, kind.places(model, parameters))
    model_folder.write(folder / "model.safetensors", tensors, {"format": "pt"})
    tokenizer_files.write(task, folder)

    ids = {
        "pad_token_id": tokenizer.pad_id,
        "eos_token_id": tokenizer.end_id,
        "decoder_start_token_id": start_id,
    }
    decode = metadata.prompt_decode or metadata.decode
    search: dict[str, Any] = generation.settings_for(decode, task.max_length) | {
        "suppress_tokens": sorted({*tokenizer.unusable_ids, start_id} - {tokenizer.end_id}),
        "renormalize_logits": tokenizer.input_only_id is not None,
    }
    config: dict[str, Any] = {"vocab_size": size}
    if (media := task.tokenizer.input_layer.media) and isinstance(tokenizer, ByteLevelTokenizer):
        more, of_search, features = whisper.task_settings(media, tokenizer)
        config, search = config | more | {"bos_token_id": tokenizer.end_id}, search | of_search
        write_json(folder / "preprocessor_config.json", features)
    elif kind is bart:
        search["suppress_tokens"] = [
            n for n in search["suppress_tokens"] if n not in tokenizer_files.tags_of(tokenizer)
        ]
        if (opening := task.framing.opening) and opening[0] != DETECTED:
            search["forced_bos_token_id"] = opening[0]
        config["forced_eos_token_id"] = search["forced_eos_token_id"] = tokenizer.end_id
    else:
        config["max_position_embeddings"] = max(_FEWEST_POSITIONS, search["max_length"] + 1)
        config |= {"forced_eos_token_id": tokenizer.end_id} if kind is marian else t5.tasks(task)
        if rows := tokenizer.input_layer.table_rows:
            config |= {"vocab_size": rows, "decoder_vocab_size": size}
    if model.positions == "learned":
        search["max_length"] = min(search["max_length"], model.max_positions)
    write_json(folder / "generation_config.json", ids | search)
    write_json(folder / "config.json", kind.settings(model) | ids | config)


def _family(metadata: ModelMetadata) -> ModuleType:
    model = metadata.model
    if metadata.task.reads_files:
        return whisper
    if model.positions == "relative":
        return t5
    return bart if model.embedding_norm or model.positions == "fairseq" else marian


def _with_a_start_token(parameters: Parameters) -> Parameters:
    longer = {
        name: np.pad(parameters[name], [(0, 1), (0, 0)]) for name in TABLES & parameters.keys()
    }
    if "embeddings.bias" in parameters:
        longer["embeddings.bias"] = np.append(parameters["embeddings.bias"], _NEVER)
    return parameters | longer


def _in_their_order(
    metadata: ModelMetadata, parameters: Parameters
) -> tuple[ModelMetadata, Parameters]:
    """M2M-100's tokenizer wants its language tokens straight after the subwords, added ones too."""
    if not (renumbered := tokenizer_files.with_tags_last(metadata.task.tokenizer)):
        return metadata, parameters
    tokenizer, rows = renumbered
    moved = {name: parameters[name][rows] for name in TABLES & parameters.keys()}
    return replace(metadata, task=replace(metadata.task, tokenizer=tokenizer)), parameters | moved

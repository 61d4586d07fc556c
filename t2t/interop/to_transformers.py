"""A model as a folder that transformers opens with its Auto classes."""

import operator
from itertools import dropwhile, takewhile
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save
from sentencepiece import SentencePieceProcessor

from t2t.checkpoint.model_folder import ModelMetadata
from t2t.data.tokenizers.imported import SOURCE_FILE, TARGET_FILE, ImportedTokenizer
from t2t.errors import UserError
from t2t.interop import family, marian, normalizer, t5
from t2t.parameters import TABLES, Parameters
from t2t.system.files import write_bytes, write_json
from t2t.tasks.translation import Translation

_NEVER = -100.0  # A logit that no search picks, and that leaves a smoothed loss finite.
_FEWEST_POSITIONS = 1024
_SENTINELS = 100
_START = "<start>"


def unsupported_settings(metadata: ModelMetadata) -> list[str]:
    return _family(metadata).unsupported_settings(metadata.model)


def write(metadata: ModelMetadata, parameters: Parameters, folder: Path) -> None:
    kind, task, decode = _family(metadata), metadata.translation, metadata.decode
    tokenizer, pieces = task.tokenizer, family.distinct_pieces(task.tokenizer)
    model, start_id = metadata.model, tokenizer.start_id
    if kind is t5:
        model, parameters = t5.as_one_setting(model, parameters)
    if kind is marian:
        bias = parameters.get("embeddings.bias", np.zeros(len(pieces)))
        parameters = parameters | {"embeddings.bias": bias}
    if start_id is None:  # transformers always starts from a token, so one is added for the zeros.
        start_id, pieces = len(pieces), [*pieces, _START]
        parameters = parameters | {
            name: np.pad(parameters[name], [(0, 1), (0, 0)]) for name in TABLES & parameters.keys()
        }
        if kind is marian:
            parameters["embeddings.bias"] = np.append(bias, _NEVER)

    tensors = family.to_hf(parameters, kind.places(model, parameters))
    write_bytes(folder / "model.safetensors", save(tensors, {"format": "pt"}))
    _write_tokenizer(task, pieces, folder)
    ids = {
        "pad_token_id": tokenizer.pad_id,
        "eos_token_id": tokenizer.end_id,
        "decoder_start_token_id": start_id,
    }
    positions = max(_FEWEST_POSITIONS, task.max_length + decode.extra_length + 1)
    search = {
        "num_beams": decode.beam,
        "max_length": task.max_length + decode.extra_length,
        "suppress_tokens": sorted({*tokenizer.unusable_ids, start_id} - {tokenizer.end_id}),
        "renormalize_logits": tokenizer.input_only_id is not None,
    }
    write_json(folder / "generation_config.json", ids | search)
    sizes: dict[str, Any] = {"vocab_size": len(pieces), "max_position_embeddings": positions}
    sizes |= {"forced_eos_token_id": tokenizer.end_id} if kind is marian else t5.tasks(task)
    write_json(folder / "config.json", kind.settings(model) | ids | sizes)


def _family(metadata: ModelMetadata) -> Any:
    return t5 if metadata.model.positions == "relative" else marian


def _write_tokenizer(task: Translation, pieces: list[str], folder: Path) -> None:
    tokenizer = task.tokenizer
    about: dict[str, Any] = {"model_max_length": task.max_length}
    special = {"pad": tokenizer.pad_id, "eos": tokenizer.end_id, "unk": tokenizer.unknown_id}
    about |= {f"{name}_token": pieces[token] for name, token in special.items()}
    if not isinstance(tokenizer, ImportedTokenizer):
        about["split_special_tokens"] = True  # A literal </s> was text in training too.
    elif added := tokenizer.numbering.added:
        about["added_tokens_decoder"] = {
            token: {
                "content": pieces[token],
                "single_word": token in tokenizer.numbering.whole_words,
                "special": token in tokenizer.numbering.unwritten,
            }
            for token in added
        }
    if tokenizer.takes_prompts:
        subwords = SentencePieceProcessor(model_proto=normalizer.model_of(tokenizer))
        if subwords.id_to_piece(last := len(subwords) - 1) != pieces[last]:
            raise UserError(
                "T5's tokenizer in transformers cannot number this vocabulary, whose fine-tuning "
                "added characters after its added tokens.\nExport it with --format ctranslate2."
            )
        # T5's sentinels have the spare rows that follow its subwords.
        spare = takewhile(operator.not_, dropwhile(bool, tokenizer.pieces))
        sentinels = min(_SENTINELS, len(list(spare)))
        about |= {"tokenizer_class": "T5Tokenizer", "extra_ids": sentinels}
        write_bytes(folder / "spiece.model", normalizer.model_of(tokenizer))
    else:
        about["tokenizer_class"] = "MarianTokenizer"
        about |= {"bos_token": _START} if tokenizer.start_id is None else {}
        if not task.directions:
            about["source_lang"], about["target_lang"] = (
                task.source_lang or None,
                task.target_lang or None,
            )
        write_bytes(folder / SOURCE_FILE, normalizer.model_of(tokenizer.source))
        write_bytes(folder / TARGET_FILE, normalizer.model_of(tokenizer))
        write_json(folder / "vocab.json", {piece: token for token, piece in enumerate(pieces)})
    write_json(folder / "tokenizer_config.json", about)

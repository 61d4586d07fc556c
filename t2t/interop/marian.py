"""Marian (OPUS-MT): the paper's model, with a bias on the logits and its sinusoids rearranged.

transformers' Pegasus is the same with pre-norm, so a pre-norm model is exported as a Pegasus.
"""

from pathlib import Path
from typing import Any

import numpy as np
import sentencepiece

from t2t.config import ModelConfig
from t2t.data.tokenizers.imported import ImportedTokenizer
from t2t.data.tokenizers.subword import LANGUAGE_TOKEN
from t2t.errors import UserError
from t2t.interop import family, generation, tokenizer_files
from t2t.interop.family import TensorMapping
from t2t.interop.tensors import Tensors
from t2t.runtime.files import read_json
from t2t.tasks.translation import Translation
from t2t.text import languages

FOLLOWED_SETTINGS: set[str] = set()


def read_model_config(config: dict[str, Any], tensors: Tensors) -> dict[str, Any]:
    """Return `ModelConfig` fields, and remove tied copies and the sinusoids from `tensors`."""
    for stack in "encoder", "decoder":
        tensors.pop(f"model.{stack}.embed_positions.weight", None)
    has_bias = family.OUTPUT_BIAS in tensors or not tensors  # `shape_of` passes no tensors.
    tying = family.read_bart_tying(config, tensors)
    if not tensors and not config.get("share_encoder_decoder_embeddings", True):
        tying = "target"
    return family.read_bart_layout(config) | {"embeddings": tying, "output_bias": has_bias}


def read_task(config: dict[str, Any], folder: Path) -> Translation:
    generation.refuse_forced_tokens(config)
    tokenizer_config = tokenizer_files.read_optional_json(folder, "tokenizer_config.json")
    is_separate = tokenizer_config.get("separate_vocabs")
    files = "vocab.json", "target_vocab.json" if is_separate else "vocab.json"
    source_ids, ids = (read_json(tokenizer_files.require_file(folder, name)) for name in files)
    models = [tokenizer_files.require_file(folder, f"{side}.spm") for side in ("source", "target")]
    for model, known in zip(models, (source_ids, ids), strict=True):
        _check_coverage(model, known)
    size = (is_separate and config.get("decoder_vocab_size")) or config["vocab_size"]
    # If source and target have separate vocabularies, the added tokens' ids belong to the source's,
    # so leave them out of this numbering of the target's.
    numbering = tokenizer_files.make_numbering(
        tokenizer_files.pieces_by_id(ids, size),
        size,
        {} if is_separate else tokenizer_files.read_added_tokens(folder),
        pad_id=ids.get("<pad>", config["pad_token_id"]) if is_separate else config["pad_token_id"],
        start_id=config["decoder_start_token_id"],
        end_id=config["eos_token_id"],
        unknown_id=ids["<unk>"],
        source_pieces=_source_pieces(source_ids, config["vocab_size"]) if is_separate else [],
    )
    matches = map(LANGUAGE_TOKEN.fullmatch, numbering.source_pieces or numbering.pieces)
    tags = {match[1]: token for token, match in enumerate(matches) if match}
    named = (tokenizer_config.get(key) or "" for key in ("source_lang", "target_lang"))
    source, target = (name if languages.is_single(name) else "" for name in named)
    # Ignore the vocabulary's language tags if none fits the target language. opus-mt-zh-en shares
    # opus-mt-en-zh's vocabulary, and so has tags that it was not trained with.
    if target and not any(languages.includes(target, tag) for tag in tags):
        tags = {}
    if tags:
        target = (
            (languages.nearest(target, list(tags)) or "") if len(tags) > 1 else next(iter(tags))
        )
    numbering = numbering.model_copy(update={"tags": tags})
    tokenizer = ImportedTokenizer.of(models[0].read_bytes(), models[1].read_bytes(), numbering)
    longest = config.get("max_position_embeddings", 512)
    return Translation(tokenizer, source, target, longest, tuple(tags))


def _source_pieces(ids: dict[str, int], size: int) -> list[str]:
    if len(pieces := tokenizer_files.pieces_by_id(ids, size)) > size:
        raise UserError(f"Its vocab.json has more ids than the source's {size:,} embeddings.")
    return pieces + [""] * (size - len(pieces))


def _check_coverage(model: Path, ids: dict[str, int]) -> None:
    """Refuse a vocab.json that has ids for fewer than half of a SentencePiece model's pieces."""
    subwords = sentencepiece.SentencePieceProcessor(model_proto=model.read_bytes())
    pieces = subwords.id_to_piece(list(range(subwords.get_piece_size())))
    if 2 * (known := sum(piece in ids for piece in pieces)) < len(pieces):
        raise UserError(
            f"Its vocab.json has only {known:,} of the {len(pieces):,} subwords of {model.name}, "
            "so most text would be unknown. It was probably converted from two vocabularies."
        )


def unsupported_settings(model: ModelConfig) -> list[str]:
    embeddings = ("shared", "target", "separate") if model.norm == "post" else ("shared",)
    return family.unsupported_in_bart_layout(
        model, positions=("sinusoidal",), embeddings=embeddings
    )


def export_model_config(model: ModelConfig) -> dict[str, Any]:
    is_marian = model.norm == "post"
    return family.export_bart_layout(model) | {
        "model_type": "marian" if is_marian else "pegasus",
        "architectures": ["MarianMTModel" if is_marian else "PegasusForConditionalGeneration"],
        "share_encoder_decoder_embeddings": model.embeddings == "shared",
    }


def tensor_mapping(model: ModelConfig, name: str) -> TensorMapping:
    """Map t2t's tensor `name` to Marian's tensor, permuting its d_model axis.

    Marian puts all sines before all cosines. Permuting d_model in every tensor gives the same
    model with the paper's sinusoids, so t2t needs no setting for their order.
    """
    order = np.arange(model.d_model).reshape(-1, 2).T.ravel()
    *_, part, kind = name.split(".")
    axis = 0 if part in ("query", "key", "value", "inner") else -1  # The one that is d_model wide.
    usual = family.bart_tensor_mapping(model, name)
    if kind == "bias" and (axis == 0 or part == "embeddings"):
        return usual
    return TensorMapping(
        usual.name,
        lambda x: usual.to_hf(x.take(order, axis)),
        lambda x: usual.from_hf(x).take(order.argsort(), axis),
    )

"""Exporting a model and its tokenizer as a folder that transformers' Auto classes open."""

import operator
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import dropwhile, takewhile
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from sentencepiece import SentencePieceProcessor

from t2t.config import DecodeConfig, ModelConfig
from t2t.data.tokenizers.imported import (
    BYTE_LEVEL_FILE,
    SOURCE_FILE,
    TARGET_FILE,
    ByteLevelTokenizer,
    ImportedTokenizer,
    NumberedTokenizer,
)
from t2t.data.tokenizers.protocol import DETECTED, Tokenizer
from t2t.data.tokenizers.subword import parse_model
from t2t.errors import UserError
from t2t.interop import bart, marian, t5, whisper
from t2t.interop.tokenizer_files import distinct_pieces, export_sentencepiece
from t2t.parameters import TABLES, Parameters
from t2t.runs import model_folder
from t2t.runs.model_folder import ModelMetadata
from t2t.runtime.files import write_bytes, write_json
from t2t.tasks.task import Task
from t2t.text import languages

_NEVER = -100.0  # A logit that no search picks, and that leaves a smoothed loss finite.
_FEWEST_POSITIONS = 1024
_T5_SENTINELS = 100
_START = "<start>"


def unsupported_settings(metadata: ModelMetadata) -> list[str]:
    reasons = unsupported_shape(metadata.model, bool(metadata.task.media))
    if metadata.task.media and not isinstance(metadata.task.tokenizer.sides[1], ByteLevelTokenizer):
        reasons.append(f"it reads {metadata.task.corpus_format.name}, and is not a Whisper")
    return reasons


def unsupported_shape(model: ModelConfig, reads_media: bool) -> list[str]:
    reasons = _choose_family(model, reads_media).unsupported_settings(model)
    if model.positions == "rotary":
        reasons.append(
            "To get a model that transformers can load, train anew with export_to=transformers"
        )
    return reasons


def write(metadata: ModelMetadata, parameters: Parameters, folder: Path) -> None:
    metadata, parameters = _move_language_tokens_last(metadata, parameters)
    task, model = metadata.task, metadata.model
    kind = _choose_family(model, bool(task.media))
    tokenizer = task.tokenizer.sides[1]
    size, start_id = tokenizer.size, tokenizer.start_id
    if kind is t5:
        model, parameters = t5.untie_if_needed(model, parameters)
    if kind is marian:
        parameters = {"embeddings.bias": np.zeros(size)} | parameters
    if start_id is None:  # t2t's decoder starts from zeros, and transformers' needs a token.
        start_id, size, parameters = size, size + 1, _add_start_token(parameters)
    # Whisper's attention has no key bias. Dropping ours is safe: it adds the same amount to all of
    # a query's scores, which the softmax ignores.
    if kind is whisper:
        parameters = {name: x for name, x in parameters.items() if not name.endswith("key.bias")}
    mappings = ((kind.tensor_mapping(model, name), x) for name, x in parameters.items())
    tensors = {mapping.name: np.asarray(mapping.to_hf(x), np.float32) for mapping, x in mappings}
    model_folder.write_tensors(folder / "model.safetensors", tensors, {"format": "pt"})
    _write_tokenizer(task, folder)
    _write_configs(replace(metadata, model=model), size, start_id, folder)


def _write_configs(metadata: ModelMetadata, size: int, start_id: int, folder: Path) -> None:
    """Write config.json and generation_config.json.

    `size` is the vocabulary's size, including the start token if the export added one.
    """
    task, model = metadata.task, metadata.model
    kind = _choose_family(model, bool(task.media))
    tokenizer = task.tokenizer.sides[1]
    ids = {
        "pad_token_id": tokenizer.pad_id,
        "eos_token_id": tokenizer.end_id,
        "decoder_start_token_id": start_id,
    }
    decode = metadata.prompt_decode or metadata.decode
    search: dict[str, Any] = _search_settings(decode, task.max_length) | {
        "suppress_tokens": sorted({*tokenizer.unusable_ids, start_id} - {tokenizer.end_id}),
        "renormalize_logits": tokenizer.input_only_id is not None,
    }
    config: dict[str, Any] = {"vocab_size": size}
    if task.media and isinstance(tokenizer, ByteLevelTokenizer):
        more, of_search, features = whisper.export_task_config(task.media, tokenizer)
        config, search = config | more | {"bos_token_id": tokenizer.end_id}, search | of_search
        write_json(folder / "preprocessor_config.json", features)
    elif kind is bart:
        tags = _language_token_ids(tokenizer)
        search["suppress_tokens"] = [n for n in search["suppress_tokens"] if n not in tags]
        if (opening := task.framing.opening) and opening[0] != DETECTED:
            search["forced_bos_token_id"] = opening[0]
        config["forced_eos_token_id"] = search["forced_eos_token_id"] = tokenizer.end_id
    else:
        config["max_position_embeddings"] = max(_FEWEST_POSITIONS, search["max_length"] + 1)
        if kind is marian:
            config["forced_eos_token_id"] = tokenizer.end_id
        else:
            config |= t5.export_task_config(task)
        if rows := tokenizer.input_layer.table_rows:
            config |= {"vocab_size": rows, "decoder_vocab_size": size}
    if model.positions == "learned":
        search["max_length"] = min(search["max_length"], model.max_positions)
    write_json(folder / "generation_config.json", ids | search)
    write_json(folder / "config.json", kind.export_model_config(model) | ids | config)


def _choose_family(model: ModelConfig, reads_media: bool) -> ModuleType:
    if reads_media:
        return whisper
    if model.positions == "relative":
        return t5
    return bart if model.embedding_norm or model.positions == "fairseq" else marian


def _add_start_token(parameters: Parameters) -> Parameters:
    """Append a token whose embedding is all zeros, and which a search never writes."""
    longer = {
        name: np.pad(parameters[name], [(0, 1), (0, 0)]) for name in TABLES & parameters.keys()
    }
    if "embeddings.bias" in parameters:
        longer["embeddings.bias"] = np.append(parameters["embeddings.bias"], _NEVER)
    return parameters | longer


def _move_language_tokens_last(
    metadata: ModelMetadata, parameters: Parameters
) -> tuple[ModelMetadata, Parameters]:
    """Reorder an M2M-100's vocabulary so that language tokens come last, as transformers needs."""
    tokenizer = metadata.task.tokenizer
    if not isinstance(tokenizer, ImportedTokenizer) or _multilingual_class(tokenizer) != "M2M100":
        return metadata, parameters
    tags, pieces = set(_language_token_ids(tokenizer)), tokenizer.pieces
    rows = sorted(range(tokenizer.size), key=lambda row: (not pieces[row], row in tags))
    numbering = tokenizer.numbering.renumbered({old: new for new, old in enumerate(rows)})
    tokenizer = tokenizer.with_numbering(**dict(numbering))
    moved = {name: parameters[name][rows] for name in TABLES & parameters.keys()}
    return replace(metadata, task=replace(metadata.task, tokenizer=tokenizer)), parameters | moved


def _search_settings(decode: DecodeConfig, longest_source: int) -> dict[str, Any]:
    """Convert `decode` to transformers' generation settings, omitting those that it lacks."""
    longest = decode.max_length + 1 if decode.max_length else longest_source + decode.extra_length
    settings: dict[str, Any] = {"num_beams": decode.beam, "max_length": longest}
    if decode.beam > 1 and decode.length_penalty == "power":
        settings |= {"length_penalty": decode.alpha, "early_stopping": decode.early_stopping}
    more = {
        "no_repeat_ngram_size": decode.no_repeat,
        "min_length": decode.min_length and decode.min_length + 1,
    }
    return settings | {key: value for key, value in more.items() if value}


def _write_tokenizer(task: Task, folder: Path) -> None:
    """Write the tokenizer's vocabulary files and tokenizer_config.json for transformers."""
    tokenizer = task.tokenizer.sides[1]
    if isinstance(tokenizer, ByteLevelTokenizer):
        write_bytes(folder / "tokenizer.json", tokenizer.files[BYTE_LEVEL_FILE])
        name = "WhisperTokenizer" if task.media else "BartTokenizer"
        config = {"tokenizer_class": name, "add_prefix_space": tokenizer.numbering.leading_space}
    else:
        pieces = distinct_pieces(tokenizer)
        pieces += [_START] if tokenizer.start_id is None else []
        config = _special_tokens(tokenizer, pieces)
        if tokenizer.takes_prompts:
            config |= _write_t5_tokenizer(tokenizer, pieces, folder)
        elif isinstance(tokenizer, ImportedTokenizer) and tokenizer.marks_source_language:
            config |= _write_multilingual_tokenizer(task, tokenizer, pieces, folder)
        else:
            config |= _write_marian_tokenizer(task, pieces, folder)
    write_json(folder / "tokenizer_config.json", {"model_max_length": task.max_length} | config)


def _language_token_ids(tokenizer: Tokenizer) -> list[int]:
    return [*tokenizer.numbering.tags.values()] if isinstance(tokenizer, NumberedTokenizer) else []


def _special_tokens(tokenizer: Tokenizer, pieces: list[str]) -> dict[str, Any]:
    special = {"pad": tokenizer.pad_id, "eos": tokenizer.end_id, "unk": tokenizer.unknown_id}
    config: dict[str, Any] = {f"{name}_token": pieces[token] for name, token in special.items()}
    if not isinstance(tokenizer, ImportedTokenizer):
        config["split_special_tokens"] = True  # t2t reads a literal "</s>" as text.
    elif added := tokenizer.numbering.added:
        config["added_tokens_decoder"] = {
            token: {
                "content": pieces[token],
                "single_word": token in tokenizer.numbering.whole_words,
                "special": token in tokenizer.numbering.unwritten,
            }
            for token in added
        }
    return config


def _write_t5_tokenizer(tokenizer: Tokenizer, pieces: list[str], folder: Path) -> dict[str, Any]:
    model = export_sentencepiece(tokenizer)
    processor = SentencePieceProcessor(model_proto=model)
    if processor.id_to_piece(last := len(processor) - 1) != pieces[last]:
        raise UserError(
            "T5's tokenizer in transformers cannot number this vocabulary, whose fine-tuning "
            "added characters after its added tokens.\nExport it with --format ctranslate2."
        )
    write_bytes(folder / "spiece.model", model)
    # T5's sentinel tokens, <extra_id_0> and so on, take the unused rows after its subwords.
    spare = takewhile(operator.not_, dropwhile(bool, tokenizer.pieces))
    return {"tokenizer_class": "T5Tokenizer", "extra_ids": min(_T5_SENTINELS, len(list(spare)))}


def _write_marian_tokenizer(task: Task, pieces: list[str], folder: Path) -> dict[str, Any]:
    tokenizer, config = task.tokenizer, dict[str, Any](tokenizer_class="MarianTokenizer")
    config |= {"bos_token": _START} if tokenizer.start_id is None else {}
    if task.translates and not task.directions:
        config |= {"source_lang": task.source_lang or None, "target_lang": task.target_lang or None}
    write_bytes(folder / SOURCE_FILE, export_sentencepiece(tokenizer.source))
    write_bytes(folder / TARGET_FILE, export_sentencepiece(tokenizer))
    if tokenizer.input_layer.table_rows:
        write_json(folder / "target_vocab.json", _ids(pieces))
        config["separate_vocabs"], pieces = True, distinct_pieces(tokenizer.source)
    write_json(folder / "vocab.json", _ids(pieces))
    return config


def _write_multilingual_tokenizer(
    task: Task, tokenizer: ImportedTokenizer, pieces: list[str], folder: Path
) -> dict[str, Any]:
    numbering, kind = tokenizer.numbering, _multilingual_class(tokenizer)
    model, tags = export_sentencepiece(tokenizer), _language_token_ids(tokenizer)
    config: dict[str, Any] = {"additional_special_tokens": [pieces[n] for n in tags]}
    for key, language in {"src_lang": task.source_lang, "tgt_lang": task.target_lang}.items():
        if label := language and languages.choose(language, tokenizer.languages):
            config[key] = label if kind == "M2M100" else pieces[numbering.tags[label]]
    if kind == "M2M100":
        write_bytes(folder / bart.SUBWORDS_FILE, model)
        write_json(folder / "vocab.json", _ids(pieces[: min(tags)]))
        listed = {token: {"content": pieces[token], "special": True} for token in tags}
        config["added_tokens_decoder"] = (
            _special_tokens(tokenizer, pieces).get("added_tokens_decoder", {}) | listed
        )
    else:
        write_bytes(folder / "tokenizer.json", _tokenizer_json(model, pieces, numbering.unwritten))
    if kind == "MBart" and not tokenizer.template.starts_from_target:
        kind = "MBart50"
    if kind == "Nllb":
        config["legacy_behaviour"] = bool(tokenizer.template.after_source)
    return config | {"tokenizer_class": f"{kind}Tokenizer"}


def _multilingual_class(tokenizer: ImportedTokenizer) -> str | None:
    """Return "M2M100", "Nllb" or "MBart" by the spelling of the language tokens, or else None."""
    ids = _language_token_ids(tokenizer) if tokenizer.marks_source_language else []
    tags = [tokenizer.pieces[token] for token in ids]
    patterns = bart.LANGUAGE_TOKENS.items()
    return next((name for name, pattern in patterns if tags and pattern.fullmatch(tags[0])), None)


def _ids(pieces: list[str]) -> dict[str, int]:
    return {piece: token for token, piece in enumerate(pieces)}


def _tokenizer_json(subwords: bytes, pieces: Sequence[str], special: Collection[int]) -> bytes:
    """Build a tokenizer.json from the SentencePiece model `subwords`. `pieces` gives the ids."""
    import tokenizers

    model = parse_model(subwords)
    scores = {entry.piece: entry.score for entry in model.pieces if entry.type == entry.NORMAL}
    splitter: Any
    if model.trainer_spec.model_type == model.trainer_spec.BPE:
        halves = (
            (piece[:n], piece[n:])
            for piece in sorted(scores, key=lambda p: -scores[p])
            for n in range(1, len(piece))
        )
        merges = [pair for pair in halves if pair[0] in scores and pair[1] in scores]
        ids = {piece: token for token, piece in enumerate(pieces)}
        splitter = tokenizers.models.BPE(ids, merges, unk_token="<unk>", fuse_unk=True)
    else:
        scored = [(piece, scores.get(piece, 0.0)) for piece in pieces]
        splitter = tokenizers.models.Unigram(scored, pieces.index("<unk>"), False)
    result = tokenizers.Tokenizer(splitter)
    result.normalizer = tokenizers.normalizers.Precompiled(
        model.normalizer_spec.precompiled_charsmap
    )
    result.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    result.decoder = tokenizers.decoders.Metaspace()
    result.add_special_tokens([pieces[token] for token in sorted(special)])
    return result.to_str().encode()

"""Writing a tokenizer in the files of its counterpart in transformers."""

import operator
from itertools import dropwhile, takewhile
from pathlib import Path
from typing import Any

from sentencepiece import SentencePieceProcessor

from t2t.data.tokenizers.imported import (
    BYTE_LEVEL_FILE,
    SOURCE_FILE,
    TARGET_FILE,
    ByteLevelTokenizer,
    ImportedTokenizer,
    NumberedTokenizer,
)
from t2t.data.tokenizers.protocol import Tokenizer
from t2t.errors import UserError
from t2t.interop import family, language_tokens, normalizer, subwords
from t2t.runtime.files import write_bytes, write_json
from t2t.tasks.task import Task
from t2t.tasks.translation import Translation
from t2t.text import languages

_SENTINELS = 100
_START = "<start>"


def write(task: Task, folder: Path) -> None:
    tokenizer = task.tokenizer.sides[1]
    if isinstance(tokenizer, ByteLevelTokenizer):
        about = _byte_level(tokenizer, task.reads_files, folder)
    else:
        pieces = family.distinct_pieces(tokenizer) + (
            [_START] if tokenizer.start_id is None else []
        )
        about = _special_tokens(tokenizer, pieces)
        if tokenizer.takes_prompts:
            about |= _t5(tokenizer, pieces, folder)
        elif isinstance(tokenizer, ImportedTokenizer) and tokenizer.marks_source_language:
            about |= _with_language_tokens(task, tokenizer, pieces, folder)
        else:
            about |= _marian(task, pieces, folder)
    write_json(folder / "tokenizer_config.json", {"model_max_length": task.max_length} | about)


def tags_of(tokenizer: Tokenizer) -> list[int]:
    return (
        list(tokenizer.numbering.tags.values()) if isinstance(tokenizer, NumberedTokenizer) else []
    )


def with_tags_last(tokenizer: Tokenizer) -> tuple[Tokenizer, list[int]] | None:
    """An M2M-100's tokenizer with its language tokens after all subwords, and each row's old id."""
    if not isinstance(tokenizer, ImportedTokenizer) or _class_of(tokenizer) != "M2M100":
        return None
    tags = set(tags_of(tokenizer))
    rows = sorted(range(tokenizer.size), key=lambda row: (not tokenizer.pieces[row], row in tags))
    numbering = tokenizer.numbering.renumbered({old: new for new, old in enumerate(rows)})
    return tokenizer.with_numbering(**dict(numbering)), rows


def _special_tokens(tokenizer: Tokenizer, pieces: list[str]) -> dict[str, Any]:
    special = {"pad": tokenizer.pad_id, "eos": tokenizer.end_id, "unk": tokenizer.unknown_id}
    about: dict[str, Any] = {f"{name}_token": pieces[token] for name, token in special.items()}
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
    return about


def _t5(tokenizer: Tokenizer, pieces: list[str], folder: Path) -> dict[str, Any]:
    model = normalizer.model_of(tokenizer)
    processor = SentencePieceProcessor(model_proto=model)
    if processor.id_to_piece(last := len(processor) - 1) != pieces[last]:
        raise UserError(
            "T5's tokenizer in transformers cannot number this vocabulary, whose fine-tuning "
            "added characters after its added tokens.\nExport it with --format ctranslate2."
        )
    write_bytes(folder / "spiece.model", model)
    # T5's sentinels have the spare rows that follow its subwords.
    spare = takewhile(operator.not_, dropwhile(bool, tokenizer.pieces))
    return {"tokenizer_class": "T5Tokenizer", "extra_ids": min(_SENTINELS, len(list(spare)))}


def _marian(task: Task, pieces: list[str], folder: Path) -> dict[str, Any]:
    tokenizer, about = task.tokenizer, dict[str, Any](tokenizer_class="MarianTokenizer")
    about |= {"bos_token": _START} if tokenizer.start_id is None else {}
    if isinstance(task, Translation) and not task.directions:
        about |= {"source_lang": task.source_lang or None, "target_lang": task.target_lang or None}
    write_bytes(folder / SOURCE_FILE, normalizer.model_of(tokenizer.source))
    write_bytes(folder / TARGET_FILE, normalizer.model_of(tokenizer))
    if tokenizer.input_layer.table_rows:
        write_json(folder / "target_vocab.json", _ids(pieces))
        about, pieces = about | {"separate_vocabs": True}, family.distinct_pieces(tokenizer.source)
    write_json(folder / "vocab.json", _ids(pieces))
    return about


def _with_language_tokens(
    task: Task, tokenizer: ImportedTokenizer, pieces: list[str], folder: Path
) -> dict[str, Any]:
    numbering, kind, model = (
        tokenizer.numbering,
        _class_of(tokenizer),
        normalizer.model_of(tokenizer),
    )
    about: dict[str, Any] = {"additional_special_tokens": [pieces[n] for n in tags_of(tokenizer)]}
    for key, language in {"src_lang": task.source_lang, "tgt_lang": task.target_lang}.items():
        if label := language and languages.choose(language, tokenizer.languages):
            about[key] = label if kind == "M2M100" else pieces[numbering.tags[label]]
    if kind == "M2M100":
        write_bytes(folder / language_tokens.SUBWORDS_FILE, model)
        write_json(folder / "vocab.json", _ids(pieces[: min(tags_of(tokenizer))]))
        listed = {
            token: {"content": pieces[token], "special": True} for token in tags_of(tokenizer)
        }
        about["added_tokens_decoder"] = (
            _special_tokens(tokenizer, pieces).get("added_tokens_decoder", {}) | listed
        )
    else:
        write_bytes(
            folder / "tokenizer.json", subwords.tokenizer_json(model, pieces, numbering.unwritten)
        )
    if kind == "MBart" and not tokenizer.template.starts_from_target:
        kind = "MBart50"
    if kind == "Nllb":
        about["legacy_behaviour"] = bool(tokenizer.template.after_source)
    return about | {"tokenizer_class": f"{kind}Tokenizer"}


def _byte_level(tokenizer: ByteLevelTokenizer, is_whisper: bool, folder: Path) -> dict[str, Any]:
    write_bytes(folder / "tokenizer.json", tokenizer.files[BYTE_LEVEL_FILE])
    name = "WhisperTokenizer" if is_whisper else "BartTokenizer"
    return {"tokenizer_class": name, "add_prefix_space": tokenizer.numbering.leading_space}


def _class_of(tokenizer: ImportedTokenizer) -> str | None:
    """Which of the tokenizers with language tokens this is, by how it spells them."""
    tags = [tokenizer.pieces[n] for n in tags_of(tokenizer) if tokenizer.marks_source_language]
    spellings = language_tokens.SPELLINGS.items()
    return next((name for name, pattern in spellings if tags and pattern.fullmatch(tags[0])), None)


def _ids(pieces: list[str]) -> dict[str, int]:
    return {piece: token for token, piece in enumerate(pieces)}

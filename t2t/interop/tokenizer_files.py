"""Reading the files in which transformers keeps a tokenizer, and exporting SentencePiece models.

transformers 4 saves a SentencePiece model or a `vocab.json`, and transformers 5 saves only
`tokenizer.json`. Tokens that a user added are listed apart from the subwords.
"""

import base64
import functools
import json
import re
import sys
import tempfile
import unicodedata
from collections.abc import Collection
from itertools import permutations
from pathlib import Path
from typing import TYPE_CHECKING, Any

import sentencepiece

from t2t.data.tokenizers.imported import ByteLevelTokenizer, ImportedTokenizer, VocabularyFile
from t2t.data.tokenizers.protocol import WORD_MARK, Tokenizer
from t2t.data.tokenizers.subword import SentencePieceTokenizer, escape, parse_model
from t2t.errors import UserError
from t2t.runtime.files import read_json

if TYPE_CHECKING:
    from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

DIRECTIONS_FILE = "directions.json"
"""t2t's own file in an exported folder, which lists the prefix for each pair of languages."""
AddedTokens = dict[int, dict[str, Any]]
"""For each added token's id, transformers' record of it: its "content", "special" and so on."""


def read_optional_json(folder: Path, name: str) -> dict[str, Any]:
    return read_json(folder / name) if (folder / name).is_file() else {}


def require_file(folder: Path, name: str) -> Path:
    if not (folder / name).is_file():
        raise UserError(f"{folder} lacks {name}. Save the model's tokenizer to the same folder.")
    return folder / name


def read_added_tokens(folder: Path) -> AddedTokens:
    """Read the added tokens by id, from all three files in which transformers has stored them."""
    oldest = read_optional_json(folder, "added_tokens.json")
    listed = read_optional_json(folder, "tokenizer_config.json").get("added_tokens_decoder") or {}
    newest = read_optional_json(folder, "tokenizer.json").get("added_tokens") or []
    tokens = {token: {"content": content} for content, token in oldest.items()}
    tokens |= {int(token): about for token, about in listed.items()}
    return tokens | {about["id"]: about for about in newest}


def pieces_by_id(ids: dict[str, int], size: int) -> list[str]:
    """List the pieces in order of id, with "" for an unused id.

    The list is cut at `size` + 1 entries, so a caller can tell that an id is too large for `size`
    embeddings, and a huge id cannot fill memory.
    """
    by_id = dict(zip(ids.values(), ids, strict=True))
    return [by_id.get(token, "") for token in range(min(max(by_id), size) + 1)]


def make_numbering(
    pieces: list[str],
    size: int,
    tokens: AddedTokens,
    markers: Collection[int] = (),
    **settings: Any,
) -> VocabularyFile:
    """Build the vocabulary for `size` embedding rows, from `pieces` and the added `tokens`.

    The end, padding and unknown tokens, T5's sentinels and the special tokens in `markers` are
    never matched in text, so a user's "</s>" stays text. `settings` go to `VocabularyFile`.
    """
    reserved = {settings[name] for name in ("pad_id", "start_id", "end_id", "unknown_id")}
    added = {
        token: about
        for token, about in tokens.items()
        if token not in reserved
        and token not in markers
        and not about["content"].startswith("<extra_id_")
    }
    highest = max(len(pieces) - 1, *reserved, *added)
    if highest >= size or min(*reserved, *added) < 0:
        raise UserError(
            f"Its tokenizer has ids up to {highest:,}, but its embeddings have {size:,} rows. If "
            "tokens were added, call resize_token_embeddings and save the model again."
        )
    pieces = pieces + [""] * (size - len(pieces))
    for token, about in added.items():
        pieces[token] = about["content"]
    return VocabularyFile(
        pieces=pieces,
        added=sorted(added),
        whole_words=sorted(token for token, about in added.items() if about.get("single_word")),
        unwritten=sorted({*markers, *(n for n, about in added.items() if about.get("special"))}),
        **settings,
    )


def read_byte_level_tokenizer(
    config: dict[str, Any], folder: Path, **settings: Any
) -> ByteLevelTokenizer:
    """Read BART's or Whisper's byte-level BPE. `settings` are fields of its `VocabularyFile`."""
    saved, size = _read_byte_level_json(folder), config["vocab_size"]
    # bart-large-cnn lists a <mask> token that has no row in its embeddings.
    added = {
        token: about
        for token, about in read_added_tokens(folder).items()
        if token < size or not about.get("special", True)
    }
    ids = {
        piece: token
        for piece, token in ids_in_json(saved).items()
        if piece != "<mask>" or token < size
    }
    ids |= {about["content"]: token for token, about in added.items()}
    end_id = config["eos_token_id"]
    about = read_optional_json(folder, "tokenizer_config.json")
    numbering = make_numbering(
        pieces_by_id(ids, size),
        size,
        {},
        markers=[token for token, each in added.items() if each.get("special", True)],
        pad_id=config.get("pad_token_id", end_id),
        start_id=config["decoder_start_token_id"],
        end_id=end_id,
        unknown_id=ids.get("<unk>", end_id),
        leading_space=bool(about.get("add_prefix_space")),
        **settings,
    )
    return ByteLevelTokenizer.of(json.dumps(saved, ensure_ascii=False).encode(), numbering)


def _read_byte_level_json(folder: Path) -> dict[str, Any]:
    """Read `tokenizer.json`, or build its content from the older vocab.json and merges.txt."""
    if not (saved := read_optional_json(folder, "tokenizer.json")):
        from tokenizers.implementations import ByteLevelBPETokenizer

        vocab, merges = (str(require_file(folder, name)) for name in ("vocab.json", "merges.txt"))
        try:
            built = ByteLevelBPETokenizer(vocab, merges)
        except Exception as error:  # `tokenizers` raises a plain Exception.
            raise UserError(
                f"Its vocab.json and merges.txt do not fit together: {error}"
            ) from error
        for _, about in sorted(read_added_tokens(folder).items()):
            is_special = about.get("special", True)
            (built.add_special_tokens if is_special else built.add_tokens)([about["content"]])
        saved = json.loads(built.to_str())
    if "ByteLevel" not in json.dumps(saved.get("decoder")) or "merges" not in saved["model"]:
        raise UserError(
            "Its tokenizer is not byte-level BPE, which is all that t2t reads for this family."
        )
    return saved


def sentencepiece_from_json(saved: dict[str, Any]) -> bytes:
    """Build a SentencePiece model that splits text as the `saved` tokenizer.json does."""
    model = parse_model(b"")
    kinds = model.SentencePiece
    is_bpe = "merges" in saved["model"]
    model.trainer_spec.model_type = model.trainer_spec.BPE if is_bpe else model.trainer_spec.UNIGRAM
    special = {token["content"] for token in saved["added_tokens"] if token.get("special", True)}
    for piece, score in _scored_pieces(saved["model"]):
        if piece.startswith("<extra_id_"):
            break
        kind = kinds.CONTROL if piece in special else kinds.NORMAL
        if re.fullmatch(r"<0x[\dA-F]{2}>", piece):
            kind, model.trainer_spec.byte_fallback = kinds.BYTE, True
        # Find the unknown token by its spelling. The saved unk_id is unreliable, because
        # transformers 5 writes T5's value for every model.
        is_unknown = piece == "<unk>"
        model.pieces.add(piece=piece, score=score, type=kinds.UNKNOWN if is_unknown else kind)
    normalizer = saved["normalizer"] or {}
    for step in normalizer.get("normalizers", [normalizer]):
        if table := step.get("precompiled_charsmap"):
            model.normalizer_spec.precompiled_charsmap = base64.b64decode(table)
    return model.SerializeToString()


def ids_in_json(saved: dict[str, Any]) -> dict[str, int]:
    """Return each piece's id in a tokenizer.json. BPE stores a dictionary, and Unigram a list."""
    if isinstance(vocab := saved["model"]["vocab"], dict):
        return vocab
    return {piece: token for token, (piece, _) in enumerate(vocab)}


def _scored_pieces(model: dict[str, Any]) -> list[tuple[str, float]]:
    """Return a tokenizer.json's (piece, score) pairs. A BPE score is the negated merge rank."""
    if "merges" not in model:
        if not isinstance(model.get("vocab"), list):
            raise UserError(
                f"Its tokenizer is of the kind {model.get('type')}, and not BPE or Unigram."
            )
        return model["vocab"]
    merged = (
        "".join(pair.split(" ") if isinstance(pair, str) else pair) for pair in model["merges"]
    )
    ranks = {piece: rank for rank, piece in enumerate(dict.fromkeys(merged))}
    in_order = sorted(model["vocab"], key=model["vocab"].__getitem__)
    return [(piece, -ranks.get(piece, len(ranks))) for piece in in_order]


def export_sentencepiece(tokenizer: Tokenizer) -> bytes:
    """Serialize the tokenizer's SentencePiece model, with t2t's text normalization built in.

    t2t normalizes text before SentencePiece sees it, and other tools do not.
    """
    assert isinstance(tokenizer, SentencePieceTokenizer | ImportedTokenizer)
    model = parse_model(tokenizer.model)
    if model.normalizer_spec.precompiled_charsmap:  # An imported model has NFKC rules already.
        _keep_added_characters(model)
    else:
        escapes_word_mark = not isinstance(tokenizer, ImportedTokenizer)
        model.normalizer_spec.name = "user_defined"
        model.normalizer_spec.precompiled_charsmap = _compiled_rules(escapes_word_mark)
    return model.SerializeToString()


def _keep_added_characters(model: "ModelProto") -> None:
    """Stop `model` from normalizing away the characters that fine-tuning added, such as joiners.

    SentencePiece does not normalize a user-defined piece, but transformers does.
    """
    normalizer = sentencepiece.SentencePieceNormalizer(model_proto=model.SerializeToString())
    added = [x for x in model.pieces if x.type == x.USER_DEFINED and len(x.piece) == 1]
    if not added:
        return
    characters = {entry.piece for entry in added}
    rules = {text: normal for text, normal in normalizer.Decompile() if text[0] not in characters}
    model.normalizer_spec.precompiled_charsmap = _compile(rules)
    for entry in added:
        entry.type = entry.NORMAL


@functools.cache
def _compiled_rules(escapes_word_mark: bool) -> bytes:
    """Compile SentencePiece rules that turn white space into spaces, and letters into NFC form."""
    rules = {WORD_MARK: escape(WORD_MARK)} if escapes_word_mark else {}
    for character in map(chr, range(sys.maxunicode + 1)):
        if character.isspace():
            rules[character] = " "
        elif not unicodedata.is_normalized("NFD", character):
            rules |= {text: _composed(text) for text in _equivalents(character)}
    return _compile(rules)


def _compile(rules: dict[str, str]) -> bytes:
    lines = (f"{_hex(text)}\t{_hex(normal)}\n" for text, normal in rules.items() if text != normal)
    with tempfile.TemporaryDirectory() as folder:
        (table := Path(folder, "rules.tsv")).write_text("".join(lines))
        sentencepiece.set_min_log_level(2)
        normalizer = sentencepiece.SentencePieceNormalizer(rule_tsv=str(table))
    compiled = parse_model(normalizer.serialized_model_proto())
    return compiled.normalizer_spec.precompiled_charsmap


def _equivalents(character: str) -> set[str]:
    """Return a character's equivalents in Unicode: composed, partly composed and decomposed."""
    base, *marks = list(unicodedata.normalize("NFD", character))
    apart = [base + "".join(order) for order in permutations(marks)]
    partly = (_composed(text[:cut]) + text[cut:] for text in apart for cut in range(1, len(text)))
    return {text for text in (character, *partly) if _composed(text) == _composed(character)}


def _composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def _hex(text: str) -> str:
    return " ".join(f"{ord(character):X}" for character in text)


def distinct_pieces(tokenizer: Tokenizer) -> list[str]:
    """Return each token's piece, with a unique name for each unused row of the embeddings.

    Other tools look tokens up by their pieces, so no two may be equal.
    """
    return [piece or f"<spare_{token}>" for token, piece in enumerate(tokenizer.pieces)]

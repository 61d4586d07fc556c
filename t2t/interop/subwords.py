"""Between a SentencePiece model and `tokenizer.json`, which is all that transformers 5 saves."""

import base64
import re
from collections.abc import Collection, Sequence
from typing import Any

from t2t.errors import UserError


def sentencepiece_of(saved: dict[str, Any]) -> bytes:
    """A SentencePiece model that cuts text as the saved tokenizer does."""
    from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

    model, kinds = ModelProto(), ModelProto.SentencePiece
    is_bpe = "merges" in saved["model"]
    model.trainer_spec.model_type = model.trainer_spec.BPE if is_bpe else model.trainer_spec.UNIGRAM
    special = {token["content"] for token in saved["added_tokens"] if token.get("special", True)}
    for piece, score in _scored_pieces(saved["model"]):
        if piece.startswith("<extra_id_"):
            break
        kind = kinds.CONTROL if piece in special else kinds.NORMAL
        if re.fullmatch(r"<0x[\dA-F]{2}>", piece):
            kind, model.trainer_spec.byte_fallback = kinds.BYTE, True
        is_unknown = piece == "<unk>"  # transformers 5 writes T5's id for it, whatever the model's.
        model.pieces.add(piece=piece, score=score, type=kinds.UNKNOWN if is_unknown else kind)
    normalizer = saved["normalizer"] or {}
    for step in normalizer.get("normalizers", [normalizer]):
        if table := step.get("precompiled_charsmap"):
            model.normalizer_spec.precompiled_charsmap = base64.b64decode(table)
    return model.SerializeToString()


def ids_of(saved: dict[str, Any]) -> dict[str, int]:
    vocab = saved["model"]["vocab"]
    return (
        vocab
        if isinstance(vocab, dict)
        else {piece: token for token, (piece, _) in enumerate(vocab)}
    )


def tokenizer_json(subwords: bytes, pieces: Sequence[str], special: Collection[int]) -> bytes:
    """A tokenizer that cuts text as the SentencePiece model does, and numbers it by `pieces`."""
    import tokenizers
    from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

    model = ModelProto.FromString(subwords)
    scores = {entry.piece: entry.score for entry in model.pieces if entry.type == entry.NORMAL}
    cutting: Any
    if model.trainer_spec.model_type == model.trainer_spec.BPE:
        halves = (
            (piece[:n], piece[n:])
            for piece in sorted(scores, key=lambda p: -scores[p])
            for n in range(1, len(piece))
        )
        merges = [pair for pair in halves if pair[0] in scores and pair[1] in scores]
        ids = {piece: token for token, piece in enumerate(pieces)}
        cutting = tokenizers.models.BPE(ids, merges, unk_token="<unk>", fuse_unk=True)
    else:
        scored = [(piece, scores.get(piece, 0.0)) for piece in pieces]
        cutting = tokenizers.models.Unigram(scored, pieces.index("<unk>"), False)
    result = tokenizers.Tokenizer(cutting)
    result.normalizer = tokenizers.normalizers.Precompiled(
        model.normalizer_spec.precompiled_charsmap
    )
    result.pre_tokenizer, result.decoder = (
        tokenizers.pre_tokenizers.Metaspace(),
        tokenizers.decoders.Metaspace(),
    )
    result.add_special_tokens([pieces[token] for token in sorted(special)])
    return result.to_str().encode()


def _scored_pieces(model: dict[str, Any]) -> list[tuple[str, float]]:
    """In BPE, a piece's score is the rank of the first merge that makes it, negated."""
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

"""Trimming a multilingual vocabulary to the subwords that one corpus uses."""

from collections.abc import Iterable
from itertools import islice

from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

from t2t.data.text import Pair
from t2t.data.tokenizers.imported import SOURCE_FILE, TARGET_FILE, ImportedTokenizer
from t2t.data.tokenizers.protocol import Tokenizer
from t2t.errors import UserError

_PAIRS_AT_ONCE = 10_000


def trimmed(
    tokenizer: Tokenizer, pairs: Iterable[Pair], needed: Iterable[int]
) -> ImportedTokenizer:
    """The tokenizer with the subwords of the pairs, the `needed` ids, and all special tokens.

    It cuts those pairs as it did before. Every single character stays, so other text is cut finer,
    and loses nothing.
    """
    if not isinstance(tokenizer, ImportedTokenizer) or tokenizer.numbering.source_pieces:
        raise UserError(
            "train.trim_vocabulary needs an imported model with one SentencePiece vocabulary, such "
            "as NLLB, M2M-100, mBART or mT5."
        )
    numbering, used, remaining = tokenizer.numbering, set(needed), iter(pairs)
    while block := list(islice(remaining, _PAIRS_AT_ONCE)):
        for side, texts in zip(
            (tokenizer.source, tokenizer), zip(*block, strict=True), strict=True
        ):
            used.update(*side.encode(texts))
    models = [ModelProto.FromString(tokenizer.files[name]) for name in (SOURCE_FILE, TARGET_FILE)]
    kept = {tokenizer.pieces[token] for token in used}
    if any(model.trainer_spec.model_type == model.trainer_spec.BPE for model in models):
        kept |= {part for piece in kept for part in _parts(piece)}  # Its merges go through those.
    entries = [entry for model in models for entry in model.pieces]
    removable = {x.piece for x in entries if x.type == x.NORMAL and len(x.piece) > 1} - kept
    for model in models:
        left = [entry for entry in model.pieces if entry.piece not in removable]
        model.CopyFrom(
            ModelProto(
                pieces=left, trainer_spec=model.trainer_spec, normalizer_spec=model.normalizer_spec
            )
        )

    special = {*numbering.tags.values(), *numbering.added, *numbering.unwritten}
    rows = [
        n
        for n, piece in enumerate(tokenizer.pieces)
        if n in special or (piece and piece not in removable)
    ]
    new_id = {old: new for new, old in enumerate(rows)}
    source, target = (model.SerializeToString() for model in models)
    return ImportedTokenizer.of(source, target, numbering.renumbered(new_id))


def _parts(piece: str) -> Iterable[str]:
    return (piece[start:end] for end in range(2, len(piece) + 1) for start in range(end - 1))

"""Reading the byte-level BPE of a BART or a Whisper from a transformers folder."""

import json
from pathlib import Path
from typing import Any

from t2t.data.tokenizers.imported import ByteLevelTokenizer
from t2t.errors import UserError
from t2t.interop import family, subwords, vocabulary


def read_tokenizer(config: dict[str, Any], folder: Path, **settings: Any) -> ByteLevelTokenizer:
    """`settings` are further fields of the `VocabularyFile`."""
    saved, size = saved_tokenizer(folder), config["vocab_size"]
    # bart-large-cnn lists a <mask> for which it has no row.
    added = {
        token: about
        for token, about in vocabulary.added_tokens(folder).items()
        if token < size or not about.get("special", True)
    }
    ids = {
        piece: token
        for piece, token in subwords.ids_of(saved).items()
        if piece != "<mask>" or token < size
    }
    ids |= {about["content"]: token for token, about in added.items()}
    end_id = config["eos_token_id"]
    about = vocabulary.optional_json(folder, "tokenizer_config.json")
    numbering = vocabulary.numbering_of(
        vocabulary.in_order(ids, size),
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


def saved_tokenizer(folder: Path) -> dict[str, Any]:
    """`tokenizer.json`, or the same from the files of transformers' older tokenizers."""
    if not (saved := vocabulary.optional_json(folder, "tokenizer.json")):
        from tokenizers.implementations import ByteLevelBPETokenizer

        vocab, merges = (
            str(family.required(folder, name)) for name in ("vocab.json", "merges.txt")
        )
        try:
            built = ByteLevelBPETokenizer(vocab, merges)
        except Exception as error:  # The library raises nothing narrower.
            raise UserError(
                f"Its vocab.json and merges.txt do not fit together: {error}"
            ) from error
        for _, about in sorted(vocabulary.added_tokens(folder).items()):
            is_special = about.get("special", True)
            (built.add_special_tokens if is_special else built.add_tokens)([about["content"]])
        saved = json.loads(built.to_str())
    if "ByteLevel" not in json.dumps(saved.get("decoder")) or "merges" not in saved["model"]:
        raise UserError(
            "Its tokenizer is not byte-level BPE, which is all that t2t reads for this family."
        )
    return saved

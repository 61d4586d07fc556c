"""Reading the special tokens and the user-added tokens from a transformers folder."""

from pathlib import Path
from typing import Any

from t2t.data.tokenizers.imported import VocabularyFile
from t2t.errors import UserError
from t2t.system.files import read_json

_IDS = "pad_token_id", "eos_token_id", "decoder_start_token_id"


def optional_json(folder: Path, name: str) -> dict[str, Any]:
    return read_json(folder / name) if (folder / name).is_file() else {}


def with_generation_ids(config: dict[str, Any], folder: Path) -> dict[str, Any]:
    """`config`, with the ids of generation_config.json, which transformers generates with."""
    generation = optional_json(folder, "generation_config.json")
    for key in "forced_bos_token_id", "forced_decoder_ids":
        if (generation or config).get(key) is not None:
            raise UserError(f"It sets {key}, and t2t cannot force that token by default.")
    merged = config | {key: generation[key] for key in _IDS if generation.get(key) is not None}
    for key in _IDS:
        if isinstance(ids := merged.get(key), list):
            if len(set(ids)) != 1:
                raise UserError(f"Its {key} is {ids}, and t2t takes one id.")
            merged[key] = ids[0]
    return {key: value for key, value in merged.items() if value is not None}


def numbering_of(pieces: list[str], size: int, folder: Path, **settings: Any) -> VocabularyFile:
    """For a table of `size` rows: the `pieces`, and then any tokens that were added to them.

    The end, padding and unknown tokens and T5's sentinels are not looked for in text, so that no
    user's text can stand for one.
    """
    reserved = {settings[name] for name in ("pad_id", "start_id", "end_id", "unknown_id")}
    added = {
        token: about
        for token, about in _added_tokens(folder).items()
        if token not in reserved and not about["content"].startswith("<extra_id_")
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
        unwritten=sorted(token for token, about in added.items() if about.get("special")),
        **settings,
    )


def _added_tokens(folder: Path) -> dict[int, dict[str, Any]]:
    """The added tokens by id. Each release of transformers has kept them in a different file."""
    oldest = optional_json(folder, "added_tokens.json")
    listed = optional_json(folder, "tokenizer_config.json").get("added_tokens_decoder") or {}
    newest = optional_json(folder, "tokenizer.json").get("added_tokens") or []
    tokens = {token: {"content": content} for content, token in oldest.items()}
    tokens |= {int(token): about for token, about in listed.items()}
    return tokens | {about["id"]: about for about in newest}

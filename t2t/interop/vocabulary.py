"""Reading the special tokens and the user-added tokens from a transformers folder."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from t2t.data.tokenizers.imported import VocabularyFile
from t2t.errors import UserError
from t2t.runtime.files import read_json

AddedTokens = dict[int, dict[str, Any]]


def optional_json(folder: Path, name: str) -> dict[str, Any]:
    return read_json(folder / name) if (folder / name).is_file() else {}


def in_order(ids: dict[str, int], size: int) -> list[str]:
    """The pieces by their ids. It has more than `size` only if an id is too high for that."""
    by_id = dict(zip(ids.values(), ids, strict=True))
    return [by_id.get(token, "") for token in range(min(max(by_id), size) + 1)]


def numbering_of(
    pieces: list[str],
    size: int,
    tokens: AddedTokens,
    markers: Collection[int] = (),
    **settings: Any,
) -> VocabularyFile:
    """For a table of `size` rows: the `pieces`, and then any tokens that were added to them.

    The end, padding and unknown tokens, T5's sentinels and the `markers` are not looked for in
    text, so that no user's text can stand for one.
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


def added_tokens(folder: Path) -> AddedTokens:
    """The added tokens by id. Each release of transformers has kept them in a different file."""
    oldest = optional_json(folder, "added_tokens.json")
    listed = optional_json(folder, "tokenizer_config.json").get("added_tokens_decoder") or {}
    newest = optional_json(folder, "tokenizer.json").get("added_tokens") or []
    tokens = {token: {"content": content} for content, token in oldest.items()}
    tokens |= {int(token): about for token, about in listed.items()}
    return tokens | {about["id"]: about for about in newest}

"""Functions of a token's spelling: byte fallbacks, and matching one vocabulary to another."""

import re
import unicodedata
from collections.abc import Iterable
from itertools import groupby

from t2t.data.tokenizers.protocol import WORD_MARK, Tokenizer

HOLE = "\ufffd"
"""It stands in a text where a model has written its unknown token."""


def starts_word(tokenizer: Tokenizer, token: int) -> bool:
    return tokenizer.pieces[token].startswith(WORD_MARK)


def starts_character(tokenizer: Tokenizer, token: int) -> bool:
    """Whether a token starts a character. Only the later bytes of a byte fallback do not."""
    return not re.fullmatch("<0x[89AB].>", tokenizer.pieces[token])


def is_byte(tokenizer: Tokenizer, token: int) -> bool:
    """Whether a token is one of the bytes that spell a character that the vocabulary lacks."""
    return bool(re.fullmatch("<0x..>", tokenizer.pieces[token]))


def width(tokenizer: Tokenizer, token: int) -> int:
    """How many characters a token spells, without any space before it."""
    if token == tokenizer.unknown_id or is_byte(tokenizer, token):
        return int(starts_character(tokenizer, token))
    return len(tokenizer.pieces[token].lstrip(WORD_MARK))


def unknown_characters(tokenizer: Tokenizer, characters: Iterable[str]) -> list[str]:
    """Those of the characters that become the unknown token, each once and in order."""
    distinct = sorted(set(characters))
    encoded = zip(distinct, tokenizer.encode(distinct), strict=True)
    return [character for character, ids in encoded if tokenizer.unknown_id in ids[:-1]]


def decode_with_holes(tokenizer: Tokenizer, tokens: list[int]) -> str:
    """The text of the tokens, with `HOLE` for each run of unknown tokens."""
    if tokenizer.unknown_id not in tokens:
        return tokenizer.decode(tokens)
    text = ""
    for is_unknown, group in groupby(tokens, lambda token: token == tokenizer.unknown_id):
        run = list(group)
        before = " " if not is_unknown and starts_word(tokenizer, run[0]) else ""
        after = " " if tokenizer.pieces[run[-1]] == WORD_MARK else ""
        text += HOLE if is_unknown else before + tokenizer.decode(run) + after
    return " ".join(text.split())


def spellings(new: Tokenizer, old: Tokenizer) -> list[list[int]]:
    """For each token of `new`, the ids of `old` that spell it, by greedy longest match."""
    ids = {piece: token for token, piece in enumerate(old.pieces)}

    def spell(piece: str) -> list[int]:
        if not piece:
            return []
        for end in range(len(piece), 0, -1):
            if piece[:end] in ids:
                return [ids[piece[:end]], *spell(piece[end:])]
        in_bytes = (ids.get(f"<0x{byte:02X}>", old.unknown_id) for byte in piece[0].encode())
        return [*in_bytes, *spell(piece[1:])]

    def spell_token(token: int, piece: str) -> list[int]:
        if old.pieces[token : token + 1] == [piece]:
            return [token]
        if set(spelled := spell(piece)) != {old.unknown_id}:
            return spelled
        # A new character is partly what the model has had for it, and partly its plain letter.
        letter = unicodedata.normalize("NFKD", piece.lower())[0]
        return [old.unknown_id, ids.get(piece.lower(), ids.get(letter, old.unknown_id))]

    return [spell_token(token, piece) or [old.unknown_id] for token, piece in enumerate(new.pieces)]

"""Functions of a token's spelling: byte fallbacks, and matching one vocabulary to another."""

import re

from t2t.data.tokenizers.protocol import WORD_MARK, Tokenizer


def starts_word(tokenizer: Tokenizer, token: int) -> bool:
    return tokenizer.pieces[token].startswith(WORD_MARK)


def starts_character(tokenizer: Tokenizer, token: int) -> bool:
    """Whether a token starts a character. Only the later bytes of a byte fallback do not."""
    return not re.fullmatch("<0x[89AB].>", tokenizer.pieces[token])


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

    return list(map(spell, new.pieces))

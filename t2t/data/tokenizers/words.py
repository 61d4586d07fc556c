"""A tokenizer of whole words, for use with pretrained word vectors such as GloVe."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Sequence

import regex

from t2t.data.tokenizers.protocol import WORD_MARK, Tokenizer, require_list
from t2t.data.tokenizers.subword import escape, unescape

WORDS_FILE = "words.json"
_SPECIAL = ["<pad>", "</s>", f"{WORD_MARK}<unk>"]
_TOKEN = regex.compile(r" ?(?:\w+|(?<=\w)'\w+|[^ ])")


def _split(text: str) -> list[str]:
    """Split text into words and punctuation, with `WORD_MARK` for the space before a token."""
    return [token.replace(" ", WORD_MARK) for token in _TOKEN.findall(f" {escape(text)}")]


class Words(Tokenizer):
    """A tokenizer of whole words. Decoding gives the text back, except for unknown words."""

    kind = "words"

    def __init__(self, listed: bytes) -> None:
        self.files = {WORDS_FILE: listed}
        self.sha256 = hashlib.sha256(listed).hexdigest()
        self.pieces = json.loads(listed)
        self.size = len(self.pieces)
        self.pad_id, self.end_id, self.unknown_id = range(len(_SPECIAL))
        self.unusable_ids = [self.pad_id, self.unknown_id]
        self._ids = {piece: token for token, piece in enumerate(self.pieces)}

    @classmethod
    def learn(cls, sentences: Iterable[str], size: int) -> "Words":
        counts = Counter(token for sentence in sentences for token in _split(sentence))
        pieces = [*_SPECIAL, *(token for token, _ in counts.most_common(size - len(_SPECIAL)))]
        return cls(json.dumps(pieces, ensure_ascii=False, indent=0).encode())

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return [
            [*(self._ids.get(token, self.unknown_id) for token in _split(text)), self.end_id]
            for text in require_list(texts)
        ]

    def decode(self, ids: Sequence[int]) -> str:
        pieces = (self.pieces[token] for token in ids if token not in (self.pad_id, self.end_id))
        return unescape("".join(pieces).replace(WORD_MARK, " "))

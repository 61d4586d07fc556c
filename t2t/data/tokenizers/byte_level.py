"""Byte-level BPE, which BART and Whisper have. The `tokenizers` library does the work."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Self

from t2t.data.text import normalise
from t2t.data.tokenizers.numbering import NUMBERING_FILE, NumberedTokenizer, VocabularyFile
from t2t.data.tokenizers.protocol import WORD_MARK, Framing, as_integers, several

BYTE_LEVEL_FILE = "byte_level.json"
# How the library spells bytes: a printable one as itself, and the others from U+0100 on.
_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_OTHERS = [byte for byte in range(256) if byte not in _PRINTABLE]
_AS_LATIN_1 = {256 + number: byte for number, byte in enumerate(_OTHERS)}
_CONTINUING = bytes(range(0x80, 0xC0))
_NO_SPEECH = "<|nospeech|>", "<|nocaptions|>"  # Whisper's releases differ in its name.


class ByteLevelTokenizer(NumberedTokenizer):
    spells_anything = True

    def __init__(self, files: Mapping[str, bytes]) -> None:
        import tokenizers  # Other models do without this import.

        super().__init__(files, files[BYTE_LEVEL_FILE])
        self._library = tokenizers.Tokenizer.from_buffer(files[BYTE_LEVEL_FILE])
        self._library.encode_special_tokens = True  # A user's "</s>" stays text.
        self._library.no_truncation()
        self._library.no_padding()
        numbering, self.size = self.numbering, len(self.numbering.pieces)
        spare = (token for token, piece in enumerate(numbering.pieces) if not piece)
        self.unusable_ids = sorted({self.pad_id, *spare, *numbering.suppressed} - {self.end_id})
        self._silent = {self.pad_id, self.end_id, *numbering.unwritten}
        self._no_speech_id = next(
            (token for token in numbering.suppressed if numbering.pieces[token] in _NO_SPEECH), None
        )

    @classmethod
    def of(cls, saved: bytes, numbering: VocabularyFile) -> Self:
        return cls({BYTE_LEVEL_FILE: saved, NUMBERING_FILE: numbering.as_json()})

    @cached_property
    def pieces(self) -> list[str]:  # type: ignore[override]
        """Each token as SentencePiece would spell it, by which words are found."""
        return list(map(_spelled, self.numbering.pieces))

    def framing(self, source_lang: str, target_lang: str) -> Framing:
        return super().framing(source_lang, target_lang)._replace(no_speech_id=self._no_speech_id)

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        texts = several(texts)
        if self.numbering.leading_space:
            texts = [text and f" {text}" for text in map(normalise, texts)]
        # The library refuses the lone surrogates that stand for undecodable bytes.
        valid = [text.encode(errors="replace").decode() for text in texts]
        encoded = self._library.encode_batch_fast(valid, add_special_tokens=False)
        return [[*each.ids, self.end_id] for each in encoded]

    def decode(self, ids: Sequence[int]) -> str:
        return normalise(
            self._library.decode([token for token in as_integers(ids) if token not in self._silent])
        )


def _spelled(piece: str) -> str:
    content = piece.translate(_AS_LATIN_1).encode("latin-1", errors="replace")
    if content and not (content := content.lstrip(_CONTINUING)):
        return "<0x80>"  # It only continues a character.
    return content.decode(errors="replace").replace(" ", WORD_MARK)

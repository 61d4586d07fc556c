"""Subwords with one vocabulary for both languages (section 5.1): using one, and learning one."""

import hashlib
import io
import re
from array import array
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import chain
from typing import Any, Self

import numpy as np
import sentencepiece

from t2t.data.sides import Ragged
from t2t.data.text import normalize
from t2t.data.tokenizers.protocol import WORD_MARK, Tokenizer, as_integers, require_list
from t2t.errors import UserError
from t2t.runtime.machine import cores
from t2t.text import languages

# SentencePiece reads a literal U+2581 as a space, so U+2581 is escaped as U+001F. Python counts
# U+001F as white space, so it never occurs in normalized text.
_ESCAPED_WORD_MARK = "\x1f"
_WORDS_REMEMBERED = 600_000
_WORTH_THREADS = 64  # The fewest texts for which SentencePiece's threads pay off.
_LONGEST_LINE = 4192  # Bytes. As in SentencePiece, longer lines are left out of learning.
_MANY_WORDS = 100_000  # With more distinct words, a vocabulary is learned in a process of its own.
SUBWORDS_FILE = "subwords.model"
LANGUAGE_TOKEN = re.compile(">>(.+)<<")  # As in OPUS-MT, so that transformers understands it.


class SentencePieceTokenizer(Tokenizer):
    """The tokenizer that t2t learns. Decoding returns exactly the normalized input text."""

    kind = "subwords"

    def __init__(self, model: bytes) -> None:
        self.model = model
        self.files = {SUBWORDS_FILE: model}
        self.sha256 = hashlib.sha256(model).hexdigest()
        self._processor = sentencepiece.SentencePieceProcessor(model_proto=model)
        self.size: int = self._processor.get_piece_size()
        self.pad_id: int = self._processor.pad_id()
        self.end_id: int = self._processor.eos_id()
        self.unknown_id: int = self._processor.unk_id()
        self._words: dict[str, bytes] = {}
        self.pieces = self._processor.id_to_piece(list(range(self.size)))
        # SentencePiece never encodes text as a control token. Language tokens are control tokens,
        # so a user's ">>de<<" stays text.
        controls = np.flatnonzero(self._processor.is_control(list(range(self.size)))).tolist()
        self.unusable_ids = sorted({*controls, self.unknown_id} - {self.end_id})
        matches = ((LANGUAGE_TOKEN.fullmatch(self.pieces[token]), token) for token in controls)
        self.language_tokens = {match[1]: token for match, token in matches if match}

    @classmethod
    def adopted(cls, model: bytes) -> Self:
        """Load another tool's SentencePiece model, adding any missing padding or end token."""
        tokenizer = cls(model)
        spec = parse_model(model).trainer_spec
        special = {spec.pad_piece: tokenizer.pad_id, spec.eos_piece: tokenizer.end_id}
        return tokenizer._with_control_tokens([piece for piece in special if special[piece] < 0])

    def with_language_tokens(self, targets: Iterable[str]) -> Self:
        """Return this tokenizer with a token added for each target language. No id changes."""
        known = set(map(languages.tag, self.language_tokens))
        new = dict.fromkeys(name for name in targets if languages.tag(name) not in known)
        return self._with_control_tokens([f">>{name}<<" for name in new])

    def with_subwords(self, subwords: Sequence[str]) -> Self:
        """Return this tokenizer with further `subwords`, as in `add_subwords`. No id changes."""
        return type(self)(add_subwords(self.model, subwords))

    def task_prefix(self, source_lang: str, target_lang: str) -> list[int]:
        """Return the target's language token (Johnson et al. 2017), or [] if there are none."""
        if not self.language_tokens:
            return []
        if not (name := languages.nearest(target_lang, list(self.language_tokens))):
            raise UserError(
                f"The model has no token for {target_lang}. "
                f"It has {', '.join(self.language_tokens)}."
            )
        return [self.language_tokens[name]]

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """Return the token ids of each text, ending with the end token."""
        escaped = [escape(text) for text in require_list(texts)]
        return encode_each(self._processor, escaped, add_eos=True)

    def encode_corpus(self, texts: Sequence[str]) -> Ragged:
        """Encode normalized texts faster than `encode`, by encoding each distinct word once."""
        if not self._encodes_word_by_word:
            return Ragged.of(self.encode(texts))
        if len(self._words) > _WORDS_REMEMBERED:
            self._words.clear()
        lines = [text.split() for text in texts]
        new = list(set(chain.from_iterable(lines)).difference(self._words))
        escaped = [word.replace(WORD_MARK, _ESCAPED_WORD_MARK) for word in new]
        encoded = self._processor.encode(escaped, num_threads=1)
        self._words.update(zip(new, (array("i", ids).tobytes() for ids in encoded), strict=True))
        end = np.int32(self.end_id).tobytes()
        rows = [b"".join(map(self._words.__getitem__, words)) + end for words in lines]
        offsets = np.cumsum([0, *map(len, rows)]) // len(end)
        return Ragged(np.frombuffer(b"".join(rows), np.int32), offsets)

    def decode(self, ids: Sequence[int]) -> str:
        """Return the text of the ids as one line, even if byte tokens spell a line break."""
        return unescape(self._processor.decode(as_integers(ids)))

    @cached_property
    def _encodes_word_by_word(self) -> bool:
        model = parse_model(self.model)
        trainer, normalizer = model.trainer_spec, model.normalizer_spec
        is_usual = trainer.split_by_whitespace and not trainer.treat_whitespace_as_suffix
        return is_usual and normalizer.add_dummy_prefix and not normalizer.precompiled_charsmap

    def _with_control_tokens(self, pieces: Sequence[str]) -> Self:
        if not pieces:
            return self
        model = parse_model(self.model)
        entries = {entry.piece: entry for entry in model.pieces}
        for piece in pieces:
            entry = entries.get(piece) or model.pieces.add(piece=piece, score=0)
            entry.type = entry.CONTROL
        return type(self)(model.SerializeToString())


def add_subwords(serialized: bytes, subwords: Sequence[str]) -> bytes:
    """Add `subwords` to a SentencePiece model. Each is a character, or joins two of its pieces."""
    model = parse_model(serialized)
    scores = {entry.piece: entry.score for entry in model.pieces}
    lowest = min(scores.values())
    for rank, piece in enumerate((each for each in subwords if each not in scores), 1):
        halves = ((piece[:n], piece[n:]) for n in range(1, len(piece)))
        sums = [scores[a] + scores[b] for a, b in halves if a in scores and b in scores]
        # BPE merges in order of score. A unigram model picks the pieces with the highest sum.
        is_unigram = model.trainer_spec.model_type == model.trainer_spec.UNIGRAM
        score = max(sums, default=lowest) + 0.01 if is_unigram else lowest - rank
        model.pieces.add(piece=piece, score=score)
    return model.SerializeToString()


def encode_each(
    processor: sentencepiece.SentencePieceProcessor, texts: list[str], **options: Any
) -> list[list[Any]]:
    """Encode texts. A short list is encoded text by text, to avoid starting threads for it."""
    if len(texts) < _WORTH_THREADS:
        return [processor.encode(text, **options) for text in texts]
    return processor.encode(texts, num_threads=cores(), **options)


def parse_model(model: bytes) -> Any:
    """Parse a SentencePiece model. protobuf is imported late, as translating does not need it."""
    from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

    return ModelProto.FromString(model)


def escape(text: str) -> str:
    """Normalize a text, and hide any literal `WORD_MARK` in it from SentencePiece."""
    return normalize(text).replace(WORD_MARK, _ESCAPED_WORD_MARK)


def unescape(text: str) -> str:
    return normalize(text.replace(_ESCAPED_WORD_MARK, WORD_MARK))


def learn(sentences: Iterable[str], size: int, method: str = "bpe") -> SentencePieceTokenizer:
    """Learn `size` subwords, or fewer if the sentences do not hold that many.

    `method` is "bpe", the paper's byte-pair encoding, or "unigram" (Kudo 2018).
    """
    words: Counter[str] = Counter()
    for sentence in map(escape, sentences):
        if sentence and len(sentence.encode()) <= _LONGEST_LINE:
            words.update(sentence.split(" "))
    is_large = len(words) > _MANY_WORDS
    table = "".join(f"{word}\t{count}\n" for word, count in words.items()).encode()
    del words
    if not is_large:
        return SentencePieceTokenizer(_train(table, size, method))
    from joblib.externals.loky import ProcessPoolExecutor  # Translating never needs joblib.

    from t2t.data.workers import tied_to_this_process

    # SentencePiece's trainer never frees its memory, so it runs in a process that then ends.
    with ProcessPoolExecutor(1, **tied_to_this_process()) as process:
        return SentencePieceTokenizer(process.submit(_train, table, size, method).result())


def _train(table: bytes, size: int, method: str) -> bytes:
    model = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=(line[:-1].decode() for line in io.BytesIO(table)),
            input_format="tsv",
            model_writer=model,
            model_type=method,
            vocab_size=size,
            hard_vocab_limit=False,
            byte_fallback=True,
            character_coverage=0.9999,
            # The default normalization would rewrite characters such as "½" and "…".
            normalization_rule_name="identity",
            pad_id=0,
            eos_id=1,
            unk_id=2,
            bos_id=-1,
            minloglevel=2,
        )
    except RuntimeError as error:
        needed = re.search(r"smaller than required_chars. \d+ vs (\d+)", str(error))
        if needed:
            raise UserError(
                f"data.vocab_size is {size:,}, but the corpus's characters alone need "
                f"{int(needed[1]):,}. Raise it."
            ) from error
        raise UserError(
            f"No vocabulary can be learned from this corpus ({error}).\n"
            f"Give it one sentence a line; lines over {_LONGEST_LINE:,} bytes do not count."
        ) from error
    return model.getvalue()

"""Learning a vocabulary of subwords, from how often each word occurs."""

import io
import re
from collections import Counter
from collections.abc import Iterable

import sentencepiece
from joblib.externals.loky import ProcessPoolExecutor

from t2t.data.tokenizers.subword import SentencePieceTokenizer, escape
from t2t.data.workers import tied_to_this_process
from t2t.errors import UserError

_LONGEST_LINE = 4192  # In bytes, as in SentencePiece.
_MANY_WORDS = 100_000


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
    # SentencePiece never gives its memory back.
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
            normalization_rule_name="identity",  # The default would rewrite ½ and ….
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

"""From attention between tokens to links between words, which are what white space separates."""

from collections.abc import Iterator, Sequence

import numpy as np

from t2t.data.tokenizers.protocol import Tokenizer
from t2t.tasks.translation import Translation
from t2t.text import sentences

Link = tuple[int, int]
_NO_WORD = -1


def words_of_text(tokenizer: Tokenizer, text: str) -> list[int]:
    """For each token of a text, the index of its word."""
    words = enumerate(tokenizer.encode(text.split()))
    return [number for number, ids in words for _ in ids[:-1]]


def words_of_outputs(task: Translation, outputs: Sequence[list[int]]) -> Iterator[int]:
    """For each token of a translation's parts, the index of its word in the rendered text."""
    decode = task.tokenizer.decode
    for part, output in enumerate(outputs):
        before = task.render("", outputs[:part])
        for length, token in enumerate(output, 1):
            text = sentences.join([before, decode(output[:length])])
            yield len(text.split()) - 1 if decode([token]) else _NO_WORD


def links(
    task: Translation, line: str, target_words: Sequence[int], attentions: Sequence[np.ndarray]
) -> list[Link]:
    """(source word, target word), counted from 0: for each target word, the most attended.

    `line` went through the model in parts. Each has an attention of [output tokens, source
    tokens], with the request and both end tokens.
    """
    source_words, first = np.array(words_of_text(task.tokenizer.source, line)), 0
    if not source_words.size:
        return []
    totals = np.zeros((max(target_words, default=0) + 1, len(line.split())))
    targets = iter(target_words)
    for attention in attentions:
        attention = attention[:-1, len(task.request) : -1]
        # A sentence that is cut from text without spaces may gain a token.
        sources = source_words.take(first + np.arange(attention.shape[1]), mode="clip")
        first += attention.shape[1]
        for weights, target in zip(attention, targets, strict=False):
            if target != _NO_WORD:
                np.add.at(totals[target], sources, weights)
    return [(int(row.argmax()), target) for target, row in enumerate(totals) if row.any()]

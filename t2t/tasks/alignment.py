"""From attention between tokens to links between words, which are what white space separates."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from t2t.tasks import sentences
from t2t.tasks.translation import Translation

Link = tuple[int, int]


def links(
    task: Translation,
    line: str,
    outputs: Sequence[list[int]],
    attentions: Sequence[np.ndarray],
) -> list[Link]:
    """(source word, target word), counted from 0: for each target word, the most attended.

    `line` went through the model in parts. Each has an output, without its end token, and an
    attention of [output tokens, source tokens], with the request and both end tokens.
    """
    words, tokenizer = line.split(), task.tokenizer
    counts = [len(ids) - 1 for ids in tokenizer.source.encode(words)]
    word_of_token = np.repeat(np.arange(len(words)), counts)
    attentions = [attention[:, len(task.request) : -1] for attention in attentions]
    firsts = accumulate((attention.shape[1] for attention in attentions), initial=0)
    totals = np.zeros((len(task.render(outputs).split()), len(words)))
    for part, (output, attention, first) in enumerate(
        zip(outputs, attentions, firsts, strict=False)
    ):
        # A sentence that is cut from text without spaces may gain a token.
        sources = word_of_token.take(first + np.arange(attention.shape[1]), mode="clip")
        before = task.render(outputs[:part])
        for place, token in enumerate(output):
            if totals.size and tokenizer.decode([token]):
                text = sentences.join([before, tokenizer.decode(output[: place + 1])])
                np.add.at(
                    totals[min(len(text.split()), len(totals)) - 1], sources, attention[place]
                )
    return [(int(row.argmax()), target) for target, row in enumerate(totals) if row.any()]

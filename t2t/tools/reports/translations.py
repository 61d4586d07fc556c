"""Where a model's translations are good and bad: by length, line by line, and in its attention."""

from bisect import bisect_left
from collections import defaultdict
from itertools import islice
from typing import NamedTuple

import numpy as np
from sacrebleu.metrics import CHRF

from t2t.evaluation.scoring import Evaluation
from t2t.inference import attention_maps
from t2t.inference.predictor import Predictor
from t2t.metrics import Metric
from t2t.text.sentences import UNSPACED

_LENGTHS = 5, 10, 15, 20, 30, 40, 60
BANDS = [f"{low + 1}–{high}" for low, high in zip((0, *_LENGTHS), _LENGTHS, strict=False)]
BANDS.append(f"over {_LENGTHS[-1]}")
FEWEST_LINES = 10  # In a band whose BLEU is shown.
_EXAMPLES, _PICTURES, _WORDS_OF_A_PICTURE = 5, 2, 10


class Band(NamedTuple):
    bleu: float
    lines: int


class Example(NamedTuple):
    line: int
    chrf: float
    source: str
    output: str
    reference: str


class Picture(NamedTuple):
    layer: int
    queries: list[str]
    keys: list[str]
    weights: np.ndarray


def by_length(result: Evaluation, measure: Metric) -> dict[str, Band]:
    members = defaultdict(list)
    for source, *pair in zip(result.sources, result.outputs, result.references, strict=True):
        members[BANDS[bisect_left(_LENGTHS, _words(source))]].append(pair)
    bands = {}
    for band, pairs in members.items():
        if len(pairs) >= FEWEST_LINES:
            outputs, references = map(measure.prepare, zip(*pairs, strict=True))
            bands[band] = Band(measure.metric.corpus_score(outputs, [references]).score, len(pairs))
    return bands


def extremes(result: Evaluation) -> dict[str, list[Example]]:
    """The best and the worst lines by chrF, as BLEU says little of one sentence.

    Longer ones win ties. A perfect line is never among the worst, nor is one of the best.
    """
    chrf, rows = CHRF(), zip(result.sources, result.outputs, result.references, strict=True)
    examples = [
        Example(line, chrf.sentence_score(output, [reference]).score, source, output, reference)
        for line, (source, output, reference) in enumerate(rows, 1)
        if source
    ]
    examples.sort(key=lambda example: -len(example.source))
    best = sorted(examples, key=lambda example: -example.chrf)
    best = best[: min(_EXAMPLES, (len(best) + 1) // 2)]
    flawed = (example for example in examples if example.chrf < 100 and example not in best)
    worst = sorted(flawed, key=lambda example: example.chrf)[:_EXAMPLES]
    return {"best": best, "worst": worst} if worst else {"best": best}


def pictures(predictor: Predictor, result: Evaluation) -> tuple[Picture, ...]:
    """Attention maps of a few sentences. Runs on one corpus show the same ones."""
    task = predictor.metadata.translation
    lines = zip(result.sources, result.outputs, strict=True)
    pairs = (
        (parts[0], task.tokenizer.encode([output])[0])
        for source, output in sorted(lines, key=lambda x: abs(_words(x[0]) - _WORDS_OF_A_PICTURE))
        if len(parts := task.encode([source])[0]) == 1
    )
    most = min(attention_maps.LONGEST, predictor.engine.most_tokens)
    examples = []
    for pair in islice((pair for pair in pairs if max(map(len, pair)) <= most), _PICTURES):
        weights = predictor.engine.attention(*pair)
        queries, keys, layers = attention_maps.maps_of(task.tokenizer, *pair, weights)["cross"]
        layer = max(0, len(layers) - 2)  # The last but one is the most like a word alignment.
        examples.append(Picture(layer + 1, queries, keys, layers[layer].mean(axis=0)))
    return tuple(examples)


def _words(line: str) -> int:
    """The number of words in a line. In a script without spaces, each character counts as one."""
    return len(UNSPACED.sub(r" \g<0> ", line).split())

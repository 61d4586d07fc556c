"""Synthetic models that answer the pipeline's requests without JAX, each in one fixed way."""

import functools
import re
from random import Random

import numpy as np

from t2t.data.tokenizers.subword import learn
from t2t.decoding.requests import (
    AlignRequest,
    Finished,
    Hypothesis,
    ScoreRequest,
    SearchRequest,
    advance,
)
from t2t.localize import documents
from t2t.localize.pipeline import Pipeline
from t2t.localize.report import Report
from t2t.tasks.translation import Translation

_TEXT = """The quick brown fox jumps over the lazy dog. Save your changes, and click here! Is it
0 1 2 3 4 5 6 7 8 9? ABCDEFGHIJKLM NOPQRSTUVWXYZ (a-b) "c": d; it's äöüß & [e] * f | g 5%"""


@functools.cache
def task(max_length=400, languages=("en", "de")):
    return Translation(learn([" ".join(_TEXT.split())] * 9, 400), *languages, max_length)


def translated(texts, rewrite=str, searches=None, **settings):
    """Translate with a model that writes `rewrite(source)`, and aligns words that are alike."""
    pipeline = Pipeline(settings.pop("task", task()), **settings)
    tokenizer = pipeline.task.tokenizer
    steps, answer = pipeline.steps(texts), None
    while not isinstance(request := advance(steps, answer), Finished):
        if isinstance(request, SearchRequest):
            sources = list(map(tokenizer.decode, request.sources))
            if searches is not None:
                searches.append((sources, request.phrases))
            outputs = tokenizer.encode(list(map(rewrite, sources)))
            answer = [[Hypothesis(tokens[:-1], -1.0)] for tokens in outputs]
        elif isinstance(
            request, ScoreRequest
        ):  # It finds the shorter of two translations likelier.
            answer = [-len(target) for _, target in request.pairs]
        else:
            assert isinstance(request, AlignRequest)
            answer = [_alike(source[:-1], target[:-1]) for source, target in request.pairs]
    return [ranked[0] for ranked in request.result]


def texts(lines, rewrite=str, **settings):
    return [result.text for result in translated(lines, rewrite, **settings)]


def shown(line, **settings):
    """The sources that the model is first given for a line."""
    searches = []
    translated([line], searches=searches, **settings)
    return searches[0][0]


def document(text, format, rewrite=str, report=None, **settings):
    model = settings.get("task", task())
    parsed = documents.read(text, format, "the file", (model.source_lang, model.target_lang))
    outcomes = [each.outcome for each in translated(parsed.segments, rewrite, **settings)]
    return parsed.render(outcomes, report or Report(print))


def backwards(sentence):
    return " ".join(reversed(sentence.split()))


def louder(sentence):
    """A model that writes each word of two letters or more in capitals."""
    return re.sub(r"[A-Za-z]{2,}", lambda word: word[0].upper(), sentence)


def careless(seed):
    """A model that shuffles, drops and repeats words."""
    random = Random(seed)

    def rewrite(sentence):
        words = sentence.split()
        return " ".join(random.choices(words, k=random.randint(1, len(words) + 2)))

    return rewrite


def mute(seed):
    """A model that writes one of the words, perhaps a sign of its own, or nothing."""
    random = Random(seed)
    return lambda sentence: random.choice([*sentence.split(), "", "*", "- [a] | b"])


def _alike(source, target):
    """Each target token attends to the nearest source token that equals it."""
    distances = abs(np.arange(len(target))[:, None] - np.arange(len(source))[None])
    weights = (np.equal.outer(target, source) + 1e-9) * 0.2 ** np.minimum(distances, 8)
    return weights / weights.sum(axis=1, keepdims=True)

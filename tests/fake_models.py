"""Synthetic models that answer the pipeline's work without JAX, each in one fixed way."""

import functools
from random import Random

import numpy as np

from t2t.data.tokenizers.subword_training import learn
from t2t.decoding.slots import Hypothesis
from t2t.inference.pipeline import Pipeline, advance
from t2t.inference.translator import filled
from t2t.inference.work import Align, Search
from t2t.tasks.translation import Translation
from t2t.text import documents

_TEXT = """The quick brown fox jumps over the lazy dog. Save your changes, and click here! Is it
0 1 2 3 4 5 6 7 8 9? ABCDEFGHIJKLM NOPQRSTUVWXYZ (a-b) "c": d; it's äöüß & [e] * f | g"""


@functools.cache
def task(max_length=400, languages=("en", "de")):
    return Translation(learn([" ".join(_TEXT.split())] * 9, 400), *languages, max_length)


def translated(texts, rewrite=str, searches=None, **settings):
    """Translate with a model that writes `rewrite(source)`, and aligns words that are alike."""
    pipeline = Pipeline(settings.pop("task", task()), **settings)
    tokenizer = pipeline.task.tokenizer
    steps, answer = pipeline.steps(texts), None
    while not isinstance(work := advance(steps, answer), list):
        if isinstance(work, Search):
            sources = list(map(tokenizer.decode, work.sources))
            if searches is not None:
                searches.append((sources, work.phrases))
            outputs = tokenizer.encode(list(map(rewrite, sources)))
            answer = [[Hypothesis(tokens[:-1], -1.0)] for tokens in outputs]
        else:
            assert isinstance(work, Align)
            answer = [_alike(source[:-1], target[:-1]) for source, target in work.pairs]
    return [ranked[0] for ranked in work]


def texts(lines, rewrite=str, **settings):
    return [result.text for result in translated(lines, rewrite, **settings)]


def shown(line, **settings):
    """The sources that the model is first given for a line."""
    searches = []
    translated([line], searches=searches, **settings)
    return searches[0][0]


def document(text, format, rewrite=str):
    parsed = documents.read(text, format, "the file", ("en", "de"))
    return filled(parsed, translated([segment.source for segment in parsed.segments], rewrite))[0]


def backwards(sentence):
    return " ".join(reversed(sentence.split()))


def careless(seed):
    """A model that shuffles, drops and repeats words."""
    random = Random(seed)

    def rewrite(sentence):
        words = sentence.split()
        return " ".join(random.choices(words, k=random.randint(1, len(words) + 2)))

    return rewrite


def _alike(source, target):
    """Each target token attends to the nearest source token that equals it."""
    distances = abs(np.arange(len(target))[:, None] - np.arange(len(source))[None])
    weights = (np.equal.outer(target, source) + 1e-9) * 0.2 ** np.minimum(distances, 8)
    return weights / weights.sum(axis=1, keepdims=True)

"""Attention maps for people to look at, with the weights of tokens merged into those of words."""

import bisect
from collections import Counter
from collections.abc import Mapping
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from t2t.localize.alignment import CharacterRange, TextPair
from t2t.localize.segments import ATOM

LONGEST = 128  # The most tokens of a source or a target whose attention is drawn.
_START, _END, _TASK = "⟨start⟩", "⟨end⟩", "⟨task⟩"


class AttentionMap(NamedTuple):
    queries: list[str]
    keys: list[str]
    weights: np.ndarray
    """[layers, heads, queries, keys]. A query word's tokens are averaged, a key word's summed."""


def maps_of_texts(
    pair: TextPair,
    labels: tuple[Mapping[str, str], Mapping[str, str]],
    weights: Mapping[str, np.ndarray],
) -> dict[str, AttentionMap]:
    """Return a pair's encoder, decoder and cross-attention maps, merged from tokens into words.

    `labels` has, for the source and the target, what to show in place of some words or phrases.
    """
    source, target = map(_labeled_words, pair.texts, pair.spans, labels)
    if prefix_length := len(pair.tokens[0]) - 1 - len(pair.spans[0]):
        source.insert(0, (_TASK, prefix_length))
    # A query of the decoder is labeled with the word that it predicts.
    read = [*source, (_END, 1)]
    written, shifted = [*target, (_END, 1)], [(_START, 1), *target]
    sides = {"encoder": (read, read), "decoder": (written, shifted), "cross": (written, read)}
    return {
        kind: _merge_tokens(weights[kind], *queries_and_keys)
        for kind, queries_and_keys in sides.items()
    }


def _labeled_words(
    text: str, spans: list[CharacterRange], labels: Mapping[str, str]
) -> list[tuple[str, int]]:
    """Return (label to show, token count) for each word. Words that share a token are joined."""
    ends = {atom.end() for atom in ATOM.finditer(text)}
    phrases = sorted(filter(None, labels), key=len, reverse=True)
    starts, shown, place = [], [], 0
    while atom := ATOM.match(text, place):
        here = (each for each in phrases if text.startswith(each, place))
        word = next((each for each in here if place + len(each) in ends), atom[0])
        starts.append(place)
        shown.append(labels.get(word, word))
        place += len(word)
    counts = Counter(bisect.bisect_right(starts, start) - 1 for start, _ in spans)
    return [
        ("".join(shown[first:following]).strip(), counts[first])
        for first, following in pairwise([*counts, len(shown)])
    ]


def _merge_tokens(
    weights: np.ndarray, queries: list[tuple[str, int]], keys: list[tuple[str, int]]
) -> AttentionMap:
    for axis, words in (2, queries), (3, keys):
        starts = np.cumsum([0, *(count for _, count in words[:-1])])
        weights = np.add.reduceat(weights, starts, axis)
    counts = np.array([count for _, count in queries])[:, None]
    return AttentionMap([word for word, _ in queries], [word for word, _ in keys], weights / counts)

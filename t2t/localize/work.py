"""What the pipeline asks of a model."""

from typing import NamedTuple

from t2t.decoding.constraints import Phrase

Pair = tuple[list[int], list[int]]


class Search(NamedTuple):
    """Asks for each source's hypotheses. With `phrases`, the search is constrained."""

    sources: list[list[int]]
    prefixes: list[list[int]]
    phrases: list[list[Phrase]] | None
    wants_whole_beam: bool = False
    """Whether all of the beam's hypotheses are needed, however few the user has asked for."""


class Score(NamedTuple):
    """Asks for the log-probability of each pair."""

    pairs: list[Pair]


class Align(NamedTuple):
    """Asks for each pair's `token_alignment`. Its source begins with a task prefix."""

    pairs: list[Pair]
    prefix_length: int


Work = Search | Score | Align

"""Requests to a model (search, score and align), and the type of generator that yields them.

Code that turns lines into outputs never calls a model. It is a generator of `Steps`: it yields a
request and is sent the response. Python and the commands respond through `Engine.run`, and the
server through the queues of a `ModelWorker`, so all three run the same code.
"""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

import numpy as np

from t2t.data.sides import Source
from t2t.decoding.constraints import Phrase

NOT_FINITE = "The model's output is not finite: its weights are damaged or diverged."

TokenPair = tuple[Source, list[int]]
"""A source and a target, each with its end token."""
Result = TypeVar("Result")


class Hypothesis(NamedTuple):
    """One output that a search found for a source."""

    tokens: list[int]
    """The output's token ids, without the model's special first tokens and the end token."""
    score: float
    """The log-probability over the length penalty."""
    log_probability: float = 0.0


class SearchRequest(NamedTuple):
    """A request to decode the sources. The response lists each one's hypotheses, best first.

    A label is a target of one token, so a classifier's hypotheses are its likeliest labels.
    """

    sources: Sequence[Source]
    prefixes: Sequence[list[int]] | None = None
    """For each source, the tokens with which its output is forced to begin."""
    phrases: Sequence[Sequence[Phrase]] | None = None
    """For each source, the phrases that its output must contain. Such a search may find nothing."""
    wants_whole_beam: bool = False
    """Whether all of the beam's hypotheses are needed, however few the user has asked for."""


class ScoreRequest(NamedTuple):
    """A request for the log-probability of each pair's target, given its source."""

    pairs: Sequence[TokenPair]


class AlignRequest(NamedTuple):
    """A request for `summarize` of each pair's cross-attention [layers, heads, target, source]."""

    pairs: Sequence[TokenPair]
    summarize: Callable[[np.ndarray], np.ndarray]
    """Reduces each pair's attention weights immediately, as keeping them all would fill memory."""


ModelRequest = SearchRequest | ScoreRequest | AlignRequest
Steps: TypeAlias = Generator[ModelRequest, Any, Result]


@dataclass(frozen=True)
class Finished(Generic[Result]):
    """What a generator of `Steps` returned."""

    result: Result


def advance(steps: Steps[Result], response: object) -> ModelRequest | Finished[Result]:
    """Send `response` to the generator `steps`, and return its next request or `Finished`.

    Pass None to start the generator. `Finished` replaces `StopIteration`, which cannot pass through
    the server's futures.
    """
    try:
        return steps.send(response)
    except StopIteration as end:
        return Finished(end.value)

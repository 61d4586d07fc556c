"""The three things that code for text can ask of a model, and the generators that ask for them.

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


class SearchRequest(NamedTuple):
    """Asks for each source's list of `Hypothesis`, with the best first.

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
    """Asks for the log-probability of each pair's target, given its source."""

    pairs: Sequence[TokenPair]


class AlignRequest(NamedTuple):
    """Asks for `summarize` of each pair's cross-attention, [layers, heads, target, source]."""

    pairs: Sequence[TokenPair]
    summarize: Callable[[np.ndarray], np.ndarray]
    """Is applied at once, because the attention weights of many pairs would fill the memory."""


ModelRequest = SearchRequest | ScoreRequest | AlignRequest
Steps: TypeAlias = Generator[ModelRequest, Any, Result]


@dataclass(frozen=True)
class Finished(Generic[Result]):
    """What a generator of `Steps` returned."""

    result: Result


def advance(steps: Steps[Result], response: object) -> ModelRequest | Finished[Result]:
    """Send `steps` the response to its last request, or None to start it, and run it to its next.

    This does not raise `StopIteration`, which could not pass through the server's futures.
    """
    try:
        return steps.send(response)
    except StopIteration as end:
        return Finished(end.value)

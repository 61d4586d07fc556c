"""Any per-token loss, in the form that the objectives take."""

from collections.abc import Callable
from typing import Any

from jaxtyping import Array

from t2t.training.loss import TokenLoss, cross_entropy


def with_likelihood(loss: Callable[[Array, Array, float], Any]) -> TokenLoss:
    """`loss` beside the built-in negative log-likelihood, so that perplexities stay comparable.

    `loss` gives each token's loss, alone or as the first of a pair, as `cross_entropy` does.
    """

    def both(logits: Array, labels: Array, smoothing: float) -> tuple[Array, Array]:
        result = loss(logits, labels, smoothing)
        _, nll = cross_entropy(logits, labels, smoothing)
        return result[0] if isinstance(result, tuple | list) else result, nll

    return both

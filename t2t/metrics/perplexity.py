"""Perplexity, as it is stored and as it is printed."""

import math


def perplexity(nll: float) -> float:
    """The cap keeps a diverging run's figure within fp32. Its `nll` is logged without a cap."""
    return math.exp(min(nll, 80))


def perplexity_text(value: float) -> str:
    return "over a million" if value > 1e6 else f"{value:,.2f}"

"""What a stage reports."""

from typing import NamedTuple


class Finding(NamedTuple):
    claim: str
    measured: str
    passed: bool | None = None
    """None for a figure that is only reported."""


def within(claim: str, error: float, tolerance: float) -> Finding:
    """NaN fails."""
    return Finding(claim, f"off by {error:.1e}, of {tolerance:g} allowed", bool(error <= tolerance))

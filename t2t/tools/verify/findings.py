"""What a stage reports."""

from collections.abc import Sequence
from typing import NamedTuple


class Finding(NamedTuple):
    claim: str
    measured: str
    passed: bool | None = None
    """None for a figure that is only reported."""
    table: Sequence[Sequence[str]] = ()
    """Details for the report: a header, and then the rows."""


def within(claim: str, error: float, tolerance: float) -> Finding:
    """NaN fails."""
    return Finding(claim, f"off by {error:.1e}, of {tolerance:g} allowed", bool(error <= tolerance))

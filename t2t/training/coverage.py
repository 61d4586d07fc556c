"""How much of its corpus a run covers, for the messages that must take that into account."""

_ENOUGH_STEPS = 1000  # After so many steps, a failure is more likely the learning rate's fault.


def epochs_text(epochs: float) -> str:
    if epochs >= 0.995:
        return f"{epochs:,.1f} epochs"
    return f"{epochs:.0%} of an epoch" if epochs >= 0.01 else "under 1% of an epoch"


def too_short(steps: int, updates_per_epoch: int | None) -> str | None:
    """The advice for a run whose poor result is best explained by its length, or else None."""
    if not updates_per_epoch or steps >= min(updates_per_epoch, _ENOUGH_STEPS):
        return None
    return (
        f"The run has only {steps:,} steps, which is {epochs_text(steps / updates_per_epoch)}. "
        "Start a longer one, with more --minutes or train.steps."
    )

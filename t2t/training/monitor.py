"""Watches the steps' results: their means, the speed, and whether they are still finite."""

import math
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import jax

from t2t.console import duration
from t2t.errors import UserError
from t2t.training.checkpoints import Checkpoints
from t2t.training.metrics import perplexity

_RECENT_STEPS = 100


class Monitor:
    """Reads each step's results one step late, so the devices always have their next task."""

    def __init__(self, steps: int, checkpoints: Checkpoints, show: Callable[..., None]) -> None:
        self._steps, self._checkpoints, self._show = steps, checkpoints, show
        self._unread: tuple[int, Any] | None = None
        self._sums: Counter[str] = Counter()
        self._recent: deque[tuple[float, float, float]] = deque(maxlen=_RECENT_STEPS)
        self._clock = time.monotonic()

    def add(self, step: int, results: Any) -> None:
        self._read()
        self._unread = step, results

    @contextmanager
    def pause(self) -> Iterator[dict[str, float]]:
        """Yield the means since the last pause. Time spent within is not held against the speed."""
        self._read()
        sums, self._sums = self._sums, Counter()
        yield {
            "loss": sums["loss"] / sums["tokens"],
            "perplexity": perplexity(sums["nll"] / sums["tokens"]),
            "gradient_norm": sums["gradient_norm"] / sums["steps"],
            "target_tokens_per_second": sums["tokens"] / sums["seconds"],
        }
        self._clock = time.monotonic()

    def _read(self) -> None:
        if self._unread is None:
            return
        step, on_device = self._unread
        results = {name: value.item() for name, value in jax.device_get(on_device).items()}
        if not all(map(math.isfinite, results.values())):
            raise self._diverged(step)
        now = time.monotonic()
        self._unread, seconds, self._clock = None, now - self._clock, now
        self._sums.update(results | {"steps": 1, "seconds": seconds})
        self._recent.append((results["loss"], results["tokens"], seconds))

        loss, tokens, seconds = map(sum, zip(*self._recent, strict=True))
        left = duration((self._steps - step) * seconds / len(self._recent))
        self._show(step, f"loss {loss / tokens:.3f}, {tokens / seconds:,.0f} tokens/s, {left} left")

    def _diverged(self, step: int) -> UserError:
        kept = self._checkpoints.steps()
        return UserError(
            f"The loss or its gradient stopped being finite at step {step:,}. "
            + (f"The checkpoint of step {kept[-1]:,} is kept." if kept else "Nothing was saved.")
            + "\nStart another run with a lower train.lr_scale, more train.warmup_steps, "
            "or a train.clip_norm."
        )

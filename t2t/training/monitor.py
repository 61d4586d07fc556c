"""Reading the train step's metrics: their means, the speed, and whether they are still finite."""

import functools
import math
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from t2t.backends import watchdog
from t2t.config import TrainConfig
from t2t.metrics.perplexity import perplexity
from t2t.runs.divergence import Diverged, Health
from t2t.runtime.console import duration, notice
from t2t.training.metric_logging import Log
from t2t.training.trainer import MOST_QUEUED

_RECENT_STEPS = 100
_QUEUE_SECONDS = 0.2
_RATES_AT_ONCE = 2**14
_SECONDS_BETWEEN_UPDATES = 0.2  # Of the progress line.


def _in_blocks(learning_rate: optax.Schedule) -> Callable[[int], float]:
    """Each step's rate. One call for each step would wait behind the queued train steps."""
    rates = jax.jit(jax.vmap(lambda updates_done: jnp.float32(learning_rate(updates_done))))

    @functools.lru_cache(maxsize=1)
    def rates_of(block: int) -> np.ndarray:
        return np.asarray(rates(block * _RATES_AT_ONCE + np.arange(_RATES_AT_ONCE)))

    return lambda step: float(rates_of((step - 1) // _RATES_AT_ONCE)[(step - 1) % _RATES_AT_ONCE])


class Monitor:
    """Reads and logs each step's metrics late, so that the devices never wait for the host.

    About a fifth of a second of steps stays queued. `flops` is the FLOPs per target token, and
    `peak()` returns the devices' peak FLOP/s.
    """

    def __init__(
        self,
        train: TrainConfig,
        learning_rate: optax.Schedule | None,
        flops: float,
        peak: Callable[[], float],
        log: Log,
        health: Health,
        show: Callable[..., None],
    ) -> None:
        self._train, self._log, self._health, self._show = train, log, health, show
        self._flops, self._peak, self._top_speed = flops, peak, peak() / flops
        self._remeasurements = 3
        self._rate_at = _in_blocks(learning_rate) if learning_rate else None
        self._unread: deque[tuple[int, dict[str, jax.Array]]] = deque()
        self._sums: Counter[str] = Counter()
        self._totals: Counter[str] = Counter()
        self._recent: deque[tuple[float, float]] = deque(maxlen=_RECENT_STEPS)
        self._began = self._clock = self._shown = time.monotonic()

    def add(self, step: int, results: dict[str, Any]) -> None:
        self._unread.append((step, results))
        steps, seconds = self._totals["steps"], self._totals["seconds"]
        queue = min(MOST_QUEUED, int(_QUEUE_SECONDS * steps / seconds)) if seconds else 0
        self._log_all_but(max(1, queue))

    def _log_all_but(self, newest: int) -> None:
        while len(self._unread) > newest:
            if (step := self._read()) % self._train.log_every == 0:
                self._record(step, self._means(step))

    @contextmanager
    def pause(self) -> Iterator[dict[str, float]]:
        """Wait for the last step, and yield its metrics, to which the caller may add.

        The time spent inside does not count as training time.
        """
        self._log_all_but(1)
        step = self._read()
        metrics = self._means(step)
        try:
            yield metrics
        finally:
            self._record(step, metrics)
        self._clock = time.monotonic()

    def report(self) -> None:
        """Print the speed since the start, including the time spent on saving and validating."""
        if steps := self._totals["steps"]:
            seconds = time.monotonic() - self._began
            paused = 1 - self._totals["seconds"] / seconds
            notice(
                f"Made {steps:,.0f} steps in {duration(seconds)}: {self._speed(seconds)}. "
                f"That includes the {paused:.1%} of the time that went to saving and validating."
            )

    def _record(self, step: int, metrics: dict[str, float]) -> None:
        self._log.write(step, metrics)
        self._health.add(step, metrics)

    def _speed(self, seconds: float) -> str:
        speed = self._totals["tokens"] / seconds
        return f"{speed:,.0f} tokens/s, MFU {self._mfu(speed):.0%}"

    def _mfu(self, speed: float) -> float:
        """Model FLOPs utilization.

        A speed above the peak means that the peak must be measured again.
        """
        if speed > self._top_speed and self._remeasurements:
            self._remeasurements -= 1
            self._top_speed = max(self._top_speed, self._peak() / self._flops)
        return min(1.0, speed / self._top_speed)

    def _means(self, step: int) -> dict[str, float]:
        sums, self._sums = self._sums, Counter()
        speed = sums["tokens"] / sums["seconds"]
        return {
            "loss": sums["loss"] / sums["tokens"],
            "nll": sums["nll"] / sums["tokens"],
            "perplexity": perplexity(sums["nll"] / sums["tokens"]),
            "gradient_norm": sums["gradient_norm"] / sums["steps"],
            **({"learning_rate": self._rate_at(step)} if self._rate_at else {}),
            "target_tokens_per_second": speed,
            "mfu": self._mfu(speed),
            "seconds": sums["seconds"],
            "flops": sums["tokens"] * self._flops,
        }

    def _read(self) -> int:
        """Wait for the oldest unread step, add up its metrics, and return its number."""
        step, on_device = self._unread.popleft()
        with watchdog.waiting_for_devices():
            results = {name: value.item() for name, value in jax.device_get(on_device).items()}
        if not all(map(math.isfinite, results.values())):
            raise Diverged(f"The loss or its gradient stopped being finite at step {step:,}.")
        now = time.monotonic()
        seconds, self._clock = now - self._clock, now
        for sums in self._sums, self._totals:
            sums.update(results | {"steps": 1, "seconds": seconds})
        self._recent.append((results["loss"], results["tokens"]))
        if now - self._shown > _SECONDS_BETWEEN_UPDATES:
            self._shown, elapsed = now, now - self._began
            loss, tokens = map(sum, zip(*self._recent, strict=True))
            left = duration((self._train.steps - step) * elapsed / self._totals["steps"])
            self._show(step, f"loss {loss / tokens:.3f}, {self._speed(elapsed)}, {left} left")
        return step

"""Dividing the minutes of a command among stages, of which one translates plain text."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Self

from jax.sharding import Mesh

from t2t.backends import Backend, devices, multihost
from t2t.data.plain_text import PlainText
from t2t.data.text import weighted_length
from t2t.errors import UserError

_SHORTEST_TRAINING = 60  # In seconds. Starting, compiling and validating take half of that.
_MOST_TRANSLATING = 0.5  # The largest share of the time that may go to translating.
_CHARACTERS_PER_TOKEN, _HOST_SECONDS_PER_SENTENCE = 4, 2e-4
# The share of the peak FLOP/s that a search reaches. An accelerator's is modelled.
_CPU_UTILIZATION, _ACCELERATOR_UTILIZATION = 0.4, 0.05
_TRAINING_UTILIZATION = 0.3


@dataclass(frozen=True)
class Budget:
    """The time that a command may take, and the devices that it has."""

    minutes: float
    mesh: Mesh
    started: float

    @classmethod
    def start(cls, minutes: float | None, device_count: int | None) -> Self:
        """Start the clock and the devices. Without `minutes`, the devices decide."""
        started = time.monotonic()
        mesh = devices.init_mesh(device_count)
        devices.require_accelerator()
        return cls(minutes or Backend.of(mesh).default_training_minutes, mesh, started)

    @property
    def minutes_left(self) -> float:
        """The minutes that remain, or enough for the shortest training if fewer do."""
        left = 60 * self.minutes - (time.monotonic() - self.started)
        return multihost.broadcast(lambda: max(left, _SHORTEST_TRAINING) / 60)

    def minutes_to_translate(self, text: PlainText, parameters: int, beam: int) -> float:
        """Estimate the time that a model with so many `parameters` takes to translate `text`."""
        is_accelerator = Backend.of(self.mesh).has_own_memory
        utilization = _ACCELERATOR_UTILIZATION if is_accelerator else _CPU_UTILIZATION
        # Each half of the weights costs two operations a token, the decoder's for each hypothesis.
        searching = self._minutes_at_peak(text, parameters * (1 + beam)) / utilization
        return searching + text.count * _HOST_SECONDS_PER_SENTENCE / 60

    def minutes_for_an_epoch(self, text: PlainText, parameters: int) -> float:
        """Estimate the time for training a model with so many `parameters` once on `text`."""
        return self._minutes_at_peak(text, 6 * parameters) / _TRAINING_UTILIZATION

    def _minutes_at_peak(self, text: PlainText, flops_per_token: int) -> float:
        local = devices.mesh_of(self.mesh.local_devices)
        dtype = Backend.of(local).compute_dtype("auto")
        peak = multihost.broadcast(lambda: devices.peak_flops(local, dtype))
        tokens = fmean(map(weighted_length, text.sample(1000))) / _CHARACTERS_PER_TOKEN
        return text.count * tokens * flops_per_token / peak / 60

    def check(self, text: PlainText, translating: float, trainings: Sequence[float]) -> None:
        """Refuse a budget that cannot hold the minutes of `translating` and of the `trainings`."""
        training = sum(max(each, _SHORTEST_TRAINING / 60) for each in trainings)
        needed = max(translating / _MOST_TRANSLATING, translating + training)
        if self.minutes < needed:
            raise UserError(
                f"The budget of --minutes {self.minutes:g} is too small. Translating the "
                f"{text.count:,} sentences of {text} takes about {translating:,.1f} minutes, and "
                f"training needs at least {needed - translating:,.1f} more.\n"
                f"Give --minutes {math.ceil(1.1 * needed)} or more"
                + (", or less text." if translating > training else ".")
            )

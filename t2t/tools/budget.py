"""Dividing the minutes of a command among stages, of which one translates plain text."""

import math
import time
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
        local = devices.mesh_of(self.mesh.local_devices)
        backend = Backend.of(local)
        peak = multihost.broadcast(lambda: devices.peak_flops(local, backend.compute_dtype("auto")))
        speed = peak * (_ACCELERATOR_UTILIZATION if backend.has_own_memory else _CPU_UTILIZATION)
        tokens = fmean(map(weighted_length, text.sample(1000))) / _CHARACTERS_PER_TOKEN
        # Each half of the weights costs two operations a token, the decoder's for each hypothesis.
        flops = tokens * parameters * (1 + beam)
        return text.count * (flops / speed + _HOST_SECONDS_PER_SENTENCE) / 60

    def check(self, text: PlainText, translating: float, trainings: int) -> None:
        """Refuse a budget that cannot hold `translating` minutes, and so many runs of training."""
        training = trainings * _SHORTEST_TRAINING / 60
        needed = max(translating / _MOST_TRANSLATING, translating + training)
        if self.minutes < needed:
            raise UserError(
                f"The budget of --minutes {self.minutes:g} is too small. Translating the "
                f"{text.count:,} sentences of {text} takes about {translating:,.1f} minutes, and "
                f"training needs at least {needed - translating:,.1f} more.\n"
                f"Give --minutes {math.ceil(1.1 * needed)} or more"
                + (", or less text." if translating > training else ".")
            )

"""How fast a program trains on the devices at hand."""

import time
from typing import NamedTuple

import jax

from t2t import hosts
from t2t.data.batches import Batches
from t2t.training import fitting
from t2t.training.feed import feed
from t2t.training.program import Program


class Timing(NamedTuple):
    tokens_per_second: float
    seconds_to_compile: float


def trial(program: Program, batches: Batches, seconds: float) -> Timing:
    """Compile, warm up, and then make updates for about that long. All hosts get one answer."""
    begun = time.monotonic()
    batches = fitting.fit(program, batches, range(batches.plan.updates_per_epoch))
    state = program.place(program.first_state())

    def each_of(count: int) -> float:
        nonlocal state
        started = time.monotonic()
        for batch in feed(batches, range(count), program.mesh):
            state, _ = program.update(state, batch, 1)
        jax.block_until_ready(state)
        elapsed = time.monotonic() - started
        return hosts.from_leader(lambda: elapsed / count)

    each_of(1)
    compiling = hosts.from_leader(lambda: time.monotonic() - begun)
    each = each_of(max(1, round(seconds / each_of(1))))
    return Timing(batches.plan.tokens_per_update / each, compiling)

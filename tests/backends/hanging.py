"""`t2t` with a second device that never reaches an all-reduce: python -m ... MOMENT ARGUMENT...

The first device then waits in XLA's real collective. MOMENT is "start", "step" or "step and
signal", with which the process also gets a SIGTERM while it hangs. With "search", the device hangs
in validation's beam search.
"""

import os
import signal
import sys
import threading

import jax
from jax.experimental import io_callback

import t2t.cli
from t2t.decoding.engine import Engine
from t2t.decoding.search import BeamSearch
from t2t.training.trainer import Trainer

moment, psum, update = sys.argv.pop(1), jax.lax.psum, Trainer.update
advance, is_due = BeamSearch.advance, threading.Event()


def hang_if_due(device):
    if device == 1 and is_due.is_set():
        if "signal" in moment:
            threading.Timer(1, os.kill, [os.getpid(), signal.SIGTERM]).start()
        threading.Event().wait()
    return device


def hanging_psum(values, axis_name):
    device = jax.lax.axis_index(axis_name)
    device = io_callback(hang_if_due, jax.ShapeDtypeStruct((), device.dtype), device)
    return psum(jax.tree.map(lambda x: x * (device >= 0), values), axis_name)


def hanging_advance(search, state, steps):
    if moment == "search":
        device = jax.lax.axis_index("data")
        steps += 0 * io_callback(hang_if_due, jax.ShapeDtypeStruct((), device.dtype), device)
    return advance(search, state, steps)


def update_and_hang_later(trainer, state, batch, step):
    if step == 303:
        is_due.set()
    return update(trainer, state, batch, step)


if moment == "start":
    is_due.set()
if moment != "search":
    jax.lax.psum = hanging_psum
Trainer.update, BeamSearch.advance = update_and_hang_later, hanging_advance
Engine._streams = 1  # The devices then search in step, as accelerators do.
t2t.cli.main()

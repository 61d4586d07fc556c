"""Measuring how fast a config trains on the devices at hand."""

import time
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh

from t2t.backends import multihost, watchdog
from t2t.config import Config
from t2t.data.batches import DataLoader
from t2t.data.sides import Ragged
from t2t.tasks.registry import spec_of
from t2t.training.compiling import StepCompiler, layouts_of
from t2t.training.input_pipeline import device_batches, make_data_loader
from t2t.training.trainer import Trainer, TrainSetup, zeros_like

_TIMED_MICRO_BATCHES = 4
_BUCKET_FILL = 27 / 32  # The share of non-padding tokens in a batch bucketed by length, as on WMT.
TimedSteps = Callable[[range], float]
"""Trains on the batches in a range, waits for the devices, and returns the last loss."""


class Timing(NamedTuple):
    tokens_per_second: float
    seconds_to_compile: float
    train: TimedSteps
    """A function that runs more train steps with the model and the batches that were timed."""
    trainer: Trainer


def compile_trainer(setup: TrainSetup, batches: DataLoader, numbers: range) -> Trainer:
    """Compile a `Trainer` for timing the batches in `numbers`. Any frozen weights are zeros."""
    with StepCompiler(setup) as compiler:
        compiler.start(layouts_of(batches, numbers))
        frozen = setup.place_frozen(zeros_like(setup.frozen_shapes))
        return compiler.finish(batches, numbers, frozen)


def stepper(trainer: Trainer) -> TimedSteps:
    """Return a function that trains a new model on a range of batches. Calls share the model."""
    setup = trainer.setup
    state = setup.place(setup.first_state())

    def train(numbers: range) -> float:
        nonlocal state
        for batch in device_batches(trainer.batches, numbers, setup.mesh):
            state, results = trainer.update(state, batch, 1)
        watchdog.block_until_ready(state)
        return float(jax.device_get(results["loss"]) / jax.device_get(results["tokens"]))

    return train


def trial(setup: TrainSetup, batches: DataLoader, seconds: float) -> Timing:
    """Compile the step, warm up, and time about `seconds` of training. Hosts share the result."""
    begun = time.monotonic()
    trainer = compile_trainer(setup, batches, range(batches.plan.updates_per_epoch))
    train = stepper(trainer)

    def seconds_per_step(steps: int) -> float:
        started = time.monotonic()
        train(range(steps))
        elapsed = time.monotonic() - started
        return multihost.broadcast(lambda: elapsed / steps)

    seconds_per_step(1)
    compile_seconds = multihost.broadcast(lambda: time.monotonic() - begun)
    each = seconds_per_step(max(1, round(seconds / seconds_per_step(1))))
    return Timing(batches.plan.tokens_per_update / each, compile_seconds, train, trainer)


def usual_speed(setup: TrainSetup, micro_batch_tokens: int, length: int, seconds: float) -> Timing:
    """Time training on random sentences of `length` tokens, with a few micro-batches per update."""
    config, mesh, longest = setup.config, setup.mesh, setup.config.data.max_length
    tokens = min(config.train.batch_tokens, _TIMED_MICRO_BATCHES * mesh.size * micro_batch_tokens)
    is_packed = config.train.batching == "packed"
    width = longest if is_packed else min(longest, round(length / _BUCKET_FILL))
    usual = synthetic(config, mesh, micro_batch_tokens, tokens, min(width, length), width)
    return trial(setup, usual, seconds)


def synthetic(
    config: Config, mesh: Mesh, micro_batch_tokens: int, tokens: int, length: int, width: int
) -> DataLoader:
    """Return a data loader with one batch of about `tokens` random tokens, for timing.

    Its first sentence has `width` tokens, and the others have `length`.
    """
    offsets = np.cumsum([0, width, *[length] * (max(0, tokens - width) // length)])
    model_spec, count = spec_of(config), len(offsets) - 1
    ids = np.random.default_rng(0).integers(model_spec.logits, size=offsets[-1])
    source, target = Ragged(model_spec.input_layer.synthetic(ids), offsets), Ragged(ids, offsets)
    if model_spec.output_layer.target_length(width) == 1:
        target = Ragged(ids[:count], np.arange(count + 1))
    return make_data_loader(
        source, target, config.train, mesh, micro_batch_tokens, config.data.sides_are_alike
    )

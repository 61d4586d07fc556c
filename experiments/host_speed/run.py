"""The host's work for a step of `base` on eight devices, and a run's pauses at an H100's speed.

    T2T_DATA=... python -m experiments.host_speed.run [--step-ms 7] [--steps 30100]

The training loop, the batches, the logs, the checkpoints and the host's part of validation are real
and full-size. The devices are simulated on the CPU and compute nothing: they only take as long as
`experiments.gpu_compile` models. It needs 9 GB of memory and a quiet machine.
"""

import argparse
import tempfile
import threading
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np

import t2t
from experiments import compiling, real_text
from t2t.backends import devices, sharding
from t2t.config import Config
from t2t.config.spec import ModelSpec
from t2t.data import store
from t2t.data.batches import Layout
from t2t.data.tokenizers.protocol import Tokenizer
from t2t.decoding.engine import Engine
from t2t.decoding.requests import Hypothesis
from t2t.runs.model_folder import ModelMetadata
from t2t.runs.run_folder import Run
from t2t.runtime.console import muted
from t2t.training.hooks import EarlyStopping
from t2t.training.input_pipeline import make_data_loader
from t2t.training.run import train_with_hooks
from t2t.training.step import TrainState
from t2t.training.timing import compile_trainer
from t2t.training.trainer import StepKernels, Trainer, TrainSetup
from t2t.training.validation import Validation, ValidationSet

# The devices' time for a copy of the state, and for the search of newstest2013: about 250 steps of
# 0.9 ms, and as much again for encoding and for moving sentences about.
_COPY_SECONDS, _SEARCH_SECONDS = 0.001, 0.5
_WARM_UP, _TIMED = 100, 6000  # Steps. An epoch, with its shuffle, ends among them.


def _clocks() -> tuple[float, float, float]:
    """The wall clock, the CPU time of Python's threads, and that of the simulated devices too."""
    threads = (time.pthread_getcpuclockid(t.ident) for t in threading.enumerate() if t.ident)
    return time.monotonic(), sum(map(time.clock_gettime, threads)), time.process_time()


class _Later:
    """A result that cannot be read before the simulated devices have made it."""

    def __init__(self, value: jax.Array, ready: float) -> None:
        self._value, self._ready = value, ready

    def __array__(self, *_: Any, **__: Any) -> np.ndarray:
        time.sleep(max(0, self._ready - time.monotonic()))
        return np.asarray(self._value)


class IdleSetup(TrainSetup):
    """Its step takes the real one's arguments, and hands the state back as it is."""

    def compile(self, layout: Layout, kernels: StepKernels) -> Any:
        def step(state: TrainState, *_: Any) -> Any:
            results = {"loss": 1e5, "nll": 1e5, "tokens": 25_000, "gradient_norm": 1.0}
            return state, jax.tree.map(jnp.asarray, results)

        state, batch, frozen = self.arguments(layout)
        idle = jax.jit(step, donate_argnums=0, keep_unused=True)
        return idle.lower(state, batch, 1, frozen).compile()


@dataclass
class SimulatedDevices:
    busy_until: float = 0.0

    def occupy(self, seconds: float) -> float:
        self.busy_until = max(self.busy_until, time.monotonic()) + seconds
        return self.busy_until


class SimulatedValidation(Validation):
    """Of a model with as many tensors, but narrow ones, whose search finds the references."""

    def __init__(self, trainer: Trainer, tokenizer: Tokenizer, step_seconds: float) -> None:
        config = t2t.load_config("base", "train.precision=bf16", "model.d_model=8", "model.d_ff=8")
        narrow = TrainSetup(config, ModelSpec.of(config, tokenizer.size), trainer.setup.mesh)
        sources, references = real_text.english_and_german(2013)
        sets = [ValidationSet(config.data.scored_sets()["valid"], sources, references)]
        metadata = ModelMetadata.of(config, tokenizer)
        super().__init__(narrow, trainer.frozen, metadata, sets, trainer.batches)
        self._stacks = narrow.place(narrow.first_state()).parameters
        self._found = [[Hypothesis(ids[:-1], 0.0)] for ids in tokenizer.encode(references[::-1])]

        def sums(*_: Any) -> Any:
            time.sleep(step_seconds / 3)
            return jnp.ones((1, 3))

        self._sums: Any = sums

    def __call__(self, step: int, stacks: Any) -> dict[str, float]:
        def search(*_: Any) -> list[list[Hypothesis]]:
            time.sleep(_SEARCH_SECONDS)
            return self._found

        with mock.patch.object(Engine, "search", search):
            return super().__call__(step, self._stacks)


def train(
    trainer: Trainer, folder: Path, step_seconds: float, validation: Validation | None
) -> dict[int, tuple[float, float, float]]:
    """The clocks as the first step is dispatched, the one after the warm-up, and the last.

    The clocks of the end are under the number after the last step's.
    """
    setup, settings = trainer.setup, trainer.setup.config.train
    clocks, simulated, real_update = {}, SimulatedDevices(), Trainer.update
    state = setup.place(setup.first_state())
    copy = jax.block_until_ready(sharding.snapshot(state))

    def update(self: Trainer, state: TrainState, batch: Any, number: int) -> Any:
        if number in (1, _WARM_UP, settings.steps):
            clocks[number] = _clocks()
        state, results = real_update(self, state, batch, number)
        return state, results | {"loss": _Later(results["loss"], simulated.occupy(step_seconds))}

    def snapshot(_: TrainState) -> TrainState:
        simulated.occupy(_COPY_SECONDS)
        return copy

    folder.mkdir()
    with (
        mock.patch.object(Trainer, "update", update),
        mock.patch.object(sharding, "snapshot", snapshot),
        muted(True),
    ):
        train_with_hooks(Run(folder), trainer, 0, state, validation, EarlyStopping(settings, {}))
    return clocks | {settings.steps + 1: _clocks()}


def with_steps(steps: int, *overrides: str) -> Config:
    return t2t.load_config("base", "train.precision=bf16", f"train.steps={steps}", *overrides)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--step-ms", type=float, default=7.0, help="The devices' time for a step.")
    parser.add_argument("--steps", type=int, default=30_100, help="Of the run with pauses, or 0.")
    arguments = parser.parse_args()
    mesh, config = (
        devices.make_mesh(8),
        with_steps(_WARM_UP + _TIMED, "train.checkpoint_every=9999"),
    )
    with tempfile.TemporaryDirectory(prefix="t2t-host-") as name:
        folder, (tokenizer, *sides) = Path(name), compiling.wmt_like(config)
        dtypes = dict.fromkeys(["source", "target"], tokenizer.dtype)
        store.write(folder, [dict(zip(dtypes, sides, strict=True))], dtypes)
        source, target = (store.read(folder, side, dtype) for side, dtype in dtypes.items())
        batches = make_data_loader(source, target, config.train, mesh, micro_batch_tokens=2**20)
        model_spec, epoch = ModelSpec.of(config, tokenizer.size), batches.plan.updates_per_epoch
        trainer = compile_trainer(IdleSetup(config, model_spec, mesh), batches, range(epoch))

        clocks = train(trainer, folder / "flat-out", 0.0, validation=None)
        wall, host, cpu = np.subtract(clocks[_WARM_UP + _TIMED], clocks[_WARM_UP]) / _TIMED * 1e3
        print(
            f"With devices that take no time, a step takes {wall:.2f} ms. The host's threads use "
            f"{host:.2f} ms of CPU, and those that simulate the devices {cpu - host:.2f} ms."
        )
        if not arguments.steps:
            return

        trainer = replace(trainer, setup=IdleSetup(with_steps(arguments.steps), model_spec, mesh))
        step_seconds = arguments.step_ms / 1e3
        validate = SimulatedValidation(trainer, tokenizer, step_seconds)
        with muted(True):
            validate(0, None)  # A real run does so while its step compiles.
        clocks = train(trainer, folder / "paced", step_seconds, validate)
        last, end = clocks[arguments.steps][0], clocks[arguments.steps + 1][0]
        each = (last - clocks[1][0]) / (arguments.steps - 1)
        steps = t2t.load_config("base").train.steps
        seconds = steps * each + end - last
        print(
            f"With devices that take {arguments.step_ms} ms, a step takes {each * 1e3:.2f} ms with "
            f"all pauses, and the last save and validation {end - last:.1f} s.\n"
            f"In {steps:,} steps, the devices would not be training for "
            f"{1 - steps * step_seconds / seconds:.1%} of {seconds / 60:.1f} minutes."
        )


if __name__ == "__main__":
    main()

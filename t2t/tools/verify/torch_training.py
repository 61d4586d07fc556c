"""Training the same model on the same batches with PyTorch, to time t2t beside it."""

import time
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import torch

from t2t.backends import devices
from t2t.data.batches import DataLoader, prefetch
from t2t.data.sides import Batch
from t2t.runtime.console import notice
from t2t.tools.verify.torch_model import TorchTransformer, to_torch, torch_names
from t2t.training.timing import TimedSteps
from t2t.training.trainer import Trainer


def peers(trainer: Trainer, batches: DataLoader, micro_batches: list[int]) -> list[TimedSteps]:
    """PyTorch's trainers. A CPU gets one for each of those numbers of micro-batches.

    A GPU gets one, compiled, with the smallest number that fits its memory.
    """
    if devices.is_cpu(trainer.mesh):
        peer = PyTorch(trainer, batches, "cpu", compiled=False)
        return [partial(peer.train, count) for count in micro_batches]
    if not torch.cuda.is_available():
        notice("This PyTorch cannot use the accelerator, so t2t is timed alone.")
        return []
    peer = PyTorch(trainer, batches, "cuda", compiled=True)
    for count in micro_batches:
        try:
            peer.train(count, range(2))
            return [partial(peer.train, count)]
        except torch.OutOfMemoryError:
            notice(f"PyTorch does not fit in {count} micro-batches.")
    return []


def in_turns(
    trainers: list[TimedSteps],
    batches: DataLoader,
    steps: int,
    rounds: int,
    before_each: Callable[[], None] = lambda: None,
) -> list[list[float]]:
    """Each trainer's tokens a second in each round. A busy moment of the machine hits all alike."""
    losses = [round(train(range(1)), 2) for train in trainers]  # Warms the allocators too.
    notice(f"The first losses, each with its own dropout: {losses}")
    speeds: list[list[float]] = [[] for _ in trainers]
    for turn in range(rounds):
        numbers = range(1 + turn * steps, 1 + (turn + 1) * steps)
        tokens = sum(np.count_nonzero(batches[number].target.segments) for number in numbers)
        before_each()
        for train, measured in zip(trainers, speeds, strict=True):
            started = time.perf_counter()
            train(numbers)
            measured.append(tokens / (time.perf_counter() - started))
    return speeds


class PyTorch:
    """With fused Adam, in the precision of t2t, and compiled if it is asked to be."""

    def __init__(self, trainer: Trainer, batches: DataLoader, device: str, compiled: bool) -> None:
        model_spec = trainer.model_spec
        model = TorchTransformer(model_spec.config, model_spec.vocab_size)
        model.load_state_dict(torch_names(trainer.first_state().parameters, model_spec.config))
        model.to(device)
        self._loss = torch.compile(model.loss, dynamic=False) if compiled else model.loss
        self._optimizer = torch.optim.Adam(model.parameters(), 1e-6, (0.9, 0.98), 1e-9, fused=True)
        self._autocast = torch.autocast(device, torch.bfloat16, model_spec.dtype == jnp.bfloat16)
        self._batches, self._device, self._compiled = batches, device, compiled
        self._smoothing = trainer.config.train.label_smoothing

    def train(self, micro_batches: int, numbers: range) -> float:
        for parts, count in prefetch(lambda n: self._cut(n, micro_batches), numbers):
            self._optimizer.zero_grad()
            total = 0
            for part in parts:
                with self._autocast:
                    loss = self._loss(part, self._smoothing) / count
                loss.backward()
                total += loss.detach()
            self._optimizer.step()
        return float(total)

    def _cut(self, number: int, micro_batches: int) -> tuple[list[Batch], int]:
        """It is spared our rows of padding, but for any that keep a compiled shape the same."""
        rows = jax.tree.map(lambda x: x.reshape(-1, x.shape[-1]), self._batches[number])
        update = self._batches.plan[number]
        used = update.shape.rows if self._compiled else len(update.rows)
        picks = np.array_split(np.arange(used), micro_batches)
        parts = [jax.tree.map(lambda array, pick=pick: array[pick], rows) for pick in picks]
        count = np.count_nonzero(rows.target.segments)
        return [to_torch(part, self._device) for part in parts], int(count)

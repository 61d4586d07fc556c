"""t2t and PyTorch behind one call: train on the batches of some numbers, and give the loss."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import torch

from experiments.torch_peer import TorchTransformer, to_torch, torch_names
from t2t.data.batches import Batches, prefetch
from t2t.data.sides import Batch
from t2t.training.feed import feed
from t2t.training.program import Program

Trainer = Callable[[range], float]


def ours(program: Program, batches: Batches) -> Trainer:
    state = program.place(program.first_state())

    def train(numbers: range) -> float:
        nonlocal state
        for batch in feed(batches, numbers, program.mesh):
            state, results = program.update(state, batch, 1)
        jax.block_until_ready(state)
        return float(results["loss"] / results["tokens"])

    return train


class PyTorch:
    """With fused Adam, in the precision of t2t, and compiled if it is asked to be."""

    def __init__(self, program: Program, batches: Batches, device: str, compiled: bool) -> None:
        blueprint = program.blueprint
        model = TorchTransformer(blueprint.config, blueprint.vocab_size)
        model.load_state_dict(torch_names(program.first_state().parameters, blueprint.config))
        model.to(device)
        self._loss = torch.compile(model.loss, dynamic=False) if compiled else model.loss
        self._optimizer = torch.optim.Adam(model.parameters(), 1e-6, (0.9, 0.98), 1e-9, fused=True)
        self._autocast = torch.autocast(device, torch.bfloat16, blueprint.dtype == jnp.bfloat16)
        self._batches, self._device, self._compiled = batches, device, compiled
        self._smoothing = program.config.train.label_smoothing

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

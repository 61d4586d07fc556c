"""The paper's model built from PyTorch's own layers, and a loop that trains it on t2t's batches.

`t2t verify` and `make bench` compare t2t's speed with this model's, and the tests its outputs.
"""

import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
from torch import nn

from t2t.config import ModelConfig
from t2t.data.batches import DataLoader, prefetch
from t2t.data.sides import Batch
from t2t.runtime.console import notice
from t2t.tools.verify.workloads import is_rehearsal
from t2t.training.timing import TimedSteps
from t2t.training.trainer import TrainSetup

_TORCH_ATTENTION_NAMES = {"self_attention": "self_attn", "cross_attention": "multihead_attn"}


class TorchTransformer(nn.Module):
    """A Transformer with shared embeddings, sinusoids, and dropout only where the paper has it."""

    def __init__(self, config: ModelConfig, vocab_size: int) -> None:
        super().__init__()
        self.config = config
        pre_norm = config.norm == "pre"
        settings = {
            "d_model": config.d_model,
            "nhead": config.heads,
            "dim_feedforward": config.d_ff,
            "dropout": config.dropout,
            "layer_norm_eps": config.norm_epsilon,
            "norm_first": pre_norm,
            "batch_first": True,
        }

        def norm() -> nn.Module | None:
            return nn.LayerNorm(config.d_model, config.norm_epsilon) if pre_norm else None

        self.table = nn.Embedding(vocab_size, config.d_model)
        self.dropout = nn.Dropout(config.dropout)
        self.encoder = nn.TransformerEncoder(
            nn.TransformerEncoderLayer(**settings), config.encoder_layers, norm(), False
        )
        self.decoder = nn.TransformerDecoder(
            nn.TransformerDecoderLayer(**settings), config.decoder_layers, norm()
        )
        for layer in [*self.encoder.layers, *self.decoder.layers]:
            layer.dropout = nn.Identity()  # The paper has no dropout after the ReLU.
        for module in self.modules():
            if isinstance(module, nn.MultiheadAttention):
                module.dropout = 0.0

        rates = torch.exp(-math.log(10_000) * torch.arange(0, config.d_model, 2) / config.d_model)
        self.sinusoids = nn.Buffer(torch.zeros(256, config.d_model), persistent=False)
        self.sinusoids[:, 0::2] = torch.sin(torch.outer(torch.arange(256.0), rates))
        self.sinusoids[:, 1::2] = torch.cos(torch.outer(torch.arange(256.0), rates))

    def forward(self, batch: Batch) -> torch.Tensor:
        source, target = batch
        previous = nn.functional.pad(target.values[:, :-1], (1, 0))
        starts = (target.positions == 0).unsqueeze(-1)
        x = self._embed(self.table(source.values), source.positions)
        y = self._embed(self.table(previous).masked_fill(starts, 0), target.positions)
        later = (
            target.values.new_ones(target.values.shape[1], target.values.shape[1]).triu(1).bool()
        )
        memory = self.encoder(x, self._forbidden_positions(source, source), is_causal=False)
        hidden = self.decoder(
            y,
            memory,
            self._forbidden_positions(target, target, later),
            self._forbidden_positions(target, source),
            tgt_is_causal=False,
        )
        return nn.functional.linear(hidden, self.table.weight)

    def loss(self, batch: Batch, smoothing: float) -> torch.Tensor:
        """Return the label-smoothed cross-entropy, summed over the non-padding target tokens.

        `smoothing` is rescaled, because PyTorch spreads it over all V tokens and t2t over V - 1.
        """
        logits = self(batch).flatten(0, 1)
        labels = batch.target.values.masked_fill(batch.target.segments == 0, -100).flatten()
        share = smoothing * logits.shape[1] / (logits.shape[1] - 1)
        return nn.functional.cross_entropy(logits, labels, label_smoothing=share, reduction="sum")

    def _embed(self, vectors: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
        return self.dropout(vectors * math.sqrt(self.config.d_model) + self.sinusoids[positions])

    def _forbidden_positions(self, queries: Any, keys: Any, also: Any = False) -> torch.Tensor:
        """Return a mask that is True where attention is forbidden: across pairs, or by `also`.

        A padding query may attend to every key, because a fully masked row would give NaNs.
        """
        other_pair = queries.segments.unsqueeze(2) != keys.segments.unsqueeze(1)
        forbidden = (other_pair | also) & (queries.segments != 0).unsqueeze(2)
        return forbidden.repeat_interleave(self.config.heads, dim=0)


def to_torch(batch: Batch, device: str = "cpu") -> Batch:
    def tensor(array: Any) -> torch.Tensor:
        return torch.tensor(np.asarray(array)).long().to(device, non_blocking=True)

    return Batch(*(type(side)(*map(tensor, side)) for side in batch))


def torch_names(ours: dict[str, Any], config: ModelConfig) -> dict[str, torch.Tensor]:
    """Convert t2t's parameters, or their gradients, to the state dict of a `TorchTransformer`."""
    ours = {name: torch.tensor(np.asarray(tensor)) for name, tensor in ours.items()}
    theirs = {"table.weight": ours["embeddings.target"]}

    def copy(to: str, name: str) -> None:
        is_norm = name.endswith("norm")
        theirs[f"{to}.weight"] = ours[f"{name}.scale"] if is_norm else ours[f"{name}.weight"].T
        theirs[f"{to}.bias"] = ours[f"{name}.bias"]

    for stack, count in ("encoder", config.encoder_layers), ("decoder", config.decoder_layers):
        attentions = list(_TORCH_ATTENTION_NAMES)[: 1 if stack == "encoder" else 2]
        for number in range(count):
            to, layer = f"{stack}.layers.{number}", f"{stack}.{number}"
            for index, part in enumerate([*attentions, "feed_forward"], 1):
                copy(f"{to}.norm{index}", f"{layer}.{part}.norm")
            copy(f"{to}.linear1", f"{layer}.feed_forward.inner")
            copy(f"{to}.linear2", f"{layer}.feed_forward.outer")
            for part in attentions:
                copy(f"{to}.{_TORCH_ATTENTION_NAMES[part]}.out_proj", f"{layer}.{part}.output")
                for kind in "weight", "bias":
                    thirds = [ours[f"{layer}.{part}.{x}.{kind}"] for x in ("query", "key", "value")]
                    theirs[f"{to}.{_TORCH_ATTENTION_NAMES[part]}.in_proj_{kind}"] = torch.cat(
                        thirds, -1
                    ).t()
        if config.norm == "pre":
            copy(f"{stack}.norm", f"{stack}.norm")
    return theirs


def make_torch_trainers(
    setup: TrainSetup, batches: DataLoader, micro_batches: list[int]
) -> list[TimedSteps]:
    """Return functions that each train the model in PyTorch on a range of batch numbers.

    `micro_batches` lists how many parts a batch may be split into. A CPU gets a function for each
    count. A GPU gets one compiled function, with the smallest count that fits its memory.
    """
    if is_rehearsal():
        peer = _TorchTrainer(setup, batches, "cpu", compiled=False)
        return [partial(peer.train, count) for count in micro_batches]
    if not torch.cuda.is_available():
        notice("This PyTorch cannot use the accelerator, so t2t is timed alone.")
        return []
    peer = _TorchTrainer(setup, batches, "cuda", compiled=True)
    for count in micro_batches:
        try:
            peer.train(count, range(2))
            return [partial(peer.train, count)]
        except torch.OutOfMemoryError:
            notice(f"PyTorch does not fit in {count} micro-batches.")
    return []


def time_in_turns(
    trainers: list[TimedSteps],
    batches: DataLoader,
    steps: int,
    rounds: int,
    before_each: Callable[[], None] = lambda: None,
) -> list[list[float]]:
    """Return each trainer's tokens per second in each of `rounds` rounds of `steps` steps.

    The trainers take turns within a round, so that changes in the machine's load affect them alike.
    """
    losses = [round(train(range(1)), 2) for train in trainers]  # This also warms the trainers up.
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


class _TorchTrainer:
    """Trains a `TorchTransformer` with fused Adam, from t2t's initial weights and in its dtype."""

    def __init__(self, setup: TrainSetup, batches: DataLoader, device: str, compiled: bool) -> None:
        model_spec = setup.model_spec
        model = TorchTransformer(model_spec.config, model_spec.vocab_size)
        model.load_state_dict(torch_names(setup.first_state().parameters, model_spec.config))
        model.to(device)
        self._loss = torch.compile(model.loss, dynamic=False) if compiled else model.loss
        self._optimizer = torch.optim.Adam(model.parameters(), 1e-6, (0.9, 0.98), 1e-9, fused=True)
        self._autocast = torch.autocast(device, torch.bfloat16, model_spec.dtype == jnp.bfloat16)
        self._batches, self._device, self._compiled = batches, device, compiled
        self._smoothing = setup.config.train.label_smoothing

    def train(self, micro_batches: int, numbers: range) -> float:
        for parts, count in prefetch(lambda n: self._micro_batches(n, micro_batches), numbers):
            self._optimizer.zero_grad()
            total = 0
            for part in parts:
                with self._autocast:
                    loss = self._loss(part, self._smoothing) / count
                loss.backward()
                total += loss.detach()
            self._optimizer.step()
        return float(total)

    def _micro_batches(self, number: int, micro_batches: int) -> tuple[list[Batch], int]:
        """Split batch `number` into micro-batches, and count its target tokens.

        Rows that hold only padding are dropped, unless a compiled model needs a constant shape.
        """
        rows = jax.tree.map(lambda x: x.reshape(-1, x.shape[-1]), self._batches[number])
        update = self._batches.plan[number]
        used = update.shape.rows if self._compiled else len(update.rows)
        picks = np.array_split(np.arange(used), micro_batches)
        parts = [jax.tree.map(lambda array, pick=pick: array[pick], rows) for pick in picks]
        count = np.count_nonzero(rows.target.segments)
        return [to_torch(part, self._device) for part in parts], int(count)

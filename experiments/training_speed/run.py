"""`make bench`: training speed beside PyTorch's, on the CPU. Prints the table of docs/results.md.

Both start from the same weights and take the same packed batches of Multi30k, with the same dropout
sites and Adam, in fp32. They take turns, so that a busy moment of the machine hits both alike.
"""

import os
import time
from collections.abc import Callable
from functools import partial
from statistics import median

os.environ["JAX_PLATFORMS"] = "cpu"

import jax
import jax.numpy as jnp
import torch

import t2t
from experiments.torch_peer import TorchTransformer, to_torch, torch_names
from t2t import devices
from t2t.blueprint import Blueprint
from t2t.config import Config
from t2t.console import notice
from t2t.data.prepare import gather, prepare
from t2t.data.sides import Batch
from t2t.training.feed import make_batches
from t2t.training.loss import likelihood
from t2t.training.optimizer import adam
from t2t.training.step import State, make_step

ROUNDS = 5
Trainer = Callable[[Batch], float]


def ours(config: Config, blueprint: Blueprint, mesh: jax.sharding.Mesh) -> Trainer:
    optimizer = adam(config.train, config.model.d_model)
    objective = partial(likelihood, smoothing=config.train.label_smoothing)
    step = make_step(blueprint, objective, optimizer, mesh, seed=0)
    parameters = blueprint.initialise(seed=0)
    state = devices.place(State(parameters, optimizer.init(parameters)), mesh)

    def train(batch: Batch) -> float:
        nonlocal state
        state, results = step(state, devices.place(batch, mesh, devices.MICRO_BATCH_ROWS), 1)
        jax.block_until_ready(state)
        return float(results["loss"] / results["tokens"])

    return train


def pytorch(config: Config, blueprint: Blueprint, micro_batches: int) -> Trainer:
    model = TorchTransformer(config.model, blueprint.vocab_size)
    model.load_state_dict(torch_names(blueprint.initialise(seed=0), config.model))
    optimizer = torch.optim.Adam(model.parameters(), 1e-6, (0.9, 0.98), 1e-9, fused=True)

    def train(batch: Batch) -> float:
        rows = jax.tree.map(lambda array: array.reshape(-1, array.shape[-1]), batch)
        used = rows.target.segments.any(axis=1).nonzero()[0]  # It is spared our rows of padding.
        count, total = int((rows.target.segments > 0).sum()), 0.0
        optimizer.zero_grad()
        for first in range(micro_batches):
            part = jax.tree.map(lambda array, pick=used[first::micro_batches]: array[pick], rows)
            loss = model.loss(to_torch(part), config.train.label_smoothing) / count
            loss.backward()
            total += loss.item()
        optimizer.step()
        return total

    return train


def ceiling(mesh: jax.sharding.Mesh) -> float:
    """FLOP/s of nothing but large matrix products, on all cores, for a second."""
    x = devices.place(jnp.ones((mesh.size * 1024, 512)), mesh, devices.ROWS)
    weight = devices.place(jnp.ones((512, 512)) / 512, mesh)
    product = jax.jit(jnp.matmul)
    product(x, weight).block_until_ready()
    started, count = time.perf_counter(), 0
    while time.perf_counter() - started < 1:
        x, count = product(x, weight).block_until_ready(), count + 1
    return count * 2 * x.size * 512 / (time.perf_counter() - started)


def compare(name: str, config: Config, steps: int, cuts: list[int], mesh: jax.sharding.Mesh) -> str:
    """PyTorch is timed with each of `cuts` micro-batches an update, and credited with its best."""
    multi30k = t2t.load_config("multi30k")
    data = prepare(multi30k.data, gather(multi30k.data))
    batches = make_batches(data.source, data.target, config, mesh, packed=True)
    blueprint = Blueprint(config.model, config.data.vocab_size)
    trainers = [ours(config, blueprint, mesh)]
    trainers += [pytorch(config, blueprint, count) for count in cuts]
    losses = [train(batches[0]) for train in trainers]  # Compiles, and warms the allocators.
    notice(f"{name}: first losses, each with its own dropout: {[round(x, 2) for x in losses]}")

    speeds: list[list[float]] = [[] for _ in trainers]
    ceilings = []
    for turn in range(ROUNDS):
        ceilings.append(ceiling(mesh))
        chosen = [batches[1 + turn * steps + step] for step in range(steps)]
        tokens = sum(int((batch.target.segments > 0).sum()) for batch in chosen)
        for train, measured in zip(trainers, speeds, strict=True):
            started = time.perf_counter()
            for batch in chosen:
                train(batch)
            measured.append(tokens / (time.perf_counter() - started))
    mine, peer = speeds[0], max(speeds[1:], key=median)
    ratios = [one / other for one, other in zip(mine, peer, strict=True)]
    bound = median(ceilings) / (6 * blueprint.parameter_count)  # Forward 2, backward 4.
    return (
        f"| {name} | {batches.plan.tokens_per_update:,.0f} | {median(mine):,.0f} "
        f"| {median(peer):,.0f} "
        f"| **{median(ratios):.2f}** ({min(ratios):.2f} to {max(ratios):.2f}) "
        f"| {bound:,.0f} ({median(ceilings) / 1e9:.0f} GFLOP/s) |"
    )


def main() -> None:
    mesh = devices.make_mesh()
    rows = [
        compare(
            "`multi30k`", t2t.load_config("multi30k", "train.weight_decay=0"), 8, [1, 2, 4], mesh
        ),
        compare("`base`", t2t.load_config("base", "train.batch_tokens=3125"), 1, [1, 4], mesh),
    ]
    print(
        f"{devices.cores()} cores, JAX {jax.__version__}, PyTorch {torch.__version__}; tokens/s\n"
    )
    print("| model | tokens an update | t2t | PyTorch | ratio (range) | ceiling |")
    print("|---|---|---|---|---|---|", *rows, sep="\n")


if __name__ == "__main__":
    main()

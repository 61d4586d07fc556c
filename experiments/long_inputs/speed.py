"""Time and memory of the attention operation alone, forward and backward, by length.

One sequence, with 2 heads of width 64, in fp32. Memory is XLA's account of its temporary buffers.
"""

import statistics
import time
from pathlib import Path
from typing import Any

import jax
from matplotlib.figure import Figure

from t2t.config import ModelConfig
from t2t.data.sides import Side
from t2t.model.attention import plain_attention
from t2t.model.parts import parts_for

PICTURE = Path(__file__).parents[2] / "docs" / "pictures" / "long-inputs.png"
KINDS, LENGTHS = ["full", "local", "sparse", "linear"], [512 << n for n in range(6)]
HEADS, WIDTH, ROUNDS = 2, 64, 5


def compiled(kind: str, *arguments: Any) -> Any:
    attention = parts_for(ModelConfig(attention=kind)).encoder_attention or plain_attention

    def loss(arrays: jax.Array, side: Side) -> jax.Array:
        return (attention(side, side, False)(*arrays) ** 2).sum()

    return jax.jit(jax.grad(loss)).lower(*arguments).compile()


def measure(length: int) -> dict[str, tuple[float, float]]:
    """Each kind's milliseconds and megabytes."""
    arrays = tuple(jax.random.normal(jax.random.key(0), (3, 1, HEADS, length, WIDTH)))
    arguments = arrays, jax.device_put(Side.of([[0] * length]))
    programs = {kind: compiled(kind, *arguments) for kind in KINDS}
    seconds: dict[str, list[float]] = {kind: [] for kind in KINDS}
    for kind, program in programs.items():
        for _ in range(1 + ROUNDS):  # Not in turns: freeing full attention's memory slows the next.
            started = time.perf_counter()
            jax.block_until_ready(program(*arguments))
            seconds[kind].append(time.perf_counter() - started)
    return {
        kind: (
            1e3 * statistics.median(seconds[kind][1:]),
            own.memory_analysis().temp_size_in_bytes / 1e6,
        )
        for kind, own in programs.items()
    }


if __name__ == "__main__":
    print("| positions | " + " | ".join(KINDS) + " |\n" + "|---" * 5 + "|")
    rows = []
    for length in LENGTHS:
        rows.append(measure(length))
        cells = (f"{ms:,.1f} ms, {megabytes:,.0f} MB" for ms, megabytes in rows[-1].values())
        print(f"| {length:,} | {' | '.join(cells)} |", flush=True)
    figure = Figure((9, 3.4), dpi=90, layout="constrained")
    for place, (panel, unit) in enumerate(zip(figure.subplots(1, 2), ["ms", "MB"], strict=True)):
        for kind in KINDS:
            panel.loglog(LENGTHS, [row[kind][place] for row in rows], "o-", label=kind)
        panel.set(xlabel="positions", ylabel=unit)
        panel.set_xticks(LENGTHS, [f"{length:,}" for length in LENGTHS])
        panel.set_xticks([], minor=True)
    panel.legend(frameon=False)
    figure.savefig(PICTURE)

"""Build the paper's models with the real TPU compiler, without a TPU. Nothing is run.

    python3 -m venv /tmp/tpu && /tmp/tpu/bin/pip install -c constraints.txt "jax[tpu]"
    python -m experiments.tpu_compile.run /tmp/tpu [--slices v4-8 ...] [--configs base ...]

libtpu asks a cloud's metadata server unbidden, so this runs itself in a namespace with no network.
"""

import argparse
import os
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental import topologies
from jax.sharding import Mesh, NamedSharding

import t2t
from t2t import devices, machine
from t2t.blueprint import Blueprint
from t2t.data.batches import layout_of
from t2t.data.plan import Shape
from t2t.data.sides import Side
from t2t.decoding import programs
from t2t.decoding.shapes import Shapes
from t2t.decoding.weights import transposed
from t2t.training import fitting
from t2t.training.program import Program, bytes_needed

SLICES = {  # The topology, and GiB for each device.
    "v3-8": ("v3:2x2", 16),
    "v4-8": ("v4:2x2x1", 32),
    "v5e-8": ("v5e:2x4", 16),
    "v5e-32": ("v5e:4x8", 16),
}
# The bucket of the longest sentences is the emptiest, and so has the most cells.
WIDEST_BUCKET, PACKED = Shape(rows=256, width=255), Shape(rows=100, width=256)


def search(blueprint: Blueprint, beam: int, mesh: Mesh) -> Any:
    """The search of a full batch of 64 tokens, traced."""

    def on_mesh(tree: Any, spec: Any) -> Any:
        like = partial(jax.ShapeDtypeStruct, sharding=NamedSharding(mesh, spec))
        return jax.tree.map(lambda leaf: like(leaf.shape, leaf.dtype), tree)

    job, size, many = programs.Job((blueprint,), mesh, end_id=1, beam=beam), 64, 10_000
    rows = mesh.size * Shapes.of(job, blueprint.shapes, many).rows(size, many)
    weights = jax.eval_shape(transposed, blueprint.shapes)
    mask = np.zeros(blueprint.vocab_size, bool)
    given = on_mesh(programs.Given([weights], mask, mask, np.float32(0.6)), devices.WHOLE)
    side, numbers = Side.of([[]] * rows, size), np.zeros(rows, np.int32)
    sentences = programs.Sentences(side, side, numbers, numbers.astype(np.uint32), numbers)
    state = programs.start.eval_shape(job, given, on_mesh(sentences, devices.ROWS))
    return programs.advance.trace(job, given, on_mesh(state, devices.ROWS), 8)


def row(name: str, settings: str) -> str:
    topology, gibibytes = SLICES[name]
    mesh = devices.mesh_of(topologies.get_topology_desc(topology, "tpu").devices)
    config = t2t.load_config(*settings.split())
    program = Program(config, config.data.vocab_size, mesh)
    dtype = program.blueprint.dtype
    at_once = fitting.largest_micro_batch(config, mesh.size, dtype, gibibytes * 2**30)
    shape = PACKED if config.train.batching == "packed" else WIDEST_BUCKET
    layout = layout_of(shape, mesh.size, at_once)
    program.fused_widths = [PACKED.width]
    traced = program.trace(layout), search(program.blueprint, config.decode.beam, mesh)
    lowered = [each.lower() for each in traced]
    with ThreadPoolExecutor(machine.cores()) as workers:
        step, beam = workers.map(lambda program: bytes_needed(program.compile()) / 2**30, lowered)
    tokens = layout[1] // mesh.size * layout[2]
    estimate = fitting.estimate(config, mesh.size, dtype, tokens) / 2**30
    return (
        f"| `{settings}` | {name} | {mesh.size} x {gibibytes} | {layout[0]} x {tokens:,} "
        f"| {step:.1f} | {estimate:.1f} | {beam:.1f} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("environment", type=Path, help="A virtual environment that holds libtpu.")
    parser.add_argument("--slices", nargs="+", choices=SLICES, default=list(SLICES))
    parser.add_argument(
        "--configs", nargs="+", default=["base", "big"], help="Each with overrides."
    )
    arguments = parser.parse_args()
    if "TPU_SKIP_MDS_QUERY" not in os.environ or len(socket.if_nameindex()) > 1:
        (library,) = arguments.environment.glob("lib/*/site-packages/libtpu/libtpu.so")
        offline = {
            "TPU_SKIP_MDS_QUERY": "1",
            "TPU_LIBRARY_PATH": str(library),
            "JAX_PLATFORMS": "cpu",
        }
        os.execvpe("unshare", ["unshare", "-rn", *sys.orig_argv], os.environ | offline)
    devices.make_mesh()  # For the flags that training would give the compiler.
    jax.config.update("jax_enable_compilation_cache", False)
    print("| config | slice | devices x GiB | micro-batches x tokens | step | estimate | search |")
    print("|---|---|---|---|---|---|---|")
    for settings in arguments.configs:
        for name in arguments.slices:
            print(row(name, settings), flush=True)


if __name__ == "__main__":
    main()

"""Build the paper's models with the real TPU compiler, without a TPU. Nothing is run.

    python3 -m venv /tmp/tpu && /tmp/tpu/bin/pip install -c constraints.txt "jax[tpu]"
    T2T_DATA=... python -m experiments.tpu_compile.run /tmp/tpu [--slices v4-8] [--configs base]

libtpu asks a cloud's metadata server unbidden, so this runs itself in a namespace with no network.
"""

import argparse
import os
import socket
import sys
from pathlib import Path

import jax
from jax.experimental import topologies

import t2t
from experiments import compiling
from t2t.backends import devices
from t2t.sizing import costs
from t2t.tasks.registry import spec_of
from t2t.training.trainer import bytes_needed
from tests.support import traced_search

SLICES = {  # The topology, and GiB for each device.
    "v3-8": ("v3:2x2", 16),
    "v4-8": ("v4:2x2x1", 32),
    "v5e-8": ("v5e:2x4", 16),
    "v5e-32": ("v5e:4x8", 16),
}


def row(name: str, settings: str) -> str:
    """The table's row for one slice and config, at the batch shape that has the most tokens."""
    topology, gibibytes = SLICES[name]
    mesh = devices.mesh_of(topologies.get_topology_desc(topology, "tpu").devices)
    config = t2t.load_config(*settings.split())
    training = compiling.training(config, mesh, gibibytes * 2**30)
    setup, layout = training.setup, max(training.layouts, key=lambda own: own.rows * own.width)
    search = traced_search.search(setup.model_spec, config.decode.beam, mesh).lower().compile()
    compiled = setup.compile(layout, training.kernels)
    step, beam = (bytes_needed(each) / 2**30 for each in (compiled, search))
    tokens = layout.rows // mesh.size * layout.width
    sizes = mesh.size, setup.model_spec.dtype.dtype.itemsize, tokens, config.data.max_length
    estimate = sum(costs.training_memory(spec_of(config), config, *sizes)) / 2**30
    return (
        f"| `{settings}` | {name} | {mesh.size} x {gibibytes} "
        f"| {layout.micro_batches} x {tokens:,} | {step:.1f} | {estimate:.1f} | {beam:.1f} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("environment", type=Path, help="A virtual environment that holds libtpu.")
    parser.add_argument("--slices", nargs="+", choices=SLICES, default=list(SLICES))
    parser.add_argument(
        "--configs", nargs="+", default=["base", "big"], help="Each with overrides."
    )
    arguments = parser.parse_args()
    is_set_up = {"TPU_SKIP_MDS_QUERY", "TPU_LIBRARY_PATH"} <= os.environ.keys()
    if not is_set_up or len(socket.if_nameindex()) > 1:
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

"""`make bench`: training speed beside PyTorch's. Prints the table of docs/results.md.

Both start from the same weights and take the same packed batches of Multi30k, with the same dropout
sites and Adam: on all of a CPU, or on one accelerator. They take turns, so that a busy moment of
the machine hits both alike. PyTorch has no TPU without torch_xla, which cannot share one with JAX.
"""

import argparse
import os
from statistics import median

os.environ.setdefault("XLA_PYTHON_CLIENT_MEM_FRACTION", ".4")  # The rest of a GPU is PyTorch's.

import jax
import numpy as np
import torch
from jax.sharding import Mesh

import t2t
from t2t.backends import CPU, Backend, devices
from t2t.config.spec import ModelSpec
from t2t.data.splits import gather
from t2t.data.store import Prepared, prepare
from t2t.sizing.costs import flops_per_token
from t2t.sizing.parameters import count_parameters
from t2t.tools.verify.pytorch import make_torch_trainers, time_in_turns
from t2t.training import compiling, timing
from t2t.training.input_pipeline import make_data_loader
from t2t.training.trainer import TrainSetup

# A config with its overrides, the steps in a round, and the micro-batches that PyTorch may choose.
SMALL = "experiments/recipes/before.yaml train.optimizer=adam train.batch_tokens=1950"
ON_CPU = [(SMALL, 8, [1, 2, 4]), ("base train.batch_tokens=3125", 1, [1, 4])]
ON_ACCELERATOR = [
    (f"{name} train.fused_attention={fused}", 20, [1, 2, 4, 8, 16])
    for name in ("base", "big")
    for fused in ("true", "false")
]


def compare(
    settings: str, steps: int, cuts: list[int], rounds: int, data: Prepared, mesh: Mesh
) -> str:
    config = t2t.load_config(*settings.split(), "train.batching=packed", "train.weight_decay=0")
    at_once = compiling.micro_batch_tokens(config, mesh)
    batches = make_data_loader(data.source, data.target, config.train, mesh, at_once)
    setup = TrainSetup(config, ModelSpec.of(config), mesh)
    trainer = timing.compile_trainer(setup, batches, range(1))
    batches, model_spec = trainer.batches, setup.model_spec
    trainers = [timing.stepper(trainer), *make_torch_trainers(setup, batches, cuts)]
    products = []

    def time_products() -> None:
        products.append(devices.matmul_flops(mesh, model_spec.dtype, seconds=2))

    speeds = time_in_turns(trainers, batches, steps, rounds, before_each=time_products)
    mine, peer = speeds[0], "not run | "
    if best := max(speeds[1:], key=median, default=None):
        ratios = np.divide(mine, best)
        spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
        peer = f"{median(best):,.0f} | **{median(ratios):.2f}** ({spread})"
    ceiling = median(products) / (6 * count_parameters(model_spec))  # Forward 2, backward 4.
    lengths = data.source.lengths(), data.target.lengths()
    flops = median(mine) * flops_per_token(ModelSpec(config.model, model_spec.vocab_size), *lengths)
    peak = (
        median(products) if Backend.of(mesh) == CPU else devices.peak_flops(mesh, model_spec.dtype)
    )
    return (
        f"| `{settings}` | {median(mine):,.0f} | {peer} "
        f"| {ceiling:,.0f} ({median(products) / 1e9:,.0f} GFLOP/s) "
        f"| {median(mine) / ceiling:.0%} | {flops / peak:.0%} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument(
        "--whole", action="store_true", help="On a CPU: base's whole, slow updates."
    )
    arguments = parser.parse_args()
    mesh = devices.make_mesh()
    on_cpu = [("base", 1, [32])] if arguments.whole else ON_CPU
    is_cpu = Backend.of(mesh) == CPU
    mesh, cases = (mesh, on_cpu) if is_cpu else (devices.make_mesh(1), ON_ACCELERATOR)
    multi30k = t2t.load_config("multi30k").data
    data = prepare(multi30k, gather(multi30k))
    print(
        f"{devices.describe(mesh)}, JAX {jax.__version__}, PyTorch {torch.__version__}; tokens/s\n"
    )
    print("| config | t2t | PyTorch | ratio (range) | ceiling | t2t's share of it | MFU |")
    print("|---|---|---|---|---|---|---|")
    for case in cases:
        print(compare(*case, arguments.rounds, data, mesh), flush=True)
        torch.compiler.reset()


if __name__ == "__main__":
    main()

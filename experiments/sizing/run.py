"""`t2t size`'s operations and memory beside XLA's own counts, for one step on one CPU device.

Steps are compiled and not run. XLA counts a loop's body once, so each is a single micro-batch.
"""

import numpy as np

from t2t.backends import devices
from t2t.data.batches import Layout
from t2t.sizing import costs
from t2t.tools.size import config_and_spec
from t2t.training.trainer import TrainSetup, bytes_needed

ROWS, WIDTH = 64, 32
CASES = [
    "experiments/recipes/before.yaml train.optimizer=adam",
    "glove-base train.optimizer=adam",
    "base",
    "base train.rematerialise=true",
    "base train.precision=bf16",
    "base model.kv_heads=1 model.share_layers=true",
    "base adapt.method=lora",
    "big",
    "sst2-adapters",
]


def row(case: str) -> str:
    name, *overrides = case.split()
    config, model_spec = config_and_spec(name, overrides)
    setup = TrainSetup(config, model_spec, devices.make_mesh(1))
    targets = WIDTH // 8 if model_spec.output_layer.head_size else WIDTH
    compiled = setup.trace(Layout(1, ROWS, WIDTH, targets)).lower().compile()
    lengths = np.array([WIDTH]), np.array([targets])
    counted = ROWS * targets * costs.flops_per_token(model_spec, *lengths)
    size = np.dtype(setup.model_spec.dtype).itemsize
    estimate = sum(costs.training_memory(model_spec, config, 1, size, ROWS * WIDTH, WIDTH))
    pairs = (counted, compiled.cost_analysis()["flops"]), (estimate, bytes_needed(compiled))
    cells = (f"{own / 1e9:,.2f} | {xla / 1e9:,.2f} | {own / xla - 1:+.1%}" for own, xla in pairs)
    return f"| `{case}` | {' | '.join(cells)} |"


if __name__ == "__main__":
    print("| config | GFLOP | XLA's | off by | GB | XLA's | off by |\n" + "|---" * 7 + "|")
    for case in CASES:
        print(row(case), flush=True)

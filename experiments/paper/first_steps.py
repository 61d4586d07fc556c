"""Every row of the paper's tables at full size: its parameters, and one update on random tokens.

python -m experiments.paper.first_steps
"""

import math
from pathlib import Path

import numpy as np

from t2t.backends import devices, sharding
from t2t.config import Config
from t2t.config.spec import ModelSpec
from t2t.data.sides import Ragged
from t2t.sizing.parameters import count_parameters
from t2t.tools import sweep_plan
from t2t.training.input_pipeline import device_batches, make_data_loader
from t2t.training.timing import compile_trainer
from t2t.training.trainer import TrainSetup

_PAPERS_VOCABULARY = 40_960  # With this, the paper's counts come out.


def first_step(config: Config) -> tuple[float, float]:
    """The loss for each token of two pairs, and the largest change of a weight."""
    mesh, size = devices.make_mesh(1), config.data.vocab_size
    source, target = map(Ragged.of, np.random.default_rng(0).integers(3, size, (2, 2, 12)).tolist())
    setup = TrainSetup(config, ModelSpec.of(config, size), mesh)
    batches = make_data_loader(source, target, config.train, mesh, 256)
    trainer = compile_trainer(setup, batches, range(1))
    before = setup.first_state()
    (batch,) = device_batches(trainer.batches, range(1), mesh)
    watched = before.parameters["encoder.0.self_attention.query.weight"].copy()
    after, results = trainer.update(setup.place(before), batch, 1)
    after = setup.unstacked(sharding.to_host(after))
    change = abs(after.parameters["encoder.0.self_attention.query.weight"] - watched).max()
    return float(results["loss"] / results["tokens"]), float(change)


def main() -> None:
    print("table | row | parameters | with 40,960 subwords | published | loss | largest change")
    for table in "table2", "table3":
        for row in sweep_plan.read_sweep(
            Path(__file__).with_name(f"{table}.yaml"), Path("runs")
        ).rows:
            for job in row.jobs:
                sizes = job.config.data.vocab_size, _PAPERS_VOCABULARY
                counts = (f"{count_parameters(ModelSpec(job.config.model, n)):,}" for n in sizes)
                loss, change = first_step(job.config)
                published = row.published.parameters
                cells = *counts, f"{published / 1e6:g}M" if published else "", f"{loss:.2f}"
                print(table, row.name, *cells, f"{change:.1e}", sep=" | ", flush=True)
                if not (math.isfinite(loss) and change > 0):
                    raise SystemExit(f"{row.name} took no step.")


if __name__ == "__main__":
    main()

"""Log a run's settings and metrics to Weights & Biases, which `pip install wandb` provides.

    python examples/track_wandb.py demo [train.steps=500 ...]

With WANDB_MODE=offline nothing leaves the machine, until `wandb sync` sends it.
"""

import sys

import wandb

import t2t

config = t2t.load_config(*sys.argv[1:])
with wandb.init(project="t2t", name=config.name, config=config.model_dump(mode="json")) as run:
    t2t.train(config, callbacks=[lambda step, metrics: run.log(metrics, step=step)])

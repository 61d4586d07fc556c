"""Log a run's settings and metrics to MLflow, which `pip install mlflow` provides.

    python examples/track_mlflow.py demo [train.steps=500 ...]

MLFLOW_TRACKING_URI chooses the store. Without it, MLflow keeps one in the working directory.
"""

import sys

import mlflow

import t2t

config = t2t.load_config(*sys.argv[1:])
mlflow.set_experiment("t2t")
with mlflow.start_run(run_name=config.name):
    for section in "data", "model", "train":
        mlflow.log_params({f"{section}.{key}": value for key, value in getattr(config, section)})
    t2t.train(config, callbacks=[lambda step, metrics: mlflow.log_metrics(metrics, step=step)])

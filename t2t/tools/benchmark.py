"""`t2t size --measure`: timing training and decoding on this machine, with random weights."""

import time
from dataclasses import replace
from statistics import median
from typing import Any

import jax
import numpy as np

from t2t.backends import devices, sharding
from t2t.decoding.engine import Engine, SearchOptions
from t2t.model.weights import init_parameters, lay_out_for_decoding
from t2t.sizing.estimate import Scenario
from t2t.training import compiling, timing
from t2t.training.trainer import Trainer

_SECONDS, _SENTENCES = 5, 7


def measure(plan: Scenario) -> tuple[Scenario, dict[str, Any]]:
    """Time a scenario on synthetic sentences.

    Returns it with these devices, and the measurements.
    """
    config = plan.config
    mesh = devices.make_mesh(min(config.train.devices or 0, devices.make_mesh().size) or None)
    plan = replace(plan, device=devices.specification(mesh), devices=mesh.size)
    micro_batch_tokens = compiling.micro_batch_tokens(config, mesh)
    trainer = Trainer(config, plan.model_spec, mesh)
    speed = timing.usual_speed(trainer, micro_batch_tokens, plan.length, _SECONDS)
    return plan, {
        "devices": devices.describe(mesh),
        "training_tokens_per_second": speed,
        "training_seconds": plan.tokens / speed,
        "training_bytes": trainer.bytes_needed,
        "latency_seconds": _latency(plan, trainer),
    }


def _latency(plan: Scenario, trainer: Trainer) -> float:
    model_spec, mesh = trainer.model_spec, trainer.mesh
    parameters = jax.device_get(init_parameters(model_spec, 0))
    weights = sharding.to_devices_read_only(
        lay_out_for_decoding(parameters, model_spec.dtype), mesh
    )
    engine = Engine((model_spec,), [weights], mesh, end_id=0, unusable_ids=[], blank_ids=[0])
    tokens = np.random.default_rng(0).integers(1, model_spec.vocab_size, plan.length)
    source = model_spec.input_layer.synthetic(tokens)
    options = SearchOptions(plan.config.decode.model_copy(update={"extra_length": 0}))

    def once() -> float:
        started = time.perf_counter()
        if model_spec.output_layer.head_size:
            engine.classify([source])
        else:
            # The prefix keeps it from stopping early.
            engine.search([source], options, [tokens[1:].tolist()])
        return time.perf_counter() - started

    once()
    return median(once() for _ in range(_SENTENCES))

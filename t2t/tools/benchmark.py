"""Times training and decoding on this machine with random weights, for `t2t size --measure`."""

import time
from dataclasses import replace
from statistics import median
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from t2t.backends import devices, sharding
from t2t.config.spec import ModelSpec
from t2t.decoding.engine import Engine, SearchOptions
from t2t.model.weights import init_parameters, lay_out_for_decoding
from t2t.sizing.estimate import Scenario
from t2t.training import compiling, timing
from t2t.training.trainer import TrainSetup

_TRAINING_SECONDS, _TIMED_SENTENCES = 5, 7


def measure(plan: Scenario) -> tuple[Scenario, dict[str, Any]]:
    """Time the training and decoding of the model that `plan` describes, on synthetic sentences.

    Returns a copy of `plan` that has this machine's devices, and a dictionary of the measurements.
    """
    config = plan.config
    mesh = devices.make_mesh(min(config.train.devices or 0, devices.make_mesh().size) or None)
    plan = replace(plan, device=devices.specification(mesh), devices=mesh.size)
    micro_batch_tokens = compiling.micro_batch_tokens(config, mesh)
    setup = TrainSetup(config, plan.model_spec, mesh)
    timed = timing.usual_speed(setup, micro_batch_tokens, plan.length, _TRAINING_SECONDS)
    speed = timed.tokens_per_second
    return plan, {
        "devices": devices.describe(mesh),
        "training_tokens_per_second": speed,
        "training_seconds": plan.tokens / speed,
        "training_bytes": timed.trainer.bytes_needed,
        "latency_seconds": _measure_latency(plan, setup),
    }


def random_engine(model_spec: ModelSpec, mesh: Mesh) -> Engine:
    """Build a decoding engine with random weights, whose end-of-sentence token has the id 0."""
    parameters = jax.device_get(init_parameters(model_spec, 0))
    weights = lay_out_for_decoding(parameters, model_spec.dtype)
    placed = sharding.to_devices_read_only(weights, mesh)
    return Engine((model_spec,), [placed], mesh, end_id=0, unusable_ids=[], blank_ids=[0])


def _measure_latency(plan: Scenario, setup: TrainSetup) -> float:
    """Measure the median seconds to translate or classify one synthetic sentence."""
    model_spec = setup.model_spec
    engine = random_engine(model_spec, setup.mesh)
    tokens = np.random.default_rng(0).integers(1, model_spec.vocab_size, plan.length)
    source = model_spec.input_layer.synthetic(tokens)
    options = SearchOptions(plan.config.decode.model_copy(update={"extra_length": 0}))

    def time_one_sentence() -> float:
        started = time.perf_counter()
        if model_spec.output_layer.head_size:
            engine.classify([source])
        else:
            # The forced prefix keeps the search from stopping early.
            engine.search([source], options, [tokens[1:].tolist()])
        return time.perf_counter() - started

    time_one_sentence()
    return median(time_one_sentence() for _ in range(_TIMED_SENTENCES))

"""`t2t.size`. It loads JAX only to measure."""

from dataclasses import replace
from typing import Any

from t2t.config.loading import ConfigLike, Override
from t2t.errors import UserError
from t2t.sizing import hardware
from t2t.sizing.estimate import Scenario, cost, facts
from t2t.tools import budget
from t2t.tools.named_models import config_and_spec


def size(
    model: ConfigLike = "base",
    *overrides: Override,
    device: str | None = None,
    devices: int | None = None,
    length: int = 30,
    tasks: int = 10,
    explain: bool = False,
    measure: bool = False,
    memory: float | None = None,
    decoding_memory: float | None = None,
    latency: float | None = None,
    hours: float | None = None,
    pairs: int | None = None,
) -> dict[str, Any]:
    """Estimate a run's time, device-hours and memory, and count its parameters and operations.

    Any of the last five arguments asks for the largest shape that is within them.

    Args:
        model: A config, a run folder, a model folder or a Hugging Face name.
        *overrides: Settings such as "model.d_ff=4096".
        device: The kind of device to estimate for, such as "a100", "tpu-v4" or "cpu".
            Without it, "costs" compares the common ones, and all else is for an H100.
        devices: The number of devices. Without it, "costs" has one and eight.
        length: The number of tokens in a sentence.
        tasks: The number of tasks for which adapters are compared with whole models.
        explain: Add an "explanation" of how each count is derived.
        measure: Also time the model on this machine.
        memory: The gigabytes of each device in training.
        decoding_memory: The gigabytes for decoding.
        latency: The milliseconds to translate one sentence.
        hours: The time for training.
        pairs: The number of sentence pairs in the corpus.

    Returns:
        The figures that `t2t size --json` prints.

    Example:
        >>> t2t.size("big", devices=8)["parameters"]
    """
    limits = memory, decoding_memory, latency, hours, pairs
    if not all(limit is None or limit > 0 for limit in limits):
        raise UserError("Nothing fits a budget that is not above 0.")
    if min(length, tasks) < 2 or (devices is not None and devices < 1):
        raise UserError("length and tasks must be at least 2, and devices at least 1.")
    config, model_spec = config_and_spec(model, overrides)
    name = model if isinstance(model, str) else config.name
    count = devices or config.train.devices or 1
    plan = Scenario(name, config, model_spec, hardware.named(device or "h100"), count, length)
    more: dict[str, Any] = {}
    if any(limits):
        plan, keys, why = budget.largest(plan, budget.Budget(*limits))
        more["suggested"] = {"settings": keys, "limit": why}
    if measure:
        from t2t.tools import benchmark

        plan, more["measured"] = benchmark.measure(plan)
    if explain:
        from t2t.sizing import explanation

        more["explanation"] = explanation.explain(plan, tasks)
    is_fixed = measure or any(limits)
    kinds = [plan.device] if device or is_fixed else list(map(hardware.named, hardware.COMMON))
    counts = [plan.devices] if devices or config.train.devices or is_fixed else [1, 8]
    costs = [cost(replace(plan, device=kind, devices=n)) for kind in kinds for n in counts]
    return facts(plan, tasks) | {"costs": costs} | more

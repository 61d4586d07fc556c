"""`t2t size --fit`: the largest model that suits a budget and the size of a corpus."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from t2t.config import Config, validate
from t2t.errors import UserError
from t2t.sizing.estimate import Scenario
from t2t.sizing.parameters import count_parameters
from t2t.tools import autoconfig_rules

# Layers a side, d_model, d_ff and heads. Each has about twice the weights of the one before.
_SHAPES = [
    (1, 64, 128, 4),
    (2, 64, 128, 4),
    (2, 96, 192, 4),
    (3, 128, 256, 4),
    (3, 192, 512, 4),
    (3, 256, 1024, 4),
    (6, 256, 1024, 4),
    (6, 384, 1536, 6),
    (6, 512, 2048, 8),
    (6, 768, 3072, 12),
    (6, 1024, 4096, 16),
    (12, 1024, 4096, 16),
    (12, 1536, 6144, 24),
    (12, 2048, 8192, 32),
]
_AT_ONCE = 1024  # Gradients can be accumulated, but over fewer tokens a device would stand idle.


@dataclass(frozen=True)
class Budget:
    memory: float | None = None
    """Gigabytes on each device, in training."""
    decoding_memory: float | None = None
    latency: float | None = None
    """Milliseconds to translate one sentence."""
    hours: float | None = None
    pairs: int | None = None

    def excesses(self, plan: Scenario) -> Iterator[str]:
        training = sum(plan.training_memory(plan.precision, plan.at_once)) / 1e9
        decoding = sum(plan.decoding_memory(plan.precision)) / 1e9
        needs = [
            (training, self.memory or plan.device.gigabytes, "GB to train"),
            (decoding, self.decoding_memory, "GB to decode"),
            (1000 * plan.latency(plan.precision), self.latency, "ms for a sentence"),
            (plan.total_seconds / 3600, self.hours, "hours to train"),
        ]
        for need, limit, unit in needs:
            if limit and need > limit:
                yield f"needs {need:.3g} {unit}, and the budget is {limit:g}"


def largest(like: Scenario, budget: Budget) -> tuple[Scenario, dict[str, int], str]:
    """The largest variation of `like` that is within the budget.

    Returns it with its settings, and the reason why the next size is too large.
    """
    fed = autoconfig_rules.largest_shape_for_pairs(budget.pairs) if budget.pairs else _SHAPES[-1]
    suggestion = None
    for shape in _SHAPES:
        plan, keys = _vary(like, shape, budget.pairs)
        excesses = list(budget.excesses(plan))
        if math.prod(shape[:3]) > math.prod(fed[:3]):
            excesses.append(f"is more than {budget.pairs:,} pairs can feed")
        if excesses:
            size = f"{count_parameters(plan.model_spec):,} parameters"
            if not suggestion:
                raise UserError(f"Nothing fits. The smallest shape, of {size}, {excesses[0]}.")
            return *suggestion, f"The next larger, of {size}, {excesses[0]}."
        suggestion = plan, keys
    return plan, keys, "No larger shape is considered."


def _vary(
    like: Scenario, shape: tuple[int, ...], pairs: int | None
) -> tuple[Scenario, dict[str, int]]:
    layers, d_model, d_ff, heads = shape
    keys = {"model.encoder_layers": layers, "model.decoder_layers": layers}
    keys |= {"model.d_model": d_model, "model.d_ff": d_ff, "model.heads": heads}
    if pairs:
        tokens = autoconfig_rules.useful_tokens(pairs, like.length, is_tuning=False)
        batch = min(like.config.train.batch_tokens, autoconfig_rules.batch_tokens(tokens, math.inf))
        keys |= {"data.vocab_size": autoconfig_rules.vocab_size(pairs, alphabet=0, d_model=d_model)}
        keys |= {"train.batch_tokens": batch, "train.steps": round(tokens / batch)}
    settings = like.config.model_dump()
    if pairs:  # The corpus is the user's own, and not the one that `like` names.
        settings["data"]["train"] = "corpus"
    for key, value in (keys | {"train.micro_batch_tokens": _AT_ONCE}).items():
        section, name = key.split(".")
        settings[section][name] = value
    config = validate(Config, settings, "a suggested shape")
    vocabulary = keys.get("data.vocab_size", like.model_spec.vocab_size)
    model_spec = replace(like.model_spec, config=config.model, vocab_size=vocabulary)
    return replace(like, name="the suggested shape", config=config, model_spec=model_spec), keys

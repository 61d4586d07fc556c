"""Loss, perplexity, the task's score and a few samples, on text that training does not see."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import numpy as np

from t2t import devices
from t2t.console import notice
from t2t.data.encoding import encode_pairs
from t2t.data.sides import Batch
from t2t.data.text import Pair
from t2t.description import Description
from t2t.errors import UserError
from t2t.evaluation import evaluate
from t2t.parameters import Parameters
from t2t.predictor import Predictor
from t2t.training import best
from t2t.training.feed import feed, make_batches
from t2t.training.loss import likelihood
from t2t.training.metrics import perplexity
from t2t.training.program import Program
from t2t.training.step import accumulate

_MOST_TOKENS = 4096  # Of a micro-batch. It shares the memory with the state of training.


class Validation:
    def __init__(
        self, program: Program, description: Description, pairs: Sequence[Pair], at_once: int
    ) -> None:
        config, blueprint, mesh = program.config, program.blueprint, program.mesh
        self._predictor = partial(
            Predictor, description, steps=[], mesh=mesh, precision=config.train.precision
        )
        self._program = program
        self._pairs, self._mesh, self._dtype = pairs, mesh, blueprint.dtype

        # The score counts every line. The loss counts those of a length that training would keep.
        sides = encode_pairs(pairs, description.task.tokenizer, config.data.languages)
        is_fitting = np.maximum(*(side.lengths() for side in sides)) <= config.data.max_length
        if not is_fitting.any():
            raise UserError("Every pair of data.valid is longer than data.max_length. Raise that.")
        source, target = (side.take(np.flatnonzero(is_fitting)) for side in sides)
        packed = config.train.model_copy(update={"batching": "packed"})
        at_once = min(at_once, _MOST_TOKENS)
        self._batches = make_batches(source, target, packed, mesh, at_once, config.data.is_parallel)

        def losses(parameters: Parameters, batch: Batch) -> Any:
            model, smoothing = blueprint.build(parameters), config.train.label_smoothing
            without_dropout = partial(likelihood, model, key=None, smoothing=smoothing)
            own = accumulate(lambda part, _: without_dropout(part), batch, jax.random.key(0))
            return jax.lax.psum(own, devices.DATA_AXIS)

        specs = devices.WHOLE, devices.MICRO_BATCH_ROWS
        self._losses = jax.jit(devices.on_each(losses, mesh, specs, devices.WHOLE))

    def __call__(self, step: int, parameters: Parameters) -> dict[str, float]:
        parameters = parameters | self._program.fixed.frozen
        loss, nll = self._mean_losses(parameters)
        result = evaluate(self._predictor(parameters), self._pairs)
        notice(
            f"Validation at step {step:,}: loss {loss:.3f}, perplexity {perplexity(nll):,.2f}, "
            f"{result.task.metric} {result.score:.2f} on {result.scores.lines:,} lines\n"
            f"{result.samples()}"
        )
        if result.task.has_collapsed(result.sources, result.outputs):
            notice(
                "Warning: nearly all sentences get the same translation. That is normal in the "
                "first steps. If it lasts, lower train.lr_scale or raise train.warmup_steps."
            )
        return {
            "valid_loss": loss,
            "valid_perplexity": perplexity(nll),
            best.key_of(type(result.task)): result.score,
        }

    def _mean_losses(self, parameters: Parameters) -> tuple[float, float]:
        totals = np.zeros(3)
        for batch in feed(self._batches, range(self._batches.plan.updates_per_epoch), self._mesh):
            with devices.matmul_precision(self._dtype):
                sums, count = jax.device_get(self._losses(parameters, batch))
            totals += [sums["loss"], sums["nll"], count]
        return totals[0] / totals[2], totals[1] / totals[2]

"""Loss, perplexity, BLEU and a few samples, on text that training does not see."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import PRNGKeyArray

from t2t import devices
from t2t.blueprint import Blueprint, Parameters
from t2t.config import Config
from t2t.console import notice
from t2t.data.sides import Batch, Ragged
from t2t.data.text import Pair
from t2t.description import Description
from t2t.errors import UserError
from t2t.evaluation import evaluate
from t2t.predictor import Predictor
from t2t.training.feed import make_batches
from t2t.training.loss import likelihood
from t2t.training.metrics import perplexity
from t2t.training.step import total


class Validation:
    def __init__(
        self,
        config: Config,
        description: Description,
        blueprint: Blueprint,
        pairs: Sequence[Pair],
        mesh: Mesh,
    ) -> None:
        self._predictor = partial(
            Predictor, description, steps=[], mesh=mesh, precision=config.train.precision
        )
        self._pairs, self._mesh, self._dtype = pairs, mesh, blueprint.dtype

        # BLEU counts every line. The loss counts those of a length that training would keep.
        sides = map(description.task.tokenizer.encode, zip(*pairs, strict=True))
        fitting = [
            p for p in zip(*sides, strict=True) if max(map(len, p)) <= config.data.max_length
        ]
        if not fitting:
            raise UserError("Every pair of data.valid is longer than data.max_length. Raise that.")
        source, target = map(Ragged.of, zip(*fitting, strict=True))
        self._batches = make_batches(source, target, config, mesh, packed=True)

        def losses(parameters: Parameters, batch: Batch, key: PRNGKeyArray) -> Any:
            model = blueprint.build(parameters)
            return likelihood(model, batch, key=None, smoothing=config.train.label_smoothing)

        self._losses = jax.jit(partial(total, losses, mesh))

    def __call__(self, step: int, parameters: Parameters) -> dict[str, float]:
        loss, nll = self._mean_losses(parameters)
        result = evaluate(self._predictor(parameters), self._pairs)
        notice(
            f"Validation at step {step:,}: loss {loss:.3f}, perplexity {perplexity(nll):,.2f}, "
            f"BLEU {result.scores.bleu:.2f} on {result.scores.lines:,} lines\n{result.samples()}"
        )
        if result.has_collapsed:
            notice(
                "Warning: nearly all sentences get the same translation. That is normal in the "
                "first steps. If it lasts, lower train.lr_scale or raise train.warmup_steps."
            )
        return {
            "valid_loss": loss,
            "valid_perplexity": perplexity(nll),
            "valid_bleu": result.scores.bleu,
        }

    def _mean_losses(self, parameters: Parameters) -> tuple[float, float]:
        totals = np.zeros(3)
        for number in range(self._batches.plan.updates_per_epoch):
            batch = devices.place(self._batches[number], self._mesh, devices.MICRO_BATCH_ROWS)
            with devices.matmul_precision(self._dtype):
                sums, count = self._losses(parameters, batch, jax.random.key(0))
            totals += [sums["loss"], sums["nll"], count]
        return totals[0] / totals[2], totals[1] / totals[2]

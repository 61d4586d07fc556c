"""Loss, perplexity, the task's score and a few samples, on text that training does not see.

`train.choose_alpha`: choosing the length penalty that suits a finished model.

How much of its corpus a run covers, for the messages that must take that into account.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from statistics import fmean
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from t2t.backends import devices, sharding, watchdog
from t2t.config import ScoredSet
from t2t.data.batches import DataLoader
from t2t.data.store import encode_pairs
from t2t.data.text import Pair
from t2t.errors import UserError
from t2t.evaluation.scoring import samples, score_text, validation_scores
from t2t.inference.predictor import Predictor
from t2t.model.weights import build_model
from t2t.parameters import Parameters
from t2t.runs.model_folder import ModelMetadata
from t2t.runs.training_log import perplexity, perplexity_text
from t2t.runtime.console import muted, notice, warn
from t2t.training.input_pipeline import JoinedBatch, device_batches, make_data_loader
from t2t.training.loss import cross_entropy_loss
from t2t.training.parallel import Stacks, accumulate
from t2t.training.trainer import Trainer

_MOST_TOKENS = 4096  # The most tokens of a micro-batch, which shares memory with the train state.


class _Set(NamedTuple):
    scored: ScoredSet
    sources: list[str]
    references: list[str]
    batches: DataLoader


class Validation:
    """Validates on each set, in each of its directions.

    The metrics `valid_*` are those of the first set, as means over its directions. With several
    sets or directions, each also has its own, such as `valid/en-de/bleu`.
    """

    def __init__(
        self,
        trainer: Trainer,
        metadata: ModelMetadata,
        sets: Sequence[tuple[ScoredSet, Sequence[Pair]]],
        micro_batch_tokens: int,
        updates_per_epoch: int | None = None,
    ) -> None:
        self._too_short = too_short(trainer.config.train.steps, updates_per_epoch)
        self._trainer, self._metadata = trainer, metadata
        self._micro_batch_tokens = min(micro_batch_tokens, _MOST_TOKENS)
        self._sets = [self._set_of(*each) for each in sets]
        self._sums, self._options = loss_sums(trainer), trainer.compiler_options
        self._unstack = jax.jit(trainer.stacking.unstack)

    def __call__(self, step: int, stacks: Stacks) -> dict[str, float]:
        """Compute the validation losses and the task's score, and print them with a few samples."""
        predictor = self._predictor(stacks, self._metadata)
        return self._named([self._validate(step, stacks, predictor, each) for each in self._sets])

    def report_losses(self, step: int, stacks: Stacks) -> dict[str, float]:
        """Compute and print the validation losses alone, which needs no search."""
        metrics = self._named([self._losses(stacks, each.batches) for each in self._sets])
        notice(
            f"Validation at step {step:,}: loss {metrics['valid_loss']:.3f}, perplexity "
            f"{perplexity_text(metrics['valid_perplexity'])}"
        )
        return metrics

    def warm_up(self, parameters: Parameters) -> None:
        """Compile what validation needs now, while the step compiles too, and not in a pause.

        An untrained model never ends a sentence, so outputs are cut at their sources' length. The
        search then meets the shapes that it will meet later.
        """
        stacks, metadata = self._trainer.place_parameters(parameters), self._metadata
        for each in self._sets:
            self._losses(stacks, each.batches)
        decode = metadata.decode.model_copy(update={"extra_length": 0})
        predictor = self._predictor(stacks, replace(metadata, decode=decode))
        with muted(True):
            for scored, sources, *_ in self._sets:
                predictor.with_languages(*scored.languages).predict(sources, split=False, raw=True)

    def _set_of(self, scored: ScoredSet, pairs: Sequence[Pair]) -> _Set:
        """The score counts every line. The loss counts those of a length that training keeps."""
        config, mesh = self._trainer.config, self._trainer.mesh
        sides = encode_pairs(pairs, self._metadata.task.tokenizer, scored.languages)
        is_fitting = np.maximum(*(side.lengths() for side in sides)) <= config.data.max_length
        if not is_fitting.any():
            raise UserError(
                f"Every pair of data.{scored.key} is longer than data.max_length. Raise that."
            )
        source, target = (side.take(np.flatnonzero(is_fitting)) for side in sides)
        # Packing needs only one shape to be compiled, but a plug-in may not allow it.
        batching = config.train.batching if self._metadata.plugin else "packed"
        train = config.train.model_copy(update={"batching": batching})
        batches = make_data_loader(
            source, target, train, mesh, self._micro_batch_tokens, config.data.sides_are_alike
        )
        return _Set(scored, [pair[0] for pair in pairs], [pair[1] for pair in pairs], batches)

    def _validate(
        self, step: int, stacks: Stacks, predictor: Predictor, valid: _Set
    ) -> dict[str, float]:
        scored, sources, references, batches = valid
        figures, predictor = (
            self._losses(stacks, batches),
            predictor.with_languages(*scored.languages),
        )
        task, decode = predictor.metadata.task, predictor.metadata.decode
        outputs = predictor.predict(sources, split=False, raw=True)
        figures |= validation_scores(task, outputs, references, decode.tokenize)
        score = score_text(task.metric, figures[task.metric.lower()], figures.get("length_ratio"))
        if metric := self._trainer.plugged.get("metric"):
            figures["metric"] = float(metric(list(outputs), list(references)))
        plugged = f", the plug-in's metric {figures['metric']:.4g}," if metric else ""
        notice(
            f"Validation{scored.label and f' of {scored.label}'} at step {step:,}: loss "
            f"{figures['loss']:.3f}, perplexity {perplexity_text(figures['perplexity'])}, "
            f"{score}{plugged} on {len(outputs):,} lines\n"
            + samples(task, sources, outputs, references)
        )
        if task.has_collapsed(sources, outputs):
            advice = (
                self._too_short or "If it lasts, lower train.lr_scale or raise train.warmup_steps."
            )
            warn(
                "nearly all sentences get the same translation. That is normal in the first "
                f"steps. {advice}"
            )
        return figures

    def _losses(self, stacks: Stacks, batches: DataLoader) -> dict[str, float]:
        trainer, totals = self._trainer, np.zeros(3)
        if self._options != trainer.compiler_options:  # The train step did not compile with them.
            self._sums, self._options = loss_sums(trainer), trainer.compiler_options
        for batch in device_batches(batches, range(batches.plan.updates_per_epoch), trainer.mesh):
            with devices.matmul_precision(trainer.model_spec.dtype):
                by_device = self._sums(stacks, trainer.frozen.model, batch)
            totals += sharding.to_host(by_device).sum(axis=0)
        loss, nll = (totals[:2] / totals[2]).tolist()
        return {"loss": loss, "nll": nll, "perplexity": perplexity(nll)}

    def _named(self, figures: list[dict[str, float]]) -> dict[str, float]:
        """The metrics to log, from each set's figures."""
        by_set = list(zip((each.scored for each in self._sets), figures, strict=True))
        first_name = self._sets[0].scored.name
        directions = [of_set for scored, of_set in by_set if scored.name == first_name]
        means = {f"valid_{name}": fmean(each[name] for each in directions) for name in figures[0]}
        return means | {
            f"valid/{scored.label}/{name}": value
            for scored, of_set in by_set
            for name, value in of_set.items()
            if scored.label
        }

    def _predictor(self, stacks: Stacks, metadata: ModelMetadata) -> Predictor:
        trainer = self._trainer
        parameters = watchdog.block_until_ready(self._unstack(stacks)) | trainer.frozen.model
        return Predictor(metadata, parameters, [], trainer.mesh, trainer.config.train.precision)


def loss_sums(trainer: Trainer) -> jax.stages.Wrapped:
    """The compiled `sums(stacks, frozen, batch)`, without dropout.

    It gives a row for each device: the smoothed loss, the plain loss, and the number of tokens.
    """

    def sums(stacks: Stacks, frozen: Parameters, batch: JoinedBatch) -> PyTree:
        model = build_model(trainer.model_spec, trainer.stacking.unstack(stacks) | frozen)
        smoothing, token_loss = trainer.config.train.label_smoothing, trainer.token_loss
        without_dropout = partial(
            cross_entropy_loss, model, key=None, smoothing=smoothing, token_loss=token_loss
        )
        losses, count = accumulate(lambda part, _: without_dropout(part), batch, jax.random.key(0))
        return jnp.array([[losses["loss"], losses["nll"], count]])

    specs = sharding.REPLICATED, sharding.REPLICATED, sharding.MICRO_BATCH_SHARDED
    on_all = sharding.shard_map(sums, trainer.mesh, specs, sharding.BATCH_SHARDED)
    return jax.jit(on_all, compiler_options=trainer.compiler_options)


# Above 1.4, the penalty rewards repeating a phrase up to the limit. See docs/recipes.md.
_ALPHAS = 0.0, 0.6, 1.0, 1.2, 1.4


def choose_alpha(model: Predictor, sets: Sequence[tuple[ScoredSet, Sequence[Pair]]]) -> float:
    """The alpha with the best score on the first validation set, as a mean over its directions.

    A higher alpha gives longer outputs. So if the model's own gives outputs that are too long,
    lower ones are tried until the outputs are too short, and the other way round. The alpha that
    was tried first wins a tie.
    """
    directions = [(scored, pairs) for scored, pairs in sets if scored.name == sets[0][0].name]
    task, own = model.metadata.task, model.metadata.decode.alpha
    metric = task.metric.lower()
    scores = {own: _scores(model, directions, own)}
    ratio = scores[own].get("length_ratio")
    for alpha in sorted(set(_ALPHAS) - {own}, key=lambda alpha: abs(alpha - own)):
        if ratio is None or (alpha < own) == (ratio > 1):
            scores[alpha] = _scores(model, directions, alpha)
            if ratio is not None and (scores[alpha]["length_ratio"] > 1) != (ratio > 1):
                break
    chosen = (min if task.lower_is_better else max)(scores, key=lambda alpha: scores[alpha][metric])
    lines = sum(len(pairs) for _, pairs in directions)
    table = (
        f"  alpha {alpha}: {score_text(task.metric, each[metric], each.get('length_ratio'))}"
        for alpha, each in sorted(scores.items())
    )
    notice("\n".join([f"Chose decode.alpha={chosen} on {lines:,} validation lines:", *table]))
    return chosen


def _scores(
    model: Predictor, directions: Sequence[tuple[ScoredSet, Sequence[Pair]]], alpha: float
) -> dict[str, float]:
    decode, by_direction = model.metadata.decode.model_copy(update={"alpha": alpha}), []
    for scored, pairs in directions:
        turned = model.with_languages(*scored.languages)
        turned.metadata = replace(turned.metadata, decode=decode)
        sources, references = zip(*pairs, strict=True)
        outputs = turned.predict(sources, split=False, raw=True)
        task = turned.metadata.task
        by_direction.append(validation_scores(task, outputs, references, decode.tokenize))
    return {name: fmean(each[name] for each in by_direction) for name in by_direction[0]}


_ENOUGH_STEPS = 1000  # After so many steps, a failure is more likely the learning rate's fault.


def epochs_text(epochs: float) -> str:
    if epochs >= 0.995:
        return f"{epochs:,.1f} epochs"
    return f"{epochs:.0%} of an epoch" if epochs >= 0.01 else "under 1% of an epoch"


def too_short(steps: int, updates_per_epoch: int | None) -> str | None:
    """The advice for a run whose poor result is best explained by its length, or else None."""
    if not updates_per_epoch or steps >= min(updates_per_epoch, _ENOUGH_STEPS):
        return None
    return (
        f"The run has only {steps:,} steps, which is {epochs_text(steps / updates_per_epoch)}. "
        "Start a longer one, with more --minutes or train.steps."
    )

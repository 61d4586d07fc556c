"""Validation: the loss, the task's score and a few samples, on text that training does not see.

The same sets and scores choose the finished model's length penalty, for `train.choose_alpha`.
"""

import contextlib
import copy
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from t2t.backends import devices, sharding, watchdog, xla_options
from t2t.config import Config, ScoredSet
from t2t.data.batches import DataLoader
from t2t.data.splits import Splits
from t2t.data.store import encode_pairs
from t2t.errors import UserError
from t2t.evaluation.scoring import samples, score_text, validation_scores
from t2t.inference.predictor import Predictor
from t2t.model.weights import build_model
from t2t.parameters import Parameters
from t2t.runs.model_folder import ModelMetadata
from t2t.runs.training_log import perplexity, perplexity_text
from t2t.runtime.console import muted, notice, warn
from t2t.training.input_pipeline import JoinedBatch, device_batches, make_data_loader
from t2t.training.loop import Step
from t2t.training.objectives import paper_objective
from t2t.training.parallel import Stacks, accumulate
from t2t.training.step import FrozenParams
from t2t.training.trainer import TrainSetup

_MOST_TOKENS = 4096  # The most tokens of a micro-batch, which shares memory with the train state.
# Above 1.4, the length penalty rewards repeating a phrase up to the length limit.
_ALPHAS = 0.0, 0.6, 1.0, 1.2, 1.4
_ENOUGH_STEPS = 1000  # After so many steps, a poor result is more likely the learning rate's fault.
_Figures = dict[str, float]


class ValidationSet(NamedTuple):
    """The sources and references of one validation set, in one translation direction."""

    scored: ScoredSet
    sources: list[str]
    references: list[str]

    def predict_and_score(self, predictor: Predictor) -> tuple[list[str], _Figures]:
        """Decode this set's sources, and return the outputs with their score and length ratio."""
        predictor = predictor.with_languages(*self.scored.languages)
        task, decode = predictor.metadata.task, predictor.metadata.decode
        outputs = predictor.predict(self.sources, split=False, raw=True)
        return outputs, validation_scores(task, outputs, self.references, decode.tokenize)


def validation_sets(config: Config, text: Splits) -> list[ValidationSet]:
    """Return each validation set per direction, cut to `train.valid_lines` evenly spaced pairs."""
    sets = []
    for key, scored in config.data.scored_sets("valid").items():
        if key in text.scored:
            pairs = text.scored[key]
            count = min(len(pairs), config.train.valid_lines or len(pairs))
            chosen = [pairs[number * len(pairs) // count] for number in range(count)]
            sets.append(ValidationSet(scored, [x for x, _ in chosen], [y for _, y in chosen]))
    return sets


class Validation:
    """Computes the loss and the score of the model in training, on each validation set.

    The metrics `valid_*` are the first set's, averaged over its translation directions. With
    several sets or directions, each also gets metrics of its own, such as `valid/en-de/bleu`.
    """

    def __init__(
        self,
        setup: TrainSetup,
        frozen: FrozenParams,
        metadata: ModelMetadata,
        sets: Sequence[ValidationSet],
        training_batches: DataLoader,
    ) -> None:
        self._setup, self._frozen, self._metadata, self._sets = setup, frozen.model, metadata, sets
        tokens = min(training_batches.micro_batch_tokens, _MOST_TOKENS)
        self._batches = [self._encode(each, tokens) for each in sets]
        self._options = xla_options(setup.mesh)
        self._sums = jit_loss_sums(setup, self._options)
        self._unstack = jax.jit(setup.stacking.unstack)
        self._advice_on_collapse = (
            advice_if_too_short(setup.config.train.steps, training_batches.plan.updates_per_epoch)
            or "If it lasts, lower train.lr_scale or raise train.warmup_steps."
        )

    def with_options(self, compiler_options: dict[str, Any]) -> Self:
        """Return a `Validation` that compiles with `compiler_options`, as the train step does."""
        if compiler_options == self._options:
            return self
        other = copy.copy(self)
        other._options, other._sums = compiler_options, jit_loss_sums(self._setup, compiler_options)
        return other

    def add_scores(self, step: Step) -> None:
        """Add the validation losses and scores to `step.metrics`. The training loop calls this."""
        step.metrics |= self(step.number, step.state.parameters)

    def add_losses(self, step: Step) -> None:
        """Add the validation losses to `step.metrics` and print them, without running a search."""
        if "valid_loss" not in step.metrics:
            step.metrics |= self._name_metrics(self._losses(step.state.parameters))
            notice(
                f"Validation at step {step.number:,}: loss {step.metrics['valid_loss']:.3f}, "
                f"perplexity {perplexity_text(step.metrics['valid_perplexity'])}"
            )

    def __call__(self, step: int, stacks: Stacks) -> dict[str, float]:
        """Compute the validation losses and the task's score, and print them with a few samples."""
        predictor = self._predictor(stacks)
        losses = zip(self._sets, self._losses(stacks), strict=True)
        return self._name_metrics([self._score(step, predictor, *each) for each in losses])

    def warm_up(self, parameters: Parameters) -> None:
        """Compile validation's programs while the train step compiles, to avoid a pause later.

        This is skipped on a CPU, which has no cores to spare. It is also skipped with FSDP or
        several hosts, whose collectives may time out or deadlock while the compiler autotunes on
        the GPUs.
        """
        setup = self._setup
        has_collectives = setup.mesh.is_multi_process or setup.config.train.shard
        if has_collectives or not setup.backend.leaves_host_idle:
            return
        # An untrained model never ends a sentence. Cutting its outputs at their sources' length
        # gives the search the shapes that it will meet later.
        decode = self._metadata.decode.model_copy(update={"extra_length": 0})
        # The step's compilations may leave the GPU no memory. Whatever fails for that reason is
        # compiled again at the first validation.
        with contextlib.suppress(jax.errors.JaxRuntimeError, ValueError), muted(True):
            stacks = setup.place_parameters(parameters)
            self._losses(stacks)
            predictor = self._predictor(stacks).with_decode(decode)
            for valid in self._sets:
                valid.predict_and_score(predictor)

    def _encode(self, valid: ValidationSet, micro_batch_tokens: int) -> DataLoader:
        """Batch the pairs of `valid` to compute its loss, without those over `data.max_length`."""
        config, pairs = self._setup.config, list(zip(valid.sources, valid.references, strict=True))
        sides = encode_pairs(pairs, self._metadata.task.tokenizer, valid.scored.languages)
        is_fitting = np.maximum(*(side.lengths() for side in sides)) <= config.data.max_length
        if not is_fitting.any():
            raise UserError(
                f"Every pair of data.{valid.scored.key} is longer than data.max_length. "
                "Raise data.max_length."
            )
        source, target = (side.take(np.flatnonzero(is_fitting)) for side in sides)
        # Prefer packed batches, which compile for only one shape. A plug-in may not allow packing,
        # so with a plug-in use the batching that training uses.
        batching = config.train.batching if self._metadata.plugin else "packed"
        train = config.train.model_copy(update={"batching": batching})
        return make_data_loader(
            source, target, train, self._setup.mesh, micro_batch_tokens, config.data.sides_are_alike
        )

    def _losses(self, stacks: Stacks) -> list[_Figures]:
        """Return each validation set's smoothed and unsmoothed loss, and its perplexity."""
        setup, by_set = self._setup, []
        for batches in self._batches:
            totals = np.zeros(3)
            for batch in device_batches(batches, range(batches.plan.updates_per_epoch), setup.mesh):
                with devices.matmul_precision(setup.model_spec.dtype):
                    by_device = self._sums(stacks, self._frozen, batch)
                totals += sharding.to_host(by_device).sum(axis=0)
            loss, nll = (totals[:2] / totals[2]).tolist()
            by_set.append({"loss": loss, "nll": nll, "perplexity": perplexity(nll)})
        return by_set

    def _score(
        self, step: int, predictor: Predictor, valid: ValidationSet, losses: _Figures
    ) -> _Figures:
        """Decode and score the set `valid`, print samples, and return `losses` plus the scores."""
        scored, sources, references = valid
        outputs, scores = valid.predict_and_score(predictor)
        task, plugin, figures = (
            predictor.metadata.task,
            self._setup.model_spec.plugin,
            losses | scores,
        )
        text = score_text(task.metric, scores[task.metric.lower()], scores.get("length_ratio"))
        if plugin and (metric := plugin.parts.get("metric")):
            figures["metric"] = float(metric(list(outputs), list(references)))
            text += f", the plug-in's metric {figures['metric']:.4g},"
        notice(
            f"Validation{scored.label and f' of {scored.label}'} at step {step:,}: loss "
            f"{figures['loss']:.3f}, perplexity {perplexity_text(figures['perplexity'])}, "
            f"{text} on {len(outputs):,} lines\n" + samples(task, sources, outputs, references)
        )
        if task.has_collapsed(sources, outputs):
            warn(
                "nearly all sentences get the same translation. That is normal in the first "
                f"steps. {self._advice_on_collapse}"
            )
        return figures

    def _name_metrics(self, figures: list[_Figures]) -> dict[str, float]:
        """Merge all validation sets' losses and scores in a dict, keyed as in `metrics.jsonl`."""
        by_set = list(zip((each.scored for each in self._sets), figures, strict=True))
        first_name = self._sets[0].scored.name
        means = _means([of_set for scored, of_set in by_set if scored.name == first_name])
        return {f"valid_{name}": mean for name, mean in means.items()} | {
            f"valid/{scored.label}/{name}": value
            for scored, of_set in by_set
            for name, value in of_set.items()
            if scored.label
        }

    def _predictor(self, stacks: Stacks) -> Predictor:
        setup = self._setup
        parameters = watchdog.block_until_ready(self._unstack(stacks)) | self._frozen
        return Predictor(self._metadata, parameters, [], setup.mesh, setup.config.train.precision)


def jit_loss_sums(setup: TrainSetup, compiler_options: dict[str, Any]) -> jax.stages.Wrapped:
    """Return a jitted function `sums(stacks, frozen, batch)` that sums the loss without dropout.

    Its result has a row for each device: the smoothed loss, the plain loss, and the token count.
    """
    objective = paper_objective(setup.config.train.label_smoothing, setup.model_spec.plugin)

    def sums(stacks: Stacks, frozen: Parameters, batch: JoinedBatch) -> Float[Array, "1 3"]:
        model = build_model(setup.model_spec, setup.stacking.unstack(stacks) | frozen)
        losses, count = accumulate(
            lambda micro_batch, _: objective(model, micro_batch, None), batch, jax.random.key(0)
        )
        return jnp.array([[losses["loss"], losses["nll"], count]])

    specs = sharding.REPLICATED, sharding.REPLICATED, sharding.MICRO_BATCH_SHARDED
    on_all_devices = sharding.shard_map(sums, setup.mesh, specs, sharding.BATCH_SHARDED)
    return jax.jit(on_all_devices, compiler_options=compiler_options)


def choose_alpha(model: Predictor, sets: Sequence[ValidationSet]) -> float:
    """Return the length-penalty exponent alpha that scores best on the first validation set.

    Scores are averaged over translation directions. A higher alpha gives longer outputs. So if the
    model's own alpha gives outputs that are too long, lower values are tried until the outputs are
    too short, and the other way round. The alpha that was tried first wins a tie.
    """
    directions = [each for each in sets if each.scored.name == sets[0].scored.name]
    task, decode = model.metadata.task, model.metadata.decode

    def scores_with(alpha: float) -> _Figures:
        penalized = model.with_decode(decode.model_copy(update={"alpha": alpha}))
        return _means([each.predict_and_score(penalized)[1] for each in directions])

    own, metric = decode.alpha, task.metric.lower()
    scores = {own: scores_with(own)}
    ratio = scores[own].get("length_ratio")
    for alpha in sorted(set(_ALPHAS) - {own}, key=lambda alpha: abs(alpha - own)):
        if ratio is None or (alpha < own) == (ratio > 1):
            scores[alpha] = scores_with(alpha)
            if ratio is not None and (scores[alpha]["length_ratio"] > 1) != (ratio > 1):
                break
    chosen = (min if task.lower_is_better else max)(scores, key=lambda alpha: scores[alpha][metric])
    lines = sum(len(each.sources) for each in directions)
    table = (
        f"  alpha {alpha}: {score_text(task.metric, each[metric], each.get('length_ratio'))}"
        for alpha, each in sorted(scores.items())
    )
    notice("\n".join([f"Chose decode.alpha={chosen} on {lines:,} validation lines:", *table]))
    return chosen


def _means(figures: Sequence[Mapping[str, float]]) -> _Figures:
    return {name: fmean(each[name] for each in figures) for name in figures[0]}


def advice_if_too_short(steps: int, updates_per_epoch: int | None) -> str | None:
    """Return advice to train longer if `steps` is too few for a good result, or else None."""
    if not updates_per_epoch or steps >= min(updates_per_epoch, _ENOUGH_STEPS):
        return None
    return (
        f"The run has only {steps:,} steps, which is {epochs_text(steps / updates_per_epoch)}. "
        "Start a longer one, with more --minutes or train.steps."
    )


def epochs_text(epochs: float) -> str:
    """Format a number of epochs as text, such as "2.5 epochs" or "40% of an epoch"."""
    if epochs >= 0.995:
        return f"{epochs:,.1f} epochs"
    return f"{epochs:.0%} of an epoch" if epochs >= 0.01 else "under 1% of an epoch"

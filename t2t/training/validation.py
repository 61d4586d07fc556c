"""Loss, perplexity, the task's score and a few samples, on text that training does not see."""

import gc
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from t2t.build import build_model
from t2t.checkpoint import best
from t2t.checkpoint.model_folder import ModelMetadata
from t2t.data.encoding import encode_pairs
from t2t.data.text import Pair
from t2t.distributed import devices, sharding
from t2t.errors import UserError
from t2t.evaluation.scoring import samples
from t2t.inference.predictor import Predictor
from t2t.parameters import Parameters
from t2t.system.console import muted, notice, warn
from t2t.training.input_pipeline import device_batches, make_data_loader
from t2t.training.joined_batch import JoinedBatch
from t2t.training.loss import cross_entropy_loss
from t2t.training.metric_logging import perplexity
from t2t.training.parallel import accumulate
from t2t.training.stacking import Stacks
from t2t.training.trainer import Trainer

_MOST_TOKENS = 4096  # The most tokens of a micro-batch, which shares memory with the train state.
_CHEAP_SHARE = 0.03  # Validation's tokens as a share of training's. Each costs a third as much.


class Validation:
    def __init__(
        self,
        trainer: Trainer,
        metadata: ModelMetadata,
        pairs: Sequence[Pair],
        micro_batch_tokens: int,
    ) -> None:
        config, mesh = trainer.config, trainer.mesh
        self._trainer, self._metadata = trainer, metadata
        self._sources, self._references = map(list, zip(*pairs, strict=True))

        # The score counts every line. The loss counts those of a length that training would keep.
        sides = encode_pairs(pairs, metadata.task.tokenizer, config.data.languages)
        is_fitting = np.maximum(*(side.lengths() for side in sides)) <= config.data.max_length
        if not is_fitting.any():
            raise UserError("Every pair of data.valid is longer than data.max_length. Raise that.")
        source, target = (side.take(np.flatnonzero(is_fitting)) for side in sides)
        packed = config.train.model_copy(update={"batching": "packed"})
        micro_batch_tokens = min(micro_batch_tokens, _MOST_TOKENS)
        self._batches = make_data_loader(
            source, target, packed, mesh, micro_batch_tokens, config.data.is_parallel
        )

        tokens = len(source.values) + len(target.values)
        between_checkpoints = 2 * config.train.batch_tokens * config.train.checkpoint_every
        self.loss_is_cheap = tokens < _CHEAP_SHARE * between_checkpoints
        """Whether the loss is worth taking at every checkpoint, to notice divergence early."""
        self._sums = loss_sums(trainer)
        self._unstack = jax.jit(trainer.stacking.unstack)

    def __call__(self, step: int, stacks: Stacks) -> dict[str, float]:
        """Compute the validation losses and the task's score, and print them with a few samples."""
        metrics, predictor = self.losses(stacks), self._predictor(stacks, self._metadata)
        task, decode = predictor.metadata.task, predictor.metadata.decode
        outputs = predictor.predict(self._sources, split=False, raw=True)
        score = task.main_score(outputs, self._references, decode.tokenize)
        notice(
            f"Validation at step {step:,}: loss {metrics['valid_loss']:.3f}, perplexity "
            f"{metrics['valid_perplexity']:,.2f}, {task.metric} {score:.2f} on {len(outputs):,} "
            f"lines\n{samples(task, self._sources, outputs, self._references)}"
        )
        if task.has_collapsed(self._sources, outputs):
            warn(
                "nearly all sentences get the same translation. That is normal in the "
                "first steps. If it lasts, lower train.lr_scale or raise train.warmup_steps."
            )
        return metrics | {best.key_of(type(task)): score}

    def losses(self, stacks: Stacks) -> dict[str, float]:
        trainer, numbers = self._trainer, range(self._batches.plan.updates_per_epoch)
        totals = np.zeros(3)
        for batch in device_batches(self._batches, numbers, trainer.mesh):
            with devices.matmul_precision(trainer.model_spec.dtype):
                by_device = self._sums(stacks, trainer.frozen.model, batch)
            totals += sharding.to_host(by_device).sum(axis=0)
        loss, nll = (totals[:2] / totals[2]).tolist()
        return {"valid_loss": loss, "valid_perplexity": perplexity(nll)}

    def warm_up(self, parameters: Parameters) -> None:
        """Compile what validation needs now, while the step compiles too, and not in a pause.

        An untrained model never ends a sentence, so outputs are cut at their sources' length. The
        search then meets the shapes that it will meet later.
        """
        stacks, metadata = self._trainer.place_parameters(parameters), self._metadata
        self.losses(stacks)
        decode = metadata.decode.model_copy(update={"extra_length": 0})
        predictor = self._predictor(stacks, replace(metadata, decode=decode))
        with muted(True):
            predictor.predict(self._sources, split=False, raw=True)
        gc.collect()  # The search leaves its KV cache in a cycle, which training would never free.

    def _predictor(self, stacks: Stacks, metadata: ModelMetadata) -> Predictor:
        trainer = self._trainer
        parameters = self._unstack(stacks) | trainer.frozen.model
        return Predictor(metadata, parameters, [], trainer.mesh, trainer.config.train.precision)


def loss_sums(trainer: Trainer) -> jax.stages.Wrapped:
    """The compiled `sums(stacks, frozen, batch)`, without dropout.

    It gives a row for each device: the smoothed loss, the plain loss, and the number of tokens.
    """

    def sums(stacks: Stacks, frozen: Parameters, batch: JoinedBatch) -> PyTree:
        model = build_model(trainer.model_spec, trainer.stacking.unstack(stacks) | frozen)
        smoothing = trainer.config.train.label_smoothing
        without_dropout = partial(cross_entropy_loss, model, key=None, smoothing=smoothing)
        losses, count = accumulate(lambda part, _: without_dropout(part), batch, jax.random.key(0))
        return jnp.array([[losses["loss"], losses["nll"], count]])

    specs = sharding.REPLICATED, sharding.REPLICATED, sharding.MICRO_BATCH_SHARDED
    return jax.jit(sharding.shard_map(sums, trainer.mesh, specs, sharding.BATCH_SHARDED))

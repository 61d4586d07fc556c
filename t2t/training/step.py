"""The train step (section 5). The loss is in `loss.py`, and Adam's settings in `optimizer.py`."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import optax
from jaxtyping import Array, PRNGKeyArray

from t2t.backends.devices import matmul_precision
from t2t.backends.training_ops import fast_dropout_key
from t2t.config.spec import ModelSpec
from t2t.data.sides import Batch
from t2t.model.weights import build_model
from t2t.parameters import Parameters
from t2t.training.input_pipeline import JoinedBatch
from t2t.training.loss import LossSums
from t2t.training.parallel import DataParallel

Objective = Callable[..., tuple[LossSums, Array]]
"""A function like `cross_entropy_loss`. In distillation it also takes `teacher=`."""


class TrainState(NamedTuple):
    """The trained parameters and the optimizer's state.

    On the devices, tensors of one shape are stacked into one array (see `Stacking`).
    """

    parameters: Parameters
    optimizer: optax.OptState


class FrozenParams(NamedTuple):
    """Weights that get no gradient: the model's frozen ones, and a distillation teacher's.

    They are arguments of the step, so that XLA does not compile them in as constants. The step
    never changes them, and no checkpoint holds them.
    """

    model: Parameters
    teacher: Parameters


_NONE_FROZEN = FrozenParams({}, {})


def train_step(
    state: TrainState,
    batch: JoinedBatch,
    step_number: int,
    frozen: FrozenParams = _NONE_FROZEN,
    *,
    model_spec: ModelSpec,
    objective: Objective,
    optimizer: optax.GradientTransformation,
    parallel: DataParallel,
    seed: int,
    teacher_spec: ModelSpec | None,
) -> tuple[TrainState, dict[str, Array]]:
    """Make one update, and return the new train state and the step's metrics.

    The gradient is summed over all non-padding target tokens and divided by their number once. So
    padding, gradient accumulation and the device count change only dropout masks and rounding.
    """

    def loss_fn(
        parameters: Parameters, frozen: FrozenParams, micro_batch: Batch, key: PRNGKeyArray
    ) -> tuple[Array, tuple[LossSums, Array]]:
        model = build_model(model_spec, parameters | frozen.model)
        teacher = {"teacher": build_model(teacher_spec, frozen.teacher)} if teacher_spec else {}
        sums, tokens = objective(model, micro_batch, fast_dropout_key(key), **teacher)
        return sums["loss"], (sums, tokens)

    key = jax.random.fold_in(jax.random.key(seed), step_number)
    with matmul_precision(model_spec.dtype):
        grads, (sums, tokens) = parallel.sum_gradients(
            loss_fn, state.parameters, frozen, batch, key
        )
    with jax.named_scope("optimizer"):
        grads = jax.tree.map(lambda grad: grad / tokens, grads)
        updates, optimizer_state = optimizer.update(grads, state.optimizer, state.parameters)
        state = TrainState(optax.apply_updates(state.parameters, updates), optimizer_state)
        metrics = {**sums, "tokens": tokens, "gradient_norm": optax.tree.norm(grads)}
    return parallel.constrain_sharding(state), metrics

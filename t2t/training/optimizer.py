"""Adam and its learning rate (section 5.3)."""

import jax.numpy as jnp
import optax
from jax.sharding import Mesh
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Float

from t2t.config import TrainConfig
from t2t.training.variants.optimizers import scale_by_muon, scale_embedding_updates


def schedule(train: TrainConfig, d_model: int) -> optax.Schedule:
    """Return the learning-rate schedule of equation 3: linear warm-up, then inverse square root.

    With `train.decay=linear`, the rate stays at its peak and then falls linearly to zero.
    """
    warmup = train.warmup_steps

    def learning_rate(updates_done: ArrayLike) -> Float[Array, ""]:
        step = jnp.float32(updates_done) + 1  # Optax counts from 0, where the formula is undefined.
        if train.decay == "linear":
            falling_steps = max(1, min(train.decay_fraction * train.steps, train.steps - warmup))
            decay = warmup**-0.5 * jnp.minimum(1, (train.steps + 1 - step) / falling_steps)
        else:
            decay = step**-0.5
        return train.lr_scale * d_model**-0.5 * jnp.minimum(decay, step * warmup**-1.5)

    return learning_rate


def make_optimizer(
    train: TrainConfig, learning_rate: optax.Schedule, mesh: Mesh, dtype: DTypeLike = jnp.float32
) -> optax.GradientTransformation:
    """Build the optimizer: plain Adam, unless `train` asks for clipping, Muon or weight decay.

    The optimizer updates stacks of same-shaped tensors (see `parallel.Stacking`). So weight decay
    recognizes the matrices as the stacks with more than two axes.
    """
    adam = optax.scale_by_adam(train.beta1, train.beta2, train.epsilon)
    direction = scale_by_muon(adam, train.beta1, mesh, dtype) if train.optimizer == "muon" else adam
    return optax.chain(
        optax.clip_by_global_norm(train.clip_norm) if train.clip_norm else optax.identity(),
        scale_embedding_updates(direction, train.embedding_lr_scale),
        optax.add_decayed_weights(
            train.weight_decay,
            mask=lambda stacks: {key: stack.ndim > 2 for key, stack in stacks.items()},
        ),
        optax.scale_by_learning_rate(learning_rate),
    )

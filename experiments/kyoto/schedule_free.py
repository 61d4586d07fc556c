"""Schedule-Free AdamW (Defazio et al. 2024) as a plug-in, with its settings for AlgoPerf's WMT.

It takes gradients at one point, and is scored at another, the average. The last update goes there.
"""

import jax
import jax.numpy as jnp
import optax

from t2t.config import TrainConfig


def schedule(train: TrainConfig, d_model: int) -> optax.Schedule:
    peak = train.lr_scale * (d_model * train.warmup_steps) ** -0.5
    return optax.warmup_constant_schedule(peak / train.warmup_steps, peak, train.warmup_steps)


def optimizer(train: TrainConfig, learning_rate: optax.Schedule) -> optax.GradientTransformation:
    adamw = optax.chain(
        optax.scale_by_rms(0.9955, train.epsilon, eps_in_sqrt=False, bias_correction=True),
        optax.add_decayed_weights(
            train.weight_decay, mask=lambda tensors: {n: x.ndim == 2 for n, x in tensors.items()}
        ),
        optax.scale_by_learning_rate(learning_rate),
    )
    inner = optax.contrib.schedule_free(adamw, learning_rate, b1=0.9)

    def update(
        gradients: optax.Updates, state: optax.OptState, parameters: optax.Params
    ) -> tuple[optax.Updates, optax.OptState]:
        updates, state = inner.update(gradients, state, parameters)
        moved = optax.apply_updates(parameters, updates)
        to_average = optax.tree.sub(
            optax.contrib.schedule_free_eval_params(state, moved), parameters
        )
        is_last = state.step_count > train.steps
        return jax.tree.map(lambda a, b: jnp.where(is_last, a, b), to_average, updates), state

    return optax.GradientTransformation(inner.init, update)

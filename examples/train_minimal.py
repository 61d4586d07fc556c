"""The paper's model, loss and optimizer in one loop. It learns to reverse synthetic sequences."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx

import t2t
from t2t.model import Side, Transformer

VOCAB_SIZE, LENGTH, BATCH_SIZE, STEPS, WARMUP_STEPS = 20, 8, 32, 600, 400
SMALL = "encoder_layers=1", "decoder_layers=1", "d_model=64", "d_ff=128", "heads=4"
config = t2t.load_config("base", *(f"model.{setting}" for setting in SMALL)).model
random = np.random.default_rng(0)


def make_batch() -> tuple[Side, Side]:
    tokens = random.integers(VOCAB_SIZE, size=(BATCH_SIZE, LENGTH))
    return Side.of(tokens.tolist()), Side.of(tokens[:, ::-1].tolist())


def learning_rate(updates_done: jax.Array) -> jax.Array:
    """Equation 3: a linear warm-up, and then decay with the inverse square root of the step."""
    step = updates_done + 1.0
    return config.d_model**-0.5 * jnp.minimum(step**-0.5, step * WARMUP_STEPS**-1.5)


@nnx.jit
def train_step(
    model: Transformer, optimizer: nnx.Optimizer, source: Side, target: Side, rngs: nnx.Rngs
) -> jax.Array:
    def loss_fn(model: Transformer, rngs: nnx.Rngs) -> jax.Array:
        logits = model(source, target, rngs=rngs)  # The model shifts the target right by itself.
        labels = optax.smooth_labels(jax.nn.one_hot(target.values, VOCAB_SIZE), 0.1)
        return optax.softmax_cross_entropy(logits, labels).mean()

    loss, grads = nnx.value_and_grad(loss_fn)(model, rngs)
    optimizer.update(model, grads)
    return loss


@nnx.jit
def greedy_decode(model: Transformer, source: Side) -> jax.Array:
    """Choose one token at a time. The causal mask hides the positions that are not yet chosen."""

    def choose(position: int, tokens: jax.Array) -> jax.Array:
        logits = model(source, source._replace(values=tokens))
        return tokens.at[:, position].set(logits[:, position].argmax(axis=-1))

    return jax.lax.fori_loop(0, LENGTH, choose, jnp.zeros_like(source.values))


model = Transformer(config, VOCAB_SIZE, rngs=nnx.Rngs(0))
adam = optax.adam(learning_rate, b1=0.9, b2=0.98, eps=1e-9)
optimizer, dropout_rngs = nnx.Optimizer(model, adam, wrt=nnx.Param), nnx.Rngs(dropout=0)
for step in range(1, STEPS + 1):
    loss = train_step(model, optimizer, *make_batch(), dropout_rngs)
    if step % 100 == 0:
        print(f"step {step}: loss {loss:.3f}")

source, target = make_batch()
is_right = (greedy_decode(model, source) == target.values).all(axis=1)
print(f"{is_right.mean():.0%} of {BATCH_SIZE} new sequences are reversed correctly.")

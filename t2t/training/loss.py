"""Cross-entropy with label smoothing (section 5.4)."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int, PRNGKeyArray

from t2t.data.sides import Batch
from t2t.kernels.chunked_cross_entropy import chunked_cross_entropy
from t2t.model import Transformer
from t2t.model.attention import AttentionFactory, plain_attention

LossSums = dict[str, Float[Array, ""]]


def cross_entropy(
    logits: Float[Array, "tokens vocabulary"], labels: Int[Array, " tokens"], smoothing: float
) -> tuple[Float[Array, " tokens"], Float[Array, " tokens"]]:
    """Each token's smoothed loss, and its plain negative log-likelihood.

    The right token should get 1 - `smoothing`, and the V - 1 others share the rest.
    """
    log_probs = jax.nn.log_softmax(logits)
    right = jnp.take_along_axis(log_probs, labels[:, None], axis=1)[:, 0]
    others = (log_probs.sum(axis=1) - right) / (logits.shape[1] - 1)
    return -(1 - smoothing) * right - smoothing * others, -right


def cross_entropy_loss(
    model: Transformer,
    batch: Batch,
    key: PRNGKeyArray | None,
    *,
    smoothing: float,
    attention: AttentionFactory = plain_attention,
) -> tuple[LossSums, Int[Array, ""]]:
    """The losses summed over the real target tokens, and their count. No `key`, no dropout."""
    factors = forward_to_output_layer(model, batch, key, attention)
    labels, is_real = labels_of(model, batch), batch.target.segments.ravel() > 0
    with jax.named_scope("loss"):  # cross_entropy(logits), only faster.
        loss, nll = chunked_cross_entropy(*factors, labels, is_real, smoothing)
    return {"loss": loss, "nll": nll}, is_real.sum()


def labels_of(model: Transformer, batch: Batch) -> Int[Array, " tokens"]:
    return model.output.output_rows(jnp.ravel(batch.target.values))


def forward_to_output_layer(
    model: Transformer, batch: Batch, key: PRNGKeyArray | None, attention: AttentionFactory
) -> tuple[Float[Array, "tokens width"], Float[Array, "vocabulary width"]]:
    rngs = None if key is None else nnx.Rngs(dropout=key)
    source, target = batch
    memory = model.encode(source, rngs=rngs, attention=attention)
    hidden = model.decode(memory, source, target, rngs=rngs, attention=attention)
    return model.output.output_layer(hidden.reshape(-1, hidden.shape[-1]))

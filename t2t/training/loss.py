"""Cross-entropy with label smoothing (section 5.4).

An edit here takes effect in training: the faster loss of `objectives.py` is used only while it
gives the same numbers as this code.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from t2t.data.sides import Batch
from t2t.model import Transformer
from t2t.model.attention import AttentionFactory, plain_attention

LossSums = dict[str, Float[Array, ""]]
"""Sums over non-padding target tokens: "loss", which is minimized, and the unsmoothed "nll"."""
OutputLoss = Callable[..., tuple[Array, Array]]
"""A function like `summed_cross_entropy`."""


def cross_entropy(
    logits: Float[Array, "tokens vocabulary"], labels: Int[Array, " tokens"], smoothing: float
) -> tuple[Float[Array, " tokens"], Float[Array, " tokens"]]:
    """Return each token's label-smoothed loss, and its plain negative log-likelihood.

    The target distribution gives the label 1 - `smoothing`, and the V - 1 other tokens equal shares
    of the rest.
    """
    log_probs = jax.nn.log_softmax(logits)
    right = jnp.take_along_axis(log_probs, labels[:, None], axis=1)[:, 0]
    others = (log_probs.sum(axis=1) - right) / (logits.shape[1] - 1)
    return -(1 - smoothing) * right - smoothing * others, -right


def summed_cross_entropy(
    output_layer: Any,
    hidden: Float[Array, "tokens d_model"],
    labels: Int[Array, " tokens"],
    is_real: Bool[Array, " tokens"],
    smoothing: float,
) -> tuple[Float[Array, ""], Float[Array, ""]]:
    """Return the smoothed loss and the negative log-likelihood, each summed over non-pad tokens."""
    loss, nll = cross_entropy(logits_of(output_layer, hidden), labels, smoothing)
    return loss.sum(where=is_real), nll.sum(where=is_real)


def cross_entropy_loss(
    model: Transformer,
    batch: Batch,
    key: PRNGKeyArray | None,
    *,
    smoothing: float,
    attention: AttentionFactory = plain_attention,
    output_loss: OutputLoss = summed_cross_entropy,
) -> tuple[LossSums, Int[Array, ""]]:
    """Return a batch's losses summed over its non-padding target tokens, and the token count.

    `key` draws the dropout masks. Without a key there is no dropout.
    """
    hidden = decoder_output(model, batch, key, attention)
    labels, is_real = labels_of(model, batch), batch.target.segments.ravel() > 0
    with jax.named_scope("loss"):
        loss, nll = output_loss(model.output, hidden, labels, is_real, smoothing)
    return {"loss": loss, "nll": nll}, is_real.sum()


def decoder_output(
    model: Transformer, batch: Batch, key: PRNGKeyArray | None, attention: AttentionFactory
) -> Float[Array, "tokens d_model"]:
    """Run the model up to its output layer, and return one vector for each target position."""
    rngs = None if key is None else nnx.Rngs(dropout=key)
    source, target = batch
    memory = model.encode(source, rngs=rngs, attention=attention)
    hidden = model.decode(memory, source, target, rngs=rngs, attention=attention)
    return hidden.reshape(-1, hidden.shape[-1])


def logits_of(
    output_layer: Any, hidden: Float[Array, "tokens d_model"]
) -> Float[Array, "tokens vocabulary"]:
    """Return the logits, without the column of any token the model reads but never predicts."""
    logits, never_predicted = output_layer.logits(hidden), output_layer.input_only_id
    return logits if never_predicted is None else jnp.delete(logits, never_predicted, axis=1)


def labels_of(model: Transformer, batch: Batch) -> Int[Array, " tokens"]:
    """Return the index of the correct token in the result of `logits_of`, per target position."""
    return model.output.output_rows(jnp.ravel(batch.target.values))

"""Cross-entropy with label smoothing (section 5.4)."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from t2t.backends.checking import fast_paths_allowed
from t2t.backends.chunked_cross_entropy import chunked_cross_entropy
from t2t.data.sides import Batch
from t2t.model import Transformer
from t2t.model.attention import AttentionFactory, plain_attention
from t2t.model.embeddings import Embeddings
from t2t.training.loss_check import chunked_loss_matches

LossSums = dict[str, Float[Array, ""]]
"""Sums over the real target tokens: "loss", which is minimised, and the unsmoothed "nll"."""
TokenLoss = Callable[[Array, Array, float], tuple[Array, Array]]
"""A function that takes the place of `cross_entropy`."""


def cross_entropy(
    logits: Float[Array, "tokens vocabulary"], labels: Int[Array, " tokens"], smoothing: float
) -> tuple[Float[Array, " tokens"], Float[Array, " tokens"]]:
    """Each token's label-smoothed loss, and its plain negative log-likelihood.

    The target distribution gives the label 1 - `smoothing`, and the V - 1 other tokens equal shares
    of the rest.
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
    token_loss: TokenLoss | None = None,
) -> tuple[LossSums, Int[Array, ""]]:
    """The losses summed over the real target tokens, and their count. No `key` means no dropout."""
    hidden = decoder_output(model, batch, key, attention)
    labels, is_real = labels_of(model, batch), batch.target.segments.ravel() > 0
    with jax.named_scope("loss"):
        if uses_chunked_loss() and not token_loss:  # It never holds all the logits.
            factors = model.output.logit_factors(hidden)
            loss, nll = chunked_cross_entropy(*factors, labels, is_real, smoothing)
        else:
            losses = (token_loss or cross_entropy)(logits_of(model, hidden), labels, smoothing)
            loss, nll = sum_real(losses, is_real)
    return {"loss": loss, "nll": nll}, is_real.sum()


def decoder_output(
    model: Transformer, batch: Batch, key: PRNGKeyArray | None, attention: AttentionFactory
) -> Float[Array, "tokens d_model"]:
    """The forward pass up to the output layer, with one row for each position of the batch."""
    rngs = None if key is None else nnx.Rngs(dropout=key)
    source, target = batch
    memory = model.encode(source, rngs=rngs, attention=attention)
    hidden = model.decode(memory, source, target, rngs=rngs, attention=attention)
    return hidden.reshape(-1, hidden.shape[-1])


def logits_of(
    model: Transformer, hidden: Float[Array, "tokens d_model"]
) -> Float[Array, "tokens vocabulary"]:
    """The logits without the column of any input-only token. `labels_of` indexes these columns."""
    logits, never_predicted = model.output.logits(hidden), model.output.input_only_id
    return logits if never_predicted is None else jnp.delete(logits, never_predicted, axis=1)


def labels_of(model: Transformer, batch: Batch) -> Int[Array, " tokens"]:
    return model.output.output_rows(jnp.ravel(batch.target.values))


def sum_real(losses: tuple[Array, Array], is_real: Bool[Array, " tokens"]) -> tuple[Array, Array]:
    """The per-token loss and negative log-likelihood, each summed without the padding."""
    return losses[0].sum(where=is_real), losses[1].sum(where=is_real)


def uses_chunked_loss() -> bool:
    """Whether the chunked loss is on, and still agrees with the plain output layer and loss."""
    return fast_paths_allowed() and chunked_loss_matches(cross_entropy, Embeddings.logits)

"""R-Drop (Liang et al. 2021): two dropout masks must give the same prediction."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray

from t2t.backends.chunked_cross_entropy import chunked_cross_entropy
from t2t.data.sides import Batch
from t2t.model import Transformer
from t2t.model.attention import AttentionFactory, plain_attention
from t2t.training.loss import (
    LossSums,
    TokenLoss,
    cross_entropy,
    decoder_output,
    labels_of,
    logits_of,
    sum_real,
    uses_chunked_loss,
)


def r_drop(
    model: Transformer,
    batch: Batch,
    key: PRNGKeyArray,
    *,
    smoothing: float,
    weight: float,
    attention: AttentionFactory = plain_attention,
    token_loss: TokenLoss | None = None,
) -> tuple[LossSums, Int[Array, ""]]:
    """Half of loss(P) + loss(Q) + weight (KL(P, Q) + KL(Q, P)) / 2, over the real target tokens."""
    twice = jax.tree.map(lambda rows: jnp.concatenate([rows, rows]), batch)
    hidden = decoder_output(model, twice, key, attention)
    # Rows 2i and 2i + 1 are then the same token under two dropout masks.
    hidden = jnp.stack(jnp.split(hidden, 2), axis=1).reshape(hidden.shape)
    is_real = batch.target.segments.ravel() > 0
    labels, both_real = jnp.repeat(labels_of(model, batch), 2), jnp.repeat(is_real, 2)
    with jax.named_scope("loss"):
        if uses_chunked_loss() and not token_loss:
            factors = model.output.logit_factors(hidden)
            loss, nll = chunked_cross_entropy(
                *factors, labels, both_real, smoothing, r_drop_weight=weight / 2
            )
        else:
            logits = logits_of(model, hidden)
            loss, nll = sum_real(
                (token_loss or cross_entropy)(logits, labels, smoothing), both_real
            )
            log_p, log_q = jax.nn.log_softmax(logits[::2]), jax.nn.log_softmax(logits[1::2])
            divergences = ((jnp.exp(log_p) - jnp.exp(log_q)) * (log_p - log_q)).sum(axis=1)
            loss += weight / 2 * divergences.sum(where=is_real)
    return {"loss": loss / 2, "nll": nll / 2}, is_real.sum()

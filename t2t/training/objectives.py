"""R-Drop (Liang et al. 2021): two dropout masks must give the same prediction.

Learning a teacher's distribution over each token (Hinton et al. 2015; Kim and Rush 2016).

Remat (gradient checkpointing): a layer keeps only its input for the backward pass.

Any per-token loss, in the form that the objectives take.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Int, PRNGKeyArray

from t2t.backends.chunked_cross_entropy import TeacherOutput, chunked_cross_entropy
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


def distillation(
    model: Transformer,
    batch: Batch,
    key: PRNGKeyArray | None,
    *,
    teacher: Transformer,
    weight: float,
    smoothing: float,
    attention: AttentionFactory = plain_attention,
    token_loss: TokenLoss | None = None,
) -> tuple[LossSums, Int[Array, ""]]:
    """Cross-entropy against a mixture of the teacher's distribution and the smoothed label.

    The teacher's share is `weight`.
    """
    with jax.named_scope("teacher"):  # Its shape may be one that no attention kernel supports.
        teacher_hidden = decoder_output(teacher, batch, None, plain_attention)
    hidden = decoder_output(model, batch, key, attention)
    labels, is_real = labels_of(model, batch), batch.target.segments.ravel() > 0
    with jax.named_scope("loss"):
        if uses_chunked_loss() and not token_loss:
            factors = model.output.logit_factors(hidden)
            teacher_output = TeacherOutput(*teacher.output.logit_factors(teacher_hidden))
            loss, nll = chunked_cross_entropy(
                *factors, labels, is_real, smoothing, teacher=teacher_output, teacher_weight=weight
            )
        else:
            logits = logits_of(model, hidden)
            loss, nll = sum_real((token_loss or cross_entropy)(logits, labels, smoothing), is_real)
            teacher_probs = jax.nn.softmax(logits_of(teacher, teacher_hidden))
            soft_loss = -(teacher_probs * jax.nn.log_softmax(logits)).sum(axis=1)
            loss = (1 - weight) * loss + weight * soft_loss.sum(where=is_real)
    return {"loss": loss, "nll": nll}, is_real.sum()


class _RematLayer(nnx.Module):
    def __init__(self, layer: Any) -> None:
        self.layer = layer

    @property
    def cross_attention(self) -> Any:
        return self.layer.cross_attention

    def __call__(self, x: Array, *others: Any, rngs: nnx.Rngs | None, **named: Any) -> Array:
        return nnx.remat(lambda x, rngs: self.layer(x, *others, rngs=rngs, **named))(x, rngs)


def with_remat(model: Transformer) -> Transformer:
    """Wrap the layers of `model` in place. Its results and its dropout masks stay the same."""
    stack: Any
    for stack in model.encoder, model.decoder:
        stack.layers = nnx.List([_RematLayer(layer) for layer in stack.layers])
    return model


def with_likelihood(loss: Callable[[Array, Array, float], Any]) -> TokenLoss:
    """`loss` beside the built-in negative log-likelihood, so that perplexities stay comparable.

    `loss` gives each token's loss, alone or as the first of a pair, as `cross_entropy` does.
    """

    def both(logits: Array, labels: Array, smoothing: float) -> tuple[Array, Array]:
        result = loss(logits, labels, smoothing)
        _, nll = cross_entropy(logits, labels, smoothing)
        return result[0] if isinstance(result, tuple | list) else result, nll

    return both

"""Learning a teacher's distribution over each token (Hinton et al. 2015; Kim and Rush 2016)."""

import jax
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

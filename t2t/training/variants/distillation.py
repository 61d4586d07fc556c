"""Learning a teacher's distribution over each token (Hinton et al. 2015; Kim and Rush 2016)."""

import jax
from jaxtyping import Array, Int, PRNGKeyArray

from t2t.data.sides import Batch
from t2t.kernels.chunked_cross_entropy import TeacherOutput, chunked_cross_entropy
from t2t.model import Transformer
from t2t.model.attention import AttentionFactory, plain_attention
from t2t.training.loss import LossSums, forward_to_output_layer, labels_of


def distillation(
    model: Transformer,
    batch: Batch,
    key: PRNGKeyArray | None,
    *,
    teacher: Transformer,
    weight: float,
    smoothing: float,
    attention: AttentionFactory = plain_attention,
) -> tuple[LossSums, Int[Array, ""]]:
    """Cross-entropy with `weight` of the teacher's distribution, and the rest the right token's."""
    with jax.named_scope("teacher"):  # Its shape may be one that no kernel takes.
        teacher_output = TeacherOutput(
            *forward_to_output_layer(teacher, batch, None, plain_attention)
        )
    factors = forward_to_output_layer(model, batch, key, attention)
    labels, is_real = labels_of(model, batch), batch.target.segments.ravel() > 0
    with jax.named_scope("loss"):
        loss, nll = chunked_cross_entropy(
            *factors, labels, is_real, smoothing, teacher=teacher_output, teacher_weight=weight
        )
    return {"loss": loss, "nll": nll}, is_real.sum()

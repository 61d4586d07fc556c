"""R-Drop (Liang et al. 2021): two dropout masks must give the same prediction."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Int, PRNGKeyArray

from t2t.data.sides import Batch
from t2t.kernels.chunked_cross_entropy import chunked_cross_entropy
from t2t.model import Transformer
from t2t.model.attention import AttentionFactory, plain_attention
from t2t.training.loss import LossSums, labels_of


def r_drop(
    model: Transformer,
    batch: Batch,
    key: PRNGKeyArray,
    *,
    smoothing: float,
    weight: float,
    attention: AttentionFactory = plain_attention,
) -> tuple[LossSums, Int[Array, ""]]:
    """Half of loss(P) + loss(Q) + weight (KL(P, Q) + KL(Q, P)) / 2, over the real target tokens."""
    rngs = nnx.Rngs(dropout=key)
    source, target = jax.tree.map(lambda rows: jnp.concatenate([rows, rows]), batch)
    memory = model.encode(source, rngs=rngs, attention=attention)
    hidden = model.decode(memory, source, target, rngs=rngs, attention=attention)
    twins = jnp.stack(jnp.split(hidden, 2), axis=2).reshape(-1, hidden.shape[-1])
    is_real = batch.target.segments.ravel() > 0
    with jax.named_scope("loss"):
        loss, nll = chunked_cross_entropy(
            *model.output.output_layer(twins),
            jnp.repeat(labels_of(model, batch), 2),
            jnp.repeat(is_real, 2),
            smoothing,
            r_drop_weight=weight / 2,
        )
    return {"loss": loss / 2, "nll": nll / 2}, is_real.sum()

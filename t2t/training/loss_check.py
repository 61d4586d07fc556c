"""Checks that the chunked loss still gives the numbers of the plain output layer and loss."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array

from t2t.backends.checking import differing, split_numbers
from t2t.backends.chunked_cross_entropy import chunked_cross_entropy
from t2t.config import ModelConfig
from t2t.model.embeddings import Embeddings


@functools.cache
def chunked_loss_matches(
    cross_entropy: Callable[[Array, Array, float], tuple[Array, Array]],
    logits: Callable[[Embeddings, Array], Array],
) -> bool:
    """Whether the chunked loss agrees with `logits` followed by `cross_entropy`.

    It compares the losses and their gradients on random inputs. The result is cached.
    """
    tokens, d_model, vocab_size, smoothing = 16, 8, 23, 0.1
    config = ModelConfig(d_model=d_model, heads=2)

    def losses(is_chunked: bool, hidden: Array, table: Array) -> tuple[Array, Array]:
        embeddings = Embeddings(config, vocab_size, None, jnp.float32, nnx.Rngs(0))
        embeddings.target = nnx.Param(table)
        labels, is_real = jnp.arange(tokens), jnp.ones(tokens, bool)
        if is_chunked:
            factors = embeddings.logit_factors(hidden)
            return chunked_cross_entropy(*factors, labels, is_real, smoothing)
        loss, nll = cross_entropy(logits(embeddings, hidden), labels, smoothing)
        return loss.sum(), nll.sum()

    def compare(numbers: Array) -> tuple[object, object]:
        inputs = split_numbers(numbers, (tokens, d_model), (vocab_size, d_model))
        with_gradients = jax.value_and_grad(losses, argnums=(1, 2), has_aux=True)
        return with_gradients(True, *inputs), with_gradients(False, *inputs)

    return not differing({"the loss or the output layer": compare}, "training")

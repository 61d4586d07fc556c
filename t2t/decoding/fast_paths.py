"""Checks that decoding's fast paths still give the numbers of the plain code in `model/`."""

import functools
from typing import TypeVar

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array

from t2t.backends import traced_cache
from t2t.backends.checking import Comparison, differing, fast_paths_allowed, split_numbers
from t2t.backends.decoding_kernels import ATTENTION, LINEAR, NORM, OUTPUT_LAYER, Kernels
from t2t.config import ModelConfig
from t2t.model import attention
from t2t.model.embeddings import Embeddings
from t2t.model.layers import LayerNorm, Linear
from t2t.model.variants.later_layers import RMSNorm
from t2t.model.weights import FastEmbeddings, FastLinear, FastNorm, Matrix

Module = TypeVar("Module", bound=nnx.Module)
_WIDTH, _LENGTH = 8, 160
_CONFIG = ModelConfig(d_model=_WIDTH, heads=2, output_bias=True)
# The kernels as written in JAX. Tests hold their C++ versions to the same numbers.
_KERNELS = Kernels()


def plain_parts() -> frozenset[str]:
    """The parts of the model that decoding must run as they are written."""
    if not fast_paths_allowed():
        return frozenset(COMPARISONS)
    calls = LayerNorm.__call__, RMSNorm.__call__, Linear.__call__, Embeddings.logits
    return _edited_parts(attention.scaled_dot_product_attention, *calls)


@functools.cache
def _edited_parts(*plain_functions: object) -> frozenset[str]:
    """The parts whose plain code no longer agrees with their fast path.

    The arguments are only the cache's key, so that a replaced function is compared again.
    """
    compare = functools.partial(differing, COMPARISONS, "decoding")
    return traced_cache.remembered("edited parts", compare, keep=lambda parts: not parts)


def _attention(numbers: Array) -> tuple[Array, Array]:
    queries, keys, values = split_numbers(2 * numbers, *[(1, 2, _LENGTH, _WIDTH)] * 3)
    inputs = queries, keys, values, jnp.tri(_LENGTH, dtype=bool)[None]
    return _KERNELS.attend(*inputs), attention.scaled_dot_product_attention(*inputs)


def _norm(numbers: Array) -> tuple[list[Array], list[Array]]:
    norms = _randomized(LayerNorm(_CONFIG), numbers), _randomized(RMSNorm(_CONFIG), numbers)
    x = _activations(numbers)
    return [FastNorm(norm, _KERNELS)(x) for norm in norms], [norm(x) for norm in norms]


def _linear(numbers: Array) -> tuple[Array, Array]:
    plain = _randomized(Linear(_WIDTH, _WIDTH, jnp.float32, nnx.Rngs(0)), numbers)
    fast = FastLinear(plain, Matrix(plain.weight[...].T, None, jnp.float32, _KERNELS))
    return fast(_activations(numbers)), plain(_activations(numbers))


def _output_layer(numbers: Array) -> tuple[Array, Array]:
    plain = _randomized(Embeddings(_CONFIG, 11, None, jnp.float32, nnx.Rngs(0)), numbers)
    fast = FastEmbeddings(plain, {"target": Matrix(plain.target[...], None, jnp.float32, _KERNELS)})
    return fast.logits(_activations(numbers)), plain.logits(_activations(numbers))


def _activations(numbers: Array) -> Array:
    """Test inputs at three very different scales, to expose a changed epsilon or added clipping."""
    return numbers[-3 * _WIDTH :].reshape(1, 3, _WIDTH) * jnp.array([[[1e-3], [1], [4]]])


def _randomized(module: Module, numbers: Array) -> Module:
    """Give the module random weights, so that a new parameter cannot hide by starting at 0 or 1."""
    leaves, tree = jax.tree.flatten(nnx.state(module, nnx.Param))
    weights = split_numbers(numbers, *(leaf.shape for leaf in leaves))
    nnx.update(module, jax.tree.unflatten(tree, weights))
    return module


COMPARISONS: dict[str, Comparison] = {
    ATTENTION: _attention,
    NORM: _norm,
    LINEAR: _linear,
    OUTPUT_LAYER: _output_layer,
}

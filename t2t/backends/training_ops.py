"""Three operations that the plain model calls, in forms that train faster than JAX's own.

They are a matrix product, the ReLU and the random generator for dropout. They are always in use.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.random import define_prng_impl
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, UInt32

_GOLDEN = np.uint32(0x9E3779B9)  # 2^32 over the golden ratio, the usual multiplier of hashes.


@jax.custom_jvp
def matmul_with_fast_gradient(
    x: Float[Array, "rows inputs"], weight: Float[Array, "inputs outputs"]
) -> Float[Array, "rows outputs"]:
    """Return `x @ weight`, with a custom gradient that avoids a slow XLA routine on CPUs.

    The weight's gradient is x^T g. On a CPU, XLA multiplies a transposed left operand at little
    over half the usual speed, so the transpose is written to memory first.
    """
    return x @ weight


@matmul_with_fast_gradient.defjvp
def _product_rule(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    (x, weight), (dx, dweight) = primals, tangents
    x_t = jax.lax.platform_dependent(x.T, cpu=jax.lax.optimization_barrier, default=lambda x: x)
    return x @ weight, dx @ weight + jnp.einsum("ir,io->ro", x_t, dweight)


@jax.custom_jvp
def relu(x: Array) -> Array:
    """Return max(0, x), with a gradient that reads the output instead of the input.

    `jax.nn.relu` keeps its input for the gradient. Dropping the input lets a GPU fuse the ReLU into
    the preceding matrix product, so a layer's widest activation is written once, not twice.
    """
    return jnp.maximum(x, 0)


# Test `result != 0`, as XLA would rewrite `result > 0` to `x > 0` and so keep the input in memory.
relu.defjvps(lambda tangent, result, x: jnp.where(result != 0, tangent, 0))


def _mix(x: UInt32[Array, "*shape"]) -> UInt32[Array, "*shape"]:
    """MurmurHash3's finalizer: a bijection in which each input bit flips half the output bits."""
    x = (x ^ (x >> 16)) * np.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * np.uint32(0xC2B2AE35)
    return x ^ (x >> 16)


def _counter(shape: tuple[int, ...]) -> UInt32[Array, "*shape"]:
    return jax.lax.iota(jnp.uint32, math.prod(shape)).reshape(shape)


def _fold_in(key: UInt32[Array, "2"], data: ArrayLike) -> UInt32[Array, "*shape 2"]:
    """`jax.random.fold_in` for the dropout generator, cheap enough to repeat for every element.

    `data` is usually a constant, and so are its hashes. Deriving the key for one call of dropout
    then needs no kernel of its own.
    """
    first = _mix(jnp.asarray(data, jnp.uint32) + _GOLDEN)
    offsets = jnp.stack([first, _mix(first + _GOLDEN)], axis=-1)
    return jnp.broadcast_to(key, offsets.shape) * _GOLDEN + offsets


def _bits(key: UInt32[Array, "2"], width: int, shape: tuple[int, ...]) -> Array:
    if width > 32:
        raise NotImplementedError("The dropout generator draws at most 32 bits.")
    return _mix((_counter(shape) * _GOLDEN + key[0]) ^ key[1]).astype(f"uint{width}")


_COUNTER_HASH = define_prng_impl(
    key_shape=(2,),
    seed=lambda seed: _fold_in(jnp.full(2, _GOLDEN), seed),
    split=lambda key, shape: _fold_in(~key, _counter(shape)),
    random_bits=_bits,
    fold_in=_fold_in,
    name="counter_hash",
    tag="hash",
)


def fast_dropout_key(key: PRNGKeyArray) -> PRNGKeyArray:
    """Convert one of JAX's usual keys into a key of a generator that is cheap enough for dropout.

    JAX's default, Threefry, takes twenty rounds, and a mask needs no such strength. Here element i
    of a draw is a keyed hash of i, which XLA fuses into whatever uses it. The key works with all of
    `jax.random`. Fold steps and devices into `key` first, as only Threefry mixes them thoroughly.
    """
    # The barrier keeps XLA from copying Threefry into every kernel that draws a mask.
    words = jax.lax.optimization_barrier(jax.random.bits(key, (2,), jnp.uint32))
    return jax.random.wrap_key_data(words, impl=_COUNTER_HASH)

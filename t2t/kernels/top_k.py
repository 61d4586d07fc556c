"""The largest few of very many numbers."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

_BLOCK = 128


def top_k(
    x: Float[Array, "rows parts columns"], k: int
) -> tuple[Float[Array, "rows k"], Int[Array, "rows k"], Int[Array, "rows k"]]:
    """Each row's k largest, with their parts and columns.

    They lie in the k blocks with the largest maxima, and a maximum is far cheaper than a sort.
    """
    rows, parts, columns = x.shape
    blocks = -(-columns // _BLOCK)
    x = jnp.pad(x, [(0, 0), (0, 0), (0, blocks * _BLOCK - columns)], constant_values=-jnp.inf)
    x = x.reshape(rows, parts * blocks, _BLOCK)
    _, chosen = jax.lax.top_k(x.max(axis=2), min(k, parts * blocks))
    values, places = jax.lax.top_k(_take(x, chosen).reshape(rows, -1), k)
    part, block = jnp.divmod(_take(chosen, places // _BLOCK), blocks)
    return values, part, jnp.minimum(block * _BLOCK + places % _BLOCK, columns - 1)


def _take(array: Array, indices: Array) -> Array:
    return jax.vmap(lambda row, own: row[own])(array, indices)

"""A fast top-k over long rows, such as the scores of every beam and token."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

_BLOCK = 128


def top_k(
    x: Float[Array, "rows parts columns"], k: int
) -> tuple[Float[Array, "rows k"], Int[Array, "rows k"], Int[Array, "rows k"]]:
    """The k largest values in each row of `x`, and their indices on its last two axes.

    They lie in the k blocks with the largest maxima, and a maximum is far cheaper than a sort.
    """
    rows, parts, columns = x.shape
    # Only rows under one block are padded: padding makes a CPU compute `x` a number at a time.
    x = jnp.pad(x, [(0, 0), (0, 0), (0, max(0, _BLOCK - columns))], constant_values=-jnp.inf)
    whole = (columns - 1) // _BLOCK
    first, last = jnp.split(x, [whole * _BLOCK], axis=2)
    maxima = first.reshape(rows, parts, whole, _BLOCK).max(axis=3), last.max(axis=2, keepdims=True)
    by_row = jnp.concatenate(maxima, axis=2).reshape(rows, -1)
    part, block = jnp.divmod(jax.lax.top_k(by_row, min(k, by_row.shape[1]))[1], whole + 1)

    def read(row: Array, part: Array, block: Array) -> tuple[Array, Array]:
        start = jnp.minimum(block * _BLOCK, x.shape[2] - _BLOCK)  # The last overlaps another.
        values = jax.lax.dynamic_slice(row, (part, start), (1, _BLOCK))[0]
        block_columns = start + jnp.arange(_BLOCK)
        return jnp.where(block_columns < block * _BLOCK, -jnp.inf, values), jnp.minimum(
            block_columns, columns - 1
        )

    values, read_columns = jax.vmap(jax.vmap(read, (None, 0, 0)))(x, part, block)
    best, places = jax.lax.top_k(values.reshape(rows, -1), k)
    return best, _take(part, places // _BLOCK), _take(read_columns.reshape(rows, -1), places)


def _take(array: Array, indices: Array) -> Array:
    return jax.vmap(lambda row, chosen: row[chosen])(array, indices)

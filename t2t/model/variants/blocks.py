"""Helpers that cut a sequence into blocks, for local and linear attention."""

import jax.numpy as jnp
from jaxtyping import Array


def in_blocks(x: Array, size: int, axis: int) -> Array:
    """Split `axis` into blocks of `size`, and pad the last block with zeros."""
    padded = jnp.pad(x, [(0, -n % size if i == axis else 0) for i, n in enumerate(x.shape)])
    return padded.reshape(*x.shape[:axis], -1, size, *x.shape[axis + 1 :])


def joined(x: Array, axis: int) -> Array:
    return x.reshape(*x.shape[:axis], -1, *x.shape[axis + 2 :])


def coordinates(positions: Array, grid: tuple[int, ...]) -> list[Array]:
    """Each patch's coordinates.

    Patches are numbered row by row, and `grid` has the inner axes' sizes.
    """
    places = [positions]
    for size in reversed(grid):
        places[:1] = jnp.divmod(places[0], size)
    return places

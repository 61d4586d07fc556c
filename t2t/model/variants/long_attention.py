"""Two kinds of self-attention for long inputs, which cut a row into blocks.

Local attention (section 7) attends within a window, with global tokens if wanted (Beltagy et al.
2020). Linear attention (Katharopoulos et al. 2020) replaces exp(q·k) with f(q)·f(k).
"""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, PyTree

from t2t.data.sides import Side
from t2t.model.attention import AttentionFn, repeat_kv, scaled_dot_product_attention
from t2t.model.layers import dropout

_SMALLEST_LOCAL_BLOCK = 16
_LINEAR_BLOCK = 64
_Cells = tuple[Array, Array]  # Two arrays: the positions and the segment ids of some tokens.


@dataclass(frozen=True)
class Window:
    """An `AttentionFactory` for local self-attention."""

    radius: int
    """How many positions a token attends to in each direction, on each axis of the source."""
    global_tokens: int = 0
    """The number of leading tokens that attend to all tokens, and that all tokens attend to."""
    grid: tuple[int, ...] = ()
    """If the source is a grid of patches, the size of each axis after the first."""

    def __call__(self, queries: Side, keys: Side, causal: bool) -> AttentionFn:
        cells = jnp.asarray(queries.positions), jnp.asarray(queries.segments)
        offsets = self.offsets(causal)
        # If the blocks in reach would cover the whole row anyway, use plain masked attention.
        if len(offsets) * self.block + self.global_tokens >= cells[0].shape[1]:
            return partial(scaled_dot_product_attention, mask=self.mask(cells, cells, causal))
        return _BlockwiseWindow(self, cells, offsets, causal).attend

    @property
    def block(self) -> int:
        return max(_SMALLEST_LOCAL_BLOCK, self.radius)

    def mask(self, queries: _Cells, keys: _Cells, causal: bool) -> Array:
        """Return a mask [..., queries, keys] of the keys that each query may attend to."""
        (mine, my_segment), (theirs, their_segment) = (
            [x[..., :, None] for x in queries],
            [x[..., None, :] for x in keys],
        )
        is_near = jnp.bool(True)
        for one, other in zip(*(coordinates(x, self.grid) for x in (mine, theirs)), strict=True):
            is_near &= abs(one - other) <= self.radius
        is_global = jnp.minimum(mine, theirs) < self.global_tokens
        mask = (my_segment == their_segment) & (is_near | is_global)
        return mask & (mine >= theirs) if causal else mask

    def offsets(self, causal: bool) -> list[int]:
        """Return the offsets, in blocks, of all the blocks that one block's tokens can reach."""
        reach, stride = np.arange(-self.radius, self.radius + 1), 1
        distances = reach
        for size in reversed(self.grid):
            stride *= size
            distances = np.add.outer(stride * reach, distances).ravel()
        # A packed sequence may begin partway through a block, and its global tokens may spill into
        # the next one. So the neighboring blocks must reach that far too.
        distances = np.append(distances, np.arange(1 - self.global_tokens, self.global_tokens))
        block_distances = np.union1d(distances // self.block, -(-distances // self.block))
        return [offset for offset in block_distances.tolist() if offset <= 0 or not causal]


class _BlockwiseWindow:
    """Local attention, computed block by block.

    Each block attends to its neighboring blocks and to its sequence's global tokens.
    """

    def __init__(self, window: Window, cells: _Cells, offsets: list[int], causal: bool) -> None:
        self.size, self.offsets = window.block, offsets
        self.has_globals = window.global_tokens > 0
        query_cells = positions, segments = tuple(
            _split_into_blocks(x, self.size, 1) for x in cells
        )
        numbers = jnp.arange(positions.shape[1])[None, :, None]
        starts = numbers * self.size - positions[:, :, :1]
        self.globals = starts + jnp.arange(window.global_tokens)[None, None]
        is_far = ~jnp.isin(self.globals // self.size - numbers, jnp.array(offsets))
        far = self._globals_of(positions), jnp.where(is_far, self._globals_of(segments), -1)
        seen: Any = tuple(
            jnp.concatenate([self._neighbors_of(x, 1), more], axis=2)
            for x, more in zip(query_cells, far, strict=True)
        )
        self.mask = window.mask((positions, segments), seen, causal)
        looks_far = self.has_globals and not causal
        self.far_mask = window.mask(far, (positions, segments), causal) if looks_far else None

    def attend(
        self,
        queries: Float[Array, "batch heads length d_k"],
        keys: Float[Array, "batch kv_heads length d_k"],
        values: Float[Array, "batch kv_heads length d_v"],
        dropout_rate: float = 0.0,
        rngs: nnx.Rngs | None = None,
    ) -> Float[Array, "batch heads length d_v"]:
        """Compute equation 1 block by block. A global token's softmax sums over all blocks."""
        _, heads, length, d_k = queries.shape
        q, k, v = (
            _split_into_blocks(repeat_kv(x, heads), self.size, 2) for x in (queries, keys, values)
        )
        of_heads = jax.vmap(self._globals_of, 1, 1)

        def seen(x: Array) -> Array:
            return jnp.concatenate([self._neighbors_of(x, 2), of_heads(x)], axis=3)

        def scores_of(q: Array, k: Array, mask: Array) -> Array:
            scores = jnp.einsum("bhnqd,bhnkd->bhnqk", q, k, preferred_element_type=jnp.float32)
            return jnp.where(mask[:, None], scores * d_k**-0.5, -1e30)

        def peak_of(scores: Array) -> Array:
            return jax.lax.stop_gradient(scores).max(axis=-1, keepdims=True)

        def sums_of(scores: Array, v: Array) -> tuple[Array, Array]:
            weights = jnp.exp(scores)
            kept = dropout(weights, dropout_rate, rngs).astype(v.dtype)
            return (kept @ v).astype(jnp.float32), weights.sum(axis=-1, keepdims=True)

        scores = scores_of(q, seen(k), self.mask)
        if self.far_mask is None:
            sums, totals = sums_of(scores - peak_of(scores), seen(v))
        else:
            far = scores_of(of_heads(q), k, self.far_mask)
            peak = self._combine_at_globals("max", peak_of(scores), peak_of(far))
            parts = sums_of(scores - peak, seen(v)), sums_of(far - of_heads(peak), v)
            sums, totals = map(partial(self._combine_at_globals, "add"), *parts)
        return _join_blocks(sums / totals, 2)[:, :, :length].astype(values.dtype)

    def _neighbors_of(self, x: Array, axis: int) -> Array:
        """For each block along `axis`, concatenate the neighboring blocks that it attends to."""
        margin, count = -self.offsets[0], x.shape[axis]
        padded = jnp.pad(x, [(margin, margin) if i == axis else (0, 0) for i in range(x.ndim)])
        firsts = (margin + offset for offset in self.offsets)
        parts = [jax.lax.slice_in_dim(padded, first, first + count, axis=axis) for first in firsts]
        return jnp.concatenate(parts, axis=axis + 1)

    def _globals_of(self, x: Array) -> Array:
        """Gather each block's global tokens from `x`, which is [batch, blocks, tokens, ...]."""
        if not self.has_globals:
            return x[:, :, :0]
        return jax.vmap(lambda row, cells: row[cells])(_join_blocks(x, 1), self.globals)

    def _combine_at_globals(self, how: str, x: Array, parts: Array) -> Array:
        """Scatter `parts` into `x` at the global tokens' indices. `how` is "max" or "add".

        `x` has the shape [batch, heads, blocks, cells, d].
        """

        def of_row(row: Array, cells: Array, parts: Array) -> Array:
            return getattr(row.at[:, cells], how)(parts)

        return jax.vmap(of_row)(_join_blocks(x, 2), self.globals, parts).reshape(x.shape)


def feature_map(x: Array) -> Array:
    """Linear attention's f(x) = elu(x) + 1, in fp32 because it is summed over a whole sequence."""
    return jax.nn.elu(x.astype(jnp.float32)) + 1


def append_ones(values: Array) -> Array:
    """Append a column of 1s, so that a weighted sum also gives the sum of its weights."""
    return jnp.concatenate([values, jnp.ones_like(values[..., :1])], axis=-1).astype(jnp.float32)


def divide_by_total(sums: Array) -> Array:
    """Divide weighted sums by their total weight, the last column that `append_ones` added."""
    return sums[..., :-1] / (sums[..., -1:] + 1e-9)


def linear_attention(queries: Side, keys: Side, causal: bool) -> AttentionFn:
    """Return a linear-attention function: quadratic within blocks, running sums between them."""
    size = min(_LINEAR_BLOCK, queries.segments.shape[1])
    segments = _split_into_blocks(jnp.asarray(queries.segments), size, 1)[:, None]
    mask = segments[..., :, None] == segments[..., None, :]
    mask = jnp.tril(mask) if causal else mask

    def attend(
        queries: Float[Array, "batch heads length d_k"],
        keys: Float[Array, "batch kv_heads length d_k"],
        values: Float[Array, "batch kv_heads length d_v"],
        **no_dropout: object,
    ) -> Float[Array, "batch heads length d_v"]:
        _, heads, length, _ = queries.shape
        arrays = feature_map(queries), feature_map(keys), append_ones(values)
        q, k, v = (_split_into_blocks(repeat_kv(x, heads), size, 2) for x in arrays)
        sums = jnp.where(mask, q @ k.mT, 0) @ v + _sum_over_other_blocks(
            q, k, v, segments, ahead=False
        )
        if not causal:
            sums += _sum_over_other_blocks(q, k, v, segments, ahead=True)
        return divide_by_total(_join_blocks(sums, 2)[:, :, :length]).astype(values.dtype)

    return attend


def _sum_over_other_blocks(q: Array, k: Array, v: Array, segments: Array, ahead: bool) -> Array:
    """Sum (q·k) v over each query's own sequence in earlier blocks, or later blocks if `ahead`."""
    leaving = segments[..., 0 if ahead else -1]  # The sequence that may reach into the next block.
    block_sums = jnp.where((segments == leaving[..., None])[..., None], k, 0).mT @ v

    def carry_sums(before: PyTree, block: PyTree) -> tuple[PyTree, PyTree]:
        (sums, segment), (more, next_segment) = before, block
        goes_on = (segment == next_segment)[..., None, None]
        return (jnp.where(goes_on, sums, 0) + more, next_segment), before

    blocks = jnp.moveaxis(block_sums, 2, 0), jnp.moveaxis(leaving, 2, 0)
    nothing = tuple(jnp.zeros_like(x[0]) for x in blocks)
    _, carried = jax.lax.scan(carry_sums, nothing, blocks, reverse=ahead)
    sums, entering = (jnp.moveaxis(x, 0, 2) for x in carried)
    return jnp.where((segments == entering[..., None])[..., None], q @ sums, 0)


def _split_into_blocks(x: Array, size: int, axis: int) -> Array:
    """Split `axis` into blocks of `size`, and pad the last block with zeros."""
    padded = jnp.pad(x, [(0, -n % size if i == axis else 0) for i, n in enumerate(x.shape)])
    return padded.reshape(*x.shape[:axis], -1, size, *x.shape[axis + 1 :])


def _join_blocks(x: Array, axis: int) -> Array:
    """Undo `_split_into_blocks`, but keep its padding."""
    return x.reshape(*x.shape[:axis], -1, *x.shape[axis + 2 :])


def coordinates(positions: Array, grid: tuple[int, ...]) -> list[Array]:
    """Convert patches' flat `positions` into one array of coordinates for each axis of the grid.

    Patches are numbered row by row, and `grid` has the inner axes' sizes.
    """
    places = [positions]
    for size in reversed(grid):
        places[:1] = jnp.divmod(places[0], size)
    return places

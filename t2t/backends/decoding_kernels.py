"""A decoding step's products and attention, in the form that is fastest on the device.

A step has few rows, so reading the weights and the cache costs as much as the arithmetic. XLA's
CPU routine also repacks its right side on every call, which the kernels in `cpu/` never do.

A fast top-k over long rows, such as the scores of every beam and token.
"""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
from jax.sharding import Mesh
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int, Int8, Shaped

from t2t.backends import devices
from t2t.backends.checking import fast_paths_allowed
from t2t.backends.cpu import build
from t2t.runtime import machine

# The parts of the model for which decoding has a fast path.
ATTENTION, NORM = "attention (equation 1)", "the norm"
LINEAR, OUTPUT_LAYER = "the linear layer", "the output layer"
_FEW_ROWS = 8
# Without it, XLA folds the transposes back into the product.
_as_written = jax.lax.optimization_barrier
_traced_once = partial(jax.jit, static_argnums=0)  # For all layers of one shape.


@dataclass(frozen=True)
class Kernels:
    on_cpu: bool = False
    has_avx2: bool = False
    threads: int = 1
    plain_parts: frozenset[str] = frozenset()
    """The parts whose fast path must not be used, because their code has been edited."""

    @classmethod
    def of(cls, mesh: Mesh) -> "Kernels":
        if not devices.is_cpu(mesh):
            return cls()
        has_avx2 = fast_paths_allowed() and build.is_available()
        return cls(True, has_avx2, max(1, machine.cores() // len(mesh.local_devices)))

    @_traced_once
    def float_product(
        self,
        x: Float[Array, "rows inputs"],
        weight: Float[Array, "outputs inputs"],
        needed: Bool[Array, " rows"] | None = None,
    ) -> Float[Array, "rows outputs"]:
        """x times a matrix. A row that is not `needed` may get zeros, which cost nothing."""
        if weight.dtype == x.dtype == jnp.float32 and self._suits_avx2(x, weight):
            arrays = x, weight, _or_all(needed, x)
            return build.call("float_product", (len(x), len(weight)), self.threads, *arrays)
        if self.on_cpu and len(x) <= _FEW_ROWS:
            return _as_written(_dot(weight, _as_written(x.T), 0, jnp.float32)).T
        return _dot(x, weight, 1, jnp.float32)

    @_traced_once
    def int8_product(
        self,
        x: Float[Array, "rows inputs"],
        weight: Int8[Array, "outputs inputs"],
        scales: Float[Array, " outputs"],
        needed: Bool[Array, " rows"] | None = None,
    ) -> Float[Array, "rows outputs"]:
        """x times an int8 matrix. Each row of `x` gets its own scale, so rows are independent."""
        x, weight, scales = x.astype(jnp.float32), weight.astype(jnp.int8), jnp.float32(scales)
        if self._suits_avx2(x, weight):
            arrays = x, weight, _or_all(needed, x), scales
            return build.call("int8_product", (len(x), len(weight)), self.threads, *arrays)
        sizes = jnp.pad(jnp.abs(x), [(0, 0), (0, x.shape[1] % 2)])
        pairs = sizes[:, ::2] + sizes[:, 1::2]  # AVX2 has 16 bits for two neighbours' products.
        row_scales = jnp.maximum(pairs.max(axis=1, keepdims=True), 1e-30) * (1 / 127)
        rounded = jnp.round(x * (1 / row_scales)).astype(jnp.int8)
        if not self.on_cpu:  # In int8, cuBLAS takes only sizes that are multiples of four.
            rounded, weight = (
                jnp.pad(a, [(0, -n % 4) for n in a.shape]) for a in (rounded, weight)
            )
        product = _dot(rounded, weight, 1, jnp.int32)[: len(x), : len(scales)]
        return product.astype(jnp.float32) * row_scales * scales[None]

    def product_at(
        self,
        x: Float[Array, "rows inputs"],
        weight: Shaped[Array, "outputs inputs"],
        scales: Float[Array, " outputs"] | None,
        outputs: Int[Array, "rows chosen"],
        needed: Bool[Array, " rows"] | None = None,
    ) -> Float[Array, "rows chosen"]:
        """Each row's own `outputs` of `int8_product`, or without `scales` of `float_product`."""
        if scales is not None:  # The C++ code reads bytes, whatever type a file gave them.
            weight, scales = weight.astype(jnp.int8), jnp.float32(scales)
        usual = x, weight, _or_all(needed, x)
        if x.dtype == jnp.float32 and self._suits_avx2(x, weight):
            if scales is not None:
                return build.call(
                    "int8_product_at", outputs.shape, self.threads, *usual, scales, outputs
                )
            if weight.dtype == jnp.float32:
                return build.call("float_product_at", outputs.shape, self.threads, *usual, outputs)

        def of_row(row: Array, chosen: Array) -> Array:
            if scales is None:
                return Kernels().float_product(row[None], weight[chosen])[0]
            return Kernels().int8_product(row[None], weight[chosen], scales[chosen])[0]

        return jax.vmap(of_row)(x, outputs)

    def choose_tokens(
        self,
        estimates: Float[Array, "sentences beams vocabulary"],
        certain: Int[Array, "sentences tokens"],
        count: int,
        needed: Bool[Array, "sentences beams"],
    ) -> Int[Array, "sentences beams count"]:
        """The `certain` tokens and those of the highest estimates, once each and in any order."""
        sentences, beams, size = estimates.shape
        if self.has_avx2:
            arrays = estimates.reshape(-1, size), certain.clip(0, size - 1), needed.ravel()
            tokens = build.call("choose_tokens", (sentences * beams, count), self.threads, *arrays)
            return tokens.astype(jnp.int32).reshape(sentences, beams, count)
        cells = jnp.arange(sentences)[:, None], certain
        is_certain = jnp.zeros((sentences, size), bool).at[cells].set(True)
        return jax.lax.top_k(jnp.where(is_certain[:, None], jnp.inf, estimates), count)[1]

    @_traced_once
    def attend(
        self,
        queries: Float[Array, "batch heads queries d_k"],
        keys: Float[Array, "batch kv_heads keys d_k"],
        values: Float[Array, "batch kv_heads keys d_v"],
        mask: Bool[Array, "batch #queries keys"],
        bias: Float[Array, "batch heads #queries keys"] | None = None,
        **no_dropout: object,
    ) -> Float[Array, "batch heads queries d_v"]:
        """Equation 1 on a CPU, for a step's few queries or for an encoder's self-attention."""
        (batch, heads, count, d_k), (*_, slots, d_v) = queries.shape, values.shape
        bias = jnp.zeros((batch, heads, 1, slots)) if bias is None else bias.astype(jnp.float32)
        if (group := heads // keys.shape[1]) > 1:  # A group's heads become more queries of one.
            mask = jnp.tile(jnp.broadcast_to(mask, (batch, count, slots)), (1, group, 1))
            bias = jnp.broadcast_to(bias, (batch, heads, count, slots))
            queries, bias = (x.reshape(*keys.shape[:2], group * count, -1) for x in (queries, bias))
            return self.attend(queries, keys, values, mask, bias).reshape(batch, heads, count, d_v)
        is_fp32 = queries.dtype == keys.dtype == values.dtype == jnp.float32
        if self.has_avx2 and is_fp32 and d_k == d_v and d_k % 32 == 0:
            arrays = queries, keys, values, jnp.broadcast_to(mask, (batch, count, slots)), bias
            kernel = "attend_densely" if count == slots > _FEW_ROWS else "attend"
            return build.call(kernel, (batch, heads, count, d_v), self.threads, *arrays)
        columns = _as_written(queries.swapaxes(2, 3))
        scores = jnp.einsum("bhkd,bhdq->bhkq", keys, columns, preferred_element_type=jnp.float32)
        scores = _as_written(scores).swapaxes(2, 3) * d_k**-0.5 + bias
        weights = jax.nn.softmax(jnp.where(mask[:, None], scores, -1e30))
        return jnp.einsum("bhqk,bhkd->bhqd", weights.astype(values.dtype), values)

    def normalize(
        self, x: Float[Array, "*rows columns"], epsilon: float, center: bool
    ) -> Float[Array, "*rows columns"]:
        """Layer norm, or without `center` RMS norm, before the learned scale and bias.

        XLA's order of summation depends on the batch's shape, and rounding to int8 would amplify
        the difference. The C++ kernel always sums in the same order.
        """
        if self.has_avx2 and x.dtype == jnp.float32 and x.shape[-1] % 8 == 0:
            arrays = x.reshape(-1, x.shape[-1]), jnp.float32(epsilon), jnp.bool(center)
            return build.call("normalize", x.shape, self.threads, *arrays)
        x = x - x.mean(-1, keepdims=True) if center else x
        return x * jax.lax.rsqrt(jnp.square(x).mean(-1, keepdims=True) + epsilon)

    def log_softmax(self, x: Float[Array, "*rows columns"]) -> Float[Array, "*rows columns"]:
        if not self.has_avx2 or x.dtype != jnp.float32 or x.shape[-1] < 8:
            return jax.nn.log_softmax(x)
        rows = x.reshape(-1, x.shape[-1])
        return x - build.call("log_sum_exp_of_rows", (*x.shape[:-1], 1), self.threads, rows)

    def _suits_avx2(self, x: Array, weight: Array) -> bool:
        """Whether to use the C++ product. It needs rows of whole 32-byte vectors."""
        fits = x.shape[1] * weight.dtype.itemsize % 32 == 0 and len(weight) >= 4
        return self.has_avx2 and fits and weight.size > 0


def _or_all(needed: Array | None, x: Array) -> Array:
    return jnp.ones(len(x), bool) if needed is None else needed


def _dot(left: Array, right: Array, axis: int, dtype: DTypeLike) -> Array:
    return jax.lax.dot_general(left, right, (((1,), (axis,)), ((), ())), None, dtype)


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

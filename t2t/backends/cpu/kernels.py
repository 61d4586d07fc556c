"""Decoding's inner loops on a CPU, which call the C++ in this folder.

A decoding step multiplies a few rows by every weight, so reading the weights and the KV cache costs
as much as the arithmetic. XLA's CPU routine also repacks the weight on every call, has slow integer
products on AVX2, and reads the whole cache. The C++ avoids all three, and skips the rows that are
not needed. Wherever it cannot be built or does not suit the shapes, the same is computed in JAX.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import optimization_barrier
from jax.sharding import Mesh
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Bool, Float

from t2t.backends.checking import fast_paths_allowed
from t2t.backends.cpu import build
from t2t.backends.decoding_kernels import ATTENTION, NORM, Extensions, Kernels, dot, jit_method
from t2t.runtime import machine

_FEW_ROWS = 8  # With this many rows or fewer, reading the weights dominates a product's time.


def cpu_kernels(mesh: Mesh) -> "CpuKernels":
    """Return the kernels for a mesh of CPU devices, giving each device an equal share of cores."""
    threads = max(1, machine.cores() // len(mesh.local_devices))
    return CpuKernels(has_avx2=fast_paths_allowed() and build.is_available(), threads=threads)


@dataclass(frozen=True)
class CpuKernels(Kernels):
    """The decoding kernels for a CPU. See `Kernels` for the documentation of overridden methods."""

    threads: int = 1

    def shared_by(self, streams: int) -> "CpuKernels":
        return replace(self, threads=max(1, self.threads // streams))

    def fast_paths(self) -> list[str]:
        parts = [ATTENTION, NORM] if self.has_avx2 else [ATTENTION]
        names = [*(part for part in parts if part not in self.plain_parts), *super().fast_paths()]
        instructions = "AVX-512" if build.avx512_extensions() else "AVX2"
        return [*names, f"{instructions} kernels"] if self.has_avx2 else names

    def attention(self, needed: Array | None = None) -> Callable[..., Array] | None:
        if ATTENTION in self.plain_parts:
            return None
        if not self.has_avx2:
            # Without the C++, `attend` beats plain attention only in a decoding step, which is the
            # caller that passes `needed`.
            return None if needed is None else self.attend
        return partial(self.attend, needed=needed)

    def skips_masked_keys(self, dtype: DTypeLike, d_k: int, d_v: int) -> bool:
        fits_the_cpp = dtype == jnp.float32 and d_k == d_v and d_k % 8 == 0
        return self.has_avx2 and ATTENTION not in self.plain_parts and fits_the_cpp

    def unwritten(self, shape: tuple[int, ...], dtype: DTypeLike, number: int) -> Array:
        call = jax.ffi.ffi_call("t2t_leave_unwritten", jax.ShapeDtypeStruct(shape, dtype))
        return call(number=np.int64(number))  # XLA would merge equal calls, and copy the result.

    def norm(self, width: int) -> Callable[[Array, float, bool], Array] | None:
        is_usable = self.has_avx2 and width % 8 == 0 and NORM not in self.plain_parts
        return self._normalize if is_usable else None

    @jit_method
    def product(
        self, x: Array, weight: Array, scales: Array | None = None, needed: Array | None = None
    ) -> Array:
        if scales is not None:  # The C++ reads raw bytes, so the types must be exactly these.
            x, weight, scales = x.astype(jnp.float32), weight.astype(jnp.int8), jnp.float32(scales)
        has_types = scales is not None or x.dtype == weight.dtype == jnp.float32
        if self.has_avx2 and has_types and len(weight) >= 4 and weight.size > 0:
            # The C++ reads rows of whole 32-byte vectors, and four outputs at a time.
            if padding := -weight.shape[1] % (32 // weight.dtype.itemsize):
                x, weight = (jnp.pad(each, [(0, 0), (0, padding)]) for each in (x, weight))
            kernel = "float_product" if scales is None else "int8_product"
            needed = jnp.ones(len(x), bool) if needed is None else needed
            arrays = jax.tree.leaves([x, weight, needed, scales])
            return self._call(kernel, (len(x), len(weight)), *arrays)
        if scales is None and len(x) <= _FEW_ROWS:
            # XLA copies a product's right operand into a new layout, so put the small `x` on the
            # right. Without the barriers, XLA would fold the transposes back into the product.
            return optimization_barrier(dot(weight, optimization_barrier(x.T), 0, jnp.float32)).T
        return super().product(x, weight, scales, needed)

    def _integer_dot(self, x: Array, weight: Array) -> Array:
        return dot(x, weight, 1, jnp.int32)

    def log_softmax(self, x: Array) -> Array:
        if not self.has_avx2 or x.dtype != jnp.float32 or x.shape[-1] < 8:
            return super().log_softmax(x)
        return x - self._call("log_sum_exp_of_rows", (*x.shape[:-1], 1), x.reshape(-1, x.shape[-1]))

    def best_extensions(
        self,
        logits: Array,
        banned: ArrayLike,
        only: ArrayLike,
        needed: Array,
        score: Callable[[Array], Array],
        k: int,
    ) -> Extensions:
        sentences, beams, size = logits.shape
        if not self.has_avx2 or logits.dtype != jnp.float32 or size < 8:
            return super().best_extensions(logits, banned, only, needed, score, k)
        # XLA would write and read all the logits several times. The C++ finishes a row at a time.
        rows = (jnp.broadcast_to(x, logits.shape).reshape(-1, size) for x in (logits, banned))
        only = jnp.broadcast_to(jnp.int32(only)[:, None], needed.shape)
        likeliest = self._call("likeliest", (sentences * beams, 2, k), *rows, needed, only)
        log_probs, tokens = likeliest.reshape(sentences, beams, 2, k).transpose(2, 0, 1, 3)
        scores, places = jax.lax.top_k(score(log_probs).reshape(sentences, -1), k)
        tokens = jnp.take_along_axis(tokens.reshape(sentences, -1), places, axis=1)
        return scores, places // k, tokens.astype(jnp.int32)

    @jit_method
    def attend(
        self,
        queries: Float[Array, "batch heads queries d_k"],
        keys: Float[Array, "batch kv_heads keys d_k"],
        values: Float[Array, "batch kv_heads keys d_v"],
        mask: Bool[Array, "batch #queries keys"],
        bias: Float[Array, "#batch heads #queries keys"] | None = None,
        needed: Bool[Array, "batch queries"] | None = None,
        **no_dropout: object,
    ) -> Float[Array, "batch heads queries d_v"]:
        """Equation 1, for a decoding step's few queries or for an encoder's self-attention."""
        (batch, heads, count, d_k), (*_, slots, d_v) = queries.shape, values.shape
        if needed is not None:  # Mask out unneeded queries, as the C++ skips whatever is masked.
            mask &= needed[:, :, None]
        bias = jnp.zeros((1, heads, 1, slots)) if bias is None else bias.astype(jnp.float32)
        if (group := heads // keys.shape[1]) > 1:
            # The heads that share their keys become one head with more queries.
            mask = jnp.tile(jnp.broadcast_to(mask, (batch, count, slots)), (1, group, 1))
            bias = jnp.broadcast_to(bias, (batch, heads, count, slots))
            queries, bias = (x.reshape(*keys.shape[:2], group * count, -1) for x in (queries, bias))
            needed = None if needed is None else jnp.tile(needed, (1, group))
            grouped = self.attend(queries, keys, values, mask, bias, needed)
            return grouped.reshape(batch, heads, count, d_v)
        if self.skips_masked_keys(jnp.result_type(queries, keys, values), d_k, d_v):
            # Always use the C++ here, because masked keys and values may be unwritten memory.
            stored = jnp.float16 if keys.dtype == values.dtype == jnp.float16 else jnp.float32
            queries, keys, values = jnp.float32(queries), keys.astype(stored), values.astype(stored)
            arrays = queries, keys, values, jnp.broadcast_to(mask, (batch, count, slots)), bias
            # The dense kernel is for an encoder: it reads masked keys, in tiles that are 16 wide.
            is_dense = needed is None and count == slots > _FEW_ROWS and d_k % 16 == 0
            kernel = "attend_densely" if is_dense else "attend"
            kernel = "attend_to_halves" if keys.dtype == jnp.float16 else kernel
            return self._call(kernel, (batch, heads, count, d_v), *arrays)
        # Put the few queries on the right of the product, because XLA repacks the right operand.
        columns = optimization_barrier(queries.swapaxes(2, 3))
        scores = jnp.einsum("bhkd,bhdq->bhkq", keys, columns, preferred_element_type=jnp.float32)
        scores = optimization_barrier(scores).swapaxes(2, 3) * d_k**-0.5 + bias
        weights = jax.nn.softmax(jnp.where(mask[:, None], scores, -1e30))
        return jnp.einsum("bhqk,bhkd->bhqd", weights.astype(values.dtype), values)

    def _normalize(self, x: Array, epsilon: float, center: bool) -> Array:
        """Apply layer norm, or RMS norm if not `center`, without the learned scale and bias.

        XLA's order of summation depends on the batch's shape, and rounding to int8 would amplify
        the difference. This kernel always sums in the same order.
        """
        rows = x.astype(jnp.float32).reshape(-1, x.shape[-1])
        return self._call("normalize", x.shape, rows, jnp.float32(epsilon), jnp.bool(center))

    def _call(self, kernel: str, shape: tuple[int, ...], *arrays: Array) -> Array:
        """Call a C++ kernel, whose result is an fp32 array of `shape`."""
        call = jax.ffi.ffi_call(f"t2t_{kernel}", jax.ShapeDtypeStruct(shape, "float32"))
        return call(*arrays, threads=np.int64(self.threads))

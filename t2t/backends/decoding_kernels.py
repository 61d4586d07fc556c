"""The matrix products and other inner loops of a decoding step, in JAX, for any device.

`Kernels.of(mesh)` gives the form that is fastest on a mesh's devices. The CPU's is in `cpu/`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
from jax.sharding import Mesh
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Bool, Float, Int, Shaped

from t2t.backends import Backend
from t2t.backends.checking import fast_paths_allowed
from t2t.backends.cpu import build

# The parts of the model for which decoding has a fast path, as messages name them.
ATTENTION, NORM, PRODUCTS = "attention (equation 1)", "the norm", "transposed and int8 weights"
ANY_TOKEN = -1  # In place of the only token that may come next, where there is a choice.
_TOP_K_BLOCK = 128

Extensions = tuple[Float[Array, "rows k"], Int[Array, "rows k"], Int[Array, "rows k"]]
"""The scores of a search's best extensions, the hypotheses that they extend, and their tokens."""

# Jitting a method traces it once for each shape of its arguments, instead of once for each layer.
jit_method = partial(jax.jit, static_argnums=0)


@dataclass(frozen=True)
class Kernels:
    """The device-specific operations of a decoding step. This base class suits GPUs and TPUs."""

    plain_parts: frozenset[str] = frozenset()
    """The parts of the model that must run as they are written, without their fast path."""
    has_avx2: bool = False
    """Whether the CPU's C++ kernels are built and allowed."""

    @staticmethod
    def of(mesh: Mesh) -> "Kernels":
        """Return the kernels for the mesh's devices. On a CPU, the first call may compile C++."""
        from t2t.backends.cpu.kernels import cpu_kernels  # That module imports this one.

        return cpu_kernels(mesh) if Backend.of(mesh).platform == "cpu" else Kernels()

    @staticmethod
    def prepare(mesh: Mesh) -> None:
        """Start, in the background, any compiling that `Kernels.of(mesh)` will need."""
        if Backend.of(mesh).platform == "cpu" and fast_paths_allowed():
            build.build_in_background()

    def shared_by(self, streams: int) -> "Kernels":
        """Return the kernels for one of `streams` searches that run at the same time."""
        return self

    def fast_paths(self) -> list[str]:
        """List the optimized replacements for model code that decoding uses with these kernels."""
        return [] if PRODUCTS in self.plain_parts else [PRODUCTS]

    def attention(self, needed: Array | None = None) -> Callable[..., Array] | None:
        """Return the device's attention kernel, or None if it has none.

        The encoder passes no `needed`. A decoding step passes a mask of the queries to compute.
        """
        return None

    def skips_masked_keys(self, dtype: DTypeLike, d_k: int, d_v: int) -> bool:
        """Whether attention never reads masked keys and values, rather than weighing them by 0."""
        return False

    def unwritten(self, shape: tuple[int, ...], dtype: DTypeLike, number: int) -> Array:
        """Return an array with any content, for a KV cache. Use it only if `skips_masked_keys`.

        `number` must differ between the arrays of one program.
        """
        return jnp.zeros(shape, dtype)

    def norm(self, width: int) -> Callable[[Array, float, bool], Array] | None:
        """Return a kernel `f(x, epsilon, center)` that normalizes vectors, or None if none fits."""
        return None

    @jit_method
    def product(
        self,
        x: Float[Array, "rows inputs"],
        weight: Shaped[Array, "outputs inputs"],
        scales: Float[Array, " outputs"] | None = None,
        needed: Bool[Array, " rows"] | None = None,
    ) -> Float[Array, "rows outputs"]:
        """Return `x @ weight.T` in fp32.

        With `scales`, the weight is in int8, and each row of `x` is rounded to int8 with a scale of
        its own, so no row's result depends on another row. A row that is not `needed` may be
        skipped, and then gets zeros.
        """
        if scales is None:
            return dot(x, weight, 1, jnp.float32)
        x, weight, scales = x.astype(jnp.float32), weight.astype(jnp.int8), jnp.float32(scales)
        # AVX2 adds the products of two neighboring inputs in 16 bits. To prevent overflow, each row
        # is scaled by its largest pair of neighbors, and not by its largest value.
        sizes = jnp.pad(jnp.abs(x), [(0, 0), (0, x.shape[1] % 2)])
        pairs = sizes[:, ::2] + sizes[:, 1::2]
        row_scales = jnp.maximum(pairs.max(axis=1, keepdims=True), 1e-30) * (1 / 127)
        product = self._integer_dot(jnp.round(x * (1 / row_scales)).astype(jnp.int8), weight)
        return product.astype(jnp.float32) * row_scales * scales[None]

    def _integer_dot(self, x: Array, weight: Array) -> Array:
        # In int8, cuBLAS takes only sizes that are multiples of four.
        left, right = (jnp.pad(a, [(0, -n % 4) for n in a.shape]) for a in (x, weight))
        return dot(left, right, 1, jnp.int32)[: len(x), : len(weight)]

    def log_softmax(self, x: Float[Array, "*rows columns"]) -> Float[Array, "*rows columns"]:
        return jax.nn.log_softmax(x)

    def allowed_log_probs(
        self,
        logits: Float[Array, "sentences beams vocabulary"],
        banned: Bool[ArrayLike, "#sentences #beams #vocabulary"],
        only: Int[ArrayLike, " #sentences"],
    ) -> Float[Array, "sentences beams vocabulary"]:
        """Return log-probabilities, with minus infinity for tokens that may not come next."""
        token = jnp.asarray(only)[:, None, None]
        is_other = (token != ANY_TOKEN) & (token != jnp.arange(logits.shape[2])[None, None])
        return jnp.where(is_other | banned, -jnp.inf, self.log_softmax(logits))

    def best_extensions(
        self,
        logits: Float[Array, "sentences beams vocabulary"],
        banned: Bool[ArrayLike, "#sentences #beams #vocabulary"],
        only: Int[ArrayLike, " #sentences"],
        needed: Bool[Array, "sentences beams"],
        score: Callable[[Array], Array],
        k: int,
    ) -> Extensions:
        """Return each sentence's `k` best extensions of a hypothesis by a token that is allowed.

        `score` maps log-probabilities [sentences, beams, tokens] to the extensions' scores. It must
        keep the order of a hypothesis's tokens. A hypothesis that is not `needed` may be left out.
        """
        return top_k(score(self.allowed_log_probs(logits, banned, only)), k)


def dot(left: Array, right: Array, axis: int, dtype: DTypeLike) -> Array:
    """Multiply two matrices into `dtype`, contracting axis 1 of `left` with `axis` of `right`."""
    return jax.lax.dot_general(left, right, (((1,), (axis,)), ((), ())), None, dtype)


def top_k(x: Float[Array, "rows parts columns"], k: int) -> Extensions:
    """Return the k largest values in each row of `x`, and their indices on its last two axes.

    A row is long, such as the scores of every beam and token, so it is cut into blocks. The k
    largest values lie in the k blocks with the largest maxima, and only those blocks are sorted.
    """
    (rows, parts, columns), size = x.shape, _TOP_K_BLOCK
    # Pad only rows shorter than a block, because padding stops a CPU from vectorizing `x`.
    x = jnp.pad(x, [(0, 0), (0, 0), (0, max(0, size - columns))], constant_values=-jnp.inf)
    whole = (columns - 1) // size
    first, last = jnp.split(x, [whole * size], axis=2)
    maxima = first.reshape(rows, parts, whole, size).max(axis=3), last.max(axis=2, keepdims=True)
    by_row = jnp.concatenate(maxima, axis=2).reshape(rows, -1)
    part, block = jnp.divmod(jax.lax.top_k(by_row, min(k, by_row.shape[1]))[1], whole + 1)

    def read_block(row: Array, part: Array, block: Array) -> tuple[Array, Array]:
        # A short last block is read with the tail of the previous block, and that tail is masked.
        start = jnp.minimum(block * size, x.shape[2] - size)
        values = jax.lax.dynamic_slice(row, (part, start), (1, size))[0]
        block_columns = start + jnp.arange(size)
        values = jnp.where(block_columns < block * size, -jnp.inf, values)
        return values, jnp.minimum(block_columns, columns - 1)

    values, read_columns = jax.vmap(jax.vmap(read_block, (None, 0, 0)))(x, part, block)
    best, places = jax.lax.top_k(values.reshape(rows, -1), k)
    take = jax.vmap(lambda row, chosen: row[chosen])
    return best, take(part, places // size), take(read_columns.reshape(rows, -1), places)

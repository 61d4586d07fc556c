"""The `matmul` that the model's layers call, and the types of weight on which it dispatches.

| type of weight   | holds                              | used by                       |
|------------------|------------------------------------|-------------------------------|
| `nnx.Param`      | an fp32 array                      | training                      |
| `DecodingWeight` | a transposed array, maybe in int8  | decoding                      |
| `RoundedWeight`  | an fp32 array, rounded when used   | `module()` of an int8 model   |

So training and decoding run the same `Transformer`, and only its weights differ. Every type reads
as the plain array: `weight[...]` and `x @ weight` work in any layer, only without the fast path.
"""

from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float

from t2t.backends.decoding_kernels import Kernels
from t2t.backends.training_ops import matmul_with_fast_gradient

Module = TypeVar("Module", bound=nnx.Module)


def matmul(
    x: Float[Array, "*batch inputs"],
    weight: nnx.Param | Array,
    dtype: DTypeLike,
    transpose: bool = False,
) -> Float[Array, "rows outputs"]:
    """Return `x @ weight`, with both factors in `dtype` and the leading axes of `x` flattened.

    With `transpose`, return `x @ weight.T`, for an embedding table. The result is in fp32, except
    that an `nnx.Param` without `transpose` gives `dtype`.
    """
    rows = x.reshape(-1, x.shape[-1])  # With two axes, XLA needs no transposes.
    if isinstance(weight, DecodingWeight) and weight.is_table == transpose:
        values, scales, needed = weight.get_raw_value()
        if scales is None:
            rows, values = rows.astype(dtype), values.astype(dtype)
        # Ignore the `needed` mask if the rows of `x` are not token positions, as with audio frames.
        needed = needed.ravel() if needed is not None and needed.shape == x.shape[:-1] else None
        return weight.kernels.product(rows, values, scales, needed)
    if isinstance(weight, RoundedWeight):
        return _rounded_product(rows, weight[...] if transpose else weight[...].T)
    if transpose:
        factors = rows.astype(dtype), weight[...].astype(dtype)
        return jnp.einsum("ri,oi->ro", *factors, preferred_element_type=jnp.float32)
    return matmul_with_fast_gradient(rows.astype(dtype), weight[...].astype(dtype))


class DecodingWeight(nnx.Param):
    """A weight matrix in decoding's layout, [outputs, inputs], in floats or in int8 with scales.

    Its raw value is `(values, scales, needed)`, where `needed` is set by `with_needed_rows`. Its
    metadata are the device's `kernels` and `is_table`. That flag marks an embedding table, which is
    already [outputs, inputs] in the model. Any other matrix has been transposed.
    """

    def get_value(self, *, index: Any = ...) -> Array:
        """Return `matrix[index]` in fp32 and in the model's layout. NNX's operators call this."""
        values, scales, _ = self.get_raw_value()
        # A lookup of tokens dequantizes only their rows.
        rows = index if self.is_table and not isinstance(index, tuple) else ...
        plain = values[rows].astype(jnp.float32)
        plain = plain if scales is None else plain * scales[rows][..., None]
        plain = plain if self.is_table else plain.T
        return plain if rows is index else plain[index]

    def __getattr__(self, name: str) -> Any:
        """Forward array attributes, such as `T` and `astype`, to the fp32 matrix."""
        if not name.startswith("_") and hasattr(jax.Array, name):
            return getattr(self.get_value(), name)
        return super().__getattr__(name)


class DecodingScale(nnx.Param):
    """A norm's learned scale, whose `kernel` metadata is the device's fast normalization."""


class RoundedWeight(nnx.Param):
    """An fp32 matrix whose products round both factors to int8, exactly as int8 decoding does.

    It can be trained. The gradient is that of the product without rounding, which is the
    straight-through estimator of quantization-aware training.
    """


def with_needed_rows(model: Module, needed: Bool[Array, "batch length"]) -> Module:
    """Return a copy of `model` whose matrix products may skip positions where `needed` is False.

    Such positions are the source's padding, or hypotheses that can no longer affect the search. No
    needed position reads them, so no result changes. The copy shares the model's arrays.
    """

    def with_mask(leaf: Any) -> Any:
        is_masked = isinstance(leaf, DecodingWeight)
        return leaf.copy((*leaf.get_raw_value()[:2], needed)) if is_masked else leaf

    return jax.tree.map(with_mask, model, is_leaf=lambda node: isinstance(node, nnx.Variable))


def _rounded_product(
    rows: Float[Array, "rows inputs"], weight: Float[Array, "outputs inputs"]
) -> Float[Array, "rows outputs"]:
    """Return `rows @ weight.T` computed in int8, with the gradient of the unrounded product."""
    rows = rows.astype(jnp.float32)
    fixed_rows, fixed_weight = jax.lax.stop_gradient((rows, weight))
    largest = jnp.abs(fixed_weight).max(axis=1)
    scales = jnp.where(largest == 0, 1, largest / 127)
    integers = jnp.round(fixed_weight / scales[:, None]).astype(jnp.int8)
    rounded, exact = Kernels().product(fixed_rows, integers, scales), rows @ weight.T
    return rounded + (exact - jax.lax.stop_gradient(exact))

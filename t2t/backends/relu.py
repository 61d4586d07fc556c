"""max(0, x), with a gradient that needs only its result.

`jax.nn.relu` keeps its input for the gradient too. Without that, a GPU applies the ReLU at the end
of the matrix product before it, and the widest activation of a layer is written once, not twice.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array


@jax.custom_jvp
def relu(x: Array) -> Array:
    return jnp.maximum(x, 0)


# XLA would rewrite `result > 0` as `x > 0`, and keep the input after all.
relu.defjvps(lambda tangent, result, x: jnp.where(result != 0, tangent, 0))

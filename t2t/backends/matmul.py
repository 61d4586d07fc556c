"""A matrix product whose gradient stays on the CPU's fast path.

A weight's gradient is x^T g. XLA gives a product with a transposed left side to a CPU routine of
little over half the speed, so there the transpose is made first. Accelerators need no such help.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float


@jax.custom_jvp
def matmul(
    x: Float[Array, "rows inputs"], weight: Float[Array, "inputs outputs"]
) -> Float[Array, "rows outputs"]:
    return x @ weight


@matmul.defjvp
def _product_rule(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Array, Array]:
    (x, weight), (dx, dweight) = primals, tangents
    x_t = jax.lax.platform_dependent(x.T, cpu=jax.lax.optimization_barrier, default=lambda x: x)
    return x @ weight, dx @ weight + jnp.einsum("ir,io->ro", x_t, dweight)

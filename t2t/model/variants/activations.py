"""The smooth successors of the paper's ReLU."""

from collections.abc import Callable
from functools import partial

import jax
from jaxtyping import Array


def gelu(x: Array) -> Array:
    """x Phi(x). `jax.nn.gelu` takes the complementary error function, which costs more."""
    return (0.5 * x * (1 + jax.lax.erf(x.astype("float32") * 0.5**0.5))).astype(x.dtype)


SMOOTH_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "gelu": gelu,
    "gelu_tanh": partial(jax.nn.gelu, approximate=True),
    "swish": jax.nn.silu,
}

"""The smooth successors of the paper's ReLU."""

from collections.abc import Callable
from functools import partial

import jax
from jaxtyping import Array

SMOOTH_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "gelu": partial(jax.nn.gelu, approximate=False),
    "gelu_tanh": partial(jax.nn.gelu, approximate=True),
    "swish": jax.nn.silu,
}

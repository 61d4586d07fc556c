"""The paper's ReLU, and its smooth successors."""

from collections.abc import Callable
from functools import partial

import jax
from jaxtyping import Array

from t2t.kernels.relu import relu

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": relu,
    "gelu": partial(jax.nn.gelu, approximate=False),
    "gelu_tanh": partial(jax.nn.gelu, approximate=True),
    "swish": jax.nn.silu,
}

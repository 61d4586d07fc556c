"""A model without its weights, and the names under which those weights are stored."""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

from t2t.config import ModelConfig
from t2t.errors import UserError
from t2t.model import Transformer

Parameters = dict[str, Any]
TABLES = {"embeddings.source", "embeddings.target", "embeddings.output"}  # A row for each token.
SCALES = ".scales"  # After a matrix's name, the scales that make its int8 numbers real.

# The values are part of the stored format. To rename an attribute, change its key here.
_STORED_WORDS = {
    "embeddings": "embeddings",
    "source": "source",
    "target": "target",
    "positions": "positions",
    "encoder": "encoder",
    "decoder": "decoder",
    "layers": None,
    "self_attention": "self_attention",
    "around_self_attention": "self_attention",
    "cross_attention": "cross_attention",
    "around_cross_attention": "cross_attention",
    "feed_forward": "feed_forward",
    "around_feed_forward": "feed_forward",
    "query": "query",
    "key": "key",
    "value": "value",
    "output": "output",
    "inner": "inner",
    "outer": "outer",
    "gate": "gate",
    "norm": "norm",
    "weight": "weight",
    "bias": "bias",
    "scale": "scale",
}


def stored_name(path: tuple[Any, ...]) -> str:
    words = (str(part) if isinstance(part, int) else _STORED_WORDS[part] for part in path)
    return ".".join(word for word in words if word)


def parameters_of(model: Transformer) -> Parameters:
    flat = nnx.to_flat_state(nnx.state(model, nnx.Param))
    return {stored_name(path): variable.get_value() for path, variable in flat}


def check_shapes(parameters: Mapping[str, Any], like: Mapping[str, Any], where: object) -> None:
    """Refuse weights with a tensor too few, too many, or of another shape."""
    wanted = {name: tuple(tensor.shape) for name, tensor in like.items()}
    found = {name: tuple(tensor.shape) for name, tensor in parameters.items()}
    for name in sorted(wanted | found):
        if wanted.get(name) != found.get(name):
            raise UserError(
                f"{where} does not fit the model's config. For the tensor {name}, it holds "
                f"{found.get(name, 'nothing')} and the config needs {wanted.get(name, 'nothing')}."
            )


@dataclass(frozen=True)
class Blueprint:
    """Hashable, so a compiled function takes it as a constant and the weights as arguments."""

    config: ModelConfig
    vocab_size: int
    dtype: Any = jnp.float32
    start_id: int | None = None

    def initialise(self, seed: int) -> Parameters:
        return parameters_of(self._construct(nnx.Rngs(seed)))

    def build(self, parameters: Parameters) -> Transformer:
        graph, state = nnx.split(_abstract(self))
        filled = nnx.map_state(lambda path, _: nnx.Param(parameters[stored_name(path)]), state)
        return nnx.merge(graph, filled)

    @property
    def shapes(self) -> dict[str, jax.ShapeDtypeStruct]:
        return parameters_of(_abstract(self))

    @property
    def parameter_count(self) -> int:
        return sum(math.prod(tensor.shape) for tensor in self.shapes.values())

    def _construct(self, rngs: nnx.Rngs) -> Transformer:
        return Transformer(
            self.config,
            self.vocab_size,
            rngs=rngs,
            dtype=self.dtype,
            start_id=self.start_id,
        )


class _OneKey(nnx.Rngs):
    """For shapes alone. Tracing a stream's counter would take longer than the whole model."""

    def params(self) -> jax.Array:
        return jax.random.key(0)


@functools.cache
def _abstract(blueprint: Blueprint) -> Transformer:
    return nnx.eval_shape(lambda: blueprint._construct(_OneKey()))

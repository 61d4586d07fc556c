"""From a `ModelSpec` and a dictionary of weights to a Flax module, and the weights' names."""

import functools
from typing import Any

import jax
from flax import nnx

from t2t.compress import lora
from t2t.config.spec import ModelSpec
from t2t.model import Transformer
from t2t.model.variants.task_layers import parts_with_task_layers
from t2t.parameters import Parameters

# The values are part of the stored format. To rename an attribute, change its key here.
_STORED_WORDS = {
    "embeddings": "embeddings",
    "source": "source",
    "target": "target",
    "positions": "positions",
    "position_bias": "positions",
    "encoder": "encoder",
    "decoder": "decoder",
    "layers": None,
    "self_attention": "self_attention",
    "self_attention_residual": "self_attention",
    "cross_attention": "cross_attention",
    "cross_attention_residual": "cross_attention",
    "feed_forward": "feed_forward",
    "feed_forward_residual": "feed_forward",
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
    "head": "head",
    "classes": "classes",
    "input_layer": "patches",
    "projection": None,
    "plain": None,
    "adapter": "adapter",
    "lora": "lora",
    "down": "down",
    "up": "up",
}


def stored_name(path: tuple[Any, ...]) -> str:
    words = (str(part) if isinstance(part, int) else _STORED_WORDS[part] for part in path)
    return ".".join(word for word in words if word)


def parameters_of(model: Transformer) -> Parameters:
    flat = nnx.to_flat_state(nnx.state(model, nnx.Param))
    return {stored_name(path): variable.get_value() for path, variable in flat}


def build_model(model_spec: ModelSpec, parameters: Parameters) -> Transformer:
    """A `Transformer` with these weights. Inside `jax.jit`, this costs nothing at run time."""
    graph, state = nnx.split(_abstract(model_spec))
    filled = nnx.map_state(lambda path, _: nnx.Param(parameters[stored_name(path)]), state)
    return nnx.merge(graph, filled)


def init_parameters(model_spec: ModelSpec, seed: int) -> Parameters:
    return parameters_of(_construct(model_spec, nnx.Rngs(seed)))


def parameter_shapes(model_spec: ModelSpec) -> dict[str, jax.ShapeDtypeStruct]:
    return parameters_of(_abstract(model_spec))


def _construct(model_spec: ModelSpec, rngs: nnx.Rngs) -> Transformer:
    model = Transformer(
        model_spec.config,
        model_spec.vocab_size,
        rngs=rngs,
        dtype=model_spec.dtype,
        start_id=model_spec.start_id,
        parts=parts_with_task_layers(model_spec),
    )
    if model_spec.adapt.method == "lora":
        lora.add_lora(model, model_spec.adapt.width, rngs)
    elif model_spec.adapt.method == "adapters":
        lora.add_adapters(model, model_spec.adapt.width, rngs)
    return model


class _OneKey(nnx.Rngs):
    """Random keys for finding shapes only.

    Tracing a real stream would take longer than the model.
    """

    def params(self) -> jax.Array:
        return jax.random.key(0)


@functools.cache
def _abstract(model_spec: ModelSpec) -> Transformer:
    return nnx.eval_shape(lambda: _construct(model_spec, _OneKey()))

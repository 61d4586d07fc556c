"""From a `ModelSpec` and a dictionary of weights to a Flax module, and the weights' names."""

import functools
from typing import Any

import jax
import numpy as np
from flax import nnx

from t2t.backends import traced_cache
from t2t.config.spec import ModelSpec
from t2t.model import Transformer, lora
from t2t.model.variants.plugged import with_plugin
from t2t.model.variants.task_layers import parts_with_task_layers
from t2t.parameters import Parameters

_TRIAL_VOCABULARY = 37
# The values are part of the stored format. To rename an attribute, change its key here.
_STORED_WORDS = {
    "embeddings": "embeddings",
    "source": "source",
    "target": "target",
    "positions": "positions",
    "source_positions": "source_positions",
    "source_norm": "source.norm",
    "target_norm": "target.norm",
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
    "first": "first",
    "second": "second",
    "projection": None,
    "plain": None,
    "adapter": "adapter",
    "lora": "lora",
    "down": "down",
    "up": "up",
}


def stored_name(path: tuple[Any, ...]) -> str:
    """A module's or a tensor's name in a file. A plug-in's own attributes keep their names."""
    return ".".join(filter(None, (_STORED_WORDS.get(part, str(part)) for part in path)))


def tensor_name(path: tuple[Any, ...], variable: nnx.Variable) -> str:
    """Muon, int8 and decoding take any `weight` for a matrix, which a plug-in's may not be."""
    is_no_matrix = path[-1] == "weight" and variable.get_value().ndim != 2
    return stored_name(path) + ("s" if is_no_matrix else "")


def parameters_of(model: Transformer) -> Parameters:
    flat = nnx.to_flat_state(nnx.state(model, nnx.Param))
    return {tensor_name(path, variable): variable.get_value() for path, variable in flat}


def build_model(model_spec: ModelSpec, parameters: Parameters) -> Transformer:
    """A `Transformer` with these weights. Inside `jax.jit`, this costs nothing at run time."""
    graph, state = nnx.split(abstract_model(model_spec))
    filled = nnx.map_state(lambda path, like: nnx.Param(parameters[tensor_name(path, like)]), state)
    return nnx.merge(graph, filled)


def init_parameters(model_spec: ModelSpec, seed: int) -> Parameters:
    return parameters_of(_construct(model_spec, nnx.Rngs(seed)))


def parameter_shapes(model_spec: ModelSpec) -> dict[str, jax.ShapeDtypeStruct]:
    key = "shapes", model_spec
    return traced_cache.remembered(key, lambda: parameters_of(abstract_model(model_spec)))


def parameter_count(model_spec: ModelSpec) -> int:
    return sum(like.size for like in parameter_shapes(model_spec).values())


def trial_spec(model_spec: ModelSpec) -> ModelSpec:
    """A model for testing a plug-in: as wide as the real one, but shallow and with few tokens."""
    config = model_spec.config
    shallow = {key: min(2, getattr(config, key)) for key in ("encoder_layers", "decoder_layers")}
    config = config.model_copy(update=shallow | {"next_word": False})
    return ModelSpec(config, _TRIAL_VOCABULARY, plugin=model_spec.plugin)


def trial_parameters(model_spec: ModelSpec) -> Parameters:
    """Initial weights with noise added, so that no part can hide behind a gate that starts at 0."""
    random = np.random.default_rng(0)
    initial = jax.device_get(jax.jit(init_parameters, static_argnums=(0, 1))(model_spec, 0))
    return {
        name: x
        + np.float32(random.normal(size=x.shape) * 0.3 / np.sqrt(max(x.shape[:-1], default=1)))
        for name, x in initial.items()
    }


def _construct(model_spec: ModelSpec, rngs: nnx.Rngs) -> Transformer:
    parts = parts_with_task_layers(model_spec)
    model = Transformer(
        model_spec.config,
        model_spec.vocab_size,
        rngs=rngs,
        dtype=model_spec.dtype,
        start_id=model_spec.start_id,
        parts=with_plugin(parts, model_spec.plugin) if model_spec.plugin else parts,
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
def abstract_model(model_spec: ModelSpec) -> Transformer:
    """The module with shapes in place of its weights. It is shared, and must not be changed."""
    return nnx.eval_shape(lambda: _construct(model_spec, _OneKey()))

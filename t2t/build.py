"""`ModelSpec`, which builds a Flax module from weights, and the names under
which those are stored.
"""

import functools
import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

from t2t.checkpoint.model_folder import ModelMetadata, Transform
from t2t.compress import lora
from t2t.config import MediaConfig, ModelConfig
from t2t.data.grammar import Grammar
from t2t.model import Transformer
from t2t.model.variants.other_ends import WithOtherEnds
from t2t.parameters import Parameters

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
    "patches": "patches",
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


@dataclass(frozen=True)
class ModelSpec:
    """Everything about a model except its weights.

    It is hashable, so a compiled function can take it as a constant, and the weights as arguments.
    """

    config: ModelConfig
    vocab_size: int
    dtype: Any = jnp.float32
    start_id: int | None = None
    classes: int = 0
    transforms: tuple[Transform, ...] = ()
    """The adapters or LoRA. int8 is not here, as it changes only how weights are stored."""
    media: MediaConfig | None = None
    grammar: Grammar | None = None
    input_only_id: int | None = None

    @classmethod
    def of(cls, metadata: ModelMetadata, dtype: Any = jnp.float32) -> "ModelSpec":
        tokenizer = metadata.task.tokenizer
        return cls(
            config=metadata.model,
            vocab_size=tokenizer.size,
            dtype=dtype,
            start_id=tokenizer.start_id,
            classes=len(tokenizer.labels),
            transforms=metadata.added_layers,
            media=tokenizer.media,
            grammar=tokenizer.grammar,
            input_only_id=tokenizer.input_only_id,
        )

    def initialize(self, seed: int) -> Parameters:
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
        model = self._without_added_layers(rngs)
        model.embeddings.input_only_id = self.input_only_id
        for transform in self.transforms:
            add = lora.add_lora if transform.kind == "lora" else lora.add_adapters
            add(model, transform.width, rngs)
        return model

    def _without_added_layers(self, rngs: nnx.Rngs) -> Transformer:
        config, size, dtype, start = self.config, self.vocab_size, self.dtype, self.start_id
        if any(ends := (self.classes, self.media, self.grammar)):
            return WithOtherEnds(config, size, *ends, rngs=rngs, dtype=dtype, start_id=start)
        return Transformer(config, size, rngs=rngs, dtype=dtype, start_id=start)


class _OneKey(nnx.Rngs):
    """Random keys for finding shapes only.

    Tracing a real stream would take longer than the model.
    """

    def params(self) -> jax.Array:
        return jax.random.key(0)


@functools.cache
def _abstract(model_spec: ModelSpec) -> Transformer:
    return nnx.eval_shape(lambda: model_spec._construct(_OneKey()))

"""Remat (gradient checkpointing): a layer keeps only its input for the backward pass."""

from typing import Any

from flax import nnx
from jaxtyping import Array

from t2t.model import Transformer


class _RematLayer(nnx.Module):
    def __init__(self, layer: Any) -> None:
        self.layer = layer

    @property
    def cross_attention(self) -> Any:
        return self.layer.cross_attention

    def __call__(self, x: Array, *others: Any, rngs: nnx.Rngs | None, **named: Any) -> Array:
        return nnx.remat(lambda x, rngs: self.layer(x, *others, rngs=rngs, **named))(x, rngs)


def with_remat(model: Transformer) -> Transformer:
    """Wrap the layers of `model` in place. Its results and its dropout masks stay the same."""
    stack: Any
    for stack in model.encoder, model.decoder:
        stack.layers = nnx.List([_RematLayer(layer) for layer in stack.layers])
    return model

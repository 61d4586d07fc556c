"""LoRA and adapters: small layers that wrap a trained model's linear layers from outside.

Both start by changing nothing. After training, LoRA can be merged into the matrices that it wraps.
"""

from collections.abc import Iterator

import jax
import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from t2t.model import Transformer
from t2t.model.attention import MultiHeadAttention
from t2t.model.layers import FeedForward, Linear
from t2t.parameters import Parameters

_LORA_DOWN, _LORA_UP = ".lora.down.weight", ".lora.up.weight"


class Bottleneck(nnx.Module):
    """A projection down to `width` followed by a projection up, whose matrix starts at zero."""

    def __init__(
        self, inputs: int, width: int, outputs: int, dtype: DTypeLike, rngs: nnx.Rngs, bias: bool
    ) -> None:
        self.down = Linear(inputs, width, dtype, rngs, bias)
        self.up = Linear(width, outputs, dtype, rngs, bias)
        self.up.weight = nnx.Param(jnp.zeros((width, outputs), jnp.float32))


class WithAdapter(nnx.Module):
    """y + Up(GELU(Down(y))), where y is a sub-layer's output (Houlsby et al. 2019)."""

    def __init__(self, plain: Linear, width: int, rngs: nnx.Rngs) -> None:
        d_model = plain.weight.shape[1]
        self.plain = plain
        self.adapter = Bottleneck(d_model, width, d_model, plain.dtype, rngs, bias=True)

    def __call__(self, x: Float[Array, "*batch inputs"]) -> Float[Array, "*batch d_model"]:
        y = self.plain(x)
        return y + self.adapter.up(jax.nn.gelu(self.adapter.down(y)))


class WithLora(nnx.Module):
    """x(W + AB), where AB has a low rank (Hu et al. 2021, with alpha equal to the rank)."""

    def __init__(self, plain: Linear, rank: int, rngs: nnx.Rngs) -> None:
        inputs, outputs = plain.weight.shape
        self.plain = plain
        self.lora = Bottleneck(inputs, rank, outputs, plain.dtype, rngs, bias=False)

    def __call__(self, x: Float[Array, "*batch inputs"]) -> Float[Array, "*batch outputs"]:
        return self.plain(x) + self.lora.up(self.lora.down(x))


def add_adapters(model: Transformer, width: int, rngs: nnx.Rngs) -> None:
    """Put an adapter after every attention and feed-forward sub-layer of `model`, in place."""
    for sublayer in _sublayers(model):
        last = "outer" if isinstance(sublayer, FeedForward) else "output"
        setattr(sublayer, last, WithAdapter(getattr(sublayer, last), width, rngs))


def add_lora(model: Transformer, rank: int, rngs: nnx.Rngs) -> None:
    """Wrap each linear layer of the attention and feed-forward sub-layers with LoRA, in place."""
    for sublayer in _sublayers(model):
        for name, child in list(nnx.iter_children(sublayer)):
            if isinstance(child, Linear):
                setattr(sublayer, str(name), WithLora(child, rank, rngs))


def merge_lora(parameters: Parameters) -> Parameters:
    """Return the weights with each LoRA pair A, B removed, and its matrix W replaced by W + AB."""
    result = dict(parameters)
    for layer in [name.removesuffix(_LORA_DOWN) for name in result if name.endswith(_LORA_DOWN)]:
        change = result.pop(layer + _LORA_DOWN) @ result.pop(layer + _LORA_UP)
        result[f"{layer}.weight"] = result[f"{layer}.weight"] + change
    return result


def _sublayers(model: Transformer) -> Iterator[nnx.Module]:
    modules = [module for _, module in nnx.iter_modules(model)]
    return (module for module in modules if isinstance(module, MultiHeadAttention | FeedForward))

"""The replaceable parts of a `Transformer`, and the variants that a `ModelConfig` chooses.

A task's input and output layers are chosen in `variants/task_layers.py`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol, runtime_checkable

from flax import nnx
from jaxtyping import Array, PyTree

from t2t.backends.training_ops import relu
from t2t.config import ModelConfig
from t2t.data.sides import Side
from t2t.model.attention import AttentionFactory
from t2t.model.embeddings import Embeddings
from t2t.model.layers import FeedForward, LayerNorm
from t2t.model.variants.later_layers import (
    SMOOTH_ACTIVATIONS,
    RelativePositions,
    RMSNorm,
    fairseq_sinusoids,
)
from t2t.model.variants.long_attention import Window, linear_attention


@runtime_checkable
class LogitsLayer(Protocol):
    """The layer that turns the decoder's output into logits. In the paper it is `Embeddings`."""

    @property
    def input_only_id(self) -> int | None:
        """A token that is never predicted, if there is one."""

    def logits(self, hidden: Array) -> Array: ...

    def logit_factors(self, hidden: Array) -> tuple[Array, Array]:
        """The hidden states and the table whose product is the logits, for the chunked loss."""

    def output_rows(self, tokens: Array, /) -> Array:
        """Each token's row in the table of `logit_factors`."""


@runtime_checkable
class DecoderHint(Protocol):
    """Vectors that are added to the decoder's input, to point it to its place in the source."""

    def __call__(self, memory: Array, source: Side, target: Side) -> Array:
        """The hint's vectors for all positions of a given target, as training needs them."""

    def start(self, memory: Array, source: Side, beams: int) -> PyTree:
        """The hint's state before a search's first step. Each array's first axis is sentences."""

    def step(self, state: PyTree, tokens: Array, parents: Array) -> tuple[Array, PyTree]:
        """The hint's vectors for one step of a search, and its next state."""


@dataclass(frozen=True)
class Parts:
    """The layers and functions that make up a `Transformer`. The defaults are the paper's."""

    norm: Callable[[ModelConfig], nnx.Module] = LayerNorm
    feed_forward: Callable[..., nnx.Module] = FeedForward
    activation: Callable[[Array], Array] = relu
    encoder_layer: Callable[..., nnx.Module] | None = None
    """A class to use in place of `EncoderLayer`, with the same arguments."""
    decoder_layer: Callable[..., nnx.Module] | None = None
    encoder_attention: AttentionFactory | None = None
    """An attention to use in place of full self-attention in the encoder."""
    decoder_attention: AttentionFactory | None = None
    cross_attention: AttentionFactory | None = None
    position_bias: Callable[..., nnx.Module] | None = None
    """`f(config, causal, rngs)` makes the layer that biases a stack's self-attention scores."""
    embeddings: Callable[..., Embeddings] = Embeddings
    input_layer: Callable[..., nnx.Module] | None = None
    """`f(dtype, rngs)` makes a layer that reads the source in place of the embeddings."""
    output_layer: Callable[..., nnx.Module] | None = None
    """`f(dtype)` makes a `LogitsLayer` that gives the logits in place of the embeddings."""
    decoder_hint: DecoderHint | None = None


def parts_for(config: ModelConfig, source_grid: tuple[int, ...] = ()) -> Parts:
    """The paper's parts, with the variants that `config` asks for.

    If the source is a grid of patches, `source_grid` has the size of each axis after the first.
    """
    parts = Parts()
    if config.norm_kind == "rms":
        parts = replace(parts, norm=RMSNorm)
    if config.activation != "relu":
        parts = replace(parts, activation=SMOOTH_ACTIVATIONS[config.activation])
    if config.positions == "relative":
        parts = replace(parts, position_bias=RelativePositions)
    if config.positions == "fairseq":
        parts = replace(parts, embeddings=partial(Embeddings, encode_positions=fairseq_sinusoids))
    if config.attention == "linear":
        parts = replace(
            parts, encoder_attention=linear_attention, decoder_attention=linear_attention
        )
    elif config.attention != "full":
        window = partial(Window, config.window, config.num_global_tokens)
        parts = replace(parts, encoder_attention=window(source_grid), decoder_attention=window(()))
    return parts

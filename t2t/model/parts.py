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
    fairseq_embeddings,
)
from t2t.model.variants.long_attention import Window, linear_attention


@runtime_checkable
class LogitsLayer(Protocol):
    """What turns the decoder's vectors into logits. In the paper, the `Embeddings`."""

    @property
    def input_only_id(self) -> int | None: ...

    def logits(self, hidden: Array) -> Array: ...

    def logit_factors(self, hidden: Array) -> tuple[Array, Array]: ...

    def output_rows(self, tokens: Array, /) -> Array: ...


@runtime_checkable
class DecoderHint(Protocol):
    """Vectors that are added to the decoder's input, to tell it where in the source it is."""

    def __call__(self, memory: Array, source: Side, target: Side) -> Array:
        """The vectors for all positions of a given target."""

    def start(self, memory: Array, source: Side, beams: int) -> PyTree:
        """The state for `step`, whose arrays lead with the sentence axis."""

    def step(self, state: PyTree, tokens: Array, parents: Array) -> tuple[Array, PyTree]:
        """The vectors for one step of a search, and the next state."""


@dataclass(frozen=True)
class Parts:
    """The layers and functions that make up a `Transformer`. The defaults are the paper's."""

    norm: Callable[[ModelConfig], nnx.Module] = LayerNorm
    feed_forward: Callable[..., nnx.Module] = FeedForward
    activation: Callable[[Array], Array] = relu
    encoder_layer: Callable[..., nnx.Module] | None = None
    """Takes the place of `EncoderLayer`, with the same arguments."""
    decoder_layer: Callable[..., nnx.Module] | None = None
    encoder_attention: AttentionFactory | None = None
    """Takes the place of full self-attention in the encoder."""
    decoder_attention: AttentionFactory | None = None
    cross_attention: AttentionFactory | None = None
    position_bias: Callable[..., nnx.Module] | None = None
    """Makes a stack's bias on attention's scores, from `config`, `causal` and `rngs`."""
    embeddings: Callable[..., Embeddings] = Embeddings
    input_layer: Callable[..., nnx.Module] | None = None
    """Makes a layer that reads the source in place of the embeddings, from `dtype` and `rngs`."""
    output_layer: Callable[..., nnx.Module] | None = None
    """Makes a layer that gives the logits in place of the embeddings, from `dtype`."""
    decoder_hint: DecoderHint | None = None


def parts_for(config: ModelConfig, source_grid: tuple[int, ...] = ()) -> Parts:
    """The parts that a config names.

    `source_grid` is the size of each axis after the first, if the source is a grid of patches.
    """
    parts = Parts()
    if config.norm_kind == "rms":
        parts = replace(parts, norm=RMSNorm)
    if config.activation != "relu":
        parts = replace(parts, activation=SMOOTH_ACTIVATIONS[config.activation])
    if config.positions == "relative":
        parts = replace(parts, position_bias=RelativePositions)
    if config.positions == "fairseq":
        parts = replace(parts, embeddings=fairseq_embeddings)
    if config.attention == "linear":
        parts = replace(
            parts, encoder_attention=linear_attention, decoder_attention=linear_attention
        )
    elif config.attention != "full":
        window = partial(Window, config.window, config.num_global_tokens)
        parts = replace(parts, encoder_attention=window(source_grid), decoder_attention=window(()))
    return parts

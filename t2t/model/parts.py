"""The replaceable parts of a `Transformer`, and the variants that a config and a task choose."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

from flax import nnx
from jaxtyping import Array

from t2t.backends.training_ops import relu
from t2t.config import ModelConfig
from t2t.config.spec import ModelSpec
from t2t.model.attention import AttentionFactory
from t2t.model.embeddings import Embeddings
from t2t.model.layers import FeedForward, LayerNorm
from t2t.model.variants.later_layers import (
    SMOOTH_ACTIVATIONS,
    RelativePositions,
    RMSNorm,
    RotaryPositions,
    fairseq_sinusoids,
)
from t2t.model.variants.long_attention import Window, linear_attention
from t2t.model.variants.media_layers import Convolutions, Patches
from t2t.model.variants.task_layers import ClassHead, NextWord

LogitsLayer = Embeddings | ClassHead
"""The layers that can turn the decoder's output into logits. The paper's is `Embeddings`."""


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
    relative_positions: Callable[..., nnx.Module] | None = None
    """`f(config, causal, rngs)` makes the layer that gives self-attention its positions."""
    embeddings: Callable[..., Embeddings] = Embeddings
    input_layer: Callable[..., nnx.Module] | None = None
    """`f(dtype, rngs)` makes a layer that reads the source in place of the embeddings."""
    output_layer: Callable[..., nnx.Module] | None = None
    """`f(dtype)` makes a `LogitsLayer` that gives the logits in place of the embeddings."""
    decoder_hint: NextWord | None = None
    """For parsing: supplies the encoder's vector of the next word, to add to the decoder input."""


def parts_for(config: ModelConfig, source_grid: tuple[int, ...] = ()) -> Parts:
    """Return the paper's `Parts`, with any variants that `config` selects swapped in.

    If the source is a grid of patches, `source_grid` has the size of each axis after the first.
    """
    parts = Parts()
    if config.norm_kind == "rms":
        parts = replace(parts, norm=RMSNorm)
    if config.activation != "relu":
        parts = replace(parts, activation=SMOOTH_ACTIVATIONS[config.activation])
    if config.positions == "relative":
        parts = replace(parts, relative_positions=RelativePositions)
    if config.positions == "rotary":
        parts = replace(parts, relative_positions=RotaryPositions)
    if config.positions == "fairseq":
        parts = replace(parts, embeddings=partial(Embeddings, encode_positions=fairseq_sinusoids))
    if config.attention == "linear":
        attention = linear_attention
        parts = replace(parts, encoder_attention=attention, decoder_attention=attention)
    elif config.attention != "full":
        window = partial(Window, config.window, config.num_global_tokens)
        parts = replace(parts, encoder_attention=window(source_grid), decoder_attention=window(()))
    return parts


def parts_with_task_layers(model_spec: ModelSpec) -> Parts:
    """Return the `Parts` for the spec's config, with the input and output layers of its task."""
    config, source, target = model_spec.config, model_spec.input_layer, model_spec.output_layer
    parts = parts_for(config, source.media.grid if source.media else ())
    embeddings = partial(
        parts.embeddings,
        source_size=None if source.is_shared else source.table_rows,
        input_only_id=model_spec.input_only_id,
        is_output_layer=not target.labels,
    )
    parts = replace(parts, embeddings=embeddings)
    if source.media:
        layer = Convolutions if source.media.has_windows else Patches
        parts = replace(parts, input_layer=partial(layer, config, source.media))
    if target.labels:
        parts = replace(parts, output_layer=partial(ClassHead, config.d_model, len(target.labels)))
    if config.next_word and target.constraint:
        # With `next_word`, the config ensures that the constraint is a parser's grammar.
        parts = replace(parts, decoder_hint=NextWord(cast(Any, target.constraint)))
    return parts

"""The input and output layers of tasks other than translation.

A classifier's output layer. A class is a target of one token, so translation's loss applies.

For parsing: adds the encoder's vector of the next untagged word to the decoder's input.

The decoder then need not count words to know where in the sentence it is.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from t2t.config import ModelConfig
from t2t.config.spec import ModelSpec
from t2t.data.sides import Side
from t2t.model.embeddings import Embeddings
from t2t.model.parts import Parts, parts_for
from t2t.model.variants.media_layers import Convolutions, Patches
from t2t.tasks.parsing.grammar import Grammar


def parts_with_task_layers(model_spec: ModelSpec) -> Parts:
    config, source, target = model_spec.config, model_spec.input_layer, model_spec.output_layer
    usual = parts_for(config, source.media.grid if source.media else ())

    def embeddings(
        config: ModelConfig, vocab_size: int, start_id: int | None, dtype: DTypeLike, rngs: nnx.Rngs
    ) -> Embeddings:
        source_size = None if source.is_shared else source.table_rows
        tables = usual.embeddings(config, vocab_size, start_id, dtype, rngs, source_size)
        tables.input_only_id = model_spec.input_only_id
        if target.labels:  # Drawn and then dropped, so that later layers get the same keys.
            tables.output = tables.bias = None
        return tables

    parts = replace(usual, embeddings=embeddings)
    if source.media:
        layer = Convolutions if source.media.has_windows else Patches
        parts = replace(parts, input_layer=partial(layer, config, source.media))
    if target.labels:
        parts = replace(parts, output_layer=partial(ClassHead, config.d_model, len(target.labels)))
    if config.next_word and isinstance(target.constraint, Grammar):
        parts = replace(parts, decoder_hint=NextWord(target.constraint))
    return parts


class ClassHead(nnx.Module):
    """A linear layer that starts at zero, so that every class is equally likely at first."""

    input_only_id = None  # Every class can be predicted.

    def __init__(self, d_model: int, classes: int, dtype: DTypeLike) -> None:
        self.classes = nnx.Param(jnp.zeros((classes, d_model), jnp.float32))
        self.bias = nnx.Param(jnp.zeros(classes, jnp.float32))
        self.dtype = dtype

    def logit_factors(
        self, hidden: Float[Array, "*batch d_model"]
    ) -> tuple[Float[Array, "*batch width"], Float[Array, "classes width"]]:
        """The two factors of the logits, as `Embeddings` gives them."""
        hidden = jnp.concatenate([hidden, jnp.ones_like(hidden[..., :1])], axis=-1)
        return hidden.astype(self.dtype), jnp.column_stack([self.classes[...], self.bias[...]])

    def logits(self, hidden: Float[Array, "*batch d_model"]) -> Float[Array, "*batch classes"]:
        hidden, table = self.logit_factors(hidden)
        return hidden.astype(jnp.float32) @ table.T

    def output_rows(self, labels: Int[Array, "*batch"]) -> Int[Array, "*batch"]:
        return labels


class _Words(NamedTuple):
    memory: Float[Array, "batch source d_model"]
    segments: Int[Array, "batch source"]
    numbers: Int[Array, "batch source"]  # From 1 at each word's first piece, and else 0.

    def after(
        self, tagged: Int[Array, "batch target"], segments: Int[Array, "batch target"]
    ) -> Float[Array, "batch target d_model"]:
        """The encoder's vector of the word after `tagged` words, or at last of the end token."""
        is_next = self.numbers[:, None, :] == tagged[:, :, None] + 1
        is_next &= self.segments[:, None, :] == segments[:, :, None]
        return is_next.astype(self.memory.dtype) @ self.memory


class _State(NamedTuple):
    words: _Words
    tagged: Int[Array, "sentences beams"]


@dataclass(frozen=True)
class NextWord:
    """A `DecoderHint` that gives the encoder's vector of the next word to be tagged."""

    grammar: Grammar

    def __call__(
        self, memory: Float[Array, "batch source d_model"], source: Side, target: Side
    ) -> Float[Array, "batch target d_model"]:
        tagged = _count_before(jnp.asarray(target.values) >= self.grammar.first_tag, target)
        return self._words(memory, source).after(tagged, jnp.asarray(target.segments))

    def start(self, memory: Array, source: Side, beams: int) -> _State:
        return _State(self._words(memory, source), jnp.zeros((len(memory), beams), jnp.int32))

    def step(self, state: _State, tokens: Array, parents: Array) -> tuple[Array, _State]:
        tagged = jnp.take_along_axis(state.tagged, parents, axis=1)
        tagged += tokens >= self.grammar.first_tag
        return state.words.after(tagged, jnp.ones_like(tagged)), state._replace(tagged=tagged)

    def _words(self, memory: Array, source: Side) -> _Words:
        starts = jnp.asarray(self.grammar.starts_word)[source.values] & (source.segments > 0)
        numbers = (_count_before(starts, source) + 1) * starts
        return _Words(memory, jnp.asarray(source.segments), numbers)


def _count_before(is_counted: Array, side: Side) -> Array:
    """How many earlier tokens of the same sentence are counted."""
    in_row = jnp.cumsum(is_counted, axis=1) - is_counted
    first = jnp.arange(in_row.shape[1])[None] - side.positions
    return in_row - jnp.take_along_axis(in_row, first, axis=1)

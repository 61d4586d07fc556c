"""For parsing: adds the encoder's vector of the next untagged word to the decoder's input.

The decoder then need not count words to know where in the sentence it is.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from t2t.data.sides import Side
from t2t.tasks.parsing.grammar import Grammar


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

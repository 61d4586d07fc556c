"""A classifier's output layer, and `NextWord`, which tells a parser's decoder which word is next.

They stand here, and not in `tasks/`, so that the tasks can be imported without JAX.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from t2t.data.sides import Side
from t2t.tasks.parsing import Grammar


class ClassHead(nnx.Module):
    """A classifier's output layer. A class is a target of one token, so translation's loss applies.

    The layer starts at zero, so that every class is equally likely at first.
    """

    input_only_id = None  # Every class can be predicted.

    def __init__(self, d_model: int, classes: int, dtype: DTypeLike) -> None:
        self.classes = nnx.Param(jnp.zeros((classes, d_model), jnp.float32))
        self.bias = nnx.Param(jnp.zeros(classes, jnp.float32))
        self.dtype = dtype

    def logit_factors(
        self, hidden: Float[Array, "*batch d_model"]
    ) -> tuple[Float[Array, "*batch width"], Float[Array, "classes width"]]:
        """Return hidden states and a table whose product is the logits, with the bias folded in."""
        hidden = jnp.concatenate([hidden, jnp.ones_like(hidden[..., :1])], axis=-1)
        return hidden.astype(self.dtype), jnp.column_stack([self.classes[...], self.bias[...]])

    def logits(self, hidden: Float[Array, "*batch d_model"]) -> Float[Array, "*batch classes"]:
        hidden, table = self.logit_factors(hidden)
        return hidden.astype(jnp.float32) @ table.T

    def output_rows(self, labels: Int[Array, "*batch"]) -> Int[Array, "*batch"]:
        return labels


class _Words(NamedTuple):
    """The encoder's output, and where each of the source's words begins."""

    memory: Float[Array, "batch source d_model"]
    segments: Int[Array, "batch source"]
    numbers: Int[Array, "batch source"]  # A word's number, from 1, at its first token, else 0.

    def after(
        self, tagged: Int[Array, "batch target"], segments: Int[Array, "batch target"]
    ) -> Float[Array, "batch target d_model"]:
        """Return the encoder's vector for word number `tagged + 1`, or for the final end token."""
        is_next = self.numbers[:, None, :] == tagged[:, :, None] + 1
        is_next &= self.segments[:, None, :] == segments[:, :, None]
        return is_next.astype(self.memory.dtype) @ self.memory


class _NextWordState(NamedTuple):
    words: _Words
    tagged: Int[Array, "sentences beams"]


@dataclass(frozen=True)
class NextWord:
    """For parsing: adds the encoder's vector of the next word to be tagged to the decoder's input.

    The decoder then need not count words to know its place in the sentence.
    """

    grammar: Grammar

    def __call__(
        self, memory: Float[Array, "batch source d_model"], source: Side, target: Side
    ) -> Float[Array, "batch target d_model"]:
        """Return the next word's encoder vector at every position of `target`, for training."""
        tagged = _count_before(jnp.asarray(target.values) >= self.grammar.first_tag, target)
        return self._words(memory, source).after(tagged, jnp.asarray(target.segments))

    def start(self, memory: Array, source: Side, beams: int) -> _NextWordState:
        """Return the state before a search's first step, in which no word has been tagged."""
        return _NextWordState(
            self._words(memory, source), jnp.zeros((len(memory), beams), jnp.int32)
        )

    def step(
        self, state: _NextWordState, tokens: Array, parents: Array
    ) -> tuple[Array, _NextWordState]:
        """Return the next word's encoder vector for each hypothesis, and the updated state."""
        tagged = jnp.take_along_axis(state.tagged, parents, axis=1)
        tagged += tokens >= self.grammar.first_tag
        return state.words.after(tagged, jnp.ones_like(tagged)), state._replace(tagged=tagged)

    def _words(self, memory: Array, source: Side) -> _Words:
        starts = jnp.asarray(self.grammar.starts_word)[source.values] & (source.segments > 0)
        numbers = (_count_before(starts, source) + 1) * starts
        return _Words(memory, jnp.asarray(source.segments), numbers)


def _count_before(is_counted: Array, side: Side) -> Array:
    """Count, for each token, the earlier tokens of its sentence where `is_counted` is True."""
    in_row = jnp.cumsum(is_counted, axis=1) - is_counted
    first = jnp.arange(in_row.shape[1])[None] - side.positions
    return in_row - jnp.take_along_axis(in_row, first, axis=1)

"""A parser's decoder is shown the word that its next tag will cover, and need not count words."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from t2t.data.grammar import Grammar
from t2t.data.sides import Side


class Words(NamedTuple):
    memory: Float[Array, "batch source d_model"]
    segments: Int[Array, "batch source"]
    numbers: Int[Array, "batch source"]  # From 1 at each word's first piece, and else 0.

    def after(
        self, tagged: Int[Array, "batch target"], segments: Int[Array, "batch target"]
    ) -> Float[Array, "batch target d_model"]:
        """The encoder's vector of the word after `tagged` words.

        After the last comes the end token.
        """
        is_next = self.numbers[:, None, :] == tagged[:, :, None] + 1
        is_next &= self.segments[:, None, :] == segments[:, :, None]
        return is_next.astype(self.memory.dtype) @ self.memory


def words_in(memory: Float[Array, "batch source d_model"], source: Side, grammar: Grammar) -> Words:
    starts = jnp.asarray(grammar.starts_word)[source.values] & (source.segments > 0)
    return Words(memory, jnp.asarray(source.segments), (_before(starts, source) + 1) * starts)


def next_words(
    memory: Float[Array, "batch source d_model"], source: Side, target: Side, grammar: Grammar
) -> Float[Array, "batch target d_model"]:
    tagged = _before(jnp.asarray(target.values) >= grammar.first_tag, target)
    return words_in(memory, source, grammar).after(tagged, jnp.asarray(target.segments))


def _before(is_counted: Array, side: Side) -> Array:
    """How many earlier tokens of the same sentence are counted."""
    in_row = jnp.cumsum(is_counted, axis=1) - is_counted
    first = jnp.arange(in_row.shape[1])[None] - side.positions
    return in_row - jnp.take_along_axis(in_row, first, axis=1)

"""The constraint by which a parser can only write a balanced tree over its input's words."""

import jax.numpy as jnp
from jaxtyping import Array, Int

from t2t.data.grammar import FIRST_OPENING, Grammar
from t2t.data.sides import Side
from t2t.decoding.logits_processors import TokenMask
from t2t.decoding.search import token_at


def facts(grammar: Grammar, source: Side, limits: Int[Array, " sentences"]) -> tuple[Array, Array]:
    """Each sentence's number of words, and the most tokens of its output."""
    starts = jnp.asarray(grammar.starts_word)[source.values] & (source.segments > 0)
    return starts.sum(axis=1) - 1, limits


def token_mask(grammar: Grammar, vocab_size: int, end_id: int) -> TokenMask:
    """The mask for a balanced tree. A bracket opens only if it can be closed within the limit."""

    def is_opening(tokens: Array) -> Array:
        return (tokens >= FIRST_OPENING) & (tokens < grammar.first_closing)

    def rule(history: Array, position: Array, words: Array, limits: Array) -> Array:
        opens, tags = is_opening(history), history >= grammar.first_tag
        closes = (history >= grammar.first_closing) & ~tags
        depths = jnp.cumsum(opens.astype(jnp.int32) - closes, axis=2)
        depth, left = depths[:, :, -1:], words[:, None, None] - tags.sum(axis=2, keepdims=True)
        places = jnp.where(opens & (depths == depth), jnp.arange(history.shape[2])[None, None], 0)
        innermost = jnp.take_along_axis(history, places.max(axis=2, keepdims=True), axis=2)
        may_close = (depth > 0) & ~is_opening(token_at(history, position - 1))[:, :, None]
        spare = (limits - position)[:, None, None] - left - depth - 1

        tokens = jnp.arange(vocab_size)[None, None]
        return ~(
            ((tokens >= grammar.first_tag) & (left > 0))
            | (is_opening(tokens) & (left > 0) & (spare >= 2))
            | ((tokens == innermost + grammar.phrases) & may_close)
            | ((tokens == end_id) & (left == 0) & (depth == 0))
        )

    return rule

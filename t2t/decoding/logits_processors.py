"""Logits processors: forced prefixes, and masks that ban tokens during a search."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, PyTree

from t2t.data.tokenizers.protocol import DETECTED
from t2t.decoding.search import Shortlisted, Step, take, token_at, with_token, with_tokens

# rule(history, position, *facts) -> the tokens that are banned next: [sentences beams vocabulary].
TokenMask = Callable[..., Array]


class Constrained(NamedTuple):
    position: Int[Array, " sentences"]
    history: Int[Array, "sentences beams length"]
    prefix: Int[Array, "sentences length"]
    prefix_length: Int[Array, " sentences"]
    facts: tuple[Array, ...]  # What the rules know of each sentence.
    inner: PyTree


def start(
    inner: PyTree,
    beams: int,
    prefix: Int[Array, "sentences length"],
    prefix_length: Int[Array, " sentences"],
    facts: tuple[Array, ...] = (),
) -> Constrained:
    history = jnp.zeros((len(prefix), beams, prefix.shape[1]), jnp.int32)
    return Constrained(jnp.zeros_like(prefix_length), history, prefix, prefix_length, facts, inner)


def constrain(
    step: Step, rules: Sequence[TokenMask], opening: int = 0, language_ids: Sequence[int] = ()
) -> Step:
    """Wrap `step` to force each output's prefix, and then to apply the masks in `rules`.

    The first `opening` tokens of a prefix are the model's own special ones, which cost nothing.
    Where one is `DETECTED`, the likeliest of `language_ids` is forced.
    """

    def constrained(
        state: Constrained,
        tokens: Int[Array, "sentences beams"],
        parents: Int[Array, "sentences beams"],
    ) -> tuple[Array | Shortlisted, Constrained]:
        position = state.position
        history = with_token(take(state.history, parents), position - 1, tokens)
        scored, inner = step(state.inner, tokens, parents)
        log_probs, next_tokens = with_tokens(scored)
        banned = jnp.zeros((*tokens.shape, 1), bool)
        for rule in rules:
            banned |= rule(history, position, *state.facts)
        if isinstance(scored, Shortlisted):
            banned = jnp.take_along_axis(banned, next_tokens, axis=2, mode="clip")
        forced = token_at(state.prefix[:, None], position)[:, :, None]
        if language_ids:
            ids = jnp.array(language_ids)
            likeliest = ids[log_probs[:, :1, ids].argmax(axis=2, keepdims=True)]
            forced = jnp.where(forced == DETECTED, likeliest, forced)
        if opening:
            log_probs = jnp.where((position < opening)[:, None, None], 0, log_probs)
        is_other = next_tokens != forced
        banned = jnp.where((position < state.prefix_length)[:, None, None], is_other, banned)
        state = state._replace(position=position + 1, history=history, inner=inner)
        log_probs = jnp.where(banned, -jnp.inf, log_probs)
        is_short = isinstance(scored, Shortlisted)
        return Shortlisted(log_probs, next_tokens) if is_short else log_probs, state

    return constrained


def suppress_empty_output(
    end_id: int,
    unusable: Bool[Array, " vocabulary"],
    blank: Bool[Array, " vocabulary"],
    opening: int = 0,
) -> TokenMask:
    """Ban `unusable` tokens, and demand a visible token among the first two after the opening."""

    def rule(history: Array, position: Array, *facts: Array) -> Array:
        is_first = (position == opening)[:, None, None]
        follows_blank = ((position == opening + 1)[:, None] & blank[history[:, :, opening]])[
            :, :, None
        ]
        is_end = (jnp.arange(len(blank)) == end_id)[None, None]
        return unusable[None, None] | (is_first & is_end) | (follows_blank & blank[None, None])

    return rule


def ban_before(tokens: Sequence[int], until: int, vocab_size: int) -> TokenMask:
    """Ban `tokens` at the positions before `until`, as a minimum length does with the end token."""
    is_listed = np.isin(np.arange(vocab_size), tokens)
    return lambda history, position, *facts: (
        (position < until)[:, None, None] & is_listed[None, None]
    )


def no_repeat_ngram(n: int, vocab_size: int) -> TokenMask:
    """Ban any token that would repeat an n-gram of the output."""

    def rule(history: Array, position: Array, *facts: Array) -> Array:
        sentences, beams, length = history.shape
        places = jnp.arange(length)[None, None]
        # Whether the n - 1 tokens before a place are the last n - 1.
        repeats = (places >= n - 1) & (places < position[:, None, None])
        for back in range(1, min(n, length)):
            last = token_at(history, position - back)[:, :, None]
            repeats &= jnp.roll(history, back, axis=2) == last
        cells = jnp.arange(sentences)[:, None, None], jnp.arange(beams)[None, :, None]
        banned = jnp.zeros((sentences, beams, vocab_size), bool)
        return banned.at[*cells, jnp.where(repeats, history, vocab_size)].set(True, mode="drop")

    return rule

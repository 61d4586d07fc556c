"""The layout of a parser's token ids, and the rule by which it writes only balanced trees."""

from dataclasses import dataclass
from typing import Any

import numpy as np

FIRST_OPENING = 3
_SYMBOLS_A_TOKEN = 3  # A tree has a tag for each word, and seldom over two brackets.


@dataclass(frozen=True)
class Grammar:
    """A target's ids are the special ones, the opening brackets, the closing ones, and the tags.

    It is an `OutputConstraint`, written in the array API so that this package needs no JAX.
    """

    phrases: int
    starts: bytes
    """For each source id, whether it starts a word. The end token does."""

    @property
    def first_closing(self) -> int:
        return FIRST_OPENING + self.phrases

    @property
    def first_tag(self) -> int:
        return FIRST_OPENING + 2 * self.phrases

    @property
    def starts_word(self) -> np.ndarray:
        return np.frombuffer(self.starts, bool)

    def longest_output(self, source_length: int) -> int:
        return _SYMBOLS_A_TOKEN * source_length

    def start(self, tokens: Any, is_real: Any, limits: Any) -> tuple[Any, Any]:
        """Each sentence's number of words, and the most tokens of its output."""
        starts = tokens.__array_namespace__().asarray(self.starts_word)[tokens] & is_real
        return starts.sum(axis=1) - 1, limits

    def banned(self, history: Any, position: Any, *facts: Any, vocab_size: int, end_id: int) -> Any:
        """Allow one tag for each word, and a bracket only if it can be closed within the limit."""
        xp, (words, limits) = history.__array_namespace__(), facts
        places = xp.arange(history.shape[2])[None, None]
        opens, tags = self._is_opening(history), history >= self.first_tag
        closes = (history >= self.first_closing) & ~tags
        depths = xp.cumsum(opens.astype(xp.int32) - closes, axis=2)
        depth = depths[:, :, -1:]
        words_left = words[:, None, None] - tags.sum(axis=2, keepdims=True)
        last_unclosed = xp.where(opens & (depths == depth), places, 0).max(axis=2, keepdims=True)
        innermost = xp.take_along_axis(history, last_unclosed, axis=2)
        just_opened = (opens & (places == position[:, None, None] - 1)).any(axis=2, keepdims=True)
        spare = (limits - position)[:, None, None] - words_left - depth - 1

        tokens = xp.arange(vocab_size)[None, None]
        return ~(
            ((tokens >= self.first_tag) & (words_left > 0))
            | (self._is_opening(tokens) & (words_left > 0) & (spare >= 2))
            | ((tokens == innermost + self.phrases) & (depth > 0) & ~just_opened)
            | ((tokens == end_id) & (words_left == 0) & (depth == 0))
        )

    def _is_opening(self, tokens: Any) -> Any:
        return (tokens >= FIRST_OPENING) & (tokens < self.first_closing)

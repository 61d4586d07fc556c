"""What a parser's model and search must know of its token ids."""

from dataclasses import dataclass

import numpy as np

FIRST_OPENING = 3


@dataclass(frozen=True)
class Grammar:
    """A target's ids are the special ones, the opening brackets, the closing ones, and the tags."""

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

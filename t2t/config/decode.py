"""`decode`: how a translation is searched for and scored."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from t2t.config.base import BaseConfig, Seed
from t2t.config.data import LONGEST_INPUT
from t2t.config.roles import Role

# The rest of sacreBLEU's tokenisers download a model.
BleuTokenizer = Literal["13a", "intl", "none", "char", "zh", "ja-mecab", "ko-mecab"]
_Hypotheses = Annotated[int, Field(ge=1, le=1000)]


class DecodeConfig(BaseConfig):
    usual_role = Role.ADJUSTABLE
    beam: _Hypotheses = 4
    """The beam size, up to 1,000. A beam of 1 is greedy search."""
    alpha: NonNegativeFloat = 0.6
    """The exponent of the length penalty. More favours longer output."""
    length_penalty: Literal["paper", "power"] = "paper"
    """A log-probability is divided by `((5 + length) / 6) ^ alpha` as in the `paper`, or by the
    `power` `length ^ alpha` as in transformers, whose rules for ending and stopping then hold
    too."""
    early_stopping: bool = False
    """Stop once `beam` hypotheses have ended, as transformers may, though a better one could come.
    """
    no_repeat: PositiveInt | None = None
    """No n-gram of this many tokens occurs twice in an output."""
    min_length: Annotated[int, Field(ge=0, le=LONGEST_INPUT)] = 0
    """The fewest tokens before an output's end token."""
    max_length: Annotated[int, Field(ge=3, le=LONGEST_INPUT)] | None = None
    """The most tokens of an output, with its end token. If set, it replaces `extra_length`."""
    extra_length: Annotated[int, Field(ge=0, le=LONGEST_INPUT)] = 50
    """An output has at most this many tokens more than its input. A parse tree has at most this
    many more than three times its input. An imported SentencePiece model may always write twice
    its input's tokens."""
    tokenize: BleuTokenizer | None = None
    """How BLEU cuts the output into words: `none` if the corpus is tokenised already. `null` goes
    by the language."""


class Searching(BaseConfig):
    """Validates a call's arguments for the search. It is not a section of a config."""

    n: _Hypotheses | None = None
    no_repeat: PositiveInt | None = None


class Sampling(BaseConfig):
    temperature: PositiveFloat = 1.0
    top_k: PositiveInt | None = None
    top_p: Annotated[float, Field(gt=0, le=1)] | None = None
    seed: Seed = 0

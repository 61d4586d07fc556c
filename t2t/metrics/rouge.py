"""ROUGE (Lin 2004), in percent: the mean over the lines of each one's F1."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import regex
from sacrebleu.metrics import BLEU

from t2t.errors import needs_extra
from t2t.text.sentences import UNSPACED, UNSPACED_RANGES

with needs_extra("rouge", "ROUGE"):
    from rouge_score import rouge_scorer, tokenizers

_KINDS = "rouge1", "rouge2", "rougeL"
_WORD = regex.compile(
    rf"[{UNSPACED_RANGES}]|[[\p{{L}}\p{{M}}\p{{N}}]--[{UNSPACED_RANGES}]]+", regex.V1
)


@dataclass(frozen=True)
class RougeScores:
    rouge_1: float
    rouge_2: float
    rouge_l: float
    lines: int
    length_ratio: float

    def rows(self) -> list[tuple[str, float, str]]:
        """The name, value and note of each line that `t2t eval` prints."""
        return [
            ("ROUGE-1", self.rouge_1, ""),
            ("ROUGE-2", self.rouge_2, ""),
            ("ROUGE-L", self.rouge_l, ""),
            ("length ratio", self.length_ratio, ""),
        ]


class _Words(tokenizers.DefaultTokenizer):
    """The library's stemmed words, except that it would drop every letter outside ASCII."""

    def tokenize(self, text: str) -> list[str]:
        stemmed, words = super().tokenize, _WORD.findall(text.lower())
        return [part for word in words for part in (stemmed(word) if word.isascii() else [word])]


def score_rouge(outputs: Sequence[str], references: Sequence[str]) -> RougeScores:
    scorer = rouge_scorer.RougeScorer(_KINDS, tokenizer=_Words(use_stemmer=True))
    by_line = [scorer.score(*pair) for pair in zip(references, outputs, strict=True)]
    one, two, longest = (100 * fmean(line[kind].fmeasure for line in by_line) for kind in _KINDS)
    return RougeScores(one, two, longest, len(references), _length_ratio(outputs, references))


def _length_ratio(outputs: Sequence[str], references: Sequence[str]) -> float:
    """The ratio as sacreBLEU counts it, with each character of an unspaced script as a word."""
    spaced = [[UNSPACED.sub(r" \g<0> ", line) for line in side] for side in (outputs, references)]
    return float(BLEU(force=True).corpus_score(spaced[0], spaced[1:]).ratio)

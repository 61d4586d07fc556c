"""sacreBLEU, chrF and the paper's BLEU, for a whole test set."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, get_args

from sacrebleu.metrics import BLEU, CHRF

from t2t import languages
from t2t.config import Tokeniser
from t2t.console import notice
from t2t.data.text import lines_of
from t2t.errors import UserError
from t2t.scoring import paper_style

# Scripts without spaces. sacreBLEU's own choice for Japanese needs MeCab, and for Thai it has none.
_TOKENISERS = dict.fromkeys(["zh", "yue"], "zh") | dict.fromkeys(
    ["ja", "th", "km", "lo", "my"], "char"
)
_UNSPACED = re.compile("[\u0e00-\u0eff\u3040-\u30ff\u4e00-\u9fff]")
_OFFLINE_TOKENISERS = get_args(Tokeniser)


@dataclass(frozen=True)
class Scores:
    bleu: float
    """sacreBLEU: on plain, cased text."""
    chrf: float
    bleu_paper: float
    """BLEU as the paper measured it: Moses-tokenised, with compounds split."""
    signature: str
    lines: int


def score(
    hypotheses: Iterable[str],
    references: Iterable[str],
    *,
    language: str | None = None,
    tokenize: str | None = None,
) -> Scores:
    """Score translations against one reference each.

    `language` is the translations' own. It picks BLEU's tokeniser, unless `tokenize` names one,
    and Moses's rules for the paper-style score (German's if it is not given).
    """
    hypotheses, references = lines_of(hypotheses, "hypotheses"), lines_of(references, "references")
    if len(hypotheses) != len(references):
        raise UserError(
            f"There are {len(hypotheses):,} hypotheses but {len(references):,} references.\n"
            "Each hypothesis needs one reference."
        )
    if not any(references):
        raise UserError("There is nothing to score: the references are empty.")
    language = languages.code(language or "de")
    text = "".join(references)
    if (
        not tokenize
        and language not in _TOKENISERS
        and 2 * len(_UNSPACED.findall(text)) > len(text)
    ):
        notice("Warning: this script has no spaces, so BLEU needs its language: --to zh, say.")

    ways = measures(language, tokenize)
    found = {
        kind: metric.corpus_score(prepare(hypotheses), [prepare(references)]).score
        for kind, (metric, prepare) in ways.items()
    }
    signature = str(ways["bleu"].metric.get_signature())
    return Scores(**found, signature=signature, lines=len(hypotheses))


def bleu(
    hypotheses: Sequence[str], references: Sequence[str], language: str | None, tokenize: str | None
) -> float:
    """The `bleu` of `score`, for lines that are normalised, without the time that the rest take."""
    return measures(language, tokenize)["bleu"].metric.corpus_score(hypotheses, [references]).score


class Measure(NamedTuple):
    metric: BLEU | CHRF
    prepare: Callable[[Sequence[str]], list[str]]


def measures(language: str | None, tokenize: str | None) -> dict[str, Measure]:
    """How each of the `Scores` is taken."""
    language = languages.code(language or "de")
    bleu = paper = Measure(_bleu(tokenize or _TOKENISERS.get(language, "13a")), list)
    if tokenize != "none":  # Or the text is tokenised already.
        moses = partial(paper_style.tokenise, language=language)
        paper = Measure(_bleu(_TOKENISERS.get(language, "none")), moses)
    return {"bleu": bleu, "chrf": Measure(CHRF(), list), "bleu_paper": paper}


def _bleu(tokeniser: str) -> BLEU:
    if tokeniser not in _OFFLINE_TOKENISERS:
        raise UserError(f"{tokeniser} is not a tokeniser. Use {', '.join(_OFFLINE_TOKENISERS)}.")
    try:
        return BLEU(tokenize=tokeniser, force=tokeniser == "none")
    except RuntimeError as error:  # It names the package to install.
        raise UserError(" ".join(str(error).split())) from error

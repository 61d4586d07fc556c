"""sacreBLEU, chrF and the paper's BLEU, for a whole test set."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from sacrebleu.metrics import BLEU, CHRF

from t2t import languages
from t2t.console import notice
from t2t.data.text import lines_of
from t2t.errors import UserError
from t2t.scoring import paper_style

# Scripts without spaces. sacreBLEU's own choice for Japanese needs MeCab, and for Thai it has none.
_TOKENISERS = dict.fromkeys(["zh", "yue"], "zh") | dict.fromkeys(
    ["ja", "th", "km", "lo", "my"], "char"
)
_UNSPACED = re.compile("[\u0e00-\u0eff\u3040-\u30ff\u4e00-\u9fff]")
# The rest of sacreBLEU's tokenisers download a model.
_OFFLINE_TOKENISERS = ("13a", "intl", "none", "char", "zh", "ja-mecab", "ko-mecab")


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
    bleu = _bleu(tokenize or _TOKENISERS.get(language, "13a"))
    text = "".join(references)
    if (
        not tokenize
        and language not in _TOKENISERS
        and 2 * len(_UNSPACED.findall(text)) > len(text)
    ):
        notice("Warning: this script has no spaces, so BLEU needs its language: --to zh, say.")

    if tokenize == "none":  # The text is tokenised already.
        paper = bleu.corpus_score(hypotheses, [references])
    else:
        moses = [paper_style.tokenise(lines, language) for lines in (hypotheses, references)]
        paper = _bleu(_TOKENISERS.get(language, "none")).corpus_score(moses[0], moses[1:])
    return Scores(
        bleu=bleu.corpus_score(hypotheses, [references]).score,
        chrf=CHRF().corpus_score(hypotheses, [references]).score,
        bleu_paper=paper.score,
        signature=str(bleu.get_signature()),
        lines=len(hypotheses),
    )


def _bleu(tokeniser: str) -> BLEU:
    if tokeniser not in _OFFLINE_TOKENISERS:
        raise UserError(f"{tokeniser} is not a tokeniser. Use {', '.join(_OFFLINE_TOKENISERS)}.")
    try:
        return BLEU(tokenize=tokeniser, force=tokeniser == "none")
    except RuntimeError as error:  # It names the package to install.
        raise UserError(" ".join(str(error).split())) from error

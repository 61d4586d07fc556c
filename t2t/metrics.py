"""Scores of a whole test set: BLEU, chrF, TER and ROUGE, and the significance of a difference.

BLEU comes in kinds that differ by a point, so each kind has its own name: `bleu` is sacreBLEU, and
`bleu_paper` has the paper's tokenization.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from statistics import fmean
from typing import Any, NamedTuple, get_args

import regex
from sacrebleu.metrics import BLEU, CHRF, TER
from sacrebleu.significance import PairedTest

from t2t.config import BleuTokenizer
from t2t.data.text import validate_sentences
from t2t.errors import UserError, install_hint, needs_extra
from t2t.runtime.console import warn
from t2t.text import languages
from t2t.text.sentences import UNSPACED, UNSPACED_RANGES

# BLEU's tokenizer for each language that sacreBLEU's default, "13a", does not suit. Japanese is
# split into characters, because sacreBLEU's tokenizer for it needs MeCab. So are the scripts
# without spaces for which sacreBLEU has no tokenizer.
_TOKENIZERS = {"zh": "zh", "yue": "zh", "ko": "ko-mecab"} | dict.fromkeys(
    ["ja", "th", "km", "lo", "my", "bo", "dz"], "char"
)
# The scripts that identify the languages in `_TOKENIZERS`, in the order in which they are tried.
_SCRIPTS = {
    "ko": r"\p{Hangul}",
    "th": r"[\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}\p{Javanese}\p{Balinese}\p{Yi}]",
    "zh": r"[\p{Han}\p{Hiragana}\p{Katakana}]",
}
_KANA = r"[\p{Hiragana}\p{Katakana}]"
_OPTIONAL = {"chrf++": "chrf_plus_plus", "ter": "ter"}
_OFFLINE_TOKENIZERS = get_args(BleuTokenizer)
# Warn if the length ratio differs from 1 by more than this. Output that is 15% too short loses 16%
# of its BLEU to the brevity penalty.
_LENGTH_TOLERANCE = 0.15
# The most lines for which the bootstrap runs: sacreBLEU holds 1,000 resamples in memory at once.
MOST_LINES = 10_000
FEWEST_LINES = 20  # With fewer, the bootstrap often finds a difference where there is none.
_ROUGE_KINDS = "rouge1", "rouge2", "rougeL"
_ROUGE_WORD = regex.compile(
    rf"[{UNSPACED_RANGES}]|[[\p{{L}}\p{{M}}\p{{N}}]--[{UNSPACED_RANGES}]]+", regex.V1
)


@dataclass(frozen=True)
class Scores:
    """A test set's sacreBLEU, chrF, and BLEU with the paper's tokenization (`bleu_paper`).

    `length_ratio` is the output's length over the references', as sacreBLEU counts it.
    `chrf_plus_plus` and `ter` are None unless they were asked for. A lower TER is better.
    """

    bleu: float
    """sacreBLEU: on plain, cased text."""
    chrf: float
    bleu_paper: float
    """BLEU as the paper measured it: Moses-tokenized, with compounds split."""
    signature: str
    lines: int
    length_ratio: float
    chrf_plus_plus: float | None = None
    ter: float | None = None

    def __repr__(self) -> str:
        rounded = {
            key: round(x, 2) if isinstance(x, float) else x
            for key, x in known_scores(self).items()
            if key != "bleu_paper"  # It means something only on the paper's test set.
        }
        return f"Scores({', '.join(f'{key}={value!r}' for key, value in rounded.items())})"


def known_scores(scores: Any) -> dict[str, Any]:
    """Return a dataclass of scores as a dict, without optional metrics that were not computed."""
    return {
        key: x
        for key, x in asdict(scores).items()
        if x is not None or key not in _OPTIONAL.values()
    }


def score(
    hypotheses: Iterable[str],
    references: Iterable[str] | Iterable[Iterable[str]],
    *,
    language: str | None = None,
    tokenize: str | None = None,
    metrics: Iterable[str] = (),
) -> Scores:
    """Score translations against their references.

    Args:
        hypotheses: The translations, one for each sentence.
        references: A reference for each hypothesis, or as in sacreBLEU several such lists.
        language: The translations' language, which picks BLEU's tokenizer and Moses's rules for
            the paper-style score. Without it the references' script decides, and text with spaces
            between its words is taken for German.
        tokenize: The name of one of sacreBLEU's tokenizers, to use in place of the language's.
        metrics: Further metrics to compute, of "chrf++" and "ter". TER is slow on long lines.

    Returns:
        sacreBLEU with its signature, chrF, the paper-style BLEU, and the length ratio.

    Example:
        >>> t2t.score(["Der Hund sieht die Katze."], ["Der Hund sieht eine Katze."]).chrf
    """
    hypotheses, streams = validate_sentences(hypotheses, "hypotheses"), _reference_lists(references)
    for stream in streams:
        if len(stream) != len(hypotheses):
            raise UserError(
                f"There are {len(hypotheses):,} hypotheses but {len(stream):,} references.\n"
                "Each list of references needs one for each hypothesis."
            )
    if not any(map(any, streams)):
        raise UserError("There is nothing to score: the references are empty.")
    known = measures(language, tokenize, streams[0])
    results = {
        field: known[field].score(hypotheses, streams)
        for field in ("bleu", "chrf", "bleu_paper", *optional_fields(metrics).values())
    }
    return Scores(
        **{field: result.score for field, result in results.items()},
        signature=str(known["bleu"].metric.get_signature()),
        lines=len(hypotheses),
        length_ratio=float(results["bleu"].ratio),
    )


@dataclass(frozen=True)
class Comparison:
    """Two systems' scores on one test set, and how likely their difference is by chance."""

    first: Scores
    second: Scores
    bleu_p_value: float
    """Under 0.05, the difference in sacreBLEU is unlikely to be chance."""
    chrf_p_value: float


def compare(
    first: Iterable[str],
    second: Iterable[str],
    references: Iterable[str] | Iterable[Iterable[str]],
    *,
    language: str | None = None,
    tokenize: str | None = None,
) -> Comparison:
    """Test whether two systems differ, by paired bootstrap (Koehn 2004), as `t2t score` does.

    Args:
        first: One system's translations, one for each of 20 to 10,000 sentences.
        second: The other system's translations.
        references: The references, as for `score`.
        language: The translations' language, as for `score`.
        tokenize: The name of one of sacreBLEU's tokenizers, to use in place of the language's.

    Returns:
        Each system's scores, and the p-values of their differences.

    Example:
        >>> t2t.compare(model.translate(lines), student.translate(lines), references).bleu_p_value
    """
    systems = [validate_sentences(each, "translations") for each in (first, second)]
    streams = _reference_lists(references)
    if not FEWEST_LINES <= (count := len(systems[0])) <= MOST_LINES:
        raise UserError(
            f"The paired test takes {FEWEST_LINES} to {MOST_LINES:,} lines, and not {count:,}."
        )
    how = {"language": language, "tokenize": tokenize}
    one, other = (score(each, streams, language=language, tokenize=tokenize) for each in systems)
    tests = paired_bootstrap(systems, streams, ("bleu", "chrf"), **how)[1]
    return Comparison(one, other, *(float(each.p_value or 0) for each in tests.values()))


def optional_fields(names: Iterable[str]) -> dict[str, str]:
    """Map each optional metric in `names` to its field of `Scores`. Refuse an unknown name."""
    lowered = [str(name).lower() for name in ([names] if isinstance(names, str) else names)]
    if unknown := [name for name in lowered if name not in (*_OPTIONAL, "bleu", "chrf")]:
        raise UserError(
            f"{unknown[0]} is not a metric. Beside BLEU and chrF, there are chrf++ and ter."
        )
    return {name: _OPTIONAL[name] for name in lowered if name in _OPTIONAL}


def bleu_and_length_ratio(
    hypotheses: Sequence[str], references: Sequence[str], language: str | None, tokenize: str | None
) -> dict[str, float]:
    """Compute only `bleu` and `length_ratio`, for normalized lines. This is faster than `score`."""
    result = measures(language, tokenize, references)["bleu"].score(hypotheses, [references])
    return {"bleu": result.score, "length_ratio": float(result.ratio)}


def is_far_from_one(length_ratio: float) -> bool:
    return abs(length_ratio - 1) > _LENGTH_TOLERANCE


def warn_about_length(length_ratio: float, outputs: str, reference: object) -> None:
    """Warn if the length ratio is far from 1. `outputs` and `reference` name what was compared."""
    if is_far_from_one(length_ratio):
        fault = "repeat themselves or run on" if length_ratio > 1 else "leave text out"
        warn(
            f"{outputs} are {length_ratio:.2f} times as long as {reference}. "
            f"Read some before you trust the scores, as they may {fault}."
        )


class Metric(NamedTuple):
    """One of sacreBLEU's metrics, and the function that prepares lines for it."""

    metric: BLEU | CHRF | TER
    prepare: Callable[[Sequence[str]], list[str]] = list

    def score(self, outputs: Sequence[str], references: Sequence[Sequence[str]]) -> Any:
        return self.metric.corpus_score(self.prepare(outputs), list(map(self.prepare, references)))


def measures(
    language: str | None, tokenize: str | None, references: Sequence[str]
) -> dict[str, Metric]:
    """Map each field of `Scores` to its sacreBLEU metric, with the tokenizer for `language`."""
    languages.check_one(language or "")
    language = languages.code(language or "de")
    of_script = _language_of_script(references)
    is_cjk = (of_script or language) in ("zh", "yue", "ja")
    if language not in _TOKENIZERS:
        language = of_script or language
    unspaced = _TOKENIZERS.get(language)
    bleu = paper = Metric(_bleu(tokenize or unspaced or "13a"))
    if tokenize != "none":  # With "none", the text is tokenized already.
        moses = partial(tokenize_like_paper, language=language)
        paper = Metric(_bleu(unspaced if unspaced and language != "ko" else "none"), moses)
    return {
        "bleu": bleu,
        "chrf": Metric(CHRF()),
        "bleu_paper": paper,
        "chrf_plus_plus": Metric(CHRF(word_order=2)),
        # Without these two options, TER would take a sentence that has no spaces for one word.
        "ter": Metric(TER(normalized=is_cjk, asian_support=is_cjk)),
    }


def suits(language: str, references: Sequence[str]) -> bool:
    """Whether the references' script is plausible for `language`.

    Only languages with their own BLEU tokenizer, such as Chinese, are checked. Others always pass.
    """
    return (
        languages.code(language) not in _TOKENIZERS or _language_of_script(references) is not None
    )


def _reference_lists(references: Any) -> list[list[str]]:
    if isinstance(references, Iterable) and not isinstance(references, str):
        references = list(references)
        if references and not any(isinstance(item, str) for item in references):
            return [validate_sentences(stream, "references") for stream in references]
    return [validate_sentences(references, "references")]


def _language_of_script(references: Sequence[str]) -> str | None:
    """Guess "zh", "ja", "ko" or "th" from the references' script. Other scripts give None."""
    text = "".join(references[:: max(1, len(references) // 1000)])
    letters = len(regex.findall(r"[\p{L}\p{M}]", text))
    for language, script in _SCRIPTS.items():
        # The script needs only a third of the letters, because a name in Latin letters takes
        # several times as many characters as a word in these scripts.
        if 3 * (count := len(regex.findall(script, text))) > letters:
            return "ja" if 10 * len(regex.findall(_KANA, text)) > count else language
    return None


def _bleu(tokenizer: str) -> BLEU:
    if tokenizer not in _OFFLINE_TOKENIZERS:
        raise UserError(f"{tokenizer} is not a tokenizer. Use {', '.join(_OFFLINE_TOKENIZERS)}.")
    try:
        return BLEU(tokenize=tokenizer, force=tokenizer == "none")
    except RuntimeError as error:  # sacreBLEU's message names the package to install.
        if tokenizer != "ko-mecab":
            raise UserError(" ".join(str(error).split())) from error
        raise UserError(
            f"BLEU for Korean needs the extra ko. {install_hint('ko')}\n"
            "Or choose another tokenizer: --tokenize 13a, or decode.tokenize=13a."
        ) from error


def tokenize_like_paper(lines: Iterable[str], language: str, punctuation: bool = True) -> list[str]:
    """Replace Unicode punctuation, tokenize as Moses does, and split compounds at hyphens.

    sacremoses only approximates the Perl scripts of Moses that the paper used.
    """
    from sacremoses import MosesPunctNormalizer, MosesTokenizer  # Slow to import.

    normalizer, tokenizer = MosesPunctNormalizer(language), MosesTokenizer(language)
    tokenized = []
    for line in lines:
        if punctuation:  # Moses's list has the closing German quotation mark, but not the opening.
            line = normalizer.replace_unicode_punct(line).replace("„", '"')
        line = tokenizer.tokenize(line, return_str=True)
        tokenized.append(re.sub(r"(\S)-(\S)", r"\1 ##AT##-##AT## \2", line))
    return tokenized


class BootstrapResult(NamedTuple):
    margin: float | None = None
    """Half the width of the 95% confidence interval."""
    p_value: float | None = None
    """The p-value of the difference from the first system."""


def paired_bootstrap(
    systems: Sequence[Sequence[str]],
    references: Sequence[Sequence[str]],
    fields: Iterable[str],
    *,
    language: str | None,
    tokenize: str | None,
) -> list[dict[str, BootstrapResult]]:
    """Return each system's confidence margins and p-values, by paired bootstrap (Koehn 2004).

    `fields` are those of `Scores`, such as "bleu" or "ter".
    """
    known = measures(language, tokenize, references[0])
    by_field = {field: _bootstrap(systems, references, known[field]) for field in fields}
    return [{field: each[n] for field, each in by_field.items()} for n in range(len(systems))]


def _bootstrap(
    systems: Sequence[Sequence[str]], references: Sequence[Sequence[str]], measure: Metric
) -> list[BootstrapResult]:
    """Run sacreBLEU's paired bootstrap with its fixed seed. Skip it above `MOST_LINES` lines."""
    if len(systems[0]) > MOST_LINES:
        return [BootstrapResult()] * len(systems)
    metric, prepare = measure
    named: Any = [(str(number), prepare(lines)) for number, lines in enumerate(systems)]
    columns: Any = PairedTest(
        named, {"": metric}, list(map(prepare, references)), test_type="bs"
    )()[1]
    _, (first, *others) = columns.values()
    if len(systems[0]) < FEWEST_LINES:
        return [BootstrapResult(float(result.ci)) for result in (first, *others)]
    return [
        BootstrapResult(float(first.ci)),
        # Equal scores get p = 1. sacreBLEU would call them significantly different, because no
        # resample's difference exceeds the observed difference of zero.
        *(
            BootstrapResult(float(r.ci), 1.0 if r.score == first.score else r.p_value)
            for r in others
        ),
    ]


@dataclass(frozen=True)
class RougeScores:
    rouge_1: float
    rouge_2: float
    rouge_l: float
    lines: int
    length_ratio: float

    def rows(self) -> list[tuple[str, float, str]]:
        """Return a (name, value, note) row for each line of scores that `t2t eval` prints."""
        return [
            ("ROUGE-1", self.rouge_1, ""),
            ("ROUGE-2", self.rouge_2, ""),
            ("ROUGE-L", self.rouge_l, ""),
            ("length ratio", self.length_ratio, ""),
        ]


@dataclass(frozen=True)
class _RougeTokenizer:
    """A ROUGE tokenizer for any script. The default one of rouge_score drops non-ASCII letters."""

    stemmed: Callable[[str], list[str]]

    def tokenize(self, text: str) -> list[str]:
        stemmed, words = self.stemmed, _ROUGE_WORD.findall(text.lower())
        return [part for word in words for part in (stemmed(word) if word.isascii() else [word])]


def score_rouge(outputs: Sequence[str], references: Sequence[str]) -> RougeScores:
    """ROUGE (Lin 2004) in percent: the mean over the lines of each line's F1."""
    with needs_extra("rouge", "ROUGE"):
        from rouge_score import rouge_scorer, tokenizers

    words = _RougeTokenizer(tokenizers.DefaultTokenizer(use_stemmer=True).tokenize)
    scorer = rouge_scorer.RougeScorer(_ROUGE_KINDS, tokenizer=words)
    by_line = [scorer.score(*pair) for pair in zip(references, outputs, strict=True)]
    one, two, longest = (
        100 * fmean(line[kind].fmeasure for line in by_line) for kind in _ROUGE_KINDS
    )
    return RougeScores(one, two, longest, len(references), _length_ratio(outputs, references))


def _length_ratio(outputs: Sequence[str], references: Sequence[str]) -> float:
    """Return sacreBLEU's length ratio. In scripts without spaces, each character is a word."""
    spaced = [[UNSPACED.sub(r" \g<0> ", line) for line in side] for side in (outputs, references)]
    return float(BLEU(force=True).corpus_score(spaced[0], spaced[1:]).ratio)

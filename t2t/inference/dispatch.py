"""The one path from lines of input to their outputs, for every task.

The commands, Python and the server all run `answer_lines`. It is a generator that yields requests
to a model, as `t2t.decoding.requests` explains.
"""

from collections.abc import Iterable, Iterator, Sequence, Sized
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import numpy as np

from t2t.data.confidence import confidence
from t2t.data.sides import Source
from t2t.data.text import validate_sentences
from t2t.decoding.engine import Engine
from t2t.decoding.requests import NOT_FINITE, AlignRequest, Hypothesis, SearchRequest, Steps
from t2t.errors import UnreadableFile, UserError
from t2t.localize import alignment
from t2t.localize.documents import Document
from t2t.localize.glossary import Glossary
from t2t.localize.pipeline import Pipeline
from t2t.localize.report import Left, Report
from t2t.localize.translated import Translated
from t2t.runtime.console import notice, warn
from t2t.tasks.task import Task
from t2t.tasks.translation import Translation


@dataclass(frozen=True)
class Candidate:
    """One translation of a line. `score` is its log-probability divided by the length penalty.

    Its `warning`, if it has one, says what a person should check, such as numbers that differ.
    """

    text: str
    score: float
    """The log-probability divided by the length penalty. Higher is better."""
    alignment: list[tuple[int, int]] | None = None
    """Pairs of (source word, target word), counted from 0, if an alignment was asked for."""
    warning: str | None = None
    confidence: float | None = None
    """From 0 to 1, for a translation. Check those with the lowest first."""


@dataclass(frozen=True)
class PairScore:
    """A model's log-probability for a given translation, and the translation's length in tokens."""

    log_probability: float
    """The log-probability of the target and its end token, given the source."""
    tokens: int
    alignment: list[tuple[int, int]] | None = None


class TranslatedDocument(str):
    """A translated document as a string, with attributes that report any untranslated segments."""

    translated: int
    """How many segments were translated."""
    left: list[Left]
    """The `line` and the `reason` of each segment that was left as it was."""


def answer_lines(
    task: Task,
    lines: Sequence[str],
    first: int = 1,
    *,
    split: bool = True,
    raw: bool = False,
    prefixes: Iterator[str] | None = None,
    align: bool = False,
    glossary: Glossary | None = None,
    report: Report | None = None,
    failures: list[UnreadableFile] | None = None,
) -> Steps[list[list[Candidate]]]:
    """Return each line's candidate outputs, best first. A blank line gets one empty candidate.

    Args:
        task: What the model does. Only translation takes prefixes, alignments and a glossary.
        lines: Texts, or for a model of media the paths of files.
        first: The line number of `lines[0]`, for messages.
        split: Whether a line is translated sentence by sentence.
        raw: Whether to translate without protecting placeholders, tags and layout.
        prefixes: Yields for each line the text with which its translation must begin.
        align: Whether to link each word of a translation to a word of its line.
        glossary: Terms that must get one of their listed translations.
        report: Collects what a person should check in the translations.
        failures: Collects the media files that cannot be read, which then count as blank lines.
            Without it, the first such file is an error.
    """
    forced_texts = None
    if prefixes is not None:
        forced_texts = validate_sentences(islice(prefixes, len(lines)), "prefixes")
        check_prefix_count(forced_texts, lines)

    if task.translates and not raw:
        lines = [line if line.strip(" ") else "" for line in lines]
        pipeline = Pipeline(task.as_translation(), glossary, split, align)
        translations = yield from pipeline.steps(lines, forced_texts, first)
        if report:
            for number, (best, *_) in enumerate(translations, first):
                report.add(number, best.outcome)
        return [[_candidate_of(each, align) for each in ranked] for ranked in translations]

    # Decode the lines as they are, with no placeholders or tags protected. `t2t eval` scores this.
    lines, forced = list(map(task.normalize, lines)), None
    inputs = _encode_readable(task, lines, first, split, failures)
    if forced_texts:
        forced = task.as_translation().encode_prefixes(forced_texts, inputs, first)
    hypotheses = iter((yield SearchRequest(list(chain.from_iterable(inputs)), forced)))
    results = []
    for line, sources in zip(lines, inputs, strict=True):
        # A line may have been split into several sources, such as its sentences. The line's n-th
        # candidate joins the n-th hypothesis of each source.
        candidates = []
        for parts in list(zip(*islice(hypotheses, len(sources)), strict=False)) or [()]:
            outputs, links = [part.tokens for part in parts], None
            if align:
                links = yield from _link_words(task.as_translation(), line, sources, outputs)
            score = sum((part.score for part in parts), 0.0)
            trust = _confidence_of(task, sources, parts) if task.translates else None
            candidates.append(Candidate(task.render(line, outputs), score, links, None, trust))
        results.append(candidates)
    return results


def check_prefix_count(prefixes: Sized, lines: Sized) -> None:
    if len(prefixes) != len(lines):
        raise UserError("There must be as many prefixes as lines. An empty one forces nothing.")


def label_probabilities(task: Task, candidates: list[Candidate]) -> dict[str, float]:
    """Map each label to its probability, given a line's `candidates`. A blank line gives `{}`."""
    scores = {candidate.text: np.float32(candidate.score) for candidate in candidates}
    return {label: float(np.exp(scores[label])) for label in task.labels if label in scores}


def translate_document(
    task: Translation, document: Document, glossary: Glossary | None, split: bool
) -> Steps[TranslatedDocument]:
    """Translate a document's text, keeping its markup, and warn about segments to check."""
    translations = yield from Pipeline(task, glossary, split).steps(document.segments)
    report = Report(warn)
    text = TranslatedDocument(document.render([best.outcome for best, *_ in translations], report))
    text.translated, text.left = report.translated, sorted(report.left)
    report.finish(notice)
    notice(report.summary)
    return text


def score_pairs(
    engine: Engine,
    task: Task,
    sources: Iterable[str],
    targets: Iterable[str],
    first: int,
    align: bool,
) -> list[PairScore]:
    """Return the log-probability of each target given its source, from one forward pass."""
    sources = validate_sentences(sources, "sources")
    targets = validate_sentences(targets, "targets")
    pairs = task.encode_pairs(sources, targets, engine.most_tokens, first)
    log_probs, links = engine.score_pairs(pairs), {}
    if not all(np.isfinite(row).all() for row in log_probs):
        raise UserError(NOT_FINITE)
    for index, attention in engine.cross_attentions(pairs if align else []):
        words = alignment.words_of_text(task.tokenizer, targets[index])
        links[index] = alignment.links(task.as_translation(), sources[index], words, [attention])
    return [PairScore(float(row.sum()), len(row), links.get(n)) for n, row in enumerate(log_probs)]


def _candidate_of(translated: Translated, align: bool) -> Candidate:
    links = alignment.links_of_cells(translated.source, translated.cells) if align else None
    score, trust = float(translated.score), translated.confidence
    return Candidate(translated.text, score, links, translated.warning, trust)


def _confidence_of(task: Task, sources: Sequence[Any], parts: Sequence[Hypothesis]) -> float:
    """Return the least confidence among the `parts` of a line's raw translation."""
    tokenizer, start = task.tokenizer, len(task.as_translation().source_prefix)
    return min(
        (
            confidence(
                tokenizer.source.decode(source[start:-1]),
                tokenizer.decode(part.tokens),
                source[start:],
                part.tokens,
                part.log_probability,
                task.as_translation().may_copy,
            )
            for source, part in zip(sources, parts, strict=True)
        ),
        default=1.0,
    )


def _encode_readable(
    task: Task, lines: list[str], first: int, split: bool, failures: list[UnreadableFile] | None
) -> list[Sequence[Source]]:
    """Encode each line. An unreadable media file is added to `failures` and blanked in `lines`."""
    inputs: list[Sequence[Source]] = []
    while (done := len(inputs)) < len(lines):
        try:
            inputs += task.encode(lines[done:], split, first + done)
        except UnreadableFile as failure:
            if failures is None:
                raise
            failures.append(failure.with_traceback(None))
            lines[index := failure.line - first] = ""
            inputs += task.encode(lines[done : index + 1], split, first + done)
    return inputs


def _link_words(
    task: Translation, line: str, sources: Sequence[Source], outputs: list[list[int]]
) -> Steps[list[tuple[int, int]]]:
    end_id = task.tokenizer.end_id
    pairs = [(source, [*output, end_id]) for source, output in zip(sources, outputs, strict=True)]
    attentions = yield AlignRequest(pairs, lambda attention: attention)
    return alignment.links(task, line, list(alignment.words_of_outputs(task, outputs)), attentions)

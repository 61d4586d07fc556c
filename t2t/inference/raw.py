"""The model alone on normalized lines, with nothing protected or restored, as `eval` scores it."""

from collections.abc import Callable, Sequence
from itertools import islice

import numpy as np

from t2t.data.sides import Source
from t2t.decoding.engine import Engine, SearchOptions
from t2t.decoding.records import NOT_FINITE, Candidate, PairScore
from t2t.errors import UserError
from t2t.localize import alignment
from t2t.tasks.task import GenerationTask
from t2t.tasks.text_task import TextTask
from t2t.tasks.translation import Translation


def search(
    engine: Engine,
    task: GenerationTask,
    lines: list[str],
    options: SearchOptions,
    split: bool,
    prefixes: list[str] | None = None,
    align: bool = False,
    first: int = 1,
    show: Callable[[int], None] = lambda done: None,
) -> list[list[Candidate]]:
    """Each line's candidates. `first` is the line number of `lines[0]`, for messages.

    Only a translation has prefixes and alignments.
    """
    inputs = task.encode(lines, split, first)
    sources = [source for parts in inputs for source in parts]
    openings = None
    if prefixes is not None and isinstance(task, Translation):
        openings = task.encode_prefixes(prefixes, inputs, first)
    hypotheses = engine.search(
        sources, options, openings, lambda done: show(done * len(lines) // len(sources))
    )
    if not all(hypotheses):
        raise UserError(NOT_FINITE)
    in_order, candidates = iter(hypotheses), list[list[Candidate]]()
    for line, parts in zip(lines, inputs, strict=True):
        # The n-th candidate of a line that was cut joins the n-th of each part.
        ranks = list(zip(*islice(in_order, len(parts)), strict=False)) or [()]
        candidates.append([])
        for rank in ranks:
            outputs, links = [hypothesis.tokens for hypothesis in rank], None
            if align and isinstance(task, Translation):
                links = _links(engine, task, line, parts, outputs)
            score = sum(hypothesis.score for hypothesis in rank)
            candidates[-1].append(Candidate(task.render(line, outputs), score, links))
    return candidates


def score(
    engine: Engine,
    task: TextTask,
    sources: list[str],
    targets: list[str],
    align: bool,
    first: int,
) -> list[PairScore]:
    pairs = task.encode_pairs(sources, targets, engine.most_tokens, first)
    log_probs, links = engine.score_pairs(pairs), {}
    if not all(np.isfinite(row).all() for row in log_probs):
        raise UserError(NOT_FINITE)
    for number, attention in engine.cross_attentions(pairs if align else []):
        assert isinstance(task, Translation)
        words = alignment.words_of_text(task.tokenizer, targets[number])
        links[number] = alignment.links(task, sources[number], words, [attention])
    return [PairScore(float(row.sum()), len(row), links.get(n)) for n, row in enumerate(log_probs)]


def _links(
    engine: Engine, task: Translation, line: str, parts: Sequence[Source], outputs: list[list[int]]
) -> list[alignment.Link]:
    end = task.tokenizer.end_id
    pairs = [(source, [*output, end]) for source, output in zip(parts, outputs, strict=True)]
    attentions = dict(engine.cross_attentions(pairs))
    words = list(alignment.words_of_outputs(task, outputs))
    return alignment.links(task, line, words, [attentions[n] for n in range(len(pairs))])

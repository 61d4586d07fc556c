"""What a report knows of one run."""

import contextlib
import json
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from t2t import paper
from t2t.config import Config, ScoredSet
from t2t.config.plugin import PluginLike, PluginRecord
from t2t.data import corpora
from t2t.errors import UserError
from t2t.evaluation import evaluating, scoring
from t2t.inference import loading
from t2t.inference.predictor import Predictor
from t2t.runs import run_corpora
from t2t.runs.run_folder import Run
from t2t.runs.training_log import lines_until
from t2t.runtime.console import notice
from t2t.tasks.translation import Translation
from t2t.tools.reports import translations


@dataclass
class Entry:
    name: str
    config: Config
    metrics: list[dict[str, float]]
    is_synthetic: bool
    plugin: PluginRecord | None
    scored_on: str = ""
    """The set and the direction that were scored, if the run has several."""
    is_on_papers_test_set: bool = False
    result: scoring.Evaluation | None = None
    steps: tuple[int, ...] = ()
    """The steps of the checkpoints that were scored."""
    problem: str = ""
    """The error that kept the run from being scored, if there was one."""
    pictures: tuple[translations.Picture, ...] = ()

    @property
    def translates(self) -> bool:
        return self.result is not None and isinstance(self.result.task, Translation)


def entry_of(folder: Path, split: str, plugin: PluginLike | None) -> Entry:
    """Read and score one run for the report, on the first of its sets and directions.

    A run that cannot be scored, for want of a checkpoint or its corpus, still has its curves.
    """
    run = Run(folder)
    config, (lines, _) = run.config(), lines_until(run, sys.maxsize)
    is_synthetic = any(map(corpora.is_synthetic, config.data.corpora(split).values()))
    metrics = list(map(json.loads, lines.values()))
    entry = Entry(str(folder), config, metrics, is_synthetic, run.plugin_record())
    try:
        if not (sets := run_corpora.scored_sets(run, split)) or sets[0].key not in run.digests():
            raise UserError(f"It has no data.{split}.")
        entry.scored_on = sets[0].label
        entry.is_on_papers_test_set = paper.names_test_set(sets[0].corpus)
        predictor = loading.load(folder, plugin=plugin).with_languages(*sets[0].languages)
        entry.result, entry.steps = _result(run, predictor, sets[0]), tuple(predictor.steps)
    except UserError as error:
        entry.problem = str(error)
        notice(f"{folder} is not scored: {error}")
        return entry
    if entry.translates:
        with contextlib.suppress(UserError):  # A plug-in's layers may have no attention to show.
            entry.pictures = translations.pictures(predictor, entry.result)
    return entry


def _result(run: Run, predictor: Predictor, scored: ScoredSet) -> scoring.Evaluation:
    origin, folder = scoring.origin_of(predictor, run.digests()[scored.key]), run.eval / scored.key
    if evaluation := scoring.saved(predictor, folder, origin):
        return evaluation
    options = evaluating.Options(only_first=True, plugin=predictor.metadata.plugin)
    try:
        scoring.check_folder(folder, predictor.metadata.task)
    except UserError:  # The run is read-only, or somebody has edited its translations.
        options = replace(options, save=False)
    return evaluating.evaluate(run.folder, scored.split, options).reports[0].result

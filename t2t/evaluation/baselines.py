"""Scoring the models that a run is compared with: the one that it started from, or its teacher."""

from dataclasses import dataclass, replace
from typing import Any

from t2t.backends import multihost
from t2t.config import DecodeConfig
from t2t.config.plugin import PluginLike
from t2t.errors import UserError
from t2t.evaluation import evaluating, scoring
from t2t.evaluation.results import Report
from t2t.inference.loading import describe, read
from t2t.inference.predictor import Predictor
from t2t.interop import hub
from t2t.runs.run_folder import Run
from t2t.runtime.console import muted, notice
from t2t.runtime.files import locate


@dataclass(frozen=True)
class Baseline:
    scores: Any
    decode: DecodeConfig


def score_baseline(
    name: str, run: Run, report: Report, plugin: PluginLike | None
) -> Baseline | None:
    """Score another model on the text of a run's report, or return None if it cannot do the task.

    The search is the run's, except that the model keeps the length penalty that was set for it.
    """
    config, result = run.config(), report.result
    if not (path := locate(name)).exists() and not hub.name_of(path):
        notice(f"{path} is gone, so its score cannot be shown.")
        return None
    with multihost.initialize(), muted(not multihost.is_leader()):
        if (task := describe(path).task).name != config.task:
            return None
        writes_any_text = config.data.is_parallel or config.media.has_windows
        if not writes_any_text and task.tokenizer.sha256 != result.task.tokenizer.sha256:
            return None  # It has other labels or symbols than the run.
        source, target = result.task.source_lang, result.task.target_lang
        try:
            tokenizer = task.tokenizer.in_language(config.media.language or target)
            tokenizer.task_prefix(source, target)
        except UserError:
            notice(f"{path} cannot be asked for {target}, so its score cannot be shown.")
            return None
        metadata, parameters, steps = read(path, plugin=plugin)
        task = replace(
            task, tokenizer=tokenizer, source_lang=source, target_lang=target, directions=()
        )
        own_penalty = metadata.decode.model_dump(include={"alpha", "length_penalty"})
        decode = report.decode.model_copy(update=own_penalty)
        metadata, mesh = replace(metadata, task=task, decode=decode), evaluating.mesh_for(config)
        model = Predictor(metadata, parameters, steps, mesh, "auto", may_consume=True)
        return Baseline(scoring.evaluate(model, report.test_set.pairs).scores, decode)

"""From runs to the report's HTML."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from t2t import metrics
from t2t.config import differences
from t2t.config.plugin import PluginRecord
from t2t.config.schema import settings_of
from t2t.evaluation.scoring import Evaluation
from t2t.metrics import BootstrapResult, Metric, is_far_from_one, measures
from t2t.tasks.registry import TASKS
from t2t.tools.reports import charts, translations
from t2t.tools.reports.entries import Entry

_SCORES = {key: name for task in TASKS for key, name in task.score_names.items()}
_SCORES["length_ratio"] = "length ratio"


class _Translated(NamedTuple):
    result: Evaluation
    measures: dict[str, Metric]


def render(entries: Sequence[Entry], split: str) -> str:
    translated = {
        number: _Translated(entry.result, _measures(entry, entry.result))
        for number, entry in enumerate(entries, 1)
        if entry.result and entry.translates
    }
    scores = [_shown_scores(entry) for entry in entries]
    templates = Environment(
        loader=PackageLoader("t2t.tools.reports", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return templates.get_template("report.html").render(
        entries=entries,
        split=split,
        colour=charts.colour,
        columns={
            key: name
            for key, name in _SCORES.items()
            if any(key in run_scores for run_scores in scores)
        },
        scores=scores,
        is_far_from_one=is_far_from_one,
        certainties=_certainties(translated),
        settings=_settings(entries),
        curves=charts.curves([entry.metrics for entry in entries]),
        lengths=_lengths(translated, len(entries)),
        extremes={number: translations.extremes(run.result) for number, run in translated.items()},
    )


def _shown_scores(entry: Entry) -> dict[str, Any]:
    scores = asdict(entry.result.scores) if entry.result else {}
    if not entry.is_on_papers_test_set:
        scores.pop("bleu_paper", None)
    return scores


def _measures(entry: Entry, result: Evaluation) -> dict[str, Metric]:
    return measures(entry.config.data.target_lang, entry.config.decode.tokenize, result.references)


def _certainties(runs: dict[int, _Translated]) -> dict[int, dict[str, Any]]:
    """Each run's significance test, against the first that has the same corpus and scoring."""
    groups = defaultdict(list)
    for number, (result, _) in runs.items():
        groups[result.scores.signature, *result.sources, *result.references].append(number)
    by_run: dict[int, dict[str, Any]] = {}
    for numbers in groups.values():
        (first, ways), systems = runs[numbers[0]], [runs[n].result.outputs for n in numbers]
        by_kind: dict[str, list[BootstrapResult]] = {
            kind: metrics.bootstrap(systems, [first.references], ways[kind])
            for kind in ("bleu", "chrf")
        }
        for place, number in enumerate(numbers):
            by_run[number] = {kind: results[place] for kind, results in by_kind.items()}
            by_run[number]["against"] = numbers[0]
    return by_run


def _settings(entries: Sequence[Entry]) -> dict[str, list[str]]:
    """The keys on which the runs differ, or all those of one run."""
    configs = [entry.config for entry in entries]
    differing = {key for config in configs for key in differences(configs[0], config)}
    plugins = [_plugin_settings(entry.plugin) for entry in entries]
    values = [settings_of(c) | plugin for c, plugin in zip(configs, plugins, strict=True)]
    differing |= {
        key
        for one in plugins
        for key in one
        if any(other.get(key) != one[key] for other in plugins)
    }
    return {
        key: [_spelled(settings.get(key)) for settings in values]
        for key in dict.fromkeys(key for settings in values for key in settings)
        if key in differing or len(entries) == 1
    }


def _plugin_settings(record: PluginRecord | None) -> dict[str, Any]:
    if not record:
        return {}
    what = f"{record.file} ({record.sha256[:8]}): {', '.join(record.defines)}"
    return {"--plugin": what} | {f"plugin.{key}": x for key, x in record.settings.items()}


def _spelled(value: object) -> str:
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False, default=lambda section: section.model_dump())


def _lengths(runs: dict[int, _Translated], count: int) -> dict[str, Any] | None:
    by_run = {
        n: translations.by_length(by_run.result, by_run.measures["bleu"])
        for n, by_run in runs.items()
    }
    bands = [
        band for band in translations.BANDS if any(band in by_band for by_band in by_run.values())
    ]
    if not bands:
        return None
    lines = [
        [(place, by_band[band].bleu) for place, band in enumerate(bands) if band in by_band]
        for by_band in (by_run.get(number, {}) for number in range(1, count + 1))
    ]
    picture = charts.chart("sacreBLEU by length", "words in the source", lines, bands)
    return {"bands": bands, "runs": by_run, "chart": picture, "fewest": translations.FEWEST_LINES}

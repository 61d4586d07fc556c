"""Builds the self-contained HTML page of `t2t report`, which shows runs side by side.

This module scores each run, and fills in the template `report.html`.
"""

import base64
import contextlib
import io
import json
import sys
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from sacrebleu.metrics import CHRF

from t2t import paper
from t2t.config import Config, ScoredSet
from t2t.config.plugin import PluginLike, PluginRecord
from t2t.config.schema import settings_of
from t2t.data import corpora
from t2t.errors import UserError, needs_extra
from t2t.evaluation import evaluating, scoring
from t2t.evaluation.scoring import Evaluation
from t2t.inference import attention_maps, loading
from t2t.inference.predictor import Predictor
from t2t.localize.alignment import TextPair
from t2t.metrics import is_far_from_one, measures, paired_bootstrap
from t2t.runs import run_corpora
from t2t.runs.run_folder import Run
from t2t.runs.training_log import key_of, lines_until
from t2t.runtime.console import notice
from t2t.tasks.registry import TASKS
from t2t.text.sentences import UNSPACED

with needs_extra("plots", "A report"):
    from matplotlib import rc_context
    from matplotlib.colors import to_hex
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter, MaxNLocator

_CURVES = {
    "loss": "Training loss",
    "valid_loss": "Validation loss",
    **{key_of(task): f"Validation {task.metric}" for task in TASKS},
    "valid_length_ratio": "Validation length ratio",
    "learning_rate": "Learning rate",
    "gradient_norm": "Gradient norm",
    "target_tokens_per_second": "Target tokens a second",
}
_SCORE_NAMES = {key: name for task in TASKS for key, name in task.score_names.items()}
_SCORE_NAMES["length_ratio"] = "length ratio"
# Sentences are grouped into bands by their number of words. These are the bands' upper limits.
_LENGTHS = 5, 10, 15, 20, 30, 40, 60
_BANDS = [f"{low + 1}–{high}" for low, high in zip((0, *_LENGTHS), _LENGTHS, strict=False)]
_BANDS.append(f"over {_LENGTHS[-1]}")
_FEWEST_LINES = 10  # BLEU is not shown for a range of source lengths with fewer lines than this.
_EXAMPLES, _PICTURES, _PICTURE_WORDS = 5, 2, 10
_Points = Sequence[tuple[float, float]]
_Translations = dict[int, tuple[Evaluation, Config]]
"""The evaluation and the config of each translation run, keyed by its number in the report."""


class _Example(NamedTuple):
    """One translated sentence to show. `line` is its line number in the test set."""

    line: int
    chrf: float
    source: str
    output: str
    reference: str


class _Picture(NamedTuple):
    """One sentence pair's cross-attention in one layer, as the mean over the heads."""

    layer: int
    queries: list[str]
    keys: list[str]
    weights: np.ndarray


@dataclass(frozen=True)
class _Entry:
    """One run's data for the report. If the run cannot be scored, `problem` says why."""

    name: str
    config: Config
    log: list[dict[str, float]]
    """The lines of the run's `metrics.jsonl`."""
    is_synthetic: bool
    plugin: PluginRecord | None
    scored_on: str = ""
    """The name and language direction of the scored corpus, if the run has several."""
    is_on_papers_test_set: bool = False
    result: Evaluation | None = None
    steps: tuple[int, ...] = ()
    """The steps of the checkpoints that were scored."""
    problem: str = ""
    """The error that kept the run from being scored, if there was one."""
    pictures: tuple[_Picture, ...] = ()


def render_report(
    folders: Sequence[Path], split: str, plugins: PluginLike | Sequence[PluginLike] | None
) -> str:
    """Score the runs in `folders` on their "valid" or "test" corpus, and return the page's HTML."""
    with_plugins = zip(folders, loading.plugin_of_each(folders, plugins), strict=True)
    entries = [_read_run(folder, split, plugin) for folder, plugin in with_plugins]
    # The page refers to the runs by number, starting at 1.
    translated = {
        number: (entry.result, entry.config)
        for number, entry in enumerate(entries, 1)
        if entry.result and entry.result.task.translates
    }
    scores = [_shown_scores(entry) for entry in entries]
    templates = Environment(
        loader=PackageLoader("t2t.tools", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return templates.get_template("report.html").render(
        entries=entries,
        split=split,
        color=_color,
        columns={key: name for key, name in _SCORE_NAMES.items() if key in set().union(*scores)},
        scores=scores,
        is_far_from_one=is_far_from_one,
        bootstraps=_bootstrap_runs(translated),
        settings=_settings_table(entries),
        curves=_training_charts([entry.log for entry in entries]),
        lengths=_length_section(translated, len(entries)),
        extremes={number: _best_and_worst(result) for number, (result, _) in translated.items()},
    )


def _read_run(folder: Path, split: str, plugin: PluginLike | None) -> _Entry:
    """Read one run for the report, and score it on the first corpus and direction of `split`.

    A run that lacks a checkpoint or its corpus cannot be scored, but its curves are still shown.
    """
    run = Run(folder)
    config, (lines, _) = run.config(), lines_until(run, sys.maxsize)
    is_synthetic = any(map(corpora.is_synthetic, config.data.corpora(split).values()))
    log = list(map(json.loads, lines.values()))
    entry = _Entry(str(folder), config, log, is_synthetic, run.record().plugin)
    try:
        sets = run_corpora.scored_sets(run, split)
        if not sets or sets[0].key not in run.record().corpora:
            raise UserError(f"The run has no data.{split}.")
        predictor = loading.load(folder, plugin=plugin).with_languages(*sets[0].languages)
        result = _evaluate_run(run, predictor, sets[0])
    except UserError as error:
        notice(f"{folder} is not scored: {error}")
        return replace(entry, problem=str(error))
    pictures: tuple[_Picture, ...] = ()
    if result.task.translates:
        with contextlib.suppress(UserError):  # A plug-in's layers may have no attention to show.
            pictures = _attention_pictures(predictor, result)
    return replace(
        entry,
        scored_on=sets[0].label,
        is_on_papers_test_set=paper.names_test_set(sets[0].corpus),
        result=result,
        steps=tuple(predictor.steps),
        pictures=pictures,
    )


def _evaluate_run(run: Run, predictor: Predictor, scored: ScoredSet) -> Evaluation:
    """Score the translations that `t2t eval` has saved for this model, or else translate anew."""
    origin = scoring.origin_of(predictor, run.record().corpora[scored.key])
    folder = run.eval / scored.key
    if evaluation := scoring.saved(predictor, folder, origin):
        return evaluation
    options = evaluating.Options(only_first=True, plugin=predictor.metadata.plugin)
    try:
        scoring.check_folder(folder, predictor.metadata.task)
    # Score without saving if the run is read-only, or somebody has edited its translations.
    except UserError:
        options = replace(options, save=False)
    return evaluating.evaluate(run.folder, scored.split, options).reports[0].result


def _shown_scores(entry: _Entry) -> dict[str, Any]:
    """Return a run's scores by field, with paper-style BLEU only on the paper's test set."""
    scores = asdict(entry.result.scores) if entry.result else {}
    if not entry.is_on_papers_test_set:
        scores.pop("bleu_paper", None)
    return scores


def _bootstrap_runs(runs: _Translations) -> dict[int, dict[str, Any]]:
    """Test each run's difference from a baseline run for significance, by paired bootstrap.

    The baseline is the first run that has the same test set and the same sacreBLEU signature.
    """
    groups = defaultdict(list)
    for number, (result, _) in runs.items():
        groups[result.scores.signature, *result.sources, *result.references].append(number)
    by_run: dict[int, dict[str, Any]] = {}
    for numbers in groups.values():
        (first, config), systems = runs[numbers[0]], [runs[n][0].outputs for n in numbers]
        results = paired_bootstrap(
            systems,
            [first.references],
            ("bleu", "chrf"),
            language=config.data.target_lang,
            tokenize=config.decode.tokenize,
        )
        for number, by_score in zip(numbers, results, strict=True):
            by_run[number] = {**by_score, "against": numbers[0]}
    return by_run


def _settings_table(entries: Sequence[_Entry]) -> dict[str, list[str]]:
    """Map each config key that differs between runs to their values. A lone run shows all keys."""
    runs = [settings_of(entry.config) | _plugin_settings(entry.plugin) for entry in entries]
    rows = {key: [_format_setting(run.get(key)) for run in runs] for each in runs for key in each}
    return {key: row for key, row in rows.items() if len(set(row)) > 1 or len(runs) == 1}


def _plugin_settings(record: PluginRecord | None) -> dict[str, Any]:
    if not record:
        return {}
    what = f"{record.file} ({record.sha256[:8]}): {', '.join(record.defines)}"
    return {"--plugin": what} | {f"plugin.{key}": x for key, x in record.settings.items()}


def _format_setting(value: object) -> str:
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False, default=lambda section: section.model_dump())


def _length_section(runs: _Translations, run_count: int) -> dict[str, Any] | None:
    """Build the table and chart of BLEU by source length. Returns None if lines are too few."""
    by_run = {number: _bleu_by_length(*run) for number, run in runs.items()}
    bands = [band for band in _BANDS if any(band in by_band for by_band in by_run.values())]
    if not bands:
        return None
    lines = [
        [(place, by_band[band][0]) for place, band in enumerate(bands) if band in by_band]
        for by_band in (by_run.get(number, {}) for number in range(1, run_count + 1))
    ]
    picture = _draw_chart("words in the source", lines, bands)
    return {"bands": bands, "runs": by_run, "chart": picture, "fewest": _FEWEST_LINES}


def _bleu_by_length(result: Evaluation, config: Config) -> dict[str, tuple[float, int]]:
    """Return the BLEU and the number of lines for each range of source lengths in `_BANDS`."""
    bleu = measures(config.data.target_lang, config.decode.tokenize, result.references)["bleu"]
    outputs, references = defaultdict(list), defaultdict(list)
    rows = zip(result.sources, result.outputs, result.references, strict=True)
    for source, output, reference in rows:
        band = _BANDS[bisect_left(_LENGTHS, _count_words(source))]
        outputs[band].append(output)
        references[band].append(reference)
    return {
        band: (bleu.metric.corpus_score(lines, [references[band]]).score, len(lines))
        for band, lines in outputs.items()
        if len(lines) >= _FEWEST_LINES
    }


def _best_and_worst(result: Evaluation) -> dict[str, list[_Example]]:
    """Pick the best and worst translations by chrF, which suits one sentence better than BLEU.

    Longer sentences win ties. The worst never include a perfect translation, or one of the best.
    """
    chrf, rows = CHRF(), zip(result.sources, result.outputs, result.references, strict=True)
    examples = [
        _Example(line, chrf.sentence_score(output, [reference]).score, source, output, reference)
        for line, (source, output, reference) in enumerate(rows, 1)
        if source
    ]
    examples.sort(key=lambda example: -len(example.source))
    best = sorted(examples, key=lambda example: -example.chrf)
    best = best[: min(_EXAMPLES, (len(best) + 1) // 2)]
    flawed = (example for example in examples if example.chrf < 100 and example not in best)
    worst = sorted(flawed, key=lambda example: example.chrf)[:_EXAMPLES]
    return {"best": best, "worst": worst} if worst else {"best": best}


def _attention_pictures(predictor: Predictor, result: Evaluation) -> tuple[_Picture, ...]:
    """Compute cross-attention maps of a few short sentences.

    The sentences are chosen by source length, so that runs on one test set tend to show the same
    sentences.
    """
    task = predictor.metadata.task.as_translation()
    lines = zip(result.sources, result.outputs, strict=True)
    nearest = sorted(lines, key=lambda line: abs(_count_words(line[0]) - _PICTURE_WORDS))
    pairs = (TextPair.of(task, source, output) for source, output in nearest if source)
    most = min(attention_maps.LONGEST, predictor.engine.most_tokens)
    fitting = (
        pair
        for pair in pairs
        if max(map(len, pair.tokens)) <= most and len(pair.tokens[0]) <= task.max_length
    )
    examples = []
    for pair in islice(fitting, _PICTURES):
        weights = predictor.engine.attention(*pair.tokens)
        queries, keys, layers = attention_maps.maps_of_texts(pair, ({}, {}), weights)["cross"]
        layer = max(0, len(layers) - 2)  # The second-to-last layer aligns words best.
        examples.append(_Picture(layer + 1, queries, keys, layers[layer].mean(axis=0)))
    return tuple(examples)


def _count_words(line: str) -> int:
    """Count the words in `line`. In a script without spaces, each character counts as a word."""
    return len(UNSPACED.sub(r" \g<0> ", line).split())


def _color(number: int) -> str:
    """Return the hex color that marks run `number` in the report's charts and labels."""
    return to_hex(f"C{number - 1}")


def _training_charts(logs: Sequence[Sequence[Mapping[str, float]]]) -> dict[str, str]:
    """Draw a chart for each metric in `_CURVES` that any run logged. Returns {title: data URL}."""
    return {
        title: _draw_chart("step", lines)
        for key, title in _CURVES.items()
        if any(lines := [[(row["step"], row[key]) for row in log if key in row] for log in logs])
    }


def _draw_chart(x_label: str, lines: Sequence[_Points], ticks: Sequence[str] = ()) -> str:
    """Draw a line for each run, labeled only with the run's number. Returns an SVG's data URL."""
    figure = Figure((4.4, 2.8), layout="constrained")
    panel = figure.subplots()
    for number, points in enumerate(lines, 1):
        if points:
            marker = "osD^v"[(number - 1) % 5] if len(points) < 20 else ""
            dashes = ["-", "--", ":"][(number - 1) // 10 % 3]
            style: dict[str, Any] = {"color": _color(number), "marker": marker, "linestyle": dashes}
            panel.plot(*zip(*points, strict=True), markersize=4, label=str(number), **style)
    panel.set_xlabel(x_label)
    panel.grid(color="0.92")
    panel.spines[["top", "right"]].set_visible(False)
    if ticks:
        panel.set_xticks(range(len(ticks)), ticks, fontsize=8)
    else:
        panel.set_xlim(left=0)
        panel.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        panel.xaxis.set_major_formatter(EngFormatter(sep=""))
    if 1 < len(lines) <= 10:
        panel.legend(frameon=False, fontsize=8, ncols=1 + len(lines) // 6)
    picture = io.BytesIO()
    with rc_context({"svg.hashsalt": "t2t"}):  # A fixed salt makes the SVG reproducible.
        figure.savefig(picture, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(picture.getvalue()).decode()

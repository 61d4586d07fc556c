"""A sweep's results: each job's result file, and the table and the plot that summarize them."""

import csv
import io
import json
import re
import statistics
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from t2t.data.corpora import read_aligned
from t2t.errors import needs_extra
from t2t.metrics import BootstrapResult, Scores, paired_bootstrap
from t2t.runs import migrate
from t2t.runs.run_folder import Run
from t2t.runs.training_log import perplexity_text
from t2t.runtime import outputs
from t2t.runtime.console import duration, visible
from t2t.runtime.files import read_json, write_json
from t2t.tools.sweep_plan import Job, Row, Sweep

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FILES = "table.md", "table.csv", "plot.png"
# The columns of table.csv that also appear in table.md, with their Markdown title and formatter.
_MARKDOWN_COLUMNS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "bleu": ("BLEU", "{:.2f}".format),
    "bleu_margin": ("95%", "± {:.2f}".format),
    "bleu_deviation": ("seeds' SD", "{:.2f}".format),
    "length_ratio": ("length ratio", "{:.2f}".format),
    "gain": ("gain", "{:+z.2f}".format),
    "against": ("over", lambda name: _escape_markdown(name)),
    "p_value": ("p", "{:.3f}".format),
    "published_bleu": ("published", "{:g}".format),
    "perplexity": ("perplexity", perplexity_text),
    "published_perplexity": ("published", "{:.2f}".format),
    "parameters": ("parameters", lambda count: f"{count / 1e6:.{1 if count >= 1e7 else 2}f}M"),
    "published_parameters": ("published", lambda count: f"{count / 1e6:g}M"),
    "steps": ("steps", "{:,}".format),
    "seconds": ("time", duration),
    "flops": ("FLOPs", lambda count: f"{count:.1e}".replace("+", "")),
    "published_flops": ("published", lambda count: f"{count:.1e}".replace("+", "")),
}
_Cells = dict[str, Any]
_Result = dict[str, Any]
"""The content of a finished job's `result.json`, as `write_result` makes it."""


class _Summary(NamedTuple):
    """One row of table.csv, and the results of that row's finished jobs."""

    cells: _Cells
    results: list[_Result]


def write_result(job: Job, scores: Scores, parameters: int) -> None:
    """Write a job's scores and cost to its `result.json`, which marks the job as done."""
    run = Run(job.run)
    lines = [json.loads(line) for line in run.metrics_file.read_bytes().splitlines()]
    result = {key: getattr(scores, key) for key in ("bleu", "bleu_paper", "chrf", "signature")} | {
        "perplexity": lines[-1].get("valid_perplexity"),
        "parameters": parameters,
        "seconds": sum(line["seconds"] for line in lines),  # Without compiling or validating.
        "flops": sum(line["flops"] for line in lines),
        "devices": run.record().starts[-1].devices,
        "length_ratio": scores.length_ratio,
    }
    write_json(job.result_file, result)


def check_folder(folder: Path) -> None:
    """Raise an error if a sweep's tables would overwrite the user's own files in `folder`."""
    migrate.add_receipts(folder, _FILES)
    outputs.check_folder(folder, _FILES)


def write_tables(sweep: Sweep) -> tuple[list[_Cells], str]:
    """Write table.md, table.csv and plot.png. Returns the CSV's rows, and the Markdown."""
    done = (job for job in sweep.jobs if job.state == "done")
    results = {job: migrate.upgrade_sweep_result(read_json(job.result_file)) for job in done}
    summaries = [_summarize(sweep, row, results) for row in sweep.rows]
    rows = [summary.cells for summary in summaries]
    markdown = _as_markdown(rows) + _legend(sweep, list(results.values()))
    contents = markdown.encode(), _as_csv(rows), _plot(sweep, summaries)
    outputs.write_in(sweep.folder, dict(zip(_FILES, contents, strict=True)))
    return rows, markdown


def _summarize(sweep: Sweep, row: Row, results: Mapping[Job, _Result]) -> _Summary:
    """Average a row's figures over its finished seeds, and compare it with its baseline row."""
    own = [results[job] for job in row.jobs if job in results]
    scores = [result[sweep.score] for result in own]
    gain, bootstrapped = _compare(sweep, row, results) if own else (None, BootstrapResult())

    def mean(field: str) -> float | None:
        values = [result[field] for result in own]
        return statistics.mean(values) if values and None not in values else None

    cells = {
        "variation": row.name,
        "seeds": len(row.jobs),
        "finished": len(own),
        "bleu": mean(sweep.score),
        "bleu_margin": bootstrapped.margin,
        "bleu_deviation": statistics.stdev(scores) if len(scores) > 1 else None,
        "gain": gain,
        "against": None if gain is None else row.against,
        "p_value": bootstrapped.p_value,
        "steps": row.jobs[0].config.train.steps if row.jobs else None,
        **{key: mean(key) for key in ("chrf", "perplexity", "parameters", "seconds", "flops")},
        **{f"published_{key}": value for key, value in row.published},
        "length_ratio": mean("length_ratio"),
    }
    return _Summary(cells, own)


def _compare(
    sweep: Sweep, row: Row, results: Mapping[Job, _Result]
) -> tuple[float | None, BootstrapResult]:
    """Return a table row's mean gain in score over its baseline row, and a significance test.

    The test is a paired bootstrap between the two rows' median-scoring runs. The gain and the
    p-value are None unless both rows were scored alike on the same references.
    """

    def score(job: Job) -> float:
        return results[job][sweep.score]

    def median_texts(jobs: list[Job]) -> list[list[str]]:
        """Read the translations and the references of the job with the median score."""
        folder = sorted(jobs, key=score)[(len(jobs) - 1) // 2].scored_in
        files = [next(folder.glob(name)) for name in ("translation.*", "reference.*")]
        return read_aligned(files, encoding=None)

    jobs = [job for job in row.jobs if job in results]
    others = [job for job in results if job.variation == row.against != row.name]
    (translations, references), gain = median_texts(jobs), None
    systems = [translations]
    if others and results[others[0]]["signature"] == results[jobs[0]]["signature"]:
        baseline, baseline_references = median_texts(others)
        if baseline_references == references:
            systems = [baseline, translations]
            gain = statistics.mean(map(score, jobs)) - statistics.mean(map(score, others))
    language, tokenize = jobs[0].config.data.target_lang, jobs[0].config.decode.tokenize
    tests = paired_bootstrap(
        systems, [references], [sweep.score], language=language, tokenize=tokenize
    )
    return gain, tests[-1][sweep.score]


def _as_csv(rows: Sequence[_Cells]) -> bytes:
    def cell(value: object) -> object:
        # Prefix ' to text that looks like a formula, or a spreadsheet would evaluate it.
        is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{value}" if is_formula else round(value, 4) if isinstance(value, float) else value

    text = io.StringIO()
    csv.writer(text).writerows([list(rows[0]), *(map(cell, row.values()) for row in rows)])
    return text.getvalue().encode()


def _as_markdown(rows: Sequence[_Cells]) -> str:
    """Format the sweep's table as Markdown, leaving out empty columns."""
    keys = [key for key in _MARKDOWN_COLUMNS if any(row[key] is not None for row in rows)]
    if {row["against"] for row in rows} <= {None, rows[0]["variation"]} and "against" in keys:
        keys.remove("against")
    titles = ["variation", "seeds", *(_MARKDOWN_COLUMNS[key][0] for key in keys)]
    lines = [titles, ["---"] * len(titles)]
    for row in rows:
        done, planned = row["finished"], row["seeds"]
        seeds = f"{done} of {planned}" if done < planned else str(done or "")
        cells = ("" if row[key] is None else _MARKDOWN_COLUMNS[key][1](row[key]) for key in keys)
        lines.append([_escape_markdown(row["variation"]), seeds, *cells])
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _legend(sweep: Sweep, results: Sequence[_Result]) -> str:
    """Return the note under the Markdown table, which says how the figures were measured."""
    if not results:
        return ""
    signatures = ", ".join(sorted({f"`{result['signature']}`" for result in results}))
    kind = f"sacreBLEU ({signatures})" if sweep.score == "bleu" else "paper-style (approximate)"
    devices = ", ".join(sorted({result["devices"] for result in results}))
    firsts = (next(iter(job.config.data.scored_sets(sweep.split).values())) for job in sweep.jobs)
    labels = ", ".join(dict.fromkeys(first.label for first in firsts if first.label))
    return (
        f"\nBLEU is {kind}, on `data.{sweep.split}`{labels and f' ({labels})'}.\n"
        "Figures are means over the seeds. The interval and p are from a paired bootstrap over "
        "the lines, of each row's median run.\n"
        f"Time and FLOPs are those of the updates, on {devices}.\n"
    )


def _escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*\[\]<>|&$~]|\b_|_\b", r"\\\g<0>", visible(" ".join(text.split())))


def import_figure() -> "type[Figure]":
    """Import matplotlib's `Figure`, which only the optional extra `plots` installs."""
    with needs_extra("plots", "A sweep's plot"):
        from matplotlib.figure import Figure
    return Figure


def _plot(sweep: Sweep, summaries: Sequence[_Summary]) -> bytes:
    """Plot the scores as a PNG. Published BLEU has its own panel: only its trend is comparable."""
    published = [cells["published_bleu"] for cells, _ in summaries]
    panels = 2 if any(published) else 1
    inches = 3 + 3.5 * panels, 1 + 0.27 * len(summaries)
    figure = import_figure()(inches, dpi=110, layout="constrained")
    axes = figure.subplots(1, panels, sharey=True, squeeze=False)[0]
    for place, (cells, results) in enumerate(summaries):
        if scores := [result[sweep.score] for result in results]:
            margin = cells["bleu_margin"]
            axes[0].errorbar(cells["bleu"], place, xerr=margin, fmt="o", color="C0", ecolor="0.7")
            axes[0].plot(scores, [place] * len(scores), "|", color="black")
        if score := published[place]:
            axes[1].plot(score, place, "D", color="C1")
    kind = "BLEU" if sweep.score == "bleu" else "paper-style BLEU"
    labels = f"{kind} on data.{sweep.split}\nmean, seeds and 95% interval", "published BLEU"
    first_row = summaries[0].cells["bleu"], published[0]
    for panel, label, first in zip(axes, labels, first_row, strict=False):
        panel.set_xlabel(label)
        panel.grid(axis="y", color="0.92")
        if first:
            panel.axvline(first, color="0.6", linestyle=":")
    names = [" ".join(cells["variation"].split())[:60] for cells, _ in summaries]
    axes[0].set_yticks(range(len(names)), names, parse_math=False)
    axes[0].set_ylim(len(names) - 0.5, -0.5)
    picture = io.BytesIO()
    figure.savefig(picture, format="png")
    return picture.getvalue()

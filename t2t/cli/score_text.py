"""Scores as the commands print them."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from t2t.config import DecodeConfig
    from t2t.evaluation.evaluating import Report, Results
    from t2t.metrics import BootstrapResult, Scores
    from t2t.tasks.task import Task


_NAMES = {"bleu": "sacreBLEU", "chrf": "chrF", "chrf_plus_plus": "chrF++", "ter": "TER"}


def scores_text(scores: "Scores", has_paper_style: bool, beside_paper_style: str = "") -> str:
    lines = [f"sacreBLEU         {scores.bleu:6.2f}  {scores.signature}"]
    for field in "chrf", "chrf_plus_plus", "ter":
        if (score := getattr(scores, field)) is not None:
            lines.append(f"{_NAMES[field]:18}{score:6.2f}")
    if has_paper_style:
        paper_style = f"paper-style BLEU  {scores.bleu_paper:6.2f}  (approximate)"
        lines.append(paper_style + beside_paper_style)
    lines.append(f"length ratio      {scores.length_ratio:6.2f}")
    return "\n".join([*lines, f"lines             {scores.lines:6}"])


def certainty_lines(
    certainty: Mapping[str, "BootstrapResult"], scores: "Scores", first: "Scores", name: object
) -> list[str]:
    """The confidence intervals, and how each score differs from the `first` file's."""
    lines = []
    if certainty["bleu"].margin is not None:
        margins = (f"{_NAMES[kind]} ± {each.margin:.2f}" for kind, each in certainty.items())
        lines.append(f"95% interval      {', '.join(margins)}")
    if scores is first:
        return lines
    lines.append(f"Compared with {name}, whose length ratio is {first.length_ratio:.2f}:")
    for kind, (_, p_value) in certainty.items():
        rise = getattr(scores, kind) - getattr(first, kind)
        verdict = f"  {_NAMES[kind]} is {_change(rise, lower_is_better=kind == 'ter')}"
        if p_value is not None and rise:
            chance = "is unlikely to be" if p_value < 0.05 else "may well be"
            verdict += f", which {chance} chance (p = {p_value:.3f})"
        lines.append(f"{verdict}.")
    return lines


def _change(rise: float, lower_is_better: bool) -> str:
    if not rise:
        return "the same"
    amount = f"{abs(rise):.2f}" if abs(rise) >= 0.01 else "less than 0.01"
    return f"{'better' if (rise < 0) == lower_is_better else 'worse'} by {amount}"


def steps_text(steps: Sequence[int]) -> str:
    if not steps:
        return "the model"
    if len(steps) == 1:
        return f"the checkpoint of step {steps[0]}"
    return f"the average of steps {', '.join(map(str, steps))}"


def results_text(results: "Results") -> str:
    return "\n\n".join(map(_report_text, results.reports))


def _report_text(report: "Report") -> str:
    task, published = report.result.task, report.published
    search = _search_text(task, report.decode)
    scored = f"Scored {steps_text(report.steps)} on {report.test_set.title}{search}."
    lines = [scored, _any_scores(report)]
    if published and published.expected:
        lines.append(published.expected)
    if published and published.differs_in:
        lines.append(f"This run differs from the paper's in {', '.join(published.differs_in)}.")
    if report.test_set.is_synthetic:
        lines.append("The corpus is synthetic: the score says nothing about real text.")
    if report.saved_in:
        lines.append(f"The {task.output_name}s are in {report.saved_in}.")
    return "\n".join(lines)


def _search_text(task: "Task", decode: "DecodeConfig") -> str:
    from t2t.tasks.task import GenerationTask

    is_searched = isinstance(task, GenerationTask)
    return f", with beam {decode.beam} and alpha {decode.alpha}" if is_searched else ""


def _any_scores(report: "Report") -> str:
    from t2t.metrics import Scores
    from t2t.runtime.console import visible

    scores, paper = report.result.scores, report.published
    if isinstance(scores, Scores):
        beside = f"  the paper's {paper.preset}: {paper.bleu_paper}" if paper else ""
        return scores_text(scores, bool(paper) or report.test_set.is_the_papers, beside)
    lines = [f"{name:10}{value:6.2f}  {visible(note)}" for name, value, note in scores.rows()]
    return "\n".join([*map(str.rstrip, lines), f"lines     {scores.lines:6}"])


def comparison_line(
    role: str, model: object, task: "Task", scores: Any, decode: "DecodeConfig"
) -> str:
    """One model's line in a comparison, where its `role` is such as "The teacher"."""
    figures = [f"{name} {getattr(scores, field):.2f}" for field, name in _compared(task).items()]
    if hasattr(scores, "length_ratio"):
        figures.append(f"length ratio {scores.length_ratio:.2f}")
    return f"  {role}: {', '.join(figures)} ({model}{_search_text(task, decode)})"


def verdict_text(task: "Task", scores: Any, before: Any, baseline: str) -> str:
    """Say how each score differs from that of the `baseline`, which is such as "the teacher"."""
    changes = (
        f"{name} is {_change(getattr(scores, key) - getattr(before, key), task.lower_is_better)}"
        for key, name in _compared(task).items()
    )
    return f"Compared with {baseline}, {', and '.join(changes)}."


def _compared(task: "Task") -> dict[str, str]:
    """The fields and names of the scores in a comparison: the task's main one, and one more."""
    names, main = dict(task.score_names or _NAMES), task.metric.lower()
    other = next(field for field in names if field != main)
    return {field: name for field, name in names.items() if field in (main, other)}

"""Scores as the commands print them."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from t2t.evaluation.results import Report, Results
    from t2t.metrics import Scores
    from t2t.metrics.significance import BootstrapResult


_NAMES = {"bleu": "BLEU", "chrf": "chrF", "chrf_plus_plus": "chrF++", "ter": "TER"}


def scores_text(scores: "Scores", beside_paper_style: str = "") -> str:
    lines = [f"sacreBLEU         {scores.bleu:6.2f}  {scores.signature}"]
    for field in "chrf", "chrf_plus_plus", "ter":
        if (score := getattr(scores, field)) is not None:
            lines.append(f"{_NAMES[field]:18}{score:6.2f}")
    lines.append(f"paper-style BLEU  {scores.bleu_paper:6.2f}  (approximate){beside_paper_style}")
    return "\n".join([*lines, f"lines             {scores.lines:6}"])


def certainty_lines(certainty: Mapping[str, "BootstrapResult"], baseline: object) -> list[str]:
    bleu, lines = certainty["bleu"], []
    if bleu.margin is not None:
        margins = (f"{_NAMES[kind]} ± {each.margin:.2f}" for kind, each in certainty.items())
        lines.append(f"95% interval      {', '.join(margins)}")
    if bleu.p_value is not None:
        verdict = "is unlikely to be chance" if bleu.p_value < 0.05 else "may well be chance"
        p_values = (f"{_NAMES[kind]} {each.p_value:.3f}" for kind, each in certainty.items())
        lines.append(
            f"p-value           {', '.join(p_values)}: "
            f"the difference in BLEU from {baseline} {verdict}"
        )
    return lines


def steps_text(steps: Sequence[int]) -> str:
    if not steps:
        return "the model"
    if len(steps) == 1:
        return f"the checkpoint of step {steps[0]}"
    return f"the average of steps {', '.join(map(str, steps))}"


def results_text(results: "Results") -> str:
    return "\n\n".join(map(_report_text, results.reports))


def _report_text(report: "Report") -> str:
    from t2t.tasks.task import GenerationTask

    task, decode, published = report.result.task, report.decode, report.published
    is_searched = isinstance(task, GenerationTask)
    search = f", with beam {decode.beam} and alpha {decode.alpha}" if is_searched else ""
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


def _any_scores(report: "Report") -> str:
    from t2t.metrics import Scores
    from t2t.system.console import visible

    scores, paper = report.result.scores, report.published
    if isinstance(scores, Scores):
        beside = f"  the paper's {paper.preset}: {paper.bleu_paper}" if paper else ""
        return scores_text(scores, beside)
    lines = [f"{name:10}{value:6.2f}  {visible(note)}" for name, value, note in scores.rows()]
    return "\n".join([*map(str.rstrip, lines), f"lines     {scores.lines:6}"])


def comparison_text(before: Any, report: "Report") -> str:
    """Compare the report's scores with those of the model that was fine-tuned."""
    task, after, label = report.result.task, report.result.scores, report.test_set.label
    names = dict(list(task.score_names.items())[:2])
    old = " and ".join(f"{name} {getattr(before, field):.2f}" for field, name in names.items())
    new = " and ".join(f"{getattr(after, field):.2f}" for field in names)
    text = f"Before fine-tuning{label and f' ({label})'}: {old}. After it: {new}."
    gain = report.result.score - getattr(before, task.metric.lower())
    if (-gain if task.lower_is_better else gain) < 0:
        text += "\nIt got worse. Keep the starting model, or try a lower train.lr_scale."
    return text

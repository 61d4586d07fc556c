"""The commands eval, score and report, and the formatting of scores that all commands share."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

import t2t
from t2t.cli import corpus
from t2t.cli.arguments import (
    AsJson,
    Base,
    Checkpoint,
    Encoding,
    From,
    Metrics,
    Plugin,
    Plugins,
    Precision,
    Prompt,
    To,
    file_option,
)
from t2t.errors import UserError

if TYPE_CHECKING:
    from t2t.config import DecodeConfig
    from t2t.evaluation.evaluating import Report, Results
    from t2t.metrics import BootstrapResult, Scores
    from t2t.tasks.task import Task


_SCORE_NAMES = {"bleu": "sacreBLEU", "chrf": "chrF", "chrf_plus_plus": "chrF++", "ter": "TER"}


def evaluate(
    arguments: Annotated[
        list[str] | None,
        Argument(
            metavar="[MODEL] [decode.KEY=VALUE]...",
            help="The model, by default the latest run, and settings such as decode.beam=8.",
        ),
    ] = None,
    split: Annotated[
        Literal["valid", "test"] | None,
        Option(help="Which of the run's own corpora to score. [default: test]"),
    ] = None,
    source: Annotated[
        Path | None, file_option("Score on this file of source sentences, with --reference.")
    ] = None,
    reference: Annotated[
        list[Path] | None,
        file_option("The reference translations of --source. Repeat it for several."),
    ] = None,
    test: Annotated[
        str | None,
        Option(metavar="CORPUS", help="Score on this corpus, in any form that train reads."),
    ] = None,
    source_lang: From = None,
    target_lang: To = None,
    columns: corpus.Columns = None,
    delimiter: corpus.Delimiter = None,
    encoding: Encoding = None,
    checkpoint: Checkpoint = None,
    metrics: Metrics = None,
    output: Annotated[
        Path | None, Option(help="A folder for the translations. [default: the run's eval/]")
    ] = None,
    base: Base = None,
    precision: Precision = "auto",
    prompt: Prompt = None,
    plugin: Plugin = None,
    no_language_check: corpus.NoLanguageCheck = False,
    as_json: AsJson = False,
) -> None:
    """Run a model on a test set, and score it.

    Example: t2t eval runs/base decode.beam=8 --split valid
    """
    from t2t.runs.run_folder import Run
    from t2t.runtime.files import locate

    reading = corpus.Reading(None, None, columns, encoding, delimiter)
    if arguments and ("=" not in arguments[0] or locate(arguments[0]).is_dir()):
        model, overrides = locate(arguments[0]), arguments[1:]
    else:
        model, overrides = Run.latest().folder, arguments or []

    from t2t.backends import multihost

    results = t2t.evaluate(
        model,
        *overrides,
        split=split,
        test=reading.files(test) if test else None,
        source=source,
        reference=reference,
        encoding=encoding,
        check_languages=not no_language_check,
        metrics=metrics or (),
        output=output,
        checkpoint=checkpoint,
        source_lang=source_lang,
        target_lang=target_lang,
        base=base,
        precision=precision,
        prompt=prompt,
        plugin=plugin,
    )
    if multihost.is_leader():
        print(json.dumps(results.as_json()) if as_json else f"{model}\n{format_results(results)}")


def score(
    hypotheses: Annotated[
        list[Path], Argument(metavar="HYPOTHESIS...", help="The files of translations to score.")
    ],
    reference: Annotated[
        list[Path], file_option("The reference translations, line for line. Repeat it for several.")
    ],
    language: Annotated[
        str | None,
        Option(
            "--to",
            help="The translations' language. [default: from the reference's name or script]",
        ),
    ] = None,
    tokenize: Annotated[
        str | None,
        Option(help="BLEU's tokenizer: 13a, intl, zh, char, or none for tokenized text."),
    ] = None,
    more_metrics: Metrics = None,
    encoding: Encoding = None,
    as_json: AsJson = False,
) -> None:
    """Score files of translations, with confidence intervals and p-values against the first.

    Example: t2t score --reference newstest2014.de mine.de theirs.de
    """
    from t2t import metrics, paper
    from t2t.runtime.console import notice

    systems, references = _read_translations(hypotheses, reference, encoding)
    language, more = language or _language_of(reference, references[0]), more_metrics or ()
    scores = [
        t2t.score(lines, references, language=language, tokenize=tokenize, metrics=more)
        for lines in systems
    ]
    if len(systems[0]) > metrics.MOST_LINES:
        notice(f"Intervals and p-values are computed only for up to {metrics.MOST_LINES:,} lines.")
    fields = "bleu", "chrf", *metrics.optional_fields(more).values()
    tests = metrics.paired_bootstrap(
        systems, references, fields, language=language, tokenize=tokenize
    )
    against = " and ".join(map(str, reference))
    has_paper_style = any(map(paper.names_test_set, reference))
    figures, paragraphs = [], []
    for path, own, bootstraps in zip(hypotheses, scores, tests, strict=True):
        metrics.warn_about_length(own.length_ratio, f"The lines of {path}", f"those of {against}")
        significance = {
            f"{field}_{key}": value
            for field, result in bootstraps.items()
            for key, value in result._asdict().items()
        }
        figures.append(metrics.known_scores(own) | significance)
        lines = [
            f"Scored {path} against {against}.",
            _format_translation_scores(own, has_paper_style),
        ]
        lines += _format_significance(bootstraps, own, scores[0], hypotheses[0])
        paragraphs.append("\n".join(lines))
    if not as_json:
        print("\n\n".join(paragraphs))
    elif len(figures) == 1:
        print(json.dumps(figures[0]))
    else:
        named = [{"name": str(path)} | own for path, own in zip(hypotheses, figures, strict=True)]
        print(json.dumps({"systems": named}))


def _read_translations(
    hypotheses: list[Path], references: list[Path], encoding: str | None
) -> tuple[list[list[str]], list[list[str]]]:
    """Return the lines of each file in `hypotheses`, and of each file in `references`."""
    from t2t.data.corpora import read_aligned
    from t2t.runtime.files import locate

    paths = [*map(locate, hypotheses), *references]
    if folders := [path for path in paths if path.is_dir()]:
        raise UserError(
            f"{folders[0]} is a folder, and t2t score takes files with a sentence on each line.\n"
            "Name the file. To score a model, use t2t eval."
        )
    texts = read_aligned(paths, encoding)
    return texts[: len(hypotheses)], texts[len(hypotheses) :]


def _language_of(files: list[Path], lines: list[str]) -> str | None:
    """Guess the language of `lines` from the names of `files`.

    Returns None if no name has a language, or if `lines` are not in that language's script.
    """
    from t2t.data.file_names import language_of
    from t2t.metrics import suits

    named = next(filter(None, map(language_of, files)), None)
    return named if named and suits(named, lines) else None


def report(
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="The run folders to compare.")],
    output: Annotated[Path | None, file_option("The file to write. [default: report.html]")] = None,
    split: Annotated[
        Literal["valid", "test"] | None,
        Option(help="Which of the runs' corpora to score. [default: test, if all have one]"),
    ] = None,
    plugins: Plugins = None,
) -> None:
    """Write one HTML file that compares runs: scores, settings, curves, translations, attention.

    Example: t2t report runs/demo runs/short --output report.html
    """
    print(f"{t2t.report(*runs, output=output, split=split, plugin=plugins)} holds the report.")


def format_results(results: "Results") -> str:
    """Format `results` as `t2t eval` prints them, with a paragraph of scores per test set."""
    return "\n\n".join(map(_format_report, results.reports))


def _format_report(report: "Report") -> str:
    """Format one test set's paragraph: what was scored, the scores, and any caveats."""
    task, published = report.result.task, report.published
    search = _format_search(task, report.decode)
    scored = f"Scored {format_steps(report.steps)} on {report.test_set.title}{search}."
    lines = [scored, _format_task_scores(report)]
    if published and published.expected:
        lines.append(published.expected)
    if published and published.differs_in:
        lines.append(f"This run differs from the paper's in {', '.join(published.differs_in)}.")
    if report.test_set.is_synthetic:
        lines.append("The corpus is synthetic: the score says nothing about real text.")
    if report.saved_in:
        lines.append(f"The {task.output_name}s are in {report.saved_in}.")
    return "\n".join(lines)


def _format_search(task: "Task", decode: "DecodeConfig") -> str:
    return f", with beam {decode.beam} and alpha {decode.alpha}" if task.uses_beam_search else ""


def _format_task_scores(report: "Report") -> str:
    """Format a test set's scores, one per line, for translation or any other task."""
    from t2t.metrics import Scores
    from t2t.runtime.console import visible

    scores, paper = report.result.scores, report.published
    if isinstance(scores, Scores):
        beside = f"  the paper's {paper.preset}: {paper.bleu_paper}" if paper else ""
        return _format_translation_scores(
            scores, bool(paper) or report.test_set.is_the_papers, beside
        )
    lines = [f"{name:10}{value:6.2f}  {visible(note)}" for name, value, note in scores.rows()]
    return "\n".join([*map(str.rstrip, lines), f"lines     {scores.lines:6}"])


def _format_translation_scores(
    scores: "Scores", has_paper_style: bool, beside_paper_style: str = ""
) -> str:
    """Format translation scores, one per line.

    The text `beside_paper_style` is appended to the line with BLEU as the paper computed it.
    """
    lines = [f"sacreBLEU         {scores.bleu:6.2f}  {scores.signature}"]
    for field in "chrf", "chrf_plus_plus", "ter":
        if (score := getattr(scores, field)) is not None:
            lines.append(f"{_SCORE_NAMES[field]:18}{score:6.2f}")
    if has_paper_style:
        paper_style = f"paper-style BLEU  {scores.bleu_paper:6.2f}  (approximate)"
        lines.append(paper_style + beside_paper_style)
    lines.append(f"length ratio      {scores.length_ratio:6.2f}")
    return "\n".join([*lines, f"lines             {scores.lines:6}"])


def _format_significance(
    bootstraps: Mapping[str, "BootstrapResult"],
    scores: "Scores",
    first: "Scores",
    first_file: Path,
) -> list[str]:
    """Format the confidence intervals of `scores`, and their differences from `first`'s scores."""
    lines = []
    if bootstraps["bleu"].margin is not None:
        margins = (f"{_SCORE_NAMES[kind]} ± {each.margin:.2f}" for kind, each in bootstraps.items())
        lines.append(f"95% interval      {', '.join(margins)}")
    if scores is first:
        return lines
    lines.append(f"Compared with {first_file}, whose length ratio is {first.length_ratio:.2f}:")
    for kind, (_, p_value) in bootstraps.items():
        rise = getattr(scores, kind) - getattr(first, kind)
        verdict = f"  {_SCORE_NAMES[kind]} is {_format_change(rise, lower_is_better=kind == 'ter')}"
        if p_value is not None and rise:
            chance = "is unlikely to be" if p_value < 0.05 else "may well be"
            verdict += f", which {chance} chance (p = {p_value:.3f})"
        lines.append(f"{verdict}.")
    return lines


def _format_change(rise: float, lower_is_better: bool) -> str:
    if not rise:
        return "the same"
    amount = f"{abs(rise):.2f}" if abs(rise) >= 0.01 else "less than 0.01"
    return f"{'better' if (rise < 0) == lower_is_better else 'worse'} by {amount}"


def format_steps(steps: Sequence[int]) -> str:
    """Describe a model by its checkpoints' `steps`, as in "the average of steps 100, 200"."""
    if not steps:
        return "the model"
    if len(steps) == 1:
        return f"the checkpoint of step {steps[0]}"
    return f"the average of steps {', '.join(map(str, steps))}"


def format_comparison_row(
    role: str, model: object, task: "Task", scores: Any, decode: "DecodeConfig"
) -> str:
    """Format one model's scores as a row of a comparison, titled `role`, such as "The teacher"."""
    figures = [
        f"{name} {getattr(scores, field):.2f}" for field, name in _compared_scores(task).items()
    ]
    if hasattr(scores, "length_ratio"):
        figures.append(f"length ratio {scores.length_ratio:.2f}")
    return f"  {role}: {', '.join(figures)} ({model}{_format_search(task, decode)})"


def format_changes(task: "Task", scores: Any, before: Any, baseline: str) -> str:
    """Return a sentence comparing `scores` with `before`, the scores of the model `baseline`."""
    changes = []
    for field, name in _compared_scores(task).items():
        rise = getattr(scores, field) - getattr(before, field)
        changes.append(f"{name} is {_format_change(rise, task.lower_is_better)}")
    return f"Compared with {baseline}, {', and '.join(changes)}."


def _compared_scores(task: "Task") -> dict[str, str]:
    """Return {field: display name} for the task's main metric and for one other metric."""
    names, main = dict(task.score_names or _SCORE_NAMES), task.metric.lower()
    other = next(field for field in names if field != main)
    return {field: name for field, name in names.items() if field in (main, other)}

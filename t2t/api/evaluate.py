"""The public functions that score a model, and compare runs."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from t2t.config import Files, Precision, validate
from t2t.config.loading import (
    Override,
    in_files,
)
from t2t.config.plugin import PluginLike
from t2t.errors import UserError
from t2t.runs.run_folder import Run
from t2t.runtime import outputs
from t2t.runtime.files import is_path, locate

if TYPE_CHECKING:
    from t2t.evaluation.evaluating import Lines, Results
    from t2t.inference.predictor import Predictor

_Path = str | os.PathLike[str]


def evaluate(
    model: _Path | Predictor,
    *overrides: Override,
    split: Literal["valid", "test"] | None = None,
    test: _Path | Mapping[str, Any] | Iterable[Sequence[str]] | None = None,
    source: _Path | None = None,
    reference: _Path | Sequence[_Path] | None = None,
    encoding: str | None = None,
    check_languages: bool = True,
    metrics: Sequence[str] = (),
    output: _Path | None = None,
    checkpoint: int | None = None,
    source_lang: str | None = None,
    target_lang: str | None = None,
    base: _Path | None = None,
    precision: Precision = "auto",
    prompt: str | None = None,
    plugin: PluginLike | None = None,
) -> Results:
    """Run a model on a test set, and score it. The last seven arguments are those of `load`.

    Args:
        model: A loaded model, or anything that `load` takes.
        *overrides: Settings of the search, such as "decode.beam=8".
        split: Which of a run's own corpora to score, by default "test".
        test: Another corpus: a list of (source, reference) pairs, or a name as in `data.test`.
        source: A file of source sentences, which goes with `reference`.
        reference: A file with the reference translations of `source`, or a list of such files.
        encoding: The encoding of the files, if it is not UTF-8.
        check_languages: Whether to refuse text that looks like other languages than the model's.
        metrics: Further metrics to compute: "chrf++", "ter" or both.
        output: A folder for the translations. A run's default is in its `eval/`.

    Returns:
        The scores and the outputs. A run is scored on each of its named sets and directions.

    Example:
        >>> t2t.evaluate("runs/demo", "decode.beam=1", split="valid").bleu
    """
    if (source is None) != (not reference):
        raise UserError("--source and --reference go together. Give both.")
    if source and test is not None:
        raise UserError("Give either --test, or --source and --reference.")
    if split and (source or test is not None):
        raise UserError(
            "--split picks one of the run's own corpora. Leave it out to score --test or --source."
        )
    if split not in (None, "valid", "test"):
        raise UserError(f"split is {split!r}. Give valid or test.")

    from t2t.evaluation import evaluating
    from t2t.evaluation.evaluating import Lines
    from t2t.inference.loading import check_precision
    from t2t.inference.predictor import Predictor

    check_precision(precision)
    corpus: str | Lines | Files = split or "test"
    if source and reference:
        is_one_file = isinstance(reference, str) or not isinstance(reference, Sequence)
        references: Any = [reference] if is_one_file else reference
        corpus = Lines(locate(source), list(map(locate, references)), encoding)
    elif test is not None:
        corpus = _test_corpus(test, encoding)
    options = evaluating.Options(
        overrides=overrides,
        checkpoint=checkpoint,
        source_lang=source_lang,
        target_lang=target_lang,
        base=None if base is None else str(base),
        prompt=prompt,
        precision=precision,
        check_languages=check_languages,
        plugin=plugin,
        metrics=metrics,
        output=locate(output) if output else None,
    )
    return evaluating.evaluate(
        model if isinstance(model, Predictor) else locate(model), corpus, options
    )


def _test_corpus(test: Any, encoding: str | None) -> Lines | Files:
    """Convert `evaluate`'s `test` argument (a path, a dictionary or text pairs) to a corpus."""
    from t2t.evaluation.evaluating import Lines

    if is_path(test):
        return validate(Files, {"path": str(test), "encoding": encoding}, "test=")
    files = test if isinstance(test, Mapping) else in_files(list(test), "test=")
    if "path" in files:
        return validate(Files, files, "test=")
    if not {"source", "target"} <= files.keys():
        raise UserError("As a dictionary, test= has the key path, or source and target.")
    return Lines(locate(files["source"]), [locate(files["target"])], files.get("encoding"))


def report(
    *runs: _Path,
    output: _Path | None = None,
    split: Literal["valid", "test"] | None = None,
    plugin: PluginLike | Sequence[PluginLike] | None = None,
) -> Path:
    """Write one HTML file that compares runs: scores, settings, curves, translations, attention.

    Args:
        *runs: The run folders.
        output: The file to write, by default `report.html`.
        split: Which of the runs' corpora to score, by default "test" if all have one.
        plugin: The plug-in that some of the runs were trained with, or a list of them.

    Returns:
        The file's path.

    Example:
        >>> t2t.report("runs/demo", "runs/short", output="report.html")
    """
    if not runs:
        raise UserError("Name at least one run to report on.")
    folders = list(map(locate, runs))
    for folder in folders:
        if not Run(folder).exists:
            problem = "is not a run folder" if folder.exists() else "does not exist"
            raise UserError(f"{folder} {problem}. Only a run has curves to report.")
    file = Path("report.html") if output is None else locate(output)
    if output is None and file.is_file() and b"<title>t2t report" not in file.read_bytes():
        raise UserError(f"{file} exists, and is not a report of t2t. Give --output a file.")
    if file.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"The report is HTML, so {file} should end in .html.")
    outputs.check_file(file)
    split = split or ("test" if all(Run(each).config().data.test for each in folders) else "valid")

    from t2t.tools.report import render_report

    page = render_report(folders, split, plugin)
    with outputs.open_file(file) as writer:
        writer.write(page.encode(errors="replace"))
    return file

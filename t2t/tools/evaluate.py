"""`t2t.evaluate`."""

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

from t2t.config import Files, Precision, validate
from t2t.config.loading import Override, in_files
from t2t.config.plugin import PluginLike
from t2t.errors import UserError
from t2t.evaluation import evaluating
from t2t.evaluation.evaluating import Lines, Results
from t2t.inference.loading import Model, check_precision
from t2t.inference.predictor import Predictor
from t2t.runtime.files import is_path, locate

_File = str | os.PathLike[str]


def evaluate(
    model: Model | Predictor,
    *overrides: Override,
    split: Literal["valid", "test"] | None = None,
    test: _File | Mapping[str, Any] | Iterable[Sequence[str]] | None = None,
    source: _File | None = None,
    reference: _File | Sequence[_File] | None = None,
    encoding: str | None = None,
    check_languages: bool = True,
    metrics: Sequence[str] = (),
    output: _File | None = None,
    checkpoint: int | None = None,
    source_lang: str | None = None,
    target_lang: str | None = None,
    base: Model | None = None,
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
        reference: A file with their references, or a list of such files.
        encoding: That of the files, if it is not UTF-8.
        check_languages: Whether to refuse text that looks like other languages than the model's.
        metrics: Further metrics to compute, of "chrf++" and "ter".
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
        raise UserError("--split picks one of the run's corpora. Leave it out, or the files.")
    if split not in (None, "valid", "test"):
        raise UserError(f"split is {split!r}. Give valid or test.")
    check_precision(precision)
    corpus: str | Lines | Files = split or "test"
    if source and reference:
        references = (
            [reference]
            if isinstance(reference, str) or not isinstance(reference, Sequence)
            else reference
        )
        corpus = Lines(locate(source), list(map(locate, references)), encoding)
    elif is_path(test):
        corpus = validate(Files, {"path": str(test), "encoding": encoding}, "test=")
    elif isinstance(test, Mapping) and "path" in test:
        corpus = validate(Files, test, "test=")
    elif test is not None:
        files = test if isinstance(test, Mapping) else in_files(list(test), "test=")
        if not {"source", "target"} <= files.keys():
            raise UserError("As a dictionary, test= has the key path, or source and target.")
        corpus = Lines(locate(files["source"]), [locate(files["target"])], files.get("encoding"))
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

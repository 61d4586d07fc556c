import json
from pathlib import Path
from typing import Annotated, Literal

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
    Precision,
    Prompt,
    To,
    file_option,
)
from t2t.cli.score_text import results_text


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
        print(json.dumps(results.as_json()) if as_json else f"{model}\n{results_text(results)}")

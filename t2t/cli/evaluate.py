import json
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from t2t.cli import corpus
from t2t.cli.arguments import AsJson, Base, Encoding, From, Precision, Prompt, To, file_option
from t2t.cli.score_text import results_text
from t2t.errors import UserError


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
    checkpoint: Annotated[int | None, Option(help="Score the checkpoint of this step.")] = None,
    output: Annotated[
        Path | None, Option(help="A folder for the translations. [default: the run's eval/]")
    ] = None,
    base: Base = None,
    precision: Precision = "auto",
    prompt: Prompt = None,
    no_language_check: corpus.NoLanguageCheck = False,
    as_json: AsJson = False,
) -> None:
    """Run a model on a test set, and score it.

    Example: t2t eval runs/base decode.beam=8 --split valid
    """
    from t2t.checkpoint.run_folder import Run
    from t2t.config import Files, validate
    from t2t.system.files import locate

    if (source is None) != (not reference):
        raise UserError("--source and --reference go together. Give both.")
    if source and test:
        raise UserError("Give either --test, or --source and --reference.")
    if split and (source or test):
        raise UserError("--split picks one of the run's corpora. Leave it out, or the files.")
    files = None
    if test:
        reading = corpus.Reading(None, None, columns, encoding, delimiter)
        files = validate(Files, reading.files(test), "the command")
    if arguments and ("=" not in arguments[0] or locate(arguments[0]).is_dir()):
        model, overrides = locate(arguments[0]), arguments[1:]
    else:
        model, overrides = Run.latest().folder, arguments or []

    from t2t.distributed import multihost
    from t2t.evaluation import evaluating

    lines = evaluating.Lines(source, reference, encoding) if source and reference else None
    options = evaluating.Options(
        overrides=overrides,
        checkpoint=checkpoint,
        source_lang=source_lang,
        target_lang=target_lang,
        base=base,
        prompt=prompt,
        precision=precision,
        check_languages=not no_language_check,
        output=locate(output) if output else None,
    )
    results = evaluating.evaluate(model, lines or files or split or "test", options)
    if multihost.is_leader():
        print(json.dumps(results.as_json()) if as_json else f"{model}\n{results_text(results)}")

from pathlib import Path
from typing import Annotated

from typer import Option

from t2t.cli import lines
from t2t.cli.arguments import (
    Base,
    Checkpoint,
    Encoding,
    From,
    Model,
    Output,
    Plugins,
    Precision,
    Prompt,
    To,
    file_option,
)
from t2t.errors import IncompleteOutputs, UnreadableFile


def predict(
    model: Model,
    input_file: Annotated[
        Path | None,
        file_option(
            "The input, with a text or a media file's path on each line. [default: stdin]",
            "--input",
        ),
    ] = None,
    output: Output = None,
    source_lang: From = None,
    target_lang: To = None,
    base: Base = None,
    precision: Precision = "auto",
    prompt: Prompt = None,
    plugins: Plugins = None,
    checkpoint: Checkpoint = None,
    truncate: Annotated[
        bool,
        Option(
            "--truncate", help="Read only the beginning of a text that is too long for the model."
        ),
    ] = False,
    raw: Annotated[
        bool,
        Option("--raw", help="Run the model alone, even on characters that its vocabulary lacks."),
    ] = False,
    encoding: Encoding = None,
) -> None:
    """Run a model on each line, for a label, a tree, a transcript, a summary or a translation.

    Example: echo "a warm and funny film" | t2t predict runs/sst2-adapters
    """
    from t2t.runtime import outputs

    outputs.check_file(output, input_file)
    predictor = lines.load(
        [model], source_lang, target_lang, base, precision, prompt, plugins, checkpoint
    )
    predictor.predict_lines([""])  # Fails now if a language is yet to be chosen.
    task = predictor.for_prediction().metadata.task
    how = "Predicting", "paths" if task.reads_files else "text", lines.without_ending
    answered: list[str] = []
    failures: list[UnreadableFile] = []
    with lines.answering(input_file, output, encoding, *how) as (portions, write):
        for first, texts in portions:
            try:
                answers = predictor.predict_lines(texts, raw=raw, first=first, truncate=truncate)
            except IncompleteOutputs as error:
                answers = error.outputs
                failures += error.failures
            write(answers)
            answered += answers if task.reads_files else []
    if failures:  # Only now, as an error would discard the output file.
        raise IncompleteOutputs(answered, failures)

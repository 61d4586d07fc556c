import os
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from t2t.errors import UserError


def translate(
    model: Annotated[Path, Argument(metavar="MODEL", help="A run folder or a model folder.")],
    input_file: Annotated[
        Path | None, Option("--input", help="One sentence a line. [default: stdin]")
    ] = None,
    output: Annotated[Path | None, Option(help="Where to write. [default: stdout]")] = None,
    source_lang: Annotated[str | None, Option("--from", help="Must be the model's.")] = None,
    target_lang: Annotated[str | None, Option("--to", help="Must be the model's.")] = None,
    beam: Annotated[int | None, Option(min=1, help="1 is greedy. [default: the model's]")] = None,
    alpha: Annotated[
        float | None, Option(min=0, help="The length penalty. [default: the model's]")
    ] = None,
) -> None:
    """Translate text, line for line.

    Example: echo "A dog runs." | t2t translate runs/multi30k
    """
    from t2t import api, machine
    from t2t.console import notice
    from t2t.data.text import decode_lines, read_lines, write_lines
    from t2t.files import check_writable

    if output and (output.is_dir() or (input_file and output.resolve() == input_file.resolve())):
        raise UserError(f"{output} is a folder or the input. Give --output a file of its own.")
    if output and (output.is_file() or not output.exists()):
        check_writable(output.parent, "Choose another --output.")
    if machine.has_tpu() and os.environ.get("JAX_PLATFORMS") != "cpu":
        notice("If this TPU is part of a slice, it waits for the rest: set JAX_PLATFORMS=cpu.")
    predictor = api.load(model)
    task = predictor.description.task
    for asked, known in (source_lang, task.source_lang), (target_lang, task.target_lang):
        if asked and asked.lower() != known.lower():
            raise UserError(
                f"{model} translates from {task.source_lang} to {task.target_lang} only."
            )

    lines = read_lines(input_file) if input_file else decode_lines(sys.stdin.buffer, "The input")
    translations = predictor.translate(lines, beam=beam, alpha=alpha)
    if output:
        write_lines(output, translations)
    else:
        sys.stdout.writelines(f"{line}\n" for line in translations)

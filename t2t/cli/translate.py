import contextlib
import os
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from t2t.cli.arguments import Encoding
from t2t.errors import UserError


def translate(
    model: Annotated[Path, Argument(metavar="MODEL", help="A run folder or a model folder.")],
    input_file: Annotated[
        Path | None, Option("--input", help="A sentence or a paragraph a line. [default: stdin]")
    ] = None,
    output: Annotated[Path | None, Option(help="Where to write. [default: stdout]")] = None,
    source_lang: Annotated[str | None, Option("--from", help="Must be the model's.")] = None,
    target_lang: Annotated[str | None, Option("--to", help="Must be the model's.")] = None,
    beam: Annotated[int | None, Option(min=1, help="1 is greedy. [default: the model's]")] = None,
    alpha: Annotated[
        float | None, Option(min=0, help="The length penalty. [default: the model's]")
    ] = None,
    no_split: Annotated[
        bool, Option("--no-split", help="Keep lines whole, and do not look for sentences.")
    ] = False,
    encoding: Encoding = None,
) -> None:
    """Translate text, line for line.

    Example: echo "A dog runs." | t2t translate runs/multi30k
    """
    from t2t import api, languages, machine
    from t2t.console import notice, progress
    from t2t.data.readers.streams import bursts, open_bytes, open_output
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
        if asked and asked.lower() != known.lower() and not languages.closeness(asked, known):
            raise UserError(
                f"{model} translates from {task.source_lang} to {task.target_lang} only."
            )

    with contextlib.ExitStack() as files:
        reader = files.enter_context(open_bytes(input_file)) if input_file else sys.stdin.buffer
        writer = files.enter_context(open_output(output)) if output else sys.stdout.buffer
        is_watched = reader.isatty() or writer.isatty()  # A bar would get in the way.
        show = None if is_watched else files.enter_context(progress("Translating lines", None))
        if reader.isatty():
            notice(f"Type {task.source_lang}, a line at a time. Ctrl-D ends.")
        lines, done = bursts(reader, input_file or "The input", encoding), 0
        for translations in predictor.stream(lines, beam, alpha, split=not no_split):
            writer.write("".join(f"{line}\n" for line in translations).encode())
            writer.flush()
            if show:
                show(done := done + len(translations))

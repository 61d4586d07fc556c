"""The `t2t` command. Each subcommand imports what is slow only when it runs."""

import gc
import os
import sys

import typer

from t2t.cli import (
    average,
    convert,
    data,
    doctor,
    evaluate,
    predict,
    prepare,
    report,
    rescore,
    score,
    serve,
    shrink,
    size,
    sweep,
    train,
    translate,
)
from t2t.errors import UserError

app = typer.Typer(
    help="The Transformer of Attention Is All You Need. Add --debug anywhere to see tracebacks.\n\n"
    "Example: t2t train demo",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("train")(train.train)
app.command("prepare")(prepare.prepare)
app.command("eval")(evaluate.evaluate)
app.command("translate")(translate.translate)
app.command("predict")(predict.predict)
app.command("serve")(serve.serve)
app.command("report")(report.report)
app.command("score")(score.score)
app.command("rescore")(rescore.rescore)
app.command("import")(convert.import_model)
app.command("export")(convert.export)
app.command("quantize")(convert.quantize)
app.command("merge")(convert.merge)
app.command("prune")(shrink.prune)
app.command("distill")(shrink.distill)
app.command("size")(size.size)
app.command("sweep")(sweep.sweep)
app.command("average")(average.average)
app.command("doctor")(doctor.doctor)
_data = typer.Typer(
    help="Look at a corpus.\n\nExample: t2t data stats multi30k",
    no_args_is_help=True,
    rich_markup_mode=None,
)
_data.command("show")(data.show)
_data.command("stats")(data.stats)
app.add_typer(_data, name="data")


def main() -> None:
    arguments = [argument for argument in sys.argv[1:] if argument != "--debug"]
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    gc.set_threshold(50_000)  # Importing and tracing make millions of objects, and little garbage.
    try:
        app(arguments, prog_name="t2t")
    except (UserError, OSError) as error:
        if "--debug" in sys.argv:
            raise
        if isinstance(error, OSError) and error.filename:
            print(f"Error: {os.fsdecode(error.filename)}: {error.strerror}.", file=sys.stderr)
        else:
            print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)

"""The `t2t` command. Each subcommand parses its arguments, calls a public function and prints.

A subcommand imports slow libraries only when it runs, so that `t2t --help` is quick.
"""

import os
import sys
from collections import Counter
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from t2t import __version__
from t2t.cli import convert, data, doctor, evaluate, serve, size, train, translate
from t2t.cli.arguments import split_arguments
from t2t.errors import UserError
from t2t.runtime import process


class _Command(TyperCommand):
    """A command that refuses a repeated option or setting. Click would keep only the last value."""

    def parse_args(self, context: Any, arguments: list[str]) -> list[str]:
        values, _, occurrences = self.make_parser(context).parse_args(list(arguments))
        for option, count in Counter[Any](occurrences).items():
            if count > 1 and not option.multiple and not option.is_flag:
                raise UserError(f"{option.opts[0]} takes one value, but is given {count} times.")
        words = [word for name in ("arguments", "overrides") for word in values.get(name) or ()]
        settings = split_arguments(list(dict.fromkeys(words)))[1]
        for key, count in Counter(setting.partition("=")[0] for setting in settings).items():
            if count > 1:
                raise UserError(f"{key} is set to {count} different values. Give one.")
        return super().parse_args(context, arguments)


app = typer.Typer(
    help="The Transformer of Attention Is All You Need. Add --debug anywhere to see tracebacks.\n\n"
    "Example: t2t train demo",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        print(f"t2t {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


app.command("train", cls=_Command)(train.train)
app.command("prepare", cls=_Command)(train.prepare)
app.command("eval", cls=_Command)(evaluate.evaluate)
app.command("translate", cls=_Command)(translate.translate)
app.command("predict", cls=_Command)(translate.predict)
app.command("serve", cls=_Command)(serve.serve)
app.command("report", cls=_Command)(evaluate.report)
app.command("score", cls=_Command)(evaluate.score)
app.command("rescore", cls=_Command)(translate.rescore)
app.command("import", cls=_Command)(convert.import_model)
app.command("export", cls=_Command)(convert.export)
app.command("quantize", cls=_Command)(convert.quantize)
app.command("merge", cls=_Command)(convert.merge)
app.command("prune", cls=_Command)(train.prune)
app.command("distill", cls=_Command)(train.distill)
app.command("size", cls=_Command)(size.size)
app.command("sweep", cls=_Command)(train.sweep)
app.command("average", cls=_Command)(convert.average)
app.command("doctor", cls=_Command)(doctor.doctor)
app.command("verify", cls=_Command)(doctor.verify)
_data = typer.Typer(
    help="Look at a corpus.\n\nExample: t2t data stats multi30k",
    no_args_is_help=True,
    rich_markup_mode=None,
)
_data.command("show", cls=_Command)(data.show)
_data.command("stats", cls=_Command)(data.stats)
app.add_typer(_data, name="data")


def main() -> None:
    """Set up the process for command-line use, and run the command. This is `t2t`'s entry point."""
    process.become_a_command()
    run()


def run() -> None:
    """Run the command in `sys.argv`. Print a `UserError` or `OSError` without a traceback."""
    arguments = [argument for argument in sys.argv[1:] if argument != "--debug"]
    sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    try:
        try:
            app(arguments, prog_name="t2t")
        finally:
            _flush_stdout()
    except (UserError, OSError) as error:
        if "--debug" in sys.argv:
            raise
        if isinstance(error, OSError) and error.filename:
            print(f"Error: {os.fsdecode(error.filename)}: {error.strerror}.", file=sys.stderr)
        else:
            print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)


def _flush_stdout() -> None:
    """Flush stdout now. A failure while Python exits would give a traceback and status 120."""
    try:
        sys.stdout.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if not isinstance(error, BrokenPipeError):  # A reader such as `head` may close the pipe.
            raise UserError(f"The standard output: {error.strerror}.") from error

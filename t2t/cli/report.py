from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

import t2t
from t2t.cli.arguments import Plugins, file_option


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

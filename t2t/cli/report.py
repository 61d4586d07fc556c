from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from t2t.cli.arguments import file_option
from t2t.errors import UserError


def report(
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="The run folders to compare.")],
    output: Annotated[Path | None, file_option("The file to write. [default: report.html]")] = None,
    split: Annotated[
        Literal["valid", "test"] | None,
        Option(help="Which of the runs' corpora to score. [default: test, if all have one]"),
    ] = None,
) -> None:
    """Write one HTML file that compares runs: scores, settings, curves, translations, attention.

    Example: t2t report runs/demo runs/short --output report.html
    """
    from t2t.checkpoint.run_folder import Run
    from t2t.system import outputs
    from t2t.system.files import locate

    folders = list(map(locate, runs))
    for folder in folders:
        if not Run(folder).exists:
            problem = "is not a run folder" if folder.exists() else "does not exist"
            raise UserError(f"{folder} {problem}. Only a run has curves to report.")
    if output is None:
        output = Path("report.html")
        if output.is_file() and b"<title>t2t report" not in output.read_bytes():
            raise UserError(f"{output} exists, and is not a report of t2t. Give --output a file.")
    if output.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"The report is HTML, so {output} should end in .html.")
    outputs.check_file(output)
    split = split or (
        "test" if all(Run(folder).config().data.test for folder in folders) else "valid"
    )

    from t2t.reports import entries, page

    runs_entries = [entries.entry_of(folder, split) for folder in folders]
    with outputs.open_file(output) as file:
        file.write(page.render(runs_entries, split).encode(errors="replace"))
    print(f"{output} holds the report.")

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from t2t.cli.lines import check_output
from t2t.errors import UserError


def report(
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="Run folders.")],
    output: Annotated[Path, Option(help="The file to write.")] = Path("report.html"),
    split: Annotated[
        Literal["valid", "test"] | None,
        Option(help="Which of the runs' corpora. [default: test, if all have one]"),
    ] = None,
) -> None:
    """Write one HTML file that compares runs: scores, settings, curves, translations, attention.

    Example: t2t report runs/demo runs/short --output report.html
    """
    from t2t.files import locate, write_bytes
    from t2t.runs import Run

    folders = list(map(locate, runs))
    for folder in folders:
        if not Run(folder).exists:
            problem = "is not a run folder" if folder.exists() else "does not exist"
            raise UserError(f"{folder} {problem}. Only a run has curves to report.")
    if output.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"The report is HTML, so {output} should end in .html.")
    check_output(output)
    split = split or ("test" if all(Run(own).config().data.test for own in folders) else "valid")

    from t2t.reports import entries, page

    found = [entries.entry_of(folder, split) for folder in folders]
    write_bytes(locate(output), page.render(found, split).encode())
    print(f"{locate(output)} holds the report.")

"""`t2t.report`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from t2t.config.plugin import PluginLike
from t2t.errors import UserError
from t2t.runs.run_folder import Run
from t2t.runtime import outputs
from t2t.runtime.files import locate


def report(
    *runs: str | os.PathLike[str],
    output: str | os.PathLike[str] | None = None,
    split: Literal["valid", "test"] | None = None,
    plugin: PluginLike | Sequence[PluginLike] | None = None,
) -> Path:
    """Write one HTML file that compares runs: scores, settings, curves, translations, attention.

    Args:
        *runs: The run folders.
        output: The file to write, by default `report.html`.
        split: Which of the runs' corpora to score, by default "test" if all have one.
        plugin: The plug-in that some of the runs were trained with, or a list of them.

    Returns:
        The file's path.
    """
    if not runs:
        raise UserError("Name at least one run to report on.")
    folders = list(map(locate, runs))
    for folder in folders:
        if not Run(folder).exists:
            problem = "is not a run folder" if folder.exists() else "does not exist"
            raise UserError(f"{folder} {problem}. Only a run has curves to report.")
    file = Path("report.html") if output is None else locate(output)
    if output is None and file.is_file() and b"<title>t2t report" not in file.read_bytes():
        raise UserError(f"{file} exists, and is not a report of t2t. Give --output a file.")
    if file.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"The report is HTML, so {file} should end in .html.")
    outputs.check_file(file)
    split = split or (
        "test" if all(Run(folder).config().data.test for folder in folders) else "valid"
    )

    from t2t.inference.loading import plugin_of_each  # The checks above need no JAX.
    from t2t.tools.reports import entries, page

    runs_entries = [
        entries.entry_of(folder, split, its_plugin)
        for folder, its_plugin in zip(folders, plugin_of_each(folders, plugin), strict=True)
    ]
    with outputs.open_file(file) as writer:
        writer.write(page.render(runs_entries, split).encode(errors="replace"))
    return file

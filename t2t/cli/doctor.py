import textwrap
from typing import Annotated

from typer import Argument, Option

from t2t.cli.arguments import Overrides

_COLUMN = 13


def doctor(
    config: Annotated[
        str | None, Argument(metavar="[CONFIG]", help="A preset's name, or a YAML file.")
    ] = None,
    overrides: Overrides = None,
    run: Annotated[
        str | None, Option(metavar="DIR", help="The run folder to check. [default: runs/<name>]")
    ] = None,
) -> None:
    """Show devices, versions and disk.

    With CONFIG, also say whether its data's servers answer, whether it fits, and how long it takes.

    Example: t2t doctor big
    """
    from t2t.config.loading import load_config

    settings = load_config(config, *overrides or []) if config else None

    from t2t.backends import multihost
    from t2t.runs.run_folder import Run
    from t2t.runtime.files import locate
    from t2t.tools.doctor import diagnose

    folder = Run.of(settings, run) if settings else Run(locate(run)) if run else None
    with multihost.initialize():
        for topic, finding in diagnose(settings, folder):
            print(
                topic.ljust(_COLUMN) + textwrap.indent(finding, " " * _COLUMN).lstrip(), flush=True
            )

"""Arguments that several commands take."""

from typing import Annotated

from typer import Argument, Option

ConfigName = Annotated[str, Argument(metavar="CONFIG", help="A preset's name, or a YAML file.")]
Overrides = Annotated[
    list[str] | None,
    Argument(metavar="[KEY=VALUE]...", help="Settings that replace the config's."),
]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object.")]

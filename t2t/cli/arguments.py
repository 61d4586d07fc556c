"""Arguments that several commands take."""

from typing import Annotated

from typer import Argument, Option

ConfigName = Annotated[str, Argument(metavar="CONFIG", help="A preset's name, or a YAML file.")]
Overrides = Annotated[
    list[str] | None,
    Argument(metavar="[KEY=VALUE]...", help="Settings that replace the config's."),
]
Encoding = Annotated[
    str | None, Option(help="Of the text files that are read: cp1252, say. [default: utf-8]")
]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object.")]

"""Arguments that several commands take."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

ConfigName = Annotated[str, Argument(metavar="CONFIG", help="A preset's name, or a YAML file.")]
MODEL_HELP = "A run folder, a model folder, or a T5 or Marian model's folder or Hugging Face name."
Model = Annotated[Path, Argument(metavar="MODEL", help=MODEL_HELP)]
Models = Annotated[
    list[Path], Argument(metavar="MODEL...", help=f"{MODEL_HELP} Several are an ensemble.")
]
From = Annotated[str | None, Option("--from", metavar="LANGUAGE", help="One that the model reads.")]
To = Annotated[str | None, Option("--to", metavar="LANGUAGE", help="One that the model writes.")]
Base = Annotated[
    str | None, Option(metavar="MODEL", help="An adapter's base. [default: where it was]")
]
Beam = Annotated[int | None, Option(min=1, help="1 is greedy. [default: the model's]")]
Output = Annotated[Path | None, Option(help="Where to write. [default: stdout]")]
Align = Annotated[bool, Option("--align", help="Link each target word to a source word.")]
Overrides = Annotated[
    list[str] | None,
    Argument(metavar="[KEY=VALUE]...", help="Settings that replace the config's."),
]
Encoding = Annotated[
    str | None, Option(help="Of the text files that are read: cp1252, say. [default: utf-8]")
]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object.")]

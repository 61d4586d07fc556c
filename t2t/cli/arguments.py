"""The arguments and options that several commands take."""

import os
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option
from typer.models import OptionInfo

from t2t.errors import UserError


def split_arguments(arguments: list[str] | None) -> tuple[list[str], list[str]]:
    """Split `arguments` into names and KEY=VALUE settings. A path containing "=" is a name."""
    names: list[str] = []
    overrides: list[str] = []
    for argument in arguments or []:
        key, equals, _ = argument.partition("=")
        is_setting = equals and "/" not in key and not os.path.exists(argument)  # noqa: PTH110
        (overrides if is_setting else names).append(argument)
    return names, overrides


def file_option(help: str, *names: str) -> OptionInfo:
    """Return a Typer option whose value is the path of a local or Cloud Storage file."""
    return Option(*names, metavar="FILE", parser=_parse_file_name, help=help)


def _parse_file_name(name: str | Path) -> Path:
    from t2t.runtime.files import locate

    if str(name).endswith("/"):
        raise UserError(f"{name} is a folder's name, but this option takes a file.")
    return locate(name)


ConfigName = Annotated[str, Argument(metavar="CONFIG", help="A preset's name, or a YAML file.")]
MODEL_HELP = (
    "A run folder, a model folder, a folder that transformers saved, or a Hugging Face name."
)
Model = Annotated[Path, Argument(metavar="MODEL", help=MODEL_HELP)]
Models = Annotated[
    list[Path], Argument(metavar="MODEL...", help=f"{MODEL_HELP} Several form an ensemble.")
]
From = Annotated[
    str | None,
    Option("--from", metavar="LANGUAGE", help="The source language, for a model that has several."),
]
To = Annotated[
    str | None,
    Option("--to", metavar="LANGUAGE", help="The target language, for a model that has several."),
]
Base = Annotated[
    str | None,
    Option(
        metavar="MODEL",
        help="An adapter's base model, if it has moved since the adapter was trained.",
    ),
]
Beam = Annotated[
    int | None, Option(min=1, help="The beam size. 1 is greedy search. [default: the model's]")
]
NewFolder = Annotated[Path, Option(metavar="DIR", help="The folder to make.")]
Output = Annotated[Path | None, file_option("The file to write. [default: stdout]")]
Precision = Annotated[
    Literal["auto", "bf16", "fp32"],
    Option(help="The precision of the matrix products. auto is bf16 on accelerators that have it."),
]
Prompt = Annotated[
    str | None,
    Option(metavar="TEXT", help="Replaces an imported T5's task prefix. '' means no prefix."),
]
GlossaryFile = Annotated[
    Path | None,
    file_option(
        "A table of terms, each of which gets one of its listed translations.", "--glossary"
    ),
]
Plugin = Annotated[
    Path | None,
    file_option("A Python file that replaces parts of the model or of training.", "--plugin"),
]
Plugins = Annotated[
    list[Path] | None,
    file_option("The plug-in that a model was trained with. Repeat it for several.", "--plugin"),
]
Checkpoint = Annotated[
    int | None,
    Option(metavar="STEP", help="Use the run's checkpoint of this step, not its finished model."),
]
Metrics = Annotated[
    list[str] | None,
    Option("--metric", metavar="NAME", help="Also compute chrf++ or ter. Repeat it for both."),
]
Align = Annotated[bool, Option("--align", help="Link each target word to a source word.")]
Overrides = Annotated[
    list[str] | None,
    Argument(metavar="[KEY=VALUE]...", help="Settings that replace the config's."),
]
Encoding = Annotated[
    str | None,
    Option(help="The encoding of the text files that are read, such as cp1252. [default: utf-8]"),
]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object.")]

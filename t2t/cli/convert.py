"""The commands that save a model as a new folder: average, import, merge, quantize and export."""

import os
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

import t2t
from t2t.cli.arguments import Base, From, Model, NewFolder, Plugin, To
from t2t.cli.evaluate import format_steps


def average(
    run: Annotated[Path, Argument(metavar="RUN", help="A run folder.")],
    output: Annotated[Path, Option(help="The model folder to make.")],
    last: Annotated[
        int | None,
        Option(help="How many of the last checkpoints to average. [default: train.average_last]"),
    ] = None,
    checkpoint: Annotated[
        list[int] | None,
        Option(help="A checkpoint's step to include, instead of --last. Repeat it for each step."),
    ] = None,
    plugin: Plugin = None,
) -> None:
    """Average a run's checkpoints into a model folder.

    Example: t2t average runs/base --last 3 --output models/base
    """
    from t2t.runs.model_folder import averaged_steps
    from t2t.runtime.cloud import local_copy

    _stay_on_the_cpu()
    folder = t2t.average(run, output, last=last, checkpoints=checkpoint or (), plugin=plugin)
    with local_copy(folder) as local:
        print(f"{folder} holds {format_steps(averaged_steps(local))}.")


def import_model(
    model: Model, output: NewFolder, source_lang: From = None, target_lang: To = None
) -> None:
    """Save a Hugging Face model as a t2t model folder. --to becomes its default target language.

    Example: t2t import google-t5/t5-small --to de --output models/t5-de
    """
    from t2t.api import convert

    _stay_on_the_cpu()
    folder = convert.import_model(model, output, source_lang=source_lang, target_lang=target_lang)
    print_folder(folder)


def merge(model: Model, output: NewFolder, base: Base = None, plugin: Plugin = None) -> None:
    """Save an adapter and its base as one whole model. LoRA is folded into the weights.

    Example: t2t merge runs/sst2-lora --output models/sst2
    """
    _stay_on_the_cpu()
    print_folder(t2t.merge(model, output, base=base, plugin=plugin))


def quantize(
    model: Model,
    output: NewFolder,
    source_lang: From = None,
    target_lang: To = None,
    plugin: Plugin = None,
) -> None:
    """Save a model in int8: a quarter of the size, with integer matrix products.

    Example: t2t quantize runs/base --output models/base-int8
    """
    _stay_on_the_cpu()
    print_folder(
        t2t.quantize(model, output, source_lang=source_lang, target_lang=target_lang, plugin=plugin)
    )


def export(
    model: Model,
    format_name: Annotated[
        Literal["transformers", "ctranslate2", "argos"],
        Option("--format", help="The tool that will run the exported model."),
    ],
    output: NewFolder,
    int8: Annotated[bool, Option("--int8", help="Store the weights in 8 bits.")] = False,
    source_lang: From = None,
    target_lang: To = None,
) -> None:
    """Save a model in the format of another tool, with a model card that shows how to run it.

    Example: t2t export runs/base --format ctranslate2 --int8 --output models/base-ct2
    """
    _stay_on_the_cpu()
    languages = {"source_lang": source_lang, "target_lang": target_lang}
    folder = t2t.export(model, output, format=format_name, int8=int8, **languages)
    print_folder(folder)
    print(f"{folder / 'README.md'} shows how to run it.")


def print_folder(folder: Path) -> None:
    """Print the path and the size of a model folder that a command has made."""
    from t2t.runtime.files import size_of

    print(f"{folder} holds the model, in {size_of(folder) / 1e6:,.1f} MB.")


def _stay_on_the_cpu() -> None:
    """Keep JAX off the accelerators, which a training run may hold. Call it before JAX loads."""
    os.environ.setdefault("JAX_PLATFORMS", "cpu")

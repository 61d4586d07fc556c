"""The commands that make a new folder of a model: import, merge, quantize and export."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal

from typer import Option

import t2t
from t2t.cli.arguments import Base, From, Model, Plugin, To

Folder = Annotated[Path, Option(metavar="DIR", help="The folder to make.")]


def import_model(
    model: Model, output: Folder, source_lang: From = None, target_lang: To = None
) -> None:
    """Save a model of transformers as a model folder. --to becomes its default.

    Example: t2t import google-t5/t5-small --to de --output models/t5-de
    """
    with _making(output):
        from t2t.inference.loading import read
        from t2t.runtime import outputs
        from t2t.runtime.files import locate

        trained = read(model, None, source_lang, target_lang)
        with outputs.new_folder(locate(output)) as folder:
            trained.write(folder)


def merge(model: Model, output: Folder, base: Base = None, plugin: Plugin = None) -> None:
    """Save an adapter and its base as one whole model. LoRA is folded into the weights.

    Example: t2t merge runs/sst2-lora --output models/sst2
    """
    with _making(output):
        t2t.merge(model, output, base=base, plugin=plugin)


def quantize(
    model: Model,
    output: Folder,
    source_lang: From = None,
    target_lang: To = None,
    plugin: Plugin = None,
) -> None:
    """Save a model in int8: a quarter of the size, with integer matrix products.

    Example: t2t quantize runs/base --output models/base-int8
    """
    with _making(output):
        t2t.quantize(model, output, source_lang=source_lang, target_lang=target_lang, plugin=plugin)


def export(
    model: Model,
    format_name: Annotated[
        Literal["transformers", "ctranslate2"],
        Option("--format", help="The tool that will run the exported model."),
    ],
    output: Folder,
) -> None:
    """Save a model for another tool.

    Example: t2t export runs/base --format ctranslate2 --output models/base-ct2
    """
    with _making(output):
        t2t.export(model, output, format=format_name)


@contextmanager
def _making(output: Path) -> Iterator[None]:
    """Around a conversion: check its folder before JAX is loaded, and report on it afterwards."""
    from t2t.runtime import outputs
    from t2t.runtime.files import locate

    outputs.check_new_folder(locate(output))
    os.environ.setdefault("JAX_PLATFORMS", "cpu")  # Training may hold the accelerators.
    yield
    report_folder(locate(output))


def report_folder(folder: Path) -> None:
    from t2t.runtime.files import size_of

    print(f"{folder} holds the model, in {size_of(folder) / 1e6:,.1f} MB.")

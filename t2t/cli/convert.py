"""The commands that make a new folder of a model: import, merge, quantize and export."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from t2t.cli.arguments import Base, From, Model, To

if TYPE_CHECKING:
    from t2t.inference.trained_model import TrainedModel

Folder = Annotated[Path, Option(metavar="DIR", help="The folder to make.")]


def import_model(
    model: Model, output: Folder, source_lang: From = None, target_lang: To = None
) -> None:
    """Save a T5 or Marian model as a model folder. --to becomes its default.

    Example: t2t import google-t5/t5-small --to de --output models/t5-de
    """
    with _converting(model, output, source_lang, target_lang) as (trained, folder):
        trained.write(folder)


def merge(model: Model, output: Folder, base: Base = None) -> None:
    """Save an adapter and its base as one whole model. LoRA is folded into the weights.

    Example: t2t merge runs/sst2-lora --output models/sst2
    """
    with _converting(model, output, base=base) as (trained, folder):
        from t2t.workflows import convert

        convert.merge(trained, model, folder)


def quantize(
    model: Model, output: Folder, source_lang: From = None, target_lang: To = None
) -> None:
    """Save a model in int8: a quarter of the size, with integer matrix products.

    Example: t2t quantize runs/base --output models/base-int8
    """
    with _converting(model, output, source_lang, target_lang) as (trained, folder):
        from t2t.workflows import convert

        convert.quantize(trained, model, folder)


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
    with _converting(model, output) as (trained, folder):
        from t2t.workflows import convert

        convert.export(trained, model, format_name, folder)


@contextmanager
def _converting(
    model: Path,
    output: Path,
    source_lang: str | None = None,
    target_lang: str | None = None,
    base: str | None = None,
) -> Iterator[tuple["TrainedModel", Path]]:
    """Yield the model, and a local folder whose content becomes `output`."""
    from t2t.system import outputs
    from t2t.system.files import locate

    outputs.check_new_folder(locate(output))
    os.environ.setdefault("JAX_PLATFORMS", "cpu")  # Training may hold the accelerators.
    from t2t.inference.loading import read

    trained = read(model, None, source_lang, target_lang, base)
    with outputs.new_folder(locate(output)) as folder:
        yield trained, folder
    report_folder(locate(output))


def report_folder(folder: Path) -> None:
    from t2t.system.files import size_of

    print(f"{folder} holds the model, in {size_of(folder) / 1e6:,.1f} MB.")

"""The commands that make a new folder of a model: import, merge, quantize and export."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from t2t.cli.arguments import Base, From, Model, To

if TYPE_CHECKING:
    from t2t.predictor import Predictor

Folder = Annotated[Path, Option(metavar="DIR", help="The folder to make.")]


def import_model(
    model: Model, output: Folder, source_lang: From = None, target_lang: To = None
) -> None:
    """Save a T5 or Marian model as a model folder. --to becomes its default.

    Example: t2t import google-t5/t5-small --to de --output models/t5-de
    """
    predictor, folder = _open(model, output, source_lang, target_lang)
    predictor.write(folder)
    report_folder(folder)


def merge(model: Model, output: Folder, base: Base = None) -> None:
    """Save an adapter and its base as one whole model. LoRA is folded into the weights.

    Example: t2t merge runs/sst2-lora --output models/sst2
    """
    predictor, folder = _open(model, output, base=base)
    from t2t.api import converting

    converting.merge(predictor, model, folder)
    report_folder(folder)


def quantize(
    model: Model, output: Folder, source_lang: From = None, target_lang: To = None
) -> None:
    """Save a model in int8: a quarter of the size, with integer matrix products.

    Example: t2t quantize runs/base --output models/base-int8
    """
    predictor, folder = _open(model, output, source_lang, target_lang)
    from t2t.api import converting

    converting.quantize(predictor, model, folder)
    report_folder(folder)


def export(
    model: Model,
    format_name: Annotated[
        Literal["transformers", "ctranslate2"],
        Option("--format", help="The tool that will run it."),
    ],
    output: Folder,
) -> None:
    """Save a model for another tool.

    Example: t2t export runs/base --format ctranslate2 --output models/base-ct2
    """
    predictor, folder = _open(model, output)
    from t2t.api import converting

    converting.export(predictor, model, format_name, folder)
    report_folder(folder)


def _open(
    model: Path,
    output: Path,
    source_lang: str | None = None,
    target_lang: str | None = None,
    base: str | None = None,
) -> tuple["Predictor", Path]:
    from t2t.files import check_new_folder, locate

    check_new_folder(folder := locate(output))
    os.environ.setdefault("JAX_PLATFORMS", "cpu")  # Training may hold the accelerators.
    from t2t.api.loading import load

    return load(model, source_lang=source_lang, target_lang=target_lang, base=base), folder


def report_folder(folder: Path) -> None:
    from t2t.files import size_of

    print(f"{folder} holds the model, in {size_of(folder) / 1e6:,.1f} MB.")

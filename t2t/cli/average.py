import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from t2t.cli.arguments import Plugin
from t2t.cli.score_text import steps_text


def average(
    run: Annotated[Path, Argument(metavar="RUN", help="A run folder.")],
    output: Annotated[Path, Option(help="The model folder to make.")],
    last: Annotated[
        int | None,
        Option(
            min=1, help="How many of the last checkpoints to average. [default: train.average_last]"
        ),
    ] = None,
    checkpoint: Annotated[
        list[int] | None, Option(help="A step to include, instead of --last. Repeat it.")
    ] = None,
    plugin: Plugin = None,
) -> None:
    """Average a run's checkpoints into a model folder.

    Example: t2t average runs/base --last 3 --output models/base
    """
    os.environ.setdefault("JAX_PLATFORMS", "cpu")  # Training may hold the accelerators.
    from t2t.inference import trained_model
    from t2t.runtime.files import locate

    steps = trained_model.average(locate(run), locate(output), last, checkpoint or [], plugin)
    print(f"{locate(output)} holds {steps_text(steps)}.")

"""The commands that train a smaller model from a larger one: distill and prune."""

from typing import Annotated, Literal

from typer import Argument, Option

import t2t
from t2t.cli.arguments import MODEL_HELP, ConfigName, Model, Overrides, Plugin
from t2t.cli.convert import Folder, report_folder
from t2t.cli.train import score_run, train_and_score

_Count = int | None


def distill(
    teacher: Annotated[str, Argument(metavar="TEACHER", help=MODEL_HELP)],
    config: ConfigName,
    overrides: Overrides = None,
    method: Annotated[
        Literal["distributions", "translations", "both"] | None,
        Option(help="What the student learns from the teacher. [default: distill.method]"),
    ] = None,
    run: Annotated[
        str | None, Option(metavar="DIR", help="The run folder. [default: runs/<name>-distilled]")
    ] = None,
    plugin: Plugin = None,
) -> None:
    """Train CONFIG's model as the student of a trained one, or resume that, and score it.

    Example: t2t distill runs/multi30k multi30k model.decoder_layers=1 --method translations
    """
    from t2t.tools.train import student_config

    train_and_score(student_config(teacher, config, *overrides or [], method=method), run, plugin)


def prune(
    model: Model,
    output: Folder,
    overrides: Overrides = None,
    heads: Annotated[
        _Count, Option(min=1, help="The number of heads to keep in each attention layer.")
    ] = None,
    kv_heads: Annotated[
        _Count,
        Option(min=1, help="The number of key and value heads, for grouped-query attention."),
    ] = None,
    d_ff: Annotated[
        _Count, Option(min=1, help="The number of units to keep in each feed-forward layer.")
    ] = None,
    encoder_layers: Annotated[
        _Count, Option(min=1, help="The number of encoder layers to keep.")
    ] = None,
    decoder_layers: Annotated[
        _Count, Option(min=1, help="The number of decoder layers to keep.")
    ] = None,
    steps: Annotated[
        _Count,
        Option(min=0, help="The training steps after pruning. [default: a quarter of train.steps]"),
    ] = None,
    config: Annotated[
        str | None,
        Option(help="A config with the data and the optimizer to use. [default: the run's]"),
    ] = None,
    plugin: Plugin = None,
) -> None:
    """Remove the least important layers, heads and units, and train the rest to recover.

    Example: t2t prune runs/multi30k --heads 2 --decoder-layers 1 --output runs/pruned
    """
    from t2t.runs.run_folder import Run
    from t2t.runtime.files import locate

    pruned = t2t.prune(
        model,
        output,
        *overrides or [],
        heads=heads,
        kv_heads=kv_heads,
        d_ff=d_ff,
        encoder_layers=encoder_layers,
        decoder_layers=decoder_layers,
        steps=steps,
        config=config,
        plugin=plugin,
    )
    if steps == 0:
        report_folder(locate(output))
    else:
        score_run(Run(locate(output)), pruned, pruned_from=str(model))

"""The commands that train a smaller model from a larger one: distill and prune."""

from typing import Annotated, Literal

from typer import Argument, Option

from t2t.cli.arguments import MODEL_HELP, ConfigName, Model, Overrides
from t2t.cli.convert import Folder, report_folder
from t2t.cli.train import train_and_score
from t2t.errors import UserError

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
) -> None:
    """Train CONFIG's model as the student of a trained one, or resume that, and score it.

    Example: t2t distill runs/multi30k multi30k model.decoder_layers=1 --method translations
    """
    from t2t.config.loading import configure, load_config, parse_overrides

    user_config = load_config(config, *overrides or [])
    settings = user_config.model_dump(exclude_unset=True) | {
        "name": f"{user_config.name}-distilled"
    }
    distill_settings = {"teacher": teacher, "method": method or user_config.distill.method}
    student = configure(
        settings | {"distill": user_config.distill.model_dump() | distill_settings}, (), config
    )
    asked = parse_overrides(overrides or []).get("data", {}).keys() & {"vocab_size", "vocabulary"}
    if asked and student.distill.distributions:
        raise UserError(
            f"To learn its teacher's distributions, a student needs the same vocabulary.\n"
            f"Leave out data.{min(asked)}, or give --method translations."
        )
    train_and_score(student, run)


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
) -> None:
    """Remove the least important layers, heads and units, and train the rest to recover.

    Example: t2t prune runs/multi30k --heads 2 --decoder-layers 1 --output runs/pruned
    """
    from t2t.checkpoint.model_folder import ModelMetadata, read_weights
    from t2t.checkpoint.run_folder import Run
    from t2t.config.loading import load_config
    from t2t.system import outputs
    from t2t.system.files import locate

    counts = {"heads": heads, "kv_heads": kv_heads, "d_ff": d_ff}
    counts |= {"encoder_layers": encoder_layers, "decoder_layers": decoder_layers}
    if not (wanted := {key: count for key, count in counts.items() if count}):
        flags = ", ".join(f"--{key.replace('_', '-')}" for key in counts)
        raise UserError(f"Say what to keep, with one or more of {flags}.")
    origin, folder = Run(locate(model)), locate(output)
    if steps == 0 or not Run(folder).exists or folder.resolve() == origin.folder.resolve():
        outputs.check_new_folder(folder)
    if not config and not origin.exists:
        raise UserError(f"{model} is not a run, so it names no data to prune by. Give --config.")
    user_config = load_config(config or origin.config_file, *overrides or [])

    from t2t.checkpoint import run_corpora
    from t2t.workflows.prune import prune_model, recovery

    user_config = user_config if config else run_corpora.as_begun(user_config, origin)
    pruned = prune_model(model, user_config, wanted)
    if steps == 0:
        with outputs.new_folder(folder) as local:
            ModelMetadata.read(pruned).write(local, read_weights(pruned))
        report_folder(folder)
        return
    steps = steps or max(1, user_config.train.steps // 4)
    train_and_score(recovery(model, pruned, user_config, steps, overrides or []), str(output))

"""From a config to a finished run: the checks, the data, the loop, the average."""

import os

from jax.sharding import Mesh

from t2t import devices
from t2t.api.loading import mean_of
from t2t.blueprint import Blueprint
from t2t.config import Config
from t2t.console import notice
from t2t.data import corpora
from t2t.data.batches import Batches
from t2t.data.prepare import gather, prepare
from t2t.description import Description
from t2t.errors import UserError
from t2t.files import check_writable
from t2t.predictor import Predictor
from t2t.runs import Run
from t2t.training import loop
from t2t.training.checkpoints import Checkpoints, disk_needed
from t2t.training.feed import make_batches
from t2t.training.validation import Validation


def train(config: Config, run: str | os.PathLike[str] | None = None) -> Predictor:
    """Train in the folder `run`, by default `runs/<name>`, or resume there. Returns the model."""
    return _train(config, Run.of(config, run))


def _train(config: Config, run: Run) -> Predictor:
    mesh = devices.make_mesh(config.train.devices)
    checkpoints = Checkpoints(run.checkpoints)
    run.check_settings(config)
    _check_room(config, run, max(checkpoints.steps(), default=0))
    text = gather(config.data)
    run.check_corpora(text.digests)
    data = prepare(config.data, text, run.tokenizer() if run.has_begun else None)

    dtype = devices.compute_dtype(config.train.precision, mesh.devices.flat[0])
    blueprint = Blueprint(config.model, data.tokenizer.size, dtype)
    packed = config.train.batching == "packed"
    batches = make_batches(data.source, data.target, config, mesh, packed)
    description = Description.of(config, data.tokenizer)
    validate = Validation(config, description, blueprint, text.valid, mesh) if text.valid else None

    with run.locked():
        run.check_settings(config)  # Another process may have used the folder in the meantime.
        run.check_corpora(text.digests)
        start = max(checkpoints.steps(), default=0)
        stored = config.model_copy(update={"data": corpora.absolute(config.data)})
        hardware = {"devices": devices.describe(mesh), "precision": dtype.__name__}
        run.begin(stored, data.tokenizer, text.digests, step=start, **hardware)
        if start < config.train.steps:
            _announce(run, start, blueprint, batches, mesh)
            remedy = f"Set train.micro_batch_tokens below {batches.micro_batch_tokens}."
            with devices.explaining_memory(f"{remedy} The updates stay the same."):
                loop.train(run, config, blueprint, batches, validate, mesh)
        else:
            notice(f"{run.folder} has made all its {start:,} steps. Raise train.steps to go on.")
        steps = checkpoints.last(config.train.average_last)
        model = mean_of(run, config, steps, mesh)
        model.write(run.model)
    if len(steps) < config.train.average_last:
        notice(
            f"The run has {len(steps)} of the {config.train.average_last} checkpoints to average."
        )
    notice(f"The model is in {run.model}.")
    return model


def _check_room(config: Config, run: Run, start: int) -> None:
    """Fail before any long work if the run has no steps left to make, or no disk to save them."""
    train = config.train
    if start > train.steps:
        raise UserError(f"{run.folder} is at step {start:,} already. Raise train.steps to that.")
    if run.has_model and not start:
        raise UserError(
            f"{run.folder} holds a model but no checkpoint to resume from.\n"
            "Give a new run a folder of its own: --run DIR, or RUN=DIR with make."
        )
    count = Blueprint(config.model, config.data.vocab_size).parameter_count
    saves = -(-train.steps // train.checkpoint_every)
    held = sum(path.stat().st_size for path in run.checkpoints.rglob("*") if path.is_file())
    check_writable(
        run.folder,
        "Choose another run folder: --run DIR, or RUN=DIR with make.",
        size=disk_needed(count, saves, train.average_last) - held,
    )


def _announce(run: Run, start: int, blueprint: Blueprint, batches: Batches, mesh: Mesh) -> None:
    plan = batches.plan
    micro_batches = max(batches.layout(shape)[0] for shape in plan.shapes)
    notice(
        f"Model: {blueprint.parameter_count:,} parameters, in {blueprint.dtype.__name__} on "
        f"{devices.describe(mesh)}.\n"
        f"Updates: {plan.updates_per_epoch:,} an epoch, of {plan.tokens_per_update:,.0f} tokens a "
        f"side, {batches.fill:.0%} full, in up to {micro_batches} micro-batches a device. "
        f"Shapes to compile: {len(plan.shapes)}.\n"
        + (f"Resuming {run.folder} after step {start:,}." if start else f"Starting {run.folder}.")
    )

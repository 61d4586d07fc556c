"""From a config to a finished run: the checks, the data, the loop, the average."""

import contextlib
import os

from jax.sharding import Mesh

from t2t import devices, hardware, hosts
from t2t.api import agreement, fine_tuning, folders, material
from t2t.api.checkpoints import mean_of
from t2t.api.loading import load_on
from t2t.api.material import Material
from t2t.api.starting import Fork, check_folder, starting_point
from t2t.config import Config
from t2t.console import muted, notice
from t2t.data import corpora
from t2t.data.batches import Batches
from t2t.description import Description
from t2t.predictor import Predictor
from t2t.runs import Run
from t2t.training import best, fitting, loop
from t2t.training.checkpoints import Checkpoints, Damaged
from t2t.training.feed import make_batches
from t2t.training.program import Program
from t2t.training.step import Fixed
from t2t.training.validation import Validation


def train(
    config: Config,
    run: str | os.PathLike[str] | None = None,
    *,
    fork: str | os.PathLike[str] | None = None,
) -> Predictor:
    """Train in the folder `run`, by default `runs/<name>`, or resume there. Returns the model.

    `fork`, as "RUN" or "RUN:STEP", starts a new run from another's checkpoint.
    """
    with hosts.together():
        return _train(config, Run.of(config, run), Fork.parse(fork) if fork else None)


def _train(config: Config, run: Run, fork: Fork | None) -> Predictor:
    agreement.on_settings(config)
    mesh = agreement.on_devices(config.train.devices)
    config = fine_tuning.adopt(config, run, fork.parent if fork else None)
    if warning := hardware.idle_accelerator():
        notice(warning)
    at_once = fitting.micro_batch_tokens(config, mesh)
    if hosts.is_leader():
        check_folder(config, run)
        if fork:
            fork.check_settings(config, run)
    agreement.on_folder(run)
    given = material.gather(config, run, fork)
    sides = given.data.source, given.data.target
    batches = make_batches(*sides, config.train, mesh, at_once, config.data.is_parallel)

    with (
        run.locked() if hosts.is_leader() else contextlib.nullcontext(),
        muted(not hosts.is_leader()),
    ):
        if hosts.is_leader():
            run.check_settings(config)  # Another process may have used the folder in the meantime.
            run.check_corpora(given.digests)
        _learn(config, run, fork, given, batches, mesh)
        own = devices.mesh_of(mesh.local_devices)
        model = _finish(config, run, own) if hosts.is_leader() else None
        hosts.wait()
    return model or load_on(own, run.folder, checkpoint=None)


def _learn(
    config: Config, run: Run, fork: Fork | None, given: Material, batches: Batches, mesh: Mesh
) -> None:
    tokenizer, teacher = given.data.tokenizer, given.teacher
    outputs = tokenizer.start_id, len(tokenizer.labels), tokenizer.grammar
    program = Program(
        config, tokenizer.size, mesh, *outputs, teacher.blueprint if teacher else None
    )
    description = Description.of(config, tokenizer)
    at_once = batches.micro_batch_tokens
    validate = Validation(program, description, given.valid, at_once) if given.valid else None

    def begin(start: int) -> None:
        their_name = config.distill.teacher and str(fine_tuning.pinned(config.distill.teacher))
        distill = config.distill.model_copy(update={"teacher": their_name})
        stored = config.model_copy(
            update={"data": corpora.absolute(config.data), "distill": distill}
        )
        facts = {"devices": devices.describe(mesh), "precision": program.blueprint.dtype.__name__}
        facts |= fork.facts() if fork else {}
        run.begin(stored, tokenizer, given.digests, step=start, **facts)

    start, state = starting_point(run, fork, program, given.data, begin)
    program.fixed = program.place(Fixed(run.frozen_weights(), teacher.weights if teacher else {}))
    scored = hosts.from_leader(lambda: list(best.scores_in(Checkpoints(run.checkpoints)).items()))
    scores = dict(scored)
    if best.is_hopeless(scores, config.train):
        return
    steps = range(start, config.train.steps)
    batches = fitting.fit(program, batches, steps)
    _announce(run, steps, program, batches)
    remedy = f"Set train.micro_batch_tokens below {batches.micro_batch_tokens}."
    with devices.explaining_memory(f"{remedy} The updates stay the same."):
        state = program.place(state)
        loop.train(run, program, start, state, batches, validate, scores)


def _finish(config: Config, run: Run, mesh: Mesh) -> Predictor:
    model = (_best if config.train.keep == "best" else _average)(config, run, mesh)
    folders.write_trained(model, config, run.model)
    notice(f"The model is in {run.model}.")
    return model


def _average(config: Config, run: Run, mesh: Mesh) -> Predictor:
    wanted = config.train.average_last
    steps = Checkpoints(run.checkpoints).last(wanted, config.train.steps)
    model = mean_of(run, config, steps, mesh, skip_damaged=True)
    if len(model.steps) < wanted:
        notice(f"The run has {len(model.steps)} of the {wanted} checkpoints to average.")
    return model


def _best(config: Config, run: Run, mesh: Mesh) -> Predictor:
    checkpoints = Checkpoints(run.checkpoints)
    scores = best.scores_in(checkpoints)
    if not (step := best.by_score(scores)):
        return _average(config, run, mesh)  # `train.steps` was lowered to an interruption's step.
    try:
        model = mean_of(run, config, [step], mesh)
    except Damaged as error:
        if len(scores) == 1:
            raise
        notice(f"Warning: {error}\nThe next best is taken.")
        checkpoints.set_aside(step)
        return _best(config, run, mesh)
    if max(scores) < config.train.steps and best.is_hopeless(scores, config.train):
        notice(
            f"Stopped early, at step {max(scores):,}: validation no longer improves. "
            "A higher train.patience goes on."
        )
    metric, score = model.description.task.metric, best.score_in(scores[step])
    notice(f"The best on validation is step {step:,}, with {metric} {score:.2f}.")
    return model


def _announce(run: Run, steps: range, program: Program, batches: Batches) -> None:
    plan, blueprint, start = batches.plan, program.blueprint, steps.start
    if not steps:
        notice(f"{run.folder} has made all its {start:,} steps. Raise train.steps to go on.")
        return
    layouts = list(map(batches.layout, plan.shapes))
    micro_batches = max(layout.micro_batches for layout in layouts)
    fused = sum(layout.source_width in program.fused_widths for layout in layouts)
    count, trained = (
        blueprint.parameter_count,
        sum(like.size for like in program.shapes.parameters.values()),
    )
    share = f", of which {trained:,} train ({trained / count:.2%})" if trained < count else ""
    notice(
        f"Model: {count:,} parameters{share}, in {blueprint.dtype.__name__} on "
        f"{devices.describe(program.mesh)}. Fused attention for {fused} of "
        f"{len(plan.shapes)} batch shapes.\n"
        f"Updates: {plan.updates_per_epoch:,} an epoch, of {plan.tokens_per_update:,.0f} tokens a "
        f"side, {batches.fill:.0%} full, in up to {micro_batches} micro-batches a device.\n"
        + (f"Resuming {run.folder} after step {start:,}." if start else f"Starting {run.folder}.")
    )

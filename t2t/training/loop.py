"""The training loop."""

from functools import partial

import jax
import optax
from jax.sharding import Mesh

from t2t import devices
from t2t.blueprint import Blueprint
from t2t.config import Config
from t2t.console import progress
from t2t.data.batches import Batches
from t2t.runs import Run
from t2t.training.checkpoints import Checkpoints
from t2t.training.feed import feed
from t2t.training.loss import likelihood
from t2t.training.metrics import metrics_log
from t2t.training.monitor import Monitor
from t2t.training.optimizer import adam, schedule
from t2t.training.step import State, make_step
from t2t.training.validation import Validation


def train(
    run: Run,
    config: Config,
    blueprint: Blueprint,
    batches: Batches,
    validate: Validation | None,
    mesh: Mesh,
) -> None:
    """From the newest checkpoint, or from nothing, to `train.steps`."""
    settings = config.train
    checkpoints = Checkpoints(run.checkpoints)
    optimizer = adam(settings, config.model.d_model)
    learning_rate = schedule(settings, config.model.d_model)
    objective = partial(likelihood, smoothing=settings.label_smoothing)
    update = make_step(blueprint, objective, optimizer, mesh, settings.seed)

    start = max(checkpoints.steps(), default=0)
    state = devices.place(
        _state_after(start, checkpoints, blueprint, optimizer, settings.seed), mesh
    )

    with metrics_log(run, start) as log, progress("Training", settings.steps) as bar:
        monitor = Monitor(settings.steps, checkpoints, bar)
        for step, batch in enumerate(feed(batches, range(start, settings.steps), mesh), start + 1):
            state, results = update(state, batch, step)
            monitor.add(step, results)

            is_last = step == settings.steps
            is_scheduled = step % settings.checkpoint_every == 0
            saves = is_last or is_scheduled
            validates = is_last or step % (settings.valid_every or settings.checkpoint_every) == 0
            if saves or validates or step % settings.log_every == 0:
                with monitor.pause() as metrics:
                    metrics["learning_rate"] = float(learning_rate(step - 1))
                    try:
                        if validate and validates:
                            metrics |= validate(step, state.parameters)
                    finally:  # A validation that fails must not cost the steps before it.
                        log(step, metrics)
                        if saves:
                            checkpoints.save(step, state, is_scheduled)
                            checkpoints.prune(settings.average_last)


def _state_after(
    step: int,
    checkpoints: Checkpoints,
    blueprint: Blueprint,
    optimizer: optax.GradientTransformation,
    seed: int,
) -> State:
    if step == 0:
        parameters = blueprint.initialise(seed)
        return State(parameters, optimizer.init(parameters))
    shapes = State(blueprint.shapes, jax.eval_shape(optimizer.init, blueprint.shapes))
    return checkpoints.restore(step, like=shapes)

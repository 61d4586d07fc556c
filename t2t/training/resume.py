"""Restoring the train state that a run starts from, and recording the start in the run folder."""

from dataclasses import replace
from functools import partial

import numpy as np

from t2t.backends import devices, multihost
from t2t.data.batches import DataLoader
from t2t.data.store import Prepared
from t2t.errors import UserError
from t2t.inference.loading import describe
from t2t.parameters import Parameters
from t2t.runs import run_corpora
from t2t.runs.checkpoints import Checkpoints, CorruptCheckpointError, newest_readable
from t2t.runs.model_folder import write_weights
from t2t.runs.run_folder import Run, Start
from t2t.runs.training_log import lines_until
from t2t.runtime.console import notice, warn
from t2t.runtime.files import write_bytes
from t2t.training.plan import RunPlan
from t2t.training.step import TrainState
from t2t.training.trainer import TrainSetup, first_weights
from t2t.training.training_data import TrainingData
from t2t.training.variants.corpus_start import improved_weights
from t2t.training.variants.fine_tuning import pretrained_weights


def restore(
    run: Run,
    plan: RunPlan,
    setup: TrainSetup,
    data: TrainingData,
    corpus: Prepared,
    batches: DataLoader,
) -> tuple[int, TrainState]:
    """Return the step to go on after, and the train state at that step, in host memory.

    The first host, which must hold the run's lock, finds the newest checkpoint that is intact and
    records this start. The other hosts then read the checkpoint that it chose.
    """
    config, checkpoints = plan.config, Checkpoints(run.checkpoints)
    step, state, fork = 0, None, None
    frozen: Parameters = {}
    if multihost.is_leader():
        # Another process may have trained in the folder between the plan and the lock.
        run.check_settings(config)
        run.refuse_corpora(run_corpora.changed_splits(run, data.original, data.digests))
        fork = None if checkpoints.steps() else plan.fork
        if fork:
            parent = Checkpoints(fork.parent.checkpoints)
            # A parent that is still training may have newer checkpoints by now. The plan checked
            # only `plan.step`, so they are not used.
            older = [] if fork.step else [each for each in parent.resumable() if each < plan.step]
            candidates = [*older, plan.step]
            step, state = newest_readable(candidates, partial(_read_state, parent, setup.shapes))
            notice(f"Forking {fork.parent.folder} after step {step:,}.")
            frozen = fork.parent.frozen_weights()
        else:
            step, state = _restore_newest(run, setup.shapes)
            starts = run.record().starts if run.has_begun and step == 0 else []
            if origin := next((start.fork for start in starts if start.fork), None):
                raise UserError(
                    f"{run.folder} is a fork, and has no intact checkpoint of its own.\n"
                    f"To take its parent's checkpoint again, run the command with --fork {origin}."
                )
    step = multihost.broadcast(lambda: step)
    if step == 0:
        pretrained = pretrained_weights(config, setup.model_spec, corpus)
        weights = first_weights(setup.model_spec, config.train.seed, pretrained)
        # Linear algebra may round differently on each host, so all take the first host's result.
        weights |= multihost.broadcast_arrays(improved_weights(config, weights, corpus))
        state, (_, frozen) = setup.first_state(weights), setup.split_frozen(weights)

    if multihost.is_leader():
        if frozen:
            write_weights(run.frozen, frozen)
        start = Start(
            step=step,
            devices=devices.describe(setup.mesh),
            precision=setup.model_spec.dtype.__name__,
            train_bytes=run_corpora.train_bytes(data.original),
            updates_per_epoch=batches.plan.updates_per_epoch,
            fork=str(plan.fork) if plan.fork else None,
            init=describe(config.train.init).origin if config.train.init and not step else None,
        )
        history = plan.history
        if config.data.back_translate and not run.has_begun:  # It trains on the plain text too.
            history = replace(history, seen=np.union1d(history.seen, data.text.trained_sentences()))
        record = run_corpora.store_corpus(run, config, data.original, data.digests, history)
        run.record_start(config, data.tokenizer, plan.plugin, record, start)
        if fork and state:
            _copy_from_parent(run, fork.parent, step, state)
        checkpoints.remove_partial()
    multihost.barrier()
    return step, state or _read_state(checkpoints, setup.shapes, step)


def earlier_kernels(run: Run, setup: TrainSetup) -> dict[str, str]:
    """Map each padded length to the attention kernel the run used on this hardware and software."""

    def from_record() -> dict[str, str]:
        starts = run.earlier_starts(devices.describe(setup.mesh), setup.model_spec.dtype.__name__)
        return {width: name for start in starts for width, name in start.attention_kernels.items()}

    return multihost.broadcast(from_record)


def _read_state(checkpoints: Checkpoints, like: TrainState, step: int) -> TrainState:
    return TrainState(*checkpoints.restore(step, like))


def _restore_newest(run: Run, like: TrainState) -> tuple[int, TrainState | None]:
    """The run's newest intact checkpoint, or step 0. Later checkpoints are marked as damaged."""
    checkpoints = Checkpoints(run.checkpoints)
    steps = checkpoints.steps()
    if not steps:
        return 0, None
    start, state = 0, None
    try:
        candidates = checkpoints.resumable() or steps
        start, state = newest_readable(candidates, partial(_read_state, checkpoints, like))
    except CorruptCheckpointError as error:
        # If many checkpoints are unreadable, the disk or the installation is probably at fault, and
        # starting again would overwrite good work. So restart from step 0 only if the run's first
        # save is its only one.
        is_first_save = steps[-1] <= run.config().train.checkpoint_every and len(steps) == 1
        if run.has_model or not is_first_save:
            raise UserError(f"No checkpoint of {run.folder} can resume.\n{error}") from error
        warn(f"the only checkpoint is damaged, so the run starts again.\n{error}")
    for step in steps:
        if step > start:
            checkpoints.mark_corrupt(step)
    return start, state


def _copy_from_parent(run: Run, parent: Run, step: int, state: TrainState) -> None:
    """Give a fork its parent's checkpoint of `step`, and the parent's metrics up to that step."""
    write_bytes(run.metrics_file, b"".join(lines_until(parent, step)[0].values()))
    manifest = Checkpoints(parent.checkpoints).manifest(step)
    metrics = manifest["metrics"]
    # Drop scores from other validation data or another metric: they would mislead train.keep=best.
    if _what_validation_measures(run) != _what_validation_measures(parent):
        metrics = {name: value for name, value in metrics.items() if not name.startswith("valid")}
    Checkpoints(run.checkpoints).save(step, state, manifest["scheduled"], metrics)


def _what_validation_measures(run: Run) -> object:
    """Return a value that is equal for two runs if their validation scores are comparable."""
    config, record = run.config(), run.record()
    digests = [record.corpora.get(key) for key in config.data.scored_sets("valid")]
    plugin = record.plugin if record.plugin and "metric" in record.plugin.defines else None
    return digests, config.train.valid_lines, plugin and (plugin.sha256, plugin.settings)

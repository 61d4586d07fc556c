"""A whole training run, from a config to a finished model. Read this file first.

`train` tells what happens in which order, and `train_with_hooks` what happens between updates.
Every host runs the same code, and only the first host writes to the run folder.
"""

import contextlib
import signal
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from t2t.backends import devices, multihost
from t2t.backends.decoding_kernels import Kernels
from t2t.config import Config
from t2t.config.plugin import PluginLike
from t2t.data.batches import layout_of
from t2t.errors import Stopped
from t2t.inference.loading import read
from t2t.inference.predictor import Predictor
from t2t.model.weights import parameter_count
from t2t.runs.model_folder import ModelMetadata
from t2t.runs.run_folder import Run
from t2t.runs.training_log import health_of, logged_losses
from t2t.runtime.console import muted, notice, progress
from t2t.tasks.registry import spec_of
from t2t.training import compiling, finishing, hooks, resume
from t2t.training.hooks import Callback, EarlyStopping
from t2t.training.input_pipeline import make_data_loader
from t2t.training.loop import Hook, PreemptionHandler, run_steps
from t2t.training.objectives import choose_objective
from t2t.training.plan import Fork, check_disk_space, check_same_config, plan
from t2t.training.step import FrozenParams, TrainState
from t2t.training.trainer import Trainer, TrainSetup
from t2t.training.training_data import read_training_data
from t2t.training.validation import Validation, validation_sets

# The number of steps from which a run compiles while its corpus is being encoded. A shorter run may
# not use every batch shape, so it waits for the encoded corpus to know which ones to compile.
_STEPS_TO_COMPILE_AHEAD = 100


def train(
    config: Config,
    run: Run,
    fork: Fork | None = None,
    plugin: PluginLike | None = None,
    callbacks: Sequence[Callback] = (),
) -> Predictor:
    """Train a model in the folder `run`, or resume the run there, as `t2t.train` describes."""
    with contextlib.ExitStack() as contexts:
        # 1. Plan. Start the devices, decide whether the run is fresh, resumed or forked, and settle
        # its config. Refuse a model that cannot fit in memory or on disk, before reading any data.
        contexts.enter_context(multihost.initialize())
        check_same_config(config)
        mesh = devices.init_mesh(config.train.devices)
        devices.require_accelerator()
        run_plan = plan(config, run, fork, plugin)
        config, plugin = run_plan.config, run_plan.plugin
        if plugin:  # An exception in the plug-in's code is reported with its file and line.
            contexts.enter_context(plugin.blamed())
        micro_batch_tokens = compiling.micro_batch_tokens(config, mesh)
        if multihost.is_leader():
            check_disk_space(config, run)

        # 2. Data. Read and clean the corpus, load any teacher, and learn or load the vocabulary.
        if config.data.valid or config.data.test:  # An idle core builds the search's kernels.
            Kernels.prepare(mesh)
        data = read_training_data(run_plan)

        # 3. Model, objective and optimizer. Together they define the train step of `step.py`.
        model_spec = replace(spec_of(config, data.tokenizer), plugin=plugin)
        objective = choose_objective(config, plugin, has_teacher=bool(data.teacher))
        teacher_spec = data.teacher.model_spec if data.teacher else None
        setup = TrainSetup(config, model_spec, mesh, objective, teacher_spec)

        # 4. Batches. Encode the corpus as token ids. That is slow for a large corpus, so a sample
        # of it decides the batch shapes, and the step compiles in the background meanwhile.
        compiler = compiling.StepCompiler(setup, resume.earlier_kernels(run, setup))
        contexts.enter_context(compiler)
        buckets = data.buckets_from_sample()
        if buckets and config.train.steps - run_plan.step >= _STEPS_TO_COMPILE_AHEAD:
            sizes = mesh.size, micro_batch_tokens, setup.backend.token_multiple
            compiler.start([layout_of(shape, *sizes) for shape in buckets])
        corpus = data.encode()
        sides, are_alike = (corpus.source, corpus.target), config.data.sides_are_alike
        batches = make_data_loader(
            *sides, config.train, mesh, micro_batch_tokens, are_alike, buckets
        )

        # 5. Restore. Lock the run folder, read the newest checkpoint or else make the first
        # weights, and record this start. From here on only the first host prints. Weights that
        # do not train, such as LoRA's base model and a teacher, are kept apart as `frozen`.
        contexts.enter_context(muted(not multihost.is_leader()))
        if multihost.is_leader():
            contexts.enter_context(run.locked())
        if run_plan.step == 0:  # The step compiles while the first weights are made.
            compiler.start(compiling.layouts_of(batches, range(config.train.steps)))
        start, state = resume.restore(run, run_plan, setup, data, corpus, batches)
        teacher_weights = data.teacher.weights if data.teacher else {}
        frozen = setup.place_frozen(FrozenParams(run.frozen_weights(), teacher_weights))
        valid_sets = validation_sets(config, data.text)
        early_stopping = EarlyStopping(config.train, finishing.scores_until(run, run_plan, start))

        if not early_stopping.has_lost_patience:  # A run that has stopped early stays stopped.
            remedy = (
                f"Set train.micro_batch_tokens below {batches.most_tokens}. That does not change "
                "the batch size, because gradients are accumulated."
            )
            with devices.explaining_memory(remedy):
                # 6. Compile the step for each batch shape that is still missing, and validation
                # beside it. If the step does not fit in memory, its micro-batches are halved.
                numbers, validation = range(start, config.train.steps), None
                if valid_sets and numbers:
                    metadata = ModelMetadata.of(config, data.tokenizer, plugin)
                    validation = Validation(setup, frozen, metadata, valid_sets, batches)
                compiler.start(compiling.layouts_of(batches, numbers))
                if validation:
                    validation.warm_up(state.parameters)
                trainer = compiler.finish(batches, numbers, frozen)
                if numbers and multihost.is_leader():
                    kernels = compiler.attention_kernels(trainer)
                    run.update_start(kernels, trainer.batches.micro_batch_tokens)
                # Validation must also do without any compiler options that failed for the train
                # step.
                if validation:
                    validation = validation.with_options(trainer.kernels.compiler_options)

                # 7. Loop. Update the weights until the last step, an early stop or a signal.
                _announce(run, trainer, start)
                state = setup.place(state)
                train_with_hooks(run, trainer, start, state, validation, early_stopping, callbacks)

        # 8. Finish. The first host averages the last checkpoints, or picks the best one, and writes
        # the result to `model/`, where the other hosts read it. With `train.choose_alpha`, it also
        # picks the length penalty on the validation set.
        model, local_mesh = None, devices.mesh_of(mesh.local_devices)
        if multihost.is_leader():
            model = finishing.finish(run, run_plan, valid_sets, local_mesh)
        multihost.barrier()
        return Predictor(*(model or read(run.folder, plugin=plugin)), local_mesh, "auto")


def train_with_hooks(
    run: Run,
    trainer: Trainer,
    start: int,
    state: TrainState,
    validation: Validation | None,
    early_stopping: EarlyStopping,
    callbacks: Sequence[Callback] = (),
) -> None:
    """Train on from `state`, the state after step `start`, and log, save and validate on the way.

    Raises:
        Stopped: A signal such as SIGTERM has come. The last step has been saved.
        UserError: The run has diverged, or its folder cannot be written.
    """
    train = trainer.setup.config.train
    # `health` follows the losses, to tell whether the run has diverged.
    health = health_of(multihost.broadcast(lambda: logged_losses(run, start)))
    # The periods of the hooks, in steps. Every hook also follows the last step.
    always, saves = [1], [train.checkpoint_every]
    validations = [train.valid_every or train.checkpoint_every]
    pauses = saves + validations
    with (
        hooks.explaining_divergence(run, trainer),
        PreemptionHandler(trainer.setup.mesh) as preemption,
        hooks.metrics_log(run, start, callbacks) as log,
        hooks.AsyncCheckpointer(run, trainer, log, health) as checkpointer,
        hooks.Profiler(run, train, start, state) as profiler,
        progress("Training", train.steps) as show_progress,
    ):
        monitor = hooks.Monitor(trainer, log, health, show_progress)
        in_order = [
            Hook(monitor.add, always),  # Logs earlier steps, without waiting for this one.
            Hook(profiler.begin_or_end, always),
            Hook(checkpointer.raise_if_failed, always),
            Hook(monitor.pause, pauses),  # Waits for this step.
        ]
        if validation and train.keep == "best":
            # Validate first, so that each checkpoint that may be the best is saved with its score.
            in_order += [
                Hook(validation.add_scores, validations, on_signal="run if due"),
                Hook(checkpointer.save, pauses),
                Hook(early_stopping.check, validations, on_signal="skip"),
            ]
        else:
            # Save first, because a machine that is being preempted has only seconds left.
            in_order.append(Hook(checkpointer.save, saves))
            if validation:
                in_order.append(Hook(validation.add_scores, validations, on_signal="skip"))
        if validation:
            in_order.append(Hook(validation.add_losses, saves, on_signal="skip"))
        in_order.append(Hook(monitor.resume, pauses))  # Logs this step, with any validation.
        if train.stop_if_diverged:
            in_order.append(Hook(partial(hooks.check_divergence, health), pauses, on_signal="skip"))

        last_step, stop_signal = run_steps(trainer, state, start, in_order, preemption)
        if train.stop_if_diverged and train.keep == "average" and not stop_signal:
            health.check(has_ended=True)  # The last checkpoints must be sound, to be averaged.
    monitor.report_speed()
    if stop_signal:
        name = signal.Signals(stop_signal).name
        notice(f"Stopped by {name}, with step {last_step:,} saved. Run the same command to resume.")
        raise Stopped(128 + stop_signal)


def _announce(run: Run, trainer: Trainer, start: int) -> None:
    """Print the size of the model and of its updates, and where training starts."""
    setup, batches, sampler = trainer.setup, trainer.batches, trainer.batches.plan
    if start == setup.config.train.steps:
        notice(f"{run.folder} has made all its {start:,} steps. Raise train.steps to go on.")
        return
    layouts = list(map(batches.layout, sampler.shapes))
    micro_batches = max(layout.micro_batches for layout in layouts)
    fused = sum(layout.source_width in trainer.kernels.fused_widths for layout in layouts)
    count = parameter_count(setup.model_spec)
    trained = sum(like.size for like in setup.shapes.parameters.values())
    share = f", of which {trained:,} train ({trained / count:.2%})" if trained < count else ""
    notice(
        f"Model: {count:,} parameters{share}, in {setup.model_spec.dtype.__name__} on "
        f"{devices.describe(setup.mesh)}. Fused attention for {fused} of "
        f"{len(layouts)} batch shapes.\n"
        f"Updates: {sampler.updates_per_epoch:,} an epoch, of {sampler.tokens_per_update:,.0f} "
        f"tokens a side, {batches.fill:.0%} full, in up to {micro_batches} micro-batches a "
        "device.\n"
        + (f"Resuming {run.folder} after step {start:,}." if start else f"Starting {run.folder}.")
    )

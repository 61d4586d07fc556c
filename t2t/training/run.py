"""A whole run: check the set-up, prepare the data, run the loop, and average the checkpoints."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace

import jax
import numpy as np
from jax.sharding import Mesh

from t2t.backends import devices, multihost
from t2t.config import Config
from t2t.config.plugin import Plugin, PluginLike
from t2t.data import corpora
from t2t.data.batches import DataLoader, buckets_for_sample, layout_of
from t2t.data.store import Prepared, prepare, sample_lengths
from t2t.inference.loading import describe, read
from t2t.inference.predictor import Predictor
from t2t.model.weights import parameter_count
from t2t.runs import run_corpora
from t2t.runs.checkpoints import Checkpoints
from t2t.runs.model_folder import ModelMetadata
from t2t.runs.run_folder import Run, versions
from t2t.runtime.console import muted, notice
from t2t.tasks.registry import spec_of
from t2t.training import compiling, finishing, hooks, host_checks, loop, training_data
from t2t.training.hooks import Callback
from t2t.training.input_pipeline import make_data_loader, token_multiple
from t2t.training.resume import Fork, check_folder, restore_or_init
from t2t.training.step import FrozenParams
from t2t.training.trainer import Trainer
from t2t.training.training_data import TrainingData
from t2t.training.validation import Validation
from t2t.training.variants import fine_tuning, given_vocabulary, plugins

_STEPS_FOR_ALL_SHAPES = 100  # A shorter run compiles only the shapes that it meets.


def train(
    config: Config,
    run: Run,
    fork: Fork | None = None,
    plugin: PluginLike | None = None,
    callbacks: Sequence[Callback] = (),
) -> Predictor:
    """Train a model or resume its run, as `t2t.train` describes."""
    with multihost.initialize():
        host_checks.check_same_config(config)
        mesh = devices.init_mesh(config.train.devices)
        devices.require_accelerator()
        config, loaded = completed(config, run, fork.parent if fork else None, plugin)
        with loaded.blamed() if loaded else contextlib.nullcontext():
            return _train(config, run, fork, loaded, callbacks, mesh)


def completed(
    config: Config, run: Run | None, parent: Run | None, plugin: PluginLike | None
) -> tuple[Config, Plugin | None]:
    """The config with what it takes from a starting model, an earlier run or the plug-in."""
    config = fine_tuning.inherit_model_config(config, run, parent)
    earlier = run if run and run.has_begun else parent
    if earlier and earlier.exists:
        config = run_corpora.as_begun(config, earlier)
    config = given_vocabulary.with_its_size(config, earlier)
    if loaded := plugins.load_plugin(plugin, config, run, parent):
        config = plugins.checked(config, loaded)
        config = config.model_copy(update={"plugin": loaded.record.settings})
    return config, loaded


def _train(
    config: Config,
    run: Run,
    fork: Fork | None,
    plugin: Plugin | None,
    callbacks: Sequence[Callback],
    mesh: Mesh,
) -> Predictor:
    micro_batch_tokens = compiling.micro_batch_tokens(config, mesh)
    if multihost.is_leader():
        check_folder(config, run)
        if fork:
            fork.check_settings(config, run)
    host_checks.check_shared_folder(run)
    inputs = training_data.prepare_training_data(config, run, fork, plugin)
    teacher_spec = inputs.teacher.model_spec if inputs.teacher else None
    model_spec = replace(spec_of(config, inputs.tokenizer), plugin=plugin)
    kernels = multihost.broadcast(lambda: _earlier_kernels(config, run, mesh))
    trainer = Trainer(config, model_spec, mesh, teacher_spec, kernels)
    with trainer, contextlib.ExitStack() as training:
        data, batches = _encode(run, inputs, trainer, micro_batch_tokens)
        training.enter_context(muted(not multihost.is_leader()))
        if multihost.is_leader():
            training.enter_context(run.locked())
            run.check_settings(config)  # Another process may have used the folder in the meantime.
            run.refuse_corpora(run_corpora.changed(run, config.data, inputs.corpus, inputs.digests))
        _learn(run, fork, inputs, data, trainer, batches, callbacks)
        model, local_mesh = None, devices.mesh_of(mesh.local_devices)
        if multihost.is_leader():
            valid = inputs.validation_sets(config)
            model = finishing.finish(config, run, plugin, valid, local_mesh)
        multihost.barrier()
    model = model or read(run.folder, plugin=plugin)
    return Predictor(*model, local_mesh, "auto")


def _hardware_facts(config: Config, mesh: Mesh) -> dict[str, object]:
    """How `run.json` describes the devices of a start, and the precision that they compute in."""
    dtype = devices.compute_dtype(config.train.precision, mesh.devices.flat[0])
    return {"devices": devices.describe(mesh), "precision": np.dtype(dtype).name}


def _earlier_kernels(config: Config, run: Run, mesh: Mesh) -> dict[str, str]:
    """The attention kernel that the run has used at each width, with this hardware and software."""
    here = _hardware_facts(config, mesh) | {"versions": versions()}
    alike = [start for start in run.starts() if all(start.get(key) == here[key] for key in here)]
    return {k: v for start in alike for k, v in start.get("attention_kernels", {}).items()}


def _encode(
    run: Run, inputs: TrainingData, trainer: Trainer, micro_batch_tokens: int
) -> tuple[Prepared, DataLoader]:
    """Encode the corpus and make its data loader.

    If a sample of the corpus gives the batch shapes, the train step compiles in the meantime.
    """
    config, mesh, train = trainer.config, trainer.mesh, trainer.config.train
    buckets = []
    if train.batching == "buckets":
        sample = sample_lengths(config.data, inputs.text, inputs.tokenizer)
        buckets = buckets_for_sample(*sample, train.batch_tokens, config.data.max_length)
    done = multihost.broadcast(lambda: max(Checkpoints(run.checkpoints).steps(), default=0))
    if buckets and train.steps - done >= _STEPS_FOR_ALL_SHAPES:
        layouts = [
            layout_of(shape, mesh.size, micro_batch_tokens, token_multiple(mesh))
            for shape in buckets
        ]
        compiling.start_compiling(trainer, layouts)
    data = prepare(config.data, inputs.text, inputs.tokenizer)
    host_checks.check_same_store(data)
    sides = data.source, data.target
    return data, make_data_loader(
        *sides, train, mesh, micro_batch_tokens, config.data.sides_are_alike, buckets
    )


def _learn(
    run: Run,
    fork: Fork | None,
    inputs: TrainingData,
    data: Prepared,
    trainer: Trainer,
    batches: DataLoader,
    callbacks: Sequence[Callback],
) -> None:
    config, mesh, plugin = trainer.config, trainer.mesh, trainer.model_spec.plugin
    tokenizer, teacher = inputs.tokenizer, inputs.teacher
    metadata, valid = ModelMetadata.of(config, tokenizer, plugin), inputs.validation_sets(config)
    micro_batch_tokens, epoch = batches.micro_batch_tokens, batches.plan.updates_per_epoch
    validate = Validation(trainer, metadata, valid, micro_batch_tokens, epoch) if valid else None

    def begin(start: int) -> None:
        their_name = config.distill.teacher and str(
            fine_tuning.absolute_path(config.distill.teacher)
        )
        distill = config.distill.model_copy(update={"teacher": their_name})
        stored = config.model_copy(
            update={"data": corpora.absolute(config.data), "distill": distill}
        )
        facts = _hardware_facts(config, mesh)
        facts["train_bytes"] = run_corpora.train_bytes(inputs.corpus)
        facts["updates_per_epoch"] = epoch
        facts |= fork.facts() if fork else {}
        if config.train.init and not start and (origin := describe(config.train.init).origin):
            facts["init"] = origin
        pair_hashes = run_corpora.store(run, config.data, inputs.corpus, inputs.history)
        run.begin(stored, tokenizer, inputs.digests, pair_hashes, plugin, step=start, **facts)

    start, state = restore_or_init(run, fork, trainer, data, begin)
    trainer.frozen = trainer.place_frozen(
        FrozenParams(run.frozen_weights(), teacher.weights if teacher else {})
    )
    scored = multihost.broadcast(
        lambda: list(finishing.scores_until(config, run, plugin, start).items())
    )
    scores = dict(scored)
    if hooks.should_stop(scores, config.train):
        return
    steps = range(start, config.train.steps)
    # A CPU has no cores to spare for a warm-up. With sharding or several hosts it would run
    # collectives, and those may time out or deadlock while the compiler tunes on the same GPUs.
    can_overlap = not (devices.is_cpu(mesh) or mesh.is_multi_process or config.train.shard)

    def warm_up_validation() -> None:
        # The step's compilations are autotuning on the same GPU, and may leave it no memory.
        # Whatever fails here is tried again when validation runs alone.
        with contextlib.suppress(jax.errors.JaxRuntimeError, ValueError):
            if validate and steps and can_overlap:
                validate.warm_up(state.parameters)

    remedy = f"Set train.micro_batch_tokens below {batches.most_tokens}. The batch size stays."
    with devices.explaining_memory(remedy):
        batches = compiling.compile_within_memory(
            trainer, batches, steps, while_compiling=warm_up_validation
        )
        if steps and multihost.is_leader():
            run.add_to_start(attention_kernels=trainer.attention_kernels())
        _announce(run, steps, trainer, batches)
        state = trainer.place(state)
        loop.train(run, trainer, start, state, batches, validate, scores, callbacks)


def _announce(run: Run, steps: range, trainer: Trainer, batches: DataLoader) -> None:
    plan, model_spec, start = batches.plan, trainer.model_spec, steps.start
    if not steps:
        notice(f"{run.folder} has made all its {start:,} steps. Raise train.steps to go on.")
        return
    layouts = list(map(batches.layout, plan.shapes))
    micro_batches = max(layout.micro_batches for layout in layouts)
    fused = sum(layout.source_width in trainer.fused_widths for layout in layouts)
    count, trained = (
        parameter_count(model_spec),
        sum(like.size for like in trainer.shapes.parameters.values()),
    )
    share = f", of which {trained:,} train ({trained / count:.2%})" if trained < count else ""
    notice(
        f"Model: {count:,} parameters{share}, in {model_spec.dtype.__name__} on "
        f"{devices.describe(trainer.mesh)}. Fused attention for {fused} of "
        f"{len(plan.shapes)} batch shapes.\n"
        f"Updates: {plan.updates_per_epoch:,} an epoch, of {plan.tokens_per_update:,.0f} tokens a "
        f"side, {batches.fill:.0%} full, in up to {micro_batches} micro-batches a device.\n"
        + (f"Resuming {run.folder} after step {start:,}." if start else f"Starting {run.folder}.")
    )

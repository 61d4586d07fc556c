"""Loading a model or an ensemble by name: a run folder, a model folder or a Hugging Face name."""

import copy
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import get_args

from t2t.backends import devices
from t2t.config import Precision
from t2t.config.plugin import PluginLike, hash_of, named_plugins, plugin_for
from t2t.errors import UserError
from t2t.inference import trained_model
from t2t.inference.predictor import Predictor
from t2t.inference.trained_model import TrainedModel
from t2t.interop import importing
from t2t.interop.importing import resolve
from t2t.model.weights import merge_weights
from t2t.parameters import Parameters
from t2t.runs.model_folder import CONFIG_FILE, ModelMetadata
from t2t.runs.run_folder import Run, not_a_model
from t2t.runtime.cloud import local_copy
from t2t.runtime.files import MANIFEST, is_cloud, is_path, locate

Model = str | os.PathLike[str]
Plugins = PluginLike | Sequence[PluginLike] | None


def load(
    model: Model,
    *others: Model,
    checkpoint: int | None = None,
    source_lang: str | None = None,
    target_lang: str | None = None,
    base: Model | None = None,
    precision: Precision = "auto",
    prompt: str | None = None,
    plugin: Plugins = None,
) -> Predictor:
    """Load a model onto this host's devices.

    Args:
        model: A run folder, a model folder, or a Hugging Face name.
        *others: Further models with the same vocabulary, which make an ensemble.
        checkpoint: The step of one of a run's checkpoints, in place of its finished model.
        source_lang: The language to read, for a model that has several.
        target_lang: The language to write, for a model that has several.
        base: An adapter's base model, if that has moved since the adapter was trained.
        precision: "bf16", "fp32", or "auto", which is bf16 on accelerators that have it.
        prompt: Text that replaces an imported T5's task prefix. An empty one means none.
        plugin: The plug-in that the model was trained with. An ensemble may need a list of them.

    Returns:
        The model, with methods such as `translate`, `candidates` and `score`.

    Example:
        >>> t2t.load("runs/demo").translate(["The dog sees the cat."])
    """
    check_precision(precision)
    mesh, asked = devices.local_mesh(), (checkpoint, source_lang, target_lang, base, prompt)
    members = zip((model, *others), plugin_of_each((model, *others), plugin), strict=True)
    loaded = [
        Predictor(*read(name, *asked, file), mesh, precision, may_consume=True)
        for name, file in members
    ]
    return _join_ensemble(loaded, (model, *others)) if others else loaded[0]


def check_precision(precision: str) -> None:
    if precision not in get_args(Precision):
        raise UserError(f"precision is {precision!r}. Give {', '.join(get_args(Precision))}.")


def plugin_of_each(models: Sequence[Model], plugins: Plugins) -> list[PluginLike | None]:
    """Return for each model the one of `plugins` that it was trained with, matched by its hash."""
    named = named_plugins(plugins)
    by_hash = {hash_of(plugin): plugin for plugin in named}
    records = [describe(model).plugin_record if named else None for model in models]
    needed = {record.sha256 for record in records if record}
    spare = [plugin for digest, plugin in by_hash.items() if digest not in needed]
    # A plug-in that was edited after training matches no model's hash. Give its model a plug-in
    # that no other model needs, so that the error about the mismatch can name the file.
    chosen = [
        by_hash.get(record.sha256, spare[0] if spare else None) if record else None
        for record in records
    ]
    for plugin in spare:
        if plugin not in chosen:
            plugin_for(None, plugin, models[0])
    return chosen


def read(
    model: Model | Predictor,
    checkpoint: int | None = None,
    source_lang: str | None = None,
    target_lang: str | None = None,
    base: Model | None = None,
    prompt: str | None = None,
    plugin: PluginLike | None = None,
) -> TrainedModel:
    """Read a model into host memory. The arguments are those of `load`."""
    if isinstance(model, Predictor):
        if checkpoint is not None or base:
            raise UserError("checkpoint= and base= are for a folder, and this model is loaded.")
        trained = model.in_host_memory()
    elif (run := Run(folder := _find_folder(model))).exists:
        if base:
            raise UserError(f"{model} is a run, and needs no --base. Its adapter is {model}/model.")
        trained = trained_model.load_run(run, checkpoint, plugin)
    elif checkpoint is not None:
        raise UserError(f"{model} is a model folder. Only a run folder has checkpoints.")
    else:
        with local_copy(folder) as local:
            metadata = ModelMetadata.read(local).with_plugin(plugin, model)
            trained = trained_model.load_model_folder(local, *_load_base(metadata, model, base))
    task = trained.metadata.task.with_prompt(prompt, model)
    task = task.with_languages(source_lang, target_lang, model)
    return trained._replace(metadata=replace(trained.metadata, task=task))


def describe(model: Model) -> ModelMetadata:
    """Read a model's metadata (shape, vocabulary and languages) without reading its weights."""
    if not (run := Run(folder := _find_folder(model))).exists:
        return ModelMetadata.read(folder)
    if not run.has_model and not any(run.checkpoints.glob(f"*/{MANIFEST}")):
        raise UserError(f"{folder} has no checkpoint yet. Let it train, or resume it.")
    return run.metadata()


def load_plain(model: Model, plugin: PluginLike | None = None) -> tuple[ModelMetadata, Parameters]:
    """Read a model for further training: with fp32 matrices, and with any LoRA folded in."""
    metadata, weights = merge_weights(*read(model, plugin=plugin)[:2])
    if metadata.transforms:
        raise UserError(f"{model} has adapters, which cannot be folded in. Start from its base.")
    return metadata, weights


def absolute_path(model: str) -> Path:
    """Return a local model's absolute path. A gs:// address or Hugging Face name stays as it is."""
    path = locate(model)
    return path if is_cloud(path) or importing.hub_name(path) else path.resolve()


def names_a_model(name: str) -> bool:
    """Whether `name` is a folder or a Hugging Face name, and so not a file such as a vocabulary."""
    return locate(name).is_dir() or bool(importing.hub_name(name))


def _find_folder(model: Model) -> Path:
    if not is_path(model):
        raise UserError(
            f"A model is a path or a Hugging Face name, and not {type(model).__name__}."
        )
    if not Run(folder := resolve(model)).exists and not (folder / CONFIG_FILE).is_file():
        raise not_a_model(folder)
    return folder


def _load_base(
    metadata: ModelMetadata, model: Model, other_base: Model | None
) -> tuple[ModelMetadata, Parameters]:
    """Load an adapter's base model, and return the updated metadata and the base's weights.

    `other_base` overrides the recorded base. A model that is not an adapter gets no weights.
    """
    if not metadata.base:
        if other_base:
            raise UserError(f"{model} is a whole model and no adapter, so it takes no --base.")
        return metadata, {}
    base = metadata.base.model_copy(update={"name": str(other_base or metadata.base.name)})
    if not importing.hub_name(base.name) and locate(base.name).resolve() == locate(model).resolve():
        raise UserError(f"{model} cannot be its own base. Give the right one with --base.")
    try:
        return replace(metadata, base=base), load_plain(base.name, metadata.plugin)[1]
    except UserError as error:
        raise UserError(
            f"{model} is an adapter, and its base does not load. {error}\n"
            "If it has moved, give it with --base, or in Python base=."
        ) from error


def _join_ensemble(members: Sequence[Predictor], names: Sequence[object]) -> Predictor:
    """Join models into an ensemble with the first one's settings and the directions they share."""
    first, *others = members
    task = first.metadata.task
    for name, member in zip(names[1:], others, strict=True):
        if member.tokenizer.sha256 != task.tokenizer.sha256:
            raise UserError(
                f"{names[0]} and {name} have different vocabularies, so cannot be an ensemble."
            )
        member.metadata.task.with_languages(task.source_lang, task.target_lang, name)

    task = replace(task, max_length=min(member.metadata.task.max_length for member in members))
    if task.directions:
        shared = [pair for pair in task.directions if all(pair in m.directions for m in others)]
        if not shared:
            raise UserError("The models of an ensemble must have a direction in common.")
        task = replace(task, directions=tuple(shared)).with_languages(
            task.source_lang or None, task.target_lang or None, "The ensemble"
        )

    # Set every model to the ensemble's languages, as its start token may depend on the target.
    engines = [first.engine]
    engines += [each.with_languages(task.source_lang, task.target_lang).engine for each in others]
    ensemble = copy.copy(first)
    ensemble.metadata = replace(first.metadata, task=task)
    ensemble.engine = replace(
        first.engine,
        model_specs=tuple(spec for engine in engines for spec in engine.model_specs),
        weights=[weights for engine in engines for weights in engine.weights],
    )
    return ensemble

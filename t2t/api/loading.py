"""From a run folder, a model folder or a Hugging Face name to a predictor."""

import os
from dataclasses import replace

from jax.sharding import Mesh

from t2t import devices
from t2t.api import folders
from t2t.cloud import local_copy
from t2t.compress.merging import merged
from t2t.description import CONFIG_FILE, Description
from t2t.errors import UserError
from t2t.files import locate
from t2t.interop import hub
from t2t.interop.importing import resolve
from t2t.parameters import Parameters
from t2t.predictor import Predictor
from t2t.runs import Run, not_a_model

Model = str | os.PathLike[str]


def load(
    model: Model,
    *others: Model,
    checkpoint: int | None = None,
    source_lang: str | None = None,
    target_lang: str | None = None,
    base: Model | None = None,
) -> Predictor:
    """A run folder, a model folder or a Hugging Face name; or one `checkpoint` of a run.

    Several make an ensemble. `target_lang` chooses, for a model that has several. `base` is an
    adapter's base, if that is no longer where the adapter's folder says.
    """
    mesh = devices.own_mesh()
    first, *rest = (
        load_on(mesh, name, checkpoint, source_lang, target_lang, base) for name in (model, *others)
    )
    task = first.description.task
    for name, member in zip(others, rest, strict=True):
        if member.description.task.tokenizer.sha256 != task.tokenizer.sha256:
            raise UserError(
                f"{model} and {name} have different vocabularies, so cannot be an ensemble."
            )
        member.description.task.between(task.source_lang, task.target_lang, name)
    return first.with_others(rest) if rest else first


def load_on(
    mesh: Mesh,
    model: Model,
    checkpoint: int | None,
    source_lang: str | None = None,
    target_lang: str | None = None,
    base: Model | None = None,
) -> Predictor:
    folder = resolve(model)
    if base and Run(folder).exists:
        raise UserError(f"{model} is a run, and needs no --base. Its adapter is {model}/model.")
    if (run := Run(folder)).exists:
        from t2t.api.checkpoints import of_run  # Orbax is slow to import.

        predictor = of_run(mesh, run, checkpoint)
    elif not (folder / CONFIG_FILE).is_file():
        raise not_a_model(folder)
    elif checkpoint is not None:
        raise UserError(f"{model} is a model folder. Only a run folder has checkpoints.")
    else:
        with local_copy(folder) as local:
            description, weights = _with_base(Description.read(local), model, base)
            predictor = folders.read(local, description, weights, mesh, "auto")
    task = predictor.description.task.between(source_lang, target_lang, model)
    predictor.description = replace(predictor.description, task=task)
    return predictor


def load_plain(model: Model) -> tuple[Description, Parameters]:
    """What further training can start from: fp32 matrices, and no added layers."""
    predictor = load(model)
    description, weights = merged(predictor.description, predictor.weights())
    if description.transforms:
        raise UserError(f"{model} has adapters, which cannot be folded in. Start from its base.")
    return description, weights


def _with_base(
    description: Description, model: Model, given: Model | None
) -> tuple[Description, Parameters]:
    if not description.base:
        if given:
            raise UserError(f"{model} is a whole model and no adapter, so it takes no --base.")
        return description, {}
    base = description.base.model_copy(update={"name": str(given or description.base.name)})
    if not hub.name_of(base.name) and locate(base.name).resolve() == locate(model).resolve():
        raise UserError(f"{model} cannot be its own base. Give the right one with --base.")
    try:
        return replace(description, base=base), load_plain(base.name)[1]
    except UserError as error:
        raise UserError(
            f"{model} is an adapter, and its base does not load. {error}\n"
            "If it has moved, give it with --base, or in Python base=."
        ) from error

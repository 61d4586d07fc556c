"""From a run folder, a model folder or a Hugging Face name to a predictor."""

import os
from dataclasses import replace
from pathlib import Path

from jax.sharding import Mesh

from t2t import devices
from t2t.cloud import local_copy
from t2t.description import CONFIG_FILE, Description
from t2t.errors import UserError
from t2t.interop.importing import resolve
from t2t.predictor import Predictor
from t2t.runs import Run

Model = str | os.PathLike[str]


def load(
    model: Model,
    *others: Model,
    checkpoint: int | None = None,
    source_lang: str | None = None,
    target_lang: str | None = None,
) -> Predictor:
    """A run folder, a model folder or a Hugging Face name; or one `checkpoint` of a run.

    Several make an ensemble. `target_lang` chooses, for a model that has several.
    """
    mesh = devices.own_mesh()
    first, *rest = (
        load_on(mesh, name, checkpoint, source_lang, target_lang) for name in (model, *others)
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
) -> Predictor:
    folder = resolve(model)
    if (run := Run(folder)).exists:
        from t2t.api.checkpoints import of_run  # Orbax is slow to import.

        predictor = of_run(mesh, run, checkpoint)
    elif not (folder / CONFIG_FILE).is_file():
        raise _not_a_model(folder)
    elif checkpoint is not None:
        raise UserError(f"{model} is a model folder. Only a run folder has checkpoints.")
    else:
        with local_copy(folder) as local:
            predictor = Predictor.read(local, Description.read(local), mesh, "auto")
    task = predictor.description.task.between(source_lang, target_lang, model)
    predictor.description = replace(predictor.description, task=task)
    return predictor


def _not_a_model(folder: Path) -> UserError:
    runs = [str(path) for path in sorted(folder.parent.glob("*")) if Run(path).exists]
    problem = "is neither a run folder nor a model folder" if folder.exists() else "does not exist"
    return UserError(f"{folder} {problem}." + (f"\nRuns there: {', '.join(runs)}." if runs else ""))

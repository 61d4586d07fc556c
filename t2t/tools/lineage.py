"""Which published models a model comes from, by fine-tuning or by learning their translations."""

import contextlib
from collections.abc import Iterator
from typing import Any

from t2t.errors import UserError
from t2t.inference.loading import absolute_path, describe
from t2t.runs.run_folder import Run
from t2t.runtime.console import warn
from t2t.runtime.files import locate, read_json

ORIGIN_FILE = "origin.json"
"""The record of a student of plain text, in the folder of its corpus and in its run's `corpora/`.

It has the `teacher`, that model's `published` ancestors, and under `not_real` the splits whose
references no person wrote.
"""
TAUGHT = "learned from translations by"
_MOST_GENERATIONS = 10


def origin_of(run: Run) -> dict[str, Any]:
    """Return the content of a run's `ORIGIN_FILE`, or {} if it is no student of plain text."""
    train = run.config().data.train
    folders = [run.corpora, *([locate(train).parent] if isinstance(train, str) else [])]
    for file in (folder / ORIGIN_FILE for folder in folders):
        with contextlib.suppress(UserError, OSError):
            if isinstance(origin := read_json(file), dict) and "published" in origin:
                return origin
    return {}


def published_ancestors(
    origin: str | None, run: Run | None, relation: str = "is", generation: int = 0
) -> Iterator[tuple[str, str]]:
    """Yield (relation, owner/name@commit) for each Hub model that a model is or comes from.

    `origin` is the model's own, if it was imported, and `run` is the run that trained it. The name
    is empty for an ancestor that cannot be traced, and so may have been published.
    """
    if origin:
        yield relation, origin
    elif not run and generation:  # A model folder does not record how it was trained.
        yield relation, ""
    if not run or generation == _MOST_GENERATIONS:
        return
    config, started = run.config(), "was fine-tuned from" if relation == "is" else relation
    recorded = [(started, start.init) for start in run.record().starts if start.init]
    yield from recorded
    yield from ((TAUGHT, name) for name in origin_of(run).get("published", ()))
    translator = config.data.back_translator
    if translator and absolute_path(translator) == absolute_path(str(run.baseline.folder)):
        translator = None  # The baseline started from the same model as the run.
    is_start_recorded = bool(recorded or origin_of(run))
    init = None if is_start_recorded else config.train.init
    for role, name in (TAUGHT, config.distill.teacher), (TAUGHT, translator), (started, init):
        if name:
            try:
                own = describe(name).origin
            except UserError:
                warn(f"{run.folder} comes from {name}, which is gone. Check its licence yourself.")
                yield role, ""
            else:
                yield from published_ancestors(own, Run.holding(name), role, generation + 1)

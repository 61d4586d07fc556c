"""Joining loaded models into an ensemble."""

import copy
from collections.abc import Sequence
from dataclasses import replace

from t2t.errors import UserError
from t2t.inference.predictor import Predictor


def joined(members: Sequence[Predictor], names: Sequence[object]) -> Predictor:
    """An ensemble with the first member's settings, and the directions that all of them have."""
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

    # A member's start token may depend on the target language.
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

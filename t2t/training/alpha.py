"""`train.choose_alpha`: choosing the length penalty that suits a finished model."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from t2t.config import ScoredSet
from t2t.data.text import Pair
from t2t.evaluation.scoring import score_text, validation_scores
from t2t.inference.predictor import Predictor
from t2t.runtime.console import notice

# Above 1.4, the penalty rewards repeating a phrase up to the limit. See docs/recipes.md.
_ALPHAS = 0.0, 0.6, 1.0, 1.2, 1.4


def choose_alpha(model: Predictor, sets: Sequence[tuple[ScoredSet, Sequence[Pair]]]) -> float:
    """The alpha with the best score on the first validation set, as a mean over its directions.

    A higher alpha gives longer outputs. So if the model's own gives outputs that are too long,
    lower ones are tried until the outputs are too short, and the other way round. The alpha that
    was tried first wins a tie.
    """
    directions = [(scored, pairs) for scored, pairs in sets if scored.name == sets[0][0].name]
    task, own = model.metadata.task, model.metadata.decode.alpha
    metric = task.metric.lower()
    scores = {own: _scores(model, directions, own)}
    ratio = scores[own].get("length_ratio")
    for alpha in sorted(set(_ALPHAS) - {own}, key=lambda alpha: abs(alpha - own)):
        if ratio is None or (alpha < own) == (ratio > 1):
            scores[alpha] = _scores(model, directions, alpha)
            if ratio is not None and (scores[alpha]["length_ratio"] > 1) != (ratio > 1):
                break
    chosen = (min if task.lower_is_better else max)(scores, key=lambda alpha: scores[alpha][metric])
    lines = sum(len(pairs) for _, pairs in directions)
    table = (
        f"  alpha {alpha}: {score_text(task.metric, each[metric], each.get('length_ratio'))}"
        for alpha, each in sorted(scores.items())
    )
    notice("\n".join([f"Chose decode.alpha={chosen} on {lines:,} validation lines:", *table]))
    return chosen


def _scores(
    model: Predictor, directions: Sequence[tuple[ScoredSet, Sequence[Pair]]], alpha: float
) -> dict[str, float]:
    decode, by_direction = model.metadata.decode.model_copy(update={"alpha": alpha}), []
    for scored, pairs in directions:
        turned = model.with_languages(*scored.languages)
        turned.metadata = replace(turned.metadata, decode=decode)
        sources, references = zip(*pairs, strict=True)
        outputs = turned.predict(sources, split=False, raw=True)
        task = turned.metadata.task
        by_direction.append(validation_scores(task, outputs, references, decode.tokenize))
    return {name: fmean(each[name] for each in by_direction) for name in by_direction[0]}

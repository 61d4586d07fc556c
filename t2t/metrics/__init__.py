"""Scores of translations. BLEU comes in kinds that differ by a point, so each has its own name."""

from t2t.metrics.scores import Scores, score

__all__ = ["Scores", "score"]

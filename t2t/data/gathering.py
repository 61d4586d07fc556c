"""The text of any config, with one direction or several."""

from t2t.config import DataConfig, ScoredSet, held_out
from t2t.data import corpora
from t2t.data.cleaning import History
from t2t.data.multilingual import read_directions
from t2t.data.splits import Splits, read_splits
from t2t.data.text import Pair
from t2t.errors import UserError


def gather(data: DataConfig, history: History | None = None) -> Splits:
    """Find or fetch every corpus, and clean the training pairs."""
    return (read_directions if data.directions else read_splits)(data, history or History())


def gather_for_training(data: DataConfig, history: History | None = None) -> Splits:
    text = gather(data, history)
    if not text.kept:
        raise UserError("Cleaning leaves no training pair.\n`t2t data stats` shows why.")
    return text


def scored_pairs(data: DataConfig, scored: ScoredSet) -> tuple[list[Pair], str]:
    """A validation or test set's pairs and digest, without the training corpus if possible."""
    if held_out(scored.corpus) is not None or data.directions:
        text = gather(data)
        if scored.key not in text.scored:
            raise UserError(f"data.{scored.split} has no pairs for {scored.label}.")
        return text.scored[scored.key], text.digests[scored.key]
    parts = corpora.locate(scored.corpus, corpora.request_for(data, scored.split))
    return corpora.read(parts), corpora.digest(parts)

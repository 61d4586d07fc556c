"""What the commands and `import t2t` do, from names and configs down."""

from t2t.api.choosing import choose
from t2t.api.loading import average, load
from t2t.api.testing import evaluate, score_at_start
from t2t.api.training import train

__all__ = ["average", "choose", "evaluate", "load", "score_at_start", "train"]

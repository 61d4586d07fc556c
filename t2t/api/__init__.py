"""What the commands and `import t2t` do, from names and configs down."""

from t2t.api.loading import average, load
from t2t.api.testing import evaluate
from t2t.api.training import train

__all__ = ["average", "evaluate", "load", "train"]

"""The paper's section 3, as Flax NNX modules. Start reading at `transformer.py`."""

from t2t.data.sides import Side
from t2t.model.transformer import Transformer

__all__ = ["Side", "Transformer"]

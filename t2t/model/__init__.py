"""The paper's section 3, as Flax NNX modules. Start reading at `transformer.py`.

`attention.py`, `layers.py` and `embeddings.py` have the rest of the paper. `weights.py` builds the
model from stored weights, and `parts.py` chooses among the later layers in `variants/`.
"""

from t2t.config import ModelConfig
from t2t.data.sides import Batch, Side
from t2t.model.attention import MultiHeadAttention, scaled_dot_product_attention
from t2t.model.embeddings import sinusoids
from t2t.model.layers import FeedForward, LayerNorm, Linear
from t2t.model.transformer import DecoderLayer, EncoderLayer, Transformer

__all__ = [
    "Batch",
    "DecoderLayer",
    "EncoderLayer",
    "FeedForward",
    "LayerNorm",
    "Linear",
    "ModelConfig",
    "MultiHeadAttention",
    "Side",
    "Transformer",
    "scaled_dot_product_attention",
    "sinusoids",
]

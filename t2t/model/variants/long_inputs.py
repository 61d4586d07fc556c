"""Which self-attention `model.attention` stands for."""

from t2t.config import ModelConfig
from t2t.model.attention import Attention
from t2t.model.variants.linear_attention import linear_attention
from t2t.model.variants.windowed import Window


def self_attention(config: ModelConfig, full: Attention, grid: tuple[int, ...] = ()) -> Attention:
    if config.attention == "full":
        return full
    if config.attention == "linear":
        return linear_attention
    return Window(config.window, config.first_tokens, grid)

"""Choosing full, local or linear self-attention, by `model.attention`."""

from t2t.config import ModelConfig
from t2t.model.attention import AttentionFactory
from t2t.model.variants.linear_attention import linear_attention
from t2t.model.variants.local_attention import Window


def self_attention(
    config: ModelConfig, full: AttentionFactory, grid: tuple[int, ...] = ()
) -> AttentionFactory:
    if config.attention == "full":
        return full
    if config.attention == "linear":
        return linear_attention
    return Window(config.window, config.num_global_tokens, grid)

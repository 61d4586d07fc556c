"""What training costs, in closed form: operations and memory."""

import numpy as np

from t2t.config import Config, ModelConfig

LOSS_CHUNK = 2048  # The most tokens whose logits exist at one time.


def _head_widths(model: ModelConfig) -> int:
    """Of all heads' keys and values together."""
    return model.heads * sum(model.head_widths)


def flops_per_token(
    model: ModelConfig, vocab_size: int, source: np.ndarray, target: np.ndarray
) -> float:
    """Operations for each target token of pairs with these lengths, forward and backward.

    Only the model's matrix products on real tokens count: not padding, and nothing done twice.
    """
    source, target = source.astype(float), target.astype(float)
    heads = _head_widths(model)
    half_attention = model.d_model * heads
    feed_forward = (2 + model.gated) * model.d_model * model.d_ff
    encoder = source * (2 * half_attention + feed_forward + source * heads)
    decoder = source * half_attention + target * (3 * half_attention + feed_forward)
    decoder += target * (target + source) * heads
    output = target * model.d_model * vocab_size
    products = model.encoder_layers * encoder + model.decoder_layers * decoder + output
    return 6 * products.sum() / target.sum()


def training_bytes(config: Config, parameters: int, devices: int, size: int, tokens: int) -> int:
    """A generous estimate of one device's peak, with `tokens` a side in numbers of `size` bytes."""
    model, train = config.model, config.train
    tokens *= 2 if train.r_drop else 1
    # Parameters, Adam's two moments and the summed gradient; then one gradient and working copy.
    state = 16 * parameters // (devices if train.shard else 1) + (4 + size) * parameters

    residual = (9 + size) * model.d_model
    scores = (4 + size) * model.heads * config.data.max_length
    attention = residual + 2 * size * _head_widths(model) + scores
    encoder = attention + residual + (1 + size + 2 * size * model.gated) * model.d_ff
    decoder = encoder + attention
    if train.rematerialise:
        inputs = 4 * model.d_model * (model.encoder_layers + model.decoder_layers)
        layers = inputs + model.decoder_layers * size * _head_widths(model) + 2 * decoder
    else:
        layers = model.encoder_layers * encoder + (model.decoder_layers + 1) * decoder
    logits = (8 + size) * config.data.vocab_size * min(tokens, LOSS_CHUNK)
    return state + layers * tokens + logits

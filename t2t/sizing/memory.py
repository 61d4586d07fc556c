"""Estimating the memory that one device needs, in training and in decoding."""

import bisect
from typing import NamedTuple

from t2t.config import Config
from t2t.sizing.flops import keys_met
from t2t.sizing.parameters import Design

LOSS_CHUNK = {4: 2048, 2: 8192}  # By bytes a number: the most tokens whose logits exist at once.
BYTES = {"fp32": 4, "bf16": 2, "int8": 1}
_USABLE = 0.75  # The rest is for the estimate's error, fragmentation and libraries' workspaces.
_SIZES = range(256, 2**20, 256)


class Training(NamedTuple):
    weights: int
    gradients: int
    optimizer: int
    activations: int


class Decoding(NamedTuple):
    weights: int
    cache: int


def training(
    design: Design, config: Config, devices: int, size: int, tokens: int, width: int
) -> Training:
    """Bytes for a micro-batch of `tokens` a side, in rows of `width`, with
    activations of `size` bytes.
    """
    model, train = design.model, config.train
    shares, trained = devices if train.shard else 1, design.trainable
    tokens *= 2 if train.r_drop else 1
    targets = tokens // 8 if design.classes else tokens

    d_k, d_v = model.head_widths
    heads = model.heads * (d_k + d_v)
    residual = (1 + 2 * size) * model.d_model  # Dropout's mask, and the norm's input and output.
    score = (4 if size == 4 else 4 + size) * model.heads  # Softmax is always in fp32.
    attention = residual + 2 * size * heads + score * keys_met(model, width)
    across = residual + 2 * size * heads + score * width
    feed_forward = residual + size * (1 + 2 * model.gated) * model.d_ff
    encoder = tokens * (attention + feed_forward)
    decoder = targets * (attention + across + feed_forward) + (tokens - targets) * size * heads
    if design.adapt.method == "head":
        layers = encoder
    elif train.rematerialise:
        inputs = (
            size * model.d_model * (model.encoder_layers * tokens + model.decoder_layers * targets)
        )
        layers = inputs + model.decoder_layers * size * heads * tokens + 2 * decoder
    else:
        layers = model.encoder_layers * encoder + model.decoder_layers * decoder
    logits = 2 * size * (design.classes or design.vocabulary) * min(targets, LOSS_CHUNK[size])
    media = 4 * tokens * design.features
    working_copy = size * design.parameters if size < 4 or shares > 1 else 0
    weights = 4 * design.parameters // shares + working_copy
    return Training(weights, 4 * trained // shares, 8 * trained // shares, layers + logits + media)


def decoding(design: Design, size: int, source: int, target: int, beam: int) -> Decoding:
    """Bytes for decoding one sentence. With int8 weights, the KV cache is in fp32."""
    model = design.model
    if model.attention == "linear":
        target = model.head_widths[0] // 2  # Its sums take the room of so many steps.
    elif model.attention != "full":
        target = min(target, model.num_global_tokens + model.window + 1)
    slots = model.decoder_layers * (source + beam * target)
    cache = slots * model.num_kv_heads * sum(model.head_widths) * (4 if size == 1 else size)
    return Decoding(size * design.parameters, cache)


def micro_batch_tokens(
    design: Design, config: Config, devices: int, size: int, memory: float | None
) -> int:
    """The largest micro-batch, in tokens a side, that fits in `memory` bytes. None means a CPU."""
    if config.train.micro_batch_tokens:
        return config.train.micro_batch_tokens
    if memory is None:  # A core is fastest with what fits into its caches.
        return max(256, config.model.d_model) // (2 if config.train.r_drop else 1)

    def needs(tokens: int) -> int:
        return sum(training(design, config, devices, size, tokens, config.data.max_length))

    return _SIZES[max(0, bisect.bisect(_SIZES, _USABLE * memory, key=needs) - 1)]

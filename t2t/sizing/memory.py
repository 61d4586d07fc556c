"""Estimating the memory that one device needs, in training and in decoding."""

import bisect
from typing import NamedTuple

from t2t.config import Config
from t2t.config.spec import ModelSpec
from t2t.sizing.flops import keys_met
from t2t.sizing.parameters import count_parameters, count_trainable

LOSS_CHUNK = {4: 2048, 2: 8192}  # The most tokens whose logits exist at once, by the dtype's size.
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
    model_spec: ModelSpec, config: Config, devices: int, size: int, tokens: int, width: int
) -> Training:
    """The bytes that one device needs to train on a micro-batch.

    It has `tokens` tokens on each side, in rows of `width`, and an activation takes `size` bytes.
    """
    model, train = model_spec.config, config.train
    shares, trained = devices if train.shard else 1, count_trainable(model_spec)
    tokens *= 2 if train.r_drop else 1
    targets = tokens // 8 if model_spec.output_layer.head_size else tokens

    d_k, d_v = model.head_widths
    heads = model.heads * (d_k + d_v)
    residual = (1 + 2 * size) * model.d_model  # Dropout's mask, and the norm's input and output.
    score = (4 if size == 4 else 4 + size) * model.heads  # Softmax is always in fp32.
    attention = residual + 2 * size * heads + score * keys_met(model, width)
    across = residual + 2 * size * heads + score * width
    feed_forward = residual + size * (1 + 2 * model.gated) * model.d_ff
    encoder = tokens * (attention + feed_forward)
    decoder = targets * (attention + across + feed_forward) + (tokens - targets) * size * heads
    if model_spec.adapt.method == "head":
        layers = encoder
    elif train.rematerialise:
        inputs = (
            size * model.d_model * (model.encoder_layers * tokens + model.decoder_layers * targets)
        )
        layers = inputs + model.decoder_layers * size * heads * tokens + 2 * decoder
    else:
        layers = model.encoder_layers * encoder + model.decoder_layers * decoder
    logits = 2 * size * model_spec.logits * min(targets, LOSS_CHUNK[size])
    inputs_as_floats = 4 * tokens * model_spec.input_layer.features
    working_copy = size * count_parameters(model_spec) if size < 4 or shares > 1 else 0
    weights = 4 * count_parameters(model_spec) // shares + working_copy
    return Training(
        weights, 4 * trained // shares, 8 * trained // shares, layers + logits + inputs_as_floats
    )


def decoding(model_spec: ModelSpec, size: int, source: int, target: int, beam: int) -> Decoding:
    """Bytes for decoding one sentence. With int8 weights, the KV cache is in fp32."""
    model = model_spec.config
    if model.attention == "linear":
        # Its running sums take as much memory as so many steps would.
        target = model.head_widths[0] // 2
    elif model.attention != "full":
        target = min(target, model.num_global_tokens + model.window + 1)
    slots = model.decoder_layers * (source + beam * target)
    cache = slots * model.num_kv_heads * sum(model.head_widths) * (4 if size == 1 else size)
    return Decoding(size * count_parameters(model_spec), cache)


def micro_batch_tokens(
    model_spec: ModelSpec, config: Config, devices: int, size: int, memory: float | None
) -> int:
    """The largest micro-batch, in tokens a side, that fits in `memory` bytes. None means a CPU."""
    if config.train.micro_batch_tokens:
        return config.train.micro_batch_tokens
    if memory is None:  # A core is fastest with what fits into its caches.
        return max(256, config.model.d_model) // (2 if config.train.r_drop else 1)

    def needs(tokens: int) -> int:
        return sum(training(model_spec, config, devices, size, tokens, config.data.max_length))

    return _SIZES[max(0, bisect.bisect(_SIZES, _USABLE * memory, key=needs) - 1)]


def least_for_training(model_spec: ModelSpec, config: Config, devices: int) -> int:
    """The bytes of a device's parameters, gradients and Adam's state, before any activation."""
    whole = 4 * count_parameters(model_spec) + 12 * count_trainable(model_spec)
    return whole // devices if config.train.shard else whole


def search_bytes(model_spec: ModelSpec, beam: int, length: int) -> int:
    """At most the bytes of one sentence's search, besides the weights.

    Attention's scores grow with the square of the beam.
    """
    model = model_spec.config
    steps = length if model.attention == "full" else min(length, model.window)
    scores, logits = 2 * model.heads * beam * beam * steps, 4 * beam * model_spec.vocab_size
    return decoding(model_spec, 4, 0, length, beam).cache + 4 * (scores + logits)

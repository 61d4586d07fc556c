"""The FLOPs of training a model, and the memory that a device needs to train or to decode.

Only matrix products on real tokens count as FLOPs. Padding and recomputation do not.
"""

import bisect
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from t2t.config import Config, ModelConfig
from t2t.config.spec import ModelSpec
from t2t.sizing.parameters import (
    Matrices,
    added_matrices,
    count_parameters,
    count_tables,
    count_trainable,
    layer_matrices,
)

# The most tokens in one chunk of the chunked loss, keyed by the size of a logit in bytes.
LOSS_CHUNK = {4: 2048, 2: 8192}
BYTES = {"fp32": 4, "bf16": 2, "int8": 1}
_USABLE_SHARE = 0.75  # The other memory is left for estimation error, fragmentation and scratch.
_MICRO_BATCH_SIZES = range(256, 2**20, 256)


class MultiplyAdds(NamedTuple):
    """The multiply-adds of a forward pass, by the kind of product.

    `weights` is for the layers' matrices, `added` for adapters or LoRA, `attention` for attention's
    scores and weighted sums, and `output` for the output layer.
    """

    weights: Any
    added: Any
    attention: Any
    output: Any


def multiply_adds(model_spec: ModelSpec, source: Any, target: Any) -> MultiplyAdds:
    """Count the multiply-adds of a forward pass, given the `source` and `target` lengths."""
    model = model_spec.config

    def count(matrices: Matrices) -> Any:
        layer = sum(matrices)
        encoder = model.encoder_layers * layer + model.distinct_layers[1] * matrices.key_and_value
        decoder = model.decoder_layers * (layer + matrices.query_and_output)
        return source * encoder + target * decoder

    query_key_pairs = model.encoder_layers * source * _keys_per_query(model, source)
    query_key_pairs += model.decoder_layers * target * (_keys_per_query(model, target) + source)
    output = target * model.d_model * model_spec.logits
    weights = count(layer_matrices(model_spec))
    weights += source * model_spec.input_layer.features * model.d_model
    return MultiplyAdds(
        weights, count(added_matrices(model_spec)), query_key_pairs * query_key_cost(model), output
    )


def _keys_per_query(model: ModelConfig, length: Any) -> Any:
    """Estimate how many keys a query attends to in self-attention over `length` tokens."""
    if model.attention == "full":
        return length
    if model.attention == "linear":  # Each query reads a block of 64 keys and two running sums.
        most = 64 + 2 * model.head_widths[0]
    else:
        most = 3 * model.window + 2 * model.num_global_tokens
    return np.minimum(length, most) if np.ndim(length) else min(length, most)


def training_passes(model_spec: ModelSpec) -> MultiplyAdds:
    """Count how many times a training step pays for each kind of matrix product.

    The forward pass counts once. The gradients of the product's two operands count once each,
    unless frozen weights make them unnecessary.
    """
    if model_spec.adapt.method == "head":
        return MultiplyAdds(1, 0, 1, 3)
    if model_spec.adapt.freezes:
        return MultiplyAdds(2, 3, 3, 3 if model_spec.output_layer.head_size else 2)
    is_frozen = (
        model_spec.freeze_embeddings
        and count_tables(model_spec) == 1
        and not model_spec.output_layer.head_size
    )
    return MultiplyAdds(3, 0, 3, 3 - is_frozen)


def flops_per_token(model_spec: ModelSpec, source: np.ndarray, target: np.ndarray) -> float:
    """Return the training FLOPs per target token, given the pairs' source and target lengths."""
    products = multiply_adds(model_spec, source.astype(float), target.astype(float))
    total = sum(
        count * per_pair.sum()
        for count, per_pair in zip(training_passes(model_spec), products, strict=True)
    )
    return float(2 * total / target.sum())


def flops_of_training(
    model_spec: ModelSpec, config: Config, micro_batch: int, source: np.ndarray, target: np.ndarray
) -> float:
    """Return `flops_per_token` with the config's R-Drop and sampled softmax taken into account.

    `micro_batch` is the number of tokens that a device takes at once.
    """
    train = config.train
    if train.sampled_softmax and not config.distill.distributions:
        candidates = min(model_spec.vocab_size, micro_batch + train.sampled_softmax)
        model_spec = replace(model_spec, vocab_size=candidates)
    return flops_per_token(model_spec, source, target) * (2 if train.r_drop else 1)


def query_key_cost(model: ModelConfig) -> int:
    """Count attention's multiply-adds for one query-key pair, summed over all heads."""
    return model.heads * sum(model.head_widths)


class TrainingMemory(NamedTuple):
    """The bytes on one device in training. The fields are keys of `t2t size --json`."""

    weights: int
    gradients: int
    optimizer: int
    activations: int


class DecodingMemory(NamedTuple):
    """The bytes for decoding one sentence. The fields are keys of `t2t size --json`."""

    weights: int
    cache: int


def training_memory(
    model_spec: ModelSpec, config: Config, devices: int, itemsize: int, tokens: int, width: int
) -> TrainingMemory:
    """Estimate the bytes that one device needs to train on a micro-batch.

    The micro-batch has `tokens` source tokens and as many target tokens, in rows of `width` tokens.
    An activation takes `itemsize` bytes.
    """
    model, train = model_spec.config, config.train
    shards, trained = devices if train.shard else 1, count_trainable(model_spec)
    tokens *= 2 if train.r_drop else 1
    targets = tokens // 8 if model_spec.output_layer.head_size else tokens

    # Count the bytes per token that each kind of sub-layer saves for the backward pass.
    heads = query_key_cost(model)
    residual = (
        1 + 2 * itemsize
    ) * model.d_model  # Dropout's mask, and the norm's input and output.
    score = (4 if itemsize == 4 else 4 + itemsize) * model.heads  # Softmax is always in fp32.
    attention = residual + 2 * itemsize * heads + score * _keys_per_query(model, width)
    cross_attention = residual + 2 * itemsize * heads + score * width
    feed_forward = residual + itemsize * (1 + 2 * model.gated) * model.d_ff
    encoder = tokens * (attention + feed_forward)
    decoder = (
        targets * (attention + cross_attention + feed_forward)
        + (tokens - targets) * itemsize * heads
    )
    if model_spec.adapt.method == "head":
        layers = encoder
    elif train.rematerialise:
        inputs = (
            itemsize
            * model.d_model
            * (model.encoder_layers * tokens + model.decoder_layers * targets)
        )
        layers = inputs + model.decoder_layers * itemsize * heads * tokens + 2 * decoder
    else:
        layers = model.encoder_layers * encoder + model.decoder_layers * decoder
    logits = 2 * itemsize * model_spec.logits * min(targets, LOSS_CHUNK[itemsize])
    inputs_as_floats = 4 * tokens * model_spec.input_layer.features
    working_copy = itemsize * count_parameters(model_spec) if itemsize < 4 or shards > 1 else 0
    weights = 4 * count_parameters(model_spec) // shards + working_copy
    return TrainingMemory(
        weights, 4 * trained // shards, 8 * trained // shards, layers + logits + inputs_as_floats
    )


def decoding_memory(
    model_spec: ModelSpec, itemsize: int, source: int, target: int, beam: int
) -> DecodingMemory:
    """Estimate the bytes to decode one sentence. With int8 weights, the KV cache is in fp32."""
    model = model_spec.config
    if model.attention == "linear":
        # Linear attention keeps running sums in place of a KV cache. Count them as the number of
        # cached target tokens that would take the same memory.
        target = model.head_widths[0] // 2
    elif model.attention != "full":
        target = min(target, model.num_global_tokens + model.window + 1)
    slots = model.decoder_layers * (source + beam * target)
    cache = slots * model.num_kv_heads * sum(model.head_widths) * (4 if itemsize == 1 else itemsize)
    return DecodingMemory(itemsize * count_parameters(model_spec), cache)


def micro_batch_tokens(
    model_spec: ModelSpec, config: Config, devices: int, itemsize: int, memory: float | None
) -> int:
    """Return the most source (or target) tokens per micro-batch that fit in `memory` bytes.

    `train.micro_batch_tokens` takes precedence if it is set. On a CPU, `memory` is None.
    """
    if config.train.micro_batch_tokens:
        return config.train.micro_batch_tokens
    if memory is None:  # A CPU core is fastest if a micro-batch fits into its caches.
        return max(256, config.model.d_model) // (2 if config.train.r_drop else 1)

    def needs(tokens: int) -> int:
        return sum(
            training_memory(model_spec, config, devices, itemsize, tokens, config.data.max_length)
        )

    return _MICRO_BATCH_SIZES[
        max(0, bisect.bisect(_MICRO_BATCH_SIZES, _USABLE_SHARE * memory, key=needs) - 1)
    ]


def least_for_training(model_spec: ModelSpec, config: Config, devices: int) -> int:
    """Return the bytes per device for weights, gradients and Adam's state, without activations."""
    whole = 4 * count_parameters(model_spec) + 12 * count_trainable(model_spec)
    return whole // devices if config.train.shard else whole


def search_bytes(model_spec: ModelSpec, beam: int, length: int) -> int:
    """Return an upper bound on the bytes of one sentence's beam search, excluding the weights.

    The memory for attention scores grows with the square of the beam size.
    """
    model = model_spec.config
    steps = length if model.attention == "full" else min(length, model.window)
    scores, logits = 2 * model.heads * beam * beam * steps, 4 * beam * model_spec.vocab_size
    return decoding_memory(model_spec, 4, 0, length, beam).cache + 4 * (scores + logits)

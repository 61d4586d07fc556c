"""Each fast path beside the plain one, on the devices at hand and in their default precision."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from t2t.backends import Backend, attention_kernels, devices, jit_for_decoding
from t2t.backends.chunked_cross_entropy import chunked_cross_entropy
from t2t.backends.decoding_kernels import Kernels, top_k
from t2t.backends.training_ops import fast_dropout_key
from t2t.config import Config
from t2t.decoding.engine import SearchOptions
from t2t.model import attention
from t2t.tools.verify import gradients
from t2t.tools.verify.findings import Finding, within
from t2t.tools.verify.machine import config_of, is_rehearsal, synthetic_pairs
from t2t.tools.verify.speed import random_engine
from t2t.training.loss import cross_entropy

_TWO_LAYERS = "model.encoder_layers=2", "model.decoder_layers=2"
_STEPS = {
    "packed rows and accumulation": "train.batching=packed train.micro_batch_tokens=128",
    "sharding and rematerialisation": "train.shard=true train.rematerialise=true",
}


def against_the_plain_ones() -> Iterator[Finding]:
    config = config_of("base", *_TWO_LAYERS, *gradients.ONE_UPDATE)
    dtype = Backend.of(devices.make_mesh()).compute_dtype("auto")
    for check in _attention, _loss, _dropout, _top_k, _int8, _cached_search, _steps:
        try:
            yield from check(config, dtype)
        except Exception as error:  # One path's failure says nothing about the others.
            name = check.__name__.strip("_").replace("_", " ")
            yield Finding(f"The check of {name} runs", f"{type(error).__name__}: {error}", False)


def _attention(config: Config, dtype: Any) -> Iterator[Finding]:
    mesh = devices.make_mesh()
    widths = [
        w
        for w in (16, 40, 64, 256)
        if attention_kernels.is_supported(config.model, dtype, Backend.of(mesh), w)
    ]
    if not widths:
        yield Finding("Fused attention", "There is no kernel for this device.")
    rows = {width: 2 if is_rehearsal() else 25_000 // width for width in widths}
    for width, trial in attention_kernels.run_trials(attention, config.model, mesh, rows).items():
        yield within(
            f"Fused attention equals plain at {width} tokens",
            trial.error,
            attention_kernels.TOLERANCE,
        )
        yield Finding("and its speed", f"{trial.plain_seconds / trial.fused_seconds:.2f} times")


def _loss(config: Config, dtype: Any) -> Iterator[Finding]:
    tokens, vocabulary, d_model = 9000, config.data.vocab_size, config.model.d_model  # Two chunks.
    random = np.random.default_rng(0)
    hidden = random.normal(size=(tokens, d_model)).astype(dtype)
    table = np.float32(random.normal(0, 2 * d_model**-0.5, (vocabulary, d_model)))
    labels = jnp.asarray(random.integers(vocabulary, size=tokens))
    is_real = jnp.asarray(random.random(tokens) < 0.8)

    def fast(hidden: Any, table: Any) -> Any:
        return chunked_cross_entropy(hidden, table, labels, is_real, 0.1)[0]

    def plain(hidden: Any, table: Any) -> Any:
        return cross_entropy(hidden.astype(jnp.float32) @ table.T, labels, 0.1)[0].sum(
            where=is_real
        )

    with devices.matmul_precision(jnp.float32):
        found, expected = (
            jax.tree.leaves(jax.jit(jax.value_and_grad(way, (0, 1)))(hidden, table))
            for way in (fast, plain)
        )
    pairs = zip(map(np.float32, found), map(np.float32, expected), strict=True)
    error = np.max([np.linalg.norm(one - other) / np.linalg.norm(other) for one, other in pairs])
    tolerance = 1e-4 if dtype == jnp.float32 else 0.02
    yield within("The loss in chunks equals the plain one, with its gradients", error, tolerance)


def _dropout(config: Config, dtype: Any) -> Iterator[Finding]:
    def masks(key: Any) -> list[Any]:
        keys = (jax.random.fold_in(fast_dropout_key(key), site) for site in range(2))
        return [jax.random.bernoulli(own, 0.9, (2**20,)) for own in keys]

    one, other = np.asarray(jax.jit(masks)(jax.random.key(0)), np.float32)
    yield within("Dropout keeps nine in ten", abs(one.mean() - 0.9), 0.002)
    yield within("and two masks are independent", abs(np.corrcoef(one, other)[0, 1]), 0.005)


def _top_k(config: Config, dtype: Any) -> Iterator[Finding]:
    scores = np.float32(np.random.default_rng(0).normal(size=(16, 4, config.data.vocab_size)))
    found = jax.jit(top_k, static_argnums=1)(scores, 8)[0]
    expected = -np.sort(-scores.reshape(16, -1))[:, :8]
    yield within("The search's top-k equals a sort", float(abs(found - expected).max()), 0)


def _int8(config: Config, dtype: Any) -> Iterator[Finding]:
    """With odd sizes, which cuBLAS does not take for int8."""
    random, mesh = np.random.default_rng(0), devices.make_mesh(1)
    x = np.float32(random.normal(size=(5, 66)))
    weight, scales = random.integers(-127, 128, (1001, 66), np.int8), np.ones(1001, np.float32)
    product = jit_for_decoding()(lambda *arrays: Kernels.of(mesh).int8_product(*arrays))(mesh)
    error = np.linalg.norm(product(x, weight, scales) - x @ weight.T) / np.linalg.norm(x @ weight.T)
    yield within("The product in int8 is near the one in fp32", float(error), 0.02)


def _cached_search(config: Config, dtype: Any) -> Iterator[Finding]:
    """A hypothesis's score is its log-probability, which one pass over all its tokens gives too."""
    engine, (side, _) = random_engine(config, devices.make_mesh()), synthetic_pairs(config, 24, 20)
    sources = [own.tolist() for own in np.split(side.values, side.offsets[1:-1])]
    options = SearchOptions(config.decode.model_copy(update={"alpha": 0.0, "extra_length": 0}))
    best = [found[0] for found in engine.search(sources, options, [own[1:] for own in sources])]
    pairs = [(source, [*b.tokens, engine.end_id]) for source, b in zip(sources, best, strict=True)]
    forced = engine.score_pairs(pairs)
    errors = [abs(found.score / row.sum() - 1) for found, row in zip(best, forced, strict=True)]
    tolerance = 1e-4 if dtype == jnp.float32 else 0.01
    yield within("The search with its KV cache scores as one pass does", np.max(errors), tolerance)


def _steps(config: Config, dtype: Any) -> Iterator[Finding]:
    weights, precision = (
        gradients.random_weights(config),
        "fp32" if dtype == jnp.float32 else "bf16",
    )
    expected = gradients.of_plain_code(config, weights, jax.devices()[0])
    for name, settings in _STEPS.items():
        own = config_of("base", *_TWO_LAYERS, *gradients.ONE_UPDATE, *settings.split())
        found, claim = gradients.of_step(own, weights), f"With {name}, the step gives the plain"
        yield from gradients.compared(claim, found, expected, precision, "in fp32")

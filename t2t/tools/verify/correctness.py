"""The stages of `t2t verify` that check results on this machine's devices.

The stages compare the train step and each optimized kernel (fast path) with the plain reference
code, and then run short trainings end to end on synthetic text.
"""

import json
import string
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.typing import DTypeLike

import t2t
from t2t.backends import Backend, attention_kernels, devices, jit_for_decoding, sharding
from t2t.backends.chunked_cross_entropy import chunked_cross_entropy
from t2t.backends.decoding_kernels import Kernels, top_k
from t2t.backends.training_ops import fast_dropout_key
from t2t.config import Config
from t2t.config.spec import ModelSpec
from t2t.data.sides import Batch, lay_out
from t2t.data.text import write_lines
from t2t.decoding.engine import SearchOptions
from t2t.evaluation import evaluating
from t2t.model import attention
from t2t.model.weights import build_model, init_parameters
from t2t.parameters import Parameters
from t2t.runs.run_folder import Run
from t2t.tools.benchmark import random_engine
from t2t.tools.verify import Finding, within
from t2t.tools.verify.workloads import config_of, is_rehearsal, synthetic_pairs
from t2t.training import timing
from t2t.training.input_pipeline import device_batches, make_data_loader
from t2t.training.loss import cross_entropy
from t2t.training.trainer import TrainSetup

_PAIRS, _LONGEST = 32, 64
# These overrides put all pairs into one update, and make that update deterministic.
_ONE_UPDATE = "model.dropout=0", "train.batch_tokens=1000000"
_TWO_LAYERS = "model.encoder_layers=2", "model.decoder_layers=2"
# The relative errors that are allowed in the loss, in all gradients together, and in the gradient
# of the worst tensor. When a CPU simulates bf16, the errors of `base` are 1e-5, 0.05 and 0.08.
_TOLERANCES = {"fp32": (1e-4, 5e-3, 0.02), "bf16": (1e-3, 0.15, 0.3)}
_STEP_VARIANTS = {
    "packed rows and accumulation": "train.batching=packed train.micro_batch_tokens=128",
    "sharding and rematerialisation": "train.shard=true train.rematerialise=true",
}
_SHORT_RUN = """train.decay=inverse_sqrt train.checkpoint_every=20 train.log_every=5
    train.warmup_steps=40 data.valid= data.test="""
# The demo's (steps, minimum BLEU), on an accelerator and on a CPU. A full run reaches 99.9.
_DEMO, _REHEARSED_DEMO = (2400, 97), (400, 70)


class _LossAndGradients(NamedTuple):
    loss: float
    gradients: Parameters


def check_all_reduce() -> Iterator[Finding]:
    """Run training's start-up check of a sum over all devices. A failure raises `UserError`."""
    count = devices.init_mesh(None).size
    if count > 1:
        yield Finding("A sum over all devices is right", f"on {count} devices", True)


def check_train_step() -> Iterator[Finding]:
    """Compare the optimized train step, in fp32 and bf16, with plain fp32 code on the CPU."""
    config = config_of("base", *_ONE_UPDATE)
    weights = _random_weights(config)
    expected = _run_plain_code(config, weights, jax.devices("cpu")[0])
    for precision in _TOLERANCES:
        variant = config_of("base", *_ONE_UPDATE, f"train.precision={precision}")
        name = f"The {precision} step gives the plain code's"
        yield from _compare(
            name, _run_train_step(variant, weights), expected, precision, "in fp32 on the CPU"
        )


def _random_weights(config: Config) -> Parameters:
    """Return initial weights, with noise added to the biases and the norms' scales.

    These vectors start as all zeros or all ones, which would hide a bug that swaps two of them.
    """
    random = np.random.default_rng(0)
    with jax.default_device(jax.devices("cpu")[0]):
        weights = jax.device_get(
            init_parameters(ModelSpec(config.model, config.data.vocab_size), 0)
        )
    return {
        name: np.float32(x + random.normal(0, 0.05, x.shape)) if x.ndim == 1 else x
        for name, x in weights.items()
    }


def _run_plain_code(config: Config, weights: Parameters, device: jax.Device) -> _LossAndGradients:
    """Compute the reference loss and gradients, in fp32 on `device` with no optimized kernels."""
    model_spec = ModelSpec(config.model, config.data.vocab_size)
    sides = synthetic_pairs(config, _PAIRS, _LONGEST)
    batch = Batch(*(lay_out(side, np.arange(_PAIRS), (_PAIRS, _LONGEST)) for side in sides))

    def mean_loss(weights: Parameters, batch: Batch) -> jax.Array:
        logits = build_model(model_spec, weights)(*batch).reshape(-1, model_spec.vocab_size)
        losses, _ = cross_entropy(logits, batch.target.values.ravel(), config.train.label_smoothing)
        return losses.mean(where=batch.target.segments.ravel() > 0)

    with devices.matmul_precision(jnp.float32):
        arguments = jax.device_put((weights, batch), device)
        return _LossAndGradients(
            *jax.device_get(jax.jit(jax.value_and_grad(mean_loss))(*arguments))
        )


def _run_train_step(config: Config, weights: Parameters) -> _LossAndGradients:
    """Run one real train step on all devices, and recover its gradient from Adam's first moment."""
    mesh = devices.make_mesh()
    tokens = config.train.micro_batch_tokens or _PAIRS * _LONGEST
    batches = make_data_loader(
        *synthetic_pairs(config, _PAIRS, _LONGEST), config.train, mesh, tokens
    )
    setup = TrainSetup(config, ModelSpec.of(config), mesh)
    trainer = timing.compile_trainer(setup, batches, range(1))
    (batch,) = device_batches(trainer.batches, range(1), mesh)
    state, results = trainer.update(setup.place(setup.first_state(weights)), batch, 1)
    moments = optax.tree.get(setup.unstacked(sharding.to_host(state)).optimizer, "mu")
    gradients = {name: moment / (1 - config.train.beta1) for name, moment in moments.items()}
    return _LossAndGradients(float(results["loss"] / results["tokens"]), gradients)


def _compare(
    name: str, found: _LossAndGradients, expected: _LossAndGradients, precision: str, where: str
) -> Iterator[Finding]:
    # Skip the attention keys' bias: its true gradient is zero, so the computed one is only noise.
    names = [name for name in expected.gradients if not name.endswith("key.bias")]
    errors = np.array([np.linalg.norm(found.gradients[n] - expected.gradients[n]) for n in names])
    sizes = np.array([np.linalg.norm(expected.gradients[n]) for n in names])
    worst = int(np.argmax(errors / sizes))
    loss_tolerance, total_tolerance, tensor_tolerance = _TOLERANCES[precision]
    yield within(f"{name} loss {where}", abs(found.loss / expected.loss - 1), loss_tolerance)
    yield within(
        "and its gradients", float(np.linalg.norm(errors) / np.linalg.norm(sizes)), total_tolerance
    )
    yield within(
        f"and the worst of them, {names[worst]}", errors[worst] / sizes[worst], tensor_tolerance
    )


def check_fast_paths() -> Iterator[Finding]:
    """Compare each optimized kernel with its plain version, in the devices' default precision."""
    config = config_of("base", *_TWO_LAYERS, *_ONE_UPDATE)
    dtype = Backend.of(devices.make_mesh()).compute_dtype("auto")
    for check in (
        _check_attention,
        _check_loss,
        _check_dropout,
        _check_top_k,
        _check_int8,
        _check_cached_search,
        _check_step_variants,
    ):
        try:
            yield from check(config, dtype)
        except Exception as error:  # The remaining checks should still run.
            name = check.__name__.removeprefix("_check_").replace("_", " ")
            yield Finding(f"The check of {name} runs", f"{type(error).__name__}: {error}", False)


def _check_attention(config: Config, dtype: DTypeLike) -> Iterator[Finding]:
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


def _check_loss(config: Config, dtype: DTypeLike) -> Iterator[Finding]:
    tokens = 9000  # Enough tokens for the chunked loss to need more than one chunk.
    vocabulary, d_model = config.data.vocab_size, config.model.d_model
    random = np.random.default_rng(0)
    hidden = random.normal(size=(tokens, d_model)).astype(dtype)
    table = np.float32(random.normal(0, 2 * d_model**-0.5, (vocabulary, d_model)))
    labels = jnp.asarray(random.integers(vocabulary, size=tokens))
    is_real = jnp.asarray(random.random(tokens) < 0.8)

    def fast(hidden: jax.Array, table: jax.Array) -> jax.Array:
        return chunked_cross_entropy(hidden, table, labels, is_real, 0.1)[0]

    def plain(hidden: jax.Array, table: jax.Array) -> jax.Array:
        return cross_entropy(hidden.astype(jnp.float32) @ table.T, labels, 0.1)[0].sum(
            where=is_real
        )

    with devices.matmul_precision(jnp.float32):
        found, expected = (
            jax.tree.leaves(jax.jit(jax.value_and_grad(loss, (0, 1)))(hidden, table))
            for loss in (fast, plain)
        )
    pairs = zip(map(np.float32, found), map(np.float32, expected), strict=True)
    error = np.max([np.linalg.norm(one - other) / np.linalg.norm(other) for one, other in pairs])
    tolerance = 1e-4 if dtype == jnp.float32 else 0.02
    yield within("The loss in chunks equals the plain one, with its gradients", error, tolerance)


def _check_dropout(config: Config, dtype: DTypeLike) -> Iterator[Finding]:
    def masks(key: jax.Array) -> list[jax.Array]:
        keys = (jax.random.fold_in(fast_dropout_key(key), site) for site in range(2))
        return [jax.random.bernoulli(site_key, 0.9, (2**20,)) for site_key in keys]

    one, other = np.asarray(jax.jit(masks)(jax.random.key(0)), np.float32)
    yield within("Dropout keeps nine in ten", abs(one.mean() - 0.9), 0.002)
    yield within("and two masks are independent", abs(np.corrcoef(one, other)[0, 1]), 0.005)


def _check_top_k(config: Config, dtype: DTypeLike) -> Iterator[Finding]:
    scores = np.float32(np.random.default_rng(0).normal(size=(16, 4, config.data.vocab_size)))
    found = jax.jit(top_k, static_argnums=1)(scores, 8)[0]
    expected = -np.sort(-scores.reshape(16, -1))[:, :8]
    yield within("The search's top-k equals a sort", float(abs(found - expected).max()), 0)


def _check_int8(config: Config, dtype: DTypeLike) -> Iterator[Finding]:
    """Check the int8 product at odd sizes, which must be padded for cuBLAS."""
    random, mesh = np.random.default_rng(0), devices.make_mesh(1)
    x = np.float32(random.normal(size=(5, 66)))
    weight, scales = random.integers(-127, 128, (1001, 66), np.int8), np.ones(1001, np.float32)
    product = jit_for_decoding()(lambda *arrays: Kernels.of(mesh).product(*arrays))(mesh)
    error = np.linalg.norm(product(x, weight, scales) - x @ weight.T) / np.linalg.norm(x @ weight.T)
    yield within("The product in int8 is near the one in fp32", float(error), 0.02)


def _check_cached_search(config: Config, dtype: DTypeLike) -> Iterator[Finding]:
    """Check that beam search with the KV cache gives the same scores as teacher forcing."""
    engine = random_engine(
        ModelSpec(config.model, config.data.vocab_size, dtype), devices.make_mesh()
    )
    side, _ = synthetic_pairs(config, 24, 20)
    sources = [tokens.tolist() for tokens in np.split(side.values, side.offsets[1:-1])]
    options = SearchOptions(config.decode.model_copy(update={"alpha": 0.0, "extra_length": 0}))
    best = [found[0] for found in engine.search(sources, options, [ids[1:] for ids in sources])]
    pairs = [(source, [*b.tokens, engine.end_id]) for source, b in zip(sources, best, strict=True)]
    forced = engine.score_pairs(pairs)
    errors = [abs(found.score / row.sum() - 1) for found, row in zip(best, forced, strict=True)]
    tolerance = 1e-4 if dtype == jnp.float32 else 0.01
    yield within("The search with its KV cache scores as one pass does", np.max(errors), tolerance)


def _check_step_variants(config: Config, dtype: DTypeLike) -> Iterator[Finding]:
    weights = _random_weights(config)
    precision = "fp32" if dtype == jnp.float32 else "bf16"
    expected = _run_plain_code(config, weights, jax.devices()[0])
    for name, settings in _STEP_VARIANTS.items():
        variant = config_of("base", *_TWO_LAYERS, *_ONE_UPDATE, *settings.split())
        found, claim = _run_train_step(variant, weights), f"With {name}, the step gives the plain"
        yield from _compare(claim, found, expected, precision, "in fp32")


def check_resuming() -> Iterator[Finding]:
    """Compare the losses of a run that stops and resumes with those of an unbroken run.

    The losses must be equal on a CPU. A GPU sums in a varying order, so a small drift is allowed.
    """
    with tempfile.TemporaryDirectory(prefix="t2t-verify-") as folder:
        unbroken, resumed = Path(folder, "unbroken"), Path(folder, "resumed")
        for run, steps in (unbroken, 40), (resumed, 20), (resumed, 40):
            t2t.train(t2t.load_config("demo", *_SHORT_RUN.split(), f"train.steps={steps}"), run)
        starts = [start.step for start in Run(resumed).record().starts]
        yield Finding("A run resumes from its checkpoint", f"starts at {starts}", starts == [0, 20])
        expected, found = (
            np.array([json.loads(line)["loss"] for line in log.read_text().splitlines()])
            for log in (Run(unbroken).metrics_file, Run(resumed).metrics_file)
        )
        error = abs(found / expected - 1).max()
        yield within("and has an unbroken run's losses", error, 0 if is_rehearsal() else 0.02)


def check_demo() -> Iterator[Finding]:
    """Train the `demo` preset, and check its BLEU on the test set."""
    steps, least = _REHEARSED_DEMO if is_rehearsal() else _DEMO
    with tempfile.TemporaryDirectory(prefix="t2t-verify-") as folder:
        t2t.train(t2t.load_config("demo", f"train.steps={steps}"), Path(folder, "run"))
        scores = evaluating.evaluate(Path(folder, "run"), "test").scores
    claim = f"After {steps:,} steps, the demo scores at least {least}"
    found = f"sacreBLEU {scores.bleu:.2f}, length ratio {scores.length_ratio:.2f}"
    yield Finding(claim, found, scores.bleu >= least)


def check_start_of_base() -> Iterator[Finding]:
    """Train `base` briefly, with length buckets and validation, and check that its loss falls."""
    pairs, steps = (400, 30) if is_rehearsal() else (50_000, 300)
    with tempfile.TemporaryDirectory(prefix="t2t-verify-") as name:
        folder = Path(name)
        _write_copying_task(folder, pairs)
        corpus = [f"data.train={folder / 'train'}", f"data.valid={folder / 'valid'}", "data.test="]
        corpus.append("data.check_languages=false")  # The text is neither English nor German.
        schedule = f"train.steps={steps}", f"train.checkpoint_every={steps // 3}"
        run = Run(folder / "run")
        t2t.train(config_of("base", *corpus, *schedule, "train.warmup_steps=1000"), run.folder)
        first, *_, last = map(json.loads, run.metrics_file.read_text().splitlines())
    losses = f"{first['loss']:.2f} at step {first['step']}, {last['loss']:.2f} at step {steps}"
    yield Finding("In length buckets, base's loss falls", losses, last["loss"] < first["loss"])
    speed = f"{last['target_tokens_per_second']:,.0f} tokens/s, MFU {last['mfu']:.0%}"
    yield Finding("The speed of its last steps, with the host's work", speed)


def _write_copying_task(folder: Path, pairs: int) -> None:
    """Write a corpus of Zipf-distributed random words, in which each target equals its source."""
    config, random = config_of("base"), np.random.default_rng(0)
    letters = random.choice(list(string.ascii_lowercase), (config.data.vocab_size, 4))
    words = np.array(list(map("".join, letters)))
    frequencies = 1 / np.arange(10, len(words) + 10)
    side, _ = synthetic_pairs(config, pairs, config.data.max_length // 2)
    text = random.choice(words, len(side.values), p=frequencies / frequencies.sum())
    lines = list(map(" ".join, np.split(text, side.offsets[1:-1])))
    for language in config.data.languages:
        write_lines(folder / f"train.{language}", lines)
        write_lines(folder / f"valid.{language}", lines[-pairs // 50 :])

"""Decides which optimizations decoding may use, by comparing each with the code it replaces.

Decoding runs the same `Transformer` as training, so an edit of a layer simply takes effect. There
are three exceptions. The attention kernel and the norm kernel may no longer match edited code, and
the KV cache may not work with a plug-in's layers.
"""

import functools
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.sharding import Mesh
from jaxtyping import Array, PyTree

from t2t.backends import traced_cache
from t2t.backends.checking import differing, fast_paths_allowed, split_numbers
from t2t.backends.decoding_kernels import ATTENTION, NORM, PRODUCTS, Kernels
from t2t.config.plugin import MODEL_PARTS
from t2t.config.spec import ModelSpec
from t2t.data.sides import Side
from t2t.decoding import decoder_step
from t2t.model import attention, layers
from t2t.model.matmul import DecodingScale
from t2t.model.weights import build_model, trial_parameters, trial_spec
from t2t.parameters import Parameters
from t2t.runtime.console import notice

_TRIAL_WIDTH, _TRIAL_KEYS = 8, 160  # The shapes on which the kernels are compared.
_BEAMS, _TARGET_LENGTH, _SOURCE_LENGTHS = 2, 264, (5, 7)  # The shapes for testing the KV cache.
_RESTART_STEP = 3
_CACHE_TOLERANCE = 1e-3  # In log-probabilities. Rounding costs about 1e-5.


def checked_kernels(mesh: Mesh, model_specs: Sequence[ModelSpec] = ()) -> Kernels:
    """Return the mesh's kernels, with any disabled whose results differ from the models' code."""
    kernels = Kernels.of(mesh)
    if not fast_paths_allowed():
        return replace(kernels, plain_parts=frozenset([ATTENTION, NORM, PRODUCTS]))
    plain_parts: frozenset[str] = frozenset()
    if {ATTENTION, NORM} & set(kernels.fast_paths()):
        functions = attention.scaled_dot_product_attention, layers.normalize
        plain_parts = _edited_parts(kernels, mesh.local_devices[0], *functions)
    if any(spec.plugged("encoder_layer", "decoder_layer") for spec in model_specs):
        plain_parts |= {ATTENTION}  # A plug-in's layer may pass options that the kernel ignores.
    return replace(kernels, plain_parts=plain_parts)


@functools.cache
def _edited_parts(kernels: Kernels, device: jax.Device, *functions: object) -> frozenset[str]:
    """Return those of `ATTENTION` and `NORM` whose model code no longer matches its kernel.

    `functions` only serve as a key for `functools.cache`, so a replaced function is compared again.
    """

    def compare_attention(numbers: Array) -> tuple[Array, Array]:
        q, k, v = split_numbers(2 * numbers, *[(1, 2, _TRIAL_KEYS, _TRIAL_WIDTH)] * 3)
        mask, plain = jnp.tri(_TRIAL_KEYS, dtype=bool)[None], attention.scaled_dot_product_attention
        kernel = kernels.attention(jnp.ones((1, _TRIAL_KEYS), bool)) or plain
        return kernel(q, k, v, mask=mask), plain(q, k, v, mask)

    def compare_norm(numbers: Array) -> tuple[list[Array], list[Array]]:
        x, scale = split_numbers(numbers, (1, 3, _TRIAL_WIDTH), (_TRIAL_WIDTH,))
        x *= jnp.array([[[1e-3], [1], [4]]])  # To expose a changed epsilon, or added clipping.
        fast, plain = (
            [layers.normalize(x, each, 1e-6, center) for center in (True, False)]
            for each in (DecodingScale(scale, kernel=kernels.norm(_TRIAL_WIDTH)), nnx.Param(scale))
        )
        return fast, plain

    comparisons = {ATTENTION: compare_attention, NORM: compare_norm}
    in_use = {part: each for part, each in comparisons.items() if part in kernels.fast_paths()}
    compare = functools.partial(differing, in_use, "decoding", device)
    return traced_cache.remembered(("edited parts", kernels), compare, keep=lambda parts: not parts)


def can_use_cache(model_spec: ModelSpec) -> bool:
    """Whether a model can decode with the KV cache. A plug-in is first tested on a small model.

    A cached step gives the decoder one position, with a sentence's beams side by side in its row. A
    layer that reads its neighboring positions, or numbers them itself, would silently go wrong.
    """
    if not model_spec.plugged(*set(MODEL_PARTS) - {"encoder_layer"}):
        return True
    return fast_paths_allowed() and _passes_cache_trial(trial_spec(model_spec))


@functools.cache
def _passes_cache_trial(model_spec: ModelSpec) -> bool:
    # Use a new thread, so that the trial runs outside any JAX trace that the caller is in.
    with ThreadPoolExecutor(1) as thread:
        trial = thread.submit(_largest_cache_error, model_spec)
    has_passed = trial.exception() is None and trial.result() < _CACHE_TOLERANCE
    if model_spec.plugin and not has_passed:
        notice(
            f"{model_spec.plugin.path} gives other numbers with the KV cache than in training, so "
            "decoding does without the cache. That is slower."
        )
    return has_passed


def _largest_cache_error(model_spec: ModelSpec) -> float:
    """Return the largest gap in log-probability between cached decoding and teacher forcing.

    Each of two sources has two given targets, which are decoded as beams that swap places at every
    step. The second sentence starts again after a few steps, like one that joins a running search.
    """
    config, random = model_spec.config, np.random.default_rng(0)
    is_limited = config.positions == "learned"
    length = min(_TARGET_LENGTH, config.max_positions) if is_limited else _TARGET_LENGTH
    sources = [
        random.integers(model_spec.vocab_size, size=min(source_length, length)).tolist()
        for source_length in _SOURCE_LENGTHS
    ]
    targets = random.integers(model_spec.vocab_size, size=(len(sources) * _BEAMS, length))
    rows, beams = np.arange(len(sources))[:, None], np.arange(_BEAMS)[None]
    parents = np.broadcast_to(beams[:, ::-1], (len(sources), _BEAMS))

    def largest_error(parameters: Parameters, source: Side, target: Side) -> Array:
        model, kernels = build_model(model_spec, parameters), Kernels()
        for_each_beam = jax.tree.map(lambda x: jnp.repeat(x, _BEAMS, axis=0), source)
        expected = jax.nn.log_softmax(model(for_each_beam, target))
        first = decoder_step.start(model, source, _BEAMS, length, kernels)

        def step(state: PyTree, number: Array) -> tuple[PyTree, Array]:
            def restart_second_sentence(now: Array, at_first: Array) -> Array:
                return now.at[1].set(jnp.where(number == _RESTART_STEP, at_first[1], now[1]))

            state = jax.tree.map(restart_second_sentence, state, first)
            position = state.position[:, None]
            target_rows = rows * _BEAMS + (beams + position) % _BEAMS
            tokens = target.values[target_rows, position - 1]
            found, state = decoder_step.step(model, state, tokens, jnp.array(parents), kernels)
            log_probs = found.log_probs(kernels)
            return state, jnp.abs(log_probs - expected[target_rows, position]).max()

        return jax.lax.scan(step, first, jnp.arange(length))[1].max()

    with jax.default_matmul_precision("highest"):
        sides = Side.of(sources), Side.of(targets.tolist())
        return float(jax.jit(largest_error)(trial_parameters(model_spec), *sides))

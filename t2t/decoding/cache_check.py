"""Whether a plug-in's model can decode with the KV cache, which is found out by trying.

A cached step gives the decoder one position, with a sentence's beams side by side in its row. A
layer that looks at its neighbours, or numbers them itself, would go wrong there without an error.
"""

import functools
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from t2t.build import build_model, trial_parameters, trial_spec
from t2t.config.plugin import MODEL_PARTS
from t2t.config.spec import ModelSpec
from t2t.data.sides import Side
from t2t.decoding import decoder_step
from t2t.kernels.checking import fast_paths_allowed
from t2t.kernels.decoding import ATTENTION, Kernels
from t2t.parameters import Parameters
from t2t.system.console import notice

_BEAMS, _LENGTH, _SOURCE_LENGTH = 2, 264, 7
_TOLERANCE = 1e-3  # In log-probabilities. Rounding costs about 1e-5.


def can_use_cache(model_spec: ModelSpec) -> bool:
    if not model_spec.plugged(*set(MODEL_PARTS) - {"encoder_layer"}):
        return True
    return fast_paths_allowed() and _has_passed(trial_spec(model_spec))


@functools.cache
def _has_passed(model_spec: ModelSpec) -> bool:
    # The caller may be tracing a function. Another thread is outside that trace.
    with ThreadPoolExecutor(1) as thread:
        trial = thread.submit(_largest_difference, model_spec)
    has_passed = trial.exception() is None and trial.result() < _TOLERANCE
    if model_spec.plugin and not has_passed:
        notice(
            f"{model_spec.plugin.path} gives other numbers with the KV cache than in training, so "
            "decoding does without the cache. That is slower."
        )
    return has_passed


def _largest_difference(model_spec: ModelSpec) -> float:
    """Decode two given targets as beams that swap places at every step, and force them too."""
    config, random = model_spec.config, np.random.default_rng(0)
    length = min(_LENGTH, config.max_positions) if config.positions == "learned" else _LENGTH
    source = random.integers(model_spec.vocab_size, size=min(_SOURCE_LENGTH, length - 1)).tolist()
    targets = random.integers(model_spec.vocab_size, size=(_BEAMS, length))
    kernels, beams = Kernels(plain_parts=frozenset([ATTENTION])), jnp.arange(_BEAMS)

    def difference(parameters: Parameters, one: Side, both: Side, target: Side) -> Array:
        model = build_model(model_spec, parameters)
        forced = jax.nn.log_softmax(model(both, target))

        def step(cache: decoder_step.DecodeState, position: Array) -> tuple[object, Array]:
            order = (beams + position) % _BEAMS
            tokens = target.values[order, position - 1][None]
            log_probs, cache = decoder_step.step(model, cache, tokens, beams[None, ::-1], kernels)
            return cache, jnp.abs(log_probs[0] - forced[order, position]).max()

        cache = decoder_step.start(model, one, _BEAMS, length, kernels)
        return jax.lax.scan(step, cache, jnp.arange(length))[1].max()  # type: ignore[arg-type]

    sides = (
        Side.of([source], len(source) + 1),
        Side.of([source] * _BEAMS),
        Side.of(targets.tolist()),
    )
    with jax.default_matmul_precision("highest"):
        return float(jax.jit(difference)(trial_parameters(model_spec), *sides))

"""Whether a plug-in's model can decode with the KV cache, which is found out by trying.

A cached step gives the decoder one position, with a sentence's beams side by side in its row. A
layer that looks at its neighbours, or numbers them itself, would go wrong there without an error.
"""

import functools
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from t2t.backends.checking import fast_paths_allowed
from t2t.backends.decoding_kernels import ATTENTION, Kernels
from t2t.config.plugin import MODEL_PARTS
from t2t.config.spec import ModelSpec
from t2t.data.sides import Side
from t2t.decoding import decoder_step
from t2t.decoding.search import with_tokens
from t2t.model.weights import build_model, trial_parameters, trial_spec
from t2t.parameters import Parameters
from t2t.runtime.console import notice

_BEAMS, _LENGTH, _SOURCES, _LATE = 2, 264, (5, 7), 3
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
    """Force two targets for each of two sources, and decode them as beams that keep swapping.

    The second sentence starts again after a few steps, as one does that joins a running search.
    """
    config, random = model_spec.config, np.random.default_rng(0)
    length = min(_LENGTH, config.max_positions) if config.positions == "learned" else _LENGTH
    sources = [
        random.integers(model_spec.vocab_size, size=min(n, length)).tolist() for n in _SOURCES
    ]
    targets = random.integers(model_spec.vocab_size, size=(len(sources) * _BEAMS, length))
    kernels = Kernels(plain_parts=frozenset([ATTENTION]))
    rows, beams = np.arange(len(sources))[:, None], np.arange(_BEAMS)[None]
    parents = np.broadcast_to(beams[:, ::-1], (len(sources), _BEAMS))

    def difference(parameters: Parameters, source: Side, target: Side) -> Array:
        model = build_model(model_spec, parameters)
        for_each_beam = jax.tree.map(lambda x: jnp.repeat(x, _BEAMS, axis=0), source)
        forced = jax.nn.log_softmax(model(for_each_beam, target))
        first = decoder_step.start(model, source, _BEAMS, length, kernels)

        def step(cache: Any, number: Array) -> tuple[Any, Array]:
            def restarted(now: Array, start: Array) -> Array:
                return now.at[1].set(jnp.where(number == _LATE, start[1], now[1]))

            cache = jax.tree.map(restarted, cache, first)
            position = cache.position[:, None]
            written = rows * _BEAMS + (beams + position) % _BEAMS
            tokens = target.values[written, position - 1]
            log_probs, cache = decoder_step.step(model, cache, tokens, jnp.array(parents), kernels)
            return cache, jnp.abs(with_tokens(log_probs)[0] - forced[written, position]).max()

        return jax.lax.scan(step, first, jnp.arange(length))[1].max()

    with jax.default_matmul_precision("highest"):
        sides = Side.of(sources), Side.of(targets.tolist())
        return float(jax.jit(difference)(trial_parameters(model_spec), *sides))

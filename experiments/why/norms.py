"""What layer norm ignores, and what batch norm does not."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx

from experiments.why import small
from t2t.data.sides import Side
from t2t.model.layers import LayerNorm
from t2t.model.weights import build_model

_SENTENCES, _DRAWS = [1, 2, 4, 8, 16, 32, 64], 40


def change(new: np.ndarray, old: np.ndarray) -> float:
    return float(np.linalg.norm(new - old) / np.linalg.norm(old))


def sentences() -> list[np.ndarray]:
    """The vectors that the trained pre-norm encoder hands to its last norm."""
    config, source = small.config("pre"), Side(*map(np.asarray, small.unseen(8).source))
    model = build_model(small.model_spec(config), jax.device_put(small.train(config).parameters))
    model.encoder.norm = None
    rows = zip(np.asarray(model.encode(source)), source.segments, strict=True)
    return [row[segments == n] for row, segments in rows for n in range(1, segments.max() + 1)]


def run() -> None:
    config, random, vectors = small.config("pre").model, np.random.default_rng(0), sentences()
    layer_norm, batch_norm = LayerNorm(config), nnx.BatchNorm(config.d_model, rngs=nnx.Rngs(0))
    norms = {
        "layer norm": lambda x: np.asarray(layer_norm(jnp.asarray(x)[None])[0]),
        "batch norm": lambda x: np.asarray(batch_norm(jnp.asarray(x))),
    }
    figure, (scaled, shifted, mixed) = small.panels(3)
    x = np.concatenate(vectors[:32])
    one_token = np.arange(len(x))[:, None] == 0
    factors, shifts = np.geomspace(0.1, 10, 13), np.linspace(-3, 3, 13)
    for name, norm in {**norms, "no norm": lambda x: x}.items():
        first = norm(x)[0]
        by_factor = [change(norm(np.where(one_token, x * f, x))[0], first) for f in factors]
        by_shift = [change(norm(x + one_token * s * x[0].std())[0], first) for s in shifts]
        scaled.plot(factors, by_factor, label=name)
        shifted.plot(shifts, by_shift, label=name)
        print(f"{name}: changes by at most {max(by_factor):.1e} and {max(by_shift):.1e}")

    for name, norm in norms.items():
        bounds = np.cumsum([len(sentence) for sentence in vectors])
        among_all = np.split(norm(np.concatenate(vectors)), bounds)
        errors = np.zeros(len(_SENTENCES))
        for index, count in enumerate(_SENTENCES):
            for _ in range(_DRAWS):
                picks = random.choice(len(vectors), count, replace=False)
                own = norm(np.concatenate([vectors[pick] for pick in picks]))
                errors[index] += change(own[: len(vectors[picks[0]])], among_all[picks[0]]) / _DRAWS
        mixed.plot(_SENTENCES, errors, "o-")
        print(f"{name}, in batches of {_SENTENCES} against {len(vectors)}: {errors.round(2)}")
    scaled.set(
        xscale="log", xlabel="a token's vector, times", ylabel="relative change of its output"
    )
    shifted.set(xlabel="plus so many standard deviations")
    mixed.set(xscale="log", xlabel="sentences in the batch", ylabel="distance from a large batch's")
    scaled.legend()
    small.save(figure, "norms")

"""Post-norm and pre-norm, with and without warm-up, and their gradients at the start."""

import jax
import numpy as np
import optax

from experiments.why import small
from t2t.model.weights import build_model, init_parameters

_WINDOW = 20


def gradient_norms(norm: str) -> dict[str, list[float]]:
    """Of each layer's matrices, before the first update."""
    model_spec, batch = small.model_spec(small.config(norm)), small.unseen(2)
    loss = jax.jit(
        jax.grad(lambda weights: small.mean_loss(build_model(model_spec, weights), batch))
    )
    gradients = loss(init_parameters(model_spec, 0))

    def of(layer: str) -> float:
        own = [g for name, g in gradients.items() if name.startswith(layer) and g.ndim == 2]
        return float(optax.tree.norm(own))

    return {stack: [of(f"{stack}.{n}.") for n in range(6)] for stack in ("encoder", "decoder")}


def run() -> None:
    figure, (curves, layers) = small.panels(2)
    for norm, colour in ("post", "C0"), ("pre", "C1"):
        for warmup, style in (small.WARMUP, "-"), (1, ":"):
            losses = small.train(small.config(norm, warmup=warmup)).losses
            means = np.convolve(losses, np.ones(_WINDOW) / _WINDOW, "valid")
            label = f"{norm}-norm, {'no ' * (warmup == 1)}warm-up"
            curves.plot(range(_WINDOW, small.STEPS + 1), means, style, color=colour, label=label)
            print(f"{label}: loss {means[-1]:.2f}")
        for (stack, norms), style in zip(gradient_norms(norm).items(), ("s--", "o-"), strict=True):
            layers.plot(range(1, 7), norms, style, color=colour, label=f"{norm}-norm {stack}")
            print(f"{norm}-norm {stack}: gradient norms {np.round(norms, 3)}")
    curves.set(xlabel="step", ylabel=f"loss, mean of {_WINDOW} steps")
    layers.set(xlabel="layer", ylabel="gradient norm before step 1", ylim=(0, None))
    curves.legend(fontsize=8), layers.legend(fontsize=8, ncols=2)
    small.save(figure, "warm-up")

"""The loss around a trained model, with and without residual connections (Li et al. 2018)."""

from typing import Any

import jax
import numpy as np
from flax import nnx

from experiments.why import small
from t2t.model import Transformer
from t2t.model.layers import Residual, dropout
from t2t.model.weights import build_model

_GRID = np.linspace(-1, 1, 15)


class NoResidual(nnx.Module):
    """LayerNorm(Dropout(Sublayer(x)))."""

    def __init__(self, residual: Residual) -> None:
        self.norm, self.rate = residual.norm, residual.dropout_rate

    def __call__(self, x: jax.Array, sublayer: Any, rngs: nnx.Rngs | None) -> jax.Array:
        return self.norm(dropout(sublayer(x), self.rate, rngs))


def without_residuals(model: Transformer) -> Transformer:
    for layer in [*model.encoder.layers, *model.decoder.layers]:
        for name, child in list(nnx.iter_children(layer)):
            if isinstance(child, Residual):
                setattr(layer, str(name), NoResidual(child))
    return model


def surface(surgery: small.Surgery) -> np.ndarray:
    """Along two random directions, in which each unit's weights move by their own length."""
    config, random, batch = small.config("post"), np.random.default_rng(0), small.unseen(1)
    weights, model_spec = small.train(config, surgery).parameters, small.model_spec(config)

    def direction(name: str) -> np.ndarray:
        tensor = weights[name]
        if not name.endswith(".weight"):
            return np.zeros_like(tensor)
        noise = random.standard_normal(tensor.shape, np.float32)
        return noise * np.linalg.norm(tensor, axis=0) / np.linalg.norm(noise, axis=0)

    plane = [weights, *({name: direction(name) for name in weights} for _ in range(2))]

    @jax.jit
    def loss(plane: Any, x: float, y: float) -> jax.Array:
        moved = jax.tree.map(lambda origin, one, other: origin + x * one + y * other, *plane)
        return small.mean_loss(surgery(build_model(model_spec, moved)), batch)

    return np.array([[loss(plane, x, y) for x in _GRID] for y in _GRID])


def run() -> None:
    figure, axes = small.panels(2, subplot_kw={"projection": "3d"})
    surfaces = {"with": surface(small.unchanged), "without": surface(without_residuals)}
    low, high = np.min([*surfaces.values()]), np.max([*surfaces.values()])
    for panel, (name, losses) in zip(axes, surfaces.items(), strict=True):
        panel.plot_surface(*np.meshgrid(_GRID, _GRID), losses, cmap="viridis", vmin=low, vmax=high)
        panel.set(title=f"{name} residual connections", zlim=(low, high), zlabel="loss")
        panel.set(xticks=[-1, 0, 1], yticks=[-1, 0, 1])
        panel.set_box_aspect(None, zoom=0.9)
        middle = losses[len(_GRID) // 2, len(_GRID) // 2]
        print(f"{name} residual connections: loss {middle:.2f}, at most {losses.max():.2f}")
    small.save(figure, "landscape")

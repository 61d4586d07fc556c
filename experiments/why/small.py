"""A deep and narrow model on Multi30k, which learns something in a minute."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import jax
from matplotlib.figure import Figure

import t2t
from t2t.backends import devices
from t2t.config import Config
from t2t.config.spec import ModelSpec
from t2t.data.batches import DataLoader
from t2t.data.sides import Batch
from t2t.data.splits import gather_for_training
from t2t.data.store import prepare
from t2t.model import Transformer
from t2t.parameters import Parameters
from t2t.training.input_pipeline import device_batches, make_data_loader
from t2t.training.objectives import paper_objective
from t2t.training.trainer import TrainSetup

PICTURES = Path(__file__).parent
STEPS, WARMUP, _WIDTH = 300, 100, 64
Surgery = Callable[[Transformer], Transformer]


def unchanged(model: Transformer) -> Transformer:
    return model


def config(norm: str, rate: float = 0.003, warmup: int = WARMUP) -> Config:
    """The paper's 6+6 layers at an eighth of their width. After warm-up the rate stays."""
    return t2t.load_config(
        "base",
        *("data.train=multi30k/train", "data.valid=null", "data.test=null"),
        *("data.vocab_size=2000", "data.max_length=48"),
        *(f"model.d_model={_WIDTH}", "model.d_ff=256", "model.heads=2", f"model.norm={norm}"),
        *(f"train.steps={STEPS}", "train.batch_tokens=500", "train.batching=packed"),
        *("train.decay=linear", "train.decay_fraction=0.001", f"train.warmup_steps={warmup}"),
        f"train.lr_scale={rate * (_WIDTH * warmup) ** 0.5}",
    )


@cache
def batches() -> DataLoader:
    settings = config("post")
    data = prepare(settings.data, gather_for_training(settings.data))
    return make_data_loader(data.source, data.target, settings.train, devices.make_mesh(), 512)


def unseen(count: int) -> Batch:
    """The rows of some updates that come after training's last, in the same first epoch."""
    updates = [batches()[STEPS + number] for number in range(count)]
    rows = jax.tree.map(lambda *arrays: jax.numpy.concatenate(arrays), *updates)
    return jax.tree.map(lambda array: array.reshape(-1, array.shape[-1]), rows)


def model_spec(settings: Config) -> ModelSpec:
    return ModelSpec(settings.model, settings.data.vocab_size)


def mean_loss(model: Transformer, batch: Batch) -> jax.Array:
    sums, count = paper_objective(smoothing=0)(model, batch, None)
    return sums["loss"] / count


class Trained(NamedTuple):
    parameters: Parameters
    losses: list[float]
    """Of each update, unsmoothed."""


@cache
def train(settings: Config, surgery: Surgery = unchanged) -> Trained:
    def objective(model: Transformer, batch: Batch, key: jax.Array, **attention: Any) -> Any:
        return paper_objective(settings.train.label_smoothing)(surgery(model), batch, key)

    mesh = devices.make_mesh()
    setup = TrainSetup(settings, model_spec(settings), mesh, objective)
    step, state, losses = setup.jit_step(), setup.place(setup.first_state()), []
    for number, batch in enumerate(device_batches(batches(), range(STEPS), mesh), 1):
        state, results = step(state, batch, number)
        losses.append(float(results["nll"] / results["tokens"]))
    return Trained(setup.stacking.unstack(jax.device_get(state.parameters)), losses)


def panels(count: int, **options: Any) -> tuple[Figure, Any]:
    figure = Figure((4 * count, 3.2), dpi=90, layout="constrained")
    return figure, figure.subplots(1, count, squeeze=False, **options)[0]


def save(figure: Figure, name: str) -> None:
    PICTURES.mkdir(exist_ok=True)
    figure.savefig(PICTURES / f"{name}.png")

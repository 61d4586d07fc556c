"""The loss and the gradients of the real training step, beside those of the plain code."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from t2t.backends import devices, sharding
from t2t.config import Config
from t2t.config.spec import ModelSpec
from t2t.data.sides import Batch, lay_out
from t2t.model.weights import build_model, init_parameters
from t2t.parameters import Parameters
from t2t.tools.verify.findings import Finding, within
from t2t.tools.verify.machine import config_of, synthetic_pairs
from t2t.training import compiling
from t2t.training.input_pipeline import device_batches, make_data_loader
from t2t.training.loss import cross_entropy
from t2t.training.trainer import Trainer

PAIRS, LONGEST = 32, 64
ONE_UPDATE = "model.dropout=0", "train.batch_tokens=1000000"
# For the loss, for all gradients together, and for the worst tensor's: each a relative error.
# With every bf16 rounding made on a CPU, `base` is off by 1e-5, 0.05 and 0.08.
TOLERANCES = {"fp32": (1e-4, 5e-3, 0.02), "bf16": (1e-3, 0.15, 0.3)}


class Outcome(NamedTuple):
    loss: float
    gradients: Parameters


def against_the_cpu() -> Iterator[Finding]:
    config = config_of("base", *ONE_UPDATE)
    weights = random_weights(config)
    expected = of_plain_code(config, weights, jax.devices("cpu")[0])
    for precision in TOLERANCES:
        own = config_of("base", *ONE_UPDATE, f"train.precision={precision}")
        name = f"The {precision} step gives the plain code's"
        yield from compared(name, of_step(own, weights), expected, precision, "in fp32 on the CPU")


def random_weights(config: Config) -> Parameters:
    """A new model's, but with no bias at 0 and no scale at 1, so that mixing them up shows."""
    random = np.random.default_rng(0)
    with jax.default_device(jax.devices("cpu")[0]):
        weights = jax.device_get(
            init_parameters(ModelSpec(config.model, config.data.vocab_size), 0)
        )
    return {
        name: np.float32(x + random.normal(0, 0.05, x.shape)) if x.ndim == 1 else x
        for name, x in weights.items()
    }


def of_plain_code(config: Config, weights: Parameters, device: Any) -> Outcome:
    """The model as it is written, and the loss's definition, in fp32 on one device."""
    model_spec = ModelSpec(config.model, config.data.vocab_size)
    sides = synthetic_pairs(config, PAIRS, LONGEST)
    batch = Batch(*(lay_out(side, np.arange(PAIRS), (PAIRS, LONGEST)) for side in sides))

    def mean_loss(weights: Parameters, batch: Batch) -> jax.Array:
        logits = build_model(model_spec, weights)(*batch).reshape(-1, model_spec.vocab_size)
        losses, _ = cross_entropy(logits, batch.target.values.ravel(), config.train.label_smoothing)
        return losses.mean(where=batch.target.segments.ravel() > 0)

    with devices.matmul_precision(jnp.float32):
        arguments = jax.device_put((weights, batch), device)
        return Outcome(*jax.device_get(jax.jit(jax.value_and_grad(mean_loss))(*arguments)))


def of_step(config: Config, weights: Parameters) -> Outcome:
    """One update on all devices, as training makes it. Adam's first moment tells its gradient."""
    mesh = devices.make_mesh()
    tokens = config.train.micro_batch_tokens or PAIRS * LONGEST
    batches = make_data_loader(*synthetic_pairs(config, PAIRS, LONGEST), config.train, mesh, tokens)
    trainer = Trainer(config, ModelSpec.of(config), mesh)
    batches = compiling.compile_within_memory(trainer, batches, range(1))
    (batch,) = device_batches(batches, range(1), mesh)
    state, results = trainer.update(trainer.place(trainer.first_state(weights)), batch, 1)
    moments = optax.tree.get(trainer.unstacked(sharding.to_host(state)).optimizer, "mu")
    gradients = {name: moment / (1 - config.train.beta1) for name, moment in moments.items()}
    return Outcome(float(results["loss"] / results["tokens"]), gradients)


def compared(
    name: str, found: Outcome, expected: Outcome, precision: str, where: str
) -> Iterator[Finding]:
    # A key's bias has a true gradient of zero, so all that is left of it is rounding.
    names = [name for name in expected.gradients if not name.endswith("key.bias")]
    errors = np.array([np.linalg.norm(found.gradients[n] - expected.gradients[n]) for n in names])
    sizes = np.array([np.linalg.norm(expected.gradients[n]) for n in names])
    worst = int(np.argmax(errors / sizes))
    of_loss, of_all, of_each = TOLERANCES[precision]
    yield within(f"{name} loss {where}", abs(found.loss / expected.loss - 1), of_loss)
    yield within("and its gradients", float(np.linalg.norm(errors) / np.linalg.norm(sizes)), of_all)
    yield within(f"and the worst of them, {names[worst]}", errors[worst] / sizes[worst], of_each)

"""Ways to train that the paper lacks."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx

from t2t.backends import devices
from t2t.config import TrainConfig
from t2t.model.layers import dropout
from t2t.training.loss import cross_entropy
from t2t.training.objectives import choose_output_loss, r_drop
from t2t.training.optimizer import make_optimizer, schedule
from t2t.training.parallel import Stacking
from tests import toys


class TwoTables:
    """The least that the objective needs of a model."""

    input_only_id = None

    def __init__(self, inputs, outputs):
        self.inputs, self.outputs = inputs, outputs

    @property
    def output(self):
        return self

    def encode(self, source, **_):
        return None

    def decode(self, memory, source, target, *, rngs, **_):
        return dropout(self.inputs[target.values], 0.3, rngs)

    def output_rows(self, tokens):
        return tokens

    def logits(self, hidden):
        return hidden @ self.outputs.T

    def logit_factors(self, hidden):
        return hidden, self.outputs


@pytest.mark.parametrize("fast_paths", ["on", "off"])
def test_r_drop_has_the_loss_and_gradient_of_its_papers_equation(fast_paths, monkeypatch):
    monkeypatch.setenv("T2T_FAST_PATHS", fast_paths)
    batch, key = jax.tree.map(jnp.asarray, toys.batch()), jax.random.key(0)

    def fast(tables):
        options = {"smoothing": 0.1, "weight": 5, "output_loss": choose_output_loss()}
        return r_drop(TwoTables(*tables), batch, key, **options)[0]["loss"]

    def plain(tables):
        twice = jax.tree.map(lambda rows: jnp.concatenate([rows, rows]), batch)
        hidden = TwoTables(*tables).decode(None, *twice, rngs=nnx.Rngs(dropout=key))
        p, q = jax.nn.log_softmax(hidden @ tables[1].T).reshape(2, -1, toys.VOCABULARY)
        losses = sum(cross_entropy(x, batch.target.values.ravel(), 0.1)[0] for x in (p, q))
        divergence = sum(optax.kl_divergence(a, jnp.exp(b)) for a, b in [(p, q), (q, p)])
        return (losses + 5 / 2 * divergence).sum(where=batch.target.segments.ravel() > 0) / 2

    tables = jax.random.normal(key, (2, toys.VOCABULARY, 4))
    one, other = (jax.jit(jax.value_and_grad(loss))(tables) for loss in (fast, plain))
    for found, expected in zip(one, other, strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-4)


def test_muon_on_several_devices_equals_optaxs():
    shapes = {"a.weight": (4, 6), "b.weight": (6, 4), "c.weight": (4, 4), "table": (5, 4)}
    shapes |= {"a.other.weight": (4, 6), "a.bias": (6,)}
    stacking = Stacking({name: np.zeros(shape) for name, shape in shapes.items()})
    train = TrainConfig(optimizer="muon", warmup_steps=2)
    random, rate = np.random.default_rng(0), schedule(train, 16)

    def draw():
        return {name: np.float32(random.normal(size=shape)) for name, shape in shapes.items()}

    ours = make_optimizer(train, rate, devices.make_mesh(8))
    theirs = optax.partition(
        {
            "muon": optax.contrib.muon(rate, beta=0.9, consistent_rms=0.2),
            "adam": optax.adam(rate, 0.9, 0.98, 1e-9),
        },
        {name: "muon" if name.endswith("weight") else "adam" for name in shapes},
    )
    parameters, updates = draw(), [jax.jit(optimizer.update) for optimizer in (ours, theirs)]
    our_state, their_state = ours.init(stacking.stack(parameters)), theirs.init(parameters)
    for _ in range(60):  # Optax corrects the momentum's bias, which takes that long to fade.
        gradients = draw()
        found, our_state = updates[0](
            stacking.stack(gradients), our_state, stacking.stack(parameters)
        )
        with jax.numpy_rank_promotion("allow"):
            expected, their_state = updates[1](gradients, their_state, parameters)
    found = stacking.unstack(found)
    for name in shapes:
        np.testing.assert_allclose(
            found[name], expected[name], atol=0.01 * abs(expected[name]).max()
        )

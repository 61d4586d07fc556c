import math
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import t2t
from t2t.backends import devices, sharding
from t2t.config import Config, ModelConfig, TrainConfig
from t2t.config.spec import ModelSpec
from t2t.data.batches import Layout
from t2t.data.sides import Ragged
from t2t.model.weights import build_model, parameter_shapes
from t2t.training import loss as loss_module
from t2t.training.input_pipeline import device_batches, make_data_loader
from t2t.training.loss import cross_entropy
from t2t.training.objectives import paper_objective
from t2t.training.optimizer import make_optimizer, schedule
from t2t.training.parallel import Stacking
from t2t.training.timing import compile_trainer
from t2t.training.trainer import Trainer, TrainSetup
from tests import toys

MODEL_SPEC = ModelSpec(toys.model_config(encoder_layers=1, decoder_layers=1, dropout=0), 23)
LENGTHS = np.random.default_rng(0).integers(1, 12, (2, 21))
SOURCE, TARGET = (Ragged.of(toys.sentences(lengths, seed=5)) for lengths in LENGTHS)


def train(device_count, micro_batch_tokens, dropout=0.0, objective=None, **settings):
    """Three updates, each on the whole toy corpus."""
    mesh = devices.make_mesh(device_count)
    config = Config(
        data={"source_lang": "en", "target_lang": "de", "train": "unused"},
        model=MODEL_SPEC.config.model_copy(update={"dropout": dropout}),
        train=TrainConfig(warmup_steps=100, batch_tokens=1000, fused_attention=False, **settings),
    )
    setup = TrainSetup(config, ModelSpec.of(config, 23), mesh, objective)
    batches = make_data_loader(SOURCE, TARGET, config.train, mesh, micro_batch_tokens)
    trainer, parameters = compile_trainer(setup, batches, range(3)), toys.jittered(MODEL_SPEC)
    state, log = setup.place(setup.first_state(parameters)), []
    for number, batch in enumerate(device_batches(batches, range(3), mesh), 1):
        state, results = trainer.update(state, batch, number)
        log.append({name: float(value) for name, value in results.items()})
    state = setup.unstacked(sharding.to_host(state))
    return {name: state.parameters[name] - parameters[name] for name in parameters}, log


@pytest.fixture(scope="module")
def on_one_device():
    return train(1, 1000)


@pytest.mark.parametrize(
    ("device_count", "micro_batch_tokens", "settings"),
    [
        (8, 1000, {}),
        (1, 44, {}),
        (8, 11, {}),
        (2, 24, {"batching": "packed"}),
        (8, 11, {"shard": True}),
    ],
    ids=["eight devices", "accumulation", "both", "packed", "sharded"],
)
def test_the_updates_are_those_of_one_device(
    on_one_device, device_count, micro_batch_tokens, settings
):
    moves, log = train(device_count, micro_batch_tokens, **settings)
    assert log == [pytest.approx(results, rel=1e-5) for results in on_one_device[1]]
    assert log[0]["tokens"] == LENGTHS[1].sum()
    for name, expected in on_one_device[0].items():
        if not name.endswith("key.bias"):  # Its gradient is 0, so Adam amplifies rounding.
            assert abs(expected).max() > 5e-4
            np.testing.assert_allclose(moves[name], expected, atol=5e-6)


def test_rematerialising_changes_no_gradient_and_no_dropout_mask():
    plain, again = (train(2, 66, dropout=0.3, rematerialise=it)[1] for it in (False, True))
    assert again == [pytest.approx(results, rel=1e-5) for results in plain]


def test_every_step_device_and_micro_batch_has_its_own_dropout():
    draws = []

    def objective(model, batch, key, **_):
        jax.debug.callback(lambda bits: draws.append(int(bits)), jax.random.bits(key))
        return {"loss": model.embeddings.target[...].sum()}, jnp.array(1)

    train(2, 72, objective=objective)
    jax.effects_barrier()
    assert len(set(draws)) == len(draws) == 3 * 2 * 2


def test_base_s_state_is_a_dozen_stacks_that_give_every_tensor_back():
    assert len(Stacking(parameter_shapes(ModelSpec(ModelConfig(), 37_000))).members) <= 12
    stacking, weights = Stacking(parameter_shapes(MODEL_SPEC)), toys.jittered(MODEL_SPEC)
    jax.tree.map(np.testing.assert_array_equal, stacking.unstack(stacking.stack(weights)), weights)


def test_in_bf16_activations_are_bf16_and_no_sum_is():
    model_spec = ModelSpec(toys.model_config(encoder_layers=1, decoder_layers=1), 23, jnp.bfloat16)

    def loss(weights):
        model = build_model(model_spec, weights)
        assert model.encode(toys.batch().source).dtype == jnp.bfloat16
        return paper_objective(smoothing=0.1)(model, toys.batch(), jax.random.key(0))[0]["loss"]

    program = jax.jit(jax.grad(loss)).lower(parameter_shapes(model_spec)).as_text()
    sums = [line for line in program.splitlines() if "stablehlo.reduce(" in line]
    assert len(sums) > 30 and not any("bf16" in line for line in sums)


def test_a_caller_that_never_waits_gets_fewer_than_32_steps_ahead():
    """XLA lets a device have 32 programs waiting, and at that limit a CPU's may deadlock."""
    waiting = set()

    def step(state, batch, number, fixed):
        waiting.add(number)
        return state, {"tokens": SimpleNamespace(block_until_ready=lambda: waiting.remove(number))}

    trainer = Trainer(None, None, None, programs={"layout": step}, frozen=None)
    for number in range(100):
        trainer.update(None, SimpleNamespace(layout="layout"), number)
        assert number in waiting and len(waiting) < 30


def test_smoothing_shares_its_mass_among_the_wrong_tokens():
    probabilities, wanted = [0.1, 0.2, 0.4, 0.25, 0.05], [0.025, 0.025, 0.9, 0.025, 0.025]
    loss, nll = cross_entropy(jnp.log(jnp.array([probabilities])), jnp.array([2]), 0.1)
    assert loss.item() == pytest.approx(-np.dot(wanted, np.log(probabilities)))
    assert nll.item() == pytest.approx(-math.log(0.4))


def test_an_edit_of_the_summed_loss_takes_effect_though_it_has_a_fast_path(monkeypatch):
    def measured():
        objective, weights = paper_objective(smoothing=0.1), toys.jittered(MODEL_SPEC)
        sums, _ = jax.jit(lambda x: objective(build_model(MODEL_SPEC, x), toys.batch(), None))(
            weights
        )
        return sums["loss"].item()

    before, plain = measured(), loss_module.summed_cross_entropy
    monkeypatch.setattr(
        loss_module, "summed_cross_entropy", lambda *args: tuple(2 * x for x in plain(*args))
    )
    assert measured() == pytest.approx(2 * before, rel=1e-5)


def test_the_schedule_is_equation_3():
    rate = schedule(TrainConfig(), d_model=512)
    assert rate(3999) == pytest.approx(6.99e-4, rel=1e-3)
    assert rate(0) == pytest.approx(rate(3999) / 4000)
    assert rate(15_999) == pytest.approx(rate(3999) / 2)


def test_linear_decay_holds_the_peak_and_then_falls():
    train = TrainConfig(steps=100, warmup_steps=4, lr_scale=2, decay="linear", decay_fraction=0.5)
    rates = [float(schedule(train, d_model=100)(step - 1)) for step in (2, 4, 51, 76, 100)]
    assert rates == pytest.approx([0.05, 0.1, 0.1, 0.05, 0.002])


@pytest.mark.parametrize("changes", [{}, {"weight_decay": 0.1, "clip_norm": 0.5, "beta2": 0.9}])
def test_the_optimizer_equals_pytorchs(changes):
    torch = pytest.importorskip("torch", reason="needs the peer PyTorch")
    random = np.random.default_rng(0)
    ours = {"weight": np.float32(random.normal(size=(2, 3, 4))), "bias": np.ones((2, 4), "f4")}
    theirs = {name: torch.nn.Parameter(torch.tensor(value)) for name, value in ours.items()}
    decay = {"weight": changes.get("weight_decay", 0), "bias": 0}
    groups = [{"params": [theirs[name]], "weight_decay": decay[name]} for name in theirs]
    peer = torch.optim.AdamW(groups, betas=(0.9, changes.get("beta2", 0.98)), eps=1e-9)
    train = TrainConfig(warmup_steps=3, **changes)
    optimizer = make_optimizer(train, schedule(train, 16), devices.make_mesh(1))
    state = optimizer.init(ours)
    for step in range(1, 7):
        gradients = {n: np.float32(step * random.normal(size=x.shape)) for n, x in ours.items()}
        updates, state = optimizer.update(gradients, state, ours)
        ours = {name: ours[name] + updates[name] for name in ours}
        for group, name in zip(peer.param_groups, theirs, strict=True):
            theirs[name].grad = torch.tensor(gradients[name])
            group["lr"] = 16**-0.5 * min(step**-0.5, step * 3**-1.5)
        torch.nn.utils.clip_grad_norm_(theirs.values(), changes.get("clip_norm", math.inf))
        peer.step()
    for name in ours:
        np.testing.assert_allclose(ours[name], theirs[name].detach(), atol=1e-5)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_the_bf16_step_lowers_for_accelerators_without_the_cpus_detour(platform):
    model_spec = ModelSpec(toys.model_config(encoder_layers=1, decoder_layers=1), 23)
    config = t2t.load_config("base", "train.precision=bf16")
    traced = TrainSetup(config, model_spec, devices.make_mesh(8)).trace(Layout(2, 16, 11, 11))
    program = traced.lower(lowering_platforms=(platform,)).as_text()
    assert "all_reduce" in program
    barriers = [line for line in program.splitlines() if "barrier" in line and "bf16" in line]
    assert len(barriers) == 1 and "x128xbf16" in barriers[0]  # That of the padded logits.

"""Fused attention, as far as a CPU can show it.

The TPU's kernel runs in Pallas's interpreter. For cuDNN's, XLA's stands behind the same call.
"""

from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax._src.cudnn import fused_attention_stablehlo as cudnn

import t2t
from experiments.tpu_compile.run import search
from t2t import devices
from t2t.blueprint import Blueprint
from t2t.data.batches import Layout
from t2t.data.sides import Batch, Ragged, lay_out
from t2t.kernels.decoding import Kernels
from t2t.model.attention import plain_attention
from t2t.training import fusing, program
from t2t.training.loss import likelihood
from tests import toys

ON_CPU = {"cpu": {}, "gpu": {"implementation": "xla"}, "tpu": {"interpret": True}}
MODEL = toys.model_config(encoder_layers=1, decoder_layers=1, heads=2)


@pytest.mark.parametrize(("platform", "width"), [("cpu", 13), ("gpu", 13), ("tpu", 128)])
def test_fused_and_plain_give_the_same_loss_and_gradients(platform, width):
    rows = np.array([0, 0, 1, 1])  # The first source has no padding, and the last row nothing else.
    lengths = [5, width - 5, 3, 4], [4, 2, 6, width - 7]
    batch = Batch(*(lay_out(Ragged.of(toys.sentences(side)), rows, (3, width)) for side in lengths))
    blueprint = Blueprint(MODEL, toys.VOCABULARY)

    def results(attention):
        def loss(parameters, batch):
            model = blueprint.build(parameters)
            sums, count = likelihood(
                model, batch, jax.random.key(0), smoothing=0.1, attention=attention
            )
            return sums["loss"] / count

        with jax.numpy_rank_promotion("allow"):
            return jax.tree.leaves(
                jax.jit(jax.value_and_grad(loss))(toys.jittered(blueprint), batch)
            )

    fused = fusing.fused_attention(platform, [width], **ON_CPU[platform])
    for one, other in zip(results(fused), results(plain_attention), strict=True):
        np.testing.assert_allclose(one, other, atol=2e-6, rtol=1e-4)


def test_a_kernel_that_fails_or_errs_on_the_device_is_not_used(capsys):
    with jax.numpy_rank_promotion("allow"):
        assert fusing.works(fusing.fused_attention("gpu", [13], **ON_CPU["gpu"]), MODEL, 13)
        assert not fusing.works(fusing.fused_attention("gpu", [13]), MODEL, 13)
        assert not fusing.works(lambda one, other, _: plain_attention(one, other, False), MODEL, 13)
    printed = capsys.readouterr().err
    assert "cuDNN is not detected" in printed and "its results differ" in printed


def test_a_kernel_that_fails_only_in_the_step_is_dropped(run, config_file, cli, monkeypatch):
    monkeypatch.setattr(fusing, "cpu_attention", None)
    result = cli("train", config_file, "train.steps=301")
    assert result.status == 0 and "Using plain attention" in result.err


@pytest.mark.parametrize(
    ("device", "changes", "dtype", "width", "applies"),
    [
        ("9.0", {}, jnp.bfloat16, 27, True),
        ("9.0", {}, jnp.float32, 27, False),
        ("6.0", {}, jnp.bfloat16, 27, False),
        ("9.0", {"attention_dropout": 0.1}, jnp.bfloat16, 27, False),
        ("9.0", {"d_k": 16}, jnp.bfloat16, 27, False),
        ("tpu", {}, jnp.bfloat16, 256, True),
        ("tpu", {}, jnp.bfloat16, 27, False),
        ("cpu", {}, jnp.bfloat16, 256, False),
        ("cpu", {}, jnp.float32, 27, True),
        ("6.0", {}, jnp.float32, 27, False),
    ],
)
def test_where_a_kernel_applies(device, changes, dtype, width, applies):
    facts = (
        {"platform": device}
        if device.isalpha()
        else {"platform": "gpu", "compute_capability": device}
    )
    model = t2t.load_config("base").model.model_copy(update=changes)
    assert fusing.applies(model, dtype, SimpleNamespace(**facts), width) == applies


@pytest.mark.parametrize("name", ["base", "big"])
def test_the_step_and_the_search_lower_for_cuda(name, monkeypatch):
    # Tracing asks the card for its versions. The rest is JAX's real lowering.
    monkeypatch.setattr(cudnn, "check_cudnn_version", lambda: 91200)
    monkeypatch.setattr(program, "fused_attention", lambda _, w: fusing.fused_attention("gpu", w))
    config, mesh = t2t.load_config(name, "train.precision=bf16"), devices.make_mesh(8)
    training = program.Program(config, 37_000, mesh)
    training.fused_widths = [27]
    with jax.numpy_rank_promotion("allow"):
        step = training.trace(Layout(2, 480, 27, 27)).lower(lowering_platforms=("cuda",)).as_text()
    assert "all_reduce" in step and "fmha" in step.lower() and "37120x" in step

    monkeypatch.setattr(Kernels, "of", lambda mesh: Kernels())  # An accelerator's.
    traced = search(training.blueprint, 4, mesh)
    for platform in "cuda", "tpu":
        text = traced.lower(lowering_platforms=(platform,)).as_text()
        assert "stablehlo.while" in text and "custom_call @t2t_" not in text

"""Fused attention, as far as a CPU can show it.

The TPU's kernel runs in Pallas's interpreter. For cuDNN's, XLA's stands behind the same call.
"""

import itertools
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import Mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax._src.cudnn import fused_attention_stablehlo as cudnn

import t2t
from t2t import backends
from t2t.backends import CPU, GPU, Backend, attention_kernels, devices, xla_options
from t2t.backends.attention_kernels import cudnn_attention
from t2t.backends.decoding_kernels import Kernels
from t2t.config.spec import ModelSpec
from t2t.data.batches import Layout
from t2t.data.sides import Batch, Ragged, lay_out
from t2t.model import attention
from t2t.model.attention import plain_attention
from t2t.model.weights import build_model
from t2t.runs.run_folder import Run
from t2t.training import trainer
from t2t.training.loss import cross_entropy_loss
from tests import toys
from tests.support.traced_search import search

ON_CPU = {"cpu": {}, "gpu": {"implementation": "xla"}, "tpu": {"interpret": True}}
MODEL = toys.model_config(encoder_layers=1, decoder_layers=1, heads=2)


@pytest.mark.parametrize(
    ("platform", "width", "positions"),
    [
        ("cpu", 13, "sinusoidal"),
        ("cpu", 13, "rotary"),
        ("gpu", 13, "rotary"),
        ("gpu", 63, "sinusoidal"),
        ("tpu", 128, "sinusoidal"),
    ],
)
def test_fused_and_plain_give_the_same_loss_and_gradients(platform, width, positions):
    rows = np.array([0, 0, 1, 1])  # The first source has no padding, and the last row nothing else.
    lengths = [5, width - 5, 3, 4], [4, 2, 6, width - 7]
    batch = Batch(*(lay_out(Ragged.of(toys.sentences(side)), rows, (3, width)) for side in lengths))
    model_spec = ModelSpec(MODEL.model_copy(update={"positions": positions}), toys.VOCABULARY)

    def results(factory):
        def loss(parameters, batch):
            model = build_model(model_spec, parameters)
            sums, count = cross_entropy_loss(
                model, batch, jax.random.key(0), smoothing=0.1, attention=factory
            )
            return sums["loss"] / count

        with jax.numpy_rank_promotion("allow"):
            return jax.tree.leaves(
                jax.jit(jax.value_and_grad(loss))(toys.jittered(model_spec), batch)
            )

    fused = attention_kernels.attention_for(
        attention, Backend(platform), [width], **ON_CPU[platform]
    )
    for one, other in zip(results(fused), results(plain_attention), strict=True):
        np.testing.assert_allclose(one, other, atol=2e-6, rtol=1e-4)


def test_cudnn_never_gets_a_shape_for_which_its_gradient_is_wrong(monkeypatch):
    shapes = []

    def record(queries, keys, values, mask, implementation):
        assert mask.shape[2:] == (queries.shape[1], keys.shape[1])
        shapes.append(mask.shape[2:])
        return queries

    monkeypatch.setattr(jax.nn, "dot_product_attention", record)
    for width in 1, 32, 63, 64, 65, 128, 191, 192, 320:
        x, mask = jnp.zeros((1, 1, width, 8)), jnp.ones((1, width, width), bool)
        assert jax.eval_shape(cudnn_attention, x, x, x, mask).shape == x.shape
    assert not any(q % 2 or k % 2 or k % 128 == 64 for q, k in shapes)
    assert (32, 32) in shapes and (128, 128) in shapes  # A sound shape is not padded.


@pytest.fixture
def widths_with(monkeypatch):
    """`widths_with(kernel)`: the widths that get it, if the CPU were an accelerator."""
    monkeypatch.setattr(Backend, "of", lambda mesh: replace(CPU, has_vendor_attention=True))
    config = t2t.load_config("base").model_copy(update={"model": MODEL})
    layouts = [Layout(1, 4, width, width) for width in (6, 8, 16, 30, 32)]

    def widths_with(kernel, earlier=None):
        attention_kernels._race.cache_clear()
        monkeypatch.setattr(attention_kernels, "attention_for", lambda *_: kernel)
        with jax.numpy_rank_promotion("allow"):
            choices = attention_kernels.choose_kernels(
                attention, config, devices.make_mesh(1), layouts, earlier or {}
            )
        return {int(width) for width in choices if choices[width] == "fused"}

    yield widths_with
    attention_kernels._race.cache_clear()


@pytest.mark.slow
def test_a_kernel_is_used_only_at_the_widths_where_it_is_faster(widths_with, monkeypatch, capsys):
    calls = itertools.count()

    def simulated_seconds(program):
        is_fused, width = next(calls) % 2 == 0, program.args[1].shape[1]
        return 12 if is_fused else width

    monkeypatch.setattr(attention_kernels, "_time_call", simulated_seconds)
    kernel = attention_kernels.attention_for(attention, GPU, [6, 16, 32], **ON_CPU["gpu"])
    assert widths_with(kernel) == {16, 30, 32}
    assert "0.50 at 6 tokens, 1.33 at 16 tokens, 2.67 at 32 tokens" in capsys.readouterr().err
    assert widths_with(kernel, {"6": "fused", "30": "plain", "32": "off"}) == {6, 16, 32}


def fails(*_):
    raise RuntimeError("no driver")


def gives_nan(*_):
    return lambda queries, *_, **__: queries * jnp.nan


def fails_on_very_negative_scores(*sides):
    def attend(queries, keys, values, **options):
        heads = plain_attention(*sides)(queries, keys, values, **options)
        return jnp.where((queries @ keys.mT).max(-1, keepdims=True) < -100, jnp.nan, heads)

    return attend


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kernel", "cause"),
    [
        (fails, "no driver"),
        (lambda one, other, _: plain_attention(one, other, False), "its results differ"),
        (gives_nan, "its results differ"),
        (fails_on_very_negative_scores, "its results differ"),
    ],
    ids=["fails", "sees the future", "NaN", "NaN for very negative scores"],
)
def test_a_kernel_that_fails_or_errs_on_the_device_is_not_used(widths_with, capsys, kernel, cause):
    assert widths_with(kernel, {"16": "fused"}) == set()
    assert cause in capsys.readouterr().err


def test_compiler_options_that_fail_are_dropped(run, config_file, cli, monkeypatch):
    for module in "compiling", "validation":
        unknown = {"xla_no_such_option": True}
        monkeypatch.setattr(f"t2t.training.{module}.xla_options", Mock(return_value=unknown))
    result = cli("train", config_file, "train.steps=301")
    assert result.status == 0 and "Using XLA's own options" in result.err


def test_gpus_get_only_options_that_this_xla_knows_and_the_user_has_not_set(monkeypatch):
    gpus = SimpleNamespace(devices=np.array([SimpleNamespace(platform="gpu")]))
    monkeypatch.setitem(backends._GPU_TRAINING_OPTIONS, "xla_gpu_retired", True)
    monkeypatch.setenv("XLA_FLAGS", "--xla_gpu_dot_merger_threshold_mb=64")
    options = xla_options(gpus)
    assert options["xla_gpu_enable_triton_gemm"] is False
    assert xla_options(gpus, is_decoding=True)["xla_gpu_enable_triton_gemm"] is False
    assert not {"xla_gpu_retired", "xla_gpu_dot_merger_threshold_mb"} & options.keys()
    assert xla_options(devices.make_mesh(1)) == {}


def test_decoding_is_compiled_with_our_options(monkeypatch):
    mesh = devices.mesh_of(jax.devices()[3:6])  # No other test has compiled for these.
    monkeypatch.setattr(backends, "xla_options", lambda *_, **__: {"xla_marker": True})
    with pytest.raises(jax.errors.JaxRuntimeError, match="xla_marker"):
        search(ModelSpec(MODEL, toys.VOCABULARY), 2, mesh).lower().compile()


def test_a_run_records_its_kernels_and_hands_them_to_its_next_start(
    run, config_file, cli, monkeypatch
):
    handed = []

    def lose_or_fail(paper, config, mesh, layouts, earlier):
        handed.append(set(earlier.values()))
        return {str(w): "plain" for x in layouts for w in x[2:] if config.train.steps == 301}

    monkeypatch.setattr(attention_kernels, "choose_kernels", lose_or_fail)
    for steps, more in (301, []), (302, []), (303, ["train.devices=1"]):
        assert cli("train", config_file, f"train.steps={steps}", *more).status == 0
    recorded = [set(start.attention_kernels.values()) for start in Run(run).record().starts]
    assert (recorded[0], recorded[1], recorded[3]) == ({"fused"}, {"plain"}, {"off"})
    assert handed[0] == {"fused"} and "plain" in handed[1]
    assert handed[2] == set()  # Other devices race again.


def test_a_nan_on_an_accelerator_names_the_setting_that_rules_out_its_kernel(
    run, config_file, cli, monkeypatch
):
    toys.scale_at_step(monkeypatch, 301, "decoder.norm.scale", np.nan)
    monkeypatch.setattr(Backend, "of", lambda mesh: replace(CPU, has_vendor_attention=True))
    result = cli("train", config_file, "train.steps=302")
    assert result.status == 2 and "with train.fused_attention=false" in result.err


def test_a_kernel_that_fails_only_in_the_step_is_dropped(run, config_file, cli, monkeypatch):
    monkeypatch.setattr(attention_kernels, "kernels_match_equation_1", lambda paper: True)
    monkeypatch.setattr(attention_kernels, "cpu_attention", None)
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
    backend = Backend.of(SimpleNamespace(devices=np.array([SimpleNamespace(**facts)])))
    assert attention_kernels.is_supported(model, dtype, backend, width) == applies


@pytest.mark.slow
@pytest.mark.parametrize("name", ["base", "big"])
def test_the_step_and_the_search_lower_for_cuda(name, monkeypatch):
    # Tracing asks the card for its versions. The rest is JAX's real lowering.
    monkeypatch.setattr(cudnn, "check_cudnn_version", lambda: 91200)
    monkeypatch.setattr(
        trainer, "attention_for", lambda code, _, w: attention_kernels.attention_for(code, GPU, w)
    )
    config, mesh = t2t.load_config(name, "train.precision=bf16"), devices.make_mesh(8)
    training = trainer.TrainSetup(config, ModelSpec.of(config, 37_000), mesh)
    with jax.numpy_rank_promotion("allow"):
        traced = training.trace(Layout(2, 480, 27, 27), fused_widths=[27])
        step = traced.lower(lowering_platforms=("cuda",)).as_text()
    assert "all_reduce" in step and "fmha" in step.lower() and "37120x" in step

    monkeypatch.setattr(Kernels, "of", lambda mesh: Kernels())  # An accelerator's.
    monkeypatch.setattr(Backend, "of", lambda mesh: GPU)
    traced = search(training.model_spec, 4, mesh)
    for platform in "cuda", "tpu":
        text = traced.lower(lowering_platforms=(platform,)).as_text()
        assert "stablehlo.while" in text and "custom_call @t2t_" not in text

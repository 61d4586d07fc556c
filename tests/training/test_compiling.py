"""Memory: the estimate, the choice of micro-batches, and `t2t doctor`. Devices are simulated."""

import re
import threading
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import t2t
from t2t.backends import CPU, GPU, Backend, devices
from t2t.backends.buckets import Buckets
from t2t.config.spec import ModelSpec
from t2t.data.batches import Layout, Shape, layout_of
from t2t.data.sides import Ragged
from t2t.decoding.compiled import StaticArgs
from t2t.model.weights import build_model
from t2t.sizing.costs import flops_per_token, micro_batch_tokens, search_bytes, training_memory
from t2t.tasks.registry import spec_of
from t2t.training.input_pipeline import make_data_loader
from t2t.training.objectives import paper_objective, rematerialized
from t2t.training.timing import compile_trainer
from t2t.training.trainer import TrainSetup
from tests import toys

SMALL = """model.encoder_layers=3 model.decoder_layers=3 model.d_model=32 model.d_ff=128
    model.heads=2 data.vocab_size=300 data.max_length=32 train.batch_tokens=2048""".split()  # noqa: SIM905


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
def test_big_accumulates_on_a_16_gb_card_and_not_on_eight_large_ones(dtype):
    big, memory = t2t.load_config("big"), int(0.75 * 16e9)
    model_spec, size = spec_of(big), jnp.dtype(dtype).itemsize
    tokens = micro_batch_tokens(model_spec, big, 1, size, memory)
    assert (
        2048 <= tokens < 25_000
        and sum(training_memory(model_spec, big, 1, size, tokens, 256)) < memory
    )
    tokens = micro_batch_tokens(model_spec, big, 8, size, 0.75 * 80e9)
    assert layout_of(Shape(rows=950, width=30), 8, tokens)[0] == 1


@pytest.mark.slow
def test_a_step_that_the_compiler_finds_too_large_is_halved(monkeypatch, capsys):
    def compiled(*overrides):
        layers = "model.encoder_layers=1", "model.decoder_layers=1"
        config, mesh = t2t.load_config("base", *SMALL, *layers, *overrides), devices.make_mesh(1)
        side = Ragged.of([[5] * 32] * 64)
        batches = make_data_loader(side, side, config.train, mesh, 2048)
        setup = TrainSetup(config, ModelSpec.of(config, 300), mesh)
        return compile_trainer(setup, batches, range(1))

    whole = compiled()
    assert whole.batches.micro_batch_tokens == 2048
    monkeypatch.setattr(devices, "memory", lambda mesh: whole.bytes_needed - 1)
    halved = compiled()
    assert halved.batches.micro_batch_tokens == 1024
    assert halved.bytes_needed < 0.7 * whole.bytes_needed
    assert "shrink to 1,024 tokens" in capsys.readouterr().err
    with pytest.raises(t2t.UserError, match="Try a lower train.micro_batch_tokens, or train.remat"):
        compiled("train.micro_batch_tokens=2048")


def test_a_compilation_that_runs_out_of_memory_beside_others_is_tried_again_alone(
    run, config_file, cli, monkeypatch
):
    compile_step = TrainSetup.compile

    def fits_only_alone(*arguments):
        if threading.current_thread() is not threading.main_thread():
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: simulated, while autotuning")
        return compile_step(*arguments)

    def warm_up(*_):
        warmed.append(True)
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: simulated, while autotuning")

    warmed = []
    monkeypatch.setattr(TrainSetup, "compile", fits_only_alone)
    monkeypatch.setattr(TrainSetup, "place_parameters", warm_up)
    monkeypatch.setattr(Backend, "of", lambda mesh: replace(CPU, leaves_host_idle=True))
    result = cli("train", config_file, "train.steps=301")
    assert result.status == 0 and warmed and "Validation at step 301" in result.err
    assert "micro-batches shrink" not in result.err


def test_a_kernel_that_overflows_vmem_is_dropped_and_the_batch_stays(
    run, config_file, cli, monkeypatch
):
    def overflow(*_):
        raise jax.errors.JaxRuntimeError(
            "RESOURCE_EXHAUSTED: simulated. Ran out of memory in memory space vmem."
        )

    monkeypatch.setattr("t2t.backends.attention_kernels.kernels_match_equation_1", lambda _: True)
    monkeypatch.setattr("t2t.backends.attention_kernels.cpu_attention", overflow)
    result = cli("train", config_file, "train.steps=301")
    assert result.status == 0 and "Using plain attention" in result.err
    assert "micro-batches shrink" not in result.err


@pytest.mark.parametrize("preset", ["base", "big"])
def test_an_accelerator_s_search_takes_a_batch_that_suits_its_memory(preset, monkeypatch):
    monkeypatch.setattr(Backend, "of", lambda mesh: GPU)
    model_spec = spec_of(t2t.load_config(preset))
    static_args = StaticArgs((model_spec,), devices.make_mesh(1), end_id=1, beam=4)

    def rows(gigabytes, sentences=10**6):
        return Buckets.of(static_args, {}, sentences, gigabytes * 10**9).batch_size(32, sentences)

    assert rows(0) == 1 < rows(1) < rows(8) < rows(60) == 1024
    assert all(rows(size) * search_bytes(model_spec, 4, 32) < size * 1e9 / 2 for size in (1, 8, 60))
    assert rows(60, sentences=1000) == 256  # A larger batch would soon be half empty.


def test_rematerialising_keeps_less_for_the_gradient():
    model_spec = ModelSpec(toys.model_config(), toys.VOCABULARY)

    def bytes_kept(objective):
        def loss(weights):
            sums, _ = objective(build_model(model_spec, weights), toys.batch(32), None)
            return sums["loss"]

        kept = jax.eval_shape(lambda weights: jax.vjp(loss, weights)[1], toys.jittered(model_spec))
        return sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(kept))

    plain = paper_objective(smoothing=0.1)
    assert bytes_kept(rematerialized(plain)) < 0.3 * bytes_kept(plain)


def test_the_settings_make_the_step_rematerialise_and_shard_its_state():
    def setup(*changes):
        config = t2t.load_config("base", *SMALL, *changes)
        return TrainSetup(config, ModelSpec.of(config, 300), devices.make_mesh(4))

    plain, lean = setup(), setup("train.rematerialise=true", "train.shard=true")
    products = [
        each.trace(Layout(1, 64, 32, 32)).lower().as_text().count("dot_general")
        for each in (plain, lean)
    ]
    assert products[1] > 1.2 * products[0]  # The layers' forward pass is there twice.
    whole, share = (
        sum(
            x.addressable_shards[0].data.nbytes
            for x in each.place(each.first_state()).parameters.values()
        )
        for each in (plain, lean)
    )
    assert share < 0.3 * whole


def test_flops_are_those_that_pytorch_counts():
    torch = pytest.importorskip("torch", reason="needs the peer PyTorch")
    from torch.utils.flop_counter import FlopCounterMode

    from t2t.data.sides import Batch, Side
    from t2t.tools.verify.pytorch import TorchTransformer, to_torch

    config = toys.model_config(decoder_layers=3)
    batch = to_torch(Batch(Side.of([[1] * 7]), Side.of([[1] * 5])))
    with (
        torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH),
        FlopCounterMode(display=False) as counter,
    ):
        TorchTransformer(config, 23).loss(batch, 0.1).backward()
    assert (
        5 * flops_per_token(ModelSpec(config, 23), np.array([7]), np.array([5]))
        == counter.get_total_flops()
    )


@pytest.mark.parametrize("command", ["train", "doctor"])
def test_a_model_that_cannot_fit_is_refused_before_any_download(cli, empty_cache, command):
    result = cli(command, "big", "model.d_model=65536", "model.d_ff=262144")
    assert result.status == 2 and "does not fit" in result.err and "train.shard=true" in result.err
    assert not (empty_cache / "text").exists()


def test_doctor_says_whether_a_config_fits_and_how_long_it_takes(cli, config_file, tmp_path):
    result = cli("doctor", config_file)
    assert result.status == 0
    for finding in "2 x cpu", "jaxlib", "GB free", "data.test is there", "fits: ", "for 300 steps":
        assert finding in result.out
    assert re.search(r"about \d+:\d\d:\d\d", result.out) and "Warning" not in result.out
    assert not any(tmp_path.iterdir())

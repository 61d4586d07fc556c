"""Simulated machines whose accelerator does not work, and the settings that JAX starts with."""

import os
import subprocess
import sys
import threading
from functools import partial

import jax
import pytest
from jaxlib import xla_client

from t2t.backends import devices
from t2t.runtime import machine


@pytest.fixture
def gpu(tmp_path, monkeypatch):
    """`gpu(script)` gives the machine a card, and an nvidia-smi that does so. JAX has its CPU."""

    def gpu(script="echo GPU 0: a card"):
        card = tmp_path / "pci" / "card"
        card.mkdir(parents=True)
        for name, value in {"vendor": "0x10de", "device": "0x2330", "class": "0x030200"}.items():
            (card / name).write_text(f"{value}\n")
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "nvidia-smi").chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        for name in "find_accelerator", "broken_nvidia_driver":
            monkeypatch.setattr(machine, name, partial(getattr(machine, name), str(card.parent)))
        jax.config.update("jax_platforms", "")

    if jax.default_backend() != "cpu":
        pytest.skip("needs a JAX that has only the CPU")
    platforms = jax.config.values["jax_platforms"]
    yield gpu
    jax.config.update("jax_platforms", platforms)


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("echo GPU 0: a card", "make setup ACCEL=cuda12"),
        ("echo Driver/library version mismatch; exit 18", "does not work: Driver/library version"),
        ("exec sleep 60", "timed out"),
    ],
)
def test_training_stops_before_any_download_if_jax_cannot_use_the_gpu(
    gpu, cli, config_file, empty_cache, monkeypatch, script, cause
):
    gpu(script)
    monkeypatch.setattr(machine, "_PATIENCE_SECONDS", 0.5)
    corpus = config_file.parent / "train", "--from=en", "--to=de"
    for command in ("train", "base"), ("train", *corpus), ("doctor",):
        result = cli(*command)
        assert result.status == 2 and cause in result.err and "JAX_PLATFORMS=cpu" in result.err
    assert not empty_cache.exists()


@pytest.mark.parametrize("how", ["JAX_PLATFORMS", "CUDA_VISIBLE_DEVICES", "no card in this job"])
def test_the_cpu_is_used_if_it_was_asked_for(gpu, cli, monkeypatch, how):
    gpu("echo No devices found.; exit 6" if how == "no card in this job" else "echo GPU 0: a card")
    if how == "JAX_PLATFORMS":
        jax.config.update("jax_platforms", "cpu")
    elif how == "CUDA_VISIBLE_DEVICES":
        monkeypatch.setenv(how, "")
    assert cli("doctor").status == 0


def test_a_cuda_that_fails_as_it_starts_or_first_multiplies_is_named(cli, monkeypatch):
    def fail(*_):
        raise jax.errors.JaxRuntimeError("simulated: libcudnn.so.9 cannot be opened")

    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    for broken in "jax.devices", "jax.numpy.ones":
        with monkeypatch.context() as patch:
            patch.setattr(broken, fail)
            result = cli("train", "base")
        assert result.status == 2 and "accelerator: simulated: libcudnn" in result.err


def test_using_a_model_reserves_no_memory_ahead_but_training_does(monkeypatch):
    monkeypatch.delenv(name := "XLA_PYTHON_CLIENT_PREALLOCATE")
    seen, real = [], jax.devices
    monkeypatch.setattr(jax, "devices", lambda: seen.append(os.environ.get(name)) or real())
    devices.make_mesh()
    devices.local_mesh()
    assert seen == [None, "false"]


def test_jax_keeps_a_margin_of_a_gpu_s_memory_unless_the_user_sets_a_fraction(monkeypatch):
    seen, real = [], jax.devices
    options = xla_client.generate_pjrt_gpu_plugin_options
    monkeypatch.setattr(jax, "devices", lambda: seen.append(options()["memory_fraction"]) or real())
    devices.make_mesh()
    monkeypatch.setenv("XLA_PYTHON_CLIENT_MEM_FRACTION", ".9")
    devices.make_mesh()
    assert seen == [0.75, 0.9]


def test_jaxlib_gets_the_flags_though_no_cpu_backend_starts():
    code = """
import jax
from jaxlib import xla_client
from t2t.backends import devices
devices._XLA_FLAGS["xla_dump_to"] = "seen"  # One that Python can read back.
jax.devices = list  # As with JAX_PLATFORMS=cuda, where only a plug-in starts.
devices._start_jax(1)
options = xla_client.CompileOptions()
build = options.executable_build_options
assert build.debug_options.xla_dump_to == "seen"
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_xla_gets_its_flags_and_the_host_program_keeps_its_environment(finished_run, tmp_path):
    code = """
import os, sys
import jax, orbax.checkpoint, t2t
from t2t.backends import devices
devices._XLA_FLAGS["xla_dump_to"] = sys.argv[2]  # A flag whose effect can be seen.
before = dict(os.environ)
t2t.load(sys.argv[1], checkpoint=300)
assert dict(os.environ) == before and "tensorflow" not in sys.modules
jax.config.update("jax_enable_compilation_cache", False)
jax.jit(lambda x: x + 1)(1)
"""
    subprocess.run([sys.executable, "-c", code, finished_run, tmp_path], check=True)
    assert any(tmp_path.iterdir())


@pytest.fixture
def cache_in_a_bucket(monkeypatch, empty_cache):
    names = "jax_compilation_cache_dir", "jax_persistent_cache_enable_xla_caches"
    before = {name: jax.config.values[name] for name in names}
    monkeypatch.setattr(devices, "_writable_buckets", set())
    monkeypatch.setattr(devices, "locate", str)  # No client is made.
    jax.config.update(names[0], "gs://bucket/compiled")
    yield
    for name, value in before.items():
        jax.config.update(name, value)


@pytest.mark.parametrize("folder", ["gs://bucket/compiled", "/shared/compiled"])
def test_xla_keeps_no_folder_of_autotuning_results(cache_in_a_bucket, monkeypatch, folder):
    def autotuning_folder():
        options = jax._src.compiler.get_compile_options(num_replicas=1, num_partitions=1)
        return options.executable_build_options.debug_options.xla_gpu_per_fusion_autotune_cache_dir

    monkeypatch.setattr(devices, "check_writable", lambda *_: None)
    jax.config.update("jax_compilation_cache_dir", folder)
    jax.config.update("jax_persistent_cache_enable_xla_caches", "all")
    assert "compiled" in autotuning_folder()
    devices._configure_compilation_cache()
    assert autotuning_folder() == ""
    assert jax.config.values["jax_compilation_cache_dir"] == folder


def test_a_bucket_that_never_answers_gives_way_to_the_disk(
    cache_in_a_bucket, monkeypatch, empty_cache, capsys
):
    answered = threading.Event()
    monkeypatch.setattr(devices, "check_writable", lambda *_: answered.wait())
    monkeypatch.setattr(devices, "_BUCKET_TIMEOUT_SECONDS", 0.1)
    devices._configure_compilation_cache()
    answered.set()
    assert jax.config.values["jax_compilation_cache_dir"].startswith(str(empty_cache))
    assert "did not answer" in capsys.readouterr().err

import gc
import os
import shlex
import shutil
import sys
from pathlib import Path

os.environ["JAX_PLATFORMS"] = os.environ.get("T2T_TEST_PLATFORMS", "cpu")
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # Several processes share a GPU.

import jax
import pytest
from hypothesis import HealthCheck, settings
from jaxtyping import install_import_hook

if sys.version_info < (3, 15):  # There the hook of jaxtyping 0.3.11 fails on every import.
    install_import_hook(["t2t.model", "t2t.decoding"], "beartype.beartype")

import t2t
from t2t.backends import devices
from t2t.data.datasets import downloads
from t2t.runtime.console import notice_once
from tests import toys
from tests.support.download_server import serving

jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_compilation_cache_dir", "")  # Not the user's, even for a moment.
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
REAL_DATA = os.environ.get("T2T_DATA")


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="Fail if a test skips, as CI does.")


def pytest_configure(config):
    """Start the devices. Most of a test's time is compiling, so XLA is asked not to optimize.

    The tests that compute much, like the rehearsals, run with the flags that users have.
    """
    is_cpu = os.environ["JAX_PLATFORMS"] == "cpu"
    if is_cpu and config.option.markexpr != "optimized":
        flags = ["--xla_backend_optimization_level=0", "--xla_llvm_disable_expensive_passes=true"]
        if jax.__version_info__ < (0, 11):  # XLA aborts on a flag that it no longer has.
            flags.append("--xla_cpu_use_fusion_emitters=false")
            flags.append("--xla_cpu_parallel_codegen_split_count=1")
        os.environ.setdefault("XLA_FLAGS", " ".join(flags))
    devices.make_mesh(8 if is_cpu else None)
    gc.set_threshold(100_000, 50, 50)  # Tracing makes many objects, and few cycles.


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if session.config.getoption("--no-skips") and reporter.stats.get("skipped"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ.pop("T2T_DATA", None)
    os.environ["T2T_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    # Many tests, in all workers and their children, compile the same toy model.
    own = tmp_path_factory.getbasetemp()
    compiled = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "compiled"
    once = [sys.executable, toys.ROOT / "tests/support/compile_once.py", f"{compiled}-kernels.so"]
    os.environ["CXX"] = f"{shlex.join(map(str, once))} {os.environ.get('CXX') or 'g++'}"
    settings = {
        "compilation_cache_dir": str(compiled),
        "persistent_cache_min_compile_time_secs": 0.05,
    }
    for name, value in settings.items():
        os.environ[f"JAX_{name.upper()}"] = str(value)
        jax.config.update(f"jax_{name}", value)


@pytest.fixture(autouse=True)
def nothing_said_yet():
    notice_once.cache_clear()


@pytest.fixture(autouse=True)
def unchecked_exports(request, monkeypatch):
    """An export's check starts another process, which takes seconds to import the runtime."""
    if not request.node.get_closest_marker("checks_exports"):
        monkeypatch.setattr("t2t.tools.handover._check", lambda *arguments: None)


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("T2T_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def publisher(monkeypatch, empty_cache):
    """A server on loopback, to download from without the usual waits."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(downloads, "FIRST_WAIT_SECONDS", 0)
    with serving({}) as server:
        yield server


@pytest.fixture(scope="session")
def real_data():
    if not REAL_DATA:
        pytest.skip("needs the real data in T2T_DATA")
    return Path(REAL_DATA).absolute()


@pytest.fixture(scope="session")
def config_file(tmp_path_factory):
    return toys.write_project(tmp_path_factory.mktemp("project"))


@pytest.fixture(scope="session")
def finished_run(config_file, tmp_path_factory):
    """A trained toy run that all tests share. A test that writes to it takes the fixture `run`."""
    folder = tmp_path_factory.mktemp("runs") / "toy"
    t2t.train(t2t.load_config(config_file), folder)
    return folder


@pytest.fixture(scope="session")
def tune(config_file, finished_run, tmp_path_factory):
    """`tune(*overrides)` trains the toy model on, in a new run folder."""

    def tune(*overrides):
        folder = tmp_path_factory.mktemp("tuned") / "run"
        short = "train.steps=40", "train.checkpoint_every=20", "train.warmup_steps=5"
        init = f"train.init={finished_run}", "train.lr_scale=0.1", "train.average_last=2"
        t2t.train(t2t.load_config(config_file, *short, *init, *overrides), folder)
        return folder

    return tune


@pytest.fixture
def run(finished_run, tmp_path):
    return shutil.copytree(finished_run, tmp_path / "runs" / "toy")


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """Run `t2t` in this process, in an empty folder. Gives status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    return lambda *arguments, stdin=b"": toys.run_cli(arguments, stdin, capsys, monkeypatch)

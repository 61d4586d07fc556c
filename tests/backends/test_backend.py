"""`Backend` describes a device, and only `backends/` knows which kind of device that is."""

import ast
from types import SimpleNamespace

import jax.numpy as jnp
import numpy as np
import pytest

from t2t.backends import Backend, devices
from t2t.runtime import machine
from tests import toys

MAY_KNOW_THE_PLATFORM = (
    "backends/",
    "sizing/",  # The closed-form table of devices.
    "runtime/machine.py",  # Set-up's probe of the machine, without JAX.
    "tools/doctor.py",
    "tools/verify/",
)
PLATFORMS = {"cpu", "gpu", "cuda", "rocm", "tpu"}
PLATFORM_NAMES = {"default_backend", "platform_dependent", "device_kind", "compute_capability"}
PLATFORM_NAMES |= {"has_tpu", "find_accelerator", "is_cpu", "on_cpu", "CPU", "GPU", "TPU"}


def lines_that_test_a_platform(source):
    def tests_a_platform(node):
        match node:
            case ast.Attribute(value=ast.Name(id="sys" | "platform")):  # Python's own modules.
                return False
            case ast.Attribute(attr=name):
                return name == "platform" or name in PLATFORM_NAMES
            case ast.alias(name=name):
                return name in PLATFORM_NAMES
            case ast.Compare() | ast.MatchValue():
                return any(getattr(part, "value", None) in PLATFORMS for part in ast.walk(node))
        return False

    return sorted({node.lineno for node in ast.walk(ast.parse(source)) if tests_a_platform(node)})


def test_no_file_outside_backends_tests_a_platform():
    examples = "jax.default_backend()", "mesh.devices[0].platform", "kind in ('gpu', 'tpu')"
    assert lines_that_test_a_platform("\n".join([*examples, "sys.platform"])) == [1, 2, 3]
    package = toys.ROOT / "t2t"
    found = [
        f"{name}:{line}"
        for file in package.rglob("*.py")
        if not (name := file.relative_to(package).as_posix()).startswith(MAY_KNOW_THE_PLATFORM)
        for line in lines_that_test_a_platform(file.read_text())
    ]
    assert not found, "Ask Backend.of(mesh) what the devices can do."


@pytest.mark.parametrize(
    ("device", "dtype"),
    [
        ({"platform": "cpu"}, jnp.float32),
        ({"platform": "tpu"}, jnp.bfloat16),
        ({"platform": "gpu", "compute_capability": "6.0"}, jnp.float32),
        ({"platform": "gpu", "compute_capability": "8.0"}, jnp.bfloat16),
        ({"platform": "gpu", "compute_capability": "12.0"}, jnp.bfloat16),
        ({"platform": "gpu", "compute_capability": "gfx90a"}, jnp.float32),
    ],
)
def test_bf16_is_chosen_on_accelerators_that_have_it(device, dtype):
    backend = Backend.of(SimpleNamespace(devices=np.array([SimpleNamespace(**device)])))
    assert backend.compute_dtype("auto") == dtype
    assert [*map(backend.compute_dtype, ("bf16", "fp32"))] == [jnp.bfloat16, jnp.float32]


def test_inference_on_a_simulated_tpu_says_once_that_a_slice_would_wait(monkeypatch, capsys):
    monkeypatch.setattr(machine, "has_tpu", lambda: True)
    monkeypatch.setattr(devices, "_process_that_started_jax", None)
    monkeypatch.delenv("JAX_PLATFORMS")  # JAX has started already, so it stays on its devices.
    devices.local_mesh()
    devices.local_mesh()
    assert capsys.readouterr().err.count("part of a slice") == 1

"""What a device can do: its memory and its speed. And whether JAX has found the best one."""

import functools
import os
import time
from typing import Any

import jax
import jax.numpy as jnp
import psutil
from jax.sharding import Mesh, NamedSharding

from t2t import devices, machine

# The makers' dense bf16 figures in TFLOP/s, for one of JAX's devices: of a v2 or v3, half a chip.
_BF16_PEAKS = {
    "TPU v2": 22.5,
    "TPU v3": 61.5,
    "TPU v4": 275,
    "TPU v5 lite": 197,
    "TPU v5": 459,
    "TPU v5p": 459,
    "TPU v6 lite": 918,
    "NVIDIA A100-SXM4-40GB": 312,
    "NVIDIA A100-SXM4-80GB": 312,
    "NVIDIA A100-PCIE-40GB": 312,
    "NVIDIA A100 80GB PCIe": 312,
    "NVIDIA H100 80GB HBM3": 989,
    "NVIDIA H100 PCIe": 756,
    "NVIDIA H200": 989,
    "NVIDIA L4": 121,
}


def memory(mesh: Mesh) -> int:
    """Bytes that one device may use. JAX takes three quarters of a GPU, unless told otherwise."""
    own = mesh.local_devices
    limits = [(device.memory_stats() or {}).get("bytes_limit", 0) for device in own]
    return min(limits) if all(limits) else psutil.virtual_memory().total // len(own)


def peak_flops(mesh: Mesh, dtype: Any) -> float:
    """Of all devices together: the maker's figure if there is one, else a measured one."""
    nominal = _BF16_PEAKS.get(mesh.devices.flat[0].device_kind) if dtype == jnp.bfloat16 else None
    return mesh.size * (nominal * 1e12 if nominal else _measured(mesh, dtype))


@functools.cache
def _measured(mesh: Mesh, dtype: Any) -> float:
    own = devices.mesh_of(mesh.local_devices)
    return matmul_flops(own, dtype, seconds=0.3) / own.size


def matmul_flops(mesh: Mesh, dtype: Any, seconds: float) -> float:
    """FLOP/s of nothing but large matrix products, on all of one host's devices."""
    width = 512 if devices.is_cpu(mesh) else 8192
    x = jnp.ones((mesh.size * 2 * width, width), dtype, device=NamedSharding(mesh, devices.ROWS))
    weight = devices.place(jnp.full((width, width), 1 / width, dtype), mesh)
    with devices.matmul_precision(dtype):
        x = jnp.matmul(x, weight).block_until_ready()
        started, count = time.perf_counter(), 0
        while time.perf_counter() - started < seconds:
            x, count = jnp.matmul(x, weight).block_until_ready(), count + 1
    return count * 2 * x.size * width / (time.perf_counter() - started)


def idle_accelerator() -> str | None:
    """A warning, if the machine has a GPU or TPU and JAX runs on the CPU all the same."""
    if jax.default_backend() != "cpu" or (build := machine.find_accelerator()) == "cpu":
        return None
    hiding = [name for name in ("JAX_PLATFORMS", "CUDA_VISIBLE_DEVICES") if name in os.environ]
    return (
        f"Warning: this machine has a {'TPU' if build == 'tpu' else 'GPU'}, but JAX uses only the "
        f'CPU.\nIn a clone of t2t, run `make setup ACCEL={build}`, or `pip install ".[{build}]"`.'
        + "".join(f"\n{name}={os.environ[name]} may be hiding it." for name in hiding)
    )

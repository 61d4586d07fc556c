"""A device's memory and speed, and the check that JAX has found this machine's accelerator."""

import os
import time

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.typing import DTypeLike

from t2t.backends import devices, sharding
from t2t.errors import UserError
from t2t.runtime import machine
from t2t.sizing.hardware import DEVICES, GPU_MEMORY_FRACTION, Device, of_kind


def memory(mesh: Mesh) -> int:
    """Bytes that one device may use: by default, three quarters of a GPU's memory."""
    local_devices = mesh.local_devices
    limits = [(device.memory_stats() or {}).get("bytes_limit", 0) for device in local_devices]
    return min(limits) if all(limits) else machine.total_memory() // len(local_devices)


def peak_flops(mesh: Mesh, dtype: DTypeLike) -> float:
    """The peak FLOP/s of all devices together: the maker's figure, or else a measured one."""
    known = of_kind(mesh.devices.flat[0].device_kind) if dtype == jnp.bfloat16 else None
    return mesh.size * (known.flops("bf16") if known else _measured(mesh, dtype))


def at_hand(mesh: Mesh) -> Device:
    """The specification of one of the mesh's devices: the maker's if it is known, else measured."""
    first = mesh.devices.flat[0]
    if known := of_kind(first.device_kind):
        return known
    has_bf16 = devices.compute_dtype("auto", first) == jnp.bfloat16
    return DEVICES["cpu" if devices.is_cpu(mesh) else "v100"]._replace(
        name="cpu" if devices.is_cpu(mesh) else first.device_kind,
        gigabytes=memory(mesh) / 1e9 / (GPU_MEMORY_FRACTION if first.platform == "gpu" else 1),
        gigabytes_per_second=_reading_speed(mesh) / mesh.size / 1e9,
        fp32_teraflops=_measured(mesh, jnp.float32) / 1e12,
        bf16_teraflops=_measured(mesh, jnp.bfloat16) / 1e12 if has_bf16 else 0,
    )


def _reading_speed(mesh: Mesh) -> float:
    """Memory bandwidth in bytes per second, from a product too large for any cache."""
    weights = jnp.ones(
        (mesh.size * 2**15, 2**10), device=NamedSharding(mesh, sharding.BATCH_SHARDED)
    )
    vector, seconds = np.ones(2**10, np.float32), []
    for _ in range(6):
        started = time.perf_counter()
        (weights @ vector).block_until_ready()
        seconds.append(time.perf_counter() - started)
    return weights.nbytes / min(seconds)


def _measured(mesh: Mesh, dtype: DTypeLike) -> float:
    """One device's FLOP/s. It is the best of several trials, as other programs may slow some."""
    local_mesh = devices.mesh_of(mesh.local_devices)
    return max(matmul_flops(local_mesh, dtype, seconds=0.03) for _ in range(8)) / local_mesh.size


def matmul_flops(mesh: Mesh, dtype: DTypeLike, seconds: float) -> float:
    """FLOP/s of nothing but large matrix products, on all of one host's devices."""
    width = 512 if devices.is_cpu(mesh) else 8192
    x = jnp.ones(
        (mesh.size * 2 * width, width), dtype, device=NamedSharding(mesh, sharding.BATCH_SHARDED)
    )
    weight = sharding.to_devices(jnp.full((width, width), 1 / width, dtype), mesh)
    with devices.matmul_precision(dtype):
        x = jnp.matmul(x, weight).block_until_ready()
        started, count = time.perf_counter(), 0
        while time.perf_counter() - started < seconds:
            x, count = jnp.matmul(x, weight).block_until_ready(), count + 1
    return count * 2 * x.size * width / (time.perf_counter() - started)


def require_accelerator() -> None:
    """Refuse to train on the CPU of a machine with a GPU or TPU, unless the CPU was asked for."""
    if jax.default_backend() != "cpu":
        return
    hides_gpus = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if hides_gpus or (jax.config.values["jax_platforms"] or "").startswith("cpu"):
        return
    if complaint := machine.broken_nvidia_driver():
        raise UserError(
            f"This machine has an NVIDIA GPU, but its driver does not work: {complaint}\n"
            f"Install the driver again, or restart the machine. {devices.ON_THE_CPU}"
        )
    if (build := machine.find_accelerator()) == "cpu":
        return
    kind = "tpu" if build == "tpu" else "cuda"
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    raise UserError(
        f"This machine has a {'TPU' if kind == 'tpu' else 'GPU'}, but JAX can use only the CPU: "
        f"{_why_not(kind)}\n"
        + (f"CUDA_VISIBLE_DEVICES={visible} may be hiding it.\n" if visible else "")
        + f'In a clone of t2t, run `make setup ACCEL={build}`, or `pip install ".[{build}]"`. '
        + devices.ON_THE_CPU
    )


def _why_not(backend: str) -> str:
    try:
        jax.devices(backend)
    except RuntimeError as error:
        if "Unknown backend" not in str(error):
            return str(error)
    return "its plug-in for that is not installed, or failed to load with an error above."

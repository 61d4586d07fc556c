"""Which devices there are, how work is laid over them, and in what precision."""

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from t2t.errors import UserError

DATA_AXIS = "data"
WHOLE = PartitionSpec()
ROWS = PartitionSpec(DATA_AXIS)  # [rows, ...]
MICRO_BATCH_ROWS = PartitionSpec(None, DATA_AXIS)  # [micro-batches, rows, ...]

_MOST_CPU_DEVICES = 8  # Each holds a copy of the model.
# Simulated devices share cores, so one may reach a collective many minutes after another.
_PATIENCE = {
    "xla_cpu_collective_call_terminate_timeout_seconds": 86_400,
    "xla_cpu_collective_call_warn_stuck_timeout_seconds": 86_400,
    "xla_cpu_collective_timeout_seconds": 86_400,
}

Tree = TypeVar("Tree")


def make_mesh(count: int | None = None) -> Mesh:
    """`count` devices, or all. A CPU is split into simulated ones if JAX has not yet started."""
    flags = os.environ.get("XLA_FLAGS", "")
    missing = [f"--{name}={value}" for name, value in _PATIENCE.items() if name not in flags]
    os.environ["XLA_FLAGS"] = " ".join([flags, *missing]).strip()
    is_chosen = jax.config.values["jax_num_cpu_devices"] > 0 or "platform_device_count" in flags
    if not is_chosen:
        with contextlib.suppress(RuntimeError):  # JAX has started, and its devices stay.
            jax.config.update("jax_num_cpu_devices", count or min(cores(), _MOST_CPU_DEVICES))
    found = jax.devices()
    if count and count > len(found):
        raise UserError(
            f"train.devices is {count}, but JAX has {len(found)} ({found[0].device_kind}).\n"
            "Lower it, or leave it out to use them all. Simulated CPU devices can only be made "
            "before a process first uses JAX."
        )
    return Mesh(found[:count], (DATA_AXIS,), axis_types=(AxisType.Auto,))


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def place(tree: Tree, mesh: Mesh, spec: PartitionSpec = WHOLE) -> Tree:
    return jax.device_put(tree, NamedSharding(mesh, spec))


def on_each(function: Callable[..., Any], mesh: Mesh, inputs: Any, outputs: Any) -> Any:
    """`function` of each device's own share. Devices talk only where it says so."""
    # With check_vma, every gradient would be summed over the devices as soon as it is taken.
    return jax.shard_map(function, mesh=mesh, in_specs=inputs, out_specs=outputs, check_vma=False)


def is_cpu(mesh: Mesh) -> bool:
    return mesh.devices.flat[0].platform == "cpu"


def describe(mesh: Mesh) -> str:
    kind = mesh.devices.flat[0].device_kind
    return f"{mesh.size} x {kind}" + (f" ({cores()} cores)" if is_cpu(mesh) else "")


def compute_dtype(precision: str, device: Any) -> Any:
    """bf16 is in every TPU, and in NVIDIA's cards since compute capability 8."""
    if precision == "auto":
        capability = str(getattr(device, "compute_capability", "0"))
        major = capability.split(".")[0]  # AMD's cards give a name, such as gfx90a.
        has_bf16 = device.platform == "tpu" or (major.isdecimal() and int(major) >= 8)
        precision = "bf16" if has_bf16 else "fp32"
    return jnp.bfloat16 if precision == "bf16" else jnp.float32


def matmul_precision(dtype: Any) -> Any:
    """A context in which fp32 means fp32. Left alone, GPUs multiply in TF32 and TPUs in bf16."""
    return jax.default_matmul_precision("highest" if dtype == jnp.float32 else "default")


@contextlib.contextmanager
def explaining_memory(remedy: str) -> Iterator[None]:
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        raise UserError(f"A device ran out of memory.\n{remedy}") from error


def micro_batch_tokens(mesh: Mesh, d_model: int) -> int:
    """On a CPU, what stays in its caches. Elsewhere, room for one P100's share in the paper."""
    return max(256, d_model) if is_cpu(mesh) else 4608

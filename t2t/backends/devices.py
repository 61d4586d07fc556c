"""The mesh of devices, and the precision in which they compute."""

import contextlib
import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, Mesh
from jax.typing import DTypeLike
from jaxlib import xla_client

from t2t.backends import compilation_cache, multihost
from t2t.errors import UserError
from t2t.runtime.environment import environment, environment_defaults
from t2t.runtime.machine import cores
from t2t.sizing.hardware import GPU_MEMORY_FRACTION

DATA_AXIS = "data"

ON_THE_CPU = "To use the CPU on purpose, set JAX_PLATFORMS=cpu."

_MOST_CPU_DEVICES = 8  # Each holds a copy of the model.
_MOST_ON_A_HOST = 256  # Each simulated device is a thread, and XLA aborts if it cannot start one.
# Without a fraction, JAX 0.12 may take all of a GPU, and leave nothing for NCCL and cuDNN.
_MEMORY_FRACTION_VARIABLES = "XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION"
_XLA_FLAGS = {
    # Simulated devices share cores, so one may reach a collective many minutes after another.
    "xla_cpu_collective_call_terminate_timeout_seconds": 86_400,
    "xla_cpu_collective_call_warn_stuck_timeout_seconds": 86_400,
    "xla_cpu_collective_timeout_seconds": 86_400,
    # With sharded autotuning, a host would wait forever for one that had the program cached.
    "xla_gpu_shard_autotuning": "false",
}

_starting_process: int | None = None


def check_not_forked() -> None:
    """Raise an error in a process that was forked after JAX had started, where JAX would hang."""
    if _starting_process not in (None, os.getpid()):
        raise UserError(
            "This process was forked from one that had loaded or trained a model, and JAX cannot "
            "run in it, because a fork does not copy JAX's threads.\nStart workers with "
            'multiprocessing.get_context("spawn") and load the model in each, or use threads, '
            "which can share one model."
        )


def make_mesh(count: int | None = None) -> Mesh:
    """A mesh of `count` devices from all hosts, or of all devices if `count` is None.

    If JAX has not yet started, a CPU is split into that many simulated devices.
    """
    each, uneven = divmod(count or 0, multihost.count())
    if uneven:
        raise UserError(f"train.devices is {count}, which {multihost.count()} hosts cannot share.")
    if each > _MOST_ON_A_HOST:
        raise UserError(f"train.devices is {count}, and a host can have at most {_MOST_ON_A_HOST}.")
    devices = _start(cpu_devices=each or min(cores(), _MOST_CPU_DEVICES))
    if count and count > len(devices):
        raise UserError(
            f"train.devices is {count}, but JAX has {len(devices)} ({devices[0].device_kind}).\n"
            "Lower it, or leave it out to use them all. Simulated CPU devices can only be made "
            "before a process first uses JAX."
        )
    if count:
        by_host = [jax.local_devices(host)[:each] for host in range(jax.process_count())]
        devices = [device for device in devices if device in by_host[device.process_index]]
    return mesh_of(devices)


def cannot_start(error: Exception) -> UserError:
    return UserError(
        f"JAX cannot use this machine's accelerator: {error}\nCheck the driver, that no other "
        "process holds the device, and that LD_LIBRARY_PATH names no other CUDA than the one that "
        f"pip installed. {ON_THE_CPU}"
    )


def local_mesh() -> Mesh:
    """A mesh of this host's devices, for inference. GPU memory is then allocated as needed."""
    with environment_defaults(XLA_PYTHON_CLIENT_PREALLOCATE="false"):  # JAX reads it as it starts.
        return mesh_of(make_mesh().local_devices)


def mesh_of(devices: list[jax.Device]) -> Mesh:
    return Mesh(np.array(devices), (DATA_AXIS,), axis_types=(AxisType.Auto,))


def _start(cpu_devices: int) -> list[jax.Device]:
    """Start JAX with t2t's XLA flags and that many CPU devices, unless the user has set them."""
    global _starting_process
    check_not_forked()
    _starting_process = os.getpid()
    flags = os.environ.get("XLA_FLAGS", "")
    missing = [f"--{name}={value}" for name, value in _XLA_FLAGS.items() if name not in flags]
    is_chosen = jax.config.values["jax_num_cpu_devices"] > 0 or "platform_device_count" in flags
    if not is_chosen:
        with contextlib.suppress(RuntimeError):  # JAX has started, and its devices stay.
            jax.config.update("jax_num_cpu_devices", cpu_devices)
    compilation_cache.configure()
    variables = {"XLA_FLAGS": " ".join([flags, *missing]).strip()}
    if not any(map(os.environ.get, _MEMORY_FRACTION_VARIABLES)):
        variables[_MEMORY_FRACTION_VARIABLES[0]] = str(GPU_MEMORY_FRACTION)
    with environment(**variables):
        # jaxlib and each plug-in read the flags once. jaxlib does so when it first makes compile
        # options, which without the CPU's backend would be after this block.
        xla_client.CompileOptions()
        try:
            return jax.devices()
        except RuntimeError as error:
            raise cannot_start(error) from error


def is_gpu_memory_held_back(mesh: Mesh) -> bool:
    """Whether JAX has only t2t's default fraction of a GPU, so that the user could give it more."""
    is_gpu = mesh.devices.flat[0].platform == "gpu"
    return is_gpu and not any(map(os.environ.get, _MEMORY_FRACTION_VARIABLES))


def is_cpu(mesh: Mesh) -> bool:
    return mesh.devices.flat[0].platform == "cpu"


def describe(mesh: Mesh) -> str:
    text = f"{mesh.size} x {mesh.devices.flat[0].device_kind}"
    text += f" ({cores()} cores)" if is_cpu(mesh) else ""
    return text + (f" on {multihost.count()} hosts" if mesh.is_multi_process else "")


def compute_dtype(precision: str, device: jax.Device) -> DTypeLike:
    """The dtype of matrix products for `precision`. "auto" is bf16 if the device has it.

    Every TPU has bf16, and so do NVIDIA's cards from compute capability 8.
    """
    if precision == "auto":
        capability = str(getattr(device, "compute_capability", "0"))
        major = capability.split(".")[0]  # AMD's cards give a name, such as gfx90a.
        has_bf16 = device.platform == "tpu" or (major.isdecimal() and int(major) >= 8)
        precision = "bf16" if has_bf16 else "fp32"
    return jnp.bfloat16 if precision == "bf16" else jnp.float32


def matmul_precision(dtype: DTypeLike) -> AbstractContextManager[object]:
    """A context in which fp32 means fp32. Left alone, GPUs multiply in TF32 and TPUs in bf16."""
    return jax.default_matmul_precision("highest" if dtype == jnp.float32 else "default")


def is_out_of_memory(error: BaseException) -> bool:
    """Whether a device's main memory ran out, so that a smaller batch may help.

    A kernel that overflows a TPU's VMEM or SMEM, or a GPU's shared memory, has the same status.
    """
    text = str(error)
    is_on_chip = re.search(
        r"(?i)memory space [vs]mem|space=[vs]mem|scoped vmem|shared memory", text
    )
    return "RESOURCE_EXHAUSTED" in text and not is_on_chip


@contextlib.contextmanager
def explaining_memory(remedy: str) -> Iterator[None]:
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if not is_out_of_memory(error):
            raise
        raise UserError(f"A device ran out of memory.\n{remedy}") from error

"""Starting the devices as a mesh, checking that they work, and measuring their memory and speed.

Whatever can be wrong with a machine is tested as the devices start, because the first train step
comes only after the corpus has been downloaded and prepared.
"""

import contextlib
import os
import platform
import re
import textwrap
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import partial

import jax
import jax.numpy as jnp
import jaxlib
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.typing import DTypeLike
from jaxlib import xla_client

from t2t.backends import Backend, multihost, sharding, watchdog
from t2t.backends.sharding import DATA_AXIS
from t2t.errors import UserError
from t2t.runtime import machine, process
from t2t.runtime.cache import make_private, programs_folder
from t2t.runtime.console import notice
from t2t.runtime.files import check_writable, fingerprint, locate, nearest_existing
from t2t.runtime.process import environment, environment_defaults, seconds_from
from t2t.sizing.known_devices import DEVICES, GPU_MEMORY_FRACTION, Device, device_of_kind

_MOST_CPU_DEVICES = 8  # The default is capped, as each simulated device copies the model.
# Larger counts are refused: each simulated CPU device is a thread, and XLA aborts the process if it
# cannot start one.
_MOST_DEVICES_ON_A_HOST = 256
# Without a memory fraction, JAX 0.12 may take all of a GPU, and leave nothing for NCCL and cuDNN.
_MEMORY_FRACTION_VARIABLES = "XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION"
_XLA_FLAGS = {
    # Simulated devices share cores, so one may reach a collective many minutes after another.
    "xla_cpu_collective_call_terminate_timeout_seconds": 86_400,
    "xla_cpu_collective_call_warn_stuck_timeout_seconds": 86_400,
    "xla_cpu_collective_timeout_seconds": 86_400,
    # If hosts divided the autotuning, a host could wait forever for the results of another, which
    # found the program in its cache and so never tunes it.
    "xla_gpu_shard_autotuning": "false",
}
_JAX_CACHE_FOLDER = "jax_compilation_cache_dir"
_BUCKET_TIMEOUT_SECONDS = 30
_ALL_REDUCE_TIMEOUT_SECONDS = 90
_ALL_REDUCE_VALUES = 2**18  # Per device. Enough that NCCL uses the same links as in training.
_CPU_ADVICE = "To use the CPU on purpose, set JAX_PLATFORMS=cpu."
_NCCL_ADVICE = (
    "On GPUs, NCCL_DEBUG=INFO shows the cause. On one host, try NCCL_P2P_DISABLE=1, and give a "
    "container --shm-size=1g. Between hosts, open all ports and check NCCL_SOCKET_IFNAME."
)

_process_that_started_jax: int | None = None
_writable_buckets: set[str] = set()


# Making a mesh


def init_mesh(count: int | None, is_for_training: bool = True) -> Mesh:
    """Make a mesh of `count` devices from all hosts, and test that they compute and communicate.

    Decoding on one host uses no collective, so without `is_for_training` that test is left out.
    """
    seconds = seconds_from("T2T_JOIN_SECONDS", multihost.JOIN_SECONDS)
    complaint = f"The devices did not start within {seconds} seconds.\n{_NCCL_ADVICE}"
    with multihost.allowing_silence():
        with watchdog.deadline(seconds, complaint):
            mesh = make_mesh(count)
        if jax.process_count() != multihost.count():
            raise UserError(
                f"JAX's devices are on {jax.process_count()} hosts, but {multihost.count()} "
                "joined.\nGive every host the same build of JAX, and join the hosts before any "
                "other code uses JAX."
            )
        with watchdog.deadline(seconds, complaint):
            multihost.barrier()
        watchdog.step_seconds()  # This refuses an invalid T2T_STEP_SECONDS now, and not at step 1.
        if jax.default_backend() != "cpu":
            _check_matmul()
        if mesh.is_multi_process or (mesh.size > 1 and is_for_training):
            _check_all_reduce(mesh)
    return mesh


def make_mesh(count: int | None = None) -> Mesh:
    """Return a mesh of `count` devices from all hosts, or of all devices if `count` is None.

    If JAX has not yet started, a CPU is split into that many simulated devices.
    """
    per_host, remainder = divmod(count or 0, multihost.count())
    if remainder:
        raise UserError(f"train.devices is {count}, which {multihost.count()} hosts cannot share.")
    if per_host > _MOST_DEVICES_ON_A_HOST:
        raise UserError(
            f"train.devices is {count}, and a host can have at most {_MOST_DEVICES_ON_A_HOST}."
        )
    devices = _start_jax(cpu_devices=per_host or min(machine.cores(), _MOST_CPU_DEVICES))
    if count and count > len(devices):
        raise UserError(
            f"train.devices is {count}, but JAX has {len(devices)} ({devices[0].device_kind}).\n"
            "Lower it, or leave it out to use them all. Simulated CPU devices can only be made "
            "before a process first uses JAX."
        )
    if count:
        by_host = [jax.local_devices(host)[:per_host] for host in range(jax.process_count())]
        devices = [device for device in devices if device in by_host[device.process_index]]
    return mesh_of(devices)


def local_mesh() -> Mesh:
    """Return a mesh of this host's devices for inference, allocating GPU memory only as needed."""
    is_starting_alone = _process_that_started_jax is None and multihost.count() == 1
    if is_starting_alone and os.environ.get("JAX_PLATFORMS") != "cpu" and machine.has_tpu():
        notice(f"If this TPU is part of a slice, JAX now waits for the other hosts. {_CPU_ADVICE}")
    with environment_defaults(XLA_PYTHON_CLIENT_PREALLOCATE="false"):  # JAX reads it as it starts.
        return mesh_of(make_mesh().local_devices)


def mesh_of(devices: list[jax.Device]) -> Mesh:
    return Mesh(np.array(devices), (DATA_AXIS,), axis_types=(AxisType.Auto,))


def describe(mesh: Mesh) -> str:
    """Describe the mesh in words, such as "8 x NVIDIA H100 80GB HBM3 on 2 hosts"."""
    text = f"{mesh.size} x {mesh.devices.flat[0].device_kind}"
    text += f" ({machine.cores()} cores)" if Backend.of(mesh).platform == "cpu" else ""
    return text + (f" on {multihost.count()} hosts" if mesh.is_multi_process else "")


def _start_jax(cpu_devices: int) -> list[jax.Device]:
    """Start JAX and return its devices. The user's XLA flags and CPU device count override ours."""
    global _process_that_started_jax
    check_not_forked()
    _process_that_started_jax = os.getpid()
    flags = os.environ.get("XLA_FLAGS", "")
    missing = [f"--{name}={value}" for name, value in _XLA_FLAGS.items() if name not in flags]
    is_chosen = jax.config.values["jax_num_cpu_devices"] > 0 or "platform_device_count" in flags
    if not is_chosen:
        with contextlib.suppress(RuntimeError):  # JAX has started already, and keeps its devices.
            jax.config.update("jax_num_cpu_devices", cpu_devices)
    _configure_compilation_cache()
    variables = {"XLA_FLAGS": " ".join([flags, *missing]).strip()}
    if not any(map(os.environ.get, _MEMORY_FRACTION_VARIABLES)):
        variables[_MEMORY_FRACTION_VARIABLES[0]] = str(GPU_MEMORY_FRACTION)
    with environment(**variables):
        # Make jaxlib read XLA_FLAGS now, while our flags are set. It reads them once, when it first
        # makes compile options, and with JAX_PLATFORMS=cuda that would be after this block.
        xla_client.CompileOptions()
        try:
            return jax.devices()
        except RuntimeError as error:
            raise _accelerator_error(error) from error


def _configure_compilation_cache() -> None:
    """Point JAX's compilation cache at the user's folder if that is usable, or else at t2t's."""
    # XLA would keep a GPU's autotuning results in a folder beside the programs. Processes that
    # share that folder have crashed on each other's half-written files, and it cannot be a bucket.
    if "JAX_PERSISTENT_CACHE_ENABLE_XLA_CACHES" not in os.environ:
        jax.config.update("jax_persistent_cache_enable_xla_caches", "none")
    chosen = jax.config.values[_JAX_CACHE_FOLDER]
    if chosen and chosen.startswith("gs://") and not _prepare_cache_bucket(chosen):
        jax.config.update(_JAX_CACHE_FOLDER, None)
    if jax.config.values[_JAX_CACHE_FOLDER] is None:
        # A program that was compiled for one CPU may use instructions that another CPU lacks.
        cpu = fingerprint(platform.machine(), sorted(machine.cpu_features()))[:8]
        folder = programs_folder() / f"jaxlib-{jaxlib.__version__}-{cpu}"
        if os.access(nearest_existing(folder), os.W_OK):
            make_private(folder.parent)
            jax.config.update(_JAX_CACHE_FOLDER, str(folder))
            if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
                jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


def _prepare_cache_bucket(bucket: str) -> bool:
    """Test whether the cloud bucket is writable. An unusable one would stall every compilation."""
    if bucket in _writable_buckets:
        return True
    problems = [f"The bucket did not answer within {_BUCKET_TIMEOUT_SECONDS} seconds."]

    def probe() -> None:
        try:
            check_writable(locate(bucket), "")
            problems.append("")
        except UserError as error:
            problems.append(str(error).strip())

    prober = threading.Thread(target=probe, daemon=True)
    prober.start()
    prober.join(_BUCKET_TIMEOUT_SECONDS)
    if problems[-1]:
        notice(f"Compiled programs stay on this machine, and not in {bucket}. {problems[-1]}")
        return False
    process.keep_from_tensorflow()
    _writable_buckets.add(bucket)
    return True


# Checking that the devices work


def check_not_forked() -> None:
    """Raise an error in a process that was forked after JAX had started, where JAX would hang."""
    if _process_that_started_jax not in (None, os.getpid()):
        raise UserError(
            "This process was forked from one that had loaded or trained a model, and JAX cannot "
            "run in it, because a fork does not copy JAX's threads.\nStart workers with "
            'multiprocessing.get_context("spawn") and load the model in each, or use threads, '
            "which can share one model."
        )


def require_accelerator() -> None:
    """Refuse to train on the CPU of a machine with a GPU or TPU, unless the CPU was asked for."""
    if jax.default_backend() != "cpu":
        return
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible in ("", "-1") or (jax.config.values["jax_platforms"] or "").startswith("cpu"):
        return
    if complaint := machine.broken_nvidia_driver():
        raise UserError(
            f"This machine has an NVIDIA GPU, but its driver does not work: {complaint}\n"
            f"Install the driver again, or restart the machine. {_CPU_ADVICE}"
        )
    if (build := machine.find_accelerator()) == "cpu":
        return
    kind, jax_backend = ("TPU", "tpu") if build == "tpu" else ("GPU", "cuda")
    raise UserError(
        f"This machine has a {kind}, but JAX can use only the CPU: {_why_missing(jax_backend)}\n"
        + (f"CUDA_VISIBLE_DEVICES={visible} may be hiding it.\n" if visible else "")
        + f'In a clone of t2t, run `make setup ACCEL={build}`, or `pip install ".[{build}]"`. '
        + _CPU_ADVICE
    )


def _why_missing(jax_backend: str) -> str:
    try:
        jax.devices(jax_backend)
    except RuntimeError as error:
        if "Unknown backend" not in str(error):
            return str(error)
    return f"its {jax_backend} plug-in is not installed, or failed to load with an error above."


def _accelerator_error(cause: Exception) -> UserError:
    return UserError(
        f"JAX cannot use this machine's accelerator: {cause}\nCheck the driver, that no other "
        "process holds the device, and that LD_LIBRARY_PATH names no other CUDA than the one that "
        f"pip installed. {_CPU_ADVICE}"
    )


def _check_matmul() -> None:
    """Multiply two matrices now, because CUDA's libraries load, and may fail, only on first use."""
    try:
        square = jnp.ones((128, 128))
        watchdog.block_until_ready(square @ square)
    except jax.errors.JaxRuntimeError as error:
        raise _accelerator_error(error) from error


def _check_all_reduce(mesh: Mesh) -> None:
    """Run an all-reduce now, because NCCL connects, and may fail or hang, only on first use."""
    problem = f"The devices ({describe(mesh)}) cannot talk to each other: a sum over them"
    seconds = seconds_from("T2T_JOIN_SECONDS", _ALL_REDUCE_TIMEOUT_SECONDS)
    complaint = (
        f"{problem} did not end within {seconds} seconds.\n{_NCCL_ADVICE} A large cluster may need "
        "a higher T2T_JOIN_SECONDS."
    )
    numbers = np.arange(1, mesh.size + 1, dtype=np.float32)
    try:
        with watchdog.deadline(seconds, complaint):
            totals = _sum_over_devices(mesh, numbers)
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        raise UserError(
            f"{problem} failed. {textwrap.shorten(str(error), 500)}\n{_NCCL_ADVICE}"
        ) from error
    if not all((total == numbers.sum()).all() for total in totals):
        raise UserError(f"{problem} gave a wrong result.\n{_NCCL_ADVICE}")


def _sum_over_devices(mesh: Mesh, numbers: np.ndarray) -> list[np.ndarray]:
    """All-reduce many copies of each device's number, and return each local device's result."""
    spec, all_reduce = sharding.BATCH_SHARDED, partial(jax.lax.psum, axis_name=DATA_AXIS)
    program = jax.jit(sharding.shard_map(all_reduce, mesh, spec, spec))
    totals = program(sharding.to_devices(numbers.repeat(_ALL_REDUCE_VALUES), mesh, spec))
    return [np.asarray(shard.data) for shard in totals.addressable_shards]


# Memory


def memory(mesh: Mesh) -> int:
    """Return the bytes that one device may use: by default, three quarters of a GPU's memory."""
    local_devices = mesh.local_devices
    limits = [(device.memory_stats() or {}).get("bytes_limit", 0) for device in local_devices]
    return min(limits) if all(limits) else machine.total_memory() // len(local_devices)


def is_gpu_memory_held_back(mesh: Mesh) -> bool:
    """Whether JAX is limited to t2t's default fraction of GPU memory, which the user can raise."""
    is_gpu = Backend.of(mesh).platform == "gpu"
    return is_gpu and not any(map(os.environ.get, _MEMORY_FRACTION_VARIABLES))


def is_out_of_memory(error: BaseException) -> bool:
    """Whether a device's main memory ran out, so that a smaller batch may help.

    XLA reports the same status for a kernel that overflows a TPU's VMEM or SMEM, or a GPU's shared
    memory. A smaller batch does not help with those.
    """
    text = str(error)
    is_on_chip = re.search(
        r"(?i)memory space [vs]mem|space=[vs]mem|scoped vmem|shared memory", text
    )
    return "RESOURCE_EXHAUSTED" in text and not is_on_chip


@contextlib.contextmanager
def explaining_memory(remedy: str) -> Iterator[None]:
    """Turn XLA's out-of-memory errors in the block into a `UserError` that advises `remedy`."""
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if not is_out_of_memory(error):
            raise
        raise UserError(f"A device ran out of memory.\n{remedy}") from error


# Precision and speed


def matmul_precision(dtype: DTypeLike) -> AbstractContextManager[object]:
    """Return a context that keeps fp32 products in full fp32, not a GPU's TF32 or a TPU's bf16."""
    return jax.default_matmul_precision("highest" if dtype == jnp.float32 else "default")


def peak_flops(mesh: Mesh, dtype: DTypeLike) -> float:
    """Return the total peak FLOP/s of the mesh's devices: the maker's figure, or a measured one."""
    known = device_of_kind(mesh.devices.flat[0].device_kind) if dtype == jnp.bfloat16 else None
    return mesh.size * (known.flops("bf16") if known else _measure_device_flops(mesh, dtype))


def specification(mesh: Mesh) -> Device:
    """Return one device's memory and speed: the maker's figures if known, or else measured ones."""
    backend, kind = Backend.of(mesh), mesh.devices.flat[0].device_kind
    if known := device_of_kind(kind):
        return known
    template = DEVICES["cpu"] if backend.platform == "cpu" else DEVICES["v100"]._replace(name=kind)
    return template._replace(
        gigabytes=memory(mesh) / 1e9 / (GPU_MEMORY_FRACTION if backend.platform == "gpu" else 1),
        gigabytes_per_second=_measure_bandwidth(mesh) / mesh.size / 1e9,
        fp32_teraflops=_measure_device_flops(mesh, jnp.float32) / 1e12,
        bf16_teraflops=_measure_device_flops(mesh, jnp.bfloat16) / 1e12 if backend.has_bf16 else 0,
    )


def matmul_flops(mesh: Mesh, dtype: DTypeLike, seconds: float) -> float:
    """Measure the FLOP/s of large matrix products, on all the devices of a single host's mesh."""
    width = 512 if Backend.of(mesh).platform == "cpu" else 8192
    x = jnp.ones(
        (mesh.size * 2 * width, width), dtype, device=NamedSharding(mesh, sharding.BATCH_SHARDED)
    )
    weight = sharding.to_devices(jnp.full((width, width), 1 / width, dtype), mesh)
    with matmul_precision(dtype):
        x = jnp.matmul(x, weight).block_until_ready()
        started, count = time.perf_counter(), 0
        while time.perf_counter() - started < seconds:
            x, count = jnp.matmul(x, weight).block_until_ready(), count + 1
    return count * 2 * x.size * width / (time.perf_counter() - started)


def _measure_device_flops(mesh: Mesh, dtype: DTypeLike) -> float:
    """Measure one device's FLOP/s as the best of several trials, since other programs interfere."""
    local = mesh_of(mesh.local_devices)
    return max(matmul_flops(local, dtype, seconds=0.03) for _ in range(8)) / local.size


def _measure_bandwidth(mesh: Mesh) -> float:
    """Measure the mesh's memory bandwidth in bytes per second, with a matrix too large to cache."""
    weights = jnp.ones(
        (mesh.size * 2**15, 2**10), device=NamedSharding(mesh, sharding.BATCH_SHARDED)
    )
    vector, seconds = np.ones(2**10, np.float32), []
    for _ in range(6):
        started = time.perf_counter()
        (weights @ vector).block_until_ready()
        seconds.append(time.perf_counter() - started)
    return weights.nbytes / min(seconds)

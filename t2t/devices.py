"""Which devices there are, how work is laid over them, and in what precision."""

import contextlib
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from t2t import compilation_cache, hosts
from t2t.errors import UserError
from t2t.system.machine import cores

DATA_AXIS = "data"
WHOLE = PartitionSpec()
ROWS = PartitionSpec(DATA_AXIS)  # [rows, ...]
MICRO_BATCH_ROWS = PartitionSpec(None, DATA_AXIS)  # [micro-batches, rows, ...]

ON_THE_CPU = "To use the CPU on purpose, set JAX_PLATFORMS=cpu."

_MOST_CPU_DEVICES = 8  # Each holds a copy of the model.
_MOST_ON_A_HOST = 256  # Each simulated device is a thread, and XLA aborts if it cannot start one.
_XLA_FLAGS = {
    # Simulated devices share cores, so one may reach a collective many minutes after another.
    "xla_cpu_collective_call_terminate_timeout_seconds": 86_400,
    "xla_cpu_collective_call_warn_stuck_timeout_seconds": 86_400,
    "xla_cpu_collective_timeout_seconds": 86_400,
    # Or a host that compiles waits for the help of one that found the program in its cache.
    "xla_gpu_shard_autotuning": "false",
}

Tree = TypeVar("Tree")


def make_mesh(count: int | None = None) -> Mesh:
    """`count` devices, or all, of all hosts. A CPU is split up if JAX has not yet started."""
    each, uneven = divmod(count or 0, hosts.count())
    if uneven:
        raise UserError(f"train.devices is {count}, which {hosts.count()} hosts cannot share.")
    if each > _MOST_ON_A_HOST:
        raise UserError(f"train.devices is {count}, and a host can have at most {_MOST_ON_A_HOST}.")
    _configure(cpu_devices=each or min(cores(), _MOST_CPU_DEVICES))
    try:
        found = jax.devices()
    except RuntimeError as error:
        raise cannot_start(error) from error
    if count and count > len(found):
        raise UserError(
            f"train.devices is {count}, but JAX has {len(found)} ({found[0].device_kind}).\n"
            "Lower it, or leave it out to use them all. Simulated CPU devices can only be made "
            "before a process first uses JAX."
        )
    if count:
        by_host = [jax.local_devices(host)[:each] for host in range(jax.process_count())]
        found = [device for device in found if device in by_host[device.process_index]]
    return mesh_of(found)


def cannot_start(error: Exception) -> UserError:
    return UserError(
        f"JAX cannot use this machine's accelerator: {error}\nCheck the driver, that no other "
        "process holds the device, and that LD_LIBRARY_PATH names no other CUDA than the one that "
        f"pip installed. {ON_THE_CPU}"
    )


def own_mesh() -> Mesh:
    """This host's devices, for using a model. That takes only as much of a GPU as it needs."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # JAX reads it as it starts.
    return mesh_of(make_mesh().local_devices)


def mesh_of(found: list[Any]) -> Mesh:
    return Mesh(np.array(found), (DATA_AXIS,), axis_types=(AxisType.Auto,))


def _configure(cpu_devices: int) -> None:
    """Whatever of this the user has set stays as it is."""
    flags = os.environ.get("XLA_FLAGS", "")
    missing = [f"--{name}={value}" for name, value in _XLA_FLAGS.items() if name not in flags]
    os.environ["XLA_FLAGS"] = " ".join([flags, *missing]).strip()
    is_chosen = jax.config.values["jax_num_cpu_devices"] > 0 or "platform_device_count" in flags
    if not is_chosen:
        with contextlib.suppress(RuntimeError):  # JAX has started, and its devices stay.
            jax.config.update("jax_num_cpu_devices", cpu_devices)
    compilation_cache.configure()


def specs_for(tree: Any, mesh: Mesh, shard: bool, stacked: bool = False) -> Any:
    """With `shard`, a matrix is split along the first axis that the devices can share evenly.

    If the arrays are `stacked`, each tensor in them is split as it would be alone.
    """
    first = 1 if stacked else 0

    def spec(array: Any) -> PartitionSpec:
        axes = [axis for axis in range(first, array.ndim) if array.shape[axis] % mesh.size == 0]
        is_split = shard and axes and array.ndim - first > 1
        return PartitionSpec(*[None] * axes[0], DATA_AXIS) if is_split else WHOLE

    return jax.tree.map(spec, tree)


def keep_to(specs: Any, tree: Tree, mesh: Mesh) -> Tree:
    """Within a compiled function, leave the compiler no choice of where `tree` ends up."""
    shardings = jax.tree.map(lambda spec: NamedSharding(mesh, spec), specs)
    return jax.lax.with_sharding_constraint(tree, shardings)


def place(tree: Tree, mesh: Mesh, spec: PartitionSpec = WHOLE) -> Tree:
    """What every host has whole, on the devices."""
    sharding = NamedSharding(mesh, spec)
    if not mesh.is_multi_process:
        return jax.device_put(tree, sharding)

    def leaf(array: Any) -> Any:
        if isinstance(array, jax.Array) and not array.is_fully_addressable:
            return jax.device_put(array, sharding)
        array = np.asarray(array)  # device_put would send it to all hosts, to compare it.
        return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)

    return jax.tree.map(leaf, tree)


def place_to_read(arrays: dict[str, Any], mesh: Mesh) -> dict[str, Any]:
    """`place`, for what is never donated. A CPU's devices then share one copy."""
    if is_cpu(mesh) and all(isinstance(array, np.ndarray) for array in arrays.values()):
        # JAX takes over an array that it has aligned itself, and copies any other.
        first = mesh.local_devices[0]
        with ThreadPoolExecutor(cores()) as workers:
            aligned = workers.map(lambda x: np.asarray(jax.device_put(x, first)), arrays.values())
            arrays = dict(zip(arrays, aligned, strict=True))
    return place(arrays, mesh)


def own_places(mesh: Mesh) -> tuple[int, ...]:
    """Where this host's devices stand in the mesh."""
    here = jax.process_index()
    return tuple(i for i, device in enumerate(mesh.devices.flat) if device.process_index == here)


def place_own(tree: Tree, mesh: Mesh, spec: PartitionSpec) -> Tree:
    """Arrays of which each host has only its own devices' rows, in the mesh's order."""
    sharding, axis = NamedSharding(mesh, spec), tuple(spec).index(DATA_AXIS)
    if not mesh.is_multi_process:
        return jax.device_put(tree, sharding)
    own = mesh.devices[list(own_places(mesh))].tolist()

    def leaf(array: np.ndarray) -> jax.Array:
        shape = list(array.shape)
        shape[axis] = shape[axis] // len(own) * mesh.size
        parts = jax.device_put(np.split(array, len(own), axis), own)
        return jax.make_array_from_single_device_arrays(tuple(shape), sharding, parts)

    return jax.tree.map(leaf, tree)


def fetch(tree: Tree) -> Tree:
    """A whole copy in every host's memory. All hosts must call it."""

    def leaf(array: jax.Array) -> np.ndarray:
        if not array.is_fully_addressable and not array.is_fully_replicated:
            array = place(array, array.sharding.mesh)  # type: ignore[attr-defined]
        return np.array(array)

    return jax.tree.map(leaf, tree)


def snapshot(tree: Tree) -> Tree:
    """A copy on this host's devices, without waiting for it. What is replicated is copied once."""
    if all(array.is_fully_replicated for array in jax.tree.leaves(tree)):
        tree = jax.tree.map(lambda array: array.addressable_data(0), tree)
    return _copy(tree)


@jax.jit
def _copy(tree: Tree) -> Tree:
    return jax.tree.map(jnp.copy, tree)


def on_each(function: Callable[..., Any], mesh: Mesh, inputs: Any, outputs: Any) -> Any:
    """`function` of each device's own share. Devices talk only where it says so."""
    # With check_vma, every gradient would be summed over the devices as soon as it is taken.
    return jax.shard_map(function, mesh=mesh, in_specs=inputs, out_specs=outputs, check_vma=False)


def is_cpu(mesh: Mesh) -> bool:
    return mesh.devices.flat[0].platform == "cpu"


def describe(mesh: Mesh) -> str:
    text = f"{mesh.size} x {mesh.devices.flat[0].device_kind}"
    text += f" ({cores()} cores)" if is_cpu(mesh) else ""
    return text + (f" on {hosts.count()} hosts" if mesh.is_multi_process else "")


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


def is_out_of_memory(error: Exception) -> bool:
    return "RESOURCE_EXHAUSTED" in str(error)


@contextlib.contextmanager
def explaining_memory(remedy: str) -> Iterator[None]:
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if not is_out_of_memory(error):
            raise
        raise UserError(f"A device ran out of memory.\n{remedy}") from error

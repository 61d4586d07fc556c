"""How arrays are laid over the mesh: replicated, sharded by batch, or fully sharded (FSDP)."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import PyTree

from t2t.backends import Backend, watchdog
from t2t.runtime.machine import cores

DATA_AXIS = "data"  # The mesh's only axis.
REPLICATED = PartitionSpec()
BATCH_SHARDED = PartitionSpec(DATA_AXIS)  # [rows, ...]
MICRO_BATCH_SHARDED = PartitionSpec(None, DATA_AXIS)  # [micro-batches, rows, ...]

Tree = TypeVar("Tree")


def fsdp_specs(tree: PyTree, mesh: Mesh, shard: bool, stacked: bool = False) -> PyTree:
    """Return each array's partition spec: fully sharded (FSDP) if `shard`, or else replicated.

    A matrix is split along its first axis whose size is divisible by the number of devices. If
    `stacked`, axis 0 indexes a stack of same-shaped tensors, and is never split.
    """
    first = 1 if stacked else 0

    def spec(array: jax.Array | jax.ShapeDtypeStruct) -> PartitionSpec:
        axes = [axis for axis in range(first, array.ndim) if array.shape[axis] % mesh.size == 0]
        is_split = shard and axes and array.ndim - first > 1
        return PartitionSpec(*[None] * axes[0], DATA_AXIS) if is_split else REPLICATED

    return jax.tree.map(spec, tree)


def with_sharding_constraint(specs: PyTree, tree: Tree, mesh: Mesh) -> Tree:
    """`jax.lax.with_sharding_constraint`, for a tree of partition specs on `mesh`."""
    shardings = jax.tree.map(lambda spec: NamedSharding(mesh, spec), specs)
    return jax.lax.with_sharding_constraint(tree, shardings)


def to_devices(tree: Tree, mesh: Mesh, spec: PartitionSpec = REPLICATED) -> Tree:
    """Copy arrays to the devices. Every host must pass the same complete arrays."""
    sharding = NamedSharding(mesh, spec)
    if not mesh.is_multi_process:
        return jax.device_put(tree, sharding)

    def leaf(array: Any) -> Any:
        if isinstance(array, jax.Array) and not array.is_fully_addressable:
            return jax.device_put(array, sharding)
        # Avoid `device_put` here, because it would gather all hosts' copies to compare them.
        array = np.asarray(array)
        return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)

    return jax.tree.map(leaf, tree)


def to_devices_read_only(arrays: dict[str, Any], mesh: Mesh) -> dict[str, Any]:
    """Replicate arrays that will never be donated. A CPU's simulated devices share one copy.

    On a CPU, `arrays` is emptied as they are copied, so that no second copy of them all is held.
    """
    are_on_host = all(isinstance(array, np.ndarray) for array in arrays.values())
    if are_on_host and Backend.of(mesh).platform == "cpu":
        # Copy each array to aligned memory first. The devices can share an aligned array, whereas
        # each would make its own copy of an unaligned one.
        first, names = mesh.local_devices[0], list(arrays)
        with ThreadPoolExecutor(cores()) as workers:
            aligned = workers.map(
                lambda name: np.asarray(jax.device_put(arrays.pop(name), first)), names
            )
            arrays = dict(zip(names, list(aligned), strict=True))
    return to_devices(arrays, mesh)


def local_device_indices(mesh: Mesh) -> tuple[int, ...]:
    """The indices in the mesh of this host's devices."""
    here = jax.process_index()
    return tuple(i for i, device in enumerate(mesh.devices.flat) if device.process_index == here)


def from_process_local(tree: Tree, mesh: Mesh, spec: PartitionSpec) -> Tree:
    """Build global sharded arrays from each host's `tree`, which holds only that host's rows."""
    sharding, axis = NamedSharding(mesh, spec), tuple(spec).index(DATA_AXIS)
    if not mesh.is_multi_process:
        return jax.device_put(tree, sharding)
    local_devices = mesh.devices[list(local_device_indices(mesh))].tolist()

    def leaf(array: np.ndarray) -> jax.Array:
        shape = list(array.shape)
        shape[axis] = shape[axis] // len(local_devices) * mesh.size
        parts = jax.device_put(np.split(array, len(local_devices), axis), local_devices)
        return jax.make_array_from_single_device_arrays(tuple(shape), sharding, parts)

    return jax.tree.map(leaf, tree)


def to_host(tree: Tree) -> Tree:
    """Copy complete arrays to every host's memory. All hosts must call this together."""

    def leaf(array: jax.Array) -> np.ndarray:
        if not array.is_fully_addressable and not array.is_fully_replicated:
            array = to_devices(array, array.sharding.mesh)  # type: ignore[attr-defined]
        return np.array(array)

    with watchdog.waiting_for_devices():
        return jax.tree.map(leaf, tree)


def snapshot(tree: Tree) -> Tree:
    """Start an on-device copy of the arrays. If all are replicated, copy only one replica."""
    if all(array.is_fully_replicated for array in jax.tree.leaves(tree)):
        tree = jax.tree.map(lambda array: array.addressable_data(0), tree)
    return _copy(tree)


@jax.jit
def _copy(tree: Tree) -> Tree:
    return jax.tree.map(jnp.copy, tree)


def shard_map(
    function: Callable[..., Tree], mesh: Mesh, inputs: PyTree, outputs: PyTree
) -> Callable[..., Tree]:
    """`jax.shard_map`, in which devices communicate only where `function` calls a collective."""
    # With check_vma, every gradient would be summed over the devices as soon as it is taken.
    return jax.shard_map(function, mesh=mesh, in_specs=inputs, out_specs=outputs, check_vma=False)

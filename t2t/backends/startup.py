"""Starting the devices of all hosts, and checking that they can communicate."""

import textwrap
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from t2t.backends import devices, multihost, sharding, watchdog
from t2t.errors import UserError
from t2t.runtime.environment import seconds_from

_COLLECTIVE_SECONDS = 90
_VALUES_PER_DEVICE = 2**18  # Enough for NCCL to use the links and protocols of a real step.
_ADVICE = (
    "On GPUs, NCCL_DEBUG=INFO shows the cause. On one host, try NCCL_P2P_DISABLE=1, and give a "
    "container --shm-size=1g. Between hosts, open all ports and check NCCL_SOCKET_IFNAME."
)


def init_mesh(count: int | None, is_for_training: bool = True) -> Mesh:
    """Make the mesh of all hosts, and test it. Decoding on one host needs no collective."""
    seconds = seconds_from("T2T_JOIN_SECONDS", multihost.JOIN_SECONDS)
    complaint = f"The devices did not start within {seconds} seconds.\n{_ADVICE}"
    with multihost.allowing_silence():
        with watchdog.deadline(seconds, complaint):
            mesh = devices.make_mesh(count)
        if jax.process_count() != multihost.count():
            raise UserError(
                f"JAX's devices are on {jax.process_count()} hosts, but {multihost.count()} "
                "joined.\nGive every host the same build of JAX, and join before anything else "
                "uses JAX."
            )
        with watchdog.deadline(seconds, complaint):
            multihost.barrier()
        watchdog.step_seconds()  # Refuse a wrong setting now, and not at step 1.
        if jax.default_backend() != "cpu":
            _check_product()
        if mesh.is_multi_process or (mesh.size > 1 and is_for_training):
            _check_collective(mesh)
    return mesh


def _check_product() -> None:
    """Run a product now. CUDA's libraries load on first use, which would be after the preparing."""
    try:
        square = jnp.ones((128, 128))
        watchdog.block_until_ready(square @ square)
    except jax.errors.JaxRuntimeError as error:
        raise devices.cannot_start(error) from error


def _check_collective(mesh: Mesh) -> None:
    """Run an all-reduce now. NCCL connects on first use, which would be after all the preparing."""
    problem = f"The devices ({devices.describe(mesh)}) cannot talk to each other: a sum over them"
    seconds = seconds_from("T2T_JOIN_SECONDS", _COLLECTIVE_SECONDS)
    complaint = (
        f"{problem} did not end within {seconds} seconds.\n{_ADVICE} A large cluster may need a "
        "higher T2T_JOIN_SECONDS."
    )
    numbers = np.arange(1, mesh.size + 1, dtype=np.float32)
    try:
        with watchdog.deadline(seconds, complaint):
            totals = _sum_over_devices(mesh, numbers)
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        raise UserError(
            f"{problem} failed. {textwrap.shorten(str(error), 500)}\n{_ADVICE}"
        ) from error
    if not all((total == numbers.sum()).all() for total in totals):
        raise UserError(f"{problem} gave a wrong result.\n{_ADVICE}")


def _sum_over_devices(mesh: Mesh, numbers: np.ndarray) -> list[np.ndarray]:
    """Give each device many copies of its number. Returns the sums that each local device gets."""
    spec, all_reduce = sharding.BATCH_SHARDED, partial(jax.lax.psum, axis_name=devices.DATA_AXIS)
    program = jax.jit(sharding.shard_map(all_reduce, mesh, spec, spec))
    totals = program(sharding.to_devices(numbers.repeat(_VALUES_PER_DEVICE), mesh, spec))
    return [np.asarray(shard.data) for shard in totals.addressable_shards]

"""Starting the devices of all hosts, and checking that they can communicate."""

import jax
import numpy as np
from jax.sharding import Mesh

from t2t.distributed import devices, multihost, sharding
from t2t.errors import UserError


def init_mesh(count: int | None) -> Mesh:
    """Make the mesh of all hosts, and test it with a collective."""
    with multihost.starting_devices():
        mesh = devices.make_mesh(count)
        if jax.process_count() != multihost.count():
            raise UserError(
                f"JAX's devices are on {jax.process_count()} hosts, but {multihost.count()} "
                "joined.\nGive every host the same build of JAX, and join before anything else "
                "uses JAX."
            )
        if mesh.is_multi_process:
            sharding.to_host(
                sharding.to_devices(np.zeros(mesh.size, np.int32), mesh, sharding.BATCH_SHARDED)
            )
        multihost.barrier()
    return mesh

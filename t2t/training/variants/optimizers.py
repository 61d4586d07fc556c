"""Optimizers other than Adam: Muon, and any Optax optimizer that a plug-in defines."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh
from jax.typing import DTypeLike
from jaxtyping import Array, Float, PyTree

from t2t.backends import devices, sharding
from t2t.parameters import Parameters
from t2t.training.parallel import Stacking, Stacks, is_projection

_NEWTON_SCHULZ_COEFFICIENTS, _NEWTON_SCHULZ_ITERATIONS = (3.4445, -4.7750, 2.0315), 5
# Muon's updates are scaled to the RMS of Adam's, so that the two can share a learning rate and a
# weight decay (Liu et al. 2025).
_ADAM_RMS = 0.2
# Every flat state has this entry, because Orbax cannot store an empty state such as plain SGD's.
_PLACEHOLDER_KEY = "format"
FlatState = dict[str, Any]


def orthogonalize(
    x: Float[Array, "matrices rows columns"],
) -> Float[Array, "matrices rows columns"]:
    """Bring each matrix's singular values near 1 by Newton-Schulz iteration.

    The matrices must have no more rows than columns.
    """
    a, b, c = _NEWTON_SCHULZ_COEFFICIENTS
    size = jnp.linalg.norm(x.astype(jnp.float32), axis=(1, 2), keepdims=True)
    x = (x / (size + 1e-20)).astype(x.dtype)
    for _ in range(_NEWTON_SCHULZ_ITERATIONS):
        gram = x @ x.mT
        x = a * x + (b * gram + c * gram @ gram) @ x
    return x


def scale_by_muon(
    adam: optax.GradientTransformation, beta1: float, mesh: Mesh, dtype: DTypeLike
) -> optax.GradientTransformation:
    """Return Muon (Jordan et al. 2024), which updates a matrix by its orthogonalized momentum.

    Only linear layers' matrices are updated that way, and `adam` updates all other tensors. Unlike
    Optax's Muon, this one keeps Adam's state for all tensors, so a run can fork from one optimizer
    to the other. It also divides the matrices among the devices, because orthogonalizing all of
    them on each device would take a third of a small step's time.
    """

    def on_one_device(matrices: Array) -> Array:
        """Orthogonalize this device's share of the matrices, and gather the others' shares.

        Left to XLA's automatic partitioning, this would take ten times as many collectives.
        """
        spare = [(0, -len(matrices) % mesh.size), (0, 0), (0, 0)]
        shares = jnp.pad(matrices, spare).reshape(mesh.size, -1, *matrices.shape[1:])
        share = orthogonalize(shares[jax.lax.axis_index(sharding.DATA_AXIS)])
        return jax.lax.all_gather(share, sharding.DATA_AXIS, tiled=True)[: len(matrices)]

    on_all = sharding.shard_map(on_one_device, mesh, sharding.REPLICATED, sharding.REPLICATED)

    def update(
        gradients: PyTree, state: optax.OptState, parameters: PyTree = None
    ) -> tuple[PyTree, optax.OptState]:
        updates: PyTree
        updates, state = adam.update(gradients, state)
        alike: dict[tuple[int, ...], Stacks] = defaultdict(dict)
        for key, gradient in gradients.items():
            if is_projection(key):
                ahead = beta1 * state.mu[key] + (1 - beta1) * gradient  # Nesterov's momentum.
                wide = ahead.mT if ahead.shape[1] > ahead.shape[2] else ahead
                alike[wide.shape[1:]][key] = wide.astype(dtype)
        for (_, columns), stacks in alike.items():
            with jax.named_scope("muon"), devices.matmul_precision(dtype):
                matrices = on_all(jnp.concatenate(list(stacks.values()))).astype(jnp.float32)
            ends = np.cumsum([len(stack) for stack in stacks.values()])
            moves = jnp.split(_ADAM_RMS * columns**0.5 * matrices, ends[:-1])
            for key, move in zip(stacks, moves, strict=True):
                updates[key] = move if move.shape == gradients[key].shape else move.mT
        return updates, state

    return optax.GradientTransformation(adam.init, update)


def scale_embedding_updates(
    inner: optax.GradientTransformation, scale: float
) -> optax.GradientTransformation:
    """Return `inner`, with its updates of the embedding tables multiplied by `scale`.

    A link of its own in Optax's chain would change the layout of the state in checkpoints.
    """

    def update(
        gradients: PyTree, state: optax.OptState, parameters: PyTree = None
    ) -> tuple[PyTree, optax.OptState]:
        updates: PyTree
        updates, state = inner.update(gradients, state, parameters)
        tables = (key for key, x in updates.items() if key.startswith("embeddings") and x.ndim > 2)
        return updates | {key: scale * updates[key] for key in tables}, state

    return inner if scale == 1 else optax.GradientTransformation(inner.init, update)


def wrap_plugin_optimizer(
    plugged: optax.GradientTransformation, clip_norm: float | None, stacking: Stacking
) -> optax.GradientTransformation:
    """Wrap a plug-in's optimizer for the train step and checkpoints, and add gradient clipping.

    `plugged` sees each tensor unstacked and by name, because stacking would change any rule that
    uses a tensor's norm or rank. Its state becomes a flat dictionary of arrays. `init` returns them
    as a checkpoint holds them. In `update` each has a leading axis of 1, to be sharded like a
    stack.
    """
    optimizer = optax.chain(
        optax.clip_by_global_norm(clip_norm) if clip_norm else optax.identity(),
        optax.GradientTransformation(plugged.init, plugged.update),
    )
    like = jax.eval_shape(optimizer.init, stacking.shapes)

    def init(parameters: Any) -> FlatState:
        return _flatten(optimizer.init(parameters))

    def update(gradients: Any, state: Any, stacks: Any = None) -> tuple[Stacks, FlatState]:
        named: Parameters = stacking.unstack(stacks)
        before = _unflatten(from_stacks(state), like)
        updates: Any
        updates, after = optimizer.update(stacking.unstack(gradients), before, named)
        # A compiled step must return the types that it was given.
        stacked = {
            name: x.astype(state[name].dtype) for name, x in as_stacks(_flatten(after)).items()
        }
        return stacking.stack(updates), stacked

    return optax.GradientTransformation(init, update)


def follows_schedule(
    make: Callable[[optax.Schedule], optax.GradientTransformation],
    schedule: optax.Schedule,
    shapes: Parameters,
) -> bool:
    """Whether the optimizer `make(schedule)` really calls the schedule when it makes an update."""
    calls: list[None] = []

    def watched(updates_done: Any) -> Any:
        calls.append(None)
        return schedule(updates_done)

    optimizer = make(watched)
    state = jax.eval_shape(optimizer.init, shapes)
    calls.clear()
    jax.eval_shape(optimizer.update, shapes, state, shapes)
    return bool(calls)


def as_stacks(state: FlatState) -> FlatState:
    """Add a leading axis of size 1 to each array of a plug-in optimizer's state."""
    return {name: x[None] for name, x in state.items()}


def from_stacks(state: FlatState) -> FlatState:
    """Remove the leading axis that `as_stacks` added to each array of an optimizer's state."""
    return {name: x[0, ...] for name, x in state.items()}


def _flatten(state: PyTree) -> FlatState:
    flat: FlatState = {_PLACEHOLDER_KEY: np.ones((), np.int32)}
    for path, leaf in jax.tree.leaves_with_path(state):
        array = jax.numpy.asarray(leaf)
        if array.size:
            flat[_key_of(path)] = jax.random.key_data(array) if _is_random_key(array) else array
    return flat


def _unflatten(flat: FlatState, like: PyTree) -> PyTree:
    def leaf(path: Any, shape: jax.ShapeDtypeStruct) -> Any:
        if not shape.size:
            return np.zeros(shape.shape, shape.dtype)
        array = flat[_key_of(path)]
        return jax.random.wrap_key_data(array) if _is_random_key(shape) else array

    return jax.tree.map_with_path(leaf, like)


def _key_of(path: Any) -> str:
    return "state." + jax.tree_util.keystr(path, simple=True, separator=".")


def _is_random_key(array: Any) -> bool:
    return jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)

"""Any Optax optimizer, in the form that the train step and the checkpoints take."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import optax
from jaxtyping import PyTree

from t2t.parameters import Parameters
from t2t.training.stacking import Stacking, Stacks

FlatState = dict[str, Any]
_ALWAYS = "format"  # Orbax cannot store an empty state, such as that of plain SGD.


def on_named_tensors(
    optimizer: optax.GradientTransformation, stacking: Stacking
) -> optax.GradientTransformation:
    """Have `optimizer` see every tensor by itself, under its name, and never a stack of them.

    Its state becomes a flat dictionary of arrays. `init` gives it as a checkpoint holds it. In
    `update` each array is a stack of one, so that it is sharded as the parameters' stacks are.
    """
    like = jax.eval_shape(optimizer.init, stacking.shapes)

    def init(parameters: Any) -> FlatState:
        return _flat(optimizer.init(parameters))

    def update(gradients: Any, state: Any, stacks: Any = None) -> tuple[Stacks, FlatState]:
        named: Parameters = stacking.unstack(stacks)
        before = _nested(from_stacks(state), like)
        updates: Any
        updates, after = optimizer.update(stacking.unstack(gradients), before, named)
        # A compiled step must return the types that it was given.
        stacked = {name: x.astype(state[name].dtype) for name, x in as_stacks(_flat(after)).items()}
        return stacking.stack(updates), stacked

    return optax.GradientTransformation(init, update)


def follows_schedule(
    make: Callable[[optax.Schedule], optax.GradientTransformation],
    schedule: optax.Schedule,
    shapes: Parameters,
) -> bool:
    """Whether the optimizer that `make` gives asks `schedule` for the rate of an update."""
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
    return {name: x[None] for name, x in state.items()}


def from_stacks(state: FlatState) -> FlatState:
    return {name: x[0, ...] for name, x in state.items()}


def _flat(state: PyTree) -> FlatState:
    flat: FlatState = {_ALWAYS: np.ones((), np.int32)}
    for path, leaf in jax.tree.leaves_with_path(state):
        array = jax.numpy.asarray(leaf)
        if array.size:
            flat[_name(path)] = jax.random.key_data(array) if _is_key(array) else array
    return flat


def _nested(flat: FlatState, like: PyTree) -> PyTree:
    def leaf(path: Any, shape: jax.ShapeDtypeStruct) -> Any:
        if not shape.size:
            return np.zeros(shape.shape, shape.dtype)
        array = flat[_name(path)]
        return jax.random.wrap_key_data(array) if _is_key(shape) else array

    return jax.tree.map_with_path(leaf, like)


def _name(path: Any) -> str:
    return "state." + jax.tree_util.keystr(path, simple=True, separator=".")


def _is_key(array: Any) -> bool:
    return jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)

"""Comparing a fast path with the plain code that it replaces, on random numbers at run time.

A fast path is used only while it gives the plain code's numbers. So an edit of the model or of the
loss takes effect everywhere, with no flag to remember. The inputs are small and in fp32, so an edit
that shows only on long inputs or in bf16 needs T2T_FAST_PATHS=off.
"""

import contextlib
import math
import os
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from t2t.errors import UserError
from t2t.runtime.console import notice

Comparison = Callable[[Float[Array, " numbers"]], tuple[PyTree, PyTree]]
"""A function from random numbers to two results: the fast path's and the plain code's."""

_RANDOM_NUMBERS = 8192
_TOLERANCE = 1e-4  # Relative to the largest plain result. Rounding in fp32 costs about 1e-6.


def fast_paths_allowed() -> bool:
    """False if the user has turned all fast paths off, with T2T_FAST_PATHS=off."""
    setting = os.environ.get("T2T_FAST_PATHS") or "on"
    if setting not in ("on", "off"):
        raise UserError(f"T2T_FAST_PATHS is {setting!r}. Set it to on or off.")
    return setting == "on"


def differing(
    comparisons: Mapping[str, Comparison], activity: str, device: jax.Device | None = None
) -> frozenset[str]:
    """Run the comparisons, print a notice for each whose results differ, and return their names.

    `activity` is "training" or "decoding", for that notice. The comparisons run on `device`.
    """
    # Use a new thread, so that the comparisons run outside any JAX trace that the caller is in.
    with ThreadPoolExecutor(1) as thread:
        results = thread.submit(_run, comparisons, device).result()
    names = [name for name in comparisons if name not in results or not _are_close(*results[name])]
    for name in names:
        notice(
            f"The code of {name} no longer gives the numbers of its fast path, so {activity} runs "
            "that code as it is written. This may be slower."
        )
    return frozenset(names)


def split_numbers(numbers: Float[Array, " numbers"], *shapes: tuple[int, ...]) -> list[Array]:
    """Cut consecutive parts of the random `numbers` into arrays of the given `shapes`."""
    parts = jnp.split(numbers, np.cumsum([math.prod(shape) for shape in shapes]))
    return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=False)]


def _run(
    comparisons: Mapping[str, Comparison], device: jax.Device | None
) -> dict[str, tuple[PyTree, PyTree]]:
    def check_fast_paths(numbers: Array) -> dict[str, tuple[PyTree, PyTree]]:
        results = {}
        for name, compare in comparisons.items():
            # Edited code may fail on these small inputs. It then has no result, and counts as
            # differing from its fast path.
            with contextlib.suppress(Exception):
                results[name] = compare(numbers)
        return results

    numbers = np.random.default_rng(0).normal(size=_RANDOM_NUMBERS).astype(np.float32)
    with jax.default_matmul_precision("highest"), jax.default_device(device):
        return jax.device_get(jax.jit(check_fast_paths)(numbers))


def _are_close(fast: PyTree, plain: PyTree) -> bool:
    return all(
        one.shape == other.shape and abs(one - other).max() <= _TOLERANCE * abs(other).max()
        for one, other in zip(jax.tree.leaves(fast), jax.tree.leaves(plain), strict=True)
    )

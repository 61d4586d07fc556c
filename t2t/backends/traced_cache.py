"""A cache for what JAX finds by tracing t2t's code, which takes longer than translating a line.

JAX's own cache saves compiling, but must trace a program to look it up. Here the key is t2t's
source, the libraries' versions and the arguments. That is only safe where no other code can have
changed t2t's, so commands turn it on, the library never does, and plug-ins bypass it.
"""

import contextlib
import dataclasses
import functools
import hashlib
import os
import pickle
import sys
import time
from collections.abc import Callable, Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import serialize_executable
from jax.experimental.compilation_cache import compilation_cache
from jax.sharding import Mesh
from pydantic import BaseModel

from t2t.backends import Backend
from t2t.runtime import process
from t2t.runtime.cache import make_private, programs_folder
from t2t.runtime.files import fingerprint, write_bytes
from t2t.runtime.machine import cores, cpu_features

Result = TypeVar("Result")
_DIGEST_BYTES = 32
_JAX_CACHE_IS_ON = "jax_enable_compilation_cache"
_is_on = False
_programs: dict[Any, Callable[..., Any]] = {}


def turn_on() -> None:
    """Use this cache, unless the user has chosen where JAX keeps its own, such as in a bucket."""
    global _is_on
    _is_on = "JAX_COMPILATION_CACHE_DIR" not in os.environ


def remembered(
    key: object, make: Callable[[], Result], keep: Callable[[Result], bool] = lambda result: True
) -> Result:
    """What `make` returns, from an earlier process if it had the same code and `key`."""
    if not (file := _file_for(key)):
        return make()
    with contextlib.suppress(OSError):
        stored = file.read_bytes()
        digest, content = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
        if hashlib.sha256(content).digest() == digest:
            return pickle.loads(content)
    if keep(result := make()):
        content = pickle.dumps(result)
        with contextlib.suppress(OSError):  # The cache may be read-only, or its disk full.
            make_private(file.parent.parent)
            write_bytes(file, hashlib.sha256(content).digest() + content)
    return result


def call(jitted: Any, mesh: Mesh, static: tuple[Any, ...], *arrays: Any, key: object = None) -> Any:
    """`jitted(*static, *arrays)`. `key` holds anything else on which its trace depends.

    Only a CPU's programs are kept, as no other has been tried.
    """
    if not _is_on or mesh.is_multi_process or Backend.of(mesh).platform != "cpu":
        return jitted(*static, *arrays)
    leaves, tree = jax.tree.flatten(arrays)
    shapes = tuple((np.shape(leaf), getattr(leaf, "dtype", type(leaf))) for leaf in leaves)
    if (signature := (jitted, static, key, tree, shapes)) not in _programs:
        described = jitted.__name__, static, key, str(tree), shapes
        if not _file_for(described):
            return jitted(*static, *arrays)

        def serialized() -> Any:
            with _compiling_afresh():
                return serialize_executable.serialize(jitted.lower(*static, *arrays).compile())

        program, inputs, outputs = remembered(described, serialized)
        _programs[signature] = serialize_executable.deserialize_and_load(
            program, inputs, outputs, execution_devices=list(mesh.devices.flat)
        )
    return _programs[signature](*arrays)


@contextlib.contextmanager
def _compiling_afresh() -> Iterator[None]:
    """Do without JAX's cache. A program that came from there loses its kernels when serialized."""
    jax.config.update(_JAX_CACHE_IS_ON, False)
    compilation_cache.reset_cache()
    try:
        yield
    finally:
        jax.config.update(_JAX_CACHE_IS_ON, True)
        compilation_cache.reset_cache()


def _file_for(key: object) -> Path | None:
    """Where the key's entry belongs, or None if it must not be kept."""
    if not _is_on or not jax.config.values[_JAX_CACHE_IS_ON] or not (code := _code_and_machine()):
        return None
    try:
        name = fingerprint(_as_json(key), repr(sorted(jax.config.values.items())))
    except TypeError:  # It holds a plug-in, or something else whose contents cannot be listed.
        return None
    return programs_folder() / f"traced-{code}" / name


@functools.cache
def _code_and_machine() -> str | None:
    """A hash of what decides a trace, or None if the source has changed since it was imported."""
    source = hashlib.sha256()
    for file in sorted(Path(__file__).parents[1].rglob("*.py")):
        source.update(file.read_bytes())
        if process.STARTED < file.stat().st_mtime <= time.time():
            return None
    versions = sys.version, *map(version, ("jax", "jaxlib", "flax", "numpy"))
    settings = [os.environ.get(name) for name in ("XLA_FLAGS", "T2T_FAST_PATHS")]
    return fingerprint(source.hexdigest(), versions, settings, sorted(cpu_features()), cores())


def _as_json(value: Any) -> Any:
    match value:
        case None | bool() | int() | float() | str():
            return value
        case tuple() | list():
            return list(map(_as_json, value))
        case frozenset():
            return sorted(value)
        case np.dtype() | type():
            return str(value)
        case Mesh():
            return value.device_ids.tolist()
        case BaseModel():
            return value.model_dump_json()
    if not dataclasses.is_dataclass(value):
        raise TypeError(f"{type(value)} has no description.")
    fields = (getattr(value, field.name) for field in dataclasses.fields(value))
    return [type(value).__qualname__, *map(_as_json, fields)]

"""A disk cache of the results of JAX's tracing, since tracing is slower than translating a line.

JAX's own cache saves compiling, but must trace a program to look it up. This cache saves about a
second more at each start. Its key is t2t's source, the libraries' versions and the arguments, so an
edit of the source takes effect. That key misses functions that were patched at run time, so only
commands turn the cache on. The library never does, and plug-ins bypass it.
"""

import contextlib
import dataclasses
import functools
import hashlib
import os
import pickle
import sys
import threading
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
_MOST_BYTES = 100 * 2**20  # One model's programs take a few megabytes.
_JAX_CACHE_IS_ON = "jax_enable_compilation_cache"
_is_on = False
_loading = threading.RLock()  # Compiling changes JAX's config, which is part of every key.
_programs: dict[Any, Callable[..., Any]] = {}


def turn_on() -> None:
    """Enable the disk cache of traced programs, unless JAX_COMPILATION_CACHE_DIR is set."""
    global _is_on
    _is_on = "JAX_COMPILATION_CACHE_DIR" not in os.environ


def remembered(
    key: object, make: Callable[[], Result], keep: Callable[[Result], bool] = lambda result: True
) -> Result:
    """Return `make()`, or its result cached on disk by a process with the same code and `key`.

    A result is stored only if `keep` accepts it.
    """
    with _loading:
        if file := _file_for(key):
            return _read_or_make(file, make, keep)
    return make()


def _read_or_make(file: Path, make: Callable[[], Result], keep: Callable[[Result], bool]) -> Result:
    with contextlib.suppress(OSError):
        stored = file.read_bytes()
        digest, content = stored[:_DIGEST_BYTES], stored[_DIGEST_BYTES:]
        if hashlib.sha256(content).digest() == digest:
            with contextlib.suppress(OSError):  # The cache may be read-only.
                os.utime(file)  # Eviction goes by the time of the last use.
            return pickle.loads(content)
    if keep(result := make()):
        content = pickle.dumps(result)
        with contextlib.suppress(OSError):  # The cache may be read-only, or its disk full.
            make_private(file.parent.parent)
            write_bytes(file, hashlib.sha256(content).digest() + content)
            _evict_least_recently_used(file.parent)
    return result


def call(jitted: Any, mesh: Mesh, static: tuple[Any, ...], *arrays: Any) -> Any:
    """Call `jitted(*static, *arrays)`, loading the compiled program from disk if it is cached.

    Only programs for a CPU are stored, because storing those of an accelerator is untested.
    """
    if not _is_on or mesh.is_multi_process or Backend.of(mesh).platform != "cpu":
        return jitted(*static, *arrays)
    leaves, tree = jax.tree.flatten(arrays)
    shapes = tuple((np.shape(leaf), getattr(leaf, "dtype", type(leaf))) for leaf in leaves)
    if (signature := (jitted, static, tree, shapes)) not in _programs:
        with _loading:  # Several streams need the same program, which only the first loads.
            if signature not in _programs:
                described = jitted.__name__, static, str(tree), shapes
                _programs[signature] = _load(jitted, mesh, static, arrays, described)
    return _programs[signature](*arrays)


def _load(
    jitted: Any, mesh: Mesh, static: tuple[Any, ...], arrays: tuple[Any, ...], key: object
) -> Callable[..., Any]:
    """Return the program for `arrays` from the disk, after compiling it if it is not there."""
    if not _file_for(key):
        return functools.partial(jitted, *static)

    def compile_and_serialize() -> Any:
        with _without_jax_cache():
            return serialize_executable.serialize(jitted.lower(*static, *arrays).compile())

    program, inputs, outputs = remembered(key, compile_and_serialize)
    return serialize_executable.deserialize_and_load(
        program, inputs, outputs, execution_devices=list(mesh.devices.flat)
    )


def _evict_least_recently_used(folder: Path) -> None:
    """Delete the stalest files beyond `_MOST_BYTES`. Each change to t2t leaves unused entries."""
    entries = [(file, file.stat()) for file in folder.glob("[!.]*")]
    total = 0
    for file, status in sorted(entries, key=lambda entry: -entry[1].st_mtime):
        total += status.st_size
        if total > _MOST_BYTES:
            file.unlink(missing_ok=True)


@contextlib.contextmanager
def _without_jax_cache() -> Iterator[None]:
    """Disable JAX's compilation cache inside the block.

    A program that was loaded from that cache loses its kernels when it is serialized again.
    """
    jax.config.update(_JAX_CACHE_IS_ON, False)
    compilation_cache.reset_cache()
    try:
        yield
    finally:
        jax.config.update(_JAX_CACHE_IS_ON, True)
        compilation_cache.reset_cache()


def _file_for(key: object) -> Path | None:
    """Return the path of the cache file for `key`, or None if the result must not be cached."""
    if not _is_on or not jax.config.values[_JAX_CACHE_IS_ON] or not (code := _code_and_machine()):
        return None
    try:
        name = fingerprint(code, _as_json(key), repr(sorted(jax.config.values.items())))
    except TypeError:  # The key holds a plug-in, or another object that JSON cannot describe.
        return None
    return programs_folder() / "traced" / name


@functools.cache
def _code_and_machine() -> str | None:
    """Hash t2t's source, the libraries and the CPU. Return None if t2t changed since import."""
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
        case np.dtype() | type() | jax.tree_util.PyTreeDef():
            return str(value)
        case Mesh():
            return value.device_ids.tolist()
        case BaseModel():
            return value.model_dump_json()
    if not dataclasses.is_dataclass(value):
        raise TypeError(f"{type(value)} has no description.")
    fields = (getattr(value, field.name) for field in dataclasses.fields(value))
    return [type(value).__qualname__, *map(_as_json, fields)]

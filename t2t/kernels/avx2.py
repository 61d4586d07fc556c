"""Builds `avx2.cc` on first use, where the CPU can run it and there is a compiler."""

import ctypes
import functools
import os
import shlex
import subprocess
from pathlib import Path

import jax
import jaxlib
import numpy as np
from jaxtyping import Array

from t2t import machine
from t2t.cache import cache_lock, cache_root
from t2t.console import notice
from t2t.errors import UserError
from t2t.files import fingerprint

_SOURCE = Path(__file__).with_suffix(".cc")
_OPTIONS = "-std=c++17", "-O3", "-mavx2", "-mfma", "-shared", "-fPIC", "-w"
_KERNELS = "float_product", "int8_product", "log_sum_exp_of_rows", "normalise", "attend"


@functools.cache
def is_available() -> bool:
    if not {"avx2", "fma"} <= machine.cpu_features():
        return False
    try:
        library = ctypes.CDLL(str(_built()))
    except (OSError, UserError, subprocess.CalledProcessError) as error:
        cause = "it failed" if isinstance(error, subprocess.CalledProcessError) else error
        notice(f"Decoding goes without its CPU kernels, which need g++ or CXX: {cause}")
        return False
    for name in (f"t2t_{kernel}" for kernel in _KERNELS):
        jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(getattr(library, name)), "cpu")
    return True


def call(kernel: str, shape: tuple[int, ...], threads: int, *arrays: Array) -> Array:
    result = jax.ShapeDtypeStruct(shape, "float32")
    return jax.ffi.ffi_call(f"t2t_{kernel}", result)(*arrays, threads=np.int64(threads))


def _built() -> Path:
    command = [*shlex.split(os.environ.get("CXX") or "g++"), *_OPTIONS]
    texts = [file.read_text() for file in (_SOURCE, _SOURCE.with_name("xla_call.h"))]
    key = fingerprint(command, texts, jaxlib.__version__)
    library = cache_root() / "compiled" / f"avx2-{key}.so"
    if not library.exists():
        with cache_lock(library):
            unfinished = library.with_suffix(".part")
            files = "-I", jax.ffi.include_dir(), str(_SOURCE), "-o", str(unfinished)
            subprocess.run([*command, *files], check=True, capture_output=True)
            unfinished.replace(library)
    return library

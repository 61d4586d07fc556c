"""Builds the C++ kernels of this folder on first use, given a CPU with AVX2 and a compiler.

Where the CPU also has AVX-512, the kernels' matrix products use it.
"""

import contextlib
import ctypes
import functools
import os
import shlex
import subprocess
import threading
from pathlib import Path

import jax
import jaxlib

from t2t.errors import UserError
from t2t.runtime import machine
from t2t.runtime.cache import cache_lock, programs_folder
from t2t.runtime.console import notice
from t2t.runtime.files import fingerprint, sha256, write_bytes

_SOURCE = Path(__file__).with_name("avx2.cc")
_OPTIONS = "-std=c++17", "-O3", "-fno-strict-aliasing", "-shared", "-fPIC", "-w"
_AVX2_FEATURES = frozenset({"avx2", "fma", "f16c"})
_AVX512_FEATURES = frozenset({"avx512bw", "avx512_vnni"})
_BUILD_ERRORS = OSError, UserError, subprocess.CalledProcessError
_MAX_ERROR_LENGTH = 1000  # The most characters of the compiler's error output to show.
_KERNELS: tuple[str, ...] = "float_product", "int8_product", "log_sum_exp_of_rows", "normalize"
_KERNELS += "attend", "attend_to_halves", "attend_densely", "leave_unwritten", "likeliest"
_building = threading.Lock()


@functools.cache
def is_available() -> bool:
    """Whether the C++ kernels can be called. The first call loads them and registers them."""
    if not machine.cpu_features() >= _AVX2_FEATURES:
        return False
    try:
        library = _load_library()
    except _BUILD_ERRORS as error:
        cause = str(error)
        if isinstance(error, subprocess.CalledProcessError):
            cause = "the compiler failed.\n" + error.stderr.strip()[:_MAX_ERROR_LENGTH]
        notice(f"Decoding goes without its CPU kernels, which need g++ or CXX: {cause}")
        return False
    for name in (f"t2t_{kernel}" for kernel in _KERNELS):
        jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(getattr(library, name)), "cpu")
    return True


def build_in_background() -> None:
    """Start building the kernels, so that a later search finds them in the cache."""

    def build() -> None:
        with contextlib.suppress(*_BUILD_ERRORS):  # `is_available` will try again, and report it.
            _load_library()

    if machine.cpu_features() >= _AVX2_FEATURES:
        threading.Thread(target=build, name="build-kernels").start()


def avx512_extensions() -> list[str]:
    """List the AVX-512 extensions that the kernels use on this CPU, by their compiler names."""
    return sorted(name.replace("_", "") for name in _AVX512_FEATURES & machine.cpu_features())


def _load_library() -> ctypes.CDLL:
    """Load the compiled kernels from the cache, and build them if they are missing or damaged."""
    command = [*shlex.split(os.environ.get("CXX") or "g++"), *_OPTIONS]
    command += [f"-m{name}" for name in (*sorted(_AVX2_FEATURES), *avx512_extensions())]
    texts = [file.read_text() for file in (_SOURCE, *sorted(_SOURCE.parent.glob("[a-z]*.h")))]
    library = programs_folder() / f"avx2-{fingerprint(command, texts, jaxlib.__version__)}.so"
    checksum = library.with_suffix(".sha256")

    def is_intact() -> bool:  # Loading a truncated library raises SIGBUS.
        with contextlib.suppress(OSError):
            return sha256(library).encode() == checksum.read_bytes()
        return False

    if not is_intact():
        with _building, cache_lock(library):
            if not is_intact():  # Another process may have built it while this one waited.
                unfinished = library.with_suffix(".part")
                files = "-I", jax.ffi.include_dir(), str(_SOURCE), "-o", str(unfinished)
                subprocess.run(
                    [*command, *files], check=True, capture_output=True, errors="replace"
                )
                write_bytes(checksum, sha256(unfinished).encode())
                unfinished.replace(library)
    return ctypes.CDLL(str(library))

"""safetensors files, read and written a tensor at a time.

The library checks a file's header. But it maps the file while it copies from it, and serializes a
file whole, and either takes twice the memory of the weights.
"""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from safetensors import safe_open

from t2t.runtime.files import is_cloud, replacing

_ALIGNMENT = 64  # XLA takes over an array that is so aligned, without copying it.
_NAMES: dict[str, Any] = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": ml_dtypes.bfloat16}
_NAMES |= {"I64": "<i8", "I32": "<i4", "I16": "<i2", "I8": "i1", "U8": "u1", "BOOL": "?"}
_DTYPES = {name: np.dtype(dtype) for name, dtype in _NAMES.items()}


def metadata_of(path: Path) -> dict[str, str]:
    """Raises `OSError` or `SafetensorError` if the file is missing or damaged."""
    with safe_open(path, "numpy") as file:
        return file.metadata() or {}


def read(path: Path) -> Iterator[tuple[str, np.ndarray]]:
    metadata_of(path)
    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        header.pop("__metadata__", None)
        start = file.tell()
        for name, about in sorted(header.items()):
            if about["dtype"] not in _DTYPES:
                raise OSError(f"{name} is of the type {about['dtype']}, which t2t does not read")
            first, end = about["data_offsets"]
            room = np.empty(end - first + _ALIGNMENT, np.uint8)
            content = room[-room.ctypes.data % _ALIGNMENT :][: end - first]
            file.seek(start + first)
            file.readinto(content.data)
            yield name, content.view(_DTYPES[about["dtype"]]).reshape(about["shape"])


def write(path: Path, tensors: Mapping[str, Any], metadata: Mapping[str, str]) -> None:
    """Write the file completely or not at all. The tensors may be views, in any order of axes."""
    names = sorted(tensors, key=lambda name: (-tensors[name].dtype.itemsize, name))
    header: dict[str, Any] = {"__metadata__": dict(metadata)}
    kinds, done = {dtype: name for name, dtype in _DTYPES.items()}, 0
    for name in names:
        tensor = tensors[name]
        offsets = [done, done := done + tensor.nbytes]
        header[name] = {
            "dtype": kinds[tensor.dtype],
            "shape": tensor.shape,
            "data_offsets": offsets,
        }
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") if is_cloud(path) else replacing(path) as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for name in names:
            file.write(np.ascontiguousarray(tensors[name]).reshape(-1).view(np.uint8).data)

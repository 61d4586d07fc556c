"""Reading a `pytorch_model.bin` without PyTorch, and without running any code from the file.

The file is a pickle that describes each tensor as a view of a storage, and the storages' bytes.
Since PyTorch 1.6 they are members of a zip archive, and before that they followed one another.
"""

import pickle
import sys
import zipfile
from collections import OrderedDict
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import ml_dtypes
import numpy as np

_DTYPES = {
    "FloatStorage": np.float32,
    "HalfStorage": np.float16,
    "BFloat16Storage": ml_dtypes.bfloat16,
    "DoubleStorage": np.float64,
}
_OLD_HEADERS = 3  # A magic number, the format's version, and facts about the machine.


class _View(NamedTuple):
    kind: str
    key: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _Unpickler(pickle.Unpickler):
    """Builds only dictionaries and descriptions of tensors. It never imports what a file names."""

    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case "collections", "OrderedDict":
                return OrderedDict
            case "torch._utils", "_rebuild_tensor_v2":
                return lambda storage, *layout: _View._make((*storage, *layout[:3]))
            case "torch._utils", "_rebuild_parameter":
                return lambda view, *_: view
            case "torch", _ if name in _DTYPES:
                return name
        raise pickle.UnpicklingError(f"it names {module}.{name}")

    def persistent_load(self, storage: Any) -> tuple[str, str]:
        _, kind, key, *_ = storage
        return kind, key


def read(path: Path) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each tensor in fp32, with its name. Tied tensors are one array."""
    with path.open("rb") as file:
        is_archive = file.read(2) == b"PK"
        file.seek(0)
        yield from _from_archive(file) if is_archive else _from_stream(file)


def _from_archive(file: IO[bytes]) -> Iterator[tuple[str, np.ndarray]]:
    with zipfile.ZipFile(file) as archive:
        members = {name.partition("/")[2]: name for name in archive.namelist()}
        if "byteorder" in members and archive.read(members["byteorder"]).decode() != sys.byteorder:
            raise ValueError("it was saved on a machine with another byte order")
        with archive.open(members["data.pkl"]) as description:
            views = _by_storage(_Unpickler(description).load())
        for key, of_storage in views.items():
            yield from _tensors(of_storage, archive.read(members[f"data/{key}"]))


def _from_stream(file: IO[bytes]) -> Iterator[tuple[str, np.ndarray]]:
    *_, described, keys = (_Unpickler(file).load() for _ in range(_OLD_HEADERS + 2))
    views = _by_storage(described)
    for key in keys:
        (kind,) = {view.kind for view in views[key].values()}
        size = int.from_bytes(file.read(8), "little") * np.dtype(_DTYPES[kind]).itemsize
        yield from _tensors(views[key], file.read(size))


def _by_storage(views: dict[str, _View]) -> dict[str, dict[str, _View]]:
    grouped: dict[str, dict[str, _View]] = {}
    for name, view in views.items():
        grouped.setdefault(view.key, {})[name] = view
    return grouped


def _tensors(views: dict[str, _View], storage: bytes) -> Iterator[tuple[str, np.ndarray]]:
    arrays = {}
    for view in set(views.values()):
        dtype = np.dtype(_DTYPES[view.kind])
        strides = [stride * dtype.itemsize for stride in view.strides]
        # NumPy refuses a view that reaches outside its buffer.
        array = np.ndarray(view.shape, dtype, storage, view.offset * dtype.itemsize, strides)
        if array.nbytes > len(storage):
            raise ValueError("a tensor is larger than its storage")
        arrays[view] = array.astype(np.float32, copy=False)
    return ((name, arrays[view]) for name, view in views.items())

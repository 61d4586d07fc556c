"""Reading the tensors that transformers saved, without PyTorch and without running stored code.

A `pytorch_model.bin` is a pickle that describes each tensor as a view of a storage, together with
the storages' bytes. Since PyTorch 1.6 those are members of a zip archive. Before that they followed
one another in one stream.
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
from safetensors import SafetensorError

from t2t.errors import UserError
from t2t.runs import model_folder
from t2t.runtime.files import read_json

Tensors = dict[str, np.ndarray]
_DTYPES = {
    "FloatStorage": np.float32,
    "HalfStorage": np.float16,
    "BFloat16Storage": ml_dtypes.bfloat16,
    "DoubleStorage": np.float64,
}
_OLD_HEADERS = 3  # The pickles that start the old format: magic number, version, machine.


def read(folder: Path) -> Tensors:
    """Read the tensors in fp32, from one file or from its shards."""
    for name, read_file in (
        ("model.safetensors", _read_safetensors),
        ("pytorch_model.bin", _read_pickle),
    ):
        files = [folder / name]
        if not files[0].is_file():
            if not (index := folder / f"{name}.index.json").is_file():
                continue
            shards = set(read_json(index).get("weight_map", {}).values())
            files = [folder / Path(shard).name for shard in sorted(shards)]
        return {key: tensor for file in files for key, tensor in read_file(file).items()}
    raise UserError(f"{folder} holds neither model.safetensors nor pytorch_model.bin.")


def _read_safetensors(path: Path) -> Tensors:
    tensors = {}
    try:
        for name, tensor in model_folder.read_tensors(path):
            if tensor.dtype.kind in "iu":
                raise UserError(
                    f"{path} holds {name} as {tensor.dtype}. Use the unquantized model."
                )
            tensors[name] = tensor.astype(np.float32, copy=False)
    except (OSError, SafetensorError) as error:
        raise UserError(
            f"{path} is missing or damaged: {error}.\nDownload the file again."
        ) from error
    return tensors


def _read_pickle(path: Path) -> Tensors:
    """Read a `pytorch_model.bin`. Tensors that are tied in the file share one array."""
    try:
        with path.open("rb") as file:
            is_archive = file.read(2) == b"PK"
            file.seek(0)
            return dict(_from_archive(file) if is_archive else _from_stream(file))
    except Exception as error:  # A damaged pickle can fail in any way.
        raise UserError(
            f"{path} is damaged, or holds more than tensors of floats: {error!s:.200}.\n"
            "Download the file again, or use a copy in safetensors."
        ) from error


class _View(NamedTuple):
    """A tensor's position in a PyTorch storage. `key` names the storage, and `kind` its dtype."""

    kind: str
    key: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _Unpickler(pickle.Unpickler):
    """Unpickles only dictionaries and tensor descriptions, and never imports what a file names."""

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


def _from_archive(file: IO[bytes]) -> Iterator[tuple[str, np.ndarray]]:
    with zipfile.ZipFile(file) as archive:
        members = {name.partition("/")[2]: name for name in archive.namelist()}
        if "byteorder" in members and archive.read(members["byteorder"]).decode() != sys.byteorder:
            raise ValueError("it was saved on a machine with another byte order")
        with archive.open(members["data.pkl"]) as description:
            views = _group_by_storage(_Unpickler(description).load())
        for key, of_storage in views.items():
            yield from _arrays_in_storage(of_storage, archive.read(members[f"data/{key}"]))


def _from_stream(file: IO[bytes]) -> Iterator[tuple[str, np.ndarray]]:
    *_, described, keys = (_Unpickler(file).load() for _ in range(_OLD_HEADERS + 2))
    views = _group_by_storage(described)
    for key in keys:
        (kind,) = {view.kind for view in views[key].values()}
        size = int.from_bytes(file.read(8), "little") * np.dtype(_DTYPES[kind]).itemsize
        yield from _arrays_in_storage(views[key], file.read(size))


def _group_by_storage(views: dict[str, _View]) -> dict[str, dict[str, _View]]:
    grouped: dict[str, dict[str, _View]] = {}
    for name, view in views.items():
        grouped.setdefault(view.key, {})[name] = view
    return grouped


def _arrays_in_storage(views: dict[str, _View], storage: bytes) -> Iterator[tuple[str, np.ndarray]]:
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

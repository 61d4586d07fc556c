"""The store: the encoded training corpus, as ragged arrays on disk that are memory-mapped."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from t2t.data.sides import Ragged

_OFFSET = "<i8"


def write(folder: Path, chunks: Iterable[Mapping[str, Ragged]], dtypes: Mapping[str, str]) -> None:
    """Append each chunk's sequences to the arrays of the same names."""
    with ExitStack() as stack:
        files = {}
        for chunk in chunks:
            for name, ragged in chunk.items():
                if name not in files:
                    files[name] = [stack.enter_context(p.open("wb")) for p in _paths(folder, name)]
                    files[name][1].write(np.zeros(1, _OFFSET).tobytes())
                values, offsets = files[name]
                before = values.tell() // np.dtype((dtypes[name], ragged.values.shape[1:])).itemsize
                values.write(ragged.values.astype(dtypes[name]).tobytes())
                offsets.write((before + ragged.offsets[1:]).astype(_OFFSET).tobytes())


def read(folder: Path, name: str, dtype: str, features: tuple[int, ...] = ()) -> Ragged:
    values, offsets = _paths(folder, name)
    return Ragged(
        np.memmap(values, dtype, "r").reshape(-1, *features), np.memmap(offsets, _OFFSET, "r")
    )


def _paths(folder: Path, name: str) -> tuple[Path, Path]:
    return folder / f"{name}.values", folder / f"{name}.offsets"

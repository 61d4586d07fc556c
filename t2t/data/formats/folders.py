"""Listing a folder's files, without the hidden ones."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from t2t.runtime import outputs
from t2t.runtime.cache import cache_root

HIDDEN = re.compile(r"\.|~\$|__MACOSX")
# Files that mark a folder as a run, a model or a Python environment.
_NO_CORPUS = "run.json", ".t2t-lock", "model.safetensors", "pyvenv.cfg"


def within(folder: Path) -> list[Path]:
    """A folder's files at any depth, without hidden ones and t2t's own. Links are followed once."""
    files, visited = [], {cache_root().resolve()}
    for parent, folders, names in os.walk(folder, onerror=_raise, followlinks=True):
        here = Path(parent)
        if here != folder and (here.resolve() in visited or is_stored_work(here)):
            folders.clear()
            continue
        visited.add(here.resolve())
        folders[:] = sorted(name for name in folders if not HIDDEN.match(name))
        files += [here / name for name in names if not HIDDEN.match(name)]
    return sorted(file for file in files if file.is_file() and not outputs.is_result(file))


def is_stored_work(folder: Path) -> bool:
    return any((folder / name).exists() for name in _NO_CORPUS)


def listed(names: Iterable[object], most: int = 12) -> str:
    texts = list(map(str, names))
    return ", ".join(texts[:most]) + (f" and {len(texts) - most} more" if texts[most:] else "")


def _raise(error: OSError) -> None:
    """Fail on a folder that cannot be listed, as it may hold a part of the corpus."""
    if Path(error.filename).name != "lost+found":
        raise error

"""The cache's entries: folders that are made once, and can be carried to another machine."""

import os
import shutil
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from t2t.errors import UserError
from t2t.runtime.console import notice
from t2t.runtime.files import (
    MANIFEST,
    check_writable,
    copy,
    is_cloud,
    locate,
    naming_a_full_disk,
    read_json,
    write_json,
)

ELSEWHERE = "Set T2T_CACHE to a folder that you can write to, on a disk with room."


def cache_root() -> Path:
    name = os.environ.get("T2T_CACHE") or "~/.cache/t2t"
    if is_cloud(locate(name)):
        raise UserError(f"T2T_CACHE is {name}, but must be on a disk. T2T_DATA may be a bucket.")
    return Path(name).expanduser().absolute()


def programs_folder() -> Path:
    """Where compiled programs are kept. Loading one runs its code, so no team shares them."""
    return Path.home() / ".cache/t2t-compiled" if _is_shared() else cache_root() / "compiled"


def _is_shared() -> bool:
    """Whether the cache is a team's, which its root's set-group-ID bit says."""
    with suppress(OSError):
        return bool(cache_root().stat().st_mode & stat.S_ISGID)
    return False


def data_root() -> Path | None:
    return locate(name).absolute() if (name := os.environ.get("T2T_DATA")) else None


def search_roots(*names: str) -> list[Path]:
    """Where paths are looked for: here, and then in `T2T_DATA` unless one begins with `./`."""
    is_anchored = any(name.split("/")[0] in (".", "..") for name in names)
    roots = Path(), None if is_anchored else data_root()
    return [root.absolute() for root in roots if root and not is_cloud(root)]


def make_private(folder: Path) -> None:
    """Create a folder of the cache that only its owner can enter, as entries hold users' text.

    The folders in a team's cache stay as they are made.
    """
    root = cache_root()
    root.mkdir(0o700, parents=True, exist_ok=True)
    folder.mkdir(parents=True, exist_ok=True)
    if folder != root and not (_is_shared() and folder.is_relative_to(root)):
        with suppress(PermissionError):  # It is another user's, or its disk has no permissions.
            folder.chmod(0o700)


@contextmanager
def cache_lock(folder: Path) -> Iterator[None]:
    """Lock a folder of the cache against other processes. A killed process's lock frees itself."""
    check_writable(folder.parent, ELSEWHERE)
    make_private(folder.parent)
    lock = FileLock(folder.with_name(folder.name + ".lock"))
    try:
        lock.acquire(timeout=0)
    except Timeout:
        notice(f"Waiting for another process that is making {folder}.")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def cached(name: str, make: Callable[[Path], dict[str, Any]]) -> tuple[Path, dict[str, Any]]:
    """The entry `name`, as a local folder, and the facts that `make` returned when it filled it.

    The manifest is written last and lists every file's size, so an entry that was interrupted
    or truncated is made again.
    """
    folder = find(name)
    if folder is None or is_cloud(folder):
        make = make if folder is None else partial(_download, folder)
        folder = cache_root() / name
        with cache_lock(folder):
            if not _is_whole(folder):
                _fill(folder, make)
    return folder, read_json(folder / MANIFEST)["facts"]


def find(name: str) -> Path | None:
    """The entry in the cache, or else in `T2T_DATA`."""
    folders = (root / name for root in (cache_root(), data_root()) if root)
    return next(filter(_is_whole, folders), None)


def export(entry: Path, root: Path) -> None:
    """Copy an entry to where another machine's `T2T_DATA` can point."""
    destination = root / entry.parent.name / entry.name
    if not _is_whole(destination):
        notice(f"Copying {entry} to {destination}.")
        for file in [*read_json(entry / MANIFEST)["sizes"], MANIFEST]:
            copy(entry / file, destination / file)


def _is_whole(folder: Path) -> bool:
    try:
        sizes = read_json(folder / MANIFEST)["sizes"]
        return all((folder / file).stat().st_size == sizes[file] for file in sizes)
    except (FileNotFoundError, NotADirectoryError, UserError):
        return False


def _download(entry: Path, folder: Path) -> dict[str, Any]:
    manifest = read_json(entry / MANIFEST)
    check_writable(folder, ELSEWHERE, sum(manifest["sizes"].values()))
    notice(f"Downloading {entry}.")
    for file in manifest["sizes"]:
        copy(entry / file, folder / Path(file).name)
    return manifest["facts"]


def _fill(folder: Path, make: Callable[[Path], dict[str, Any]]) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    try:
        with naming_a_full_disk(folder):
            facts = make(folder)
    except BaseException:
        shutil.rmtree(folder)
        raise
    files = filter(Path.is_file, folder.rglob("*"))
    sizes = {str(path.relative_to(folder)): path.stat().st_size for path in files}
    write_json(folder / MANIFEST, {"sizes": sizes, "facts": facts})

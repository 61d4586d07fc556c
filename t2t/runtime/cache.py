"""The cache of downloads and prepared data, and the folder `T2T_DATA` that can supply its entries.

An entry is a folder whose name is a hash of its inputs and settings. It is made once, counts as
complete when its manifest exists, and can be copied to another machine.
"""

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
    """The folder for compiled programs.

    Loading a program runs its code, so programs are never kept in a cache that a team shares.
    """
    return Path.home() / ".cache/t2t-compiled" if _is_team_cache() else cache_root() / "compiled"


def _is_team_cache() -> bool:
    """Whether several users share the cache, as the set-group-ID bit on its root folder says."""
    with suppress(OSError):
        return bool(cache_root().stat().st_mode & stat.S_ISGID)
    return False


def data_root() -> Path | None:
    return locate(name).absolute() if (name := os.environ.get("T2T_DATA")) else None


def search_roots(*names: str) -> list[Path]:
    """The folders in which to look for relative paths: the working directory, then `T2T_DATA`.

    If any of the paths begins with `./` or `../`, only the working directory is searched.
    """
    is_anchored = any(name.split("/")[0] in (".", "..") for name in names)
    roots = Path(), None if is_anchored else data_root()
    return [root.absolute() for root in roots if root and not is_cloud(root)]


def make_private(folder: Path) -> None:
    """Create a cache folder that only its owner can enter, because it will hold the user's text.

    In a cache that a team shares, folders keep their default permissions.
    """
    root = cache_root()
    root.mkdir(0o700, parents=True, exist_ok=True)
    folder.mkdir(parents=True, exist_ok=True)
    if folder != root and not (_is_team_cache() and folder.is_relative_to(root)):
        with suppress(PermissionError):  # Another user owns it, or the disk has no permissions.
            folder.chmod(0o700)


@contextmanager
def cache_lock(folder: Path) -> Iterator[None]:
    """Lock a cache folder against other processes. The lock is freed if its holder is killed."""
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
    """Find the cache entry `name`, or create it by calling `make` on an empty folder.

    Returns the entry's local folder, and the dictionary that `make` returned when it was created.
    The manifest is written last and lists every file's size, so an entry that was interrupted
    or truncated is made again.
    """
    folder = find(name)
    if folder is None or is_cloud(folder):
        make = make if folder is None else partial(_download, folder)
        folder = cache_root() / name
        with cache_lock(folder):
            if not _is_complete(folder):
                _make_entry(folder, make)
    return folder, read_json(folder / MANIFEST)["facts"]


def find(name: str) -> Path | None:
    """Return the folder of the finished cache entry `name`, here or in `T2T_DATA`, or None."""
    folders = (root / name for root in (cache_root(), data_root()) if root)
    return next(filter(_is_complete, folders), None)


def export(entry: Path, root: Path) -> None:
    """Copy a cache entry into `root`, which another machine can then use as its `T2T_DATA`."""
    destination = root / entry.parent.name / entry.name
    if not _is_complete(destination):
        notice(f"Copying {entry} to {destination}.")
        for file in [*read_json(entry / MANIFEST)["sizes"], MANIFEST]:
            copy(entry / file, destination / file)


def _is_complete(folder: Path) -> bool:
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


def _make_entry(folder: Path, make: Callable[[Path], dict[str, Any]]) -> None:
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

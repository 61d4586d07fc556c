"""Zip and tar archives, unpacked into the cache with their folders."""

import contextlib
import shutil
import tarfile
import zipfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import IO, Any

from t2t.data.formats.folders import HIDDEN
from t2t.data.formats.streams import check_growth, ending, open_seekable
from t2t.errors import UserError
from t2t.runtime import cache
from t2t.runtime.files import FULL_DISK, sha256

MOST_MEMBERS, _DEEPEST = 200_000, 50


def is_zip(path: Path) -> bool:
    return ending(path) == ".zip"


def is_archive(path: Path) -> bool:
    return is_zip(path) or ending(path) == ".tar" or path.suffix.lower() == ".tgz"


def unpacked(archive: Path) -> Path:
    """A folder with the archive's files, which are as old and as private as the archive."""

    def unpack(entry: Path) -> dict[str, Any]:
        (entry / "files").mkdir()
        try:
            for name, member in _members(archive):
                parts = [part for part in PurePosixPath(name).parts if part.strip("/.")]
                if len(parts) > _DEEPEST:
                    raise UserError(f"{archive} has folders nested over {_DEEPEST} levels deep.")
                if parts and not any(map(HIDDEN.match, parts)):
                    _write(member, entry.joinpath("files", *parts), archive)
        except (FileExistsError, NotADirectoryError) as error:
            raise UserError(f"{archive} has two members named {name}. Rename one.") from error
        except Exception as error:  # Each codec raises exceptions of its own.
            if isinstance(error, UserError) or getattr(error, "errno", None) in FULL_DISK:
                raise
            raise UserError(f"{archive} cannot be unpacked: {error}.") from error
        return {}

    return cache.cached(f"archives/{sha256(archive)[:20]}", unpack)[0] / "files"


def _write(member: IO[bytes], path: Path, archive: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with member, path.open("xb") as file:
        shutil.copyfileobj(member, file)
    shutil.copystat(archive, path)


def _members(path: Path) -> Iterator[tuple[str, IO[bytes]]]:
    """Each file's name and content, once the size of all of them has been checked."""

    def check(sizes: list[int]) -> None:
        check_growth(path, path.stat().st_size, sum(sizes))
        if len(sizes) > MOST_MEMBERS:
            raise UserError(f"{path} has over {MOST_MEMBERS:,} files. Unpack it yourself.")

    with open_seekable(path) as file:
        if is_zip(path):
            with zipfile.ZipFile(file) as zipped:
                named = [(info.filename.replace("\\", "/"), info) for info in zipped.infolist()]
                check([info.file_size for _, info in named])
                yield from ((n, zipped.open(info)) for n, info in named if not n.endswith("/"))
            return
        with tarfile.open(fileobj=file, mode="r:") as tar:
            # A link is read as the member that it points to, and never as a file outside.
            files = []
            for member in tar:
                with contextlib.suppress(KeyError):
                    if content := tar.extractfile(member):
                        files.append((member.name, content))
            check([content.seek(0, 2) + content.seek(0) for _, content in files])
            yield from files

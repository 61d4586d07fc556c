"""The files of a folder, as a person would count and list them."""

import re
from collections.abc import Iterable
from pathlib import Path

HIDDEN = re.compile(r"\.|~\$|__MACOSX")


def within(folder: Path) -> list[Path]:
    """A folder that is a link is followed, if it is directly in `folder`."""
    return [
        path
        for path in {*folder.glob("*"), *folder.glob("*/**/*")}
        if path.is_file() and not any(map(HIDDEN.match, path.relative_to(folder).parts))
    ]


def listed(files: Iterable[Path], most: int = 12) -> str:
    names = [file.name for file in files]
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")

"""From a name (a prefix, file, folder, glob or zip archive) to files, in pairs where they pair."""

import glob
import re
import shutil
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from t2t import cache, languages
from t2t.console import notice_once
from t2t.data.readers import FORMATS, SGML, ending
from t2t.data.readers.folders import HIDDEN, listed, within
from t2t.data.readers.streams import check_growth, plain_name
from t2t.data.text import Pair
from t2t.errors import UserError
from t2t.files import sha256

Files = tuple[Path, ...]

_PAPERWORK = re.compile(r"(?:readme|licen[cs]e|_about|dataset_infos?)\b", re.IGNORECASE)
_ROLE = re.compile(r"[-._](?:src|ref)(?=[-._]|$)")


def find(name: str, root: Path, wanted: Pair) -> list[Files]:
    """Nothing, if there is no such thing under `root`."""
    path = root / Path(name).expanduser()
    exact = tuple(Path(f"{path}.{side}") for side in wanted)
    if all(file.is_file() for file in exact) and wanted[0] != wanted[1]:
        return [exact]
    if path.is_dir():
        return _all_of(within(path), path, wanted)
    if path.is_file():
        return _all_of([path], path, wanted) if _is_zip(path) else [_with_partner(path, wanted)]
    if re.search(r"[*?\[]", name):
        matches = [root / match for match in _matches(str(Path(name).expanduser()), root)]
        files = [file for match in matches for file in (within(match) or [match])]
        return _all_of(filter(Path.is_file, files), name, wanted) if files else []
    similar = path.parent.glob(glob.escape(path.name) + "[.-]*")
    return [
        files
        for stem, files in _paired(filter(Path.is_file, similar), wanted).items()
        if stem == path
    ]


def find_whole(name: str, root: Path, open_folders: bool) -> list[Files]:
    """For treebanks and media, whose files never pair up and may have any ending."""
    pattern = str(Path(name).expanduser())
    matches = [pattern] if (root / pattern).exists() else _matches(pattern, root)
    paths = [root / match for match in matches]
    if open_folders:
        inside = (within(path) if path.is_dir() else _unzipped(path) for path in paths)
        paths = [file for files in inside for file in files if not _PAPERWORK.match(file.name)]
    return [(path,) for path in sorted(set(paths))]


def _matches(pattern: str, root: Path) -> list[str]:
    return glob.glob(pattern, root_dir=root, recursive=True)  # noqa: PTH207


def _all_of(found: Iterable[Path], name: object, wanted: Pair) -> list[Files]:
    files = sorted({file for path in found for file in _unzipped(path)})
    groups = list(_paired(files, wanted).values())
    paired = {file for group in groups for file in group}
    rest = [file for file in files if file not in paired]
    # A .txt whose name ends in a language is one side, and OPUS has no text in its .xml.
    tables = [
        file
        for file in rest
        if ending(file) in FORMATS
        and not _PAPERWORK.match(file.name)
        and not (groups and ending(file) == ".txt" and language_of(file))
        and not (ending(file) == ".xml" and any(g[0].stem == file.stem for g in groups))
    ]
    skipped = listed(file for file in rest if file not in tables)
    groups = sorted(groups + [(file,) for file in tables])
    if not groups:
        raise UserError(
            f"{name} has no table, memory or pair of files in {' and '.join(wanted)}. "
            f"It has {skipped or 'no files'}.\n"
            "Check --from and --to, or give --source and --target."
        )
    notice_once(
        f"{name}: reading {listed(file for group in groups for file in group)}."
        + (
            f"\nSkipping what seems no corpus in {' and '.join(wanted)}: {skipped}."
            if skipped
            else ""
        )
    )
    return groups


def _with_partner(path: Path, wanted: Pair) -> Files:
    """`train.en` means `train.de` as well."""
    if not (own := _side(path, wanted)):
        if ending(path) in SGML:
            raise UserError(f"{path} is one side. Give both, to --source and --target.")
        return (path,)
    others = [file for file in path.parent.iterdir() if _side(file, wanted) != own]
    if pair := _paired([path, *others], wanted).get(own[0]):
        return pair
    if ending(path) in FORMATS:
        return (path,)
    raise UserError(
        f"{path} is one side, and no file beside it is the same in {wanted[1 - own[1]]}.\n"
        "Give both, to --source and --target."
    )


def _paired(files: Iterable[Path], wanted: Pair) -> dict[Path, Files]:
    """By what their names share."""
    sides: dict[Path, tuple[list[Path], list[Path]]] = {}
    for file in sorted(files):
        if side := _side(file, wanted):
            sides.setdefault(side[0], ([], []))[side[1]].append(file)
    return {
        stem: (_only(sources, "src"), _only(targets, "ref"))
        for stem, (sources, targets) in sides.items()
        if sources and targets
    }


def _only(files: list[Path], role: str) -> Path:
    """WMT has each language as a source and as a reference."""
    files = [file for file in files if ending(file) in SGML and role in file.name] or files
    if len(files) > 1:
        raise UserError(
            f"{files[0]} and {files[1]} are the same side of one corpus.\n"
            "Give the two files that you mean to --source and --target."
        )
    return files[0]


def _side(path: Path, wanted: Pair) -> tuple[Path, int] | None:
    """What is left of a one-sided file's name without its language, and which side that is."""
    for stem, label in _readings(path):
        scores = [languages.closeness(side, label) for side in wanted]
        if scores[0] != scores[1]:
            return path.parent / stem, int(scores[1] > scores[0])
    return None


def language_of(path: Path) -> str | None:
    """That of a one-sided file, if its name tells."""
    labels = (label for _, label in _readings(path) if label.isalpha())
    return next(filter(languages.is_common, labels), None)


def _readings(path: Path) -> list[tuple[str, str]]:
    """The ways to part a name into a stem and a language: train.en, train_en.txt, en.txt."""
    name = plain_name(path)
    if ending(path) in (".txt", *SGML):
        name = Path(name).stem
        name = _ROLE.sub("", name) if ending(path) in SGML else name
        return [(stem, label) for stem, _, label in map(name.rpartition, "._-")]
    stem, _, label = name.rpartition(".")
    return [] if ending(path) in FORMATS else [(stem, label)]


def _is_zip(path: Path) -> bool:
    return path.suffix.lower() == ".zip"


def _unzipped(path: Path) -> list[Path]:
    def unpack(folder: Path) -> dict[str, Any]:
        try:
            with zipfile.ZipFile(path) as archive:
                members = [member for member in archive.infolist() if not member.is_dir()]
                check_growth(path, path.stat().st_size, sum(m.file_size for m in members))
                # Flat names cannot point outside the folder.
                named = {
                    "zip-" * (member.filename == "manifest.json") + "-".join(parts): member
                    for member in members
                    if not any(map(HIDDEN.match, parts := Path(member.filename.lstrip("/")).parts))
                }
                for name, member in named.items():
                    with archive.open(member) as packed, (folder / name).open("wb") as file:
                        shutil.copyfileobj(packed, file)
                return {"files": list(named)}
        except (UserError, OSError):
            raise
        except Exception as error:  # Each codec has kinds of its own.
            raise UserError(f"{path} cannot be unpacked: {error}.") from error

    if not _is_zip(path):
        return [path]
    folder, facts = cache.cached(f"unpacked/{sha256(path)[:20]}", unpack)
    return [folder / name for name in facts["files"]]

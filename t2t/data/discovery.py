"""Finding a corpus's files from its name: a prefix, a file, a folder, a glob or an archive.

A folder yields the files that hold the two languages, and of those only one split.

Listing a folder's files, without the hidden ones.

Zip and tar archives, unpacked into the cache with their folders.
"""

import contextlib
import glob
import os
import re
import shutil
import tarfile
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import islice, takewhile
from pathlib import Path, PurePath, PurePosixPath
from typing import IO, Any

from t2t.data import file_names, formats
from t2t.data.formats import OtherContent, ReadOptions
from t2t.data.formats.records import is_reversed
from t2t.errors import UserError
from t2t.runtime import cache, outputs
from t2t.runtime.cache import cache_root
from t2t.runtime.console import notice_once
from t2t.runtime.files import FULL_DISK, locate, sha256
from t2t.runtime.streams import check_growth, ending, open_bytes, open_seekable
from t2t.text import languages

Files = tuple[Path, ...]
Listing = dict[Path, PurePath]
"""Each file, with its path within the folder or archive that the user named."""

_PAPERWORK = re.compile(
    r"(?:readme|licen[cs]e|_about|dataset_infos?|vocab)(?![^\W_])", re.IGNORECASE
)
# Files of each language that do not translate each other, such as fairseq's dict.en.txt.
_UNPAIRED = re.compile(r"(?:^|/)(?:dict\.\w+\.txt$|stop_?words|mono(?:lingual)?[-._/])")
_GIVE_BOTH = "Give the two files that you mean to --source and --target."


def find(name: str, root: Path, options: ReadOptions) -> list[Files]:
    """The files that `name` stands for under `root`, with two sides paired.

    Empty if there are none.
    """
    path = root / locate(name)
    exact = tuple(Path(f"{path}.{side}") for side in options.wanted)
    if all(file.is_file() for file in exact) and exact[0] != exact[1]:
        return [exact]
    if listing := list_files(name, root):
        return _of_split(path, listing, options)
    if path.is_dir() or (path.is_file() and is_archive(path)):
        raise UserError(f"{path} has no files.")
    if path.is_file():
        return [_with_partner(path, options)]
    similar = filter(Path.is_file, path.parent.glob(glob.escape(path.name) + "[._-]*"))
    sides = [file for file in similar if _stem(file, options) == path.name]
    return _pairs_among(sides, options)


def find_whole(name: str, root: Path, open_folders: bool) -> list[Files]:
    """The files of a treebank or a media corpus, which are never paired and may have any ending."""
    paths = _matches(name, root)
    if open_folders:
        files = list_files(name, root) or filter(Path.is_file, paths)
        paths = [file for file in files if not _PAPERWORK.match(file.name)]
    return [(path,) for path in sorted(paths)]


def splits_in(name: str, root: Path, options: ReadOptions) -> set[str | None]:
    """The splits that a folder, glob or archive has, as `names.splits_of` gives them."""
    return set(_by_split(list_files(name, root), options)[0])


def _matches(name: str, root: Path) -> list[Path]:
    if (root / locate(name)).exists():
        return [root / locate(name)]
    matches = glob.glob(str(locate(name)), root_dir=root, recursive=True)  # noqa: PTH207
    return [root / match for match in matches]


def list_files(name: str, root: Path) -> Listing:
    """The files in a folder, a glob or an archive. Empty for any other name."""
    path = root / locate(name)
    if path.is_file():
        return _inside(path, PurePath()) if is_archive(path) else {}
    fixed = takewhile(lambda part: not glob.has_magic(part), locate(name).parts)
    base = path if path.exists() else root.joinpath(*fixed)
    listing: Listing = {}
    for match in _matches(name, root):
        label = match.relative_to(base)
        if any(is_stored_work(base / part) for part in [label, *label.parents][:-1]):
            continue
        for file in within(match) if match.is_dir() else [match]:
            # A tar in a folder is most often the download that the rest was unpacked from.
            if is_zip(file) or (file == match and is_archive(file)):
                listing |= _inside(file, file.relative_to(base))
            elif file.is_file() and not outputs.is_result(file):
                listing[file] = file.relative_to(base)
    return listing


def _inside(archive: Path, label: PurePath) -> Listing:
    folder = unpacked(archive)
    return {file: label / file.relative_to(folder) for file in within(folder)}


def _of_split(path: Path, listing: Listing, options: ReadOptions) -> list[Files]:
    by_split, objections = _by_split(listing, options)
    wanted = " and ".join(options.wanted)
    if not by_split:
        raise OtherContent(
            f"{path} has no table, memory or pair of files in {wanted}. "
            f"It has {listed(listing.values())}.\n"
            + ("\n".join(objections[:3]) or f"Check --from and --to. Or {_GIVE_BOTH.lower()}")
        )
    chosen = sorted(file_names.choose_split(by_split, options.split))
    if not chosen:
        examples = listed(listing[groups[0][0]] for groups in by_split.values())
        raise UserError(
            f"{path} has no {options.split} split, but others ({examples}), and splits are never "
            "merged.\nName the files that you mean, or a glob for them."
        )
    usable = {file for groups in by_split.values() for files in groups for file in files}
    read = dict.fromkeys(file for files in chosen for file in files)
    strays = [file for files in by_split.get(file_names.STRAY, []) for file in files]
    lines = {
        f"{path}: reading": read,
        "Leaving out its other splits:": sorted(usable - {*read, *strays}),
        "Skipping what is none of its splits (name it as another corpus to have it read):": strays,
        f"Skipping what seems no corpus in {wanted}:": sorted(listing.keys() - usable),
    }
    told = (f"{what} {listed(map(listing.get, files))}." for what, files in lines.items() if files)
    notice_once("\n".join(told))
    return chosen


def _by_split(
    listing: Listing, options: ReadOptions
) -> tuple[dict[str | None, list[Files]], list[str]]:
    """Group the files in the two languages by split, and list why the others were skipped."""
    listing = {file: label for file, label in listing.items() if not _is_no_corpus(label)}
    pairs = pair_by_name(listing, options)
    unpaired = listing.keys() - {file for files in pairs for file in files}
    tables = [(file,) for file in unpaired if ending(file) in formats.FORMATS]
    candidates = {files: listing[files[0]] for files in [*pairs, *tables]}
    usable, objections = {}, []
    for files in sorted(_without_other_locales(candidates, options)):
        try:
            ordered = _source_first(files, options) if pairs.get(files) is False else files
            if any(map(all, formats.sample(ordered, replace(options, is_among_others=True)))):
                usable[ordered] = candidates[files]
        except OtherContent as objection:
            objections.append(str(objection))
    # A tokenised copy beside the text itself is not more text.
    originals = set(map(str, usable.values()))
    usable = {
        files: label
        for files, label in usable.items()
        if file_names.original_of(label) not in originals
    }
    by_split = defaultdict(list)
    for files, split in zip(usable, file_names.splits_of(list(usable.values())), strict=True):
        by_split[split].append(files)
    return dict(by_split), objections


def _is_no_corpus(label: PurePath) -> bool:
    """Whether a name is that of a README, a vocabulary or the like. A table may have any name."""
    is_table = ending(label) in formats.FORMATS and ending(label) not in (".txt", ".json")
    return not is_table and bool(_PAPERWORK.match(label.name) or _UNPAIRED.search(str(label)))


def _without_other_locales(candidates: dict[Files, PurePath], options: ReadOptions) -> list[Files]:
    """Drop the files that are for other languages.

    Examples are fr/app.xlf beside de/app.xlf, and fra.txt beside deu.txt.
    """
    wanted = set(map(languages.code, options.wanted))
    named = {
        files: file_names.pattern_and_languages(label, options.wanted)
        for files, label in candidates.items()
    }
    ours = {pattern for pattern, codes in named.values() if codes and codes <= wanted}
    return [
        files for files, (pattern, codes) in named.items() if codes <= wanted or pattern not in ours
    ]


def _with_partner(path: Path, options: ReadOptions) -> Files:
    """The file with its other side, if it has one: `train.en` means `train.de` as well."""
    if side := file_names.side_of(PurePath(path.name), options.wanted):
        others = (
            file
            for file in path.parent.iterdir()
            if (other := file_names.side_of(PurePath(file.name), options.wanted))
            and (other.stem, other.side) == (side.stem, 1 - side.side)
        )
        if pairs := _pairs_among([path, *others], options):
            return pairs[0]
    if ending(path) in formats.SGML or (side and ending(path) not in formats.FORMATS):
        raise UserError(f"{path} is one side, and no file beside it is the other.\n{_GIVE_BOTH}")
    return (path,)


def _pairs_among(neighbours: list[Path], options: ReadOptions) -> list[Files]:
    pairs = pair_by_name({file: PurePath(file.name) for file in neighbours}, options)
    return [files if named else _source_first(files, options) for files, named in pairs.items()]


def _source_first(files: Files, options: ReadOptions) -> Files:
    """Order two files that are only called source and target by the language of their text."""
    where = f"{files[0]} and {files[1].name}"
    return files[::-1] if is_reversed(formats.sample(files, options), where, options) else files


def _stem(file: Path, options: ReadOptions) -> str | None:
    side = file_names.side_of(PurePath(file.name), options.wanted)
    return side.stem if side else None


def pair_by_name(listing: Mapping[Path, PurePath], options: ReadOptions) -> dict[Files, bool]:
    """A source and a target for each stem that has both, and whether they name their languages."""
    sides: dict[tuple[str, bool], tuple[list[Path], list[Path]]] = defaultdict(lambda: ([], []))
    for file, label in sorted(listing.items()):
        if (side := file_names.side_of(label, options.wanted)) and not _is_table(file):
            sides[side.stem, side.names_language][side.side].append(file)
    return {
        (_only(sources, 0), _only(targets, 1)): names_language
        for (_, names_language), (sources, targets) in sides.items()
        if sources and targets
    }


def _only(files: list[Path], side: int) -> Path:
    """The one file for a side. WMT has each language both as a source and as a reference."""
    files = [file for file in files if file_names.has_role(file, side)] or files
    if len(files) > 1:
        raise UserError(f"{files[0]} and {files[1]} are the same side of one corpus.\n{_GIVE_BOTH}")
    return files[0]


def _is_table(file: Path) -> bool:
    """Whether a .txt has columns, as deu.txt beside eng.txt may."""
    if ending(file) != ".txt":
        return False
    with open_bytes(file) as content:
        lines = list(islice(filter(bytes.strip, content.read(2**16).splitlines()), 20))
    return bool(lines) and all(b"\t" in line.strip() for line in lines[:-1] or lines)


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

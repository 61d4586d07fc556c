"""Finding a corpus's files from its name: a prefix, a file, a folder, a glob or an archive.

From a folder, only the files of one split are read, and only if their names, headers or markup say
that they hold the source and the target. A notice lists the files that are skipped.
"""

import contextlib
import glob
import os
import re
import shlex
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
from t2t.data.formats import Ambiguous, OtherContent, ReadOptions
from t2t.data.formats.records import check_unnamed_sides
from t2t.errors import UserError
from t2t.runtime import cache, outputs
from t2t.runtime.console import notice_once
from t2t.runtime.files import FULL_DISK, locate, sha256
from t2t.runtime.streams import check_growth, ending, open_bytes, open_seekable
from t2t.text import languages

Files = tuple[Path, ...]
"""One file that holds both sides, or the source's file and the target's."""
Listing = dict[Path, PurePath]
"""Maps each file to its relative path within the folder or archive that the user named."""

_HIDDEN = re.compile(r"\.|~\$|__MACOSX")
# Files that mark a folder as a run, a model or a Python environment.
_MARKS_OF_OTHER_FOLDERS = "run.json", ".t2t-lock", "model.safetensors", "pyvenv.cfg"
_PAPERWORK = re.compile(
    r"(?:readme|licen[cs]e|_about|dataset_infos?|vocab)(?![^\W_])", re.IGNORECASE
)
# Files that exist for each language but are not translations, such as fairseq's dict.en.txt.
_NOT_PARALLEL = re.compile(r"(?:^|/)(?:dict\.\w+\.txt$|stop_?words|mono(?:lingual)?[-._/])")
_GIVE_BOTH = "Give the two files that you mean to --source and --target."
_MOST_MEMBERS, _DEEPEST_MEMBER = 200_000, 50  # The limits on an archive's files and their depth.


def find(name: str, root: Path, options: ReadOptions) -> list[Files]:
    """Return the files of the corpus called `name` under `root`, or [] if there are none."""
    if options.format.names_files:  # A folder of media is read whole.
        return [(path,) for path in sorted(_matches(name, root))]
    if not options.format.is_text:  # A treebank's files are not paired, and may have any suffix.
        files = list_files(name, root) or filter(Path.is_file, _matches(name, root))
        return [(file,) for file in sorted(files) if not _PAPERWORK.match(file.name)]
    path = root / locate(name)
    exact = tuple(Path(f"{path}.{side}") for side in options.wanted)
    if all(file.is_file() for file in exact) and exact[0] != exact[1]:
        return [exact]
    if listing := list_files(name, root):
        return _choose_files(path, listing, options)
    if path.is_dir() or (path.is_file() and _is_archive(path)):
        raise UserError(f"{path} has no files.")
    if path.is_file():
        return [_with_other_side(path, options)]
    similar = filter(Path.is_file, path.parent.glob(glob.escape(path.name) + "[._-]*"))
    return _pairs_among([file for file in similar if _stem(file, options) == path.name], options)


def splits_in(name: str, options: ReadOptions) -> set[str | None]:
    """Return the splits in a folder, glob or archive, as named by `file_names.splits_of`."""
    return set(_read_contents(list_files(name, Path()), options)[0])


def list_files(name: str, root: Path) -> Listing:
    """List the files if `name` is a folder, a glob or an archive. Otherwise return {}."""
    path = root / locate(name)
    if path.is_file():
        return _list_archive(path, PurePath()) if _is_archive(path) else {}
    fixed = takewhile(lambda part: not glob.has_magic(part), locate(name).parts)
    base = path if path.exists() else root.joinpath(*fixed)
    listing: Listing = {}
    for match in _matches(name, root):
        label = match.relative_to(base)
        if any(_is_run_or_model(base / part) for part in [label, *label.parents][:-1]):
            continue
        for file in files_within(match) if match.is_dir() else [match]:
            # Skip a tar archive inside a folder: usually the other files were unpacked from it.
            if ending(file) == ".zip" or (file == match and _is_archive(file)):
                listing |= _list_archive(file, file.relative_to(base))
            elif file.is_file() and not outputs.is_result(file):
                listing[file] = file.relative_to(base)
    return listing


def files_within(folder: Path) -> list[Path]:
    """List a folder's files at any depth, except hidden files and files that t2t wrote.

    Symbolic links are followed, but no folder is visited twice.
    """

    # Do not skip a folder that cannot be listed, because it may hold some of the corpus.
    def fail(error: OSError) -> None:
        if Path(error.filename).name != "lost+found":
            raise error

    files, visited = [], {cache.cache_root().resolve()}
    for parent, folders, names in os.walk(folder, onerror=fail, followlinks=True):
        here = Path(parent)
        if here != folder and (here.resolve() in visited or _is_run_or_model(here)):
            folders.clear()
            continue
        visited.add(here.resolve())
        folders[:] = sorted(name for name in folders if not _HIDDEN.match(name))
        files += [here / name for name in names if not _HIDDEN.match(name)]
    return sorted(file for file in files if file.is_file() and not outputs.is_result(file))


def pair_by_name(listing: Mapping[Path, PurePath], options: ReadOptions) -> dict[Files, bool]:
    """Pair each source file with the target file whose path differs only in naming the side.

    Each pair maps to True if its paths name languages, and False if they say only "src" and "tgt".
    """
    sides: dict[tuple[str, bool], tuple[list[Path], list[Path]]] = defaultdict(lambda: ([], []))
    for file, label in sorted(listing.items()):
        if (side := file_names.side_of(label, options.wanted)) and not _has_columns(file):
            sides[side.stem, side.names_language][side.side].append(file)
    return {
        (_only_file(sources, 0), _only_file(targets, 1)): names_language
        for (_, names_language), (sources, targets) in sides.items()
        if sources and targets
    }


def list_of(names: Iterable[object], most: int = 12) -> str:
    """Join the first `most` names with commas for a message, and add "and N more" if needed."""
    texts = list(map(str, names))
    return ", ".join(texts[:most]) + (f" and {len(texts) - most} more" if texts[most:] else "")


def _matches(name: str, root: Path) -> list[Path]:
    if (root / locate(name)).exists():
        return [root / locate(name)]
    matches = glob.glob(str(locate(name)), root_dir=root, recursive=True)  # noqa: PTH207
    return [root / match for match in matches]


def _choose_files(path: Path, listing: Listing, options: ReadOptions) -> list[Files]:
    """Return the listed files of `options.split`, and print which files are read or skipped."""
    by_split, errors = _read_contents(listing, options)
    wanted = " and ".join(options.wanted)
    if not by_split:
        causes = "\n".join(map(str, islice(errors.values(), 3)))
        raise OtherContent(
            f"{path} has no table, translation memory or pair of files in {wanted}. "
            f"It has {list_of(listing.values())}.\n"
            + (causes or f"Check --from and --to. Or {_GIVE_BOTH.lower()}")
        )
    chosen = sorted(file_names.choose_split(by_split, options.split))
    if not chosen:
        examples = list_of(listing[groups[0][0]] for groups in by_split.values())
        raise UserError(
            f"{path} has no {options.split} split, but others ({examples}), and splits are never "
            "merged.\nName the files that you mean, or a glob for them."
        )
    if error := next(filter(None, map(errors.get, chosen)), None):
        raise error
    usable = {file for groups in by_split.values() for files in groups for file in files}
    read = dict.fromkeys(file for files in chosen for file in files)
    strays = [file for files in by_split.get(file_names.STRAY, []) for file in files]
    others = sorted(usable - {*read, *strays})
    lines = {
        f"{path}: reading": read,
        "Not training on its other splits:": others if options.split == "train" else [],
        "Skipping what is none of its splits (name it as another corpus to have it read):": strays,
        f"Skipping what seems no corpus in {wanted}:": sorted(listing.keys() - usable),
    }
    told = (f"{what} {list_of(map(listing.get, xs))}." for what, xs in lines.items() if xs)
    notice_once("\n".join(told))
    return chosen


def _read_contents(
    listing: Listing, options: ReadOptions
) -> tuple[dict[str | None, list[Files]], dict[Files, UserError]]:
    """Read the start of each listed file, and group the usable corpus files by their split.

    Also returns an error for each file that was skipped or that cannot be read without a flag.
    """
    listing = {file: label for file, label in listing.items() if not _is_paperwork(label)}
    pairs = pair_by_name(listing, options)
    unpaired = listing.keys() - {file for files in pairs for file in files}
    tables = [(file,) for file in unpaired if ending(file) in formats.FORMATS]
    candidates = {files: listing[files[0]] for files in [*pairs, *tables]}
    usable: dict[Files, PurePath] = {}
    errors: dict[Files, UserError] = {}
    for files in sorted(_without_other_locales(candidates, options)):
        label = candidates[files]
        needs_header = not file_names.names_a_corpus(label, options.wanted)
        try:
            if any(map(all, formats.sample(files, replace(options, needs_header=needs_header)))):
                usable[files] = label
            if pairs.get(files) is False:
                _check_roles(files, options)
        except OtherContent as error:
            errors[files] = error
        except Ambiguous as error:  # Raised later, if this file's split is the one to read.
            usable[files], errors[files] = label, error
    # Skip a tokenized copy if its original text is also in the listing.
    originals = set(map(str, usable.values()))
    usable = {
        x: label for x, label in usable.items() if file_names.original_of(label) not in originals
    }
    by_split = defaultdict(list)
    for files, split in zip(usable, file_names.splits_of(list(usable.values())), strict=True):
        by_split[split].append(files)
    return dict(by_split), errors


def _is_paperwork(label: PurePath) -> bool:
    """Whether a file is named like a README, license or vocabulary, and is not a table."""
    is_table = ending(label) in formats.FORMATS and ending(label) not in (".txt", ".json")
    return not is_table and bool(_PAPERWORK.match(label.name) or _NOT_PARALLEL.search(str(label)))


def _without_other_locales(candidates: dict[Files, PurePath], options: ReadOptions) -> list[Files]:
    """Return the candidates, without files for unwanted languages (fra.txt beside deu.txt)."""
    wanted = set(map(languages.code, options.wanted))
    named = {
        files: file_names.pattern_and_languages(label, options.wanted)
        for files, label in candidates.items()
    }
    ours = {pattern for pattern, codes in named.values() if codes and codes <= wanted}
    return [
        files for files, (pattern, codes) in named.items() if codes <= wanted or pattern not in ours
    ]


def _with_other_side(path: Path, options: ReadOptions) -> Files:
    """Return `path` and the other language's file, if any: `train.de` for `train.en`."""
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


def _pairs_among(neighbors: list[Path], options: ReadOptions) -> list[Files]:
    pairs = pair_by_name({file: PurePath(file.name) for file in neighbors}, options)
    for files, names_language in pairs.items():
        if not names_language:
            _check_roles(files, options)
    return list(pairs)


def _check_roles(files: Files, options: ReadOptions) -> None:
    """Refuse a pair such as train.src and train.tgt unless it is in the expected languages."""
    source, target = files
    flags = shlex.join(["--source", str(target), "--target", str(source)])
    advice = f"{flags} in place of the corpus (in a config, `{{source: FILE, target: FILE}}`)"
    check_unnamed_sides(
        formats.sample(files, options), f"{source} and {target.name}", options, advice
    )


def _stem(file: Path, options: ReadOptions) -> str | None:
    side = file_names.side_of(PurePath(file.name), options.wanted)
    return side.stem if side else None


def _only_file(files: list[Path], side: int) -> Path:
    """Pick the one file for `side` (0 is the source) among the files in that side's language.

    WMT has both a "src" and a "ref" file in each language. Any other duplicate is an error.
    """
    files = [file for file in files if file_names.has_role(file, side)] or files
    if len(files) > 1:
        raise UserError(f"{files[0]} and {files[1]} are the same side of one corpus.\n{_GIVE_BOTH}")
    return files[0]


def _has_columns(file: Path) -> bool:
    """Whether a .txt file is a tab-separated table (as deu.txt may be) and not plain lines."""
    if ending(file) != ".txt":
        return False
    with open_bytes(file) as content:
        lines = list(islice(filter(bytes.strip, content.read(2**16).splitlines()), 20))
    return bool(lines) and all(b"\t" in line.strip() for line in lines[:-1] or lines)


def _is_run_or_model(folder: Path) -> bool:
    return any((folder / name).exists() for name in _MARKS_OF_OTHER_FOLDERS)


def _is_archive(path: Path) -> bool:
    return ending(path) in (".zip", ".tar") or path.suffix.lower() == ".tgz"


def _list_archive(archive: Path, label: PurePath) -> Listing:
    """Unpack a zip or tar archive into the cache, and list its files under `label`."""
    entry, _ = cache.cached(f"archives/{sha256(archive)[:20]}", lambda to: _unpack(archive, to))
    folder = entry / "files"
    return {file: label / file.relative_to(folder) for file in files_within(folder)}


def _unpack(archive: Path, entry: Path) -> dict[str, Any]:
    """Unpack an archive into the cache folder `entry`. Files get the archive's time and mode."""
    (entry / "files").mkdir()
    try:
        for name, member in _members(archive):
            parts = [part for part in PurePosixPath(name).parts if part.strip("/.")]
            if len(parts) > _DEEPEST_MEMBER:
                raise UserError(f"{archive} has folders nested over {_DEEPEST_MEMBER} levels deep.")
            if parts and not any(map(_HIDDEN.match, parts)):
                (path := entry.joinpath("files", *parts)).parent.mkdir(parents=True, exist_ok=True)
                with member, path.open("xb") as file:
                    shutil.copyfileobj(member, file)
                shutil.copystat(archive, path)
    except (FileExistsError, NotADirectoryError) as error:
        raise UserError(f"{archive} has two members named {name}. Rename one.") from error
    except Exception as error:  # Each compression library raises exceptions of its own.
        if isinstance(error, UserError) or getattr(error, "errno", None) in FULL_DISK:
            raise
        raise UserError(f"{archive} cannot be unpacked: {error}.") from error
    return {}


def _members(archive: Path) -> Iterator[tuple[str, IO[bytes]]]:
    """Check an archive's total size and file count, then yield each file's name and content."""

    def check(sizes: list[int]) -> None:
        check_growth(archive, archive.stat().st_size, sum(sizes))
        if len(sizes) > _MOST_MEMBERS:
            raise UserError(f"{archive} has over {_MOST_MEMBERS:,} files. Unpack it yourself.")

    with open_seekable(archive) as file:
        if ending(archive) == ".zip":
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

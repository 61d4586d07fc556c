"""What a file's path says of it: its side of a corpus, its languages, and its split."""

import re
from collections.abc import Iterator
from pathlib import PurePath
from typing import NamedTuple

from t2t import languages
from t2t.data.readers.streams import ending, plain_name
from t2t.data.text import Pair

_WORD = re.compile(r"[^\W_]+")
_ROLES = {"src": 0, "source": 0, "tgt": 1, "trg": 1, "target": 1, "ref": 1, "reference": 1}
_ROLE = re.compile(rf"(?<![^\W_])(?:{'|'.join(_ROLES)})(?![^\W_])[-._]?", re.IGNORECASE)
_SPLITS = {
    "train": re.compile(r"train(?:ing|set)?\d*"),
    "valid": re.compile(r"(?:val|valid|validation|dev|devset|newsdev)\d*"),
    "test": re.compile(r"(?:test|tests|testset|tst|devtest|newstest)\d*"),
}
_OF_LINES = ".txt", ".text", ".sgm", ".sgml", ".xml"


class Side(NamedTuple):
    """A file that holds one side of a corpus."""

    stem: str
    """What its path shares with that of the other side."""
    side: int
    """0 for the source, and 1 for the target."""
    names_language: bool
    """False if the path says only "src" or "tgt"."""


def side_of(path: PurePath, wanted: Pair) -> Side | None:
    """For train.en, train_en.txt, eng_Latn.devtest, en/a.txt, src-train.txt and the like."""
    suffix = ending(path)
    name = plain_name(path)[: -len(suffix) if suffix in _OF_LINES else None]
    has_lines = suffix in ("", *_OF_LINES) or bool(split_of(PurePath(suffix[1:])))
    folders = path.parts[:-1]
    shared = ["*" if _is_side(folder, wanted) else folder for folder in folders]

    def side(before: str, after: str, number: int, names_language: bool) -> Side:
        rest = (_ROLE.sub("", text).strip("-._ ") for text in (before, after))
        return Side("/".join([*shared, *filter(None, rest)]), number, names_language)

    for start, end in _spans(name):
        if (number := _closer(name[start:end], wanted)) is not None:
            is_text = has_lines or end == len(name) > len(name.rpartition(".")[0]) >= start - 1
            return side(name[:start], name[end:], number, True) if is_text or not suffix else None
        if end == len(name) and languages.is_common(name[start:end]):
            return None  # europarl.en-fr.fr is French, whatever comes before.
    for folder in reversed(folders if has_lines else ()):
        if (number := _closer(folder, wanted)) is not None:
            return side(name, "", number, True)
    words = [*folders, *_WORD.findall(name)] if has_lines else [suffix[1:]]
    roles = [_ROLES[word.lower()] for word in words if word.lower() in _ROLES]
    return side(name, "", roles[-1], False) if roles else None


def has_role(path: PurePath, side: int) -> bool:
    return any(_ROLES.get(word.lower()) == side for word in _WORD.findall(path.name))


def language_of(path: PurePath) -> str | None:
    """The language that a file's name ends in: ref.zh.gz, ref.zh-CN, train_en.txt."""
    name = plain_name(path)[: -len(ending(path)) if ending(path) in _OF_LINES else None]
    endings = (name[start:end] for start, end in _spans(name) if end == len(name))
    return next(filter(languages.is_common, endings), None)


def pattern_and_languages(path: PurePath) -> tuple[str, set[str]]:
    """`*/app.xliff` and {"fr"}, for `fr-FR/app.xliff`."""
    codes = set()

    def blank(label: re.Match[str]) -> str:
        if not languages.is_common(label[0]):
            return label[0]
        codes.add(languages.code(label[0]))
        return "*"

    with_region = r"[^\W_]+(?:(?<=[a-z])[-_](?:[A-Z]{2}|[A-Z][a-z]{3})(?![^\W_]))?"
    return re.sub(with_region, blank, str(path)), codes


def split_of(path: PurePath) -> str | None:
    """ "train", "valid" or "test", if the name says so, or else the nearest folder that does."""
    for word in reversed(_WORD.findall(str(path).lower())):
        for split, spellings in _SPLITS.items():
            if spellings.fullmatch(word):
                return split
    return None


def _spans(name: str) -> Iterator[tuple[int, int]]:
    """Runs of up to three words that could be a language tag: the last and longest first."""
    words = [word.span() for word in _WORD.finditer(name)]
    for last in reversed(range(len(words))):
        for first in range(max(0, last - 2), last + 1):
            if "." not in name[words[first][0] : words[last][1]]:
                yield words[first][0], words[last][1]


def _closer(label: str, wanted: Pair) -> int | None:
    source, target = (languages.closeness(side, label) for side in wanted)
    return None if source == target else int(target > source)


def _is_side(folder: str, wanted: Pair) -> bool:
    return _closer(folder, wanted) is not None or folder.lower() in _ROLES

"""What a file's path says about the file: its side of a corpus, its languages, and its split."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import PurePath
from typing import NamedTuple, TypeVar

from t2t.data.text import Pair
from t2t.errors import UserError
from t2t.runtime.streams import ending, plain_name
from t2t.text import languages

_WORD = re.compile(r"[^\W_]+")
_ROLES = {"src": 0, "source": 0, "tgt": 1, "trg": 1, "target": 1, "ref": 1, "reference": 1}
_ROLE = re.compile(rf"(?<![^\W_])(?:{'|'.join(_ROLES)})(?![^\W_])[-._]?", re.IGNORECASE)
_SPLITS = {
    split: re.compile(rf"(?:{words})(?:s|set|data)?(?:\d+[a-z]?)?")
    for split, words in {
        "train": "train|training",
        "valid": "val|valid|validation|dev|newsdev|eval|evaluation|tune|tuning",
        "test": "test|testing|tst|devtest|newstest|heldout|holdout",
    }.items()
}
_PROCESSED = re.compile(
    r"(?<![^\W_])(?:tok|tokeni[sz]ed|bpe|spm|tc|true|lc|lower|norm)\d*(?:\.\d+k?)?[-._/]"
)
STRAY = "stray"
"""The pseudo-split of an extra file, such as predictions.csv beside train.csv."""
T = TypeVar("T")
_SUFFIXES_OF_SIDES = ".txt", ".text", ".sgm", ".sgml", ".xml"


class Side(NamedTuple):
    """What the path of a file says about the side (source or target) that the file holds."""

    stem: str
    """The part of the path that the source's file and the target's file have in common."""
    side: int
    """0 for the source, and 1 for the target."""
    names_language: bool
    """False if the path says only "src" or "tgt"."""


def side_of(path: PurePath, wanted: Pair) -> Side | None:
    """Tell from a file's path whether it holds the source or the target. None means neither.

    Recognized forms include train.en, eng_Latn.devtest, en/a.txt and src-train.txt.
    """
    suffix, name, folders = ending(path), _without_ending(path), path.parts[:-1]
    has_lines = (
        suffix in ("", *_SUFFIXES_OF_SIDES) or suffix[1:] in _ROLES or split_named(suffix[1:])
    )
    sides = [_side_named(_without_pairs(folder, wanted), wanted) for folder in folders]
    of_folder = next((side for side in reversed(sides) if side is not None), None)
    shared = [
        "*" if side is not None or folder.lower() in _ROLES else folder
        for folder, side in zip(folders, sides, strict=True)
    ]

    def side(before: str, after: str, number: int, names_language: bool) -> Side:
        rest = (_ROLE.sub("", text).strip("-._ ") for text in (before, after))
        return Side("/".join([*shared, *filter(None, rest)]), number, names_language)

    searched = _without_pairs(name, wanted)
    for start, end in _spans(searched):
        is_last, label = end == len(name), searched[start:end]
        if (number := _side_named(label, wanted)) is not None and (is_last or of_folder is None):
            is_text = has_lines or suffix[1:] == label.lower()
            return side(name[:start], name[end:], number, True) if is_text else None
        if is_last and languages.is_common(label):
            return None  # europarl.en-fr.fr is French, whatever comes before.
    if not has_lines:
        return None
    if of_folder is not None:
        return side(name, "", of_folder, True)
    words = [word.lower() for word in (*folders, *_WORD.findall(name))]
    roles = [_ROLES[word] for word in words if word in _ROLES]
    return side(name, "", roles[-1], False) if roles else None


def has_role(path: PurePath, side: int) -> bool:
    """Whether a file's name has a word for `side`: "src" for 0, and "tgt" or "ref" for 1."""
    return any(_ROLES.get(word.lower()) == side for word in _WORD.findall(path.name))


def language_of(path: PurePath) -> str | None:
    """Return the language at the end of a file's name (ref.zh.gz, train_en.txt), or None."""
    name = _without_ending(path)
    endings = (name[start:end] for start, end in _spans(name) if end == len(name))
    return next(filter(languages.is_common, endings), None)


def pattern_and_languages(path: PurePath, wanted: Pair) -> tuple[str, set[str]]:
    """Return the path with `*` in place of each language, and the set of those languages.

    `fr-FR/app.xliff` gives `*/app.xliff` and {"fr"}.
    """
    codes = set()

    def blank(label: re.Match[str]) -> str:
        if not languages.is_common(label[0]) and _side_named(label[0], wanted) is None:
            return label[0]
        codes.add(languages.code(label[0]))
        return "*"

    with_region = r"[^\W_]+(?:(?<=[a-z])[-_](?:[A-Z]{2}|[A-Z][a-z]{3})(?![^\W_]))?"
    return re.sub(with_region, blank, str(path)), codes


def names_a_corpus(path: PurePath, wanted: Pair) -> bool:
    """Whether a file is named only for a split or the wanted languages: `train.tsv`, `deu.txt`."""
    title, codes = _title(path), pattern_and_languages(PurePath(path.name), wanted)[1]
    is_ours = codes <= set(map(languages.code, wanted))
    return bool(title or codes) and is_ours and all(map(split_named, title))


def _words_of(path: PurePath) -> list[str]:
    return _WORD.findall(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(path)).lower())


def original_of(path: PurePath) -> str | None:
    """Return the path that a processed copy came from (train.en for train.bpe.en), or None."""
    plain = _PROCESSED.sub("", str(path))
    return plain if plain != str(path) else None


def split_named(word: str) -> str | None:
    """Return the split that a lower-case word names, such as "valid" for "dev2010", or None."""
    return next((split for split, words in _SPLITS.items() if words.fullmatch(word)), None)


def splits_of(paths: Sequence[PurePath]) -> list[str | None]:
    """Return each file's split: "train", "valid", "test", `STRAY`, or None if none is named.

    A file is a `STRAY` if it names no split although another file is named for training
    (predictions.csv beside train.csv), or if it adds words to the name of a split's file
    (train_nontok.en beside train.en).
    """
    named = _named_splits(paths)
    titles = {(path.parent, _title(path)) for path in paths}
    unnamed = STRAY if "train" in named else None

    def is_variant(path: PurePath) -> bool:
        title = _title(path)
        parts = (part for n in range(1, len(title)) for part in (title[:n], title[n:]))
        return any((path.parent, part) in titles and any(map(split_named, part)) for part in parts)

    return [
        (STRAY if is_variant(path) else split) if split else unnamed
        for path, split in zip(paths, named, strict=True)
    ]


def choose_split(by_split: Mapping[str | None, list[T]], split: str) -> list[T]:
    """Return the files to read for `split`, or an empty list if there are none.

    Files that name no split are for training. If all the files are of one split other than
    "train", they serve for any split.
    """
    if chosen := by_split.get(split) or (split == "train" and by_split.get(None)):
        return chosen
    others = [files for other, files in by_split.items() if other != STRAY]
    return others[0] if len(others) == 1 and "train" not in by_split else []


def _named_splits(paths: Sequence[PurePath]) -> list[str | None]:
    """Return the split that each file's name says, or else its nearest folder's name, or None.

    In blood-test-kit.tmx, "test" is just a word. Such a word names a split only if some file is
    named for training, or if another file's name differs only in that word. A folder with only
    ted_train.tsv and news.tsv could be meant either way, so it is refused.
    """
    marks = [_split_word(path) for path in paths]
    rests = Counter(rest for _, rest in set(marks))
    words = [word for word, _ in marks]
    are_bare = [
        bool(word) and _is_bare(word, path) for word, path in zip(words, paths, strict=True)
    ]
    has_train = "train" in words and (len(set(words) - {""}) > 1 or all(words) or any(are_bare))
    splits = []
    for path, (word, rest), is_bare in zip(paths, marks, are_bare, strict=True):
        of_folders = filter(None, (split_named(part.lower()) for part in path.parent.parts[::-1]))
        is_named = word and (has_train or rests[rest] > 1 or is_bare)
        splits.append(split_named(word) if is_named else next(of_folders, None))
    if "train" in words and "train" not in splits:
        raise UserError(
            f'In {paths[words.index("train")]}, "train" may name the training split or be a word '
            f"of the title, so it is unclear whether {paths[words.index('')]} is training data "
            "too.\nName each file that you mean, in place of the folder."
        )
    return splits


def _title(path: PurePath) -> tuple[str, ...]:
    """Return the words of a file's stem, without languages, numbers and words like "data"."""
    words = _words_of(PurePath(PurePath(plain_name(path)).stem))
    return tuple(word for word in words if not _is_filler(word))


def _is_filler(word: str) -> bool:
    return word in ("of", "set", "data", *_ROLES) or word.isdecimal() or languages.is_common(word)


def _split_word(path: PurePath) -> tuple[str, tuple[str, ...]]:
    """Return the last word of a path that could name a split (or ""), and the other words."""
    words = _words_of(path)
    word = next(filter(split_named, reversed(words)), "")
    return word, tuple(other for other in words if other != word)


def _is_bare(word: str, path: PurePath) -> bool:
    """Whether a file or folder is named only for the split `word`, as `test.en` is.

    Languages, numbers and words such as "source" may stand beside the split's name.
    """
    parts = [*path.parts[:-1], plain_name(path).removesuffix(ending(path)), ending(path)]
    words = next((words for part in parts if word in (words := _words_of(PurePath(part)))), [])
    is_jargon = word.startswith(("news", "tst", "devtest"))
    return is_jargon or all(other == word or _is_filler(other) for other in words)


def _spans(name: str) -> Iterator[tuple[int, int]]:
    """Yield the (start, end) of each possible language tag in `name`, last and longest first."""
    words = [word.span() for word in _WORD.finditer(name)]
    for last in reversed(range(len(words))):
        for first in range(max(0, last - 2), last + 1):
            if "." not in name[words[first][0] : words[last][1]]:
                yield words[first][0], words[last][1]


def _side_named(label: str, wanted: Pair) -> int | None:
    """Return 0 if `label` names the source language, 1 if the target language, or else None."""
    source, target = (languages.closeness(side, label) for side in wanted)
    return None if source == target else int(target > source)


def _without_ending(path: PurePath) -> str:
    return plain_name(path)[: -len(ending(path)) if ending(path) in _SUFFIXES_OF_SIDES else None]


def _without_pairs(name: str, wanted: Pair) -> str:
    """Mask a language pair such as `en-de` in `name` with dots, so it is not read as one tag."""
    words = list(_WORD.finditer(name))
    for one, other in pairwise(words):
        is_joined = name[one.end() : other.start()] in ("-", "_")
        if is_joined and {_side_named(one[0], wanted), _side_named(other[0], wanted)} == {0, 1}:
            return name[: one.start()] + "." * (other.end() - one.start()) + name[other.end() :]
    return name

"""What the language identifier says of a corpus: which column is which, and whether it is right."""

import functools
import textwrap
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import permutations
from statistics import mean

import regex

from t2t.data.text import Pair, weighted_length
from t2t.errors import UserError
from t2t.text import languages

Columns = Mapping[int, Sequence[str]]
SHORTEST_JUDGED = 20  # Characters of a line.
IF_IT_IS_RIGHT = (
    "If the languages are right, add --no-language-check (in a config, data.check_languages=false)."
)
_UNLIKELY = 0.01
_PLAUSIBLE, _CERTAIN, _CLEAR_LEAD = 0.1, 0.8, 10
_PASSAGE, _MOST_PASSAGES, _MOST_LINES = 100, 30, 200
# The identifier's classes that it cannot be trusted to tell apart.
_KIN = [
    {"zh", "wuu", "yue"},
    {"no", "nn", "da"},
    {"bs", "hr", "sr"},
    {"id", "ms"},
    {"ar", "ary", "arz"},
]
_CAPITALIZE_NOUNS = {"de", "lb"}
_LATIN_NAME = regex.compile(r"\P{L}*(?=\p{Lu})[\p{Latin}\P{L}]+")
_LETTERS, _OTHER_SCRIPT = regex.compile(r"\p{L}+"), regex.compile(r"[^\p{Latin}\P{L}]")


@functools.cache
def classes_of(language: str) -> frozenset[str]:
    """The identifier's classes that count as this language.

    Empty if it does not know the language.
    """
    if not languages.parse(language):
        return frozenset()
    code = languages.code(language)
    exact = {label for label in languages.identifier().labels if languages.code(label) == code}
    return frozenset(exact.union(*(kin for kin in _KIN if kin & exact)))


def judge(text: str, language: str) -> str | None:
    """The language that the identifier finds in `text`, or None if it is unsure.

    It names a language other than `language` only if `language` is very unlikely.
    """
    if not (classes := classes_of(language)):
        return None
    likeliest, _ = languages.identifier().classify(text[: languages.SAMPLE])
    return likeliest if likeliest in classes or _chance(text, classes) <= _UNLIKELY else None


def may_be_misjudged(text: str, language: str, other_side: str, other_language: str) -> bool:
    """Whether a line that `judge` finds in another language is of a kind that misleads it.

    Japanese without kana looks like Chinese, and a line of foreign names looks like their language.
    A line in the language of the pair's `other_side` gets no such excuse, as it is probably
    untranslated. Nor does a line whose capitals do not mark names.
    """
    label = judge(text, language)
    if label in classes_of(other_language) | _CAPITALIZE_NOUNS or text.isupper():
        return False
    if languages.code(language) == "ja" and label in classes_of("zh"):
        # Shift JIS lacks the characters that only Chinese has.
        return all(letter.encode("cp932", "ignore") for letter in text if letter.isalpha())
    rest = _without_names(text, other_side)
    if 2 * len(rest) > len(text):
        return False
    is_too_short = weighted_length(rest) < SHORTEST_JUDGED
    return is_too_short or judge(rest, language) in {None, *classes_of(language)}


def _without_names(text: str, other_side: str) -> str:
    """`text` without the capitalized words that the other side has too, or may transliterate."""
    other_words = set(_LETTERS.findall(other_side))
    may_transliterate = _OTHER_SCRIPT.search(other_side)

    def is_name(word: str) -> bool:
        if not _LATIN_NAME.fullmatch(word):
            return False
        return bool(may_transliterate) or other_words.issuperset(_LETTERS.findall(word))

    return " ".join(word for word in text.split() if not is_name(word))


def can_tell_apart(pair: Pair) -> bool:
    """Whether the language identifier can distinguish the two languages.

    It cannot for two regions of one language, two close relatives, or two languages that it lacks.
    """
    return all(map(languages.parse, pair)) and classes_of(pair[0]) != classes_of(pair[1])


def pick(columns: Columns, pair: Pair) -> tuple[int, int] | None:
    """The source's and the target's column, if their text leaves only one plausible choice."""
    best, *others = _choices(columns, pair)
    is_clear = all(best[0] * best[1] > _CLEAR_LEAD * a * b for a, b, _ in others)
    return best[2] if is_clear and min(best[:2]) >= _PLAUSIBLE else None


def holds_both(columns: Columns, pair: Pair) -> bool:
    """Whether the table has a column in each of the two languages of `pair`.

    A column with little text needs a higher probability.
    """
    *chances, places = _choices(columns, pair)[0]
    is_short = any(is_too_short(columns.get(place, [])) for place in places)
    return min(chances) >= (_CERTAIN if is_short else _PLAUSIBLE)


def is_too_short(cells: Sequence[str]) -> bool:
    return weighted_length(" ".join(_passages(cells))) < SHORTEST_JUDGED


def describe(cells: Sequence[str]) -> str:
    """Describe a column for a message, by its likely language and its first cell.

    An example is `French? "Le chien dort."`.
    """
    guesses = Counter(languages.identifier().classify(text)[0] for text in _passages(cells))
    guess = "" if is_too_short(cells) else f"{languages.name(guesses.most_common()[0][0])}? "
    return guess + repr(next(filter(None, cells), "")[:60])


def check(pairs: Sequence[Pair], pair: Pair, name: object) -> None:
    """Refuse a sample of a corpus in which most of a side is in one other language."""
    actual = [
        _other_language([sides[side] for sides in pairs], language)
        for side, language in enumerate(pair)
    ]
    if all(
        label and label in classes_of(other)
        for label, other in zip(actual, pair[::-1], strict=True)
    ):
        raise swapped(name, pair)
    for language, label in zip(pair, actual, strict=True):
        if label:
            actual_name = "no language at all" if label == "zxx" else languages.name(label)
            raise mismatch(name, language, actual_name)


def swapped(name: object, pair: Pair) -> UserError:
    return UserError(
        f"In {name}, the side that is read as {pair[0]} looks like {pair[1]}, and the other way "
        "round.\nSwap them: with --columns 2,1 in a table, or --source and --target. "
        + IF_IT_IS_RIGHT
    )


def mismatch(name: object, language: str, actual: str) -> UserError:
    return UserError(
        f"In {name}, most of the side that is read as {language} looks like {actual}.\n"
        f"Check the file, --from and --to. {IF_IT_IS_RIGHT}"
    )


def _choices(columns: Columns, pair: Pair) -> list[tuple[float, float, tuple[int, int]]]:
    """Every choice of a source and a target column, with their probabilities, likeliest first."""
    source, target = map(classes_of, pair)
    chances = {}
    for place, cells in columns.items():
        passages = _passages(cells)
        known = [mean(_chance(text, side) for text in passages) for side in (source, target)]
        # Any text but the other side's may be in a language that the identifier lacks.
        chances[place] = known[0] if source else 1 - known[1], known[1] if target else 1 - known[0]
    choices = [(chances[a][0], chances[b][1], (a, b)) for a, b in permutations(columns, 2)]
    return sorted(choices, key=lambda choice: -choice[0] * choice[1]) or [(0, 0, (0, 0))]


def _other_language(lines: Sequence[str], language: str) -> str | None:
    long = [line for line in dict.fromkeys(lines) if weighted_length(line) >= SHORTEST_JUDGED]
    sample = long[:: max(1, len(long) // _MOST_LINES)]
    if 2 * len(sample) <= 10:
        return None
    labels = Counter(filter(None, (judge(line, language) for line in sample)))
    for label, count in labels.most_common(1):
        if label not in classes_of(language) and 2 * count > max(len(sample), 10):
            return label
    return None


def _chance(text: str, classes: frozenset[str]) -> float:
    ranked = languages.identifier().rank(text[: languages.SAMPLE])
    return sum(float(chance) for label, chance in ranked if label in classes)


def _passages(cells: Sequence[str]) -> list[str]:
    """A column's distinct words in short passages, so that no template or long cell can decide."""
    longest_first = sorted(cells, key=len, reverse=True)  # Tatoeba begins with "Go." and "Hi."
    words = dict.fromkeys(
        word for cell in longest_first for word in cell[: languages.SAMPLE].split()
    )
    text = " ".join(word for word in words if any(map(str.isalpha, word)))
    passages = textwrap.wrap(text[: _PASSAGE * _MOST_PASSAGES], _PASSAGE) or [""]
    return passages[:-1] or passages  # The last one may be too short to tell.

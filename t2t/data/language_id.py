"""Checking that a corpus's sides are in their stated languages, with the identifier py3langid.

The identifier may refuse a file, suggest a flag, or drop a pair in cleaning. It never decides which
column or file is read as which side.
"""

import functools
import textwrap
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import permutations
from statistics import mean

import regex

from t2t.data.formats import ReadOptions
from t2t.data.text import Pair, weighted_length
from t2t.errors import UserError
from t2t.text import languages

Columns = Mapping[int, Sequence[str]]
"""The cells of some columns of a table, by the columns' indices."""

SHORTEST_JUDGED = 20  # A line of fewer characters is too short for the identifier.
IF_IT_IS_RIGHT = (
    "If the languages are right, add --no-language-check (in a config, data.check_languages=false)."
)
_UNLIKELY = 0.01  # A line is foreign if its stated language has at most this probability.
_PLAUSIBLE = 0.1  # A column may be in a language that has at least this probability.
_CLEAR_LEAD = 10  # Columns look out of order only if another order is this many times as likely.
_PASSAGE_LENGTH, _MOST_PASSAGES, _MOST_LINES = 100, 30, 200
# Groups of the identifier's classes that it cannot be trusted to tell apart.
_CLOSE_RELATIVES = [
    {"zh", "wuu", "yue"},
    {"no", "nn", "da"},
    {"bs", "hr", "sr"},
    {"id", "ms"},
    {"ar", "ary", "arz"},
]
_CAPITALIZE_NOUNS = {"de", "lb"}
_LATIN_NAME = regex.compile(r"\P{L}*(?=\p{Lu})[\p{Latin}\P{L}]+")
_LETTERS, _OTHER_SCRIPT = regex.compile(r"\p{L}+"), regex.compile(r"[^\p{Latin}\P{L}]")


def check_sample(pairs: Sequence[Pair], expected: Pair, name: object) -> None:
    """Refuse a sample of a corpus in which most lines of a side are in one other language."""
    found = [
        _dominant_other_language([pair[side] for pair in pairs], language)
        for side, language in enumerate(expected)
    ]
    if found[0] in classes_of(expected[1]) and found[1] in classes_of(expected[0]):
        raise swapped_sides(name, expected)
    for language, label in zip(expected, found, strict=True):
        if label:
            actual = "no language at all" if label == "zxx" else languages.name(label)
            raise wrong_language(name, language, actual)


def swapped_sides(name: object, expected: Pair) -> UserError:
    """The error for a corpus in which each side is in the other side's language."""
    return UserError(
        f"In {name}, the side that is read as {expected[0]} looks like {expected[1]}, and the "
        "other way round.\nSwap them: with --columns 2,1 in a table, or --source and --target. "
        + IF_IT_IS_RIGHT
    )


def wrong_language(name: object, expected: str, actual: str) -> UserError:
    """The error for a corpus in which most of one side is not in its stated language."""
    return UserError(
        f"In {name}, most of the side that is read as {expected} looks like {actual}.\n"
        f"Check the file, --from and --to. {IF_IT_IS_RIGHT}"
    )


@functools.cache
def classes_of(language: str) -> frozenset[str]:
    """The identifier's classes that count as this language, or none if it lacks the language."""
    if not languages.parse(language):
        return frozenset()
    code = languages.code(language)
    exact = {label for label in languages.identifier().labels if languages.code(label) == code}
    return frozenset(exact.union(*(group for group in _CLOSE_RELATIVES if group & exact)))


def identify(text: str, expected: str) -> str | None:
    """The identifier's class for one line, or None if the identifier is unsure.

    The result is another language than `expected` only if `expected` is very unlikely.
    """
    if not (classes := classes_of(expected)):
        return None
    likeliest, _ = languages.identifier().classify(text[: languages.SAMPLE])
    return likeliest if likeliest in classes or _probability(text, classes) <= _UNLIKELY else None


def may_be_misjudged(text: str, language: str, other_side: str, other_language: str) -> bool:
    """Whether a line that `identify` finds in another language is of a kind that misleads it.

    Japanese without kana looks like Chinese, and a line of foreign names looks like their language.
    A line in the language of the pair's `other_side` gets no such excuse, as it is probably
    untranslated. Nor does a line whose capitals do not mark names.
    """
    label = identify(text, language)
    if label in classes_of(other_language) | _CAPITALIZE_NOUNS or text.isupper():
        return False
    if languages.code(language) == "ja" and label in classes_of("zh"):
        # Shift JIS lacks the characters that only Chinese has.
        return all(letter.encode("cp932", "ignore") for letter in text if letter.isalpha())
    rest = _without_names(text, other_side)
    if 2 * len(rest) > len(text):
        return False
    is_too_short = weighted_length(rest) < SHORTEST_JUDGED
    return is_too_short or identify(rest, language) in {None, *classes_of(language)}


def can_check(options: ReadOptions) -> bool:
    """Whether the identifier is to check columns whose labels name no language.

    It is not if the user chose the columns or turned the check off. Nor can it tell apart two
    regions of one language, two close relatives, or two languages that it lacks.
    """
    source, target = options.wanted
    is_asked = options.check_languages and options.format.is_text and not options.places
    are_languages = is_asked and all(map(languages.parse, options.wanted))
    return are_languages and classes_of(source) != classes_of(target)


def may_be_in_order(two_columns: Columns, expected: Pair) -> bool:
    """Whether two columns look like the `expected` languages, or have too little text to tell."""
    if likeliest := likeliest_columns(two_columns, expected):
        return likeliest == tuple(two_columns)
    return any(map(_is_too_short, two_columns.values()))


def likeliest_columns(columns: Columns, expected: Pair) -> tuple[int, int] | None:
    """The indices of the columns that look like the source's and the target's language, or None.

    Among choices that are about equally likely, the leftmost columns win.
    """
    source, target = map(classes_of, expected)
    as_source, as_target = {}, {}
    for place, cells in columns.items():
        passages = _passages(cells)
        known = [mean(_probability(text, side) for text in passages) for side in (source, target)]
        # Any text but the other side's may be in a language that the identifier lacks.
        as_source[place] = known[0] if source else 1 - known[1]
        as_target[place] = known[1] if target else 1 - known[0]
    scores = {(a, b): as_source[a] * as_target[b] for a, b in permutations(columns, 2)}
    least = max(scores.values(), default=0) / _CLEAR_LEAD
    choices = (choice for choice, score in scores.items() if score >= least)
    return next((x for x in choices if min(as_source[x[0]], as_target[x[1]]) >= _PLAUSIBLE), None)


def describe_column(cells: Sequence[str]) -> str:
    """A column's likely language and its first cell, for a message: `French? 'Le chien dort.'`."""
    labels = Counter(languages.identifier().classify(text)[0] for text in _passages(cells))
    language = "" if _is_too_short(cells) else f"{languages.name(labels.most_common()[0][0])}? "
    return language + repr(next(filter(None, cells), "")[:60])


def _dominant_other_language(lines: Sequence[str], expected: str) -> str | None:
    """The language of over half of the long lines, and of at least six, unless it is `expected`."""
    long = [line for line in dict.fromkeys(lines) if weighted_length(line) >= SHORTEST_JUDGED]
    sample = long[:: max(1, len(long) // _MOST_LINES)]
    if 2 * len(sample) <= 10:
        return None
    labels = Counter(filter(None, (identify(line, expected) for line in sample)))
    for label, count in labels.most_common(1):
        if label not in classes_of(expected) and 2 * count > max(len(sample), 10):
            return label
    return None


def _without_names(text: str, other_side: str) -> str:
    """`text` without the capitalized words that the other side has too, or may transliterate."""
    other_words = set(_LETTERS.findall(other_side))
    may_transliterate = _OTHER_SCRIPT.search(other_side)

    def is_name(word: str) -> bool:
        if not _LATIN_NAME.fullmatch(word):
            return False
        return bool(may_transliterate) or other_words.issuperset(_LETTERS.findall(word))

    return " ".join(word for word in text.split() if not is_name(word))


def _probability(text: str, classes: frozenset[str]) -> float:
    ranked = languages.identifier().rank(text[: languages.SAMPLE])
    return sum(float(probability) for label, probability in ranked if label in classes)


def _is_too_short(cells: Sequence[str]) -> bool:
    return weighted_length(" ".join(_passages(cells))) < SHORTEST_JUDGED


def _passages(cells: Sequence[str]) -> list[str]:
    """A column's distinct words in short passages, so that no template or long cell dominates."""
    longest_first = sorted(cells, key=len, reverse=True)  # Tatoeba begins with "Go." and "Hi."
    words = dict.fromkeys(
        word for cell in longest_first for word in cell[: languages.SAMPLE].split()
    )
    text = " ".join(word for word in words if any(map(str.isalpha, word)))
    passages = textwrap.wrap(text[: _PASSAGE_LENGTH * _MOST_PASSAGES], _PASSAGE_LENGTH) or [""]
    return passages[:-1] or passages  # The last passage may be too short to identify.

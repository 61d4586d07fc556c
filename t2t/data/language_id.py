"""Checking that a corpus is in its stated languages, with the language identifier py3langid.

The identifier may refuse a file, suggest a flag, or drop a pair in cleaning. It never decides which
column or file is the source and which is the target.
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
# Groups of related languages that py3langid cannot reliably tell apart.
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
    """Refuse a corpus if most sampled sources, or targets, are in one unexpected language."""
    found = [
        _dominant_other_language([pair[side] for pair in pairs], language)
        for side, language in enumerate(expected)
    ]
    if found[0] in classes_of(expected[1]) and found[1] in classes_of(expected[0]):
        raise swapped_sides(name, expected)
    for language, label in zip(expected, found, strict=True):
        if label:
            raise wrong_language(name, language, _name_of(label))


def check_text(lines: Sequence[str], expected: str, name: object) -> None:
    """Refuse plain text if most of its sampled lines are in one unexpected language."""
    if label := _dominant_other_language(lines, expected):
        raise UserError(
            f"{name} should be in {languages.name(expected)}, but looks like {_name_of(label)}.\n"
            f"Check the file, --from and --to. {IF_IT_IS_RIGHT}"
        )


def _name_of(label: str) -> str:
    return "no language at all" if label == "zxx" else languages.name(label)


def swapped_sides(name: object, expected: Pair) -> UserError:
    """Return the error for a corpus whose source and target languages look swapped."""
    return UserError(
        f"In {name}, the side that is read as {expected[0]} looks like {expected[1]}, and the "
        "other way round.\nSwap them: with --columns 2,1 or 1,2 in a table, or --source and "
        "--target. If the files differ in their order, write a config that has `columns` for "
        f"each.\n{IF_IT_IS_RIGHT}"
    )


def wrong_language(name: object, expected: str, actual: str) -> UserError:
    """Return the error for a corpus whose sources or targets are mostly in another language."""
    return UserError(
        f"In {name}, most of the side that is read as {expected} looks like {actual}.\n"
        f"Check the file, --from and --to. {IF_IT_IS_RIGHT}"
    )


@functools.cache
def classes_of(language: str) -> frozenset[str]:
    """Return the py3langid labels that count as `language`: none if py3langid lacks it."""
    if not languages.parse(language):
        return frozenset()
    code = languages.code(language)
    exact = {label for label in languages.identifier().labels if languages.code(label) == code}
    return frozenset(exact.union(*(group for group in _CLOSE_RELATIVES if group & exact)))


def identify(text: str, expected: str) -> str | None:
    """Return py3langid's language label for one line, or None if py3langid is unsure.

    A language other than `expected` is returned only if `expected` is very unlikely.
    """
    if not (classes := classes_of(expected)):
        return None
    likeliest, _ = languages.identifier().classify(text[: languages.SAMPLE])
    return likeliest if likeliest in classes or _probability(text, classes) <= _UNLIKELY else None


def may_be_misjudged(text: str, language: str, other_side: str, other_language: str) -> bool:
    """Whether `identify` may be wrong to find that `text` is not in `language`.

    It errs on Japanese without kana, which looks like Chinese, and on lines full of foreign names.
    Names are found by their capitals and by comparing with `other_side`, the pair's other sentence.

    The result is False if `text` looks like `other_language`, as it is then probably untranslated.
    It is also False if capitals cannot reveal names, as in German or in all-capital text.
    """
    label = identify(text, language)
    if label in classes_of(other_language) | _CAPITALIZE_NOUNS or text.isupper():
        return False
    if languages.code(language) == "ja" and label in classes_of("zh"):
        # The text may be Japanese if Shift JIS (cp932), which lacks the characters that only
        # Chinese uses, can encode all its letters.
        return all(letter.encode("cp932", "ignore") for letter in text if letter.isalpha())
    rest = _without_names(text, other_side)
    if 2 * len(rest) > len(text):
        return False
    is_too_short = weighted_length(rest) < SHORTEST_JUDGED
    return is_too_short or identify(rest, language) in {None, *classes_of(language)}


def can_check(options: ReadOptions) -> bool:
    """Whether py3langid should check the languages of columns whose headers name no language.

    The result is False if the user chose the columns or turned the check off. It is also False for
    two regions of one language, two close relatives, or two languages that py3langid lacks.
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
    """Return the indices of the columns that look like the two `expected` languages, or None.

    Among choices that are about equally likely, the leftmost columns win.
    """
    source, target = map(classes_of, expected)
    as_source, as_target = {}, {}
    for place, cells in columns.items():
        passages = _passages(cells)
        known = [mean(_probability(text, side) for text in passages) for side in (source, target)]
        # If py3langid lacks one side's language, accept any text not in the other side's language.
        as_source[place] = known[0] if source else 1 - known[1]
        as_target[place] = known[1] if target else 1 - known[0]
    scores = {(a, b): as_source[a] * as_target[b] for a, b in permutations(columns, 2)}
    least = max(scores.values(), default=0) / _CLEAR_LEAD
    choices = (choice for choice, score in scores.items() if score >= least)
    return next((x for x in choices if min(as_source[x[0]], as_target[x[1]]) >= _PLAUSIBLE), None)


def describe_column(cells: Sequence[str]) -> str:
    """Describe a column by its likely language and its first cell: `French? 'Le chien dort.'`."""
    labels = Counter(languages.identifier().classify(text)[0] for text in _passages(cells))
    language = "" if _is_too_short(cells) else f"{languages.name(labels.most_common()[0][0])}? "
    return language + repr(next(filter(None, cells), "")[:60])


def _dominant_other_language(lines: Sequence[str], expected: str) -> str | None:
    """Return an unexpected language that most of the long lines (at least 6) are in, or None."""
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
    """Remove from `text` the capitalized words that `other_side` repeats or may transliterate."""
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
    """Join a column's distinct words into short passages for language identification.

    Repeated words are left out, so that boilerplate or one long cell cannot dominate.
    """
    # Start with the longest cells, as short ones (Tatoeba's "Go." and "Hi.") are hard to identify.
    longest_first = sorted(cells, key=len, reverse=True)
    words = dict.fromkeys(
        word for cell in longest_first for word in cell[: languages.SAMPLE].split()
    )
    text = " ".join(word for word in words if any(map(str.isalpha, word)))
    passages = textwrap.wrap(text[: _PASSAGE_LENGTH * _MOST_PASSAGES], _PASSAGE_LENGTH) or [""]
    return passages[:-1] or passages  # The last passage may be too short to identify.

"""Splitting a paragraph into sentences, and joining their translations again.

Unicode says which marks can end a sentence. Moses's lists of abbreviations and the sentencex
library decide whether a full stop does. sentencex sees only the words around the stop, so splitting
takes linear time and also works inside quotations and brackets.
"""

import functools
import re
from collections.abc import Iterable, Iterator

import regex
import sentencex

from t2t.text import languages

# Chinese and Japanese, which put no space between sentences. Thai does, so it is left out.
UNSPACED_RANGES = "\u3000-\u30ff\u3400-\u9fff\uf900-\ufaff\uff00-\uffef\U00020000-\U0003ffff"
UNSPACED = re.compile(f"[{UNSPACED_RANGES}]")
OBJECT = "\ufffc"
"""U+FFFC, which replaces a placeholder and counts as a word when sentences are split."""
# Unicode's sentence terminals, less the Burmese comma, plus the Tibetan shad and Ethiopic "፡፡".
_END = regex.compile(
    r"""(?P<mark>[\p{Sentence_Terminal}།༎--၊]+|፡፡)
    (?P<closing>(?:[\p{Pe}\p{Pf}]|["'\p{Pi}](?!\w)|[ ][»›](?!\w))*)
    (?P<gap>[ ]*)""",
    regex.VERBOSE | regex.VERSION1,
)
_LETTER = regex.compile(rf"[\p{{L}}{OBJECT}]")
_ENCLOSING = regex.compile(r"""[\p{Ps}\p{Pe}\p{Pi}\p{Pf}"]""")
_GOES_ON = regex.compile(r"""[\p{Ps}\p{Pi}"'¿¡\-–— ]{0,4}(?:(?!\p{Georgian})\p{Ll}|[,;:])""")
# Hiragana after a Japanese quotation is a particle, which means that the sentence goes on.
_PARTICLE = regex.compile(r"\p{Hiragana}")
_ORDINAL = re.compile(r"\d{1,3}|[IVX]{1,5}")
# The languages that write an ordinal number with a full stop.
_WITH_ORDINALS = re.compile("bs|cs|da|de|et|eu|fi|fo|hr|hu|is|lb|lv|nn|no|pl|sk|sl|sr|tr")
_CONTEXT = 40  # The characters on each side of a full stop that are looked at.


def spans(paragraph: str, language: str) -> Iterator[tuple[int, int]]:
    """Yield each sentence's (start, end) offsets. A list number like "1." stays with its item."""
    start, letter = len(paragraph) - len(paragraph.lstrip()), _LETTER.search(paragraph)
    following = letter
    for end in _END.finditer(paragraph):
        if following and following.start() < end.end():
            following = _LETTER.search(paragraph, end.end())
        if not letter or not following:
            break
        if letter.start() < end.start() and _ends_sentence(end, languages.code(language)):
            yield start, end.start("gap")
            start, letter = end.end(), following
    if start < len(paragraph):
        yield start, len(paragraph.rstrip())


def split(paragraph: str, language: str) -> list[str]:
    return [paragraph[start:end] for start, end in spans(paragraph, language)]


def space_between(before: str, after: str) -> str:
    """Return the separator for two sentences: a space, or "" in Chinese and Japanese."""
    return "" if UNSPACED.search(before[-1:] + after[:1]) else " "


def join(sentences: Iterable[str]) -> str:
    pieces: list[str] = []
    for sentence in filter(None, sentences):
        pieces += [space_between(pieces[-1], sentence) if pieces else "", sentence]
    return "".join(pieces)


def _ends_sentence(end: regex.Match[str], language: str) -> bool:
    before = end.string[max(0, end.start() - _CONTEXT) : end.start()]
    after = end.string[end.end() : end.end() + _CONTEXT]
    if not end["mark"].isascii() or UNSPACED.match(before[-1]) and UNSPACED.match(after):
        is_decimal = before[-1].isdigit() and after[0].isdigit() and not end["gap"]
        return not is_decimal and not (end["closing"] and _PARTICLE.match(after))
    if not end["gap"] or _GOES_ON.match(after):
        return False
    if not end["mark"].endswith("."):
        return True
    before, after = (_ENCLOSING.sub("", text).replace(OBJECT, "Name") for text in (before, after))
    if end["mark"] == "." and not end["closing"]:
        word = before.rpartition(" ")[2]
        is_ordinal = _WITH_ORDINALS.fullmatch(language) and _ORDINAL.fullmatch(word)
        if is_ordinal or word in abbreviations(language):
            return False
    pieces = sentencex.segment(language, f"{before}{end['mark']} {after}")
    return any("".join(pieces[n:]).strip() == after.strip() for n in range(1, len(pieces)))


@functools.cache
def abbreviations(language: str) -> frozenset[str]:
    """The words after which a full stop never ends a sentence."""
    from sacremoses.corpus import NonbreakingPrefixes  # Slow to import.

    lists = NonbreakingPrefixes()
    is_listed = language in lists.available_langs.values()
    return frozenset(lists.words(language) if is_listed else ())

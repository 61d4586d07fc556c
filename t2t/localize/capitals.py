"""Text in capitals, which models translate badly. It is shown to them as ordinary text."""

import re
from collections.abc import Iterator

import regex

from t2t.localize.marks import Kind, Mark, Piece
from t2t.text.sentences import OBJECT

_ACRONYM = re.compile(r"\W*\w{1,3}\W*")
_WORD = r"\p{Lu}[\p{Lu}'’-]*+(?!\w)"
_RUN = regex.compile(rf"(?<![\w'’-]){_WORD}(?:[,:;]? {_WORD})++[.!?]?")
_PHRASE = regex.compile(r"\p{L} \p{L}+ \p{L}")  # A list of acronyms has no three words in a row.
_STARTS_A_SENTENCE = regex.compile(r"(?:^|[.!?:])\W*$", regex.REVERSE)
_FIRST_LETTER = regex.compile(rf"\p{{L}}|{OBJECT}")
_DOTTED_I = {"tr", "az"}
_NAME = "capital letters"  # No tag can have this name.


def is_in_capitals(sentence: str) -> bool:
    return sentence.isupper() and not _ACRONYM.fullmatch(sentence)


def as_ordinary_text(capitals: str, starts_a_sentence: bool = True) -> str:
    """The text in lower case, but for the first letter of a sentence. It keeps its length."""
    lower = capitals.replace("İ", "i").lower()
    if capitals.replace(OBJECT, "").isascii():
        lower = re.sub(r"(?<![\w'’])i\b", "I", lower)
    first = _FIRST_LETTER.search(capitals) if starts_a_sentence else None
    return lower[: first.start()] + first[0] + lower[first.end() :] if first else lower


def in_capitals(piece: Piece, language: str) -> Piece:
    if isinstance(piece, Mark):
        return piece
    return (piece.replace("i", "İ") if language in _DOTTED_I else piece).upper()


def with_phrases_lowered(text: str) -> Iterator[Piece]:
    """Yield a text of mixed case, with each phrase in capitals lowered and between empty tags."""
    done = 0
    for run in _RUN.finditer(text) if not text.isupper() and not text[1:].islower() else ():
        if _PHRASE.search(run[0]):
            is_first = bool(_STARTS_A_SENTENCE.match(text, 0, run.start()))
            yield from (text[done : run.start()], Mark(Kind.OPENING, "", _NAME))
            yield from (as_ordinary_text(run[0], is_first), Mark(Kind.CLOSING, "", _NAME))
            done = run.end()
    yield text[done:]


def with_phrases_raised(pieces: list[Piece], language: str) -> Iterator[Piece]:
    """Yield a translation's pieces, in capitals between the tags of `with_phrases_lowered`."""
    is_within = False
    for piece in pieces:
        if isinstance(piece, Mark) and piece.name == _NAME:
            is_within = piece.kind is Kind.OPENING
        yield in_capitals(piece, language) if is_within else piece

"""A glossary: the translations that terms must get, and finding those terms in a text."""

import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import regex

from t2t.localize.marks import ATOM
from t2t.text.sentences import UNSPACED

LONGEST_TERM = 200  # Characters. Every beginning of a term is stored.
_LEAST_INFLECTED = 4  # A shorter term must stand as a whole word in the translation.


class Term(NamedTuple):
    """A source term at `atoms[start:end]`, with its translations in the glossary's order."""

    start: int
    end: int
    targets: tuple[str, ...]


class Glossary:
    """A term in lower case also matches with capitals. One with capitals matches only as it is."""

    def __init__(
        self, pairs: Iterable[tuple[str, str]], fallback: "Glossary | None" = None
    ) -> None:
        """`pairs` are terms with their translations. Other terms are looked up in `fallback`."""
        self._entries: dict[str, list[tuple[str, str]]] = {}
        self._beginnings: set[str] = set()
        self._fallback = fallback
        for source, target in pairs:
            source, target = _tidy(source).replace("’", "'"), _tidy(target)
            self._entries.setdefault(source.lower(), []).append((source, target))
            self._beginnings |= {source[: atom.end()].lower() for atom in ATOM.finditer(source)}

    def find(self, atoms: Sequence[str], ignore_case: bool = False) -> list[Term]:
        """The terms in a text that is cut into `ATOM`s. Of two that overlap, the longer wins."""
        matches: list[tuple[int, Term]] = []
        for start in range(len(atoms)):
            text = ""
            for end in range(start + 1, len(atoms) + 1):
                text += atoms[end - 1].replace("’", "'")
                if not self._begins_a_term(text.lower()):
                    break
                if targets := self._targets(text, ignore_case):
                    matches.append((len(text), Term(start, end, targets)))
        terms, taken = [], set[int]()
        for _, term in sorted(matches, key=lambda match: -match[0]):
            if taken.isdisjoint(places := range(term.start, term.end)):
                terms.append(term)
                taken.update(places)
        return sorted(terms)

    def _begins_a_term(self, text: str) -> bool:
        fallback = self._fallback
        return text in self._beginnings or bool(fallback and fallback._begins_a_term(text))

    def _targets(self, text: str, ignore_case: bool) -> tuple[str, ...]:
        entries = self._entries.get(text.lower(), [])
        exact = [target for source, target in entries if source == text]
        loose = [target for source, target in entries if source.islower() or ignore_case]
        if self._fallback and not exact and not loose:
            return self._fallback._targets(text, ignore_case)
        return tuple(dict.fromkeys(exact or loose))


def occurrences(targets: Sequence[str], translation: str) -> int:
    """How often a translation has one of the targets, perhaps inflected or in a compound."""
    patterns = []
    for target in sorted(targets, key=len, reverse=True):
        first, rest = target[0], regex.escape(target[1:])
        begins = rf"{regex.escape(first)}|{regex.escape(first.upper())}"
        if len(target) < _LEAST_INFLECTED and not UNSPACED.search(target):
            patterns.append(rf"(?<!\w)(?:{begins}){rest}(?!\w)")
        else:
            patterns.append(rf"(?:{begins}|(?<=\p{{L}}){regex.escape(first.lower())}){rest}")
    return len(regex.findall("|".join(patterns), translation))


def _tidy(term: str) -> str:
    return " ".join(unicodedata.normalize("NFC", term).split())

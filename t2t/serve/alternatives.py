"""A text's translations, taken apart into each sentence's alternatives for the page."""

import unicodedata
from typing import Any

from t2t.localize.segments import ATOM, plain
from t2t.localize.translated import Translated


def split_by_sentence(source: str, ranked: list[Translated]) -> list[Any]:
    """The texts between sentences at even places, and lists of alternatives at odd ones."""
    versions = [translated.by_sentence() for translated in ranked]
    warnings = [translated.warnings_by_sentence() for translated in ranked]
    spellings = _Spellings(source)
    parts: list[Any] = [versions[0][0]]
    for number in range(len(ranked[0].drafts)):
        described: dict[str, dict[str, Any]] = {}
        for translated, texts, of_version in zip(ranked, versions, warnings, strict=True):
            if (text := texts[2 * number + 1]) not in described:
                views = _describe(translated, number, text, spellings)
                described[text] = {"text": text, "warning": of_version[number], **views}
        parts += [list(described.values()), versions[0][2 * number + 2]]
    return parts


class _Spellings:
    """A text's words, to be found from the plainer spellings that a model reads and writes."""

    def __init__(self, text: str) -> None:
        self._words = dict.fromkeys(ATOM.findall(text))
        self._by_folded = {_fold(word): word for word in self._words}

    def labels_for(self, model_text: str) -> dict[str, str]:
        changed = (word for word in ATOM.findall(model_text) if word not in self._words)
        return {word: label for word in changed if (label := self._by_folded.get(_fold(word)))}


def _fold(word: str) -> str:
    """A word without its case and accents."""
    signs = unicodedata.normalize("NFKD", word.casefold())
    return "".join(sign for sign in signs if not unicodedata.combining(sign))


def _describe(
    translated: Translated, number: int, text: str, source_spellings: _Spellings
) -> dict[str, Any]:
    """A sentence as the user wrote it, and as the model read and translated it."""
    draft, masked = translated.drafts[number], translated.source

    def original(start: int, end: int) -> str:
        places = range(draft.sentence.start + start, draft.sentence.start + end)
        return plain(masked.marks.get(place, masked.text[place]) for place in places)

    shown, slots = draft.sentence.shown, draft.sentence.slots
    read = {slot.shown: original(slot.start, slot.end) for slot in slots}
    written = {slot.shown: slot.mark.text for slot in slots if slot.mark}
    return {
        "original": original(0, len(draft.sentence.text)),
        "read": {"text": shown, "labels": source_spellings.labels_for(shown) | read},
        "written": {
            "text": draft.text,
            "labels": _Spellings(text).labels_for(draft.text) | written,
        },
    }

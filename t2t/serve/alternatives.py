"""A text's translations, taken apart into each sentence's alternatives for the page."""

import unicodedata
from collections import defaultdict
from dataclasses import replace
from typing import Any

from t2t.inference.translated import Translated
from t2t.text.marks import ATOM, plain


def split_by_sentence(source: str, ranked: list[Translated]) -> list[Any]:
    """The texts between sentences at even places, and lists of alternatives at odd ones."""
    versions = [translated.by_sentence() for translated in ranked]
    sentences = [_sentences(translated) for translated in ranked]
    spellings = _Spellings(source)
    parts: list[Any] = [versions[0][0]]
    for number, alternatives in enumerate(zip(*sentences, strict=True)):
        by_text: dict[str, Translated] = {}
        for texts, alternative in zip(versions, alternatives, strict=True):
            by_text.setdefault(texts[2 * number + 1], alternative)
        described = [_describe(each, text, spellings) for text, each in by_text.items()]
        parts += [described, versions[0][2 * number + 2]]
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


def _sentences(translated: Translated) -> list[Translated]:
    """Each sentence as a translation of its own, so that it has its own warning."""
    cells = defaultdict(list)
    for cell in translated.cells:
        cells[cell.sentence].append(cell)
    whole, sentences = translated.source, []
    for number, draft in enumerate(translated.drafts):
        start, end = draft.sentence.start, draft.sentence.end
        marks = {n - start: whole.marks[n] for n in range(start, end) if n in whole.marks}
        source = replace(whole, text=whole.text[start:end], marks=marks)
        sentences.append(replace(translated, source=source, drafts=[draft], cells=cells[number]))
    return sentences


def _describe(alternative: Translated, text: str, source_spellings: _Spellings) -> dict[str, Any]:
    """An alternative as the user reads it, and as the model read and wrote it."""
    (draft,), masked = alternative.drafts, alternative.source

    def original(start: int, end: int) -> str:
        return plain([masked.marks.get(place, masked.text[place]) for place in range(start, end)])

    shown, slots = draft.sentence.shown, draft.sentence.slots
    read = {slot.shown: original(slot.start, slot.end) for slot in slots}
    written = {slot.shown: slot.mark.text for slot in slots if slot.mark}
    return {
        "text": text,
        "warning": alternative.warning,
        "original": original(0, len(masked.text)),
        "read": {"text": shown, "labels": source_spellings.labels_for(shown) | read},
        "written": {
            "text": draft.text,
            "labels": _Spellings(text).labels_for(draft.text) | written,
        },
    }

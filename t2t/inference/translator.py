"""Running the pipeline on an engine, for lines and for documents."""

import codecs
import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from t2t.data.readers.streams import decode
from t2t.decoding.engine import Engine, SearchOptions
from t2t.inference import alignment
from t2t.inference.pipeline import Pipeline, advance
from t2t.inference.records import Candidate
from t2t.inference.translated import Translated
from t2t.inference.work import Align, Score, Search, Work
from t2t.system.console import progress, warn
from t2t.tasks.translation import Translation
from t2t.text import documents
from t2t.text.documents.document import Document
from t2t.text.marks import Piece


@dataclass(frozen=True)
class Translator:
    engine: Engine
    pipeline: Pipeline
    options: SearchOptions

    def lines(
        self,
        lines: list[str],
        prefixes: list[str] | None = None,
        first: int = 1,
        show: Callable[[int], None] = lambda done: None,
    ) -> list[list[Candidate]]:
        """Each line's candidates. `first` is the line number of `lines[0]`, for messages."""
        lines = [line if line.strip(" ") else "" for line in lines]  # A blank gives an empty line.
        results = self._run(lines, prefixes, first, show)
        candidates = [list(map(self._candidate, ranked)) for ranked in results]
        for number, (best, *_) in enumerate(candidates, first):
            if best.warning:
                warn(f"Line {number:,}: {best.warning}")
        return candidates

    def file(self, data: bytes, name: str, format: documents.Format, encoding: str | None) -> str:
        """The translation of a document's bytes."""
        document, byte_order_mark = parse(data, name, format, encoding, self.pipeline.task)
        segments = document.segments
        with progress("Translating", len(segments)) as show:
            results = self._run([segment.source for segment in segments], None, 1, show)
        text, warnings = filled(document, [ranked[0] for ranked in results])
        for warning in warnings:
            warn(warning)
        return byte_order_mark + text

    def _run(
        self,
        texts: Sequence[str | list[Piece]],
        prefixes: list[str] | None,
        first: int,
        show: Callable[[int], None],
    ) -> list[list[Translated]]:
        steps, answer = self.pipeline.steps(texts, prefixes, first), None
        while not isinstance(work := advance(steps, answer), list):
            answer = self._answer(work, lambda share: show(int(share * len(texts))))
        return work

    def _answer(self, work: Work, show_share: Callable[[float], None]) -> list[Any]:
        engine = self.engine
        match work:
            case Search(sources, prefixes, None):
                return engine.search(
                    sources, self.options, prefixes, lambda done: show_share(done / len(sources))
                )
            case Search(sources, prefixes, phrases):
                return engine.search(sources, self.options.constrained(), prefixes, phrases=phrases)
            case Score(pairs):
                return [log_probs.sum() for log_probs in engine.score_pairs(pairs)]
            case Align(pairs, prefix_length):
                aligned = {
                    number: alignment.token_alignment(attention, prefix_length)
                    for number, attention in engine.cross_attentions(pairs)
                }
                return [aligned[number] for number in range(len(pairs))]

    def _candidate(self, translated: Translated) -> Candidate:
        links = None
        if self.pipeline.align:
            links = alignment.links_of_cells(translated.source, translated.cells)
        return Candidate(translated.text, translated.score, links, translated.warning)


def parse(
    data: bytes, name: str, format: documents.Format, encoding: str | None, task: Translation | None
) -> tuple[Document, str]:
    """A file's document, and any byte-order mark, which its translation should have too."""
    documents.refuse_binary(data, name)
    text = "".join(decode(io.BytesIO(data), name, encoding))
    languages = (task.source_lang, task.target_lang) if task else ("", "")
    mark = "\ufeff" if data.startswith(codecs.BOM_UTF8) else ""
    return documents.read(text, format, name, languages), mark


def filled(document: Document, translations: list[Translated]) -> tuple[str, list[str]]:
    """A document with a translation of each segment, and the warnings with their line numbers."""
    pairs = list(zip(document.segments, translations, strict=True))
    warnings = [
        f"Line {document.line_of(segment.place):,}: {warning}"
        for segment, translated in pairs
        if (warning := translated.warning)
    ]
    return document.filled({segment: translated.pieces for segment, translated in pairs}), warnings

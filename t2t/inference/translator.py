"""Running the pipeline on an engine, for lines and for documents."""

import codecs
import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from t2t.decoding.engine import Engine, SearchOptions
from t2t.decoding.records import Candidate
from t2t.localize import alignment, documents
from t2t.localize.documents import Document
from t2t.localize.pipeline import Pipeline, advance
from t2t.localize.report import Left, Report
from t2t.localize.segments import Segment
from t2t.localize.translated import Translated
from t2t.localize.work import Align, Score, Search, Work
from t2t.runtime.console import notice, progress, warn
from t2t.runtime.streams import decode
from t2t.tasks.translation import Translation


class TranslatedDocument(str):
    """A document's translation, which is a string, and the account of its segments."""

    translated: int
    """How many segments were translated."""
    left: list[Left]
    """The `line` and the `reason` of each segment that was left as it was."""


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
        report: Report | None = None,
    ) -> list[list[Candidate]]:
        """Each line's candidates. `first` is the line number of `lines[0]`, for messages.

        A caller that has more lines to come gives its own `report`, and finishes it.
        """
        lines = [line if line.strip(" ") else "" for line in lines]  # A blank gives an empty line.
        results, own = self._run(lines, prefixes, first, show), report or Report(warn)
        for number, (best, *_) in enumerate(results, first):
            own.add(number, best.outcome)
        if not report:
            own.finish(notice)
        return [list(map(self._candidate, ranked)) for ranked in results]

    def file(
        self, data: bytes, name: str, format: documents.Format, encoding: str | None
    ) -> tuple[TranslatedDocument, str]:
        """The translation of a document's bytes, and the byte-order mark that it should have."""
        document, byte_order_mark = parse(data, name, format, encoding, self.pipeline.task)
        segments, report = document.segments, Report(warn)
        with progress("Translating", len(segments)) as show:
            results = self._run(segments, None, 1, show)
        text = TranslatedDocument(document.render([best.outcome for best, *_ in results], report))
        text.translated, text.left = report.translated, sorted(report.left)
        report.finish(notice)
        notice(report.summary)
        return text, byte_order_mark

    def _run(
        self,
        texts: Sequence[str | Segment],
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
            case Search(sources, prefixes, wants_whole_beam=True):
                options = replace(self.options, best=self.options.decode.beam)
                return engine.search(sources, options, prefixes)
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

"""Documents: the file formats that can be translated, and splicing translations into a file.

Each format's module has a `read` function, which only locates the segments to translate. Their
translations replace those ranges of the original text, so every other byte is unchanged. lxml,
polib and the subtitle libraries cannot do that: they keep no positions, and rewrite the whole file.
"""

import bisect
import importlib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import PurePath
from typing import Literal, get_args

from t2t.errors import UserError
from t2t.localize.report import Outcome, Reason, Report
from t2t.localize.segments import Part, Segment, Splice, Syntax, Unescaped, join_parts

Format = Literal["text", "html", "markdown", "xliff", "po", "srt", "vtt", "json"]
ENDINGS: dict[str, Format] = {
    ".txt": "text",
    **dict.fromkeys([".html", ".htm", ".xhtml"], "html"),
    **dict.fromkeys([".md", ".markdown"], "markdown"),
    **dict.fromkeys([".xlf", ".xliff"], "xliff"),
    **dict.fromkeys([".po", ".pot"], "po"),
    ".srt": "srt",
    ".vtt": "vtt",
    **dict.fromkeys([".json", ".arb"], "json"),
}
_MODULES = {"srt": "subtitles", "vtt": "subtitles"}
_AS_XLIFF = "Convert it to XLIFF, as Okapi's `tikal -x` does, translate that, and merge it back."
_AS_LINES = "To translate it line by line all the same, give --format text."
# For each file ending that t2t cannot translate, the advice that its error gives.
_UNSUPPORTED = {
    **dict.fromkeys(
        [".docx", ".doc", ".odt", ".rtf", ".pptx", ".odp", ".xlsx", ".ods", ".epub", ".idml"],
        f"Save it as HTML or as text. Or keep its layout: {_AS_XLIFF[0].lower()}{_AS_XLIFF[1:]}",
    ),
    **dict.fromkeys([".sdlxliff", ".mqxliff"], "Export it as plain XLIFF from its tool."),
    ".pdf": "Take its text out first, as with `pdftotext`.",
    **dict.fromkeys([".ass", ".ssa", ".ttml"], "Convert it to SRT or WebVTT, as with ffmpeg."),
    **dict.fromkeys(
        [".xml", ".tmx", ".yaml", ".yml", ".properties", ".resx", ".strings", ".csv", ".jsonl"]
        + [".tex", ".rst", ".adoc", ".mdx", ".ftl", ".ts", ".toml", ".ini", ".plist"],
        f"{_AS_XLIFF} {_AS_LINES}",
    ),
}
Edit = tuple[Splice, ...]
"""Replacements that are made together or not at all, such as a PO entry's msgstr and fuzzy flag."""


@dataclass
class Document:
    """A file's original text, and the edits that will turn it into its translation."""

    text: str
    name: str
    languages: tuple[str, str]
    format: str
    structure: Callable[[str], object] = lambda text: None
    """Returns a whole file's markup without its words. Translation must not change the result."""
    _edits: list[Edit] = field(default_factory=list)
    _if_translated: set[int] = field(default_factory=set)  # Indices into `_edits`.
    _left: list[tuple[int, Reason]] = field(default_factory=list)

    def splice(self, start: int, end: int, *parts: Part) -> None:
        """Record that `parts` replace `text[start:end]`. Any `Segment` in `parts` is translated."""
        self._edits.append((Splice(start, end, parts),))

    def splice_if_translated(self, *splices: Splice) -> None:
        """Record replacements that apply only if their text is translated, not merely copied."""
        self._if_translated.add(len(self._edits))
        self._edits.append(splices)

    def leave(self, offset: int, reason: Reason) -> None:
        """Record for the report that the text at this offset is deliberately not translated."""
        self._left.append((offset, reason))

    def declare_utf_8(self) -> None:
        """Correct an XML declaration that names another encoding, as the output is UTF-8."""
        encoding = re.match(r"""<\?xml[^>]*encoding=["']([\w-]+)""", self.text)
        if encoding and encoding[1].upper() != "UTF-8":
            self.splice(*encoding.span(1), "UTF-8")

    @property
    def segments(self) -> list[Segment]:
        return [segment for edit in self._edits for segment in _segments_of(edit)]

    def render(self, outcomes: Sequence[Outcome], report: Report) -> str:
        """Return the translated document, given an outcome for each of `self.segments`.

        A translation that would change the file's markup is left out. `report` gets every outcome.
        """
        by_segment = dict(zip(self.segments, outcomes, strict=True))
        texts = {segment: outcome.text for segment, outcome in by_segment.items()}
        fixed, wanted, why_not = list[int](), list[int](), dict[int, Reason]()
        for number, edit in enumerate(self._edits):
            own = [by_segment[segment] for segment in _segments_of(edit)]
            failures = [each.failure for each in own if each.failure]
            if number not in self._if_translated:
                (wanted if own else fixed).append(number)
            elif failures:
                why_not[number] = failures[0]
            elif any(outcome.translated for outcome in own):
                wanted.append(number)
        made = {*fixed, *self._keeping_structure(fixed, wanted, texts)}
        for number, edit in enumerate(self._edits):
            for segment in _segments_of(edit):
                outcome = by_segment[segment]
                if number not in made:
                    reasons = (why_not.get(number, Reason.STRUCTURE),) * outcome.translated
                    outcome = Outcome("", 0, outcome.left + reasons)
                report.add(self.line_of(segment.offset), outcome)
        for offset, reason in self._left:
            report.add(self.line_of(offset), Outcome("", 0, (reason,)))
        return self._apply(sorted(made), texts)

    def _keeping_structure(
        self, fixed: list[int], wanted: list[int], texts: Mapping[Segment, str]
    ) -> list[int]:
        """Return those of the `wanted` edits that keep the markup intact, found by bisection.

        Edits are indices into `_edits`. The `fixed` ones are always applied.
        """
        structure, harmless = self.structure(self._apply(fixed, texts)), list[int]()
        untried = [wanted]
        while untried:
            tried = untried.pop()
            if self.structure(self._apply([*fixed, *harmless, *tried], texts)) == structure:
                harmless += tried
            elif tried[1:]:
                untried += [tried[len(tried) // 2 :], tried[: len(tried) // 2]]
        return harmless

    def _apply(self, edits: list[int], texts: Mapping[Segment, str]) -> str:
        splices = (splice for number in edits for splice in self._edits[number])
        in_order = sorted(splices, key=lambda splice: splice[:2])
        return join_parts(Unescaped.of(self.text).splice(0, len(self.text), in_order), texts)

    @cached_property
    def line_starts(self) -> list[int]:
        return [0, *(ending.end() for ending in re.finditer(r"\r\n?|\n", self.text))]

    @cached_property
    def line_ending(self) -> str:
        ending = re.search(r"\r\n?|\n", self.text)
        return ending[0] if ending else "\n"

    def line_of(self, offset: int) -> int:
        return bisect.bisect_right(self.line_starts, offset)

    def error(self, line: int, cause: str) -> UserError:
        return UserError(f"{self.name}, line {line:,}: {cause}")


def _segments_of(edit: Edit) -> Iterator[Segment]:
    return (part for splice in edit for part in splice.parts if isinstance(part, Segment))


def format_of(name: str, asked: str | None = None) -> Format:
    """Return the format `asked` for, or else the one for `name`'s extension, or else "text"."""
    if asked is not None:
        if asked not in get_args(Format):
            raise UserError(
                f"{asked!r} is no format. Choose one of: {', '.join(get_args(Format))}."
            )
        return asked  # type: ignore[return-value]
    ending = PurePath(name).suffix.lower()
    if advice := _UNSUPPORTED.get(ending):
        raise UserError(f"{name} is {ending[1:].upper()}, which t2t cannot translate.\n{advice}")
    return ENDINGS.get(ending, "text")


def refuse_binary(beginning: bytes, name: str) -> None:
    """Refuse a PDF or an office document by its first bytes, since piped input has no extension."""
    if beginning.startswith(b"%PDF-"):
        raise UserError(f"{name} is PDF, which t2t cannot translate.\n{_UNSUPPORTED['.pdf']}")
    if beginning.startswith(b"PK\3\4"):
        what = "a zip file, such as DOCX"
        raise UserError(f"{name} is {what}, which t2t cannot translate.\n{_UNSUPPORTED['.docx']}")


def read(text: str, format: Format, name: str, languages: tuple[str, str]) -> Document:
    """Parse a document, which is called `name` in messages.

    The format's module is imported only now, so translating plain lines loads no parser.
    """
    # A text that came in a request's JSON, and not as bytes, may still have a byte-order mark.
    document = Document(text.removeprefix("\ufeff"), name, languages, format)
    if format == "text":
        _read_lines(document)
    else:
        importlib.import_module(f"{__name__}.{_MODULES.get(format, format)}").read(document)
    return document


def _read_lines(document: Document) -> None:
    """Make a segment of each line of plain text."""
    syntax = Syntax(languages=document.languages)
    for line in re.finditer(r"\S(?:[^\n\r\u2028\u2029]*\S)?", document.text):
        document.splice(*line.span(), Segment(line[0], syntax, line.start()))

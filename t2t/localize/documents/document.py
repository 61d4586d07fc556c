"""A document as its original text, and the places at which translations are spliced into it."""

import bisect
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from t2t.errors import UserError
from t2t.localize.marks import Part, Segment
from t2t.localize.report import Outcome, Reason, Report
from t2t.localize.writing import join_parts


class Splice(NamedTuple):
    """Has `parts` written in place of `text[start:end]`."""

    start: int
    end: int
    parts: Sequence[Part]


Edit = tuple[Splice, ...]
"""Splices that are made together or not at all, such as an entry's translations and its flag."""


@dataclass
class Document:
    text: str
    name: str
    languages: tuple[str, str]
    format: str
    outline: Callable[[str], object] = lambda text: None
    """What the format's own parser finds in a whole file besides words."""
    _edits: list[Edit] = field(default_factory=list)
    _if_translated: set[int] = field(default_factory=set)
    _left: list[tuple[int, Reason]] = field(default_factory=list)

    def splice(self, start: int, end: int, *parts: Part) -> None:
        self._edits.append((Splice(start, end, parts),))

    def splice_if_translated(self, *splices: Splice) -> None:
        """Add splices that declare a translation, and so must not be made for a copy."""
        self._if_translated.add(len(self._edits))
        self._edits.append(splices)

    def leave(self, place: int, reason: Reason) -> None:
        """Record that the text at this place is not offered for translation."""
        self._left.append((place, reason))

    def declare_utf_8(self) -> None:
        """Change an XML declaration of another encoding."""
        encoding = re.match(r"""<\?xml[^>]*encoding=["']([\w-]+)""", self.text)
        if encoding and encoding[1].upper() != "UTF-8":
            self.splice(*encoding.span(1), "UTF-8")

    @property
    def segments(self) -> list[Segment]:
        return [segment for edit in self._edits for segment in _segments_of(edit)]

    def render(self, outcomes: Sequence[Outcome], report: Report) -> str:
        """The document with the outcome of each of its `segments`, which `report` is told of.

        Any translation that would change the document's `outline` is left out.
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
        made = {*fixed, *self._harmless(fixed, wanted, texts)}
        for number, edit in enumerate(self._edits):
            for segment in _segments_of(edit):
                outcome = by_segment[segment]
                if number not in made:
                    reasons = (why_not.get(number, Reason.STRUCTURE),) * outcome.translated
                    outcome = Outcome("", 0, outcome.left + reasons)
                report.add(self.line_of(segment.place), outcome)
        for place, reason in self._left:
            report.add(self.line_of(place), Outcome("", 0, (reason,)))
        return self._with(sorted(made), texts)

    def _harmless(
        self, fixed: list[int], wanted: list[int], texts: Mapping[Segment, str]
    ) -> list[int]:
        """Those of the `wanted` edits that keep the outline. The others are found by bisection."""
        outline, harmless = self.outline(self._with(fixed, texts)), list[int]()
        untried = [wanted]
        while untried:
            tried = untried.pop()
            if self.outline(self._with([*fixed, *harmless, *tried], texts)) == outline:
                harmless += tried
            elif tried[1:]:
                untried += [tried[len(tried) // 2 :], tried[: len(tried) // 2]]
        return harmless

    def _with(self, edits: list[int], texts: Mapping[Segment, str]) -> str:
        splices = (splice for number in edits for splice in self._edits[number])
        written, done = [], 0
        for start, end, parts in sorted(splices, key=lambda splice: splice[:2]):
            written += [self.text[done:start], join_parts(parts, texts)]
            done = end
        return "".join(written) + self.text[done:]

    @cached_property
    def line_starts(self) -> list[int]:
        return [0, *(ending.end() for ending in re.finditer(r"\r\n?|\n", self.text))]

    @cached_property
    def line_ending(self) -> str:
        ending = re.search(r"\r\n?|\n", self.text)
        return ending[0] if ending else "\n"

    def line_of(self, place: int) -> int:
        return bisect.bisect_right(self.line_starts, place)

    def error(self, line: int, cause: str) -> UserError:
        return UserError(f"{self.name}, line {line:,}: {cause}")


def _segments_of(edit: Edit) -> Iterator[Segment]:
    return (part for splice in edit for part in splice.parts if isinstance(part, Segment))

"""SRT and WebVTT. A cue's lines are one text, unless dashes give them to different speakers."""

import html
import re
from collections.abc import Iterator
from functools import partial

from t2t.text.documents.document import Document, Segment, escaping, rewrapped
from t2t.text.marks import LETTER, Kind, Mark, Piece

_BLOCK = re.compile(r"(?<![^\r\n])(?:[^\S\r\n]*+\S[^\r\n]*(?:\r\n?|\n|$))+")
_LINE = re.compile(r"\S(?:[^\r\n]*\S)?")
_TIMES = re.compile(r"[\d:.,]+ *--> *[\d:.,]+")
_NO_CUE = re.compile(r"(?:WEBVTT|NOTE|STYLE|REGION)\b")
_SPEAKER = re.compile(r"(?:<[^<>]*>|\{[^{}]*\})*[-–—]|<v[ .]")
_TAG = re.compile(r"(</?[A-Za-z\d][^<>]*>|\{\\[^{}]*\})")


def read(document: Document) -> None:
    is_vtt = document.format == "vtt"
    if is_vtt and not document.text.startswith("WEBVTT"):
        raise document.error(1, "A WebVTT file begins with WEBVTT.")
    for block in _BLOCK.finditer(document.text):
        lines = list(_LINE.finditer(document.text, *block.span()))
        times = [number for number, line in enumerate(lines) if _TIMES.match(line[0])]
        if is_vtt and not times and _NO_CUE.match(lines[0][0]):
            continue
        if times not in ([0], [1]):
            line = document.line_of(lines[times[-1] if times else 0].start())
            cause = "A cue needs an empty line before it, and then its times, such as "
            raise document.error(line, f"{cause}00:00:01{'.' if is_vtt else ','}000 --> ...")
        for utterance in _utterances(lines[times[0] + 1 :]):
            _add(document, utterance, is_vtt)


def _utterances(lines: list[re.Match[str]]) -> Iterator[list[re.Match[str]]]:
    starts = [n for n, line in enumerate(lines) if not n or _SPEAKER.match(line[0])]
    for start, end in zip(starts, [*starts[1:], len(lines)], strict=False):
        yield lines[start:end]


def _add(document: Document, lines: list[re.Match[str]], is_vtt: bool) -> None:
    pieces: list[Piece] = []
    ends, length = [], 0
    for line in lines:
        for number, text in enumerate(_TAG.split(line[0])):
            text = (
                re.sub(r"[\r\n]", " ", html.unescape(text)) if is_vtt and not number % 2 else text
            )
            pieces.append(_mark_of(text) if number % 2 else text)
            length += len(text)
        ends.append(length)
        pieces.append(" ")
        length += 1
    if not any(isinstance(piece, str) and LETTER.search(piece) for piece in pieces):
        return
    breaks = [(end / ends[-1], document.line_ending) for end in ends[:-1]]
    spell = escaping(partial(html.escape, quote=False) if is_vtt else str)

    def write(translation: list[Piece]) -> str:
        return spell(rewrapped(translation, breaks)).replace("-->", "->")

    document.splice(
        lines[0].start(), lines[-1].end(), Segment(pieces[:-1], lines[0].start(), write)
    )


def _mark_of(tag: str) -> Mark:
    if not (name := re.match(r"<(/?)([A-Za-z]+)", tag)):  # A position, or a word's time.
        return Mark(Kind.POINT, tag, is_markup=True)
    return Mark(Kind.CLOSING if name[1] else Kind.OPENING, tag, name[2].lower(), is_markup=True)

"""SRT and WebVTT. A sentence is one segment, even if it runs over several lines or cues."""

import html
import re
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import regex

from t2t.localize.documents import Document
from t2t.localize.segments import LETTER, Kind, Piece, Segment, Syntax, Unescaped

_LINE = re.compile(r"([^\r\n]*+)(?:\r\n?|\n|$)")
_TIME = r"(?:\d+:)?\d+:\d+[.,]\d+"
_TIMES = re.compile(r"\s*([\d:.,]+)[ ]*-->[ ]*([\d:.,]+)")
_NO_CUE = re.compile(r"(?:WEBVTT|NOTE|STYLE|REGION)\b")
_TAGS = r"(?:<[^<>\n]{0,200}+>|\{[^{}\n]{0,200}+\}){0,5}+"
_NAME = r"(?:>>[ ]*)?\p{Lu}[\p{Lu}\d .'-]{1,30}:(?!\S)"
# A new speaker, a sound or a song never continues the sentence before it.
_STARTS_ANEW = regex.compile(rf"\s*(?:<v[ .]|{_TAGS}(?:[-–—\[(♪]|>>|&gt;|{_NAME}))")
_ENDS = regex.compile(rf"""(?:\p{{Sentence_Terminal}}|[…\])♪])["'”»]*{_TAGS}\s*$""")
_ENDS_A_SOUND = regex.compile(rf"[\])♪]{_TAGS}\s*$")
_CUE_MARKUP = regex.compile(
    rf"""(?P<gap>(?P<closing></\w+>)?(?<![ \t])[ \t]*+(?:\r\n?|\n)
        (?:\s*+(?:[^\r\n]*+(?:\r\n?|\n))??{_TIMES.pattern}[^\r\n]*+)?\s*+
        (?(closing)(?P<opening><[biu]>)?))
    |(?P<speaker>(?<=(?:^|[\r\n]){_TAGS}(?:[-–—][ ]?)?)(?:{_NAME}|[-–—]|♪|>>|&gt;&gt;))
    |(?P<time><{_TIME}>)""",
    regex.VERBOSE,
)
_MOST_CUES = 5  # The most cues that one sentence may span.
_LONGEST_PAUSE = 2.0  # The longest gap, in seconds, between two cues of one sentence.


class _Cue(NamedTuple):
    times: re.Match[str]
    start: int
    end: int
    text: str


def read(document: Document) -> None:
    is_vtt = document.format == "vtt"
    if is_vtt and not document.text.startswith("WEBVTT"):
        raise document.error(1, "A WebVTT file begins with WEBVTT.")
    document.structure = partial(_structure, is_vtt=is_vtt)
    encode = partial(html.escape, quote=False) if is_vtt else str
    syntax = Syntax(
        "cue",
        document.languages,
        _unescape,
        encode,
        finish=_sort_timestamps,
        structure=lambda raw: _structure(f"0:0.0 --> 0:0.0\n{raw}", is_vtt),
    )
    cues, first = [cue for cue in _cues(document, is_vtt) if cue.text], 0
    while first < len(cues):
        last = first + _length_of_sentence(cues[first : first + _MOST_CUES], document) - 1
        start, end = cues[first].start, cues[last].end
        if LETTER.search(document.text, start, end):
            document.splice(start, end, Segment(document.text[start:end], syntax, start))
        first = last + 1


def _blocks(text: str, is_vtt: bool) -> Iterator[list[re.Match[str]]]:
    """Yield each group of lines between empty lines. In WebVTT, a line of spaces is not empty."""
    block: list[re.Match[str]] = []
    for line in _LINE.finditer(text):
        if line[1].strip() or (is_vtt and line[1] and block and _TIMES.match(block[-1][1])):
            block.append(line)
        elif block:
            yield block
            block = []


def _cues(document: Document, is_vtt: bool) -> list[_Cue]:
    cues: list[_Cue] = []
    for lines in _blocks(document.text, is_vtt):
        times = {n: match for n, line in enumerate(lines) if (match := _TIMES.match(line[1]))}
        if is_vtt and not times and _NO_CUE.match(lines[0][1]):
            continue
        text = document.text[lines[0].start() : lines[-1].end()].rstrip()
        if cues and not is_vtt and not times and not re.search(r"->|^\s*\d+\s*[\r\n]", text):
            # Video players treat an SRT block without times as more text of the previous cue.
            end = lines[0].start() + len(text)
            cues[-1] = cues[-1]._replace(end=end, text=f"{cues[-1].text[:99]} {text}")
            continue
        if list(times) not in ([0], [1]):
            line = document.line_of(lines[max(times, default=0)].start())
            cause = "A cue needs an empty line before it, and then its times, such as "
            raise document.error(line, f"{cause}00:00:01{'.' if is_vtt else ','}000 --> ...")
        ((number, match),) = times.items()
        text = document.text[lines[number].end() : lines[-1].end()]
        start = lines[-1].end() - len(text.lstrip())
        cues.append(_Cue(match, start, start + len(text.strip()), text.strip()))
    return cues


def _length_of_sentence(cues: list[_Cue], document: Document) -> int:
    """Count the cues, from the first on, that must be translated together to complete a sentence.

    Returns 1 if no cue ends the sentence, as in automatic captions, which have no punctuation.
    """
    for count, (cue, following) in enumerate(zip(cues, [*cues[1:], None], strict=True), 1):
        if _ENDS.search(cue.text[-99:]):
            return count
        if not following or _STARTS_ANEW.match(following.text):
            break
        lines_between = len(document.text[cue.end : following.start].strip().splitlines())
        pause = _seconds(following.times[1]) - _seconds(cue.times[2])
        if pause > _LONGEST_PAUSE or lines_between > 2:
            break
    return 1


def _seconds(time: str) -> float:
    *larger, thousandths = (int(digits[:9]) for digits in re.findall(r"\d+", f"0:{time}"))
    return sum(part * 60**n for n, part in enumerate(reversed(larger[-3:]))) + thousandths / 1000


def _unescape(raw: str) -> Unescaped:
    """Protect the line endings, cue headers, speakers' names and timestamps in subtitle text."""
    text = Unescaped.of(raw)

    def spans() -> Iterator[tuple[int, int, Piece]]:
        for match in _CUE_MARKUP.finditer(raw):
            start, end = match.span()
            kind = Kind.STANDALONE if match["time"] else Kind.BREAK
            if match["gap"]:
                # A </i> that ends a cue and an <i> that starts the next are protected along with
                # the cue header between them. A closing tag that is not reopened stays outside.
                if match["closing"] and match["closing"].replace("/", "") != match["opening"]:
                    start, end = match.end("closing"), end - len(match["opening"] or "")
                before = raw[max(0, start - 99) : start]
                ends = _ENDS if "-->" in match[0] else _ENDS_A_SOUND
                is_wrapped = not ends.search(before) and not _STARTS_ANEW.match(raw, end)
                is_wrapped &= "-->" in match[0] or len(f"{match[0]}.".splitlines()) == 2
                kind = Kind.WRAP if is_wrapped else Kind.BREAK
            yield start, end, text.protect(kind, start, end)

    return text.replace(spans())


def _sort_timestamps(text: str) -> str:
    """Sort a cue's inline timestamps, which translation may have reordered with their words."""
    times = iter(sorted(re.findall(f"<{_TIME}>", text), key=_seconds))
    return re.sub(f"<{_TIME}>", lambda _: next(times), text)


def _structure(text: str, is_vtt: bool) -> list[object]:
    """List each cue's times, its tags, and whether it has text, to check a translation."""
    structure: list[object] = []
    for lines in _blocks(text, is_vtt):
        times = [number for number, line in enumerate(lines) if "-->" in line[1]]
        words = " ".join(line[1] for line in lines[max(times, default=0) + 1 :])
        has_text = bool(re.sub("<[^<>]*>", "", words).strip())
        structure += [[lines[n][1] for n in times], sorted(re.findall("<[^<>]*>", words)), has_text]
    return structure

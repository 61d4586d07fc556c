"""Finding the placeholders, addresses, code, emoji, tags and layout in a text."""

import re
from collections.abc import Iterable

import regex

from t2t.text.marks import Kind, Mark, Piece
from t2t.text.sentences import OBJECT, UNSPACED_RANGES

_WORD = rf"[\w--[{UNSPACED_RANGES}]]"
_IN_URL = rf"""[^\s<>"`(){UNSPACED_RANGES}]"""
_TO_ITS_END = rf"""(?:{_IN_URL}|\({_IN_URL}*+\))*(?<![.,;:!?'\]\p{{Pi}}\p{{Pf}}])"""
_PRINTF = r"%(?:\d+\$|\(\w+\))?(?:[-+#]?(?:\d+|\*)?(?:\.\d+)?|-(?=\d))(?:hh|ll|[hlLzjt])?"
_BRACES = r"\{(?:[^{}]++|" * 5 + r"(?!)" + r")*+\}" * 5  # ICU nests them, seldom five deep.
_PROTECTED = {
    "URL": rf"\b(?:[a-z][a-z\d+]{{1,15}}://|www\.|mailto:)(?=\S){_TO_ITS_END}",
    "e-mail address": rf"(?<!{_WORD}|[.+-])(?:{_WORD}|[.+-])++@{_WORD}+(?:[.-]{_WORD}+)+",
    "user name or hashtag": rf"(?<!\w)[@#](?=\p{{L}}){_WORD}{{2,}}",
    "inline code": r"(?P<ticks>`{1,3})(?!`)[^\n]{1,500}?(?P=ticks)",
    "Windows path": rf"(?:\b[A-Za-z]:|\\|%\w+%)\\(?:[\w(][\w ().-]{{0,40}}(?<! )\\)*{_TO_ITS_END}",
    "Unix path": rf"(?<![\w/<).])(?:~|\.\.?)?/(?=[A-Za-z_.]){_TO_ITS_END}",
    "file name or domain": rf"(?<!{_WORD}|[./-])(?:{_WORD}|[/-])++(?:\.[\w-]+)*?"
    rf"(?:\.[a-z][a-z\d]{{1,4}}|(?<=/\w+)\.[a-z])\b(?!\.\w)(?:/{_TO_ITS_END})?",
    "braces": rf"[$%#]?{_BRACES}",
    "printf": rf"(?<!\d)(?:{_PRINTF}[diouxXeEfFgGcsSpr@](?<!-.)|%-s\b|%%|%[A-Z_]{{2,}}%|%L?\d\b)",
    "printf after a digit, or a part of a date": r"%[sd]\b|(?<!\d)%[A-Za-z]\b",
    "template": r"\[\[[^\[\]\n]{1,99}\]\]|<%[^\n]{1,200}?%>|\$\([\w.]+\)|\*\|[\w:]+\|\*",
    "emoji's name": r"(?<![\w:]):[a-z][a-z\d_+-]+:(?!\w)",
    "TeX command": rf"\\[a-z]{{3,}}{_BRACES}",
    "terminal's colour": r"\x1b\[[\d;]*m",
    "variable": r"(?<!\w)\$[A-Za-z_]\w+",
    "character reference": r"&(?:[A-Za-z]\w{1,30}|#\d{1,7}|#x[\da-fA-F]{1,6});",
    "option": r"(?<![^\s(\[])--[a-z][\w-]*(?:=\w+)?",
    "identifier": rf"(?<!{_WORD})(?=[A-Za-z\d]++_+[A-Za-z\d]){_WORD}+",
    "IBAN": r"\b[A-Z]{2}\d\d(?: [A-Z\d]{4}){3,7}(?: \d{1,3})?\b",
    "serial number": r"(?<![\w-])(?=[A-Z-]*+\d)(?=[\d-]*+[A-Z])[A-Z\d][A-Z\d-]{7,}+(?<!-)\b",
    "telephone number": r"(?<!\w)\+\d[\d ()-]{6,20}\d",
    "the sign that stands for all these": OBJECT,
}
_EMOJI = r"(?:(?=\p{Emoji_Presentation}|\p{Extended_Pictographic}\ufe0f|.\ufe0f?\u20e3)\X)"
_TAG = r"""<(?P<slash>/?)(?P<name>[A-Za-z][\w:.-]*+|\d+)
    (?:\s+[\w:.-]++(?:\s*=\s*(?:"[^"]{0,2000}+"|'[^']{0,2000}+'|[^\s"'<>]+?))?){0,30}
    \s*(?P<empty>/?)>"""
_LAYOUT = r"(?<![ ])[ ]*+(?:(?:[\t\n]|\r\n|\\[nrt])[ ]*+)++"
_MARK = regex.compile(
    "|".join([*_PROTECTED.values(), f"(?P<emoji>(?: ?{_EMOJI})+)", f"(?P<layout>{_LAYOUT})"])
    + rf"|(?P<shortcut>(?<=(?<!\S)\p{{L}}{{0,2}})&(?=\p{{L}}\p{{Ll}}))|(?x:{_TAG})",
    regex.VERSION1,
)
# Most sentences have none of these signs, and are spared the long pattern above.
_MAY_HAVE_A_MARK = re.compile(r"""[^\w ,.;:!?'"’()-]|_|\w\.\w|:\w|--|[A-Z]-?\d|\d-?[A-Z]""")
_ENDS_A_SENTENCE = regex.compile(r"(?:^|\p{Sentence_Terminal})\s*$", regex.REVERSE)
_IN_TURN = re.compile(r"(?<!%)%[-+#\d.*]*[hlLzjt]*[diouxXeEfFgGcsSpr@]")
_AS_PAIRS = {"bx": Kind.OPENING, "ex": Kind.CLOSING}  # XLIFF's empty tags that begin and end.


def scan(text: str) -> list[Piece]:
    """Cut a text into its words and marks."""
    if not _MAY_HAVE_A_MARK.search(text):
        return [text]
    pieces: list[Piece] = []
    done = 0
    for match in _MARK.finditer(text):
        pieces += [text[done : match.start()], _mark_of(match)]
        done = match.end()
    return [piece for piece in (*pieces, text[done:]) if piece]


def in_turn(pieces: Iterable[Piece]) -> list[Mark]:
    """The printf placeholders without numbers or names, which take their values in turn."""
    marks = (piece for piece in pieces if isinstance(piece, Mark) and "%" in piece.text)
    return [mark for mark in marks if _IN_TURN.search(mark.text) and "://" not in mark.text]


def _mark_of(match: regex.Match[str]) -> Mark:
    text, name = match[0], (match["name"] or "").lower()
    if match["layout"] or name == "br":
        return Mark(Kind.BREAK, text)
    if match["emoji"]:  # Within a sentence it stays behind its word, with the space between them.
        is_first = _ENDS_A_SENTENCE.match(match.string, 0, match.start())
        is_last = not match.string[match.end() : match.end() + 9].strip()
        return Mark(Kind.BREAK if is_first or is_last else Kind.POINT, text)
    if match["shortcut"]:  # A menu's key, as in "&File".
        return Mark(Kind.POINT, text)
    if not name:
        return Mark(Kind.PROTECTED, text)
    if match["empty"]:
        return Mark(_AS_PAIRS.get(name, Kind.POINT), text, "bx")
    return Mark(Kind.CLOSING if match["slash"] else Kind.OPENING, text, name)

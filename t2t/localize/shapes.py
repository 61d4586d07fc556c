"""Telling what is not prose by its shape: placeholders, addresses and code.

There are two rules. What lies between a pair of signs that templates use, or follows printf's
sign, is a placeholder, and may touch a word. Any other run of characters between spaces stays
whole if it has a sign, or joins its letters in a way, that prose does not.
"""

import re
from collections.abc import Iterable, Iterator

import regex

from t2t.localize.marks import SEAM, Mark, Piece
from t2t.text.sentences import OBJECT, UNSPACED_RANGES


def between(opening: str, closing: str) -> str:
    """A pattern for two delimiters and what they enclose.

    It gives up at the next opening delimiter, so many unclosed ones still take linear time.
    """
    return rf"{opening}(?:(?!{opening}|{closing})(?s:.))*+{closing}"


def braces(depth: int, within: str = "[^{}]") -> str:
    """A pattern for balanced braces that are nested no deeper than that."""
    return rf"\{{(?:{within}++|" * depth + "(?!)" + r")*+\}" * depth


TEMPLATE = "|".join(
    between(*pair)
    for pair in [
        (r"\{%-?\s*comment\b", r"\{%-?\s*endcomment\s*-?%\}"),
        (r"<\?", r"\?>"),
        ("<%", "%>"),
        (r"\{%", r"%\}"),
        (r"\{\{(?!\{)", r"\}\}+"),
        (r"\{#", r"#\}"),
    ]
)
"""The code of PHP, ERB, Jinja, Liquid, Go and Handlebars, which may stand anywhere in HTML."""

_IN_URL = rf"""(?:(?!&(?:[gl]t|quot|nbsp);)[^\s<>"`(){{}}\[\]{SEAM}{UNSPACED_RANGES}])"""
_TO_ITS_END = rf"""(?:{_IN_URL}|\({_IN_URL}*+\))*(?<![.,;:!?'*_~\p{{Pi}}\p{{Pf}}])"""
_WIDTH = r"[-+#']?(?:\d+|\*)?(?:\.(?:\d+|\*))?(?:(?:hh|ll|[hlLzjt])(?=[diouxXfsc]))?"
IN_PARENTHESES = r"\((?:[^()\n]++|" * 3 + "(?!)" + r")*+\)" * 3
PLACEHOLDER = "|".join(
    [
        TEMPLATE,
        rf"(?:[$%#@]|\\[A-Za-z]++)?{braces(4, '[^{}<]')}",
        r"\[\[[^\[\]\n]++\]\](?!\()|\*\|[\w:]++\|\*",
        rf"\$[A-Za-z]*+{IN_PARENTHESES}|\$[A-Z_\d]++\$|%[A-Za-z_]{{3}}\w*+%(?![%\w])",
        rf"%(?:\d+\$|\([\w. -]+\)|<\w+>|\[\d+\]){_WIDTH}[A-Za-z@]|%<\w+>|%#@\w+@",
        rf"(?<!\d)%(?:[A-Z_]{{2}}\w*+|{_WIDTH}(?:@|[A-Za-z][a-z]*+)|L?\d+)|%[sd]\b",
    ]
)
CODE = "|".join(
    [
        r"(?<!`)(?!`[^`']{1,200}(?<=\w)'[\s.,;:)])"  # `This' is a quotation, and not code.
        r"(?P<ticks>`{1,9}+)(?s:.){1,1000}?(?<!`)(?P=ticks)(?!`)",
        r"<(?:[A-Za-z][\w+.-]++:|[\w+.-]++@)[^\s<>]++>",
        rf"(?<![A-Za-z\d])(?:[a-z][a-z\d+]{{1,15}}://|www\.|mailto:)(?=\S){_TO_ITS_END}",
        rf"(?:\b[A-Za-z]:|\\|%\w+%)\\(?:[\w(][\w ().-]{{0,40}}(?<! )\\)*(?=\w){_TO_ITS_END}",
        # Mathematics. The dollars of two prices enclose none, and nor do escaped brackets.
        r"\$\$[^$]++\$\$|\$(?![\s\d]|[A-Z_]{2,}\$|\w+\$\w)[^$\n]++(?<![\s\\])\$(?!\w)",
        r"\$\d[^$\n\\^_=]*+[^$\n]++(?<!\s)\$(?!\w)",
        r"(?=\\\((?:\w\\\)|[^)]{0,99}?(?:[\^_=+]|\\\w)))" + between(r"\\\(", r"\\\)"),
        r"(?=\\\[[^\]]{0,99}?(?:[\^=]|\\\w))" + between(r"\\\[", r"\\\]"),
        r"\b[A-Z]{2}\d\d(?: [A-Z\d]{4}){3,7}(?: \d{1,3})?\b",  # An IBAN.
        r"(?<!\w)\+\d[\d ()-]{6,20}\d",  # A telephone number.
    ]
)
"""What is no prose, though it may have spaces, brackets or the signs of emphasis within it."""

_RUN = regex.compile(rf"[^\s{SEAM}—–…{UNSPACED_RANGES}\p{{Line_Break=Complex_Context}}]+")
# The punctuation around a word, and the endings that languages give to a name.
_BEFORE = regex.compile(r"""(?:[("'¿¡\p{Pi}\p{Pf}„‚]|\.{2,}+(?!/))*+""")
_AFTER = regex.compile(r"""(?:['’]s|-\p{Lu}\p{Ll}+)?[.,;:!?)"'\p{Pi}\p{Pf}]*""", regex.REVERSE)
_ONE = rf"[\p{{L}}{OBJECT}]"
_IS_CODE = regex.compile(
    rf"""[_\\`{{}}^]                               # Signs that prose never has,
    | [=|<>*\[\]~]\S*{_ONE} | {_ONE}\S*[=|<>*\[\]~]  # or has only beside numbers,
    | [@\#$]{_ONE} | \w@ | ^[-=<>|&!*~\#]{{2,}}(?<!--)$
    | ^(?:\.{{0,2}}/|[.:]|--?(?=[a-z]\w?$)|--){_ONE}  # a path, a variable or an option,
    | (?:\w\w|{OBJECT})\.\p{{Ll}} | \w\.\p{{Ll}}\w | ^\p{{Lu}}\w+\.\p{{L}}\w  # a dotted name,
    | {_ONE}(?:::|:/|[:?]\p{{Ll}}|\(\)|\(\w*[,.'"]|/[\w.-]+/|/$)
    | ^\p{{Ll}}{{2,}}\p{{Lu}}                       # camelCase,
    | ^(?=[A-Za-z-]*+\d)(?=[\d-]*+[A-Za-z])(?:[A-Z\d-]{{8,}}|[a-f\d-]{{7,}})$  # or a serial number.
    """,
    regex.VERBOSE,
)
# A pattern for dates, such as "MMM d, yyyy", has fields of one letter that is repeated.
_IS_A_DATE_PATTERN = regex.compile(
    r"(?=.*(?:yy|YY|MM|dd|DD|HH|hh|:mm))"
    r"(?:(?:Do|(?P<letter>[A-Za-z])(?P=letter)*+)(?:[-/:., ]++|$))++"
)
# In a program's message, these are placeholders and not prices or ranks.
_IS_A_VARIABLE = regex.compile(r"\$\d|^[#$@]$")
_LONGEST_WORD = 100
_IN_TURN = re.compile(r"(?<!%)%[-+#'\d.*]*[hlLzjt]*[diouxXeEfFgGcsSprqv@]|(?<!\{)\{(?:[:!].*)?\}")


def code_runs(text: str, is_message: bool) -> Iterator[tuple[int, int]]:
    """Yield where each run of characters that is no word starts and ends, less its punctuation."""
    if _IS_A_DATE_PATTERN.fullmatch(text):
        yield 0, len(text)
        return
    for run in _RUN.finditer(text):
        if run[0].isalpha() and run[0][1:].islower():
            continue
        start = _BEFORE.match(text, *run.span()).end()
        end = _AFTER.match(text, start, run.end()).start()
        unclosed = text.count("(", start, end) - text.count(")", start, end)
        ending = text[end : run.end()]
        end += max(0, min(unclosed, len(ending) - len(ending.lstrip(")"))))
        core = text[start:end]
        is_a_variable = is_message and _IS_A_VARIABLE.search(core)
        if (
            len(core) > _LONGEST_WORD
            or is_a_variable
            or _IS_CODE.search(core)
            or _IS_A_DATE_PATTERN.fullmatch(core)
        ):
            yield start, end


def in_turn(pieces: Iterable[Piece]) -> list[Mark]:
    """The placeholders without numbers or names, which take their values in turn."""
    marks = (piece for piece in pieces if isinstance(piece, Mark) and piece.raw is not None)
    return [mark for mark in marks if _IN_TURN.search(mark.text) and "://" not in mark.text]

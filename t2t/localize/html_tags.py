"""HTML tags in any file format: which tags end a sentence, and which enclose untranslated text."""

import html
import re
from dataclasses import replace
from typing import NamedTuple

import regex

from t2t.localize.segments import Kind, Part, Protected, Segment, Splice, Syntax, Unescaped
from t2t.text import languages


def between(opening: str, closing: str) -> str:
    """Return a regex that matches `opening`, `closing` and the text between the two.

    The match fails at a second `opening`, so many unclosed delimiters still take linear time.
    """
    return rf"{opening}(?:(?!{opening}|{closing})(?s:.))*+{closing}"


def braces(depth: int, within: str = "[^{}]") -> str:
    """A pattern for balanced braces that are nested at most `depth` deep."""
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
"""A pattern for the template code of PHP, ERB, Jinja, Liquid, Go and Handlebars."""


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


def _with_raw_text(name: str) -> str:
    """Return a regex for a whole `name` element, such as <script> or <style>.

    The code inside may itself contain the start tag, as a script that writes "<script>" does.
    """
    text = rf"(?:[^<]++|<(?!/?{name}))*+"
    return rf"(?i:<{name}(?=[\s>])(?![^<>]*/>){text}(?:<{name}{text}){{0,20}}+</{name}\s*>)"


_ENDS_A_PARAGRAPH = _names("""address article aside blockquote center dd details dialog div dl dt
    fieldset figcaption figure footer form h1 h2 h3 h4 h5 h6 header hgroup hr li main menu nav ol p
    pre section summary table ul""")
BLOCKS = _ENDS_A_PARAGRAPH | _names("""base body button caption col colgroup datalist desc head html
    iframe label legend link meta noscript optgroup option select tbody td template text textarea
    tfoot th thead title tr""")
"""The elements that end a sentence. Any other, even a custom one, is part of its sentence."""
_VOID = _names("area base br col embed hr img input link meta source track wbr")
_CODE = _names("code kbd math pre samp script style textarea tt var")
_CELLS = _names("td th")
# For each start tag, the open elements that it closes, because HTML lets their end tags be omitted.
_CLOSES = dict.fromkeys(_ENDS_A_PARAGRAPH, _names("p")) | {
    "li": _names("p li"),
    **dict.fromkeys(["dt", "dd"], _names("p dt dd")),
    **dict.fromkeys(_CELLS, _CELLS | {"p"}),
    "tr": _CELLS | _names("p tr caption"),
    **dict.fromkeys(["tbody", "tfoot"], _CELLS | _names("p tr caption thead tbody")),
    "option": _names("option"),
    "optgroup": _names("option optgroup"),
    "body": _names("head"),
}
_DEEPEST = 200  # The most elements that one tag can close.
_AS_PAIRS = {"bx": Kind.OPENING, "ex": Kind.CLOSING}  # XLIFF's empty tags that act as a pair.
_DESCRIPTIONS = _names("alt title placeholder label aria-label aria-description aria-placeholder")
_DESCRIBING_META = re.compile(r"(?:og:|twitter:)?(?:description|keywords|title)")
_ICON_FONT = re.compile(r"material-(?:icons|symbols)|(?:mat|md|v)-icon\b")

_VALUE = "|".join(rf"{quote}(?:{TEMPLATE}|[^{quote}<{{]++|[<{{])*+{quote}" for quote in "\"'")
_VALUE += rf"|(?!\{{[{{%]){braces(6)}"  # JSX has values in braces.
TAG = r"""<(?P<slash>/?)(?P<name>[A-Za-z][\w:.-]*+|\d+)(?=[\s/>{<])"""
TAG += rf"""(?:=\s*+(?:{_VALUE})|{TEMPLATE}|[^<>={{]++|[={{]){{0,200}}+>"""
UNSEEN = "|".join(
    [
        between("<!--", "-->"),
        between(r"<!\[CDATA\[", r"\]\]>"),
        _with_raw_text("script"),
        _with_raw_text("style"),
        r"<![A-Za-z\[][^<>]*+>",
    ]
)
"""A pattern for what a browser does not show: comments, declarations, scripts and style sheets."""
_ATTRIBUTE = regex.compile(
    rf"""{TEMPLATE}|(?P<name>[^\s"'<>/={{]++)(?:\s*+=\s*+(?P<value>{_VALUE}|[^\s>]*+))?"""
)


class HtmlTag(NamedTuple):
    """A start or end tag, with its name and attributes in lower case."""

    match: regex.Match[str]
    name: str
    kind: Kind
    attributes: dict[str, str]

    @classmethod
    def of(cls, match: regex.Match[str]) -> "HtmlTag":
        """Parse a match of the pattern `TAG`."""
        name = match["name"].lower()
        kind = Kind.STANDALONE if name in _VOID or match[0].endswith("/>") else Kind.OPENING
        attributes = {each["name"].lower(): _value(each).lower() for each in _attributes(match)}
        return cls(match, name, Kind.CLOSING if match["slash"] else kind, attributes)

    @property
    def is_an_icon(self) -> bool:
        """Whether the element's text is the name of an icon, which an icon font draws."""
        return bool(_ICON_FONT.search(f"{self.name} {self.attributes.get('class', '')}"))

    def asks_for_translation(self, source_lang: str) -> bool | None:
        """Whether the attributes say to translate the element, or None to follow its parent."""
        attributes = self.attributes
        if attributes.get("translate") in ("yes", "no"):
            return attributes["translate"] == "yes"
        language = attributes.get("lang", "") if self.name not in ("html", "body") else ""
        are_known = bool(source_lang and languages.parse(language))
        is_foreign = are_known and languages.code(language) != languages.code(source_lang)
        is_kept = "notranslate" in attributes.get("class", "").split()
        return False if is_foreign or is_kept or self.is_an_icon else None

    def protect(self, text: Unescaped, syntax: Syntax) -> Protected:
        """Return this tag as a protected span, with attributes such as `alt` to be translated."""
        start, end = self.match.span()
        splices = []
        for attribute in _attributes(self.match) if self.attributes else ():
            first, last = attribute.span("value")
            is_quoted = text.text[first : first + 1] in ("'", '"') and last - first > 1
            first, last = first + is_quoted, last - is_quoted
            name, value = attribute["name"].lower(), text.raw(first, last)
            if value and (new := self._new_value(name, value, syntax)):
                quote = "" if is_quoted else syntax.escape('"')
                splices.append(Splice(first, last, (quote, new, quote)))
        parts = text.splice(start, end, splices) if splices else ()
        if self.name in BLOCKS or self.name == "br":
            return text.protect(Kind.BREAK, start, end, self.name, parts)
        name = "bx" if self.name in _AS_PAIRS else self.name
        return text.protect(_AS_PAIRS.get(self.name, self.kind), start, end, name, parts)

    def _new_value(self, name: str, value: str, syntax: Syntax) -> Part | None:
        """Return an attribute's new value (text to translate, a language or a charset), or None."""
        attributes, (source_lang, target_lang) = self.attributes, syntax.languages
        is_content_type = name == "content" and attributes.get("http-equiv") == "content-type"
        if self.name == "meta" and (name == "charset" or is_content_type):
            declared = re.sub(r"(?i)(?:^|(?<=charset=))[\w-]+$", "utf-8", value)
            return declared if declared.lower() != value.lower() else None
        if self.asks_for_translation(source_lang) is False and not self.is_an_icon:
            return None
        if name in ("lang", "xml:lang") and target_lang and languages.parse(value):
            return html.escape(languages.tag(target_lang))
        subject = attributes.get("name", attributes.get("property", ""))
        # A button with a name submits its value to the server, so that value is not translated.
        is_a_label = attributes.get("type") in ("submit", "button", "reset") and not subject
        if (
            name in _DESCRIPTIONS
            or (name == "content" and _DESCRIBING_META.fullmatch(subject))
            or (name == "value" and is_a_label)
        ):
            return Segment(value, attribute_syntax(syntax))
        return None


def attribute_syntax(syntax: Syntax) -> Syntax:
    """Return the `Syntax` for an HTML attribute's value inside text that has `syntax`."""
    return replace(syntax.nested(), markup="attribute", flows=True)


class OpenElements:
    """Tracks which elements are open, and so whether the text after each tag is translated."""

    def __init__(self, source_lang: str) -> None:
        self._source_lang = source_lang
        self._open: list[tuple[str, bool]] = []  # Each element, and whether it is translated.

    def __len__(self) -> int:
        return len(self._open)

    @property
    def is_translated(self) -> bool:
        return not self._open or self._open[-1][1]

    def close_before(self, name: str) -> None:
        """Close the elements that the start tag `name` implicitly ends, as <li> ends an <li>."""
        closed = _CLOSES.get(name, ())
        for depth in reversed(range(len(self))[-_DEEPEST:] if closed else ()):
            if self._open[depth][0] in closed:
                del self._open[depth:]
            elif self._open[depth][0] in BLOCKS:
                break

    def follow(self, tag: HtmlTag) -> None:
        if tag.kind is Kind.OPENING:
            asked = tag.asks_for_translation(self._source_lang)
            inherited = self.is_translated and tag.name not in _CODE
            self._open.append((tag.name, inherited if asked is None else asked))
        elif tag.kind is Kind.CLOSING:  # An end tag also closes any unclosed children.
            depths = reversed(range(len(self))[-_DEEPEST:])
            del self._open[next((n for n in depths if self._open[n][0] == tag.name), len(self)) :]


def _attributes(tag: regex.Match[str]) -> list[regex.Match[str]]:
    found = _ATTRIBUTE.finditer(tag.string, tag.end("name"), tag.end() - 1)
    return [attribute for attribute in found if attribute["name"]]


def _value(attribute: regex.Match[str]) -> str:
    return (attribute["value"] or "").strip("\"'")

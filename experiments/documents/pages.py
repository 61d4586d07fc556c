"""Parses HTML with lxml, and Markdown with markdown-it, into blocks."""

import html
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

import lxml.html
from markdown_it import MarkdownIt
from mdit_py_plugins import admon, deflist, dollarmath, footnote, front_matter, tasklists

from experiments.documents.messages import ADDRESS, DESCRIPTIVE, Block

_BLOCKS = re.compile(
    "x-(html|head|body)|title|meta|link|div|p|h[1-6r]|[uod]l|li|d[td]|table|t[rdh]|caption|pre|form"
    "|t(head|body|foot)|blockquote|section|article|aside|nav|header|footer|main|figure|figcaption"
    "|details|summary|fieldset|legend|option|optgroup|address|noscript|script|style|dialog|center"
)
_CODE = ("code", "pre", "kbd", "samp", "var", "tt", "script", "style", "math", "mat-icon")
# Template engines run before the parsers do, so their syntax is masked before parsing.
_TEMPLATE = (
    r"(?s:\{%-?\s*(highlight|comment)\b.*?\{%-?\s*end\1\s*-?%\}"
    r"|\{\{[<%]\s*(highlight|mermaid|katex)\b.*?\{\{[<%]\s*/\2\s*[>%]\}\}"
    r"|\{\{(?:(?!\n\n).)*?\}\}|\{%.*?%\}|\{#\s.*?#\}|<\?.*?\?>|<%.*?%>)|<!(?i:doctype)[^>]*>"
)
_ANGULAR = r"@(?:if|else|for|switch|case|default|empty|defer)\b[^{}<\n]*\{"
_MARKDOWN = (
    r"(?m:^::: \w+\.[\w.]+(?:\n +\S.*)*|^ *(?::{3,}|/{3,}) ?[\w-]*|^import .*['\"];?$)"
    r"|\\\(.+?\\\)|(?<=> )\[![A-Z]+\](?= *\n)"
)
_STATEMENT = r"\{%|\{\{[<%]|@| *:::| *///|(\{\{-?|<\?php|<%)\s*(if|else|end|range|for|with|\})"
_MASK = r"zq([0-9a-f]+)qz"
_PLACEHOLDER = re.compile(rf"{_MASK}|\{{[^{{}}]*\}}|[{{}}]|(?<!\w):[a-z][\w-]+:|{ADDRESS}")


def _mask(pattern: str, text: str) -> str:
    return re.sub(pattern, lambda match: f"zq{match[0].encode().hex()}qz", text)


def _unmask(text: str) -> str:
    return re.sub(_MASK, lambda match: bytes.fromhex(match[1]).decode(errors="replace"), text)


def _take_placeholders(block: Block, text: str, place: str) -> str:
    """Add the placeholders in `text` to the block, and return the prose that remains."""
    for match in _PLACEHOLDER.finditer(text):
        mark = _unmask(match[0])
        block.marks[place + " ".join(mark.split())] += 1
        if match[1] and re.match(_STATEMENT, mark):
            block.sequence.append(mark)
    return _PLACEHOLDER.sub(" ", text)


def _is_code(element: Any) -> bool:
    classes = r"notranslate|material-(icons|symbols)|^math\b"
    is_marked = element.get("translate") == "no" or re.search(classes, element.get("class", ""))
    return element.tag in _CODE or bool(is_marked)


def _describe(block: Block, element: Any) -> str:
    """Write an element's tag as it must remain, and add its descriptions to the block's prose."""
    attributes, descriptive = dict(element.attrib), list(DESCRIPTIVE)
    if element.tag == "input" and element.get("type") in ("submit", "button", "reset"):
        descriptive.append("value")
    if re.search(
        "description$|keywords$|:title$", element.get("name") or element.get("property") or ""
    ):
        descriptive.append("content")
    if element.tag == "option" and not any("value" in name for name in attributes):
        attributes["value"] = " ".join(element.text_content().split())  # What a form submits.
    for name in descriptive:
        if name in attributes and element.get("translate") != "no":
            block.units.append(_take_placeholders(block, attributes[name], f"{name}: "))
            attributes[name] = "…" * bool(attributes[name].strip())
    kept = (f' {name}="{value}"' for name, value in attributes.items() if name[-4:] != "lang")
    code = element.text_content() if _is_code(element) else ""
    return _unmask(f"<{element.tag}{''.join(sorted(kept))}>{code}")


def _read_inline(block: Block, node: Any, place: str) -> str:
    """Add a string's or an inline element's markup to the block, and return its prose."""
    if isinstance(node, str):
        return _take_placeholders(block, node, place)
    if not isinstance(node.tag, str):
        block.marks[_unmask(f"<!--{node.text}-->")] += 1
        return ""
    is_empty = not node.text_content().strip() and not len(node)
    if node.tag == "a" and is_empty and node.keys() == ["id"] and re.search(r"h\d$", block.label):
        return ""  # An anchor that keeps a heading's old slug. `find_anchors` checks those.
    mark = place + _describe(block, node) + " with no text" * (node.tag == "a" and is_empty)
    block.marks[mark + " and its attribute list" * (node.tail or "").startswith("{")] += 1
    if _is_code(node) or is_empty:
        return " "
    return "".join(_read_inline(block, child, f"{place}{node.tag} > ") for child in _split(node))


def _split(element: Any) -> list[Any]:
    """List an element's strings and children in order."""
    return [element.text or "", *(node for child in element for node in (child, child.tail or ""))]


def _read_run(nodes: list[Any], path: str) -> Iterator[Block]:
    """Give the block for a run of text and inline elements, unless it is blank."""
    block = Block(f"text in {path}")
    texts = [_read_inline(block, node, "") for node in nodes]
    bare = "".join(text for text, node in zip(texts, nodes, strict=True) if isinstance(node, str))
    # In a row of links or buttons with no words between them, each is a unit of its own.
    block.units += ["".join(texts)] if re.search(r"[^\W\d]", bare) else texts
    if block.marks or "".join(texts).strip():
        yield block


def read_blocks(element: Any, path: str = "") -> Iterator[Block]:
    run: list[Any] = []
    for node in _split(element):
        if isinstance(node, str) or not any(_BLOCKS.fullmatch(str(n.tag)) for n in node.iter()):
            run.append(node)
            continue
        yield from _read_run(run, path)
        run, block = [], Block("")
        if node.tag == "meta" and "charset" in f"{node.keys()} {node.get('content')}":
            continue
        block.label = f"{path}/{_describe(block, node)}"
        yield block
        if not _is_code(node):
            yield from read_blocks(node, f"{path}/{node.tag}")
    yield from _read_run(run, path)


def _parse_fragment(markup: str) -> Any:
    # lxml would move or drop these three tags where a template puts something before them.
    markup = re.sub(r"(?i)<(/?)(html|head|body)(?=[\s>])", r"<\1x-\2", markup)
    return lxml.html.document_fromstring(f"<html><body>{markup}").body


def parse_html(text: str) -> Any:
    return _parse_fragment(_mask(rf"{_TEMPLATE}|{_ANGULAR}|(?s:\A---\n.*?\n---\n)", text))


def parse_markdown(text: str) -> Any:
    parser = MarkdownIt("commonmark", {"maxNesting": 100}).enable(["table", "strikethrough"])
    parser.use(front_matter.front_matter_plugin).use(admon.admon_plugin)
    parser.use(deflist.deflist_plugin).use(tasklists.tasklists_plugin)
    parser.use(footnote.footnote_plugin, inline=False, move_to_end=False)
    parser.use(dollarmath.dollarmath_plugin, allow_space=False, allow_digits=False)
    text = re.sub(r"(?s)\A\+\+\+(\n.*?\n)\+\+\+", r"---\1+++\n---", text)  # Hugo's front matter.
    text = re.sub(r'(?m)^( *)=== "', r'\1!!! tab "', text)  # MkDocs's tabs nest as admonitions do.
    text = re.sub(r"(?m)^( *(?:!!!|\?\?\?\+?) [\w -]*\w) *$", r'\1 ""', text)  # No default title.
    environment: dict[str, Any] = {}
    tokens = parser.parse(_mask(f"{_TEMPLATE}|{_MARKDOWN}", text), environment)
    for token in (*tokens, *(child for parent in tokens for child in parent.children or ())):
        if markup := {
            "front_matter": f"<pre>{html.escape(token.content)}</pre>",
            "footnote_ref": f'<sup note="{token.meta.get("label")}"></sup>',
            "footnote_reference_open": f'<aside note="{token.meta.get("label")}">',
            "footnote_reference_close": "</aside>",
        }.get(token.type):
            token.type, token.content = "html_inline", markup
    definitions = {name: link["href"] for name, link in environment.get("references", {}).items()}
    markup = parser.renderer.render(tokens, parser.options, environment)
    return _parse_fragment(f"{markup}<pre>{html.escape(str(definitions))}</pre>")


def find_anchors(root: Any, with_slugs: bool) -> set[str]:
    """Find the ids in a page, and the slugs of its headings that a link in the page leads to."""
    slugs: Counter[str] = Counter()
    for heading in root.xpath("//h1|//h2|//h3|//h4|//h5|//h6") if with_slugs else ():
        slug = re.sub(r"[^\w -]", "", heading.text_content().strip().lower()).replace(" ", "-")
        slugs.update({slug, re.sub("-+", "-", slug), f"{slug}-{slugs[slug]}"})
    linked = {unquote(link[1:]) for link in root.xpath("//a/@href") if link.startswith("#")}
    return {*root.xpath("//@id|//a/@name"), *(linked & set(slugs))}

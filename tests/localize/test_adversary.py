"""Behind each format, a model that drops, repeats and reorders words. The texts are synthetic."""

import json
import re
from collections import Counter
from xml.sax.saxutils import escape

import polib
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from lxml import etree
from markdown_it import MarkdownIt

from tests import fake_models as fake

WORDS = ["the", "dog", "Save", "here.", "it,", "(fox)", "7", "&", "-", "it's", '"a"', "1.", "X"]
PLACEHOLDERS = ["%s", "%d", "%1$s", "{name}", "{{count}}", "$1", "100%%", "https://a.org/b_c"]
TAGS = [("<b>", "</b>"), ('<a href="x">', "</a>"), ("<x-y>", "</x-y>")]
ICU = "{n, plural, one {# dog} other {the # dogs of {name}}}"


def texts(atoms, pairs=(), gaps=(" ",)):
    """Sentences of words and those atoms, with nested pairs of signs around some of them."""

    def joined(parts):
        pieces = st.lists(st.tuples(parts, st.sampled_from(gaps)), min_size=1, max_size=5)
        return pieces.map(lambda each: "".join(sum(each, ())) + "fox")

    def enclosed(inner):
        return st.builds(
            lambda pair, text: f"{pair[0]}a {text}{pair[1]}", st.sampled_from(pairs), inner
        )

    leaves = st.sampled_from([*WORDS, *atoms])
    parts = st.recursive(leaves, lambda inner: enclosed(joined(inner)), max_leaves=8)
    return joined(parts if pairs else leaves).map("Is {}".format)


def tree(element):
    """An element with its attributes and its children, in any order, and whether it has text."""
    has_text = any(map(str.isalnum, "".join(element.itertext())))
    attributes = sorted((name, value) for name, value in element.items() if name != "alt")
    return str(element.tag), attributes, has_text, sorted(map(tree, element))


def of_message(text):
    """What a program reads in a message: its placeholders, their order, and its tags."""
    signs = Counter(
        re.findall(r"%%|%(?:\d\$)?[sd]|\$1|\{name\}|\{\{count\}\}|https://\S+c|[{}#%$]", text)
    )
    del signs["%%"]
    keywords = re.findall(r"\{n, plural, one \{|\} other \{", text)
    tags = etree.XML("<m>" + "".join(re.findall("<.*?>", text)) + "</m>")
    return signs, re.findall("%[sd]", text), keywords, tree(tags), re.findall(r"^\s*|\s*$", text)


MESSAGES = texts([*PLACEHOLDERS, ICU], TAGS, [" ", " ", "\n", "\t"])
adversary = pytest.mark.parametrize("model", [fake.careless, fake.mute], ids=["careless", "mute"])
quickly = settings(
    max_examples=20, deadline=None, phases=[Phase.generate]
)  # Shrinking would take minutes.


@adversary
@quickly
@given(st.lists(MESSAGES, min_size=1, max_size=3), st.integers())
def test_json_keeps_its_messages_placeholders(model, messages, seed):
    output = json.loads(fake.document(json.dumps(messages), "json", model(seed)))
    assert list(map(of_message, output)) == list(map(of_message, messages))


@adversary
@quickly
@given(MESSAGES, st.integers())
def test_po_keeps_its_placeholders_or_stays_empty(model, message, seed):
    (entry,) = polib.pofile(fake.document(str(polib.POEntry(msgid=message)), "po", model(seed)))
    assert entry.msgid == message and entry.fuzzy == bool(entry.msgstr)
    assert of_message(entry.msgstr or message) == of_message(message)


@adversary
@quickly
@given(
    texts(
        ['<x id="1"/>', '<ph id="2">%s</ph>', "{name}", escape("<br/>")],
        [('<g id="3">', "</g>"), ('<x id="START_A"/>', '<x id="CLOSE_A"/>')],
    ).map(lambda text: text.replace(" & ", " &amp; ")),
    st.integers(),
)
def test_xliff_keeps_its_codes_and_their_pairs(model, source, seed):
    source = re.sub(r"&(?!\w+;)", "&amp;", source)
    text = f"<xliff><file><trans-unit><source>{source}</source></trans-unit></file></xliff>"
    output = fake.document(text, "xliff", model(seed))
    as_elements = output.replace('<x id="START_A"/>', "<a>").replace('<x id="CLOSE_A"/>', "</a>")
    read, *written = etree.XML(as_elements).find(".//trans-unit")
    for target in written:
        assert tree(target)[2:] == tree(read)[2:]
        assert "".join(target.itertext()).count("{name}") == source.count("{name}")


@adversary
@quickly
@given(
    st.lists(
        texts(
            [
                "<br>",
                "<img alt='a dog'>",
                "<code>a b</code>",
                "{{ a > b }}",
                "{% if a %}",
                "&lt;i&gt;",
            ],
            [TAGS[0], TAGS[2], ("<span id=a>", "</span>")],
            [" ", "\n  "],
        ),
        min_size=3,
        max_size=3,
    ),
    st.integers(),
)
def test_html_keeps_its_elements_and_templates(model, blocks, seed):
    text = "<h1>{}</h1><ul><li>{}<li>{}</ul>".format(*blocks)
    output = fake.document(text, "html", model(seed))
    assert tree(etree.HTML(output)) == tree(etree.HTML(text))
    assert sorted(re.findall(r"\{.*?\}+", output)) == sorted(re.findall(r"\{.*?\}+", text))


@adversary
@quickly
@given(
    st.lists(
        texts(
            ["`a b`", "![a dog](b.png)", r"\*", "a_b", "#", "+", "2 * 3", ">"],
            [("**", "**"), ("_", "_"), ("[", "](x)"), ("~~", "~~"), TAGS[0]],
        ),
        min_size=5,
        max_size=5,
    ),
    st.integers(),
)
def test_markdown_keeps_its_blocks_and_inline_elements(model, blocks, seed):
    text = "# {} <https://a.org>\n\n> {}\n> {}\n\n- {}\n\n| a |\n|---|\n| {} |\n".format(*blocks)
    render = MarkdownIt().enable(["table", "strikethrough"]).render
    output = fake.document(text, "markdown", model(seed))
    assert tree(etree.HTML(render(output))) == tree(etree.HTML(render(text)))


@adversary
@pytest.mark.parametrize("format", ["srt", "vtt"])
@quickly
@given(
    st.lists(texts([], [("<i>", "</i>")], [" ", " ", "\n"]), min_size=1, max_size=4), st.integers()
)
def test_each_cue_keeps_its_times_its_tags_and_some_text(model, format, cues, seed):
    def structure(text):
        blocks = [block.partition("900\n") for block in text.strip().split("\n\n")]
        return [(head, re.findall("</?i>", cue), bool(cue.strip())) for head, _, cue in blocks]

    blocks = (f"00:00:0{n}.000 --> 00:00:0{n}.900\n{cue}" for n, cue in enumerate(cues))
    text = "WEBVTT\n\n" * (format == "vtt") + "\n\n".join(blocks) + ".\n"
    output = fake.document(text, format, model(seed))
    assert [(a, sorted(b), c) for a, b, c in structure(output)] == [
        (a, sorted(b), c) for a, b, c in structure(text)
    ]


@quickly
@given(MESSAGES, st.integers())
def test_a_line_keeps_its_placeholders_in_order(message, seed):
    assert of_message(fake.texts([message], fake.careless(seed))[0])[1:] == of_message(message)[1:]

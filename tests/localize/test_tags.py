import re
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests import fake_models as fake


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("click <b>Save</b> over here", "here over <b>Save</b> click"),
        (
            '<a href="x>y">the <i>lazy</i> dog</a> jumps',
            'jumps <a href="x>y">dog <i>lazy</i> the</a>',
        ),
        ("<b>quick</b> <i>brown</i> fox", "fox <i>brown</i> <b>quick</b>"),
        ("click <x0/>Save<x1/> here", "here <x0/>Save<x1/> click"),
        (
            'the <bx id="1"/>lazy dog<ex id="1"/> jumps',
            'jumps <bx id="1"/>dog lazy<ex id="1"/> the',
        ),
        ("Save <file> over here", "here over <file> Save"),
        ("the dog<br/>the fox", "dog the<br/>fox the"),
        (" <p> the dog </p><hr/>", " <p> dog the </p><hr/>"),
    ],
)
def test_tags_follow_their_words(line, expected):
    assert fake.texts([line], fake.backwards) == [expected]


def test_a_tag_does_not_cut_a_sentence_and_may_span_several():
    line = "Click <b>here. The dog jumps.</b> Save it."
    assert fake.shown(line) == ["Click here.", "The dog jumps.", "Save it."]
    assert fake.texts([line]) == [line]


_WORDS = st.sampled_from(["dog ", "the fox ", "Save. ", "It", " ", "{x} ", "\t", "<x/>"])
_NESTED = st.recursive(
    _WORDS,
    lambda inner: st.builds(
        lambda name, parts: f"<{name}>{''.join(parts)}</{name}>",
        st.sampled_from("abg"),
        st.lists(inner, max_size=4),
    ),
)


def nesting(text):
    def of(element):
        return element.tag, sorted(of(child) for child in element if child.tag != "x")

    return of(ElementTree.fromstring(f"<line>{text}</line>"))


@given(st.lists(_NESTED, max_size=5).map("".join), st.integers())
def test_every_tag_is_kept_and_nested_as_it_was_whatever_the_model_does(line, seed):
    (output,) = fake.texts([line], fake.careless(seed))
    assert sorted(re.findall("<.*?>", output)) == sorted(re.findall("<.*?>", line))
    assert nesting(output) == nesting(line)


def test_tags_that_are_badly_or_very_deeply_nested_are_all_kept():
    for line in "the <b>lazy <i>dog</b> jumps</i> here", "<b>a " * 500 + "dog" + "</b>" * 500:
        (output,) = fake.texts([line], fake.backwards)
        assert sorted(re.findall("<.*?>", output)) == sorted(re.findall("<.*?>", line))

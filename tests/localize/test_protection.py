"""What is no word comes through any model's translation, however careless that model is."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from t2t.localize import protection, report
from t2t.localize.segments import Kind, Protected, Segment
from tests import fake_models as fake

PROTECTED = [
    "{name}",
    "{{user}}",
    "${amount}",
    "%1$s",
    "%(count)d",
    "%.2f",
    "%@",
    "%n",
    "[[name]]",
    "$(price)",
    "<%= first name %>",
    "$t(basket)",
    "@:errors.tooManyRequests",
    ":attribute",
    "%<name>s",
    "%[1]q",
    "__name__",
    "os.path.join()",
    "key=value",
    "--color=%(when)s",
    "~/.config/{app}",
    "*.txt",
    "fontSize",
    r"$w \times h$",
    r"\(a + b\)",
    "<?php echo $user->name; ?>",
    "https://www.example.com/a_(b)/c?lang=en&page=2",
    "example.org/help",
    "help.desk@example.com",
    "`pip install --upgrade it`",
    r"C:\Program Files\new\report_final.docx",
    "/usr/local/bin",
    "src/main.c",
    "snake_case_name",
    "--no-split",
    "AB-20394857-XZ",
    "DE89 3704 0044 0532 0130 00",
    "Łódź",
    "½",
    "10²",
    "−5",
    "5 µg",
    "≥ 2",
    "Acme™",
    "你好",
    "\ufffc",
]
EMOJI = ["👩‍👩‍👧", "🇩🇪", "👍🏽", ":warning:"]
WORDS = ["the", "dog", "Save", "X", "37", "changes,", "here.", "Is it?", "(a)"]


@pytest.mark.parametrize("part", PROTECTED)
def test_a_protected_part_is_one_stand_in_and_comes_back_in_its_place(part):
    (source,) = fake.shown(f"Save {part} here.")
    assert re.fullmatch(r"Save (X|\d\d) here\.", source)
    assert fake.texts([f"Save {part} here."], fake.backwards) == [f"here. {part} Save"]


@given(
    st.lists(st.sampled_from(PROTECTED + EMOJI), unique=True, max_size=12),
    st.randoms(),
    st.integers(),
)
def test_each_protected_part_comes_through_once_whatever_the_model_does(parts, random, seed):
    mixture = [*parts, *random.choices(WORDS, k=random.randint(0, 12))]
    random.shuffle(mixture)
    (output,) = fake.texts([" ".join(mixture)], fake.careless(seed), task=fake.task(24))
    assert [output.count(part) for part in parts] == [1] * len(parts)


@given(
    st.lists(
        st.sampled_from([*PROTECTED, *EMOJI, *WORDS, "<b>", "</b>", "<x/>", "\t", "…"]) | st.text()
    )
)
def test_no_text_makes_the_pipeline_fail(parts):
    (result,) = fake.translated(["".join(parts)], fake.careless(0), align=True, task=fake.task(24))
    assert "".join(result.by_sentence()) == result.text


@pytest.mark.parametrize(
    "line", ["", "  ", "12345", "2024-03-15", "---", "😀", "\u200b", "%s: %d", "…"]
)
def test_a_line_without_words_is_copied(line):
    assert fake.texts([line], lambda source: "invented") == [line]


def test_indentation_tabs_and_escaped_line_breaks_stay():
    line = "    a dog\t \tthe fox\\nclick here 🎉  "
    assert fake.texts([line], fake.backwards) == ["    dog a\t \tfox the\\nhere click 🎉  "]
    assert fake.texts(["- a dog", "Save &As it"], fake.backwards) == ["- dog a", "it &As Save"]


def test_an_emoji_is_not_shown_to_the_model_and_stays_behind_its_word():
    line = "🇩🇪 the dog 👍🏽 👩‍👩‍👧 jumps here"
    assert fake.shown(line) == ["the dog jumps here"]
    assert fake.texts([line], fake.backwards) == ["🇩🇪 here jumps dog 👍🏽 👩‍👩‍👧 the"]


def test_a_placeholder_stays_joined_to_a_unit_that_is_copied():
    line = "the v{n} is {size}px wide"
    assert fake.texts([line], lambda s: s.replace("wide", "breit")) == [
        "the v{n} is {size}px breit"
    ]


def test_invisible_characters_do_not_reach_the_model():
    assert fake.shown("\u200eA d\xadog\u200b jumps\xa0here.\ufeff") == ["A dog jumps here."]


def test_an_ordinary_word_is_translated_in_a_plainer_spelling_and_a_copy_gets_its_own_back():
    line = "The naïve ﬁnal dog’s here…"
    assert fake.shown(line) == ["The naive final dog's here..."]
    assert fake.texts([line], lambda s: s.replace("final", "last")) == [
        "The naïve last dog’s here…"
    ]


@pytest.mark.parametrize(
    "line",
    [
        "A well-known dog – yes.",
        "It's ‘fine’ here... and…",
        "Save 10\xa0kg",
        "x<sup>n</sup> is",
        "Save 10\xa0fit or ﬁt",
    ],
)
def test_a_copy_has_each_sign_where_it_was(line):
    assert fake.texts([line]) == [line]


def test_printf_placeholders_that_change_places_are_asked_for_in_order_and_then_held_in_place():
    searches = []
    (result,) = fake.translated(["Save it %s over there %d here"], fake.backwards, searches)
    assert [phrase.follows for phrase in searches[1][1][0]] == [False, True]
    assert result.text == "it Save %s there over %d here"
    assert fake.texts(["Save %1$s over %2$d here"], fake.backwards) == ["here %2$d over %1$s Save"]


@pytest.mark.parametrize(
    "sentence",
    [
        "The U.S. and/or the E.U., e.g. at 5 p.m., paid US$5 or $1,299.50 (12%) for R&D at AT&T.",
        "McDonald's iPhone is No.1 - it's 3.5km/h, 24/7, in the mid-1990s... (see file(s) 2-3).",
        "From $5 to $10, he said: 'C++ or C#?' A 50%-off deal; -5 degrees, 10:30, 3 < 4.",
    ],
)
def test_the_signs_of_ordinary_prose_protect_nothing(sentence):
    marks = [
        piece for piece in protection.scan(Segment(sentence)).pieces if isinstance(piece, Protected)
    ]
    assert marks == []


def test_under_one_word_of_news_in_a_thousand_is_protected(real_data):
    text = (real_data / "newstest/newstest2013.en-de.en").read_text("utf-8")
    pieces = (piece for line in text.split("\n") for piece in protection.scan(Segment(line)).pieces)
    caught = [each for each in pieces if isinstance(each, Protected) and each.kind is Kind.WORD]
    assert len(caught) < len(text.split()) / 1000


def test_the_branches_of_an_icu_message_are_translated_in_a_line_too():
    line = "Save {n, plural, one {# lazy dog} other {# lazy {kind} dogs}} here"
    expected = "here {n, plural, one {dog lazy #} other {dogs {kind} lazy #}} Save"
    assert fake.texts([line], fake.backwards) == [expected]


def test_a_wrapped_sentence_is_whole_and_the_short_lines_of_a_list_are_not_joined():
    wrapped = "The quick brown fox jumps over the lazy dog and\nover it."
    assert fake.shown(wrapped) == [wrapped.replace("\n", " ")]
    assert fake.shown("quick fox\nlazy dog") == ["quick fox", "lazy dog"]


def test_a_block_s_tag_ends_a_sentence_in_plain_text():
    line = "<h2>the dog</h2><ul><li>quick fox</li><li>lazy dog</li></ul>"
    assert fake.shown(line) == ["the dog", "quick fox", "lazy dog"]


def test_a_constrained_search_that_runs_on_gives_way_to_the_alignment():
    outputs = iter(["Save over here.", "Save X" + " over the dog" * 20])
    assert fake.texts(["Save {name} over here."], lambda _: next(outputs)) == [
        "Save {name} over here."
    ]


def test_capitals_are_translated_as_ordinary_text_and_returned_in_capitals():
    assert fake.shown("SAVE {name} AS I SAY. OK") == ["Save X as I say.", "OK"]
    assert fake.texts(["SAVE {name}"], lambda source: "X weiß") == ["{name} WEISS"]
    mixed = "the EU, NATO, UN say DO NOT JUMP here"
    assert fake.shown(mixed) == ["the EU, NATO, UN say do not jump here"]
    assert fake.texts([mixed], fake.backwards) == ["here JUMP NOT DO say UN NATO, EU, the"]
    turkish = fake.task(languages=("en", "tr"))
    assert fake.texts(["GOOD DOG"], lambda source: "iyi", task=turkish) == ["İYİ"]


def test_a_part_that_the_model_drops_is_asked_for_again_and_then_put_beside_its_neighbours():
    searches = []
    (result,) = fake.translated(["Save {name} over here."], lambda s: "Save over here.", searches)
    assert searches[1][1] == [[(fake.task().tokenizer.encode(["X"])[0][:-1], False)]]
    assert len(searches) == 2 and result.text == "Save {name} over here."


@pytest.mark.parametrize(
    ("source", "translation", "differ"),
    [
        ("$1,299.50 on 03/04/2024", "1.299,50 $ am 3.4.2024", False),
        ("10 000 euros, 7 days", "٧ Tage, 10.000 Euro", False),
        ("2.5 mg", "25 mg", True),
        ("a tablet", "14 Tabletten", True),
        ("5 of 5", "5 davon", True),
    ],
)
def test_numbers_are_compared_by_their_values(source, translation, differ):
    assert bool(report.number_mismatch(source, translation)) == differ


def test_a_warning_names_the_numbers_that_differ_and_no_stand_in():
    (result,) = fake.translated(
        ["Save %d of 10 or 12."], lambda source: source.replace("10", "100")
    )
    assert result.warning == "The numbers differ: the source has 10, and the translation 100."

import pytest
from hypothesis import given
from hypothesis import strategies as st

from t2t.data.text import normalize
from t2t.text import sentences


@pytest.mark.parametrize(
    ("language", "parts", "gap"),
    [
        ("en", ["Dr. Smith paid $3.50 at example.com today.", "Was it enough?", "No!"], " "),
        ("en", ['"It rains.', "We wait.", 'Then we go."', "(It is cold.", "Very cold.)"], " "),
        ("en", ['"Wait!" she said.', 'The pipe is 2" wide.', "It leaks."], " "),
        ("de", ["1. Das ist z. B. ein Satz.", "Am 3. Mai kam der 12. Gast.", "„Gut.“", "Ja."], " "),
        ("fr", ["« Voici M. Dupont. »", "Il part."], " "),
        ("pl", ["To komisja ds. Kultury.", "Ona pracuje."], " "),
        ("zh", ["今天天气很好。", "“我们去公园吧！”", "好。"], ""),
        ("ja", ["「晴れです。」と言った。", "散歩しますか？"], ""),
        ("km", ["ខ្ញុំទៅ។", "គាត់មក។"], " "),
        ("hi", ["वह आया।", "मैं गया।"], " "),
    ],
)
def test_a_paragraph_is_split_into_its_sentences_and_joined_again(language, parts, gap):
    assert sentences.split(gap.join(parts), language) == parts
    assert sentences.join(parts) == gap.join(parts)


@given(
    (st.text() | st.text('Ab .?!"。日1')).map(normalize), st.sampled_from(["en", "zh", "th", "x"])
)
def test_splitting_loses_no_character(text, language):
    assert "".join(sentences.split(text, language)).replace(" ", "") == text.replace(" ", "")

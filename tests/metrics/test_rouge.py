import pytest

from t2t.metrics import score_rouge

pytest.importorskip("rouge_score")


def test_rouge_is_the_mean_f1_of_stemmed_words_as_counted_by_hand():
    scores = score_rouge(["The cats sat down.", "x"], ["the cat, down, sat there", "y"])
    # 4 of 4 and 5 words, 1 of 3 and 4 pairs, and a common subsequence of 3.
    expected = [100 * f1 / 2 for f1 in (8 / 9, 2 / 7, 6 / 9)]
    assert [scores.rouge_1, scores.rouge_2, scores.rouge_l] == pytest.approx(expected)


@pytest.mark.parametrize(("output", "reference"), [("дом стар", "дом нов"), ("古家", "新家")])
def test_words_outside_ascii_count(output, reference):
    assert score_rouge([output], [reference]).rouge_1 == pytest.approx(50)


def test_summaries_have_a_length_ratio_too():
    assert score_rouge(["a b c d", "古"], ["a b", "新家の庭"]).length_ratio == pytest.approx(5 / 6)

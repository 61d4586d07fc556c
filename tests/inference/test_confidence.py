import math
from itertools import count, islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import t2t
from t2t.data.confidence import DOUBTFUL, confidence

SOURCE = "the old dog sleeps in front of the house while the children play"
GOOD = "der alte Hund schläft vor dem Haus, während die Kinder spielen"


def rated(source, text, probability=0.8):
    source_tokens, tokens = ([hash(word) for word in each.split()] for each in (source, text))
    return confidence(
        source, text, source_tokens, tokens, math.log(probability) * (len(tokens) + 1)
    )


@pytest.mark.parametrize(
    "faulty", ["der alte Hund schläft vor dem Haus vor dem Haus vor dem Haus", "der Hund", SOURCE]
)
def test_a_fault_that_the_model_is_sure_of_is_doubtful(faulty):
    assert rated(SOURCE, faulty, 0.95) < DOUBTFUL < rated(SOURCE, GOOD, 0.7)


def test_length_alone_and_a_source_that_repeats_itself_cost_nothing():
    short = rated("the children play", "die Kinder spielen")
    assert rated(SOURCE, GOOD) == pytest.approx(short, abs=0.03)
    assert rated("no no no no no no", "nein nein nein nein nein nein") > DOUBTFUL


@given(st.text(), st.text(), st.floats(1e-30, 1))
def test_confidence_is_from_0_to_1(source, text, probability):
    assert 0 <= rated(source, text, probability) <= 1


@pytest.fixture(scope="module")
def model(finished_run):
    return t2t.load(finished_run)


@pytest.mark.parametrize("raw", [False, True])
def test_a_candidates_confidence_follows_the_model_and_not_the_length_penalty(model, raw):
    (best, second), (same, _) = (
        model.candidates(["two big cat"], n=2, alpha=alpha, raw=raw)[0] for alpha in (0, 1)
    )
    assert best.confidence == pytest.approx(same.confidence, rel=1e-4)
    assert best.confidence > max(DOUBTFUL, second.confidence)


def test_prose_in_unreadable_letters_has_no_confidence_but_a_name_or_code_has(model):
    russian = "Мужчина едет на велосипеде по большому городу."
    lines = russian, f"two big cat. {russian}", "red dog Иван", "https://example.com/a"
    alone, mixed, name, code = (best.confidence for (best,) in model.candidates(lines, n=1))
    assert alone == mixed == 0 < name and code == 1


def test_stream_reads_only_as_far_as_it_must(model):
    read = count()
    endless = ("red dog" for _ in read)
    assert list(islice(model.stream(endless, batch_lines=2), 3)) == ["rot Hund"] * 3
    assert next(read) == 4
    with pytest.raises(t2t.UserError, match="one string"):
        model.stream("red dog")


def test_a_columns_empty_cells_get_empty_translations(model):
    column = np.array(["cat", None, np.nan, "red dog"], object)
    assert model.translate(column) == list(model.stream(column)) == ["Katze", "", "", "rot Hund"]


def test_the_paired_test_tells_a_real_difference_from_none():
    references = [f"der Hund Nummer {n} läuft über die Wiese" for n in range(50)]
    worse = [line.replace("Wiese", "Straße") for line in references]
    result = t2t.compare(references, worse, references)
    assert result.first.bleu > 99 > result.second.bleu and result.bleu_p_value < 0.01
    assert t2t.compare(worse, worse, references).chrf_p_value == 1
    with pytest.raises(t2t.UserError, match="20 to 10,000 lines, and not 5"):
        t2t.compare(references[:5], worse[:5], references[:5])

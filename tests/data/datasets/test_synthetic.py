import re

import pytest

from t2t.data.corpora import two_files
from t2t.data.datasets import synthetic
from t2t.data.datasets.synthetic import PEOPLE, Phrase, noun_phrase, number

NOUNS = {noun.english: noun for noun in PEOPLE}


@pytest.mark.parametrize(
    ("noun", "case", "determiner", "plural", "english", "german"),
    [
        ("dog", "nom", "a", False, "an old dog", "ein alter Hund"),
        ("dog", "acc", "the", False, "the old dog", "den alten Hund"),
        ("horse", "acc", "my", False, "my old horse", "mein altes Pferd"),
        ("cat", "dat", "this", False, "this old cat", "dieser alten Katze"),
        ("man", "dat", 2, True, "two old men", "zwei alten Männern"),
        ("man", "nom", 2, True, "two old men", "zwei alte Männer"),
        ("baby", "dat", "my", True, "my old babies", "meinen alten Babys"),
    ],
)
def test_noun_phrases_are_declined(noun, case, determiner, plural, english, german):
    phrase = noun_phrase(NOUNS[noun], case, determiner, Phrase("old", "alt"), plural)
    assert phrase[:2] == (english, german)


def test_numbers_turn_around():
    assert [number(value)[:2] for value in (17, 30, 21)] == [
        ("seventeen", "siebzehn"),
        ("thirty", "dreißig"),
        ("twenty-one", "einundzwanzig"),
    ]


def test_the_test_set_is_new_and_has_verb_final_clauses():
    train, valid, test = (
        dict(two_files(*synthetic.fetch(f"synthetic:{split}", ("en", "de"))))
        for split in ("train", "valid", "test")
    )
    assert len(train | valid | test) == len(train) + 200 + 500
    clauses = [de for en, de in test.items() if re.search(r"because [^,]* must ", en)]
    assert clauses
    assert all(german.endswith(("muss.", "müssen.")) for german in clauses)

import re

import pytest

from t2t import UserError
from t2t.data import corpora
from t2t.data.formats import ReadOptions
from t2t.runtime.streams import raw_lines
from t2t.tasks import trees
from t2t.tasks.parsing import Brackets
from t2t.tasks.trees import TreebankFormat, count_matches, score_trees

INDENTED = """*x* A notice, as on the Penn Treebank's files. *x*

( (S
    (NP-SBJ-1 (-NONE- *))
    (VP=2 (VB Add)
      (NP (CD 5\u00a0ml) (-LRB- -LRB-) (NP (-NONE- *T*-1))))
    (. .)))
(ROOT (NP (NN Rain)))
"""


def tree(text):
    return trees.parse_line(text, "text", 1)


def test_roots_function_tags_and_empty_elements_go():
    (line, first), (next_line, second) = trees.read_trees(INDENTED.split("\n"), "text")
    assert (line, next_line) == (3, 8)
    assert " ".join(first.symbols) == "(S (VP VB (NP CD -LRB- )NP )VP . )S"
    assert str(first) == "(TOP (S (VP (VB Add) (NP (CD 5\u00a0ml) (-LRB- -LRB-))) (. .)))"
    assert str(second) == "(TOP (NP (NN Rain)))"


@pytest.mark.parametrize(
    "bad, cause",
    [
        ("( (S (NN a)", "never closes"),
        ("(S (NN a)", "never closes"),
        ("(S (NN a (NN b))", "never closes"),
        ("(S (NN a)))", "a closing bracket too many"),
        ("(S (NN a b))", "'b' has no tag"),
        ("(S (NN) (NN a))", "holds no word"),
        ("A sentence.", "'A' is in no tree"),
    ],
)
def test_a_bad_tree_is_refused_with_its_line(bad, cause):
    good = "( (S (NN a)) )"
    with pytest.raises(UserError, match=f"bank.mrg, line 2: .*{cause}"):
        list(trees.read_trees([good, bad, good, good], "bank.mrg"))


@pytest.mark.parametrize(
    "name, counts",
    [
        ("train.mrg.gz", (18_951, 493_380)),
        ("dev.mrg", (2780, 67_652)),
        ("test.mrg", (9099, 232_619)),
    ],
)
def test_every_tree_of_craft_survives_linearising(real_data, name, counts):
    path = real_data / "treebank" / name
    pairs = corpora.read(
        corpora.locate(str(path), ReadOptions(("words", "tree"), format=TreebankFormat()))
    )
    assert (len(pairs), sum(len(words.split(" ")) for words, _ in pairs)) == counts
    brackets = Brackets.learn(text for _, text in pairs)
    lines = filter(str.strip, raw_lines(path, None))
    for (words, text), line in zip(pairs, lines, strict=True):
        symbols = brackets.decode(brackets.encode([text])[0]).split(" ")
        assert str(trees.Tree(symbols, words.split(" "))) == by_substitution(line)


def by_substitution(line):
    line, removed = re.sub(r" \(-NONE- [^ ()]+\)", "", line), 1
    while removed:
        line, removed = re.subn(r" \([^ ()]+\)", "", line)
    line = re.sub(r"\(([A-Z]+)[-=][^ ]* (?=\()", r"(\1 ", line)
    return re.sub(r" +\)", ")", "(TOP" + line.strip()[1:-1] + ")")


def test_the_scorer_gives_evalbs_counts_on_its_sample(real_data):
    right, predicted, report = (
        (real_data / f"treebank/evalb/sample.{ending}").read_text().splitlines()
        for ending in ("gld", "tst", "rsl")
    )
    rows = [row.split() for row in report[3:27]]
    valid = [number for number, row in enumerate(rows) if row[2] == "0"]
    ours, theirs = ([tree(lines[number]) for number in valid] for lines in (predicted, right))
    for number, *pair in zip(valid, ours, theirs, strict=True):
        assert count_matches(*pair)[:4] == tuple(
            int(rows[number][column]) for column in (5, 6, 7, 9)
        )
    scores = score_trees(ours, theirs)
    found = scores.recall, scores.precision, scores.exact_match, scores.f1_up_to_40
    assert found == pytest.approx((87.76, 90.53, 52.94, 2 / (1 / 81.25 + 1 / 85.25)), abs=0.006)
    assert (scores.lines, scores.lines_up_to_40) == (17, 16)


def test_the_right_tags_decide_what_is_punctuation():
    right = tree("(S (NP (NN a)) (, ,) (VP (VB b) (PRT (RP up))) (X (. .)))")
    predicted = tree("(S (NP (NN a) (NN ,)) (VP (, b) (ADVP (RP up)) (NN .)))")
    assert count_matches(predicted, right) == (4, 4, 4, 3, 2)

"""What users ask of a decoder, on a trained toy model."""

import json
import math

import numpy as np
import pytest

import t2t
from tests import toys

LINES = ["red dog runs", "two cat", "big cat red"]
GERMAN = ["rot Hund läuft", "zwei Katze", "groß Katze rot"]
TEXT = "".join(f"{line}\n" for line in LINES).encode()


@pytest.fixture(scope="module")
def model(finished_run):
    return t2t.load(finished_run)


def records(result):
    assert result.status == 0, result.err
    return [json.loads(line) for line in result.out.splitlines()]


def test_an_n_best_list_has_the_scores_that_rescoring_gives(cli, finished_run, tmp_path):
    found = records(cli("translate", finished_run, "--n-best", 2, "--alpha", 0, stdin=TEXT + b"\n"))
    assert found.pop() == {
        "source": "",
        "translations": [{"text": "", "score": 0, "confidence": 1}],
    }
    assert [record["translations"][0]["text"] for record in found] == GERMAN
    pairs = [(record["source"], own) for record in found for own in record["translations"]]
    (tmp_path / "a").write_text("".join(f"{source}\n" for source, _ in pairs), "utf-8")
    (tmp_path / "b").write_text("".join(f"{own['text']}\n" for _, own in pairs), "utf-8")
    scored = records(cli("rescore", finished_run, "--source", "a", "--target", "b"))
    expected = [own["score"] for _, own in pairs]
    assert [score["log_probability"] for score in scored] == pytest.approx(expected, abs=1e-4)
    assert len(scored) == 6 and scored[0]["tokens"] == 4


def test_a_sample_depends_on_the_line_and_the_seed_alone(cli, finished_run, model):
    def texts(lines, seed):
        drawn = model.sample(lines, n=2, temperature=3, seed=seed)
        return [[candidate.text for candidate in own] for own in drawn]

    first = texts(LINES, 1)
    assert first == texts(LINES[::-1], 1)[::-1] != texts(LINES, 2)
    options = "--n-best", 2, "--temperature", 3, "--seed", 1
    printed = records(cli("translate", finished_run, *options, stdin=TEXT))
    assert [[own["text"] for own in record["translations"]] for record in printed] == first


def test_a_translation_goes_on_from_its_prefix(cli, finished_run, tmp_path):
    (tmp_path / "starts").write_text("Katze\n\nzwei Katze\n", "utf-8")
    found = cli("translate", finished_run, "--prefixes", "starts", stdin=TEXT).out.splitlines()
    assert found == ["Katze Hund läuft", "zwei Katze", "zwei Katze rot"]


@pytest.mark.parametrize(("rest", "status"), [("\n \n", 0), ("\nHund\n", 2)])
def test_only_blank_prefixes_may_outlast_the_input(cli, finished_run, tmp_path, rest, status):
    (tmp_path / "starts").write_text("Katze\n\nzwei Katze\n" + rest, "utf-8")
    result = cli("translate", finished_run, "--prefixes", "starts", stdin=TEXT)
    assert result.status == status
    assert ("more lines than the input" in result.err) == bool(status)


def test_blocking_changes_only_what_repeats(model):
    *same, changed = model.translate([*LINES, "dog two dog"], no_repeat=1)
    assert same == GERMAN and changed.split().count("Hund") == 1
    assert model.translate(["dog two dog"]) == ["Hund zwei Hund"]


def test_a_word_for_word_translation_aligns_word_for_word(cli, finished_run, model):
    diagonals = [[[0, 0], [1, 1], [2, 2]], [[0, 0], [1, 1]]]
    found = records(cli("translate", finished_run, "--align", stdin=TEXT))
    assert [record["translations"][0]["alignment"] for record in found[:2]] == diagonals
    scores = model.score(LINES[:2], GERMAN[:2], align=True)
    assert [list(map(list, score.alignment)) for score in scores] == diagonals


def test_an_ensemble_gives_a_token_its_members_mean_probability(cli, finished_run):
    assert cli("average", finished_run, "--checkpoint", 200, "--output", "early").status == 0
    members = [t2t.load(finished_run), t2t.load("early")]
    one, other = (math.exp(member.score(["dog"], [""])[0].log_probability) for member in members)
    both = t2t.load(finished_run, "early")
    assert one != pytest.approx(other, rel=0.01)
    assert math.exp(both.score(["dog"], [""])[0].log_probability) == pytest.approx(
        (one + other) / 2, rel=1e-4
    )
    assert cli("translate", finished_run, "early", stdin=TEXT).out.splitlines() == GERMAN


def test_int8_is_far_smaller_and_translates_alike(cli, finished_run, model, tmp_path):
    before = toys.contents(finished_run / "model")
    assert cli("quantize", finished_run, "--output", "small").status == 0
    small = t2t.load("small")
    assert small.translate(LINES) == GERMAN
    ours, plain = (
        [s.log_probability for s in m.score(LINES, GERMAN[::-1])] for m in (small, model)
    )
    assert ours != plain and ours == pytest.approx(plain, rel=0.03, abs=0.02)
    matrices = [tensor for tensor in small.weights().values() if tensor.ndim == 2]
    assert {tensor.dtype for tensor in matrices} == {np.dtype(np.int8)}
    assert toys.contents(finished_run / "model") == before
    assert "int8 already" in cli("quantize", "small", "--output", "smaller").err
    assert "int8" in cli("export", "small", "--format", "transformers", "--output", "theirs").err


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--n-best", 3, "--beam", 2], "cannot find the 3 best"),
        (["--top-p", 1.5], "top_p"),
        (["--temperature", 0], "temperature"),
        (["--sample", "--beam", 2], "Sampling has no beam"),
        (["--prefix", "rot " * 40], "prefix of line 1"),
        (["--prefixes", "one"], "as many prefixes as lines"),
    ],
)
def test_a_wish_that_cannot_be_met_is_refused(cli, finished_run, tmp_path, options, cause):
    (tmp_path / "one").write_text("rot\n")
    result = cli("translate", finished_run, *options, stdin=TEXT)
    assert result.status == 2 and cause in result.err

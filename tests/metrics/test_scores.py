import json
import re
import subprocess
import sys
from random import Random

import pytest

import t2t
from t2t import metrics
from t2t.data.text import read_lines, write_lines
from tests import toys


@pytest.mark.slow
def test_the_wmt17_systems_get_their_published_scores(cli, real_data):
    folder = real_data / "bleu" / "wmt17"
    published = dict(line.split() for line in list(read_lines(folder / "scores.tsv"))[1:])
    files = [folder / f"{system}.de" for system in published]
    result = cli("score", "--reference", folder / "reference.de", *files, "--json")
    systems = json.loads(result.out)["systems"]
    assert [round(system["bleu"], 2) for system in systems] == list(map(float, published.values()))
    assert {system["lines"] for system in systems} == {3004}


def test_the_aan_system_gets_its_published_score(cli, real_data):
    stem = real_data / "bleu" / "aan" / "newstest2014"
    arguments = "--reference", f"{stem}.ref.tok.de", f"{stem}.trans.bpe", "--tokenize", "none"
    scores = json.loads(cli("score", *arguments, "--json").out)
    assert scores["bleu"] == scores["bleu_paper"] == pytest.approx(26.23, abs=0.02)


def test_without_the_punctuation_step_the_papers_tokeniser_gives_aans_reference(real_data):
    stem = real_data / "bleu" / "aan" / "newstest2014"
    tokenised = metrics.tokenize_like_paper(
        read_lines(stem.with_suffix(".ref.de")), "de", punctuation=False
    )
    assert tokenised == stem.with_suffix(".ref.tok.de").read_text("utf-8").splitlines()


def test_the_punctuation_step_is_worth_a_point_to_aan(real_data):
    stem = real_data / "bleu" / "aan" / "newstest2014"
    references = metrics.tokenize_like_paper(read_lines(stem.with_suffix(".ref.de")), "de")
    # The output is tokenised already, so its marks are replaced by what Moses makes of plain ones.
    marks = str.maketrans({"„": "&quot;", "“": "&quot;", "’": "&apos;"})
    hypotheses = [line.translate(marks) for line in read_lines(stem.with_suffix(".trans.bpe"))]
    assert t2t.score(hypotheses, references, tokenize="none").bleu == pytest.approx(27.21, abs=0.02)


def test_paper_style_replaces_quotes_and_splits_compounds():
    expected = "&quot; Die US ##AT##-##AT## Bank &quot; , sagt er ."
    assert metrics.tokenize_like_paper(["„Die US-Bank“, sagt er."], "de") == [expected]


def test_bleu_is_the_geometric_mean_of_four_precisions():
    scores = t2t.score(["a b c d e"], ["a b c d x"])
    assert scores.bleu == pytest.approx(100 * (4 / 5 * 3 / 4 * 2 / 3 * 1 / 2) ** 0.25)


@pytest.mark.parametrize("language", ["zh", "ja", "zh-TW"])
def test_the_tokeniser_follows_the_language(language):
    texts = ["我们今天在公园里散步了很久"], ["我们昨天在公园里散步了很久"]
    assert t2t.score(*texts, tokenize="13a").bleu == 0
    scores = t2t.score(*texts, language=language)
    assert min(scores.bleu, scores.bleu_paper) > 70


@pytest.mark.parametrize(
    ("hypotheses", "references", "cause"),
    [
        (["a", "b"], ["a"], "2 hypotheses but 1 references"),
        (["a", "b"], ["a", ["b"]], "list of strings"),
        ("ab", "ab", "list of strings"),
        ([], [], "nothing to score"),
    ],
)
def test_references_that_do_not_match_are_an_error(hypotheses, references, cause):
    with pytest.raises(t2t.UserError, match=cause):
        t2t.score(hypotheses, references)


def test_each_kind_is_printed_under_its_name_with_the_line_count(cli, tmp_path):
    write_lines(tmp_path / "newstest2014.de", ["„Ein Hund läuft“, sagt er.", "Ja"])
    write_lines(tmp_path / "mine", ['"Ein Hund läuft", sagt er.', "Ja"])
    command = "score", "--reference", "newstest2014.de", "mine"
    title, bleu, chrf, paper, _, lines, _ = cli(*command).out.splitlines()
    assert title == "Scored mine against newstest2014.de."
    assert bleu.startswith("sacreBLEU") and "100.00" not in bleu and "tok:13a" in bleu
    assert chrf.startswith("chrF")
    assert paper.split()[:3] == ["paper-style", "BLEU", "100.00"]
    assert lines.split() == ["lines", "2"]
    keys = json.loads(cli(*command, "--json").out).keys()
    assert keys > {"bleu", "chrf", "bleu_paper", "signature", "lines", "bleu_margin"}


def test_paper_style_bleu_is_printed_only_for_the_papers_test_set(cli, systems, run, tmp_path):
    assert "paper-style" not in cli("score", "--reference", "ref.de", "first").out
    assert "bleu_paper" in cli("score", "--reference", "ref.de", "first", "--json").out
    assert "paper-style" not in cli("eval", run).out
    toys.write_corpus(tmp_path / "newstest2014", 37)
    assert "paper-style" in cli("eval", run, "--test", "newstest2014").out


@pytest.mark.parametrize(
    ("output", "ratio", "warning"),
    [("a b c d.", 1, ""), ("a b c d. a b c d.", 2, "run on"), ("a b", 0.4, "leave text out")],
)
def test_scores_have_the_length_ratio_and_warn_if_it_is_far_from_one(
    cli, tmp_path, output, ratio, warning
):
    """The reference has five tokens, as sacreBLEU counts its full stop."""
    write_lines(tmp_path / "ref.de", ["a b c d."])
    write_lines(tmp_path / "mine", [output])
    result = cli("score", "--reference", "ref.de", "mine")
    assert f"length ratio        {ratio:.2f}" in result.out
    assert warning in result.err and bool(result.err) == bool(warning)
    scores = json.loads(cli("score", "--reference", "ref.de", "mine", "--json").out)
    assert scores["length_ratio"] == t2t.score([output], ["a b c d."]).length_ratio == ratio


def test_eval_warns_of_translations_that_run_on(cli, run):
    assert "times as long" not in cli("eval", run).err
    result = cli("eval", run, "decode.alpha=30", "--json")
    ratio = json.loads(result.out)["length_ratio"]
    assert ratio > 1.5 and f"translations are {ratio:.2f} times as long" in result.err


@pytest.mark.parametrize("arguments", [[".", "first"], ["first", "."], ["first", "--reference=."]])
def test_a_folder_is_called_a_folder(cli, systems, arguments):
    result = cli("score", "--reference", "ref.de", *arguments)
    assert result.status == 2 and ". is a folder" in result.err


@pytest.fixture
def systems(tmp_path):
    """Synthetic: of each line's 8 words, so many in a hundred are wrong."""
    random = Random(0)
    references = [random.choices("abcdefghijklmnop", k=8) for _ in range(60)]
    for name, wrong in {"ref.de": 0, "first": 0.3, "similar": 0.3, "better": 0.1}.items():
        lines = (
            [word if random.random() >= wrong else "x" for word in line] for line in references
        )
        write_lines(tmp_path / name, map(" ".join, lines))
    return ["first", "similar", "better"]


def test_intervals_and_p_values_are_those_of_sacrebleus_own_command(cli, systems):
    ours = json.loads(cli("score", "--reference", "ref.de", *systems, "--json").out)["systems"]
    command = [
        "-m",
        "sacrebleu",
        "ref.de",
        "-i",
        *systems,
        "-m",
        "bleu",
        "--paired-bs",
        "-f",
        "text",
    ]
    printed = subprocess.check_output([sys.executable, *command], text=True)
    assert re.findall(r"± ([\d.]+)\)", printed) == [f"{s['bleu_margin']:.1f}" for s in ours]
    assert re.findall(r"p = ([\d.]+)\)", printed) == [f"{s['bleu_p_value']:.4f}" for s in ours[1:]]
    assert ours[1]["bleu_p_value"] > 0.05 > ours[2]["bleu_p_value"]


def test_a_system_does_not_differ_from_itself(cli, systems):
    command = "score", "--reference", "ref.de", "first", "first"
    assert cli(*command).out.endswith("  sacreBLEU is the same.\n  chrF is the same.\n")
    assert json.loads(cli(*command, "--json").out)["systems"][1]["bleu_p_value"] == 1


def test_the_verdict_gives_the_direction_of_each_score(cli, systems):
    def verdicts(*files):
        text = cli("score", "--reference", "ref.de", *files, "--metric", "ter").out
        return re.findall(r"(\S+) is (better|worse) by [\d.]+, which (is unlikely|may well)", text)

    names = "sacreBLEU", "chrF", "TER"
    assert verdicts("first", "better") == [(name, "better", "is unlikely") for name in names]
    assert verdicts("better", "first") == [(name, "worse", "is unlikely") for name in names]
    assert verdicts("first", "similar")[0][2] == "may well"


def test_too_many_lines_for_the_bootstrap_are_still_scored(cli, systems, monkeypatch):
    monkeypatch.setattr("t2t.metrics.MOST_LINES", 59)
    result = cli("score", "--reference", "ref.de", *systems)
    assert result.out.count("nrefs:1") == 3 and "±" not in result.out
    assert "up to 59 lines" in result.err

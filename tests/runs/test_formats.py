"""What each release stored still opens, resumes and is scored. Never regenerate these folders.

Each folder of `tests/formats` is a run on synthetic text, as its release wrote it, except that its
paths were made relative and its TensorBoard files deleted. `expected.json` has what that release
gave for the run. The run of cec6ff7 holds pairs out of a table without a header, whose columns that
release told apart by their language: the source is the second. `v2` is the same run in format 2,
with those columns named in its config.
"""

import json
import shutil
from pathlib import Path

import pytest
import yaml

import t2t
from tests import toys

FORMATS = Path(__file__).parents[1] / "formats"
# For each stored run: its last step, and the step of the checkpoint in `expected.json`.
STEPS = {"v1": (300, 100), "cec6ff7": (120, 120), "v2": (120, 120)}
V1_LOSS_WITHOUT_DROPOUT = 0.9107864  # Of steps 301 to 305, from commit 058c8d5.
V1_DIGEST_OF_ALL_SPLITS = "34383a7eec89211d6f61"  # Of the folder v1/corpus, from commit 058c8d5.


def copy_of(name, tmp_path):
    return shutil.copytree(FORMATS / name, tmp_path / name)


@pytest.fixture(params=STEPS)
def stored(request, tmp_path):
    return copy_of(request.param, tmp_path)


def expected_of(run):
    return json.loads((run / "expected.json").read_text())


def edit(file, change):
    """Apply `change` to the content of a JSON or YAML file."""
    content = (json.loads if file.suffix == ".json" else yaml.safe_load)(file.read_text())
    change(content)
    file.write_text(json.dumps(content))


def five_more_steps(run, *overrides):
    """The run's config with five more steps, and the key of their loss in `expected.json`."""
    last = STEPS[run.name][0]
    config = t2t.load_config(run / "config.yaml", f"train.steps={last + 5}", *overrides)
    return config, f"loss_{last + 1}_to_{last + 5}"


def test_the_model_and_a_checkpoint_give_what_they_gave(stored):
    expected, checkpoint = expected_of(stored), t2t.load(stored, checkpoint=STEPS[stored.name][1])
    for name, model in {"model": t2t.load(stored / "model"), "checkpoint": checkpoint}.items():
        ((best, *_),) = model.candidates([expected["source"]])
        assert [best.text, best.score] == [
            expected[name][0],
            pytest.approx(expected[name][1], 1e-3),
        ]


@pytest.mark.parametrize("name", ["cec6ff7", "v2"])
def test_the_stored_pairs_get_the_scores_that_they_got_without_the_corpus(name, tmp_path):
    run = copy_of(name, tmp_path)
    shutil.rmtree(run / "corpus")
    results, expected = t2t.evaluate(run), expected_of(run)
    assert results.outputs == expected["test_translations"]
    for label, scores in expected["test_scores"].items():
        assert {key: getattr(results.sets[label], key) for key in scores} == pytest.approx(scores)


@pytest.mark.slow
def test_the_run_resumes_with_about_the_loss_that_it_had(stored):
    """A later release may draw other dropout masks."""
    config, key = five_more_steps(stored)
    t2t.train(config, stored)
    assert toys.metrics(stored)[-1]["loss"] == pytest.approx(expected_of(stored)[key], rel=0.02)


def test_without_dropout_a_fork_goes_on_as_in_the_release_that_stored_the_run(stored, tmp_path):
    config, key = five_more_steps(stored, "model.dropout=0")
    t2t.train(config, tmp_path / "fork", fork=stored)
    expected = expected_of(stored).get(f"{key}_without_dropout", V1_LOSS_WITHOUT_DROPOUT)
    assert toys.metrics(tmp_path / "fork")[-1]["loss"] == pytest.approx(expected, rel=1e-5)


def test_opening_and_scoring_a_run_leave_it_as_it_is(stored, tmp_path):
    before = toys.contents(stored)
    assert t2t.evaluate(stored, output=tmp_path / "scored").chrf > 0
    assert toys.contents(stored) == before


@pytest.mark.parametrize("file", ["run.json", "checkpoints/120/manifest.json"])
def test_a_newer_format_is_refused_and_not_taken_for_damage(file, tmp_path):
    run = copy_of("cec6ff7", tmp_path)
    edit(run / file, lambda stored: stored.update(format_version=3))
    before, message = toys.contents(run / "checkpoints"), r"format version 3, .*\nUpgrade t2t"
    with pytest.raises(t2t.UserError, match=message):
        t2t.load(run, checkpoint=120)
    with pytest.raises(t2t.UserError, match=message):
        t2t.train(run / "config.yaml", run)
    assert toys.contents(run / "checkpoints") == before


@pytest.mark.slow
def test_a_run_records_the_columns_that_its_release_guessed_and_keeps_its_rules(cli, tmp_path):
    run = copy_of("cec6ff7", tmp_path)
    for steps in 121, 122:  # First from the old record, and then from the new one.
        command = "train", "cec6ff7/corpus/pairs.tsv", "--from", "en", "--to", "de", "--run", run
        result = cli(*command, f"train.steps={steps}")
        assert result.status == 0, result
    record = json.loads((run / "run.json").read_text())
    (file,) = record["files"]["train"]["files"]
    assert (file["paths"], file["columns"]) == ([str(run / "corpus/pairs.tsv")], ["2", "1"])
    assert record["format_version"] == 2
    assert [start["step"] for start in record["starts"]] == [0, 120, 121]
    assert "mojibake" not in (run / "config.yaml").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("config", ["v1/config.yaml", "command.yaml"])
def test_a_run_whose_languages_were_swapped_but_not_its_sides_goes_on_as_it_began(config, tmp_path):
    """Its command swapped the languages of a config, which now swaps the config's files too."""
    run, swapped = copy_of("v1", tmp_path), {"source_lang": "de", "target_lang": "en"}
    sides = {
        split: {"source": f"{run}/corpus/{split}.en", "target": f"{run}/corpus/{split}.de"}
        for split in ("train", "valid", "test")
    }
    edit(run / "config.yaml", lambda stored: stored["data"].update(sides))
    shutil.copy(run / "config.yaml", tmp_path / "command.yaml")
    edit(run / "config.yaml", lambda stored: stored["data"].update(swapped))
    t2t.train(t2t.load_config(tmp_path / config, {"data": swapped}, "train.steps=305"), run)
    expected = expected_of(run)["loss_301_to_305"]
    assert toys.metrics(run)[-1]["loss"] == pytest.approx(expected, rel=0.02)


@pytest.mark.slow
def test_a_run_reads_the_files_that_it_began_with_whatever_a_folder_gives_today(cli, tmp_path):
    """Commit 058c8d5 trained on all the splits of a folder."""
    run = copy_of("v1", tmp_path)
    edit(run / "config.yaml", lambda stored: stored["data"].update(train="corpus"))
    edit(run / "run.json", lambda stored: stored["corpora"].update(train=V1_DIGEST_OF_ALL_SPLITS))
    pairs = sum(len(file.read_bytes().splitlines()) for file in run.glob("corpus/*.en"))
    for steps in 301, 302:  # First from the old record, and then from the new one.
        toys.write_corpus(run / f"corpus/train-{steps}", 5)
        result = cli("train", run / "config.yaml", f"train.steps={steps}", "--run", run)
        assert f"Training data: {pairs} pairs" in result.err and result.status == 0, result
    toys.write_corpus(run / "corpus/train", 5)
    result = cli("train", run / "config.yaml", "train.steps=303", "--run", run)
    assert result.status == 2 and "data.train holds other text" in result.err

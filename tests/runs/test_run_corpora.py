"""A run is always scored on the pairs that it began with, and never on pairs that it has seen."""

import json
import os
import shutil
from itertools import islice, product

import pytest

import t2t
from tests import toys

pytestmark = pytest.mark.slow

SHORT = "train.steps=4", "train.checkpoint_every=2", "train.average_last=1", "decode.beam=1"
# Of the pairs that commit 058c8d5 holds out of `write_table`'s.
RELEASED_TEST_DIGEST = "806846eeff81d9a80961"


def write_table(path, mark=".", start=0):
    sentences = islice(product(toys.WORDS, repeat=4), start, start + 400)
    rows = (
        f"{' '.join(words)}{mark}\t{' '.join(map(toys.WORDS.get, words))}.\n" for words in sentences
    )
    path.write_text("en\tde\n" + "".join(rows), "utf-8")


def write_config(folder, corpus="pairs.tsv"):
    splits = f"train: {corpus}, valid: held-out, test: held-out"
    (folder / "held.yaml").write_text(
        toys.CONFIG.replace("train: train, valid: valid, test: test", splits)
    )
    return folder / "held.yaml"


def scored_sources(run):
    return (run / "eval/test/source.en").read_text().splitlines()


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("held")
    write_table(folder / "pairs.tsv")
    t2t.train(t2t.load_config(write_config(folder), *SHORT), folder / "run")
    return folder


@pytest.fixture
def held(trained, tmp_path):
    """A copy of the run, whose corpus is pairs.tsv in the working directory."""
    shutil.copytree(trained, tmp_path, dirs_exist_ok=True)
    config = tmp_path / "run/config.yaml"
    config.write_text(config.read_text().replace(str(trained), str(tmp_path)))
    return tmp_path / "run"


def as_released(run):
    """Without what commit 058c8d5 did not write."""
    record = json.loads((run / "run.json").read_text())
    for key in "format_version", "files", "pairs", "vocabulary_files":
        del record[key]
    (run / "run.json").write_text(json.dumps(record))
    for folder in [*run.glob("corpora"), *run.glob("eval/*/.t2t-written")]:
        shutil.rmtree(folder)
    for file in run.glob("eval/*/origin.json"):
        origin = json.loads(file.read_text())
        file.write_text(
            json.dumps({key: origin[key] for key in ("steps", "decode", "corpus")}, indent=2)
        )


def test_the_same_pairs_are_held_out_as_by_the_release(held):
    assert json.loads((held / "run.json").read_text())["corpora"]["test"] == RELEASED_TEST_DIGEST


def test_a_run_is_scored_on_its_own_pairs_whatever_becomes_of_the_corpus(
    cli, held, tmp_path, empty_cache
):
    expected, sources = cli("eval", held, "--json"), scored_sources(held)
    shutil.rmtree(held / "eval"), shutil.rmtree(empty_cache, ignore_errors=True)
    write_table(tmp_path / "pairs.tsv", "!")
    assert cli("eval", held, "--json").out == expected.out and scored_sources(held) == sources
    (tmp_path / "pairs.tsv").unlink()
    assert cli("eval", held, "--json").out == expected.out
    assert cli("eval", held, "--split", "valid").status == 0


def test_a_named_test_set_is_stored_too(cli, run, config_file, tmp_path):
    expected = cli("eval", run, "--json").out
    toys.write_corpus(tmp_path / "test", 5, seed=9)
    config = run / "config.yaml"
    config.write_text(config.read_text().replace(f"{config_file.parent}/test", f"{tmp_path}/test"))
    assert cli("eval", run, "--json").out == expected


def test_eval_does_not_ignore_a_setting_that_names_another_test_set(cli, run, config_file):
    assert cli("eval", run, f"data.test={config_file.parent}/test").status == 0
    result = cli("eval", run, f"data.test={config_file.parent}/valid")
    assert result.status == 2 and "give --test" in result.err


def test_a_file_that_was_added_to_a_run_s_corpus_is_named_as_left_out(cli, tmp_path):
    (tmp_path / "corpus").mkdir()
    write_table(tmp_path / "corpus/pairs.tsv")
    command = "train", write_config(tmp_path, "corpus"), *SHORT, "--run", "run"
    assert cli(*command).status == 0
    assert "leaves out" not in cli(*command).err
    write_table(tmp_path / "corpus/more.tsv", start=400)
    result = cli(*command)
    assert result.status == 0
    assert f"data.train leaves out {tmp_path / 'corpus/more.tsv'}." in result.err


def test_an_edited_copy_of_the_pairs_is_not_believed(cli, held, tmp_path, empty_cache):
    stored = held / "corpora/test.jsonl"
    stored.write_text("".join(stored.read_text().splitlines(True)[1:]))
    (tmp_path / "pairs.tsv").unlink()
    result = cli("eval", held)
    assert result.status == 2 and "are lost" in result.err


@pytest.mark.parametrize(("start", "is_released"), [("run", False), ("run/model", True)])
def test_fine_tuning_holds_out_nothing_that_the_starting_run_trained_on(
    cli, held, tmp_path, start, is_released
):
    unseen = set()
    for split in "test", "valid":
        cli("eval", held, "--split", split)
        unseen |= set((held / f"eval/{split}/source.en").read_text().replace(".", "!").splitlines())
    if is_released:
        as_released(held)
    write_table(tmp_path / "pairs.tsv", "!")
    assert cli("train", "held.yaml", *SHORT, "--init", start, "--run", "tuned").status == 0
    assert scored_sources(tmp_path / "tuned") and set(scored_sources(tmp_path / "tuned")) <= unseen
    shutil.rmtree(held)
    assert (
        "has made all its"
        in cli("train", "held.yaml", *SHORT, "--init", start, "--run", "tuned").err
    )


def test_a_teacher_s_training_pairs_are_not_held_out_either(cli, held, tmp_path):
    (tmp_path / "pairs.tsv").write_text(
        "".join((tmp_path / "pairs.tsv").read_text().splitlines(True)[:60])
    )
    result = cli("distill", held, "held.yaml", *SHORT, "data.test=held-out:30")
    assert result.status == 2 and "has trained on all but" in result.err


def test_a_released_run_is_scored_and_resumed_on_its_own_pairs_or_not_at_all(
    cli, held, tmp_path, empty_cache
):
    expected = cli("eval", held, "--json").out
    as_released(held)
    resumed = shutil.copytree(held, tmp_path / "resumed")
    assert cli("train", "held.yaml", *SHORT[1:], "train.steps=6", "--run", resumed).status == 0
    assert scored_sources(resumed) == scored_sources(held)
    shutil.rmtree(empty_cache)
    write_table(tmp_path / "pairs.tsv", "!")
    assert cli("eval", held, "--json").out == expected
    shutil.rmtree(held / "eval")
    assert "are lost" in cli("eval", held).err
    os.utime(tmp_path / "pairs.tsv", (0, 0))
    assert "data.train holds other text" in cli("train", "held.yaml", *SHORT, "--run", held).err


def test_a_run_within_its_corpus_s_folder_is_scored_and_resumed(cli, tmp_path):
    write_table(tmp_path / "pairs.tsv")
    command = "train", ".", "--from", "en", "--to", "de", *SHORT, "train.devices=2"
    assert cli(*command).status == 0
    assert cli("eval", "--output", "results").status == 0
    assert "has made all its" in cli(*command).err


def test_a_folder_s_own_splits_are_the_run_s(cli, tmp_path):
    (tmp_path / "clone").mkdir()
    for number, split in enumerate(["train", "validation", "test"]):
        write_table(tmp_path / f"clone/{split}-00000.tsv", start=400 * number)
    result = cli("train", "clone", "--from", "en", "--to", "de", *SHORT, "train.devices=2")
    assert "Training data: 400 pairs" in result.err and " on 400 lines" in result.err
    rows = (tmp_path / "clone/test-00000.tsv").read_text().splitlines()[1:]
    assert scored_sources(tmp_path / "runs/clone") == [row.split("\t")[0] for row in rows]

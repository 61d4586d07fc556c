import json
import subprocess
import sys

import pytest
import sacrebleu

import t2t
from t2t import UserError
from tests import toys


def pairs_of(prefix):
    sides = (prefix.with_suffix(ending).read_text().splitlines() for ending in (".en", ".de"))
    return list(zip(*sides, strict=True))


def test_a_dictionary_with_lists_of_pairs_trains_the_files_model(
    config_file, finished_run, tmp_path
):
    data = {split: pairs_of(config_file.with_name(split)) for split in ("train", "valid", "test")}
    seen = []
    config = {"extends": config_file, "data": data}
    model = t2t.train(config, tmp_path / "run", callbacks=[lambda *line: seen.append(line)])
    assert toys.weights(tmp_path / "run") == toys.weights(finished_run)
    assert [{"step": step, **metrics} for step, metrics in seen] == toys.metrics(tmp_path / "run")
    assert "translation en-de, 1+1 layers of width 32" in repr(model)


def test_evaluate_gives_the_commands_scores_for_a_run_a_loaded_model_and_pairs(
    run, config_file, cli
):
    printed = json.loads(cli("eval", run, "decode.beam=1", "--json").out)
    results = t2t.evaluate(run, {"decode.beam": 1})
    assert results.as_json() == printed and results.bleu == printed["bleu"]
    loaded = t2t.evaluate(
        t2t.load(run), "decode.beam=1", test=pairs_of(config_file.with_name("test"))
    )
    assert (loaded.scores, loaded.outputs) == (results.scores, results.outputs)
    assert f"bleu={round(results.bleu, 2)}," in repr(results)


def test_chrf_plus_plus_and_ter_are_sacrebleus(run, cli, tmp_path):
    outputs, references = ["the cat sat", "a big dog runs"], ["the cat sat down", "big a dog ran"]
    for name, lines in {"mine": outputs, "right": references}.items():
        (tmp_path / name).write_text("\n".join(lines))
    more = "--metric", "chrF++", "--metric", "ter"
    printed = json.loads(cli("score", "mine", "--reference", "right", *more, "--json").out)
    assert (
        printed["chrf_plus_plus"]
        == sacrebleu.corpus_chrf(outputs, [references], word_order=2).score
    )
    assert printed["ter"] == 100 * 3 / 8  # An insertion, a shift and a substitution in eight words.
    assert "ter" not in json.loads(cli("score", "mine", "--reference", "right", "--json").out)
    assert "\nTER " in cli("eval", run, *more).out
    assert t2t.score(["猫が好き"], ["犬が好き"], metrics=["ter"]).ter < 50
    assert "meteor is not a metric" in cli("eval", run, "--metric", "meteor").err


def test_the_folder_makers_return_what_load_takes(finished_run, tmp_path):
    averaged = t2t.average(finished_run, tmp_path / "mean", checkpoints=[250, 300])
    assert t2t.load(averaged).steps == [250, 300]
    small = t2t.quantize(t2t.load(averaged), tmp_path / "int8")
    assert "int8" in repr(t2t.load(small))
    assert (t2t.export(averaged, tmp_path / "hf", format="transformers") / "vocab.json").is_file()
    with pytest.raises(UserError, match="exists already"):
        t2t.load(small).save(averaged)
    assert t2t.prune(finished_run, tmp_path / "pruned", heads=1, steps=0).metadata.model.heads == 1


def test_size_takes_a_dictionary_and_gives_the_commands_figures(cli):
    printed = json.loads(cli("size", "base", "model.d_ff=1024", "--json").out)
    assert json.loads(json.dumps(t2t.size({"extends": "base", "model.d_ff": 1024}))) == printed


def test_translate_takes_a_checkpoint(finished_run, cli):
    def score(*flags):
        printed = cli("translate", finished_run, "--jsonl", *flags, stdin=b"dog").out
        return json.loads(printed)["translations"][0]["score"]

    expected = t2t.load(finished_run, checkpoint=250).candidates(["dog"], n=1)[0][0].score
    assert score("--checkpoint", 250) == pytest.approx(expected) != score()


@pytest.mark.parametrize(
    ("key", "right"),
    [
        ("train.lr", "train.lr_scale"),
        ("train.batch_size", "train.batch_tokens"),
        ("epochs", "train.steps"),
    ],
)
def test_another_toolkits_key_gets_the_name_of_ours(key, right):
    for config, *overrides in ["demo", f"{key}=1"], [{"extends": "demo", key: 1}]:
        with pytest.raises(UserError, match=right):
            t2t.load_config(config, *overrides)


def test_a_printed_config_loads_as_the_same_config(tmp_path):
    config = t2t.load_config("multi30k-multi", {"train.seed": 3})
    (tmp_path / "printed.yaml").write_text(repr(config))
    assert t2t.load_config(tmp_path / "printed.yaml").model_dump() == config.model_dump()


@pytest.mark.parametrize("pairs", [[("a", "b"), ("c",)], [("a", None)], [("a", "b", "c")]])
def test_a_list_of_anything_but_pairs_of_text_is_refused(pairs):
    with pytest.raises(UserError, match=f"Pair {len(pairs)} of data.train should be two strings"):
        t2t.load_config("demo", {"data.train": pairs})


def test_every_public_name_is_what_it_was_after_its_modules_are_imported():
    functions = {name: getattr(t2t, name) for name in set(t2t.__all__) - {"model"}}
    assert all(callable(getattr(t2t, name)) for name in functions)


@pytest.mark.slow
def test_a_script_without_a_main_guard_can_sweep_distill_and_train_for_minutes(
    config_file, finished_run, tmp_path
):
    (tmp_path / "script.py").write_text(f"""import t2t
print("once")
short = {{"train.steps": 20}}
table = t2t.sweep({{"config": "{config_file}", "set": short, "grid": {{"model.heads": [1]}}}})
print(table.rows[0]["variation"], table.failed)
print(t2t.distill("{finished_run}", "{config_file}", short).steps)
data = {{"source_lang": "en", "target_lang": "de", "train": "{config_file.with_name("train")}"}}
print(t2t.train({{"data": data | {{"clean": []}}}} | short, minutes=1).directions)
""")
    printed = subprocess.check_output([sys.executable, "script.py"], cwd=tmp_path, text=True)
    assert printed.splitlines() == ["once", "heads=1 []", "[20]", "[('en', 'de')]"]

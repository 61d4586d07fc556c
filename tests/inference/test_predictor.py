import json
import multiprocessing
import operator
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from safetensors.numpy import load_file, save_file

import t2t
from t2t.data.text import normalize
from t2t.data.tokenizers.subword import learn


@pytest.fixture(scope="module")
def model(finished_run):
    return t2t.load(finished_run)


@given(st.lists(st.text(max_size=30), max_size=5))
def test_for_the_model_alone_any_text_gives_one_line_and_only_a_blank_a_blank(model, lines):
    for line, translation in zip(lines, model.translate(lines, raw=True), strict=True):
        assert len(translation.splitlines()) == (1 if normalize(line) else 0)


@given(st.lists(st.text(max_size=30), max_size=5))
@example(["+:A["])
def test_any_text_keeps_its_line_breaks_and_tabs(model, lines):
    for line, translation in zip(lines, model.translate(lines), strict=True):
        assert [translation.count(sign) for sign in "\n\t"] == [line.count(sign) for sign in "\n\t"]


def test_a_very_long_line_is_translated_in_parts_with_a_notice(model, capsys):
    before, long, after = model.translate(["red", "dog " * 3000, "cat"])
    assert (before, after) == ("rot", "Katze")
    assert long.count("Hund") >= 200
    assert "Line 2: A sentence is too long for the model" in capsys.readouterr().err


class DataFrame(list):
    """As in pandas, iterating over it gives the names of its columns."""

    columns = ("en",)


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        (DataFrame(["en"]), "not a table"),
        ({"en": ["red dog"]}, "not a dictionary"),
        ({"red dog", "cat"}, "not a set"),
        (["red dog", 1.5], "number 2 is 1.5"),
    ],
)
def test_what_is_not_a_list_of_sentences_is_refused_with_its_cause(model, lines, cause):
    with pytest.raises(t2t.UserError, match=cause):
        model.translate(lines)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_is_told_to_use_spawn_and_does_not_hang(model, finished_run):
    def child():
        calls = model.translate, lambda x: model.score(x, x), lambda _: t2t.load(finished_run)
        for call in calls:
            with pytest.raises(t2t.UserError, match="spawn"):
                call(["red dog"])

    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join(30)
    process.kill()
    assert process.exitcode == 0


def test_cutting_a_line_loses_no_word(model):
    task, line = model.metadata.task, " ".join(["red", "unknown", "dog"] * 20)
    (parts,) = task.encode([line])
    assert max(map(len, parts)) <= 16
    assert task.render(line, parts) == line


def test_candidates_are_ranked_and_begin_with_the_translation(model):
    candidates, blank = model.candidates(["two big dog", ""], beam=3)
    assert candidates[0].text == "zwei groß Hund"
    assert 0 > candidates[0].score > candidates[1].score > candidates[2].score
    assert [candidate.text for candidate in blank] == [""]


def test_a_batch_is_answered_before_the_next_is_read_and_lines_are_counted_across(model, capsys):
    batches = iter([["red dog", ""], ["cat", "dog " * 100]])
    results = model.translate_batches(batches, prefixes=["", "", "rot", ""])
    assert [best.text for (best,) in next(results)] == ["rot Hund", ""]
    assert operator.length_hint(batches) == 1
    (((prefixed,), _),) = results
    assert prefixed.text.startswith("rot")
    assert "Line 4: A sentence is too long for the model" in capsys.readouterr().err
    with pytest.raises(t2t.UserError, match="target of line 2 has"):
        list(model.score_batches([(["dog"], ["Hund"]), (["dog"], ["Hund " * 3000])]))


@pytest.mark.parametrize("raw", [False, True])
def test_prefixes_that_run_out_between_batches_are_refused(model, raw):
    with pytest.raises(t2t.UserError, match="as many prefixes as lines"):
        list(model.translate_batches([["dog"], ["cat"]], prefixes=[""], raw=raw))


def test_one_string_is_not_taken_for_a_prefix_a_letter(model):
    with pytest.raises(t2t.UserError, match="not one string"):
        list(model.translate_batches([["dog", "cat"]], prefixes="rot"))


def test_a_document_s_translation_does_not_replace_its_glossary(model, tmp_path):
    (tmp_path / "in.txt").write_text("dog\n")
    (terms := tmp_path / "terms.tsv").write_text("en\tde\ndog\tHund\n")
    with pytest.raises(t2t.UserError):
        model.translate_file(tmp_path / "in.txt", terms, glossary=terms)
    assert terms.read_text() == "en\tde\ndog\tHund\n"


def test_threads_can_share_a_model(model):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(model.translate, [["red dog"], ["big cat", "two"]] * 10))
    assert results == [["rot Hund"], ["groß Katze", "zwei"]] * 10


def test_wrong_arguments_are_refused(model):
    with pytest.raises(t2t.UserError, match="list of strings"):
        model.translate("red dog")
    with pytest.raises(t2t.UserError, match="beam is 0"):
        model.translate(["red dog"], beam=0)


def test_a_model_folder_works_by_itself_elsewhere(run, tmp_path, empty_cache):
    moved = shutil.move(run / "model", tmp_path / "moved")
    shutil.rmtree(run)
    assert t2t.load(moved).translate(["red cat"]) == ["rot Katze"]


def other_vocabulary(folder):
    (folder / "tokenizer" / "subwords.model").write_bytes(learn(["a b"], 300).model)


def truncated(folder):
    (folder / "model.safetensors").write_bytes((folder / "model.safetensors").read_bytes()[:-9])


def with_tensor(name, tensor):
    def change(folder):
        tensors = load_file(folder / "model.safetensors") | {name: tensor}
        save_file({n: x for n, x in tensors.items() if x is not None}, folder / "model.safetensors")

    return change


def newer(folder):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"format_version": 2}))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (other_vocabulary, "is not the vocabulary that this model was trained with"),
        (truncated, "model.safetensors is missing or damaged"),
        (with_tensor("encoder.norm.bias", None), "encoder.norm.bias, it holds nothing"),
        (
            with_tensor("encoder.norm.bias", np.ones(3)),
            r"holds \(3,\) and the config needs \(32,\)",
        ),
        (with_tensor("extra", np.ones(3)), "extra, it holds .* needs nothing"),
        (with_tensor("encoder.norm.bias", np.full(32, np.nan, "f4")), "not finite"),
        (newer, "Upgrade t2t"),
    ],
)
def test_a_damaged_model_folder_is_refused_with_the_cause(run, damage, cause):
    damage(run / "model")
    with pytest.raises(t2t.UserError, match=cause):
        t2t.load(run / "model").translate(["dog"])

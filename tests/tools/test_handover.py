import os
import shutil
import subprocess
import sys

import pytest

import t2t
from t2t import UserError
from t2t.inference.loading import read
from t2t.interop import importing, to_ctranslate2
from t2t.runs.run_folder import Run
from tests import toys
from tests.interop import saved
from tests.interop.cards import ARGOS, PATHS, run_card
from tests.support.hub_models import downloaded

pytestmark = pytest.mark.checks_exports


@pytest.mark.parametrize(
    "format", ["ctranslate2", pytest.param("transformers", marks=pytest.mark.slow)]
)
def test_a_card_has_the_runs_score_and_code_that_translates(cli, run, tmp_path, format):
    pytest.importorskip(format)
    bleu = t2t.evaluate(run).bleu
    result = cli("export", run, "--format", format, "--output", "out")
    assert f"Checked in {format}: 16 of 16" in result.err
    card = (tmp_path / "out/README.md").read_text()
    assert "# English to German" in card and f"sacreBLEU {bleu:.2f}" in card
    assert "trained from random weights" in card and str(tmp_path) not in card
    assert run_card(tmp_path / "out", "two big cat") == "['zwei groß Katze']"


@pytest.mark.slow
@pytest.mark.parametrize("format", ["ctranslate2", "transformers"])
def test_the_card_of_t5_small_adds_the_prefix(tmp_path, format):
    pytest.importorskip(format)
    model = downloaded("google-t5/t5-small")
    folder = t2t.export(model, tmp_path / "out", format=format, target_lang="fr")
    assert run_card(folder, "The house is wonderful.") == "['La maison est merveilleuse.']"


def test_int8_is_smaller_and_translates(finished_run, tmp_path):
    pytest.importorskip("ctranslate2")
    plain, small = (
        t2t.export(finished_run, tmp_path / str(int8), format="ctranslate2", int8=int8)
        for int8 in (False, True)
    )
    assert (small / "model.bin").stat().st_size < 0.8 * (plain / "model.bin").stat().st_size
    assert run_card(small, "red dog") == "['rot Hund']"
    with pytest.raises(UserError, match="no format for int8"):
        t2t.export(finished_run, tmp_path / "other", format="transformers", int8=True)


def test_a_faulty_export_is_refused(cli, finished_run, tmp_path, monkeypatch):
    pytest.importorskip("ctranslate2")
    write = to_ctranslate2.write

    def write_wrongly(metadata, weights, *others):
        write(
            metadata,
            weights | {"embeddings.target": weights["embeddings.target"][::-1].copy()},
            *others,
        )

    monkeypatch.setattr(to_ctranslate2, "write", write_wrongly)
    result = cli("export", finished_run, "--format", "ctranslate2", "--output", "out")
    assert result.status == 2 and "The export is wrong" in result.err
    assert not (tmp_path / "out").exists()


def test_a_card_names_the_starting_model_and_its_licence(run, tmp_path, monkeypatch):
    pytest.importorskip("ctranslate2")
    record = Run(run).record_file
    record.write_text(record.read_text().replace('"step": 0', '"step": 0, "init": "a/b_c@123"'))
    monkeypatch.setattr(importing, "licence_of", {"a/b_c@123": "cc-by-nc-4.0"}.get)
    card = (t2t.export(run, tmp_path / "out", format="ctranslate2") / "README.md").read_text()
    assert (
        r"fine-tuned from [a/b\_c@123](https://huggingface.co/a/b_c), whose licence is cc-by-nc"
        in card
    )


@pytest.mark.parametrize("teacher", ["gone", "copied"])
def test_a_card_says_that_an_untraceable_teachers_licence_is_unknown(run, tmp_path, teacher):
    pytest.importorskip("ctranslate2")
    shutil.copytree(Run(run).model, tmp_path / "copied")
    config = Run(run).config({"distill.teacher": str(tmp_path / teacher)})
    Run(run).config_file.write_text(config.model_dump_json())
    card = (t2t.export(run, tmp_path / "out", format="ctranslate2") / "README.md").read_text()
    assert "its licence is unknown" in card and str(tmp_path) not in card


def test_an_export_never_writes_padding_however_likely(finished_run, tmp_path):
    pytest.importorskip("ctranslate2")
    model = read(finished_run)
    table, tokenizer = model.parameters["embeddings.target"].copy(), model.metadata.task.tokenizer
    table[tokenizer.pad_id] = 3 * table[tokenizer.encode(["zwei"])[0][0]]
    model.metadata.write(tmp_path / "model", model.parameters | {"embeddings.target": table})
    t2t.export(tmp_path / "model", tmp_path / "out", format="ctranslate2")
    assert run_card(tmp_path / "out", "two big cat") == "['zwei groß Katze']"


def test_argos_refuses_a_model_that_needs_a_prefix(cli, tmp_path):
    result = cli(
        "export", saved.t5(tmp_path / "t5"), "--to", "de", "--format", "argos", "--output", "out"
    )
    assert result.status == 2 and "Argos cannot add" in result.err


@pytest.mark.slow
@pytest.mark.skipif(not ARGOS.is_dir(), reason="needs argostranslate, as .ci/run installs it")
def test_argos_installs_the_package_and_translates_without_a_network(finished_run, tmp_path):
    toys.unshared("n")
    folder = t2t.export(finished_run, tmp_path / "en-de", format="argos", int8=True)
    offline = sys.executable, "-m", "tests.support.offline"
    assert run_card(folder, "two big cat", *offline) == "['zwei groß Katze']"
    code = (
        "import minisbd, sys; print(*minisbd.SBDetect(sys.argv[1]).sentences(sys.argv[2]), sep='|')"
    )
    (splitter,) = tmp_path.glob(".local/**/rules.onnx")
    text = "Dr. Li came, e.g. Monday. It rained! Was it 3.5 mm? 是。不是。"
    done = subprocess.run(
        [*offline, sys.executable, "-c", code, splitter, text],
        capture_output=True,
        text=True,
        env=os.environ | PATHS,
    )
    assert done.stdout.strip() == "Dr. Li came, e.g. Monday.|It rained!|Was it 3.5 mm?|是。|不是。"

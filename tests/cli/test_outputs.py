"""t2t replaces only what it wrote, keeps permissions, and leaves nothing unfinished."""

import os
import shutil
import signal
import stat
import subprocess
import zipfile

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import t2t
from t2t.localize.pipeline import Pipeline
from tests import toys
from tests.servers import until


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("name", ["translation.de", "source.en"])
def test_eval_leaves_a_user_s_file_alone(cli, finished_run, tmp_path, name):
    (tmp_path / name).write_text("mine")
    result = cli("eval", finished_run, "--output", ".")
    assert result.status == 2 and name in result.err
    assert toys.contents(tmp_path) == {tmp_path / name: b"mine"}


def test_eval_replaces_its_own_results_until_somebody_edits_them(cli, run):
    assert [cli("eval", run).status for _ in range(2)] == [0, 0]
    (run / "eval/test/translation.de").write_text("post-edited")
    assert "has been edited" in cli("eval", run).err
    assert cli("report", run).status == 0
    assert (run / "eval/test/translation.de").read_text() == "post-edited"


def test_eval_does_not_replace_the_reference_that_it_reads(cli, finished_run):
    assert cli("eval", finished_run, "--output", "out").status == 0
    files = "--source", "out/source.en", "--reference", "out/translation.de", "--output", "out"
    assert "is also the input" in cli("eval", finished_run, *files).err


def test_a_sweep_leaves_a_user_s_table_alone(cli, config_file, tmp_path):
    (tmp_path / "sweep.yaml").write_text(f"config: {config_file}\nvariations: {{plain: }}")
    assert [cli("sweep", "sweep.yaml", "--list", "--output", "new").status for _ in range(2)] == [
        0,
        0,
    ]
    (tmp_path / "table.md").write_text("mine")
    assert cli("sweep", "sweep.yaml", "--list", "--output", ".").status == 2
    assert (tmp_path / "table.md").read_text() == "mine"


def test_a_report_does_not_take_the_place_of_another_by_default(cli, run, tmp_path):
    (tmp_path / "report.html").write_text("mine")
    assert cli("report", run).status == 2 and (tmp_path / "report.html").read_text() == "mine"


def test_test_sets_of_one_name_get_a_folder_each(cli, run, tmp_path):
    for word in "dog", "cat":
        (tmp_path / word).mkdir()
        (tmp_path / word / "test.tsv").write_text(f"en\tde\n{word}\t{toys.WORDS[word]}\n")
        assert cli("eval", run, "--test", f"{word}/test.tsv").status == 0
    assert {path.read_text() for path in run.glob("eval/test.tsv*/source.en")} == {"dog\n", "cat\n"}


@pytest.mark.slow
def test_dev_stdout_appends_where_the_shell_does(finished_run, tmp_path):
    (tmp_path / "all.de").write_text("earlier\n")
    with (tmp_path / "all.de").open("a") as file:
        command = [*toys.T2T, "translate", finished_run / "model", "--output", "/dev/stdout"]
        subprocess.run(command, input=b"dog\n", stdout=file, check=True)
    assert (tmp_path / "all.de").read_text() == "earlier\nHund\n"


@pytest.mark.parametrize(
    "redirections",
    ["--output in.en < in.en", "--input in.en --output link", "--input in.en >> in.en"],
)
def test_the_input_is_never_the_output(finished_run, tmp_path, redirections):
    (tmp_path / "in.en").write_text("dog\n")
    os.link(tmp_path / "in.en", tmp_path / "link")
    command = ["sh", "-c", f'exec "$@" {redirections}', "sh", *toys.T2T, "translate", finished_run]
    assert subprocess.run(command, cwd=tmp_path, timeout=60).returncode == 2
    assert (tmp_path / "in.en").read_text() == "dog\n"


@pytest.mark.parametrize(
    "part",
    [
        "model/model.safetensors",
        "model/tokenizer/subwords.model",
        "config.yaml",
        "checkpoints/300/manifest.json",
    ],
)
def test_no_part_of_a_model_or_a_run_is_an_output(cli, run, part):
    before = toys.contents(run)
    assert cli("translate", run / "model", "--output", run / part, stdin=b"dog").status == 2
    assert toys.contents(run) == before


def test_an_address_is_never_taken_for_a_local_folder(cli, finished_run, tmp_path):
    result = cli("translate", finished_run, "--output", "s3://bucket/a.de", stdin=b"dog")
    assert result.status == 2 and "s3://" in result.err and not list(tmp_path.iterdir())


@pytest.mark.parametrize("permissions", [0o600, 0o664])
def test_a_file_keeps_its_permissions(cli, finished_run, tmp_path, permissions):
    (tmp_path / "out.de").touch()
    (tmp_path / "out.de").chmod(permissions)
    assert cli("translate", finished_run, "--output", "out.de", stdin=b"dog").status == 0
    assert ((tmp_path / "out.de").read_text(), mode(tmp_path / "out.de")) == ("Hund\n", permissions)


@pytest.mark.parametrize("exists", [False, True])
def test_no_text_in_the_cache_is_open_to_other_users(cli, tmp_path, empty_cache, exists):
    if exists:
        empty_cache.mkdir(0o755)
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.writestr("a.tsv", "en\tde\nsecret\tgeheim\n")
    (tmp_path / "a.zip").chmod(0o600)
    assert cli("data", "stats", "a.zip", "--from", "en", "--to", "de").status == 0
    assert [mode(path) for path in empty_cache.rglob("a.tsv")] == [0o600]
    assert {mode(folder) for folder in empty_cache.iterdir()} == {0o700}


def test_a_run_is_as_private_as_its_corpus(config_file, tmp_path):
    project = shutil.copytree(config_file.parent, tmp_path / "project")
    (project / "test.de").chmod(0o600)
    t2t.train(t2t.load_config(project / "toy.yaml", "train.steps=1"), tmp_path / "run")
    assert mode(tmp_path / "run") == 0o700


def test_an_interrupted_translation_keeps_its_finished_lines_beside_the_output(
    cli, finished_run, tmp_path, monkeypatch
):
    def interrupted(self, lines, *arguments, **options):
        if lines == ["dog"]:
            raise KeyboardInterrupt
        return steps(self, lines, *arguments, **options)

    steps = Pipeline.steps
    monkeypatch.setattr(Pipeline, "steps", interrupted)
    monkeypatch.setattr("t2t.cli.lines.BATCH_LINES", 2)
    (tmp_path / "out.de").write_text("earlier")
    result = cli("translate", finished_run, "--output", "out.de", stdin=b"red\nbig\ndog\n")
    assert result.status and "line 3" in result.err
    assert (tmp_path / "out.de.partial").read_text("utf-8") == "rot\ngroß\n"
    assert (tmp_path / "out.de").read_text() == "earlier"


def test_sigterm_leaves_no_unfinished_file(finished_run, tmp_path):
    command = [*toys.T2T, "translate", finished_run / "model", "--output", tmp_path / "out.de"]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as process:
        until(lambda: list(tmp_path.iterdir()))
        process.send_signal(signal.SIGTERM)
        process.wait(60)
    assert process.returncode and not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize(
    "arguments",
    ["export $0 --format ctranslate2 --output disk/out", "translate $0 --output disk/out"],
)
def test_a_full_disk_is_named_and_nothing_is_left_on_it(finished_run, tmp_path, arguments):
    pytest.importorskip("ctranslate2")
    script = f'mkdir disk && mount -t tmpfs -o size=4k tmpfs disk && "$@" {arguments}; ls -A disk'
    command = [*toys.unshared("m"), "sh", "-c", script, finished_run / "model", *toys.T2T]
    done = subprocess.run(
        command, input="dog\n" * 1000, cwd=tmp_path, capture_output=True, text=True
    )
    assert "disk/out: No space left" in done.stderr and done.stdout == ""


def test_a_full_standard_output_is_named(tmp_path):
    (tmp_path / "a.tsv").write_text("en\tde\ndog\tHund\n")
    command = [*toys.T2T, "data", "show", tmp_path / "a.tsv", "--from", "en", "--to", "de"]
    with open("/dev/full", "w") as full:  # noqa: PTH123
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (
        2,
        "Error: The standard output: No space left on device.\n",
    )


@pytest.mark.parametrize("keep", ["best", "average"])
def test_a_finished_model_stands_when_its_checkpoint_is_deleted(
    cli, config_file, tmp_path, monkeypatch, keep
):
    def scripted(self, step, parameters):
        bleu = 9 if step == 4 else step
        return {"valid_loss": 1 - bleu / 100, "valid_perplexity": 2, "valid_bleu": bleu}

    monkeypatch.setattr("t2t.training.validation.Validation.__call__", scripted)
    settings = (
        f"train.keep={keep}",
        "train.steps=6",
        "train.checkpoint_every=2",
        "train.valid_every=2",
    )
    config, run = t2t.load_config(config_file, *settings), tmp_path / "run"
    steps, weights = t2t.train(config, run).steps, toys.weights(run)
    shutil.rmtree(run / "checkpoints/4")
    assert 4 in steps and t2t.load(run).steps == steps
    assert t2t.train(config, run).steps == steps and toys.weights(run) == weights


def test_a_report_scores_weights_that_have_changed_in_place(cli, run):
    assert cli("report", run).status == 0
    before, file = (run / "eval/test/translation.de").read_text(), run / "model/model.safetensors"
    status, tensors = file.stat(), load_file(file)
    tensors["embeddings.target"] = np.roll(tensors["embeddings.target"], 1, axis=0)
    save_file(tensors, file, {"steps": "200 250 300"})
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert cli("report", run).status == 0
    assert (run / "eval/test/translation.de").read_text() != before


def test_a_run_and_its_model_folder_compute_alike_and_the_precision_can_be_chosen(run):
    config = run / "config.yaml"
    config.write_text(config.read_text().replace("precision: auto", "precision: bf16"))
    pair = ["big red dog"], ["groß rot Hund"]
    assert t2t.load(run).score(*pair) == t2t.load(run / "model").score(*pair)
    rounded = [t2t.load(name, precision="bf16").score(*pair) for name in (run, run / "model")]
    assert rounded[0] == rounded[1] != t2t.load(run).score(*pair)

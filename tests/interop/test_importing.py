import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import yaml
from safetensors.numpy import load_file, save_file

import t2t
from tests import toys
from tests.interop import saved
from tests.interop.saved import SOURCES, TARGETS
from tests.support.logits import our_logits, their_logits

GERMAN = "translate English to German: "
FLAN = {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False, "num_decoder_layers": 2}


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    saved.t5(folder / "t5"), saved.marian(folder / "marian", tags=[">>deu<<", ">>nld<<"])
    return folder


@pytest.fixture
def t5(originals, tmp_path):
    return shutil.copytree(originals / "t5", tmp_path / "t5")


@pytest.fixture
def marian(originals, tmp_path):
    return shutil.copytree(originals / "marian", tmp_path / "marian")


def change_config(folder, **changes):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | changes))


def change_tensors(folder, change):
    tensors = load_file(folder / "model.safetensors")
    change(tensors)
    save_file(tensors, folder / "model.safetensors")


@pytest.mark.parametrize(
    ("save", "changes", "asking"),
    [
        (saved.t5, {}, GERMAN),
        (saved.t5, FLAN, GERMAN),
        (saved.marian, {}, ""),
        (saved.marian, {"tags": [">>nld<<", ">>deu<<"], "activation_function": "gelu"}, ">>deu<< "),
        (saved.marian, {"share_encoder_decoder_embeddings": False, "scale_embedding": False}, ""),
    ],
)
def test_logits_equal_those_of_transformers(tmp_path, save, changes, asking):
    folder = save(tmp_path / "theirs", **changes)
    ours = our_logits(t2t.load(folder, target_lang="de"), SOURCES, TARGETS)
    theirs = their_logits(folder, [asking + line for line in SOURCES], TARGETS)
    rows = slice(-1 if save is saved.marian else None)  # Marian itself has no logit for padding.
    ours, theirs = (np.concatenate(logits)[:, rows] for logits in (ours, theirs))
    np.testing.assert_allclose(ours, theirs, atol=1e-4)


@pytest.mark.parametrize("form", ["shards", "bf16", "tokenizer.json"])
def test_every_way_of_saving_gives_the_same_model(t5, form):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    expected, model = t2t.load(t5), transformers.AutoModelForSeq2SeqLM.from_pretrained(t5)
    other = shutil.copytree(t5, t5.with_name("other"), ignore=lambda *_: ["model.safetensors"])
    model.to(torch.bfloat16 if form == "bf16" else torch.float32)
    model.save_pretrained(other, max_shard_size="4KB" if form == "shards" else "1GB")
    if form == "tokenizer.json":
        transformers.AutoTokenizer.from_pretrained(t5).save_pretrained(other)
        (other / "spiece.model").unlink()
    found = t2t.load(other)
    for name, tensor in expected.weights().items():
        np.testing.assert_allclose(found.weights()[name], tensor, rtol=2**-8 * (form == "bf16"))
    ours, theirs = (each.metadata.task.tokenizer.encode(TARGETS) for each in (found, expected))
    assert ours == theirs


@pytest.mark.parametrize("is_archive", [True, False], ids=["since 1.6", "before 1.6"])
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_pytorch_s_own_format_loads_without_pytorch(t5, monkeypatch, is_archive, dtype):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(t5).to(getattr(torch, dtype))
    model.save_pretrained(t5)
    expected, tensors = t2t.load(t5).weights(), model.state_dict()
    name = "encoder.block.0.layer.1.DenseReluDense.wi.weight"
    tensors[name] = torch.cat([tensors[name].T] * 2)[16:].T  # A view with an offset and strides.
    torch.save(tensors, t5 / "pytorch_model.bin", _use_new_zipfile_serialization=is_archive)
    (t5 / "model.safetensors").unlink()
    monkeypatch.setitem(sys.modules, "torch", None)
    np.testing.assert_equal(t2t.load(t5).weights(), expected)


def test_an_imported_folder_stands_alone_and_keeps_its_language(cli, marian):
    expected = cli("translate", marian, "--to", "nl", stdin=b"red dog\n\ncat\n")
    assert cli("import", marian, "--to", "nl", "--output", "ours").status == 0
    shutil.rmtree(marian)
    assert cli("translate", "ours", stdin=b"red dog\n\ncat\n").out == expected.out
    assert [bool(line) for line in expected.out.splitlines()] == [True, False, True]


def test_importing_needs_neither_pytorch_nor_transformers(t5):
    code = f"import sys; sys.modules.update(torch=None, transformers=None); {toys.T2T[-1]}"
    arguments = "import", t5, "--output", t5.with_name("ours")
    subprocess.run([sys.executable, "-c", code, *arguments], check=True)
    assert t2t.load(t5.with_name("ours")).metadata.task.choices == ("de", "fr")


@pytest.mark.slow
def test_an_imported_model_is_fine_tuned_and_evaluated_like_any_other(cli, marian, config_file):
    config = yaml.safe_load(toys.CONFIG)
    del config["model"], config["data"]["vocab_size"]
    (path := config_file.with_name("tuning.yaml")).write_text(yaml.safe_dump(config))
    files = "--source", path.with_name("test.en"), "--reference", path.with_name("test.de")
    before = json.loads(cli("eval", marian, "--to", "de", *files, "--json").out)
    assert cli("train", path, "--init", marian, "--run", "tuned").status == 0
    shutil.rmtree(marian)
    assert before["chrf"] < 30 < 70 < json.loads(cli("eval", "tuned", "--json").out)["chrf"]


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_no_code_from_the_folder_runs(cli, t5):
    (t5 / "model.safetensors").unlink()
    pytest.importorskip("torch").save({"shared.weight": Trap(t5 / "ran")}, t5 / "pytorch_model.bin")
    result = cli("translate", t5, "--to", "de")
    assert result.status == 2 and "holds more than tensors" in result.err
    assert not (t5 / "ran").exists()


def truncate(path):
    path.write_bytes(path.read_bytes()[:-40])


NORM = "encoder.final_layer_norm.weight"


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda f: change_config(f, model_type="bert"), "'bert'"),
        (lambda f: change_config(f, dense_act_fn="mish"), "mish"),
        (lambda f: change_config(f, d_model=None), "d_model"),
        (lambda f: change_tensors(f, lambda t: t.pop(NORM)), f"{NORM}, it holds nothing"),
        (lambda f: change_tensors(f, lambda t: t.pop("shared.weight")), "shared.weight"),
        (lambda f: change_tensors(f, lambda t: t.update({NORM: t[NORM][1:]})), "holds (15,)"),
        (lambda f: change_tensors(f, lambda t: t.update(more=t[NORM])), "tensor more"),
        (lambda f: truncate(f / "model.safetensors"), "model.safetensors is missing or damaged"),
        (lambda f: truncate(f / "config.json"), "config.json"),
        (lambda f: truncate(f / "spiece.model"), "vocabulary"),
        (lambda f: (f / "spiece.model").unlink(), "lacks spiece.model"),
        (lambda f: (f / "model.safetensors").unlink(), "neither model.safetensors"),
    ],
)
def test_a_damaged_model_is_refused_with_the_cause(cli, t5, damage, cause):
    damage(t5)
    result = cli("translate", t5, "--to", "de")
    assert result.status == 2 and cause in result.err


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("t5", [], "among de, fr"),
        ("t5", ["--to", "ja"], "from en to de, fr only"),
        ("t5", ["--from", "de", "--to", "fr"], "from en to de, fr only"),
        ("marian", [], "among deu, nld"),
        ("marian", ["--to", "fr"], "to deu, nld only"),
    ],
)
def test_a_language_must_be_one_that_the_model_has(cli, originals, name, options, cause):
    result = cli("translate", originals / name, *options)
    assert result.status == 2 and cause in result.err


def test_an_ensemble_of_different_vocabularies_is_refused(cli, t5, marian):
    result = cli("translate", t5, marian, "--to", "de")
    assert result.status == 2 and "different vocabularies" in result.err


def test_a_tied_marian_ignores_a_stale_copy_of_its_table(marian):
    change_tensors(marian, lambda t: t.update({"lm_head.weight": -t["model.shared.weight"]}))
    assert t2t.load(marian).metadata.model.embeddings == "shared"


@pytest.mark.parametrize("language", ["id", "ceb"])
def test_a_marian_model_of_any_one_language_refuses_another(cli, marian, language):
    (marian / "tokenizer_config.json").write_text(json.dumps({"target_lang": language}))
    result = cli("translate", marian, "--to", "de")
    assert result.status == 2 and f"to {language} only" in result.err


def test_a_word_that_the_vocabulary_lacks_keeps_its_place_in_an_alignment(t5):
    (score,) = t2t.load(t5, target_lang="de").score(["red dog"], ["rot 🙂 Hund"], align=True)
    assert [target for _, target in score.alignment] == [0, 1, 2]

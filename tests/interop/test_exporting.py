import json

import numpy as np
import pytest
import sentencepiece
from safetensors.numpy import load_file
from scipy.special import log_softmax

import t2t
from t2t.config import DecodeConfig
from t2t.config.spec import ModelSpec
from t2t.runs.model_folder import ModelMetadata
from tests import toys
from tests.interop import saved
from tests.interop.saved import SOURCES, TARGETS
from tests.support.logits import our_logits, their_logits

AS_T5 = {"positions": "relative", "norm": "pre", "norm_kind": "rms", "bias": False}
AS_T5 |= {"scale_embeddings": False, "relative_buckets": 8, "relative_distance": 10}
IN_BOTH = [
    {},
    {"embeddings": "target", "activation": "gelu"},
    {"embeddings": "separate", "output_bias": True},
    {"norm": "pre"},
    AS_T5 | {"scale_logits": True, "d_k": 3, "d_v": 3},
    AS_T5 | {"gated": True, "activation": "gelu_tanh", "embeddings": "inputs"},
]
OTHER_T5S = [AS_T5, AS_T5 | {"embeddings": "inputs", "scale_logits": True}]


@pytest.fixture
def make_model(finished_run, tmp_path):
    task = ModelMetadata.read(finished_run / "model").task

    def make_model(**changes):
        config = toys.model_config(encoder_layers=1, decoder_layers=2, **changes)
        weights = toys.jittered(ModelSpec(config, task.tokenizer.size))
        ModelMetadata(task, config, DecodeConfig()).write(tmp_path / "ours", weights)
        return tmp_path / "ours"

    return make_model


@pytest.mark.parametrize("changes", IN_BOTH + OTHER_T5S)
def test_transformers_gives_our_logits(cli, make_model, changes, tmp_path):
    pytest.importorskip("transformers")
    ours = our_logits(t2t.load(make_model(**changes)), SOURCES, TARGETS)
    assert cli("export", "ours", "--format", "transformers", "--output", "theirs").status == 0
    theirs = np.concatenate(their_logits(tmp_path / "theirs", SOURCES, TARGETS))
    np.testing.assert_allclose(theirs[:, :-1], np.concatenate(ours), atol=2e-4)
    # transformers 4 overwrites a tied output layer, and leaves a missing untied one random.
    is_tied = json.loads((tmp_path / "theirs/config.json").read_text())["tie_word_embeddings"]
    assert is_tied != ("lm_head.weight" in load_file(tmp_path / "theirs/model.safetensors"))


@pytest.mark.parametrize(
    "changes", [*IN_BOTH, {"positions": "learned", "gated": True}, toys.MODERN_LAYERS]
)
def test_ctranslate2_gives_our_probabilities_among_the_allowed_tokens(cli, make_model, changes):
    ctranslate2 = pytest.importorskip("ctranslate2")
    model, ours = t2t.load(make_model(**changes)), []
    targets = model.tokenizer.encode(TARGETS)
    for logits, ids in zip(our_logits(model, SOURCES, TARGETS), targets, strict=True):
        logits = np.array(logits)
        logits[:, model.tokenizer.unusable_ids] = -np.inf
        ours.append(log_softmax(logits, axis=1)[np.arange(len(ids)), ids].sum())
    assert cli("export", "ours", "--format", "ctranslate2", "--output", "theirs").status == 0
    sides = (
        sentencepiece.SentencePieceProcessor(f"theirs/{side}.spm").encode(lines, out_type=str)
        for side, lines in {"source": SOURCES, "target": TARGETS}.items()
    )
    theirs = ctranslate2.Translator("theirs").score_batch(*sides)
    expected = [sum(result.log_probs) for result in theirs]
    assert ours == pytest.approx(expected, rel=1e-4)


def test_a_trained_model_translates_alike_in_transformers(cli, finished_run):
    transformers = pytest.importorskip("transformers")
    assert cli("export", finished_run, "--format", "transformers", "--output", "theirs").status == 0
    tokenizer = transformers.AutoTokenizer.from_pretrained("theirs")
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained("theirs")
    found = model.generate(**tokenizer(SOURCES[:3], padding=True, return_tensors="pt"))
    assert tokenizer.batch_decode(found, skip_special_tokens=True) == TARGETS[:3]


@pytest.mark.parametrize("save", [saved.t5, saved.marian])
def test_an_imported_model_goes_back_as_it_came(cli, save, tmp_path):
    expected = their_logits(save(tmp_path / "theirs"), SOURCES, TARGETS)
    assert cli("export", "theirs", "--format", "transformers", "--output", "back").status == 0
    found = their_logits(tmp_path / "back", SOURCES, TARGETS)
    np.testing.assert_allclose(np.concatenate(found), np.concatenate(expected), atol=1e-4)
    assert t2t.load("back").metadata.task.choices == t2t.load("theirs").metadata.task.choices


@pytest.mark.parametrize(
    ("tool", "changes", "field"),
    [
        ("transformers", {"positions": "learned"}, "model.positions is learned"),
        ("transformers", {"d_k": 2}, "model.d_k is 2"),
        ("transformers", {"positions": "relative"}, "model.norm_kind is layer"),
        ("transformers", toys.MODERN_LAYERS, "train anew with export_to=transformers"),
        ("ctranslate2", {"d_v": 2}, "model.d_v is 2"),
    ],
)
def test_what_a_tool_cannot_express_is_refused(cli, make_model, tool, changes, field, tmp_path):
    result = cli("export", make_model(**changes), "--format", tool, "--output", "theirs")
    assert result.status == 2 and field in result.err
    assert not (tmp_path / "theirs").exists()

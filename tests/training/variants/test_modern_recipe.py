"""A toy run with all the ideas of the `multi30k` preset, through the commands that follow it."""

import numpy as np
import pytest
import sentencepiece

import t2t
from tests import toys

RECIPE = {f"model.{key}": value for key, value in toys.MODERN_LAYERS.items()}
RECIPE |= {"train.corpus_embeddings": True, "train.copying_attention": True}
RECIPE |= {"train.sampled_softmax": 40, "train.embedding_lr_scale": 0.5, "data.valid": None}


@pytest.fixture(scope="module")
def modern_run(config_file, tmp_path_factory):
    folder = tmp_path_factory.mktemp("modern") / "run"
    t2t.train(t2t.load_config(config_file, RECIPE, "model.embeddings=inputs"), folder)
    return folder


@pytest.fixture
def pairs(config_file):
    return [
        config_file.with_name(f"test.{x}").read_text("utf-8").splitlines() for x in ("en", "de")
    ]


def test_it_learns_the_toy_corpus_and_keeps_it_in_int8(modern_run, pairs, tmp_path):
    t2t.quantize(modern_run, tmp_path / "int8")
    for folder in modern_run, tmp_path / "int8":
        assert np.mean(np.array(t2t.load(folder).translate(pairs[0], raw=True)) == pairs[1]) > 0.9


def test_ctranslate2_gives_the_same_greedy_translations(cli, modern_run, pairs):
    ctranslate2 = pytest.importorskip("ctranslate2")
    assert cli("export", modern_run, "--format", "ctranslate2", "--output", "theirs").status == 0
    subwords = sentencepiece.SentencePieceProcessor("theirs/source.spm")
    pieces = subwords.encode(pairs[0], out_type=str)
    found = ctranslate2.Translator("theirs").translate_batch(pieces, beam_size=1)
    ours = t2t.load(modern_run).translate(pairs[0], beam=1, raw=True)
    assert [subwords.decode(each.hypotheses[0]) for each in found] == ours


def test_export_to_gives_a_run_that_resumes_and_that_transformers_takes(cli, config_file):
    modern = t2t.load_config(config_file, RECIPE | {"model.embeddings": "inputs"})
    for steps in 2, 3:
        t2t.train(t2t.load_config(modern, "export_to=transformers", {"train.steps": steps}), "run")
    assert cli("export", "run", "--format", "transformers", "--output", "theirs").status == 0


def test_export_to_is_refused_for_a_starting_model_with_rotary_positions(config_file, modern_run):
    data = t2t.load_config(config_file).data.model_dump(exclude_unset=True)
    config = {"data": data, "train.init": str(modern_run), "export_to": "transformers"}
    with pytest.raises(t2t.UserError, match="Leave export_to out"):
        t2t.batches(t2t.load_config(config))


def test_the_embeddings_alone_move_by_their_share_of_the_rate(config_file, tmp_path):
    def first_moves(scale):
        settings = {"train.steps": 1, "train.embedding_lr_scale": scale, "data.valid": None}
        config = t2t.load_config(config_file, settings)
        before = t2t.batches(config).initial_model().weights()
        after = t2t.train(config, tmp_path / str(scale)).weights()
        return {name: np.abs(after[name] - before[name]).max() for name in before}

    whole, quarter = first_moves(1), first_moves(0.25)
    whole["embeddings.target"] /= 4
    assert quarter == pytest.approx(whole, rel=1e-3)


def test_a_plug_in_s_positions_take_the_place_of_rotary_ones(config_file, tmp_path):
    config = t2t.load_config(config_file, RECIPE, "train.steps=1")
    model = t2t.train(config, tmp_path / "run", plugin=toys.ROOT / "examples/rotary.py")
    assert model.metadata.model.positions == "sinusoidal"


def test_a_plugged_layer_without_self_attention_gets_sinusoids(config_file, tmp_path):
    (plugin := tmp_path / "pointwise.py").write_text(
        "from t2t.model import EncoderLayer\n"
        "class encoder_layer(EncoderLayer):\n"
        "    def __call__(self, x, attend, rngs):\n"
        "        return 2 * x\n"
    )
    batches = t2t.batches(t2t.load_config(config_file, RECIPE), plugin=plugin)
    assert batches.config.model.positions == "sinusoidal"
    plugin.write_text("from t2t.model import EncoderLayer\nclass encoder_layer(EncoderLayer): ...")
    batches = t2t.batches(t2t.load_config(config_file, RECIPE), plugin=plugin)
    assert batches.config.model.positions == "rotary"


def test_export_to_shapes_the_config_and_refuses_what_it_cannot_mend(config_file, tmp_path):
    model = t2t.load_config("multi30k-sprint", "export_to=transformers").model
    assert (model.positions, model.embeddings, model.d_ff) == ("sinusoidal", "shared", 216)
    assert t2t.load_config("multi30k", "export_to=transformers", "model.d_ff=512").model.d_ff == 512
    modern = t2t.load_config(config_file, RECIPE)
    for key, value in ("kv_heads", 1), ("positions", "rotary"):
        overrides = "export_to=transformers", f"model.{key}={value}"
        with pytest.raises(t2t.UserError, match=rf"model\.{key} is {value}"):
            t2t.train(t2t.load_config(modern, *overrides), tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_export_to_is_refused_for_pruning_a_model_that_cannot_be_exported(cli, modern_run):
    result = cli("prune", modern_run, "export_to=transformers", "--d-ff", 8, "--output", "small")
    assert result.status == 2 and "train anew" in result.err

import json
from functools import partial
from random import Random

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import t2t
from t2t.backends import devices, sharding
from t2t.backends.decoding_kernels import Kernels
from t2t.config import DecodeConfig
from t2t.config.spec import InputLayer, ModelSpec, OutputLayer
from t2t.data.sides import Ragged, Side, lay_out
from t2t.decoding import decoder_step
from t2t.decoding.engine import Engine, SearchOptions
from t2t.model.variants.task_layers import NextWord
from t2t.model.weights import build_model, parameters_of, transpose_matrices
from t2t.tasks import trees
from t2t.tasks.parsing import Grammar
from tests import toys
from tests.servers import serving

CONFIG = """
task: parsing
data: {train: train.trees, valid: valid.trees, vocab_size: 300, max_length: 40}
model: {encoder_layers: 1, decoder_layers: 1, d_model: 32, d_ff: 64, heads: 2, norm: pre,
        dropout: 0, next_word: true}
train: {steps: 400, batch_tokens: 200, batching: packed, warmup_steps: 30, lr_scale: 0.4,
        devices: 2, decay: linear, checkpoint_every: 400, average_last: 1}
decode: {beam: 2}
"""
END, SYMBOLS = 1, ["pad", "end", "unk", "(A", "(B", ")A", ")B", "X", "Y"]
GRAMMAR = Grammar(phrases=2, starts=bytes([0, 1, 1, 1, 0, 0]))


def synthetic_tree(random):
    def noun_phrase():
        adjectives = "(JJ big) " * random.randint(0, 2)
        return f"(NP-SBJ (DT the) {adjectives}(NN {random.choice(['dog', 'cat', 'hedgehog'])}))"

    verb = random.choice(["(VBZ runs)", f"(VBZ sees) {noun_phrase()}"])
    return f"( (S {noun_phrase()}\n  (VP {verb}) (. .)) )\n"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("parsing"), Random(0)
    for split, count in ("train", 300), ("valid", 12):
        text = "".join(synthetic_tree(random) for _ in range(count))
        (folder / f"{split}.trees").write_text(text)
    (folder / "toy.yaml").write_text(CONFIG)
    t2t.train(t2t.load_config(folder / "toy.yaml"), folder / "run")
    return folder


def test_a_small_grammar_is_learned(project, cli):
    scores = json.loads(cli("eval", project / "run", "--split", "valid", "--json").out)
    assert (scores["task"], scores["f1"], scores["lines"]) == ("parsing", 100, 12)
    out = cli("predict", project / "run/model", stdin=b"the big cat runs .\n\n").out
    assert out == "(TOP (S (NP (DT the) (JJ big) (NN cat)) (VP (VBZ runs)) (. .)))\n\n"
    saved = project / "run/eval/valid"
    files = "--source", saved / "source.words", "--reference", saved / "reference.tree"
    assert "F1        100.00" in cli("eval", project / "run/model", *files).out


@pytest.mark.slow
def test_a_parser_is_served(project):
    lines = ["the cat runs .", "", "the dog sees the big cat . " * 4]
    with serving(project / "run") as client:
        answer = client.post("/predict", json={"q": lines}).json()
        assert answer == {"prediction": t2t.load(project / "run").predict(lines)}
        assert client.post("/predict", json={"q": "cat " * 50}).status_code == 413


def test_any_words_come_back_as_they_were_given(project):
    words = ["f(x)", "(", "5\u00a0ml", "\u2009", "e\u0301", "\u2581", "\U0001f600", ")"]
    (line,) = t2t.load(project / "run").predict([" \t".join(words)])
    assert trees.parse_line(line, "", 1).words == ["f-LRB-x-RRB-", "-LRB-", *words[2:-1], "-RRB-"]


def test_an_unbalanced_tree_ends_the_command_before_training(project, cli, tmp_path):
    (tmp_path / "bad.mrg").write_text("(S (NN a))\n(S (NN b)\n(S (NN c))\n")
    result = cli("train", project / "toy.yaml", "data.train=bad.mrg")
    assert result.status == 2 and "bad.mrg, line 2: the tree that begins here is unb" in result.err


def random_parser():
    config = toys.model_config(encoder_layers=1, decoder_layers=1, next_word=True)
    model_spec = ModelSpec(
        config,
        len(SYMBOLS),
        input_layer=InputLayer(table_rows=6),
        output_layer=OutputLayer(constraint=GRAMMAR),
    )
    return model_spec, toys.jittered(model_spec)


@pytest.mark.parametrize("favourite", range(len(SYMBOLS)))
def test_whatever_a_model_prefers_it_writes_a_tree_over_the_words(favourite):
    (model_spec, weights), mesh = random_parser(), devices.make_mesh(1)
    bias = 50 * weights["embeddings.target"][favourite]
    weights["decoder.0.feed_forward.norm.bias"] += bias
    engine = Engine(
        (model_spec,),
        [sharding.to_devices(transpose_matrices(weights), mesh)],
        mesh,
        END,
        (0, 2),
        (),
    )
    sources = [[2, END], [2, 4, 5, 3, END], [3] * 7 + [END]]
    found = engine.search(sources, SearchOptions(DecodeConfig(beam=3, extra_length=0), best=3))
    for words, outputs in zip([1, 2, 7], found, strict=True):
        assert outputs
        for output in outputs:
            tree = trees.Tree([SYMBOLS[token] for token in output.tokens], ["w"] * words)
            assert trees.parse_line(str(tree), "", 1) == tree


def test_the_decoder_is_shown_the_first_piece_of_the_word_to_come():
    rows = np.zeros(2, int)
    source = lay_out(Ragged.of([[2, 4, 3, END], [3, 5, END]]), rows, (1, 8))
    target = lay_out(Ragged.of([[3, 7, 8, 5, END], [7, END]]), rows, (1, 7))
    shown = NextWord(GRAMMAR)(jnp.arange(8.0)[None, :, None], source, target)
    assert shown.ravel().tolist() == [0, 0, 2, 3, 3, 4, 6]


def test_the_cache_follows_each_beams_own_word():
    model_spec, weights = random_parser()
    model, source = build_model(model_spec, jax.tree.map(jnp.asarray, weights)), [2, 4, 3, 3, END]
    assert parameters_of(model)["embeddings.source"].shape == (6, 16)
    step = jax.jit(partial(decoder_step.step, model, kernels=Kernels()))
    state = jax.jit(lambda: decoder_step.start(model, Side.of([source]), 2, 4, Kernels()))()
    for tokens, parents in ([0, 0], [0, 0]), ([7, 3], [0, 0]), ([4, 8], [1, 0]):
        prediction, state = step(state, np.array([tokens]), np.array([parents]))
    log_probs = prediction.log_probs(Kernels())
    logits = jax.jit(partial(model))(Side.of([source] * 2), Side.of([[3, 4, 0], [7, 8, 0]]))
    np.testing.assert_allclose(log_probs[0], jax.nn.log_softmax(logits[:, 2]), atol=1e-5)

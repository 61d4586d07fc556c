import json
import re
from dataclasses import replace

import numpy as np
import pytest

import t2t
from t2t.config.spec import ModelSpec
from t2t.model.weights import parameter_shapes
from t2t.tools import prune_weights
from t2t.tools.prune_weights import mean_loss, measure_importance
from tests import toys


def logits(model_spec, weights):
    assert {name: x.shape for name, x in weights.items()} == {
        name: x.shape for name, x in parameter_shapes(model_spec).items()
    }
    return toys.logits(model_spec, weights)


def changed(model_spec, **keys):
    return replace(model_spec, config=model_spec.config.model_copy(update=keys))


@pytest.mark.parametrize(
    "change", [{}, {"positions": "relative", "gated": True}, {"kv_heads": 2}, toys.MODERN_LAYERS]
)
def test_heads_and_units_that_do_nothing_are_the_ones_removed(change):
    shape = {"d_k": 6, "d_v": 5, "encoder_layers": 1, "decoder_layers": 1}
    model_spec = ModelSpec(toys.model_config(**shape, **change), toys.VOCABULARY)
    weights = toys.jittered(model_spec)
    for name, tensor in weights.items():
        if name.endswith("outer.weight"):
            tensor[::3] = 0
        elif name.endswith("output.weight"):
            tensor.reshape(4, -1)[[0, 3] if "cross" in name else [1, 2]] = 0
    found = measure_importance(model_spec, weights, [toys.batch()])
    pruned = prune_weights.keep_heads(
        prune_weights.keep_units(weights, found, 16), model_spec.config, found, 2
    )
    smaller = changed(model_spec, heads=2, d_ff=16)
    np.testing.assert_allclose(logits(smaller, pruned), logits(model_spec, weights), atol=1e-4)


def test_a_layer_that_adds_nothing_can_go():
    model_spec = ModelSpec(toys.model_config(decoder_layers=3, norm="pre"), toys.VOCABULARY)
    weights = toys.jittered(model_spec)
    weights |= {name: 0 * x for name, x in weights.items() if name.startswith("decoder.1.")}
    pruned, shallower = (
        prune_weights.keep_layers(weights, "decoder", [0, 2]),
        changed(model_spec, decoder_layers=2),
    )
    expected = mean_loss(model_spec, weights, [toys.batch()])
    assert mean_loss(shallower, pruned, [toys.batch()]) == pytest.approx(expected, rel=1e-5)


def test_shared_keys_and_values_equal_heads_that_have_copies():
    shared = ModelSpec(toys.model_config(kv_heads=2), toys.VOCABULARY)
    weights = toys.jittered(shared)
    copies = weights | {
        name: np.repeat(x.reshape(*x.shape[:-1], 2, 4), 2, axis=-2).reshape(*x.shape[:-1], 16)
        for name, x in weights.items()
        if ".key." in name or ".value." in name
    }
    plain = logits(changed(shared, kv_heads=None), copies)
    np.testing.assert_allclose(logits(shared, weights), plain, atol=1e-5)
    np.testing.assert_equal(prune_weights.merge_key_heads(copies, 4, 2), weights)


def test_shared_layers_equal_layers_that_have_copies():
    shared = ModelSpec(toys.model_config(share_layers=True), toys.VOCABULARY)
    weights = toys.jittered(shared)
    copies = weights | {name.replace(".0.", ".1."): x for name, x in weights.items()}
    plain = logits(changed(shared, share_layers=False), copies)
    np.testing.assert_allclose(logits(shared, weights), plain, atol=1e-5)


@pytest.mark.slow
def test_recovery_mends_a_pruned_model_and_is_compared_with_the_untouched_original(cli, run):
    def bleu(model):
        test = t2t.load_config(run / "config.yaml").data.test
        return json.loads(cli("eval", model, "--test", test, "--json").out)["bleu"]

    before, smaller = toys.contents(run), ("--heads", 1, "--d-ff", 8)
    assert cli("prune", run, *smaller, "--steps", 0, "--output", "cut").status == 0
    result = cli("prune", run, *smaller, "--steps", 150, "--output", "mended")
    assert re.findall(r"  (.+): sacreBLEU ([\d.]+), .* length ratio", result.out) == [
        ("The original", f"{bleu(run / 'model'):.2f}"),
        ("Pruned, before recovery", f"{bleu('cut'):.2f}"),
        ("Pruned and recovered", f"{bleu('mended'):.2f}"),
    ]
    assert cli("quantize", "mended", "--output", "int8").status == 0
    assert bleu("cut") < bleu("int8") and bleu("int8") > 90
    weights = t2t.load("mended").weights()
    assert weights["decoder.0.cross_attention.key.weight"].shape == (32, 16)
    assert weights["encoder.0.feed_forward.outer.weight"].shape == (8, 32)
    assert toys.contents(run) == before


@pytest.mark.slow
def test_a_student_recovers_on_its_teachers_translations(cli, finished_run, config_file, tmp_path):
    """The corpus's own targets are all wrong, and the teacher's are right."""
    toys.write_corpus(tmp_path / "wrong", 300)
    (tmp_path / "wrong.de").write_text("zwei\n" * 300)
    settings = "data.train=wrong", f"train.init={finished_run}", "train.steps=2", "data.valid=null"
    taught = cli("distill", finished_run, config_file, *settings, "--method", "translations")
    command = "prune", "runs/toy-distilled", "--d-ff", 31, "--steps", 40, "--output", "pruned"
    result = cli(*command, "data.test=null")
    assert "de: zwei\n" not in result.err and "so does the recovery" in result.err
    assert t2t.load("pruned").translate(["big dog runs"]) == ["groß Hund läuft"]
    assert re.search(r"The teacher: sacreBLEU .* length ratio", taught.out)
    assert "has made all its" in cli(*command, "data.test=null").err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("runs/toy --output new", "Say what to keep"),
        ("runs/toy --heads 3 --output new", "model.heads=2, so cannot keep 3"),
        ("runs/toy --heads 2 --output new", "that shape already"),
        ("runs/toy --heads 1 --kv-heads 2 --output new", "equal groups"),
        ("runs/toy --heads 1 --output runs/toy", "exists already"),
        ("runs/toy/model --heads 1 --output new", "Give --config"),
    ],
)
def test_a_mistake_names_its_cause(cli, run, arguments, cause):
    result = cli("prune", *arguments.split())
    assert result.status == 2 and cause in result.err

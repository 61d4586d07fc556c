import json
import shutil
import signal
import subprocess
import time

import numpy as np
import pytest

import t2t
from t2t import UserError
from t2t.config.plugin import Plugin
from t2t.config.spec import ModelSpec
from t2t.decoding.fast_paths import can_use_cache
from tests import plugins, toys

ROTARY = toys.ROOT / "examples/rotary.py"
SOURCES = ["big dog", "two red cat runs", "cat", "dog dog big"]
SHORT = {"train.steps": 20, "train.checkpoint_every": 10, "train.log_every": 5, "data.valid": None}


def assert_decoded_scores_are_the_forced_ones(model, tolerance=1e-4):
    candidates = model.candidates(SOURCES, beam=3, alpha=0, raw=True, split=False)
    inputs = [ids for line in model.metadata.task.encode(SOURCES) for ids in line]
    found = model.engine.search(inputs, model.options(3, 0, 3, None))
    for source, hypotheses, texts in zip(inputs, found, candidates, strict=True):
        pairs = [(source, [*each.tokens, model.tokenizer.end_id]) for each in hypotheses]
        forced = [log_probs.sum() for log_probs in model.engine.score_pairs(pairs)]
        np.testing.assert_allclose([each.score for each in hypotheses], forced, atol=tolerance)
        assert texts[0].score == pytest.approx(forced[0], abs=tolerance)


@pytest.fixture(scope="module")
def rotary_run(config_file, tmp_path_factory):
    folder = tmp_path_factory.mktemp("rotary") / "run"
    t2t.train(t2t.load_config(config_file, "plugin.base=50"), folder, plugin=ROTARY)
    return folder


def test_the_rotary_example_is_short_learns_word_order_and_decodes_with_the_cache(rotary_run):
    model = t2t.load(rotary_run / "model", plugin=ROTARY)
    assert len(ROTARY.read_text().splitlines()) <= 40
    assert model.translate(["big dog", "dog big"]) == ["groß Hund", "Hund groß"]
    assert can_use_cache(model.engine.model_specs[0])
    assert model.metadata.plugin.record.settings == {"base": 50.0}
    assert_decoded_scores_are_the_forced_ones(model)


@pytest.mark.slow
def test_a_plugin_that_restates_every_part_gives_the_built_in_losses_and_translations(
    config_file, finished_run, tmp_path
):
    config = t2t.load_config(config_file, SHORT, {"data.valid": config_file.with_name("valid")})
    plugin = plugins.write(tmp_path, plugins.RESTATED)
    t2t.train(config, tmp_path / "plain")
    t2t.train(config, tmp_path / "restated", plugin=plugin)
    for ours, theirs in zip(
        *(toys.metrics(tmp_path / name) for name in ("plain", "restated")), strict=True
    ):
        for key in {"loss", "perplexity", "gradient_norm", "learning_rate", "valid_loss"} & set(
            ours
        ):
            assert theirs[key] == pytest.approx(ours[key], rel=1e-3)
    assert theirs["valid_metric"] == pytest.approx(ours["valid_bleu"], abs=1e-6)

    start = t2t.batches(config, {"train.init": finished_run}, plugin=plugin).initial_model()
    lines = config_file.with_name("test.en").read_text().splitlines()
    assert start.metadata.plugin and start.translate(lines) == t2t.load(finished_run).translate(
        lines
    )


@pytest.mark.slow
def test_logs_and_reports_stay_true_with_another_loss_and_an_optimizer_of_a_fixed_rate(
    config_file, finished_run, tmp_path
):
    body = (
        "s = t2t.plugin_settings(times=3)\n"
        "def loss(x, y, _):\n"
        "    return s.times * optax.softmax_cross_entropy_with_integer_labels(x, y)\n"
        "def optimizer(train, rate):\n"
        "    return optax.MultiSteps(optax.sgd(0.01), 2)"
    )
    plugin = plugins.write(tmp_path, body)
    t2t.train(t2t.load_config(config_file, SHORT), tmp_path / "run", plugin=plugin)
    last = toys.metrics(tmp_path / "run")[-1]
    assert last["loss"] == pytest.approx(3 * np.log(last["perplexity"]), rel=1e-3)
    assert "learning_rate" not in last
    page = t2t.report(finished_run, tmp_path / "run", output=tmp_path / "report.html").read_text()
    assert "plugin.times" in page and "loss, optimizer" in page


@pytest.mark.slow
def test_a_layer_that_the_cache_cannot_serve_is_decoded_without_it(config_file, tmp_path, cli):
    plugin = plugins.write(tmp_path, plugins.CONVOLUTION)
    settings = (
        "train.steps=60",
        "train.optimizer=muon",
        "train.rematerialise=true",
        "data.test=null",
    )
    result = cli("train", config_file, *settings, "--plugin", plugin, "--run", "run")
    assert result.status == 0 and "without the cache" in result.err
    assert "train.batching=buckets" in result.err
    model = t2t.load("run", plugin=plugin)
    assert abs(model.weights()["decoder.0.feed_forward.weights"]).max() > 0.01
    assert_decoded_scores_are_the_forced_ones(model)
    small = t2t.load(t2t.quantize("run", "int8", plugin=plugin), plugin=plugin)
    scores = [each.score(["big dog"], ["groß Hund"])[0].log_probability for each in (model, small)]
    assert scores[1] == pytest.approx(scores[0], abs=0.2)


def test_a_difference_that_shows_only_in_long_outputs_rules_the_cache_out(tmp_path):
    plugin = Plugin.load(plugins.write(tmp_path, plugins.WINDOW))
    assert not can_use_cache(ModelSpec(toys.model_config(), 23, plugin=plugin))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("optimizer", "setting"),
    [
        ("optax.sgd(0.1)", "train.devices=1"),
        # Its state starts above zero, and holds a random key, bf16, a count and factored moments.
        (
            "optax.chain(optax.scale_by_rss(), optax.add_noise(1e-4, 0.5, key=1), "
            "optax.trace(0.9, accumulator_dtype=jnp.bfloat16), "
            "optax.adafactor(rate, min_dim_size_to_factor=8))",
            "train.shard=true",
        ),
    ],
    ids=["no state", "every kind of state"],
)
def test_any_optimizers_state_resumes_bit_for_bit(config_file, tmp_path, optimizer, setting):
    plugin = plugins.write(tmp_path, f"def optimizer(train, rate):\n    return {optimizer}")
    config = t2t.load_config(config_file, SHORT, setting)
    t2t.train(config, tmp_path / "whole", plugin=plugin)
    t2t.train(t2t.load_config(config, "train.steps=10"), tmp_path / "parts", plugin=plugin)
    with pytest.raises(UserError, match="needs its plug-in idea.py"):
        t2t.train(config, tmp_path / "parts")
    t2t.train(config, tmp_path / "parts", plugin=plugin)
    assert toys.weights(tmp_path / "parts") == toys.weights(tmp_path / "whole")
    assert t2t.load(tmp_path / "parts").translate(["dog"])  # Its model needs no plug-in.


def test_a_plugins_optimizer_sees_each_tensor_under_its_name(config_file, finished_run, tmp_path):
    body = """
    def optimizer(train, rate):
        labels = lambda named: {n: n == "decoder.0.feed_forward.inner.bias" for n in named}
        return optax.partition({True: optax.sgd(0.1), False: optax.set_to_zero()}, labels)
    """
    config = t2t.load_config(
        config_file, SHORT, {"train.init": finished_run, "train.average_last": 1}
    )
    t2t.train(config, tmp_path / "run", plugin=plugins.write(tmp_path, body))
    before, after = toys.weights(finished_run), toys.weights(tmp_path / "run")
    assert [name for name in before if before[name] != after[name]] == [
        "decoder.0.feed_forward.inner.bias"
    ]


@pytest.mark.slow
def test_a_plugins_metric_picks_the_best_checkpoint(config_file, tmp_path):
    body = "scores = iter([0, 1, 5, 2])\ndef metric(outputs, references):\n    return next(scores)"
    settings = {"train.steps": 30, "train.valid_every": 10, "train.keep": "best"}
    plugin = plugins.write(tmp_path, body)
    assert t2t.train(
        t2t.load_config(config_file, settings), tmp_path / "run", plugin=plugin
    ).steps == [20]


@pytest.mark.slow
def test_a_forks_metric_does_not_compete_with_its_parents_bleu(config_file, tmp_path):
    config = t2t.load_config(config_file, "train.steps=50", "train.keep=best")
    t2t.train(config, tmp_path / "parent")
    plugin = plugins.write(tmp_path, "def metric(outputs, references):\n    return -1")
    longer = t2t.load_config(config, "train.steps=60")
    assert t2t.train(longer, tmp_path / "fork", fork=tmp_path / "parent", plugin=plugin).steps == [
        60
    ]


def test_an_attention_that_needs_its_values_width_still_aligns(config_file, finished_run, tmp_path):
    body = """
    def attention(queries, keys, values, mask, **options):
        return (1 + 0 * queries) * scaled_dot_product_attention(queries, keys, values, mask)
    """
    batches = t2t.batches(
        config_file, {"train.init": finished_run}, plugin=plugins.write(tmp_path, body)
    )
    models, pair = [batches.initial_model(), t2t.load(finished_run)], (["big dog"], ["groß Hund"])
    gated, plain = (model.score(*pair, align=True)[0].alignment for model in models)
    assert gated == plain


@pytest.mark.parametrize("folder", ["", "model"])
def test_a_stored_plugin_never_runs_unless_it_is_named(rotary_run, tmp_path, cli, folder):
    model = shutil.copytree(rotary_run, tmp_path / "theirs") / folder
    assert (model / "plugin.py").read_bytes() == ROTARY.read_bytes()
    (model / "plugin.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    for command in (
        ["translate"],
        ["eval"],
        ["quantize", "--output", "int8"],
        ["serve", "--port", 0],
    ):
        result = cli(command[0], model, *command[1:])
        assert result.status == 2 and "needs its plug-in rotary.py" in result.err
    changed = cli("translate", model, "--plugin", model / "plugin.py")
    assert changed.status == 2 and "has changed since" in changed.err
    assert not (tmp_path / "ran").exists()
    assert cli("translate", model, "--plugin", ROTARY, stdin=b"big dog").out == "groß Hund\n"


@pytest.mark.slow
def test_a_plugin_reaches_only_the_models_that_were_trained_with_it(rotary_run, finished_run, cli):
    both = t2t.load(finished_run, rotary_run, plugin=ROTARY)
    assert [spec.plugin is not None for spec in both.engine.model_specs] == [False, True]
    assert_decoded_scores_are_the_forced_ones(both)
    assert "was not trained with" in cli("translate", finished_run, "--plugin", ROTARY).err
    result = cli("export", rotary_run, "--format", "transformers", "--output", "out")
    assert result.status == 2 and "plug-in rotary.py" in result.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["plugin.base=60", "--run", "{rotary}"], "plugin.base was 50.0 and is now 60.0"),
        (["--run", "{plain}"], "began without a plug-in"),
        (["train.steps=400", "--fork", "{plain}"], "A fork keeps its parent's model"),
    ],
)
def test_a_run_cannot_go_on_with_another_plugin(
    rotary_run, run, config_file, cli, arguments, message
):
    arguments = [each.format(rotary=rotary_run, plain=run) for each in arguments]
    result = cli("train", config_file, "name=other", *arguments, "--plugin", ROTARY)
    assert result.status == 2 and message in result.err


@pytest.mark.slow
def test_the_rotary_example_resumes_after_a_kill(config_file, tmp_path):
    def command(name):
        return [*toys.T2T, "train", config_file, "--plugin", ROTARY, "--run", tmp_path / name]

    with subprocess.Popen(command("killed")) as process:
        while process.poll() is None and not any(
            tmp_path.glob("killed/checkpoints/*/manifest.json")
        ):
            time.sleep(0.01)
        process.kill()
    assert process.returncode == -signal.SIGKILL and not (tmp_path / "killed/model").exists()
    for name in "killed", "whole":
        subprocess.run(command(name), check=True)
    starts = json.loads((tmp_path / "killed/run.json").read_text())["starts"]
    assert starts[1]["step"] > 0 and toys.weights(tmp_path / "killed") == toys.weights(
        tmp_path / "whole"
    )

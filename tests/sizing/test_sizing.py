import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import t2t
from t2t.backends import devices
from t2t.config import AdaptConfig, Config, ModelConfig
from t2t.config.spec import ModelSpec, OutputLayer
from t2t.data.batches import Layout
from t2t.model.weights import parameter_shapes
from t2t.parameters import TABLES, is_trained
from t2t.sizing import costs
from t2t.sizing.estimate import Scenario
from t2t.sizing.explanation import explain
from t2t.sizing.known_devices import device_named
from t2t.sizing.parameters import (
    count_parameters,
    count_tables,
    count_trainable,
    parts_of,
    widest_adapters,
)
from t2t.tasks.registry import spec_of
from t2t.training.trainer import TrainSetup, bytes_needed


@st.composite
def configs(draw):
    def one_of(*values):
        return draw(st.sampled_from(values))

    heads, task = one_of(1, 2, 6), one_of("translation", "classification")
    model = {
        "encoder_layers": one_of(1, 2, 3),
        "decoder_layers": one_of(1, 2),
        "d_model": one_of(12, 18, 30),
        "d_ff": one_of(7, 12, 44),
        "heads": heads,
        "kv_heads": one_of(None, *(n for n in (1, 2, 3) if heads % n == 0)),
        "d_k": one_of(None, 5),
        "d_v": one_of(None, 3, 5),
        "norm": one_of("post", "pre"),
        "norm_kind": one_of("layer", "rms"),
        "positions": one_of("sinusoidal", "learned", "relative", "rotary"),
        "embeddings": one_of("shared", "target", "inputs", "separate"),
    }
    model |= {"d_k": 4} if model["positions"] == "rotary" else {}  # It must be even.
    flags = "share_layers", "gated", "bias", "output_bias"
    model |= {flag: draw(st.booleans()) for flag in flags}
    method = one_of("full", "adapters", "lora", *["head"] * (task == "classification"))
    kind = one_of(None, None, "audio", "image", "video")
    if kind or one_of(False, False, True):
        task = task.replace("translation", "captioning" if kind else "parsing")
    is_text = not kind and task != "parsing"
    model |= {} if is_text else {"positions": "sinusoidal"}
    return Config(
        task=task,
        media={"kind": kind},
        data={"source_lang": "a", "target_lang": "b", "train": "x", "vocab_size": one_of(300, 401)},
        model=model,
        adapt={"method": method, "width": one_of(1, 4, 9)},
        train={"freeze_embeddings": is_text and draw(st.booleans())},
    )


@settings(max_examples=80)
@given(configs(), st.integers(2, 5))
def test_the_closed_forms_equal_the_real_parameter_tree(config, classes):
    model_spec = spec_of(config)
    if config.task == "classification":
        model_spec = replace(model_spec, output_layer=OutputLayer(tuple("abcde"[:classes])))
    shapes = parameter_shapes(model_spec)
    sizes = {name: tensor.size for name, tensor in shapes.items()}
    assert count_parameters(model_spec) == sum(sizes.values())
    assert count_trainable(model_spec) == sum(
        size for name, size in sizes.items() if is_trained(name, config)
    )
    assert count_tables(model_spec) == len(TABLES & shapes.keys())
    for part in "self_attention", "cross_attention", "feed_forward":
        own = (
            name
            for name in sizes
            if part in name and not {"norm", "adapter", "lora"} & set(name.split("."))
        )
        assert parts_of(model_spec)[part].size == sum(map(sizes.get, own))
    together = explain(Scenario("", config, model_spec, device_named("h100"), 1, 30), 2).split(
        "Together: "
    )[1]
    assert together.splitlines()[0].endswith(f" = {sum(sizes.values()):,}")


@given(st.integers(1, 30))
def test_the_widest_adapters_are_the_last_that_win(tasks):
    def model_spec(**adapt):
        return ModelSpec(
            ModelConfig(),
            37_000,
            output_layer=OutputLayer(tuple("abc")),
            adapt=AdaptConfig(**adapt),
        )

    def wins(width):
        own, whole = (
            count_trainable(model_spec(method="adapters", width=width)),
            count_parameters(model_spec()),
        )
        return own < whole if tasks == 1 else whole + tasks * own < tasks * whole

    widest = widest_adapters(model_spec(), tasks)
    assert wins(widest) and not wins(widest + 1)


@pytest.mark.parametrize("change", ["model.norm=post", "adapt.method=adapters"])
def test_flops_and_memory_are_near_xlas_own_counts(change):
    layers = "model.encoder_layers=2", "model.decoder_layers=2"
    config = t2t.load_config("base", *layers, "data.vocab_size=8000", change)
    compiled = (
        TrainSetup(config, ModelSpec.of(config, 8000), devices.make_mesh(1))
        .trace(Layout(1, 64, 32, 32))
        .lower()
        .compile()
    )
    model_spec, lengths = spec_of(config), np.array([32])
    counted = 2048 * costs.flops_per_token(model_spec, lengths, lengths)
    assert counted == pytest.approx(compiled.cost_analysis()["flops"], rel=0.05)
    estimate = sum(
        costs.training_memory(model_spec, config, devices=1, itemsize=4, tokens=2048, width=32)
    )
    assert estimate == pytest.approx(bytes_needed(compiled), rel=0.2)


@pytest.mark.parametrize(
    ("preset", "count", "cost", "hours"),
    [("base", 63_082_496, "3.3e+18", 12), ("big", 214_245_376, "2.3e+19", 84)],
)
def test_the_papers_figures_come_out(cli, preset, count, cost, hours):
    found = json.loads(cli("size", preset, "--device", "p100", "--devices", 8, "--json").out)
    assert found["parameters"] == found["trainable"] == sum(found["parts"].values()) == count
    assert f"{found['paper_cost']['published']:.1e}" == cost
    assert found["training_seconds"] == pytest.approx(3600 * hours, rel=0.25)
    changed = json.loads(cli("size", preset, "model.heads=4", "--json").out)
    assert changed["paper_cost"]["published"] is None


def test_the_answer_comes_first_and_its_derivation_only_on_request(cli):
    short, long = (cli("size", "base", *more).out for more in ([], ["--explain"]))
    assert long.startswith(short.rstrip()) and "FLOPs" in long and "FLOPs" not in short
    assert "device-hours" in short.splitlines()[1] and "8 x h100" in short and "1 x l4" in short


def test_a_run_s_cost_includes_its_start_up_and_slow_links():
    def cost(*overrides, **where):
        facts = t2t.size("base", *overrides, devices=8, **where)
        return facts["costs"][0], facts["training_seconds"]

    (german, steps), (own, _) = cost(device="h100"), cost("data.train=mine", device="h100")
    assert german["seconds"] > steps + german["startup_seconds"] > steps + own["startup_seconds"]
    assert german["device_hours"] == pytest.approx(8 * german["seconds"] / 3600)
    gradients = 100_000 * 2 * 7 / 8 * 4 * 63_082_496  # The bytes that each card sends.
    assert cost(device="l40s")[1] == pytest.approx(gradients / 20e9)
    assert not cost("model.d_model=8192", device="l4")[0]["fits"] and german["fits"]


def test_the_explanation_has_the_textbook_formulas(cli):
    text = cli("size", "base", "--explain", "adapt.method=adapters").out
    assert "4D² + 4D = 4 × 512² + 4 × 512 = 1,050,624" in text
    assert "2DF + D + F = 2 × 512 × 2,048 + 512 + 2,048 = 2,099,712" in text
    assert "(5L)(2DM + D + M) = 30 × 16,912 = 507,360" in text
    assert "from n = 3,072" in text  # 2D + F.


def test_size_imports_no_jax(finished_run):
    names = ["base", str(finished_run), str(finished_run / "model")]
    code = f"""import sys, t2t.cli
t2t.cli.app(["size", "--table", *{names}], standalone_mode=False)
assert "jax" not in sys.modules"""
    rows = subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()[1:4]
    count = sum(tensor.size for tensor in t2t.load(finished_run).weights().values())
    assert [row.split()[1] for row in rows] == ["63,082,496", *[f"{count:,}"] * 2]


@pytest.mark.parametrize(
    ("flag", "limit", "spent"),
    [
        ("--hours", 2, lambda found: found["costs"][0]["seconds"] / 3600),
        ("--latency", 10, lambda found: found["latency_seconds"]["bf16"] * 1000),
        ("--memory", 1.5, lambda found: found["training_bytes"]["bf16"]["total"] / 1e9),
    ],
)
def test_a_suggested_shape_fits_and_more_budget_buys_more(cli, flag, limit, spent):
    def fit(limit):
        return json.loads(cli("size", "--fit", flag, limit, "--pairs", 2 * 10**7, "--json").out)

    found = fit(limit)
    assert spent(found) <= limit and fit(5 * limit)["parameters"] > found["parameters"]
    keys = [f"{key}={value}" for key, value in found["suggested"]["settings"].items()]
    assert json.loads(cli("size", "base", *keys, "--json").out)["parameters"] == found["parameters"]


def test_a_small_corpus_limits_the_shape(cli):
    text = cli("size", "--fit", "--pairs", 29_000, "--hours", 1000).out
    assert "model.d_model=128" in text and "29,000 pairs can feed" in text


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--fit --latency 0.01", "Nothing fits. The smallest shape"),
        ("--fit --memory 0", "not above 0"),
        ("base --hours 3", "--fit goes with"),
        ("base --device h10", "Did you mean h100?"),
        ("bsae", "Did you mean base?"),
        ("runs/none", "does not exist"),
        ("base big", "--table"),
        ("base model.kv_heads=3", "not divisible"),
    ],
)
def test_a_mistake_names_its_cause(cli, arguments, cause):
    result = cli("size", *arguments.split())
    assert result.status == 2 and cause in result.err


def test_measuring_sets_the_real_thing_beside_the_estimate(cli, config_file, monkeypatch):
    monkeypatch.setattr("t2t.tools.benchmark._TRAINING_SECONDS", 0)
    text = cli("size", config_file, "--measure", "--length", 8).out
    rows = {
        line[:24].strip(): line[24:].split()
        for line in text.split("Time of the steps on 2 x cpu")[1].splitlines()
    }
    assert len(rows["one sentence in fp32"]) == 4 and "measured" in text

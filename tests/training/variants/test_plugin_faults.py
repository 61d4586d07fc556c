import re

import pytest

import t2t
from t2t import UserError
from tests import plugins

EQUATION_1 = "scaled_dot_product_attention(queries, keys, values, {}, **options)"
ATTENTION = "def attention(queries, keys, values, mask, **options):\n    return "
NORM = "class norm(LayerNorm):\n    def __call__(self, x):\n        return "
FAULTS = {
    "syntax": ("def loss(:", "def loss", "SyntaxError"),
    "import": ("import no_such_library", "no_such", "ModuleNotFoundError"),
    "not a function": ("optimizer = optax.sgd(1)", "optimizer =", "must be a function"),
    "raises": (ATTENTION + "undefined", "undefined", "NameError"),
    "signature": (
        "def attention(q, k, v):\n    return q",
        "def attention",
        r"is called as attention\(queries, keys",
    ),
    "attention's shape": (
        ATTENTION + "values[:, :1]",
        "def attention",
        r"shape \[\d, 2, \d+, 16\]",
    ),
    "returns nothing": (ATTENTION + "None", "def attention", "returns NoneType"),
    "ignores the mask": (
        ATTENTION + EQUATION_1.format("mask | True"),
        "def attention",
        "later ones",
    ),
    "sees one ahead": (
        "def positions(p, d):\n    return sinusoids(p, d)\n"
        "class feed_forward(FeedForward):\n    def __call__(self, x, rngs=None):\n"
        "        return super().__call__(x + 0.01 * jnp.roll(x, -1, axis=1), rngs)",
        "def __call__",
        "feed_forward lets a target token see later ones",
    ),
    "counts padding": (
        ATTENTION + "jnp.log(keys.shape[2]) * " + EQUATION_1.format("mask"),
        "def attention",
        "depend on its padding",
    ),
    "first row's positions": (
        "def positions(p, d):\n    return sinusoids(jnp.broadcast_to(p[:1], p.shape), d)",
        "def positions",
        "on other rows",
    ),
    "NaN": (NORM + "jnp.sqrt(x)", "def __call__", "NaN"),
    "norm's shape": (NORM + "x.mean(-1, keepdims=True)", "def __call__", "must return an array"),
    "positions' shape": ("def positions(p, d):\n    return jnp.zeros(d)", "def positions", "shape"),
    "state": (
        "def norm(config):\n    return nnx.BatchNorm(config.d_model, rngs=nnx.Rngs(0))",
        "def norm",
        "no arrays but nnx.Param",
    ),
    "mean loss": ("def loss(x, y, s):\n    return x.mean()", "def loss", r"shape \[7\]"),
    "summed loss": ("def loss(x, y, s):\n    return x.sum(), x.sum()", "def loss", r"shape \[7\]"),
    "optimizer": (
        "def optimizer(train, rate):\n    return optax.adam",
        "def optimizer",
        "Gradient",
    ),
    "rate": ("def schedule(train, d):\n    return lambda n: n**-0.5", "def schedule", "rate inf"),
    "metric": ("def metric(a, b):\n    return [1.0]", "def metric", "one number"),
    "empty output": ("def metric(a, b):\n    return sum(1 / len(x) for x in a)", "len(x)", "Zero"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_plugin_is_refused_with_its_line_before_any_data_is_read(
    config_file, tmp_path, fault
):
    body, at_fault, message = FAULTS[fault]
    path = plugins.write(tmp_path, body)
    place = re.escape(f"{path}, line {plugins.line_of(path, at_fault)}: ")
    with pytest.raises(UserError, match=f"(?s){place}.*{message}"):
        t2t.train(t2t.load_config(config_file, "data.train=gone"), tmp_path / "run", plugin=path)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("body", "setting", "message"),
    [
        ("def atention(): ...", "train.seed=0", "replaces nothing"),
        (
            "s = t2t.plugin_settings(a=1)\nmetric = len",
            "plugin.b=1",
            "plugin.b is not a setting.*has a",
        ),
        (
            "s = t2t.plugin_settings(a=1)\nmetric = len",
            "plugin.a=0.5",
            "plugin.a is '0.5'.*integer",
        ),
        ("positions = sinusoids", "model.positions=learned", "model.positions=sinusoidal"),
        ("from jax.numpy.linalg import norm", "train.seed=0", "import it under another name"),
        (ATTENTION + "queries", "model.attention_dropout=0.1", "ignores dropout_rate"),
        (ATTENTION + "queries", "model.positions=relative", "ignores bias"),
        (None, "plugin.a=1", "no plug-in is named"),
        (None, "plugin=idea.py", "never loads code"),
    ],
)
def test_settings_that_do_not_suit_the_plugin_are_refused(
    config_file, tmp_path, body, setting, message
):
    path = body and plugins.write(tmp_path, body)
    with pytest.raises(UserError, match=message):
        t2t.train(t2t.load_config(config_file, setting), tmp_path / "run", plugin=path)

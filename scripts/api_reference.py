"""Write docs/api.md from the signatures and docstrings of the public Python names."""

import dataclasses
import inspect
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from flax import nnx

import t2t
from t2t.evaluation.evaluating import Results
from t2t.inference.dispatch import Candidate, PairScore
from t2t.inference.predictor import Predictor
from t2t.metrics import Scores
from t2t.model import Side, Transformer
from t2t.tools.sweep import SweepTable
from t2t.training.training_data import Batches

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
INTRODUCTION = """# Python API

These names are public, and programs that use them keep working.
Anything else in the package may change.
[The guide](python.md) has examples.
"""
_FUNCTIONS = {
    "Functions": [
        "load",
        "train",
        "load_config",
        "evaluate",
        "score",
        "compare",
        "sweep",
        "report",
    ],
    "Making one model from another": ["average", "quantize", "merge", "export", "prune", "distill"],
    "Before and beside training": ["size", "prepare", "batches", "plugin_settings"],
}
_MODEL_METHODS = (
    "translate",
    "stream",
    "translate_file",
    "candidates",
    "sample",
    "score",
    "predict",
    "probabilities",
    "translate_batches",
    "predict_batches",
    "score_batches",
    "with_languages",
    "directions",
    "tokenizer",
    "batch",
    "module",
    "with_module",
    "save",
)
_FOR_PLUGINS = (
    "scaled_dot_product_attention",
    "sinusoids",
    "Linear",
    "LayerNorm",
    "FeedForward",
    "MultiHeadAttention",
    "EncoderLayer",
    "DecoderLayer",
)


def _function(name: str, function: Callable[..., Any] | property) -> str:
    """The section for a function, a class or a property: its signature and its docstring."""
    if isinstance(function, property):
        return f"### `{name}`\n\n{_markdown(function)}\n"
    # Flax's metaclass hides the signature of a module's constructor.
    is_module = isinstance(function, type) and issubclass(function, nnx.Module)
    called = function.__init__ if is_module else function
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(called).parameters.values()
        if parameter.name not in ("self", "cls")
    ]
    signature = str(inspect.Signature(parameters))
    signature = re.sub(r"<(?:class '|function )([\w.]+)[^>]*>", r"\1", signature)
    return f"### `{name}`\n\n```\n{name}{signature}\n```\n\n{_markdown(function)}\n"


def _record(record: type) -> str:
    """The section for a dataclass: its docstring and the names of its fields."""
    fields = ", ".join(f"`{field.name}`" for field in dataclasses.fields(record))
    return f"### `{record.__name__}`\n\n{_markdown(record)}\n\nIts fields are {fields}.\n"


def _markdown(documented: object) -> str:
    """A docstring, with its arguments as a list and its example as a block of code."""
    text = inspect.getdoc(documented) or ""
    text = re.sub(r"\n {8}", " ", text)
    text = re.sub(r"(?m)^ {4}(\*{0,2}\w+): ", r"- `\1`: ", text).replace("Args:\n", "")
    text = re.sub(r"Returns:\n {4}", "**Returns:** ", text)
    return re.sub(r"Example:\n {4}>>> (.*)", r"```python\n\1\n```", text)


def reference() -> str:
    sections = [
        text
        for title, names in _FUNCTIONS.items()
        for text in (f"## {title}\n", *(_function(f"t2t.{n}", getattr(t2t, n)) for n in names))
    ]
    return "\n".join(
        [
            INTRODUCTION,
            *sections,
            f"### `t2t.UserError`\n\n{_markdown(t2t.UserError)}\n",
            f"## A loaded model\n\n{_markdown(Predictor)}\n",
            *(_function(f"model.{name}", getattr(Predictor, name)) for name in _MODEL_METHODS),
            "## Results\n",
            *map(_record, (Candidate, PairScore, Scores)),
            *(f"### `{x.__name__}`\n\n{_markdown(x)}\n" for x in (Results, SweepTable, Batches)),
            _function("batches.initial_model", Batches.initial_model),
            "## The Flax module\n",
            _function("t2t.model.Transformer", Transformer),
            _function("transformer", Transformer.__call__),
            _function("transformer.encode", Transformer.encode),
            _function("transformer.decode", Transformer.decode),
            _function("t2t.model.Side", Side),
            _function("t2t.model.Side.of", Side.of),
            _function("t2t.model.Batch", t2t.model.Batch),
            f"### `t2t.model.ModelConfig`\n\n{_markdown(t2t.model.ModelConfig)}\n",
            "## The built-in parts, for [plug-ins](plugins.md)\n",
            *(_function(f"t2t.model.{name}", getattr(t2t.model, name)) for name in _FOR_PLUGINS),
        ]
    )


if __name__ == "__main__":
    PAGE.write_text(reference())

"""The Transformer of *Attention Is All You Need*. Importing this package does not import JAX."""

from __future__ import annotations  # The set-up script imports this package on Python 3.8.

import importlib
from pathlib import Path
from typing import TYPE_CHECKING, Any

from t2t.errors import UserError
from t2t.runtime import log

if TYPE_CHECKING:  # `__getattr__` runs each of these imports when its name is first used.
    from t2t import model
    from t2t.api.convert import average, export, merge, quantize
    from t2t.api.evaluate import evaluate, report
    from t2t.api.train import batches, distill, prepare, train
    from t2t.config.loading import load_config
    from t2t.config.plugin import plugin_settings
    from t2t.inference.loading import load
    from t2t.metrics import compare, score
    from t2t.tools.prune import prune
    from t2t.tools.size import size
    from t2t.tools.sweep import sweep

__version__ = "0.1.0"
__all__ = [
    "UserError",
    "average",
    "batches",
    "compare",
    "distill",
    "evaluate",
    "export",
    "load",
    "load_config",
    "merge",
    "model",
    "plugin_settings",
    "prepare",
    "prune",
    "quantize",
    "report",
    "score",
    "size",
    "sweep",
    "train",
]

log.set_up()


def __getattr__(name: str) -> Any:
    """Import a public name from the module that this file's import statements give for it.

    The package lazy_loader does the same, but `scripts/setup_venv.py` imports this file before any
    package is installed.
    """
    if name not in __all__:
        raise AttributeError(f"module 't2t' has no attribute {name!r}")
    if name == "model":
        return importlib.import_module("t2t.model")
    import ast

    (home,) = (
        str(node.module)
        for node in ast.walk(ast.parse(Path(__file__).read_bytes()))
        if isinstance(node, ast.ImportFrom) and name in (alias.name for alias in node.names)
    )
    return globals().setdefault(name, getattr(importlib.import_module(home), name))


def __dir__() -> list[str]:
    return [*__all__, "__version__"]

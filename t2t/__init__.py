"""The Transformer of *Attention Is All You Need*. Importing this does not import JAX."""

import importlib
from typing import TYPE_CHECKING, Any

from t2t.errors import UserError
from t2t.runtime import log

if TYPE_CHECKING:
    from t2t import model
    from t2t.config.loading import load_config
    from t2t.config.plugin import plugin_settings
    from t2t.inference.loading import load
    from t2t.metrics import score
    from t2t.tools.batches import batches
    from t2t.tools.convert import average, export, merge, quantize
    from t2t.tools.evaluate import evaluate
    from t2t.tools.prepare import prepare
    from t2t.tools.prune import prune
    from t2t.tools.reports.report import report
    from t2t.tools.size import size
    from t2t.tools.sweeps.sweep import sweep
    from t2t.tools.train import distill, train

__version__ = "0.1.0"
__all__ = [
    "UserError",
    "average",
    "batches",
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

_HOMES = {
    "load": "inference.loading",
    "train": "tools.train",
    "load_config": "config.loading",
    "evaluate": "tools.evaluate",
    "score": "metrics",
    "batches": "tools.batches",
    "plugin_settings": "config.plugin",
    "sweep": "tools.sweeps.sweep",
    "report": "tools.reports.report",
    "prepare": "tools.prepare",
    "average": "tools.convert",
    "quantize": "tools.convert",
    "merge": "tools.convert",
    "export": "tools.convert",
    "prune": "tools.prune",
    "distill": "tools.train",
    "size": "tools.size",
}

log.set_up()


def __getattr__(name: str) -> Any:
    if name == "model":
        return importlib.import_module("t2t.model")
    if name in _HOMES:
        return getattr(importlib.import_module(f"t2t.{_HOMES[name]}"), name)
    raise AttributeError(f"module 't2t' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]

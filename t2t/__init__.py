"""The Transformer of *Attention Is All You Need*. Importing this does not import JAX."""

import importlib
from typing import TYPE_CHECKING, Any

from t2t.errors import UserError
from t2t.system import log

if TYPE_CHECKING:
    from t2t import model
    from t2t.config.loading import load_config
    from t2t.inference.loading import load
    from t2t.metrics import score
    from t2t.training.train import train

__version__ = "0.1.0"
__all__ = ["UserError", "load", "load_config", "model", "score", "train"]

_HOMES = {
    "load": "inference.loading",
    "train": "training.train",
    "load_config": "config.loading",
    "score": "metrics",
}

log.set_up()


def __getattr__(name: str) -> Any:
    if name == "model":
        return importlib.import_module("t2t.model")
    if name in _HOMES:
        return getattr(importlib.import_module(f"t2t.{_HOMES[name]}"), name)
    raise AttributeError(f"module 't2t' has no attribute {name!r}")

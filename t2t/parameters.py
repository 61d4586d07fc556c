"""Weights as a flat dictionary under their stored names, and what a name says about its tensor.

This module imports no JAX, so that commands which only read or count weights start quickly.
"""

import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from t2t.config import Config
from t2t.errors import UserError

Parameters = dict[str, Any]
# The names of the embedding tables, which have a row for each token.
TABLES = {"embeddings.source", "embeddings.target", "embeddings.output"}
SCALES = ".scales"  # An int8 matrix's scales are stored under its name with this suffix.
MOMENTS = "mu", "nu"  # Optax's names for Adam's two moments, which are shaped like the parameters.


def is_trained(name: str, config: Config) -> bool:
    """Whether training updates the tensor called `name`. False means that the tensor is frozen."""
    words, method = set(name.split(".")), config.adapt.method
    if config.adapt.freezes:
        return bool(words & ({"head"} if method == "head" else {"head", "norm", "adapter", "lora"}))
    has_source_table = config.model.embeddings in ("target", "separate")
    source_table = "embeddings.source" if has_source_table else "embeddings.target"
    return not (config.train.freeze_embeddings and name == source_table)


def digest(parameters: Parameters) -> str:
    """Hash the weights. Saved adapters identify their base model by this hash: never change it."""
    whole = hashlib.sha256()
    for name in sorted(parameters):
        whole.update(name.encode())
        whole.update(np.ascontiguousarray(parameters[name]).view(np.uint8).data)
    return whole.hexdigest()


def check_shapes(parameters: Mapping[str, Any], like: Mapping[str, Any], where: object) -> None:
    """Raise a `UserError` naming `where` unless `parameters` has the names and shapes of `like`."""
    wanted = {name: tuple(tensor.shape) for name, tensor in like.items()}
    actual = {name: tuple(tensor.shape) for name, tensor in parameters.items()}
    for name in sorted(wanted | actual):
        if wanted.get(name) != actual.get(name):
            raise UserError(
                f"{where} does not fit the model's config. For the tensor {name}, it holds "
                f"{actual.get(name, 'nothing')} and the config needs {wanted.get(name, 'nothing')}."
            )

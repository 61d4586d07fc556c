"""Weights as a flat dictionary under their stored names, and what the names tell."""

import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from t2t.config import Config
from t2t.errors import UserError

Parameters = dict[str, Any]
TABLES = {"embeddings.source", "embeddings.target", "embeddings.output"}  # A row for each token.
SCALES = ".scales"  # After a matrix's name, the scales that make its int8 numbers real.
MOMENTS = "mu", "nu"  # What Optax calls the parts of Adam's state that are like the parameters.


def is_trained(name: str, config: Config) -> bool:
    words, method = set(name.split(".")), config.adapt.method
    if config.adapt.freezes:
        return bool(words & ({"head"} if method == "head" else {"head", "norm", "adapter", "lora"}))
    is_apart = config.model.embeddings in ("target", "separate")
    source_table = "embeddings.source" if is_apart else "embeddings.target"
    return not (config.train.freeze_embeddings and name == source_table)


def digest(parameters: Parameters) -> str:
    """A hash of the weights. Adapters store that of their base, so it must never change."""
    whole = hashlib.sha256()
    for name in sorted(parameters):
        whole.update(name.encode())
        whole.update(np.ascontiguousarray(parameters[name]).view(np.uint8).data)
    return whole.hexdigest()


def check_shapes(parameters: Mapping[str, Any], like: Mapping[str, Any], where: object) -> None:
    """Refuse weights with a tensor too few, too many, or of another shape."""
    wanted = {name: tuple(tensor.shape) for name, tensor in like.items()}
    actual = {name: tuple(tensor.shape) for name, tensor in parameters.items()}
    for name in sorted(wanted | actual):
        if wanted.get(name) != actual.get(name):
            raise UserError(
                f"{where} does not fit the model's config. For the tensor {name}, it holds "
                f"{actual.get(name, 'nothing')} and the config needs {wanted.get(name, 'nothing')}."
            )

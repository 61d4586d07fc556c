"""What the families of transformers' models share: mapping tensors, and checking settings."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from t2t.config import ModelConfig
from t2t.data.tokenizers.protocol import Tokenizer
from t2t.errors import UserError
from t2t.interop.tensors import Tensors
from t2t.parameters import Parameters, check_shapes

ACTIVATIONS = {"relu": "relu", "gelu": "gelu", "gelu_tanh": "gelu_new", "swish": "silu"}
_SYNONYMS = {"swish": "swish", "gelu_pytorch_tanh": "gelu_tanh"}


class TensorMapping(NamedTuple):
    """A tensor's name in transformers, and the functions that convert it in each direction."""

    name: str
    to_hf: Callable[[np.ndarray], np.ndarray]
    from_hf: Callable[[np.ndarray], np.ndarray]


def unchanged(name: str) -> TensorMapping:
    return TensorMapping(name, np.asarray, np.asarray)


def are_equal(one: Any, other: Any) -> bool:
    """Whether two tables are equal, without the memory that comparing them whole would take."""
    if one is other or one is None or other is None:
        return one is other
    return one.shape == other.shape and all(map(np.array_equal, one, other))


def activation(name: str) -> str:
    ours = {theirs: our_name for our_name, theirs in ACTIVATIONS.items()} | _SYNONYMS
    if name not in ours:
        raise UserError(f"The activation {name} is not among those of t2t: {', '.join(ours)}.")
    return ours[name]


def tying(source: Any, target: Any, output: Any) -> str:
    """The value of `model.embeddings`, judged by which of the three tables are equal."""
    inputs, outputs = are_equal(source, target), are_equal(target, output)
    if inputs:
        return "shared" if outputs else "inputs"
    return "target" if outputs else "separate"


def from_hf(
    tensors: Tensors, places: Mapping[str, TensorMapping], shapes: Mapping[str, Any], where: object
) -> Parameters:
    """Convert transformers' tensors to t2t's. `tensors` must hold exactly those in `places`.

    It is emptied, so that a tensor which has to be copied is not held twice.
    """
    if (
        sum(like.size for like in shapes.values())
        > 2 * sum(x.size for x in tensors.values()) + 10**7
    ):
        raise UserError(f"{where} has far fewer weights than its config needs.")
    like = {
        p.name: np.broadcast_to(0, p.to_hf(np.zeros(shapes[name].shape, bool)).shape)
        for name, p in places.items()
    }
    check_shapes(tensors, like, where)
    return {name: place.from_hf(tensors.pop(place.name)) for name, place in places.items()}


def to_hf(parameters: Parameters, places: Mapping[str, TensorMapping]) -> Tensors:
    return {
        place.name: np.asarray(place.to_hf(parameters[name]), np.float32)
        for name, place in places.items()
    }


def unsupported_settings(model: ModelConfig, **allowed: tuple[object, ...]) -> list[str]:
    """A sentence for each field of `model` whose value is not among those allowed."""
    values = model.model_dump() | dict(zip(("d_k", "d_v"), model.head_widths, strict=True))
    allowed = {"attention": ("full",)} | allowed
    return [
        f"model.{field} is {values[field]}, and must be {' or '.join(map(str, choices))}"
        for field, choices in allowed.items()
        if values[field] not in choices
    ]


def distinct_pieces(tokenizer: Tokenizer) -> list[str]:
    """Each token's spelling, with a unique one invented for each spare row.

    Other tools look tokens up by their spelling.
    """
    return [piece or f"<spare_{token}>" for token, piece in enumerate(tokenizer.pieces)]


def required(folder: Path, name: str) -> Path:
    if not (folder / name).is_file():
        raise UserError(f"{folder} lacks {name}. Save the model's tokenizer to the same folder.")
    return folder / name

"""Weights laid out for decoding, and the fast layers that replace the plain ones to use them."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from types import EllipsisType
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int

from t2t.backends.decoding import LINEAR, NORM, OUTPUT_LAYER, Kernels
from t2t.config.plugin import LAYERS
from t2t.config.spec import ModelSpec
from t2t.model import Transformer
from t2t.model.embeddings import NEVER, Embeddings
from t2t.model.linear import Linear
from t2t.model.residual import LayerNorm
from t2t.model.variants.rms_norm import RMSNorm
from t2t.model.weights import build_model, stored_name
from t2t.parameters import SCALES, TABLES, Parameters

_needed: ContextVar[Array | None] = ContextVar("needed", default=None)


@contextmanager
def only_where(needed: Bool[Array, "batch length"] | None) -> Iterator[None]:
    """Tell the fast layers which positions count. They may skip padding and finished hypotheses."""
    earlier = _needed.set(needed)
    try:
        yield
    finally:
        _needed.reset(earlier)


def transposed(parameters: Parameters) -> Parameters:
    """Transpose each linear layer's matrix to (outputs, inputs). This is its own inverse."""
    return {name: x.T if name.endswith(".weight") else x for name, x in parameters.items()}


def laid_out(parameters: Parameters, dtype: DTypeLike) -> Parameters:
    """The weights as decoding holds them: transposed, with the matrices already in `dtype`."""

    def cast(name: str, tensor: np.ndarray | Array) -> np.ndarray | Array:
        is_matrix = name.endswith(".weight") or name in TABLES
        is_wider = tensor.dtype.itemsize > jnp.dtype(dtype).itemsize
        return tensor.astype(dtype) if is_matrix and is_wider else tensor

    return {name: cast(name, tensor) for name, tensor in transposed(parameters).items()}


def build(model_spec: ModelSpec, weights: Parameters, kernels: Kernels) -> Transformer:
    """The model for `laid_out` weights, which may be int8, with fast layers in place of plain ones.

    A layer among `kernels.plain_parts` stays, and gets its weights back in their usual form.
    """

    def matrix(name: str) -> Matrix:
        return Matrix(weights[name], weights.get(name + SCALES), model_spec.dtype, kernels)

    # A plug-in's layers may subclass the built-in ones or read their weights, so none is replaced.
    is_plain = model_spec.plugged(*LAYERS)
    usual = {
        name: matrix(name).rows(...).T for name in weights if name.endswith(".weight") and is_plain
    }
    model = build_model(model_spec, weights | usual)
    for path, module in [] if is_plain else list(nnx.iter_modules(model)):
        for attribute, child in list(nnx.iter_children(module)):
            name = stored_name((*path, attribute))
            if isinstance(child, Linear) and LINEAR in kernels.plain_parts:
                child.weight = nnx.Param(matrix(f"{name}.weight").rows(...).T)
            elif isinstance(child, Linear):
                setattr(module, str(attribute), FastLinear(child, matrix(f"{name}.weight")))
            elif isinstance(child, LayerNorm | RMSNorm) and NORM not in kernels.plain_parts:
                setattr(module, str(attribute), FastNorm(child, kernels))
    tables = {name.split(".")[1]: matrix(name) for name in TABLES & weights.keys()}
    if OUTPUT_LAYER in kernels.plain_parts:
        for name, table in tables.items():
            setattr(model.embeddings, name, nnx.Param(table.rows(...)))
    else:
        model.embeddings = FastEmbeddings(model.embeddings, tables)
    return model


class Matrix(NamedTuple):
    values: Array
    scales: Array | None
    dtype: DTypeLike
    kernels: Kernels

    def times(
        self, x: Float[Array, "*batch inputs"], outputs: Int[Array, "*batch chosen"] | None = None
    ) -> Float[Array, "*batch outputs"]:
        """The product with the whole matrix, or for each position with its own `outputs`."""
        rows, values, kernels = x.reshape(-1, x.shape[-1]), self.values, self.kernels
        mask = _needed.get()
        needed = mask.ravel() if mask is not None and mask.shape == x.shape[:-1] else None
        if self.scales is None:
            rows, values = rows.astype(self.dtype), values.astype(self.dtype)
        if outputs is not None:
            chosen = outputs.reshape(len(rows), -1)
            y = kernels.product_at(rows, values, self.scales, chosen, needed)
        elif self.scales is None:
            y = kernels.float_product(rows, values, needed)
        else:
            y = kernels.int8_product(rows, values, self.scales, needed)
        return y.reshape(*x.shape[:-1], -1)

    def rows(self, tokens: Array | int | EllipsisType) -> Array:
        """The dequantized rows for `tokens`, in fp32. `...` selects every row."""
        rows = self.values[tokens].astype(jnp.float32)
        return rows if self.scales is None else rows * self.scales[tokens][..., None]


class FastLinear:
    def __init__(self, plain: Linear, matrix: Matrix) -> None:
        self.matrix, self.bias = matrix, None if plain.bias is None else plain.bias[...]

    def __call__(self, x: Float[Array, "batch length inputs"]) -> Float[Array, "batch length _"]:
        y = self.matrix.times(x)
        return (y if self.bias is None else y + self.bias[None, None]).astype(self.matrix.dtype)


class FastNorm:
    def __init__(self, plain: LayerNorm | RMSNorm, kernels: Kernels) -> None:
        self.scale = plain.scale[...]
        self.bias = plain.bias[...] if isinstance(plain, LayerNorm) else None
        is_centered = self.bias is not None
        self.normalize = partial(kernels.normalize, epsilon=plain.epsilon, center=is_centered)

    def __call__(self, x: Float[Array, "batch length width"]) -> Float[Array, "batch length width"]:
        y = self.normalize(x.astype(jnp.float32)) * self.scale[None, None]
        return (y if self.bias is None else y + self.bias[None, None]).astype(x.dtype)


class _Table:
    """An embedding table that dequantizes only the rows that are looked up."""

    def __init__(self, matrix: Matrix) -> None:
        self.matrix = matrix

    def __getitem__(self, tokens: Array | int | EllipsisType) -> "Array | _Table":
        return self if tokens is ... else self.matrix.rows(tokens)


class FastEmbeddings(Embeddings):
    def __init__(self, plain: Embeddings, tables: dict[str, Matrix]) -> None:
        settings = "config", "start_id", "input_only_id", "dtype", "vocab_size", "source_size"
        positions = "positions", "source_positions", "encode_positions"
        for name in *settings, *positions, "source_norm", "target_norm", "bias":
            setattr(self, name, getattr(plain, name))
        for name in "source", "target", "output":
            setattr(self, name, _Table(tables[name]) if name in tables else None)

    def logits(self, hidden: Float[Array, "*batch d_model"]) -> Float[Array, "*batch vocabulary"]:
        logits = self._times_table(hidden)
        if self.bias is not None:
            logits += jnp.broadcast_to(self.bias[...], logits.shape)
        return self._without_input_only(logits)

    def logits_at(
        self, hidden: Float[Array, "*batch d_model"], tokens: Int[Array, "*batch chosen"]
    ) -> Float[Array, "*batch chosen"]:
        logits = self._times_table(hidden, tokens)
        if self.bias is not None:
            logits += self.bias[...][tokens]
        if self.input_only_id is None:
            return logits
        return jnp.where(tokens == self.input_only_id, NEVER, logits)

    def _times_table(self, hidden: Array, tokens: Array | None = None) -> Array:
        table: Any = self.output or self.target
        if self.config.scale_logits:
            hidden = hidden.astype(jnp.float32) * self.config.d_model**-0.5
        return table.matrix.times(hidden, tokens)

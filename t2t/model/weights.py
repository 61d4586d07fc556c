"""From a `ModelSpec` and a dictionary of weights to a Flax module, and the weights' names.

int8 quantization: each matrix as integers from -127 to 127, with a scale for each output.

Folding a model's LoRA and int8 scales back into plain fp32 matrices.

Weights laid out for decoding, and the fast layers that replace the plain ones to use them.
"""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from types import EllipsisType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Bool, Float, Int

from t2t.backends import traced_cache
from t2t.backends.decoding_kernels import LINEAR, NORM, OUTPUT_LAYER, Kernels
from t2t.config.plugin import LAYERS
from t2t.config.spec import ModelSpec
from t2t.model import Transformer, lora
from t2t.model.embeddings import NEVER, Embeddings
from t2t.model.layers import LayerNorm, Linear
from t2t.model.variants.later_layers import RMSNorm
from t2t.model.variants.plugged import with_plugin
from t2t.model.variants.task_layers import parts_with_task_layers
from t2t.parameters import SCALES, TABLES, Parameters
from t2t.runs.model_folder import INT8, ModelMetadata

_TRIAL_VOCABULARY = 37
# The values are part of the stored format. To rename an attribute, change its key here.
_STORED_WORDS = {
    "embeddings": "embeddings",
    "source": "source",
    "target": "target",
    "positions": "positions",
    "source_positions": "source_positions",
    "source_norm": "source.norm",
    "target_norm": "target.norm",
    "position_bias": "positions",
    "encoder": "encoder",
    "decoder": "decoder",
    "layers": None,
    "self_attention": "self_attention",
    "self_attention_residual": "self_attention",
    "cross_attention": "cross_attention",
    "cross_attention_residual": "cross_attention",
    "feed_forward": "feed_forward",
    "feed_forward_residual": "feed_forward",
    "query": "query",
    "key": "key",
    "value": "value",
    "output": "output",
    "inner": "inner",
    "outer": "outer",
    "gate": "gate",
    "norm": "norm",
    "weight": "weight",
    "bias": "bias",
    "scale": "scale",
    "head": "head",
    "classes": "classes",
    "input_layer": "patches",
    "first": "first",
    "second": "second",
    "projection": None,
    "plain": None,
    "adapter": "adapter",
    "lora": "lora",
    "down": "down",
    "up": "up",
}


def stored_name(path: tuple[Any, ...]) -> str:
    """A module's or a tensor's name in a file. A plug-in's own attributes keep their names."""
    return ".".join(filter(None, (_STORED_WORDS.get(part, str(part)) for part in path)))


def tensor_name(path: tuple[Any, ...], variable: nnx.Variable) -> str:
    """Muon, int8 and decoding take any `weight` for a matrix, which a plug-in's may not be."""
    is_no_matrix = path[-1] == "weight" and variable.get_value().ndim != 2
    return stored_name(path) + ("s" if is_no_matrix else "")


def parameters_of(model: Transformer) -> Parameters:
    flat = nnx.to_flat_state(nnx.state(model, nnx.Param))
    return {tensor_name(path, variable): variable.get_value() for path, variable in flat}


def build_model(model_spec: ModelSpec, parameters: Parameters) -> Transformer:
    """A `Transformer` with these weights. Inside `jax.jit`, this costs nothing at run time."""
    graph, state = nnx.split(abstract_model(model_spec))
    filled = nnx.map_state(lambda path, like: nnx.Param(parameters[tensor_name(path, like)]), state)
    return nnx.merge(graph, filled)


def init_parameters(model_spec: ModelSpec, seed: int) -> Parameters:
    return parameters_of(_construct(model_spec, nnx.Rngs(seed)))


def parameter_shapes(model_spec: ModelSpec) -> dict[str, jax.ShapeDtypeStruct]:
    key = "shapes", model_spec
    return traced_cache.remembered(key, lambda: parameters_of(abstract_model(model_spec)))


def parameter_count(model_spec: ModelSpec) -> int:
    return sum(like.size for like in parameter_shapes(model_spec).values())


def trial_spec(model_spec: ModelSpec) -> ModelSpec:
    """A model for testing a plug-in: as wide as the real one, but shallow and with few tokens."""
    config = model_spec.config
    shallow = {key: min(2, getattr(config, key)) for key in ("encoder_layers", "decoder_layers")}
    config = config.model_copy(update=shallow | {"next_word": False})
    return ModelSpec(config, _TRIAL_VOCABULARY, plugin=model_spec.plugin)


def trial_parameters(model_spec: ModelSpec) -> Parameters:
    """Initial weights with noise added, so that no part can hide behind a gate that starts at 0."""
    random = np.random.default_rng(0)
    initial = jax.device_get(jax.jit(init_parameters, static_argnums=(0, 1))(model_spec, 0))
    return {
        name: x
        + np.float32(random.normal(size=x.shape) * 0.3 / np.sqrt(max(x.shape[:-1], default=1)))
        for name, x in initial.items()
    }


def _construct(model_spec: ModelSpec, rngs: nnx.Rngs) -> Transformer:
    parts = parts_with_task_layers(model_spec)
    model = Transformer(
        model_spec.config,
        model_spec.vocab_size,
        rngs=rngs,
        dtype=model_spec.dtype,
        start_id=model_spec.start_id,
        parts=with_plugin(parts, model_spec.plugin) if model_spec.plugin else parts,
    )
    if model_spec.adapt.method == "lora":
        lora.add_lora(model, model_spec.adapt.width, rngs)
    elif model_spec.adapt.method == "adapters":
        lora.add_adapters(model, model_spec.adapt.width, rngs)
    return model


class _OneKey(nnx.Rngs):
    """Random keys for finding shapes only.

    Tracing a real stream would take longer than the model.
    """

    def params(self) -> jax.Array:
        return jax.random.key(0)


@functools.cache
def abstract_model(model_spec: ModelSpec) -> Transformer:
    """The module with shapes in place of its weights. It is shared, and must not be changed."""
    return nnx.eval_shape(lambda: _construct(model_spec, _OneKey()))


def quantize_weights(parameters: Parameters) -> Parameters:
    result = dict(parameters)
    for name, axis in _inputs_axes(parameters).items():
        largest = np.abs(parameters[name]).max(axis, keepdims=True)
        scales = np.where(largest == 0, 1, largest / 127).astype(np.float32)
        result[name] = np.rint(parameters[name] / scales).astype(np.int8)
        result[name + SCALES] = scales.ravel()
    return result


def dequantize_weights(parameters: Parameters) -> Parameters:
    result = dict(parameters)
    for name, axis in _inputs_axes(parameters).items():
        result[name] = result[name] * np.expand_dims(result.pop(name + SCALES), axis)
    return result


def quantized_shapes(plain: dict[str, Any]) -> dict[str, Any]:
    """Placeholders with the shapes that `quantize` would give the tensors in `plain`."""
    axes = _inputs_axes(plain)
    return plain | {name + SCALES: np.empty(plain[name].shape[1 - axes[name]]) for name in axes}


def _inputs_axes(parameters: Parameters) -> dict[str, int]:
    """Each quantized matrix's axis of inputs. Norms, biases and positions are not quantized."""
    return {
        name: int(name in TABLES)
        for name in parameters
        if name in TABLES or name.endswith(".weight")
    }


_DOWN, _UP = ".lora.down.weight", ".lora.up.weight"


def merge_weights(
    metadata: ModelMetadata, parameters: Parameters
) -> tuple[ModelMetadata, Parameters]:
    """W + AB takes the place of each W and its LoRA. Adapters are not linear, so they stay."""
    result = dequantize_weights(parameters) if INT8 in metadata.transforms else dict(parameters)
    for owner in [name.removesuffix(_DOWN) for name in result if name.endswith(_DOWN)]:
        change = result.pop(owner + _DOWN) @ result.pop(owner + _UP)
        result[f"{owner}.weight"] = result[f"{owner}.weight"] + change
    left = tuple(transform for transform in metadata.transforms if transform.kind == "adapters")
    return replace(metadata, transforms=left), result


_needed: ContextVar[Array | None] = ContextVar("needed", default=None)


@contextmanager
def only_where(needed: Bool[Array, "batch length"] | None) -> Iterator[None]:
    """Tell the fast layers which positions count. They may skip padding and finished hypotheses."""
    earlier = _needed.set(needed)
    try:
        yield
    finally:
        _needed.reset(earlier)


def transpose_matrices(parameters: Parameters) -> Parameters:
    """Transpose each linear layer's matrix to (outputs, inputs). This is its own inverse."""
    return {name: x.T if name.endswith(".weight") else x for name, x in parameters.items()}


def lay_out_for_decoding(parameters: Parameters, dtype: DTypeLike) -> Parameters:
    """The weights as decoding holds them: transposed, with the matrices already in `dtype`."""

    def cast(name: str, tensor: np.ndarray | Array) -> np.ndarray | Array:
        is_matrix = name.endswith(".weight") or name in TABLES
        is_wider = tensor.dtype.itemsize > jnp.dtype(dtype).itemsize
        return tensor.astype(dtype) if is_matrix and is_wider else tensor

    return {name: cast(name, tensor) for name, tensor in transpose_matrices(parameters).items()}


def build(model_spec: ModelSpec, weights: Parameters, kernels: Kernels) -> Transformer:
    """The model for decoding, with fast layers in place of plain ones.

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

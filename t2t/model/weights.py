"""A model's weights: their stored names, building a `Transformer` from them, and int8.

Weights are a flat dictionary under their stored names, in checkpoints, in model folders and as the
arguments of compiled programs. A program builds the module inside itself, from the weights and a
constant `ModelSpec`, so validation can pass new weights to a search that is already compiled.
"""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array

from t2t.backends import traced_cache
from t2t.backends.decoding_kernels import PRODUCTS, Kernels
from t2t.config.plugin import LAYERS
from t2t.config.spec import ModelSpec
from t2t.model import Transformer, lora
from t2t.model.matmul import DecodingScale, DecodingWeight, RoundedWeight
from t2t.model.parts import parts_with_task_layers
from t2t.model.variants.plugged import with_plugin
from t2t.parameters import SCALES, TABLES, Parameters
from t2t.runs.model_folder import INT8, ModelMetadata

_TRIAL_VOCAB_SIZE = 37
# A tensor's stored name is the path of its attributes, joined by dots. This table renames some
# attributes in that path, and None omits one. Stored names must never change, so a renamed
# attribute needs an entry here with its old name.
_STORED_WORDS = {
    "source_norm": "source.norm",
    "target_norm": "target.norm",
    "relative_positions": "positions",
    "layers": None,
    "self_attention_residual": "self_attention",
    "cross_attention_residual": "cross_attention",
    "feed_forward_residual": "feed_forward",
    "input_layer": "patches",
    "projection": None,
    "plain": None,
}


def tensor_name(path: tuple[Any, ...], variable: nnx.Variable) -> str:
    """Return the name under which checkpoints store the tensor at the attribute path `path`.

    Muon, int8 and decoding treat every tensor named `weight` as a matrix. So a plug-in's `weight`
    that is not a matrix is stored as `weights`.
    """
    name = ".".join(filter(None, (_STORED_WORDS.get(part, str(part)) for part in path)))
    return name + "s" if path[-1] == "weight" and variable.get_value().ndim != 2 else name


def parameters_of(model: Transformer) -> Parameters:
    """Return the model's weights as a flat dictionary, keyed by their names in checkpoints."""
    flat = nnx.to_flat_state(nnx.state(model, nnx.Param))
    return {tensor_name(path, variable): variable.get_value() for path, variable in flat}


def init_parameters(model_spec: ModelSpec, seed: int) -> Parameters:
    """Return the random initial weights for training."""
    return parameters_of(_construct(model_spec, nnx.Rngs(seed)))


def parameter_shapes(model_spec: ModelSpec) -> dict[str, jax.ShapeDtypeStruct]:
    """Return the shape and dtype of each of a model's tensors, keyed by its name in checkpoints."""
    key = "shapes", model_spec
    return traced_cache.remembered(key, lambda: parameters_of(abstract_model(model_spec)))


def parameter_count(model_spec: ModelSpec) -> int:
    return sum(shape.size for shape in parameter_shapes(model_spec).values())


def build_model(model_spec: ModelSpec, parameters: Parameters) -> Transformer:
    """Build a `Transformer` from `parameters`. Inside `jax.jit`, this costs nothing at run time."""
    return _build(model_spec, lambda name: nnx.Param(parameters[name]))


def build_decoding_model(
    model_spec: ModelSpec, weights: Parameters, kernels: Kernels
) -> Transformer:
    """Build a `Transformer` that uses `kernels`, from the weights of `lay_out_for_decoding`."""
    norm_kernel = None if model_spec.plugged(*LAYERS) else kernels.norm(model_spec.config.d_model)

    def make_parameter(name: str) -> nnx.Param:
        if norm_kernel and name.endswith("norm.scale"):
            return DecodingScale(weights[name], kernel=norm_kernel)
        if not _is_matrix(name):
            return nnx.Param(weights[name])
        raw_value = weights[name], weights.get(name + SCALES), None
        weight = DecodingWeight(raw_value, kernels=kernels, is_table=name in TABLES)
        is_fast = PRODUCTS not in kernels.plain_parts and _may_use_kernels(name, model_spec)
        return weight if is_fast else nnx.Param(weight[...])

    return _build(model_spec, make_parameter)


def build_rounding_model(model_spec: ModelSpec, parameters: Parameters) -> Transformer:
    """Build a `Transformer` with fp32 weights that rounds to int8 wherever int8 decoding does."""

    def make_parameter(name: str) -> nnx.Param:
        is_rounded = _is_matrix(name) and _may_use_kernels(name, model_spec)
        return (RoundedWeight if is_rounded else nnx.Param)(parameters[name])

    return _build(model_spec, make_parameter)


@functools.cache
def abstract_model(model_spec: ModelSpec) -> Transformer:
    """Return the model with shapes in place of weights. The result is cached: do not modify it."""
    return nnx.eval_shape(lambda: _construct(model_spec, _ConstantRngs()))


def _build(model_spec: ModelSpec, make_parameter: Callable[[str], nnx.Param]) -> Transformer:
    """Build a `Transformer` by calling `make_parameter` with the stored name of each tensor."""
    graph, shapes = nnx.split(abstract_model(model_spec))
    state = nnx.map_state(lambda path, shape: make_parameter(tensor_name(path, shape)), shapes)
    return nnx.merge(graph, state)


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


class _ConstantRngs(nnx.Rngs):
    """Gives every parameter the same key. `abstract_model` traces this faster than a real RNG."""

    def params(self) -> jax.Array:
        return jax.random.key(0)


def _is_matrix(name: str) -> bool:
    """Whether a tensor goes through `matmul`. Norms, biases and learned positions do not."""
    return name in TABLES or name.endswith(".weight")


def _may_use_kernels(name: str, model_spec: ModelSpec) -> bool:
    """Whether the matrix `name` may be multiplied by the decoding kernels.

    If a plug-in defines layers, only the embedding tables may. Such layers might mix positions, so
    that no row can be skipped, or might use a matrix without calling `matmul`.
    """
    return name in TABLES or not model_spec.plugged(*LAYERS)


def lay_out_for_decoding(parameters: Parameters, dtype: DTypeLike) -> Parameters:
    """Return the weights with every matrix as [outputs, inputs], cast to `dtype` unless int8."""

    def cast(name: str, tensor: np.ndarray | Array) -> np.ndarray | Array:
        is_wider = tensor.dtype.itemsize > jnp.dtype(dtype).itemsize
        return tensor.astype(dtype) if _is_matrix(name) and is_wider else tensor

    return {name: cast(name, tensor) for name, tensor in transpose_matrices(parameters).items()}


def transpose_matrices(parameters: Parameters) -> Parameters:
    """Transpose each linear layer's matrix, from the stored layout to decoding's or back."""
    return {name: x.T if name.endswith(".weight") else x for name, x in parameters.items()}


def quantize_weights(parameters: Parameters) -> Parameters:
    """Round each matrix to integers from -127 to 127, with an fp32 scale for each output."""
    result = dict(parameters)
    for name, axis in _input_axes(parameters).items():
        largest = np.abs(parameters[name]).max(axis, keepdims=True)
        scales = np.where(largest == 0, 1, largest / 127).astype(np.float32)
        result[name] = np.rint(parameters[name] / scales).astype(np.int8)
        result[name + SCALES] = scales.ravel()
    return result


def dequantize_weights(parameters: Parameters) -> Parameters:
    """Turn the int8 matrices of `quantize_weights` and their scales back into fp32 matrices."""
    result = dict(parameters)
    for name, axis in _input_axes(parameters).items():
        result[name] = result[name] * np.expand_dims(result.pop(name + SCALES), axis)
    return result


def quantized_shapes(plain: dict[str, Any]) -> dict[str, Any]:
    """Return the unquantized tensors `plain`, plus a placeholder for each matrix's int8 scales."""
    axes = _input_axes(plain)
    return plain | {name + SCALES: np.empty(plain[name].shape[1 - axes[name]]) for name in axes}


def _input_axes(parameters: Parameters) -> dict[str, int]:
    """Map each matrix's name to its input axis, which is the axis that its product sums over."""
    return {name: int(name in TABLES) for name in parameters if _is_matrix(name)}


def merge_weights(
    metadata: ModelMetadata, parameters: Parameters
) -> tuple[ModelMetadata, Parameters]:
    """Fold a model's int8 scales and LoRA into plain fp32 matrices.

    Adapters are not linear, so they cannot be folded in, and stay.
    """
    plain = dequantize_weights(parameters) if INT8 in metadata.transforms else parameters
    adapters = tuple(transform for transform in metadata.transforms if transform.kind == "adapters")
    return replace(metadata, transforms=adapters), lora.merge_lora(plain)


def trial_spec(model_spec: ModelSpec) -> ModelSpec:
    """Return a spec for testing a plug-in: the same width, but few layers and a tiny vocabulary."""
    config = model_spec.config
    shallow = {key: min(2, getattr(config, key)) for key in ("encoder_layers", "decoder_layers")}
    config = config.model_copy(update=shallow | {"next_word": False})
    return ModelSpec(config, _TRIAL_VOCAB_SIZE, plugin=model_spec.plugin)


def trial_parameters(model_spec: ModelSpec) -> Parameters:
    """Return the initial weights plus random noise, for testing a plug-in.

    Without the noise, a faulty layer could hide behind a gate that starts at 0.
    """
    random = np.random.default_rng(0)

    def noise(shape: tuple[int, ...]) -> np.ndarray:
        deviation = 0.3 / np.sqrt(max(shape[:-1], default=1))
        return np.asarray(random.normal(size=shape) * deviation, np.float32)

    initial = jax.device_get(jax.jit(init_parameters, static_argnums=(0, 1))(model_spec, 0))
    return {name: tensor + noise(tensor.shape) for name, tensor in initial.items()}

"""From a stored model to a Flax module, and back."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike

from t2t.backends.decoding_kernels import LINEAR, OUTPUT_LAYER
from t2t.config.plugin import LAYERS
from t2t.data.sides import Side
from t2t.decoding import fast_paths
from t2t.errors import UserError
from t2t.inference.trained_model import TrainedModel
from t2t.model import Transformer, int8_layers, weights
from t2t.model.weights import build_model, parameter_shapes, parameters_of
from t2t.parameters import Parameters, check_shapes
from t2t.runs.model_folder import INT8, ModelMetadata

_TRIAL_LENGTH = 3


def module_of(model: TrainedModel, dtype: DTypeLike) -> Transformer:
    is_int8 = INT8 in model.metadata.transforms
    return _module(
        model.metadata,
        weights.dequantize_weights(model.parameters) if is_int8 else model.parameters,
        dtype,
    )


def model_of(module: Transformer, like: ModelMetadata) -> TrainedModel:
    """The model with the module's shape and weights, and with `like`'s vocabulary and settings."""
    if not isinstance(module, Transformer):
        raise UserError(
            f"A module must be a t2t.model.Transformer, and is {type(module).__name__}."
        )
    metadata = replace(like, model=module.config)
    tensors = jax.device_get(parameters_of(module))
    parameters = {name: np.array(tensor, np.float32) for name, tensor in tensors.items()}
    try:
        check_shapes(parameters, parameter_shapes(metadata.spec()), "The module")
    except UserError as error:
        raise UserError(
            f"{error}\nIts vocabulary must be this model's, and other layers need a plug-in."
        ) from error
    if broken := [name for name, tensor in parameters.items() if not np.isfinite(tensor).all()]:
        raise UserError(f"The module's weights are not finite, in {broken[0]}: it has diverged.")
    _check_same_logits(module, _module(metadata, parameters, module.embeddings.dtype), metadata)
    is_int8 = INT8 in metadata.transforms
    return TrainedModel(
        metadata, weights.quantize_weights(parameters) if is_int8 else parameters, []
    )


def _module(metadata: ModelMetadata, parameters: Parameters, dtype: DTypeLike) -> Transformer:
    model_spec = metadata.spec(dtype)
    # They are copies, so that a training step may donate them.
    module = build_model(model_spec, {name: jnp.array(x) for name, x in parameters.items()})
    if INT8 in metadata.transforms:  # It rounds wherever decoding does.
        plain_parts = fast_paths.plain_parts()
        if LINEAR not in plain_parts and not model_spec.plugged(*LAYERS):
            int8_layers.round_linear_layers(module)
        if OUTPUT_LAYER not in plain_parts:
            int8_layers.round_output_layer(module)
    return module


def _check_same_logits(module: Transformer, rebuilt: Transformer, metadata: ModelMetadata) -> None:
    """Only weights are taken over, so refuse a module whose code has been changed as well."""
    model_spec, tokens = metadata.spec(), np.arange(_TRIAL_LENGTH) % 2
    source = Side.of([model_spec.input_layer.synthetic(tokens)])
    target = Side.of([tokens[: model_spec.output_layer.target_length(len(tokens))].tolist()])
    logits = nnx.jit(lambda model: jax.nn.softmax(model(source, target)))
    theirs, ours = np.asarray(logits(module)), np.asarray(logits(rebuilt))
    if theirs.shape != ours.shape or not np.allclose(theirs, ours, rtol=1e-3, atol=1e-9):
        raise UserError(
            "The module does not compute what its config and weights describe, so decoding would "
            "give other results.\nChange only the weights of model.module(). To replace a layer or "
            "a function, write a plug-in."
        )

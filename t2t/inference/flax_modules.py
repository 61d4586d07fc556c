"""`model.module()` and `model.with_module()`: from a stored model to a Flax module, and back."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.typing import DTypeLike

from t2t.backends.checking import fast_paths_allowed
from t2t.data.sides import Side
from t2t.errors import UserError
from t2t.inference.trained_model import TrainedModel
from t2t.model import Transformer
from t2t.model.weights import (
    build_model,
    build_rounding_model,
    dequantize_weights,
    parameter_shapes,
    parameters_of,
    quantize_weights,
)
from t2t.parameters import Parameters, check_shapes
from t2t.runs.model_folder import INT8, ModelMetadata

_TRIAL_LENGTH = 3  # The length of the dummy pair that `_check_same_logits` runs, in tokens.


def module_of(model: TrainedModel, dtype: DTypeLike) -> Transformer:
    """Build a `Transformer` that computes in `dtype`, from an fp32 copy of the model's weights."""
    parameters, metadata = model.parameters, model.metadata
    plain = dequantize_weights(parameters) if INT8 in metadata.transforms else parameters
    return _build_module(metadata, plain, dtype)


def model_of(module: Transformer, like: ModelMetadata) -> TrainedModel:
    """Turn a Flax `module` into a `TrainedModel` with the vocabulary and settings of `like`."""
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
            f"{error}\nThe module must have this model's vocabulary. Other layers need a plug-in."
        ) from error
    if broken := [name for name, tensor in parameters.items() if not np.isfinite(tensor).all()]:
        raise UserError(f"The module's weights are not finite, in {broken[0]}: it has diverged.")
    rebuilt = _build_module(metadata, parameters, module.embeddings.dtype)
    _check_same_logits(module, rebuilt, metadata)
    is_int8 = INT8 in metadata.transforms
    return TrainedModel(metadata, quantize_weights(parameters) if is_int8 else parameters, [])


def _build_module(metadata: ModelMetadata, parameters: Parameters, dtype: DTypeLike) -> Transformer:
    # The module must match decoding. An int8 model rounds its products only if fast paths are
    # allowed, and otherwise decodes with dequantized weights.
    rounds = INT8 in metadata.transforms and fast_paths_allowed()
    copies = {name: jnp.array(x) for name, x in parameters.items()}  # A train step may donate them.
    return (build_rounding_model if rounds else build_model)(metadata.spec(dtype), copies)


def _check_same_logits(module: Transformer, rebuilt: Transformer, metadata: ModelMetadata) -> None:
    """Refuse `module` if it computes other outputs than `rebuilt`, which has only its weights."""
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

"""int8 quantization: each matrix as integers from -127 to 127, with a scale for each output."""

from typing import Any

import numpy as np

from t2t.parameters import SCALES, TABLES, Parameters


def quantize(parameters: Parameters) -> Parameters:
    result = dict(parameters)
    for name, axis in _inputs_axes(parameters).items():
        largest = np.abs(parameters[name]).max(axis, keepdims=True)
        scales = np.where(largest == 0, 1, largest / 127).astype(np.float32)
        result[name] = np.rint(parameters[name] / scales).astype(np.int8)
        result[name + SCALES] = scales.ravel()
    return result


def dequantize(parameters: Parameters) -> Parameters:
    result = dict(parameters)
    for name, axis in _inputs_axes(parameters).items():
        result[name] = result[name] * np.expand_dims(result.pop(name + SCALES), axis)
    return result


def shapes(plain: dict[str, Any]) -> dict[str, Any]:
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

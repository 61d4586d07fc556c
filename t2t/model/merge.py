"""Folding a model's LoRA and int8 scales back into plain fp32 matrices."""

from dataclasses import replace

from t2t.model import int8
from t2t.parameters import Parameters
from t2t.runs.model_folder import INT8, ModelMetadata

_DOWN, _UP = ".lora.down.weight", ".lora.up.weight"


def merged(metadata: ModelMetadata, parameters: Parameters) -> tuple[ModelMetadata, Parameters]:
    """W + AB takes the place of each W and its LoRA. Adapters are not linear, so they stay."""
    result = int8.dequantize(parameters) if INT8 in metadata.transforms else dict(parameters)
    for owner in [name.removesuffix(_DOWN) for name in result if name.endswith(_DOWN)]:
        change = result.pop(owner + _DOWN) @ result.pop(owner + _UP)
        result[f"{owner}.weight"] = result[f"{owner}.weight"] + change
    left = tuple(transform for transform in metadata.transforms if transform.kind == "adapters")
    return replace(metadata, transforms=left), result

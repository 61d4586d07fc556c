"""The tensors of a folder that transformers saved. Reading them runs no code."""

from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError

from t2t.checkpoint import tensor_files
from t2t.errors import UserError, install_hint
from t2t.system.files import read_json

Tensors = dict[str, np.ndarray]
_SAFE_TORCH = "2.10"  # It mends CVE-2026-24747, a way around weights_only.


def read(folder: Path) -> Tensors:
    """Read the tensors in fp32, from one file or from its shards."""
    for name, read_file in ("model.safetensors", _safetensors), ("pytorch_model.bin", _pickled):
        files = [folder / name]
        if not files[0].is_file():
            if not (index := folder / f"{name}.index.json").is_file():
                continue
            shards = set(read_json(index).get("weight_map", {}).values())
            files = [folder / Path(shard).name for shard in sorted(shards)]
        return {key: tensor for file in files for key, tensor in read_file(file).items()}
    raise UserError(f"{folder} holds neither model.safetensors nor pytorch_model.bin.")


def _safetensors(path: Path) -> Tensors:
    tensors = {}
    try:
        for name, tensor in tensor_files.read(path):
            if tensor.dtype.kind in "iu":
                raise UserError(
                    f"{path} holds {name} as {tensor.dtype}. Use the unquantized model."
                )
            tensors[name] = tensor.astype(np.float32, copy=False)
    except (OSError, SafetensorError) as error:
        raise UserError(f"{path} is missing or damaged: {error}.\nFetch it again.") from error
    return tensors


def _pickled(path: Path) -> Tensors:
    try:
        import torch
    except ImportError as error:
        raise UserError(
            f"{path} is in PyTorch's format, and converting it once needs PyTorch.\n"
            f"{install_hint('torch')}"
        ) from error
    if torch.torch_version.TorchVersion(torch.__version__) < _SAFE_TORCH:
        raise UserError(
            f"{path} is a pickle, which PyTorch before {_SAFE_TORCH} can be made to run code from, "
            f"and this is {torch.__version__}.\nUpgrade PyTorch, or use a copy in safetensors."
        )
    try:
        tensors: Any = torch.load(path, map_location="cpu", weights_only=True)
        widened: dict[object, np.ndarray] = {}  # A tied table is listed several times.

        def in_fp32(tensor: Any) -> np.ndarray:
            key = tensor.data_ptr(), tensor.shape, tensor.stride()
            if key not in widened:
                widened[key] = tensor.detach().float().numpy()
            return widened[key]

        return {name: in_fp32(tensor) for name, tensor in tensors.items()}
    except Exception as error:  # A damaged pickle can fail in any way.
        raise UserError(
            f"{path} is damaged, or holds more than tensors ({type(error).__name__}).\n"
            "Fetch it again, or use a copy in safetensors."
        ) from error

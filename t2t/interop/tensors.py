"""The tensors of a folder that transformers saved. Reading them runs no code."""

from pathlib import Path

import numpy as np
from safetensors import SafetensorError

from t2t.errors import UserError
from t2t.interop import pickled
from t2t.runs import model_folder
from t2t.runtime.files import read_json

Tensors = dict[str, np.ndarray]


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
        for name, tensor in model_folder.read(path):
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
        return dict(pickled.read(path))
    except Exception as error:  # A damaged pickle can fail in any way.
        raise UserError(
            f"{path} is damaged, or holds more than tensors of floats: {error!s:.200}.\n"
            "Fetch it again, or use a copy in safetensors."
        ) from error

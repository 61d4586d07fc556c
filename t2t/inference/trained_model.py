"""Reading and writing a model folder's weights.

An adapter's folder holds only the tensors that were trained, and names its base model.
"""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from t2t.config import Config
from t2t.errors import UserError
from t2t.model.weights import parameter_shapes, quantized_shapes
from t2t.parameters import TABLES, Parameters, check_shapes, digest, is_trained
from t2t.runs.model_folder import (
    INT8,
    WEIGHTS_FILE,
    Base,
    ModelMetadata,
    averaged_steps,
    read_weights,
)


class TrainedModel(NamedTuple):
    """A model in host memory. A `Predictor` is one on the devices."""

    metadata: ModelMetadata
    parameters: Parameters
    steps: list[int]
    """The steps of the checkpoints that were averaged to make these weights."""

    def write(self, folder: Path) -> None:
        self.metadata.write(folder, self.parameters, self.steps)


def load_model_folder(folder: Path, metadata: ModelMetadata, base: Parameters) -> TrainedModel:
    """Read a model folder. For an adapter, `base` holds the weights of its base model."""
    parameters, shapes = read_weights(folder), parameter_shapes(metadata.spec())
    if metadata.base:
        frozen = {name: base[name] for name in (shapes.keys() - parameters.keys()) & base.keys()}
        if digest(frozen) != metadata.base.sha256:
            raise UserError(
                f"This adapter was trained on another base: {metadata.base.name} does not have "
                "the same weights.\nGive the right one with --base, or in Python base=."
            )
        parameters |= frozen
    shapes = quantized_shapes(shapes) if INT8 in metadata.transforms else shapes
    check_shapes(parameters, shapes, folder / WEIGHTS_FILE)
    return TrainedModel(replace(metadata, base=None), parameters, averaged_steps(folder))


def write_trained(model: TrainedModel, config: Config, folder: Path) -> None:
    """Write the model that `config` trained. For an adapter, the frozen tensors are left out."""
    if not config.adapt.freezes:
        model.write(folder)
        return
    frozen = dict(model.parameters)
    trimmed = {*TABLES, "embeddings.bias"} if config.train.trim_vocabulary else ()
    kept = [name for name in frozen if is_trained(name, config) or name in trimmed]
    trained = {name: frozen.pop(name) for name in kept}
    base = Base(name=str(config.train.init), sha256=digest(frozen))
    replace(model.metadata, base=base).write(folder, trained, model.steps)

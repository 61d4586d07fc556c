"""`t2t.batches`: a config's training batches, for a training loop of one's own."""

import operator
from collections.abc import Iterator
from dataclasses import dataclass, replace

import jax

from t2t.backends import devices
from t2t.config import Config
from t2t.config.plugin import Plugin, PluginLike
from t2t.data.batches import DataLoader, prefetch
from t2t.data.sides import Batch
from t2t.data.store import Prepared, prepare
from t2t.data.text import Pair
from t2t.data.tokenizers.protocol import Tokenizer
from t2t.errors import UserError
from t2t.inference.predictor import Predictor
from t2t.model.weights import init_parameters, parameter_shapes
from t2t.runs.model_folder import ModelMetadata
from t2t.tasks.registry import spec_of
from t2t.training.input_pipeline import make_data_loader
from t2t.training.resume import given_weights
from t2t.training.run import completed
from t2t.training.training_data import prepare_training_data

_WHOLE_BATCH = 2**31 - 1  # Tokens in a micro-batch, so that there is only one.


@dataclass(frozen=True, repr=False)
class Batches:
    """The `train.steps` batches of a config, to iterate over or to index.

    Each is a `Batch` of NumPy arrays. `tokenizer` has encoded them, and `valid` holds the pairs of
    the first validation set as text. `sets` holds those of every validation and test set.
    """

    config: Config
    sets: dict[str, list[Pair]]
    _data: Prepared
    _loader: DataLoader
    _plugin: Plugin | None

    @property
    def tokenizer(self) -> Tokenizer:
        return self._data.tokenizer

    @property
    def valid(self) -> list[Pair]:
        if not (keys := [key for key in self.config.data.scored_sets("valid") if key in self.sets]):
            raise UserError("The config has no data.valid.")
        return self.sets[keys[0]]

    def initial_model(self) -> Predictor:
        """The model that `t2t.train` would start from: random, or else that of `train.init`."""
        config = self.config
        model_spec = replace(spec_of(config, self.tokenizer), plugin=self._plugin)
        weights = jax.device_get(init_parameters(model_spec, config.train.seed))
        weights |= given_weights(config, model_spec, self._data)
        weights = {name: weights[name] for name in parameter_shapes(model_spec)}
        metadata = ModelMetadata.of(config, self.tokenizer, self._plugin)
        return Predictor(metadata, weights, [], devices.local_mesh(), config.train.precision)

    def __len__(self) -> int:
        return self.config.train.steps

    def __getitem__(self, number: int) -> Batch:
        batch = self._loader[range(len(self))[operator.index(number)]]
        return jax.tree.map(lambda micro_batches: micro_batches[0], batch)

    def __iter__(self) -> Iterator[Batch]:
        return prefetch(self.__getitem__, range(len(self)))

    def __repr__(self) -> str:
        plan = self._loader.plan
        return (
            f"<t2t batches: {len(self):,} of about {plan.tokens_per_update:,.0f} tokens a side, "
            f"{plan.updates_per_epoch:,} to an epoch, in {len(plan.shapes)} shapes>"
        )


def make_batches(config: Config, tokenizer: Tokenizer | None, plugin: PluginLike | None) -> Batches:
    """Prepare a config's corpus and its data loader, as `t2t.batches` describes."""
    mesh = devices.mesh_of(devices.local_mesh().local_devices[:1])
    settings, loaded = completed(config, None, None, plugin)
    inputs = prepare_training_data(settings, None, None, loaded, tokenizer)
    data = prepare(settings.data, inputs.text, inputs.tokenizer)
    sides, are_alike = (data.source, data.target), settings.data.sides_are_alike
    loader = make_data_loader(*sides, settings.train, mesh, _WHOLE_BATCH, are_alike)
    return Batches(settings, inputs.text.scored, data, loader, loaded)

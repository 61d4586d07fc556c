"""What a run learns from: its text, its vocabulary and any teacher, the same on every host.

`Batches` offers the same data to a training loop of the user's own.
"""

import operator
import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

import jax

from t2t.backends import devices, multihost
from t2t.config import Config, DataConfig
from t2t.config.plugin import Plugin, PluginLike
from t2t.data import store
from t2t.data.batches import DataLoader, Shape, buckets_for_sample, prefetch
from t2t.data.sides import Batch
from t2t.data.splits import Splits, gather_for_training
from t2t.data.store import Prepared, extend_for_task
from t2t.data.text import Pair
from t2t.data.tokenizers.protocol import Tokenizer
from t2t.errors import UserError
from t2t.inference.predictor import Predictor
from t2t.runs import run_corpora
from t2t.runs.model_folder import ModelMetadata
from t2t.runtime.console import notice
from t2t.tasks.registry import load_tokenizer, spec_of
from t2t.training.input_pipeline import make_data_loader
from t2t.training.plan import RunPlan, plan
from t2t.training.trainer import first_weights
from t2t.training.variants import fine_tuning
from t2t.training.variants.corpus_start import improved_weights
from t2t.training.variants.synthetic import with_back_translations
from t2t.training.variants.teacher import Teacher

_WHOLE_BATCH = 2**31 - 1  # So many tokens in a micro-batch that each batch has only one.


@dataclass(frozen=True)
class TrainingData:
    """A run's text and vocabulary, before the text is encoded."""

    config: Config
    original: Splits
    """The corpus that the config names."""
    text: Splits
    """The text to train on: the original corpus with any synthetic pairs."""
    tokenizer: Tokenizer
    digests: dict[str, str]
    """The hash of each split of the original corpus, and of any teacher's weights."""
    teacher: Teacher | None
    """The distillation teacher if the run learns its output distributions, or else None."""

    def buckets_from_sample(self) -> list[Shape]:
        """Estimate the batch shapes from a sample of the corpus. A small corpus gives []."""
        data, train = self.config.data, self.config.train
        if train.batching != "buckets":
            return []
        sample = store.sample_lengths(data, self.text, self.tokenizer)
        return buckets_for_sample(*sample, train.batch_tokens, data.max_length)

    def encode(self) -> Prepared:
        """Encode the training text as token ids on disk, or find the result in the cache."""
        corpus = store.prepare(self.config.data, self.text, self.tokenizer)
        # Check that all hosts got the same sentence lengths. Otherwise they would form different
        # batches, and then deadlock.
        if multihost.count() > 1:
            lengths = [zlib.crc32(side.offsets.data) for side in (corpus.source, corpus.target)]
            _check_hosts_agree(
                {"the checksum of the encoded corpus": lengths},
                "Use the same Python and SentencePiece on all, and delete stores/ in their caches.",
            )
        return corpus


def read_training_data(run_plan: RunPlan, tokenizer: Tokenizer | None = None) -> TrainingData:
    """Read the corpus on each host. If `tokenizer` is None, the first host learns or loads one."""
    config = run_plan.config
    teacher = Teacher.of(config, run_plan.plugin)
    original = gather_for_training(config.data, run_plan.history)
    text = with_back_translations(config, original, run_plan.plugin)
    digests = text.digests | ({"teacher": teacher.sha256} if teacher else {})
    check_same_data(digests)
    multihost.broadcast(lambda: _check_corpus_is_unchanged(run_plan, original, digests))
    if teacher and config.distill.translations:
        text = teacher.translate_corpus(text)
    if tokenizer and extend_for_task(tokenizer, config.data, text).sha256 != tokenizer.sha256:
        raise UserError(
            "That tokenizer lacks a language token or a label that this config needs.\n"
            "Set train.init to its model in place of tokenizer=, and start from initial_model()."
        )
    teacher = teacher if config.distill.distributions else None
    tokenizer = tokenizer or broadcast_tokenizer(lambda: _choose_tokenizer(run_plan, text, teacher))
    task = ModelMetadata.of(config, tokenizer).task
    for key, pairs in text.scored.items():
        references = [reference for _, reference in pairs]
        task.check_references(references, f"data.{key}")
        in_direction = task.with_languages(*config.data.scored_sets()[key].languages, config.name)
        in_direction.check_metric(references, config.decode.tokenize)
    if teacher:
        teacher.metadata.task.check_student(tokenizer, teacher.name)
    return TrainingData(config, original, text, tokenizer, digests, teacher)


def _check_corpus_is_unchanged(run_plan: RunPlan, text: Splits, digests: dict[str, str]) -> None:
    if not run_plan.earlier:
        return
    changed = run_corpora.changed_splits(run_plan.earlier, text, digests)
    if run_plan.kind == "resumed":
        run_plan.earlier.refuse_corpora(changed)
    elif differing := sorted({"train", "back_translate", "back_translator"} & set(changed)):
        raise UserError(f"A fork keeps its parent's data, but data.{differing[0]} has changed.")


def _choose_tokenizer(run_plan: RunPlan, text: Splits, teacher: Teacher | None) -> Tokenizer:
    """Return the tokenizer of the earlier run, `train.init` or the teacher, else the config's."""
    config = run_plan.config
    if run_plan.earlier:
        return run_plan.earlier.tokenizer()
    if config.train.init and not config.train.new_vocabulary:
        return fine_tuning.adapt_tokenizer(config.train.init, config, text)
    if teacher and not config.data.tokenizer:
        return extend_for_task(teacher.tokenizer_for_student(config), config.data, text)
    return load_or_learn_tokenizer(config.data, text)


def load_or_learn_tokenizer(data: DataConfig, text: Splits) -> Tokenizer:
    """Load the tokenizer that `data.tokenizer` names, or else learn one from `text`."""
    if data.tokenizer:
        return extend_for_task(fine_tuning.read_tokenizer(data.tokenizer), data, text)
    return store.vocabulary(data, text)


def broadcast_tokenizer(make: Callable[[], Tokenizer]) -> Tokenizer:
    """Make the tokenizer on the first host, and send it to the other hosts."""
    files = multihost.broadcast(lambda: {name: file.hex() for name, file in make().files.items()})
    return load_tokenizer({name: bytes.fromhex(file) for name, file in files.items()})


def check_same_data(digests: dict[str, str]) -> None:
    """Refuse to go on unless every host has read the same text for each split."""
    hashes = {f"the hash of data.{split}": digest for split, digest in digests.items()}
    _check_hosts_agree(hashes, "Give every host the same text.")


def _check_hosts_agree(facts: Mapping[str, object], remedy: str) -> None:
    if multihost.count() > 1:
        notice("Waiting for the other hosts' data, however long that takes.")
        multihost.assert_equal(facts, remedy)


@dataclass(frozen=True, repr=False)
class Batches:
    """The `train.steps` batches of a config, to iterate over or to index.

    Each is a `Batch` of NumPy arrays, encoded by `tokenizer`. `valid` holds the text pairs of the
    first validation set, and `sets` holds the text pairs of every validation and test set.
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
        """Return the model that `t2t.train` would start from: `train.init`, or a new model."""
        config = self.config
        model_spec = replace(spec_of(config, self.tokenizer), plugin=self._plugin)
        pretrained = fine_tuning.pretrained_weights(config, model_spec, self._data)
        weights = first_weights(model_spec, config.train.seed, pretrained)
        weights |= improved_weights(config, weights, self._data)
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
        sampler = self._loader.plan
        return (
            f"<t2t batches: {len(self):,} of about {sampler.tokens_per_update:,.0f} tokens a side, "
            f"{sampler.updates_per_epoch:,} to an epoch, in {len(sampler.shapes)} shapes>"
        )


def make_batches(config: Config, tokenizer: Tokenizer | None, plugin: PluginLike | None) -> Batches:
    """Prepare a config's corpus and its data loader, as `t2t.batches` describes."""
    mesh = devices.mesh_of(devices.local_mesh().local_devices[:1])
    run_plan = plan(config, plugin=plugin)
    config, data = run_plan.config, read_training_data(run_plan, tokenizer)
    corpus = data.encode()
    sides, are_alike = (corpus.source, corpus.target), config.data.sides_are_alike
    loader = make_data_loader(*sides, config.train, mesh, _WHOLE_BATCH, are_alike)
    return Batches(config, data.text.scored, corpus, loader, run_plan.plugin)

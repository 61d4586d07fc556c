"""`distill.teacher`: a trained model whose distributions or translations a run learns."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from t2t.backends import devices
from t2t.config import Config
from t2t.config.plugin import Plugin
from t2t.config.spec import ModelSpec
from t2t.data import corpora
from t2t.data.cleaning import KEPT
from t2t.data.corpora import CorpusFile
from t2t.data.formats import ReadOptions
from t2t.data.splits import Splits
from t2t.data.text import Pair, write_lines
from t2t.data.tokenizers.protocol import Tokenizer
from t2t.errors import UserError
from t2t.inference.loading import read
from t2t.inference.predictor import Predictor
from t2t.model.weights import merge_weights
from t2t.parameters import Parameters, digest
from t2t.runs.model_folder import ModelMetadata
from t2t.runtime import cache
from t2t.runtime.console import notice, notice_once
from t2t.runtime.files import fingerprint


@dataclass(frozen=True)
class Teacher:
    """A teacher in host memory. The student's run records `sha256`, the hash of its weights."""

    name: str
    metadata: ModelMetadata
    weights: Parameters
    sha256: str

    @classmethod
    def of(cls, config: Config, plugin: Plugin | None) -> Self | None:
        """Load the config's teacher, if it has one, and refuse one that cannot teach its task."""
        if not (name := config.distill.teacher):
            return None
        data = config.data
        metadata, weights = merge_weights(*read(name, None, *data.languages, plugin=plugin)[:2])
        # `with_languages` raises an error if the teacher cannot translate in a direction.
        for direction in data.directions:
            metadata.task.with_languages(*direction, name)
        if metadata.task.name != config.task:
            raise UserError(f"{name} is for {metadata.task.name}, and not for {config.task}.")
        shape = metadata.model
        if shape.positions == "learned" and shape.max_positions < data.max_length:
            raise UserError(
                f"{name} has {shape.max_positions} positions. Lower data.max_length to that number."
            )
        return cls(name, metadata, weights, digest(weights))

    @property
    def model_spec(self) -> ModelSpec:
        return self.metadata.spec()

    def tokenizer_for_student(self, config: Config) -> Tokenizer:
        """Return the teacher's tokenizer, which a student must share to learn its distributions."""
        tokenizer = self.metadata.task.tokenizer.without_head
        if (tokenizer.size, tokenizer.kind) != (config.data.vocab_size, config.data.vocabulary):
            notice_once(
                "The student takes the teacher's vocabulary, "
                f"of {tokenizer.size:,} {tokenizer.kind}."
            )
        return tokenizer

    def translate_corpus(self, text: Splits) -> Splits:
        """Return the corpus `text` with the teacher's translations as its training targets.

        The translations are cached a block at a time, so an interruption loses only one block.
        """
        metadata, parts, done = self.metadata, [], 0
        model = functools.cache(
            lambda: Predictor(metadata, self.weights, [], devices.local_mesh(), "auto")
        )
        for part, block, verdicts in text.blocks():
            direction = part.options.languages
            task = metadata.task.as_translation().with_languages(*direction, self.name)
            settings = task.source_prefix, task.max_length, metadata.decode.model_dump()
            plugin = [metadata.plugin_record.model_dump()] if metadata.plugin_record else []
            recipe = self.sha256, task.tokenizer.sha256, *settings, *plugin
            kept = (pair for pair, verdict in zip(block, verdicts, strict=True) if verdict == KEPT)
            if sources := [source for source, target in kept if source and target]:
                progress = f"{done:,} of {text.kept:,}"
                make = functools.partial(_translate_block, model, direction, sources, progress)
                folder, _ = cache.cached(f"taught/{fingerprint(recipe, sources)}", make)
                options = ReadOptions(direction, check_languages=False)
                parts.append(
                    CorpusFile((folder / "source", folder / "target"), options, part.weight)
                )
                done += len(sources)
        if not parts:
            raise corpora.empty_error(text.parts["train"])
        digests = text.digests | {"train": corpora.digest(parts)}
        return Splits(text.data, text.parts | {"train": parts}, text.scored, digests, cleaned=None)


def _translate_block(
    model: Callable[[], Predictor], direction: Pair, sources: list[str], done: str, folder: Path
) -> dict[str, Any]:
    """Fill a cache entry's `folder` with the sources and the teacher's translations of them."""
    notice(f"The teacher translates {len(sources):,} sources; {done} are done.")
    write_lines(folder / "source", sources)
    translations = model().with_languages(*direction).translate(sources, split=False, raw=True)
    write_lines(folder / "target", translations)
    return {}

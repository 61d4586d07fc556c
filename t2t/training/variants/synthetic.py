"""Synthetic pairs: a model's translations of plain text, and `data.back_translate`.

The text is translated a block at a time into the cache, so an interruption loses only one block.
"""

import functools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from t2t.backends import devices
from t2t.config import Config
from t2t.config.plugin import Plugin, PluginLike
from t2t.data import corpora
from t2t.data.confidence import Faults
from t2t.data.corpora import CorpusFile
from t2t.data.formats import Block, ReadOptions
from t2t.data.plain_text import PlainText, read_plain_text
from t2t.data.splits import Splits
from t2t.data.text import Pair, write_lines
from t2t.errors import UserError
from t2t.inference.dispatch import answer_lines
from t2t.inference.loading import read
from t2t.inference.predictor import Predictor
from t2t.inference.trained_model import TrainedModel
from t2t.parameters import digest
from t2t.runtime import cache
from t2t.runtime.console import notice_once, progress
from t2t.runtime.files import fingerprint

MARK = "\u2042"
"""The sign before each back-translated source, from which a model can tell that it is synthetic
(Caswell et al. 2019). It is text, so it suits any vocabulary."""
_CACHE_VERSION = 2  # Part of the cache's keys. Raise it when the rules for dropping change.
_BLOCK_SENTENCES = 4096
_FAULT_NAMES = "looping", "far too short or long", "untranslated"
_MOST_FAULTY = 0.5
_REAL_SHARE, _MOST_REPEATS = 1 / 3, 8
_LEAST_SENTENCES_PER_PAIR = 0.2


@dataclass(frozen=True)
class Translator:
    """A model that makes synthetic pairs in one direction. It goes to the devices when needed."""

    name: str
    model: TrainedModel

    @classmethod
    def of(cls, name: str, direction: Pair, plugin: PluginLike | None) -> "Translator":
        model = read(name, None, *direction, plugin=plugin)
        model.metadata.task.as_translation().check_direction()
        return cls(name, model)

    @cached_property
    def sha256(self) -> str:
        """A hash of all that decides the model's translations."""
        metadata, task = self.model.metadata, self.model.metadata.task.as_translation()
        plugin = metadata.plugin_record and metadata.plugin_record.model_dump()
        reading = task.tokenizer.sha256, task.source_prefix, task.target_lang, task.max_length
        return fingerprint(
            digest(self.model.parameters), reading, metadata.decode.model_dump(), plugin
        )

    @cached_property
    def predictor(self) -> Predictor:
        return Predictor(*self.model, devices.local_mesh(), "auto")

    def translate(self, sentences: Iterable[str], count: int) -> list[Path]:
        """Translate the `count` sentences, and return the cache folders that hold the pairs.

        Each folder has the files `original`, `translation`, and `marked`, which is the translation
        after `MARK`. Degenerate translations are left out with their sentences.
        """
        folders, counts, remaining = [], Counter[str](), iter(sentences)
        with progress(f"Translating with {self.name}", count) as show:
            while block := list(islice(remaining, _BLOCK_SENTENCES)):
                make = functools.partial(self._fill, block, lambda n: show(counts.total() + n))
                key = fingerprint(_CACHE_VERSION, self.sha256, block)
                folder, facts = cache.cached(f"taught/{key}", make)
                folders += [folder] if facts["kept"] else []
                counts.update(facts)
                if counts["kept"] < (1 - _MOST_FAULTY) * counts.total():
                    raise UserError(
                        f"Of the first {counts.total():,} translations by {self.name}, most are of "
                        f"no use: {_dropped(counts)}.\nThat model needs more pairs or more "
                        "training, or the text is too unlike what it has learned."
                    )
        dropped = f", and dropped {_dropped(counts)}" if _dropped(counts) else ""
        notice_once(f"Kept {counts['kept']:,} synthetic pairs{dropped}.")
        return folders

    def _fill(self, block: list[str], show: Callable[[int], None], folder: Path) -> dict[str, Any]:
        """Fill a cache entry's `folder`, and return how many pairs were kept and dropped."""
        # Unlike `translate`, this gives no warning for each line, as nobody will read the pairs.
        model, task = self.predictor, self.model.metadata.task
        steps = answer_lines(task, block, split=False)
        results = model.engine.run(
            steps, model.options(), lambda done: show(int(done * len(block)))
        )
        texts, tokenizer = [best.text for best, *_ in results], task.tokenizer
        tokens = tokenizer.source.encode(block), tokenizer.encode(texts)
        counts, kept = Counter({"kept": 0}), []
        for sentence, text, source_ids, ids in zip(block, texts, *tokens, strict=True):
            found = Faults.of(sentence, text, source_ids, ids, task.as_translation().may_copy)
            faults = zip(_FAULT_NAMES, found if text else found._replace(length=1), strict=True)
            verdict = next((name for name, certainty in faults if certainty == 1), "kept")
            counts[verdict] += 1
            kept += [(sentence, text)] if verdict == "kept" else []
        write_lines(folder / "original", (sentence for sentence, _ in kept))
        write_lines(folder / "translation", (text for _, text in kept))
        write_lines(folder / "marked", (f"{MARK} {text}" for _, text in kept))
        return dict(counts)


def _dropped(counts: Counter[str]) -> str:
    return ", ".join(f"{counts[name]:,} {name}" for name in _FAULT_NAMES if counts[name])


@dataclass(frozen=True)
class BackTranslated(Splits):
    """A corpus with back-translated pairs after its own."""

    real: Splits
    synthetic: Splits

    @property
    def repeats(self) -> int:
        """How often an epoch repeats the real pairs, so that the others do not drown them."""
        even = self.synthetic.kept / self.real.kept * _REAL_SHARE / (1 - _REAL_SHARE)
        return min(max(1, round(even)), _MOST_REPEATS)

    @property
    def key(self) -> str:
        return fingerprint(self.real.key, self.synthetic.key, self.repeats)

    @cached_property
    def lines(self) -> int:
        return self.real.lines + self.synthetic.lines

    @cached_property
    def kept(self) -> int:
        return self.real.kept + self.synthetic.kept

    def blocks(self) -> Iterator[tuple[CorpusFile, Block, np.ndarray]]:
        for part, block, verdicts in self.real.blocks():
            yield replace(part, weight=part.weight * self.repeats), block, verdicts
        yield from self.synthetic.blocks()

    def trained_sentences(self) -> np.ndarray:
        return np.union1d(self.real.trained_sentences(), self.synthetic.trained_sentences())

    def cached_entries(self) -> list[Path]:
        return [*self.real.cached_entries(), *self.synthetic.cached_entries()]


def text_to_back_translate(config: Config, text: Splits) -> PlainText:
    """Read `data.back_translate`, and refuse it if it is too little to help the corpus `text`."""
    data = config.data
    plain = read_plain_text(
        data.back_translate,
        data.target_lang,
        chain.from_iterable(text.scored.values()),
        encoding=getattr(corpora.names_in(data.train)[0], "encoding", None),
        check_language=data.check_languages,
    )
    least = max(1, round(_LEAST_SENTENCES_PER_PAIR * text.kept))
    plain.require(least, f"to help beside {text.kept:,} pairs")
    return plain


def with_back_translations(config: Config, text: Splits, plugin: Plugin | None) -> Splits:
    """Return the corpus `text` with the pairs of `data.back_translate`, if the config has any."""
    data = config.data
    if not data.back_translate:
        return text
    if not data.back_translator:
        raise UserError(
            "data.back_translate needs a model for the other direction, which only `t2t train` "
            "makes by itself.\nName one as data.back_translator."
        )
    plain = text_to_back_translate(config, text)
    translator = Translator.of(data.back_translator, (data.target_lang, data.source_lang), plugin)
    options = ReadOptions(data.languages, check_languages=False)
    parts = [
        CorpusFile((folder / "marked", folder / "original"), options)
        for folder in translator.translate(plain, plain.count)
    ]
    synthetic = Splits(data, {"train": parts}, {}, {"train": corpora.digest(parts)}, None)
    # Another machine may translate a few sentences differently, and must still resume the run.
    digests = text.digests | {"back_translate": plain.digest}
    digests["back_translator"] = digest(translator.model.parameters)
    all_parts = text.parts | {"train": [*text.parts["train"], *parts]}
    return BackTranslated(data, all_parts, text.scored, digests, None, text, synthetic)

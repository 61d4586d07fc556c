"""The `Predictor`: a model on the devices that translates, scores or classifies text."""

import copy
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np
from jax.sharding import Mesh

from t2t.backends import devices, sharding
from t2t.config import DecodeConfig, Sampling, Searching, validate
from t2t.data.sides import Batch, Side
from t2t.data.text import lines_of
from t2t.data.tokenizers.protocol import Tokenizer
from t2t.decoding.engine import Engine, SearchOptions
from t2t.decoding.records import NOT_FINITE, Candidate, PairScore
from t2t.errors import IncompleteOutputs, UnreadableFile, UserError
from t2t.inference import flax_modules
from t2t.inference import raw as model_alone
from t2t.inference.trained_model import TrainedModel
from t2t.inference.translator import TranslatedDocument, Translator
from t2t.localize import documents
from t2t.localize.glossary import Terms, glossary_of
from t2t.localize.pipeline import Pipeline
from t2t.model import Transformer
from t2t.model.weights import lay_out_for_decoding, parameter_count, transpose_matrices
from t2t.parameters import Parameters
from t2t.runs.model_folder import ModelMetadata
from t2t.runtime import outputs
from t2t.runtime.console import progress
from t2t.runtime.files import locate
from t2t.runtime.streams import open_bytes, open_output, plain_name
from t2t.tasks.classification.task import Classification
from t2t.tasks.task import GenerationTask
from t2t.tasks.text_to_text import TextToText
from t2t.tasks.translation import Translation


class Predictor:
    """A loaded model, as `t2t.load` returns it. No call changes it, so threads can share one."""

    def __init__(
        self,
        metadata: ModelMetadata,
        parameters: Parameters,
        steps: Sequence[int],
        mesh: Mesh,
        precision: str,
        may_consume: bool = False,
    ) -> None:
        """With `may_consume`, `parameters` is emptied as it goes to the devices, to save memory."""
        tokenizer = metadata.task.tokenizer.without_head
        dtype = devices.compute_dtype(precision, mesh.devices.flat[0])
        model_spec = metadata.spec(dtype)
        self.metadata = metadata
        # The steps of the checkpoints that were averaged into these weights.
        self.steps = list(steps)
        self._unrounded = None if dtype == np.float32 else dict(parameters)
        weights = lay_out_for_decoding(parameters, dtype)
        if may_consume:
            parameters.clear()
        placed = sharding.to_devices_read_only(weights, mesh)
        ids = tokenizer.end_id, tokenizer.unusable_ids, tokenizer.blank_ids
        self.engine = Engine((model_spec,), [placed], mesh, *ids, metadata.task.framing)

    def predict(
        self, lines: Iterable[str], *, split: bool = True, raw: bool = False, truncate: bool = False
    ) -> list[str]:
        """One output for each line, whatever the task: a label, a tree, or text.

        For a model of speech, images or video, each line is the path of a file. `split` and `raw`
        are as for `translate`. A text that is too long for a model that does not translate is an
        error, and with `truncate` it is cut off, with a warning. A character that such a model
        cannot read is an error too, unless `raw` is true.

        If some files cannot be read, the others still are. The error that lists them has all the
        outputs as `outputs`, with an empty one for each of its `failures`.
        """
        lines = self._lines(lines, "lines")
        with progress("Predicting", len(lines)) as show:
            return self.predict_lines(lines, split, raw, show=show, truncate=truncate)

    def probabilities(self, lines: Iterable[str]) -> list[dict[str, float]]:
        """For each line, a classifier's probability of each label. A blank line gets none."""
        lines = self._lines(lines, "lines to classify")
        return [
            probabilities
            for done, portion in self._portions(lines)
            for probabilities in self.classify_lines(portion, done + 1)
        ]

    def translate(
        self,
        lines: Iterable[str],
        *,
        beam: int | None = None,
        alpha: float | None = None,
        split: bool = True,
        prefixes: Iterable[str] | None = None,
        no_repeat: int | None = None,
        glossary: Terms | None = None,
        raw: bool = False,
        shortlist: bool = False,
    ) -> list[str]:
        """One translation for each line, in order. `beam` and `alpha` default to the model's.

        A line is translated sentence by sentence, unless `split` is false. Its translation begins
        with its entry of `prefixes`, and no sentence has the same `no_repeat` tokens twice.

        Placeholders, addresses, tags, layout and whatever the vocabulary lacks come through
        unchanged, unless `raw` asks for the model alone. A `glossary` is a table's file, a
        dictionary from each term to one or several translations, or a list of pairs. With
        `shortlist` only the likely tokens are scored, which is faster on a CPU but not exact.
        """
        options = self.options(beam, alpha, 1, no_repeat, shortlist=shortlist)
        results = self._all(lines, options, split, prefixes, False, glossary, raw)
        return [candidates[0].text for candidates in results]

    def translate_file(
        self,
        path: str | os.PathLike[str],
        output: str | os.PathLike[str] | None = None,
        *,
        format: str | None = None,
        glossary: Terms | None = None,
        beam: int | None = None,
        alpha: float | None = None,
        encoding: str | None = None,
        shortlist: bool = False,
    ) -> TranslatedDocument:
        """Translate a document's text, and leave all else in it as it was.

        `format` is text, html, markdown, xliff, po, srt, vtt or json, and by default follows the
        file's ending. The translation is returned, and written to any `output` in UTF-8. It is a
        string that also has `translated`, the number of segments that were translated, and `left`,
        the `line` and the `reason` of each segment that was left as it was.
        """
        source, target = locate(path), None if output is None else locate(output)
        kind = documents.format_of(plain_name(source), format)
        if target:
            outputs.check_file(target, source)
        options = self.options(beam, alpha, 1, None, shortlist=shortlist)
        translator = self.translator(options, glossary)
        with open_bytes(source) as file:
            text, byte_order_mark = translator.file(file.read(), str(source), kind, encoding)
        if target:
            with open_output(target) as file:
                file.write((byte_order_mark + text).encode())
        return text

    def candidates(
        self,
        lines: Iterable[str],
        *,
        beam: int | None = None,
        alpha: float | None = None,
        split: bool = True,
        n: int | None = None,
        prefixes: Iterable[str] | None = None,
        no_repeat: int | None = None,
        align: bool = False,
        glossary: Terms | None = None,
        raw: bool = False,
        shortlist: bool = False,
    ) -> list[list[Candidate]]:
        """For each line, its `n` best translations, with the best first.

        `n` defaults to the beam.
        """
        options = self.options(beam, alpha, n, no_repeat, shortlist=shortlist)
        return self._all(lines, options, split, prefixes, align, glossary, raw)

    def sample(
        self,
        lines: Iterable[str],
        *,
        n: int = 1,
        temperature: float = 1.0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int = 0,
        split: bool = True,
        prefixes: Iterable[str] | None = None,
        no_repeat: int | None = None,
        align: bool = False,
        glossary: Terms | None = None,
        raw: bool = False,
    ) -> list[list[Candidate]]:
        """For each line, `n` translations sampled at random.

        The same line and seed give the same ones.
        """
        sampling = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "seed": seed}
        options = self.options(None, None, n, no_repeat, sampling)
        return self._all(lines, options, split, prefixes, align, glossary, raw)

    def score(
        self, sources: Iterable[str], targets: Iterable[str], *, align: bool = False
    ) -> list[PairScore]:
        """The log-probability of each target as the translation of its source."""
        sources, targets = lines_of(sources, "sources"), lines_of(targets, "targets")
        return self.score_lines(sources, targets, align)

    @property
    def tokenizer(self) -> Tokenizer:
        """Its `encode(texts)` gives each text's ids with the end token, and `decode(ids)` a text.

        `size` is that of the vocabulary, and `pieces` has each token's spelling.
        """
        return self.metadata.task.tokenizer

    def batch(self, sources: Iterable[str], targets: Iterable[str]) -> Batch:
        """Pairs as the module takes them, one to a row, with any task prefix or language token."""
        sources, targets = lines_of(sources, "sources"), lines_of(targets, "targets")
        task = self.metadata.text_task
        if not (pairs := task.encode_pairs(sources, targets, self.engine.most_tokens, first=1)):
            raise UserError("A batch needs at least one pair.")
        framed = [self.engine.framed(*pair) for pair in pairs]
        return Batch(*map(Side.of, zip(*framed, strict=True)))

    def module(self) -> Transformer:
        """A Flax NNX `Transformer` with a copy of this model's weights, to probe or to train.

        Its weights are in fp32. An int8 model's module rounds its products as decoding does.
        """
        return flax_modules.module_of(self.in_host_memory(), self.engine.model_specs[0].dtype)

    def with_module(self, module: Transformer) -> Self:
        """A model like this one, but with the weights that `module` has now."""
        self._refuse_an_ensemble()
        devices.check_not_forked()
        model = flax_modules.model_of(module, self.metadata)
        precision = "fp32" if self.engine.model_specs[0].dtype == np.float32 else "bf16"
        return type(self)(*model, self.engine.mesh, precision)

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Write this model to a new model folder, and return its path."""
        with outputs.new_folder(locate(folder)) as local:
            self.in_host_memory().write(local)
        return locate(folder)

    def in_host_memory(self) -> TrainedModel:
        self._refuse_an_ensemble()
        return TrainedModel(self.metadata, self.weights(), self.steps)

    def _refuse_an_ensemble(self) -> None:
        if self.engine.weights[1:]:
            raise UserError("An ensemble has several sets of weights. Load each model by itself.")

    def __repr__(self) -> str:
        members = len(self.engine.weights)
        count = sum(map(parameter_count, self.engine.model_specs))
        kind = f"ensemble of {members} models" if members > 1 else "model"
        dtype = np.dtype(self.engine.model_specs[0].dtype).name
        return f"<t2t {kind}: {self.metadata}, {count:,} parameters, computing in {dtype}>"

    def options(
        self,
        beam: int | None,
        alpha: float | None,
        n: int | None,
        no_repeat: int | None,
        sampling: dict[str, Any] | None = None,
        shortlist: bool = False,
    ) -> SearchOptions:
        """Check a call's arguments, and fill in the model's defaults."""
        validate(Searching, {"n": n, "no_repeat": no_repeat}, "the arguments")
        defaults = self.metadata.decode.model_dump()
        defaults["beam"] = n if sampling is not None else max(defaults["beam"], n or 1)
        overrides = {key: v for key, v in {"beam": beam, "alpha": alpha}.items() if v is not None}
        decode = validate(DecodeConfig, defaults | overrides, "the arguments")
        if n and n > decode.beam:
            raise UserError(f"A beam of {decode.beam} cannot find the {n} best. Widen it.")
        sampler = None if sampling is None else validate(Sampling, sampling, "the arguments")
        options = SearchOptions(decode, n or decode.beam, no_repeat, sampler, shortlist=shortlist)
        self.engine.check_shortlist(options, self.tokenizer.source is self.tokenizer)
        return options

    def translator(
        self,
        options: SearchOptions,
        glossary: Terms | None = None,
        split: bool = True,
        align: bool = False,
    ) -> Translator:
        task = self.metadata.task.as_translation()
        task.encode([""])  # Fails now if a language is yet to be chosen.
        terms = glossary_of(glossary, (task.source_lang, task.target_lang))
        return Translator(self.engine, Pipeline(task, terms, split, align), options)

    def predict_lines(
        self,
        lines: list[str],
        split: bool = True,
        raw: bool = False,
        first: int = 1,
        show: Callable[[int], None] = lambda done: None,
        truncate: bool = False,
    ) -> list[str]:
        if (model := self.for_prediction()) is not self:
            return model.predict_lines(lines, split, raw, first, show, truncate)
        task, options = self.metadata.task, self.options(None, None, 1, None)
        if isinstance(task, TextToText):
            task.check_input(list(map(task.tidy, lines)), first, truncate, raw)
            split = False  # It has no sentences.
        elif truncate:
            raise UserError(f"Only summaries and prompts are truncated. This is for {task.name}.")
        if isinstance(task, Translation) and not raw:
            results = self.translator(options, split=split).lines(lines, None, first, show)
            return [candidates[0].text for candidates in results]
        answers: list[str] = []
        failures: list[UnreadableFile] = []

        def answer(portion: list[str]) -> list[str]:
            done = len(answers)
            if not isinstance(task, GenerationTask):
                probabilities = self.classify_lines(portion, first + done)
                return list(map(Classification.likeliest, probabilities))
            results = model_alone.search(
                self.engine,
                task,
                portion,
                options,
                split,
                first=first + done,
                show=lambda more: show(done + more),
            )
            return [candidates[0].text for candidates in results]

        for _, portion in self._portions(lines):
            while portion:
                try:
                    answers += answer(portion)
                    break
                except UnreadableFile as failure:
                    place = failure.line - first - len(answers)
                    answers += [*answer(portion[:place]), ""]
                    failures.append(failure.with_traceback(None))
                    portion = portion[place + 1 :]
        if failures:
            raise IncompleteOutputs(answers, failures)
        return answers

    def classify_lines(self, lines: list[str], first: int = 1) -> list[dict[str, float]]:
        task = self.metadata.task
        if not isinstance(task, Classification):
            raise UserError(f"This model is for {task.name}, and has no classes.")
        log_probs = self.engine.classify(task.encode(lines, first))
        if not np.isfinite(log_probs).all():
            raise UserError(NOT_FINITE)
        return list(map(task.probabilities, lines, log_probs))

    def score_lines(
        self, sources: list[str], targets: list[str], align: bool, first: int = 1
    ) -> list[PairScore]:
        task = self.metadata.task.as_translation() if align else self.metadata.text_task
        return model_alone.score(self.engine, task, sources, targets, align, first)

    def with_languages(
        self, source_lang: str | None = None, target_lang: str | None = None
    ) -> Self:
        """This model in another of its `directions`. The two share their weights."""
        task = self.metadata.task.with_languages(source_lang, target_lang, "This model")
        return self._with(replace(self.metadata, task=task))

    def for_prediction(self) -> Self:
        metadata = self.metadata.for_prediction()
        return self if metadata is self.metadata else self._with(metadata)

    def _with(self, metadata: ModelMetadata) -> Self:
        turned, engine, task = copy.copy(self), self.engine, metadata.task
        turned.metadata = metadata
        specs = tuple(
            replace(spec, start_id=task.tokenizer.start_id) for spec in engine.model_specs
        )
        if (specs, task.framing) != (engine.model_specs, engine.framing):
            turned.engine = replace(engine, model_specs=specs, framing=task.framing)
        return turned

    @property
    def directions(self) -> list[tuple[str, str]]:
        """The source and target language of each direction that the model is known to have."""
        return self.metadata.task.as_translation().all_directions

    def weights(self) -> Parameters:
        """The weights in host memory, as a model folder holds them."""
        (weights,) = self.weights_of_members()
        return weights

    def weights_of_members(self) -> list[Parameters]:
        devices.check_not_forked()
        if self._unrounded is not None and not self.engine.weights[1:]:
            return [jax.device_get(self._unrounded)]  # The engine's have been rounded to bf16.
        return [transpose_matrices(weights) for weights in jax.device_get(self.engine.weights)]

    def _lines(self, lines: Iterable[str], name: str) -> list[str]:
        return lines_of(lines, name, str, are_paths=self.metadata.task.reads_files)

    def _portions(self, lines: list[str]) -> Iterator[tuple[int, list[str]]]:
        """Yield as many normalized lines as the task takes at once, each time with their offset."""
        task = self.metadata.task
        size = task.lines_at_once or max(1, len(lines))
        for done in range(0, len(lines), size):
            yield done, list(map(task.tidy, lines[done : done + size]))

    def _all(
        self,
        lines: Iterable[str],
        options: SearchOptions,
        split: bool,
        prefixes: Iterable[str] | None,
        align: bool,
        glossary: Terms | None,
        raw: bool,
    ) -> list[list[Candidate]]:
        task = self.metadata.task.as_translation()
        if raw and glossary is not None:
            raise UserError("raw is the model alone, so it takes no glossary.")
        lines = lines_of(lines, "lines to translate", task.tidy if raw else str)
        prefixes = None if prefixes is None else lines_of(prefixes, "prefixes")
        with progress("Translating", len(lines)) as show:
            if raw:
                return model_alone.search(
                    self.engine, task, lines, options, split, prefixes, align, show=show
                )
            return self.translator(options, glossary, split, align).lines(lines, prefixes, 1, show)

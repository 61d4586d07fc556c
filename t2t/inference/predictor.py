"""The `Predictor`: a model on the devices that translates, scores or classifies text."""

import copy
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, BinaryIO, Self, TypedDict, Unpack

import jax
import numpy as np
from jax.sharding import Mesh

from t2t.backends import Backend, devices, sharding
from t2t.config import DecodeConfig, Sampling, Searching, validate
from t2t.data.sides import Batch, Side
from t2t.data.text import blank_if_null, refuse_unless_ordered, validate_sentences
from t2t.data.tokenizers.protocol import Tokenizer
from t2t.decoding.engine import Engine, SearchOptions
from t2t.decoding.requests import Steps
from t2t.errors import IncompleteOutputs, UnreadableFile, UserError
from t2t.inference import flax_modules
from t2t.inference.dispatch import (
    Candidate,
    PairScore,
    TranslatedDocument,
    answer_lines,
    check_prefix_count,
    label_probabilities,
    score_pairs,
    translate_document,
)
from t2t.inference.trained_model import TrainedModel
from t2t.localize import documents
from t2t.localize.glossary import Glossary, Terms, glossary_of
from t2t.localize.report import Report
from t2t.model import Transformer
from t2t.model.weights import lay_out_for_decoding, parameter_count, transpose_matrices
from t2t.parameters import Parameters
from t2t.runs.model_folder import ModelMetadata
from t2t.runtime import outputs
from t2t.runtime.console import notice, progress, warn
from t2t.runtime.files import is_path, locate
from t2t.runtime.streams import decode_text, encode_like, open_bytes, open_output, plain_name
from t2t.tasks.translation import Translation

Progress = Callable[[int], None]
"""A callback that gets the number of lines that are done."""


class _Options(TypedDict, total=False):
    """The arguments of `Predictor.translate`, which the other methods that translate take too."""

    beam: int | None
    alpha: float | None
    split: bool
    prefixes: Iterable[str] | None
    no_repeat: int | None
    glossary: Terms | None
    raw: bool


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
        dtype = Backend.of(mesh).compute_dtype(precision)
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
        lines = self.metadata.task.check_lines(lines, "lines")
        with progress("Predicting", len(lines)) as show:
            batches = self.predict_batches(
                [lines], split=split, raw=raw, truncate=truncate, on_progress=show
            )
            return list(chain.from_iterable(batches))

    def probabilities(self, lines: Iterable[str]) -> list[dict[str, float]]:
        """For each line, a classifier's probability of each label. A blank line gets none."""
        task = self.metadata.task
        if not task.labels:
            raise UserError(f"This model is for {task.name}, and has no classes.")
        options = replace(self.options(), best=len(task.labels))
        batches = self._answer_batches([lines], partial(answer_lines, task), options)
        return [label_probabilities(task, each) for batch in batches for each in batch]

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
    ) -> list[str]:
        """One translation for each line, in order. `beam` and `alpha` default to the model's.

        A line is translated sentence by sentence, unless `split` is false. Its translation begins
        with its entry of `prefixes`, and no sentence has the same `no_repeat` tokens twice.

        Placeholders, addresses, tags, layout and whatever the vocabulary lacks come through
        unchanged, unless `raw` asks for the model alone. A `glossary` is a table's file, a
        dictionary from each term to one or several translations, or a list of pairs.

        `lines` may be a column of pandas. An empty cell gets an empty translation.
        """
        results = self._translate_all(
            lines,
            prefixes,
            beam=beam,
            alpha=alpha,
            split=split,
            no_repeat=no_repeat,
            glossary=glossary,
            raw=raw,
        )
        return [candidates[0].text for candidates in results]

    def stream(
        self, lines: Iterable[str], *, batch_lines: int = 512, **options: Unpack[_Options]
    ) -> Iterator[str]:
        """`translate`, lazily, for any iterable, such as an open file or an endless generator.

        It reads `batch_lines` lines at a time, and yields their translations before it reads on.
        Give 1 if the next line depends on the last translation.
        """
        if not isinstance(batch_lines, int) or batch_lines < 1:
            raise UserError(f"batch_lines is {batch_lines!r}. Give a whole number from 1.")
        refuse_unless_ordered(lines, "lines to translate")
        remaining = iter(lines)
        batches = iter(lambda: list(islice(remaining, batch_lines)), [])
        results = chain.from_iterable(self.translate_batches(batches, **options))
        return (best.text for best, *_ in results)

    def translate_file(
        self,
        path: str | os.PathLike[str] | BinaryIO,
        output: str | os.PathLike[str] | BinaryIO | None = None,
        *,
        format: str | None = None,
        glossary: Terms | None = None,
        beam: int | None = None,
        alpha: float | None = None,
        encoding: str | None = None,
        split: bool = True,
        no_repeat: int | None = None,
        sampling: Mapping[str, Any] | None = None,
    ) -> TranslatedDocument:
        """Translate a document's text, and leave all else in it as it was.

        `format` is text, html, markdown, xliff, po, srt, vtt or json, and by default follows the
        file's ending. The translation is returned, and written to any `output` in UTF-8. It is a
        string that also has `translated`, the number of segments that were translated, and `left`,
        the `line` and the `reason` of each segment that was left as it was.

        `path` and `output` may also be open binary files. `sampling` is as for `translate_batches`.
        """
        source, target = (locate(each) if is_path(each) else None for each in (path, output))
        kind = documents.format_of(plain_name(source) if source else "", format)
        if target:
            inputs = [locate(each) for each in (path, glossary) if is_path(each)]
            outputs.check_file(target, *inputs)
        options = self.options(beam, alpha, 1, no_repeat, sampling)
        task, terms = self._translation_with(glossary)
        languages, name = (task.source_lang, task.target_lang), str(source or "The input")
        with open_bytes(locate(path)) if is_path(path) else nullcontext(path) as file:
            content = file.read()
        documents.refuse_binary(content, name)
        document = documents.read(decode_text(content, name, encoding), kind, name, languages)
        with progress("Translating", count := len(document.segments)) as show:
            steps = translate_document(task, document, terms, split)
            text = self.engine.run(steps, options, lambda share: show(int(share * count)))
        if output is not None:
            with open_output(locate(output)) if is_path(output) else nullcontext(output) as file:
                file.write(encode_like(text, content))
        return text

    def candidates(
        self,
        lines: Iterable[str],
        *,
        n: int | None = None,
        align: bool = False,
        **options: Unpack[_Options],
    ) -> list[list[Candidate]]:
        """For each line, its `n` best translations, with the best first.

        `n` defaults to the beam. With `align`, each candidate links its words to the line's.
        `options` are those of `translate`.
        """
        return self._translate_all(lines, n=n, align=align, **options)

    def sample(
        self,
        lines: Iterable[str],
        *,
        n: int = 1,
        temperature: float = 1.0,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int = 0,
        align: bool = False,
        **options: Unpack[_Options],
    ) -> list[list[Candidate]]:
        """For each line, `n` translations sampled at random.

        The same line and seed give the same samples. `align` is as for `candidates`, and `options`
        are those of `translate`, except `beam`.
        """
        sampling = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "seed": seed}
        return self._translate_all(lines, n=n, align=align, sampling=sampling, **options)

    def score(
        self, sources: Iterable[str], targets: Iterable[str], *, align: bool = False
    ) -> list[PairScore]:
        """The log-probability of each target as the translation of its source."""
        (scores,) = self.score_batches([(sources, targets)], align=align)
        return scores

    def translate_batches(
        self,
        batches: Iterable[Iterable[str]],
        *,
        n: int | None = 1,
        beam: int | None = None,
        alpha: float | None = None,
        sampling: Mapping[str, Any] | None = None,
        split: bool = True,
        prefixes: Iterable[str] | None = None,
        no_repeat: int | None = None,
        align: bool = False,
        glossary: Terms | None = None,
        raw: bool = False,
        summarize: bool = False,
        on_progress: Progress | None = None,
    ) -> Iterator[list[list[Candidate]]]:
        """Yield the `candidates` of each batch of lines, before the next batch is read.

        This is for input that is too large for memory, or that arrives over time. Messages count
        lines across all batches, and `prefixes` has one entry for each of those lines. `sampling`
        is a dictionary with any of `sample`'s temperature, top_k, top_p and seed.

        A notice at the end says how many segments were translated, if some were not or if
        `summarize` is true. `on_progress` is called with the number of lines that are done.
        """
        options = self.options(beam, alpha, n, no_repeat, sampling)
        if raw and glossary is not None:
            raise UserError("raw is the model alone, so it takes no glossary.")
        if isinstance(prefixes, Sized):  # An iterator is checked as it is read, and may be endless.
            prefixes = validate_sentences(prefixes, "prefixes")
        (task, terms), report = self._translation_with(glossary), Report(warn)
        steps = partial(answer_lines, task, split=split, raw=raw, align=align, glossary=terms)
        steps = partial(steps, prefixes=None if prefixes is None else iter(prefixes), report=report)
        yield from self._answer_batches(batches, steps, options, on_progress)
        report.finish(notice)
        if summarize or report.left:
            notice(report.summary)

    def predict_batches(
        self,
        batches: Iterable[Iterable[str]],
        *,
        split: bool = True,
        raw: bool = False,
        truncate: bool = False,
        on_progress: Progress | None = None,
    ) -> Iterator[list[str]]:
        """Yield lists of `predict`'s outputs, all of a batch's before the next batch is read.

        The error about media files that cannot be read comes after the last list.
        """
        model, report = self.for_prediction(), Report(warn)
        task = model.metadata.task.with_tolerance(truncate, ignore_unknown=raw)
        task.check_direction()
        failures: list[UnreadableFile] = []
        steps = partial(answer_lines, task, split=split, raw=raw, report=report, failures=failures)
        all_outputs: list[str] = []
        for batch in model._answer_batches(batches, steps, model.options(), on_progress):
            yield (texts := [best.text for best, *_ in batch])
            # Keep the outputs for `IncompleteOutputs`, which only media files can cause. A text
            # task's outputs might not fit in memory.
            all_outputs += texts if task.media else []
        report.finish(notice)
        if failures:
            raise IncompleteOutputs(all_outputs, failures)

    def score_batches(
        self, batches: Iterable[tuple[Iterable[str], Iterable[str]]], *, align: bool = False
    ) -> Iterator[list[PairScore]]:
        """Yield the `score` of each batch of (sources, targets), before the next batch is read."""
        task = self.metadata.task.as_translation() if align else self.metadata.task
        # This raises if the model cannot score pairs, even when there are no batches.
        task.encode_pairs([], [], self.engine.most_tokens)
        first = 1
        for sources, targets in batches:
            yield (scores := score_pairs(self.engine, task, sources, targets, first, align))
            first += len(scores)

    @property
    def tokenizer(self) -> Tokenizer:
        """The model's tokenizer. `encode(texts)` gives each text's ids, with the end token.

        `decode(ids)` gives a text, `size` is the number of tokens, and `pieces` has each token's
        spelling.
        """
        return self.metadata.task.tokenizer

    def batch(self, sources: Iterable[str], targets: Iterable[str]) -> Batch:
        """Tokenize pairs into a `Batch` for `module()`, with any task prefix or language token.

        Each row of the batch holds one pair.
        """
        sides = validate_sentences(sources, "sources"), validate_sentences(targets, "targets")
        if not (pairs := self.metadata.task.encode_pairs(*sides, self.engine.most_tokens)):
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
        """A copy of this model that is not on the devices."""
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
        beam: int | None = None,
        alpha: float | None = None,
        n: int | None = 1,
        no_repeat: int | None = None,
        sampling: Mapping[str, Any] | None = None,
    ) -> SearchOptions:
        """Validate a call's arguments for the search, and fill in the model's defaults."""
        validate(Searching, {"n": n, "no_repeat": no_repeat}, "the arguments")
        if sampling is not None and beam:
            raise UserError("Sampling has no beam. For several samples, give --n-best, or n=.")
        defaults = self.metadata.decode.model_dump()
        defaults["beam"] = n if sampling is not None else max(defaults["beam"], n or 1)
        overrides = {key: v for key, v in {"beam": beam, "alpha": alpha}.items() if v is not None}
        decode = validate(DecodeConfig, defaults | overrides, "the arguments")
        if n and n > decode.beam:
            raise UserError(f"A beam of {decode.beam} cannot find the {n} best. Widen the beam.")
        sampler = None if sampling is None else validate(Sampling, dict(sampling), "the arguments")
        return SearchOptions(decode, n or decode.beam, no_repeat, sampler)

    def with_languages(
        self, source_lang: str | None = None, target_lang: str | None = None
    ) -> Self:
        """This model set to other languages, from its `directions`. The weights are not copied."""
        task = self.metadata.task.with_languages(source_lang, target_lang, "This model")
        return self._with_metadata(replace(self.metadata, task=task))

    def with_decode(self, decode: DecodeConfig) -> Self:
        """This model with other default settings for the search. The weights are not copied."""
        return self._with_metadata(replace(self.metadata, decode=decode))

    def for_prediction(self) -> Self:
        """This model as `predict` runs it. A T5 with no target language reads lines as prompts."""
        metadata = self.metadata.for_prediction()
        return self if metadata is self.metadata else self._with_metadata(metadata)

    def _with_metadata(self, metadata: ModelMetadata) -> Self:
        model, engine, task = copy.copy(self), self.engine, metadata.task
        model.metadata = metadata
        specs = tuple(
            replace(spec, start_id=task.tokenizer.start_id) for spec in engine.model_specs
        )
        if (specs, task.framing) != (engine.model_specs, engine.framing):
            model.engine = replace(engine, model_specs=specs, framing=task.framing)
        return model

    @property
    def directions(self) -> list[tuple[str, str]]:
        """The source and target language of each direction that the model is known to have."""
        return self.metadata.task.as_translation().all_directions

    def weights(self) -> Parameters:
        """The weights in host memory, as a model folder holds them."""
        (weights,) = self.weights_of_members()
        return weights

    def weights_of_members(self) -> list[Parameters]:
        """The `weights` of each model of an ensemble, or of the one model."""
        devices.check_not_forked()
        if self._unrounded is not None and not self.engine.weights[1:]:
            # Return the original weights, because the engine's copy has been rounded to bf16.
            return [jax.device_get(self._unrounded)]
        return [transpose_matrices(weights) for weights in jax.device_get(self.engine.weights)]

    def _translation_with(self, glossary: Terms | None) -> tuple[Translation, Glossary | None]:
        """The task, which must be a translation in a chosen direction, and the glossary's terms."""
        task = self.metadata.task.as_translation()
        task.check_direction()
        return task, glossary_of(glossary, (task.source_lang, task.target_lang))

    def _translate_all(
        self, lines: Iterable[str], prefixes: Iterable[str] | None = None, **options: Any
    ) -> list[list[Candidate]]:
        """`translate_batches` for a single batch, with a progress bar."""
        lines = validate_sentences(blank_if_null(lines), "lines to translate", str)
        if prefixes is not None:
            check_prefix_count(prefixes := validate_sentences(prefixes, "prefixes"), lines)
        with progress("Translating", len(lines)) as show:
            (results,) = self.translate_batches(
                [lines], prefixes=prefixes, on_progress=show, **options
            )
        return results

    def _answer_batches(
        self,
        batches: Iterable[Iterable[str]],
        steps: Callable[[list[str], int], Steps[list[list[Candidate]]]],
        options: SearchOptions,
        on_progress: Progress | None = None,
    ) -> Iterator[list[list[Candidate]]]:
        """Run `steps(lines, first line number)` on each batch, and yield the lines' candidates.

        The task may first split a batch into smaller ones, to limit memory.
        """
        task, done = self.metadata.task, 0

        def show_share(share: float) -> None:
            if on_progress:
                on_progress(done + int(share * len(lines)))

        for batch in batches:
            for lines in task.split_batch(task.check_lines(batch, "lines")):
                yield self.engine.run(steps(lines, done + 1), options, show_share)
                done += len(lines)

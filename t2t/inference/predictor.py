"""The `Predictor`: a model on the devices that translates, scores or classifies text."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, Self

import jax
import numpy as np
from jax.sharding import Mesh

from t2t.checkpoint.model_folder import ModelMetadata
from t2t.config import DecodeConfig, Sampling, Searching, validate
from t2t.data.sides import Source
from t2t.data.text import lines_of
from t2t.decoding.engine import Engine, SearchOptions
from t2t.decoding.inference_layers import laid_out, transposed
from t2t.decoding.slots import Hypothesis
from t2t.distributed import devices, sharding
from t2t.errors import UserError
from t2t.inference.alignment import Link, links, words_of_outputs, words_of_text
from t2t.parameters import Parameters
from t2t.system.console import progress
from t2t.tasks.classification.task import Classification
from t2t.tasks.task import GenerationTask

_FILES_AT_ONCE = 256
NOT_FINITE = "The model's output is not finite: its weights are damaged or diverged."


@dataclass(frozen=True)
class Candidate:
    """One translation of a line, with its log-probability over the length penalty as `score`."""

    text: str
    score: float
    """The log-probability over the length penalty. Higher is better."""
    alignment: list[Link] | None = None
    """Pairs of (source word, target word), counted from 0, if an alignment was asked for."""


@dataclass(frozen=True)
class PairScore:
    """How likely a model finds a given translation, which has `tokens` tokens."""

    log_probability: float
    """The log-probability of the target and its end token, given the source."""
    tokens: int
    alignment: list[Link] | None = None


class Predictor:
    """A loaded model, as `t2t.load` returns it. No call changes it, so threads can share one."""

    def __init__(
        self,
        metadata: ModelMetadata,
        parameters: Parameters,
        steps: Sequence[int],
        mesh: Mesh,
        precision: str,
    ) -> None:
        tokenizer = metadata.task.tokenizer.without_head
        dtype = devices.compute_dtype(precision, mesh.devices.flat[0])
        model_spec = metadata.spec(dtype)
        self.metadata = metadata
        # The steps of the checkpoints that were averaged into these weights.
        self.steps = list(steps)
        weights = sharding.to_devices_read_only(laid_out(parameters, dtype), mesh)
        self._unrounded = None if dtype == np.float32 else parameters
        ids = tokenizer.end_id, tokenizer.unusable_ids, tokenizer.blank_ids
        self.engine = Engine((model_spec,), [weights], mesh, *ids)

    def predict(self, lines: Iterable[str], *, split: bool = True) -> list[str]:
        """One output for each line, whatever the task: a label, a tree, or text.

        For a model of speech, images or video, each line is the path of a file.
        """
        lines = self._lines(lines, "lines")
        with progress("Predicting", len(lines)) as show:
            return self.predict_lines(lines, split, show=show)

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
    ) -> list[str]:
        """One translation for each line, in order. `beam` and `alpha` default to the model's.

        A line is translated sentence by sentence, unless `split` is false. Its translation begins
        with its entry of `prefixes`, and no sentence has the same `no_repeat` tokens twice.
        """
        options = self.options(beam, alpha, 1, no_repeat)
        return [hypotheses[0].text for hypotheses in self._all(lines, options, split, prefixes)]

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
    ) -> list[list[Candidate]]:
        """For each line, its `n` best translations, with the best first.

        `n` defaults to the beam.
        """
        return self._all(lines, self.options(beam, alpha, n, no_repeat), split, prefixes, align)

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
    ) -> list[list[Candidate]]:
        """For each line, `n` translations sampled at random.

        The same line and seed give the same ones.
        """
        sampling = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "seed": seed}
        return self._all(
            lines, self.options(None, None, n, no_repeat, sampling), split, prefixes, align
        )

    def score(
        self, sources: Iterable[str], targets: Iterable[str], *, align: bool = False
    ) -> list[PairScore]:
        """The log-probability of each target as the translation of its source."""
        sources, targets = lines_of(sources, "sources"), lines_of(targets, "targets")
        return self.score_lines(sources, targets, align)

    def options(
        self,
        beam: int | None,
        alpha: float | None,
        n: int | None,
        no_repeat: int | None,
        sampling: dict[str, Any] | None = None,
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
        return SearchOptions(decode, n or decode.beam, no_repeat, sampler)

    def predict_lines(
        self,
        lines: list[str],
        split: bool = True,
        first: int = 1,
        show: Callable[[int], None] = lambda done: None,
    ) -> list[str]:
        answers: list[str] = []
        options = self.options(None, None, 1, None)

        def show_more(more: int) -> None:
            show(len(answers) + more)

        for done, portion in self._portions(lines):
            if isinstance(self.metadata.task, GenerationTask):
                hypotheses = self.search_lines(
                    portion, options, split, None, False, first + done, show_more
                )
                answers += [candidates[0].text for candidates in hypotheses]
            else:
                answers += map(Classification.likeliest, self.classify_lines(portion, first + done))
        return answers

    def classify_lines(self, lines: list[str], first: int = 1) -> list[dict[str, float]]:
        task = self.metadata.task
        if not isinstance(task, Classification):
            raise UserError(f"This model is for {task.name}, and has no classes.")
        log_probs = self.engine.classify(task.encode(lines, first))
        if not np.isfinite(log_probs).all():
            raise UserError(NOT_FINITE)
        return list(map(task.probabilities, lines, log_probs))

    def search_lines(
        self,
        lines: list[str],
        options: SearchOptions,
        split: bool,
        prefixes: list[str] | None,
        align: bool,
        first: int = 1,
        show: Callable[[int], None] = lambda done: None,
    ) -> list[list[Candidate]]:
        """Decode lines that are already normalized, and return each one's candidates.

        `first` is the line number of `lines[0]`, for messages.
        """
        inputs = self._writing.encode(lines, split, first)
        sources = [source for parts in inputs for source in parts]
        openings = None
        if prefixes is not None:
            openings = self.metadata.translation.encode_prefixes(prefixes, inputs, first)
        hypotheses = self.engine.search(
            sources, options, openings, lambda done: show(done * len(lines) // len(sources))
        )
        if not all(hypotheses):
            raise UserError(NOT_FINITE)
        results = iter(
            zip(
                hypotheses,
                self._attentions(sources, hypotheses) if align else hypotheses,
                strict=True,
            )
        )
        candidates = []
        for line, parts in zip(lines, inputs, strict=True):
            # The n-th candidate of a line that was cut joins the n-th of each part.
            by_part = [zip(*result, strict=True) for result in islice(results, len(parts))]
            ranks = list(zip(*by_part, strict=False)) or [()]
            candidates.append([self._candidate(line, rank, align) for rank in ranks])
        return candidates

    def score_lines(
        self, sources: list[str], targets: list[str], align: bool, first: int = 1
    ) -> list[PairScore]:
        task, scores = self.metadata.translation, {}
        pairs = task.encode_pairs(sources, targets, self.engine.most_tokens, first)
        for number, (log_probs, attention) in self.engine.score_pairs(pairs):
            if not np.isfinite(log_probs).all():
                raise UserError(NOT_FINITE)
            alignment = None
            if align:
                words = words_of_text(task.tokenizer, targets[number])
                alignment = links(task, sources[number], words, [attention])
            scores[number] = PairScore(float(log_probs.sum()), len(log_probs), alignment)
        return [scores[number] for number in range(len(pairs))]

    def with_others(self, others: Sequence["Predictor"]) -> Self:
        """An ensemble of this model and `others`, with this one's settings.

        They must share a vocabulary.
        """
        members: list[Predictor] = [self, *others]
        engines = [member.engine for member in members]
        model_specs = tuple(model_spec for engine in engines for model_spec in engine.model_specs)
        weights = [member for engine in engines for member in engine.weights]
        ensemble = copy.copy(self)
        ensemble.engine = replace(self.engine, model_specs=model_specs, weights=weights)
        longest = min(member.metadata.task.max_length for member in members)
        task = replace(self.metadata.task, max_length=longest)
        ensemble.metadata = replace(self.metadata, task=task)
        return ensemble

    def weights(self) -> Parameters:
        """The weights in host memory, as a model folder holds them."""
        (weights,) = self.engine.weights
        if self._unrounded is not None:  # The engine's have been rounded to bf16.
            return jax.device_get(self._unrounded)
        return transposed(jax.device_get(weights))

    def _lines(self, lines: Iterable[str], name: str) -> list[str]:
        task = self.metadata.task
        return lines_of(lines, name, task.tidy, are_paths=task.reads_files)

    @property
    def _writing(self) -> GenerationTask:
        task = self.metadata.task
        return task if isinstance(task, GenerationTask) else self.metadata.translation

    def _portions(self, lines: list[str]) -> Iterator[tuple[int, list[str]]]:
        """Yield as many of `lines` as the task takes at once, each time with their offset."""
        size = self.metadata.task.lines_at_once or max(1, len(lines))
        return ((done, lines[done : done + size]) for done in range(0, len(lines), size))

    def _all(
        self,
        lines: Iterable[str],
        options: SearchOptions,
        split: bool,
        prefixes: Iterable[str] | None,
        align: bool = False,
    ) -> list[list[Candidate]]:
        lines = lines_of(lines, "lines to translate", self.metadata.translation.tidy)
        prefixes = None if prefixes is None else lines_of(prefixes, "prefixes")
        with progress("Translating", len(lines)) as show:
            return self.search_lines(lines, options, split, prefixes, align, show=show)

    def _attentions(
        self, sources: Sequence[Source], hypotheses: list[list[Hypothesis]]
    ) -> Iterator[list[Any]]:
        end = self.metadata.task.tokenizer.end_id
        each = zip(sources, hypotheses, strict=True)
        pairs = [(source, [*output.tokens, end]) for source, outputs in each for output in outputs]
        readings = dict(self.engine.score_pairs(pairs))
        in_order = (readings[number].attention for number in range(len(pairs)))
        return (list(islice(in_order, len(outputs))) for outputs in hypotheses)

    def _candidate(
        self, line: str, parts: Sequence[tuple[Hypothesis, Any]], align: bool
    ) -> Candidate:
        outputs, alignment = [hypotheses.tokens for hypotheses, _ in parts], None
        if align:
            task = self.metadata.translation
            words = list(words_of_outputs(task, outputs))
            alignment = links(task, line, words, [attention for _, attention in parts])
        text = self._writing.render(line, outputs)
        return Candidate(text, sum(hypotheses.score for hypotheses, _ in parts), alignment)

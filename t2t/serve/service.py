"""The model's answers to the server's requests. It knows nothing of HTTP but status codes."""

import base64
from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from itertools import islice
from typing import Any

import numpy as np

from t2t.data.sides import Source
from t2t.decoding.buckets import forced_width
from t2t.decoding.slots import Hypothesis
from t2t.errors import UserError
from t2t.inference import attention_maps
from t2t.inference.predictor import NOT_FINITE, Predictor
from t2t.serve import codes, protocol
from t2t.serve.batcher import Batcher, WorkQueue
from t2t.serve.documents import Document
from t2t.serve.protocol import HTTPError
from t2t.tasks.classification.task import Classification
from t2t.tasks.task import GenerationTask
from t2t.tasks.translation import Translation
from t2t.text import languages

_CLASSIFIED_AT_ONCE = 64


class Service:
    def __init__(self, predictor: Predictor, beam: int | None, most_requests: int) -> None:
        self._engine, self.task = predictor.engine, predictor.metadata.task
        if self.task.reads_files:
            raise UserError("This model reads media files, and only text is served.")
        self._options = predictor.options(beam, None, None, None)
        self._searches: dict[int, WorkQueue] = {}  # By the highest limit that each takes.
        self._between = lru_cache(256)(self._translation)
        spellings = [self.task.source_lang, self.task.target_lang, *self.task.choices]
        self.codes = codes.codes_of(list(filter(None, spellings)))
        self.offers = _offers(self.task, self.codes) if isinstance(self.task, Translation) else []
        self.batcher = Batcher(self._lanes(), most_requests)

    async def translate(self, question: protocol.TranslateRequest) -> dict[str, Any]:
        is_auto = question.source.lower() == "auto"
        task = self._between(None if is_auto else question.source, question.target)
        read = Document.of_html if question.format == "html" else Document.of_text
        documents = list(map(read, question.texts))
        wanted = min(1 + question.alternatives, self._options.best)
        lines = [line for document in documents for line in document.lines]
        written, versions = iter(await self._write(task, lines, wanted)), []
        for document in documents:
            translations = list(islice(written, len(document.lines)))
            filled = (
                document.filled(line[rank] for line in translations) for rank in range(wanted)
            )
            versions.append(list(dict.fromkeys(filled)))
        answer: dict[str, list[Any]] = {"translatedText": [texts[0] for texts in versions]}
        if question.alternatives:
            answer["alternatives"] = [texts[1:] for texts in versions]
        if is_auto:
            source = {"language": self.codes.get(task.source_lang, task.source_lang)}
            answer["detectedLanguage"] = [
                source | _certainty(task, document.lines) for document in documents
            ]
        return _as_asked(answer, question)

    async def predict(self, question: protocol.PredictRequest) -> dict[str, Any]:
        task = self._between(None, question.target) if self.offers else self.task
        lines = list(map(task.tidy, question.texts))
        if isinstance(task, GenerationTask):
            written = await self._write(task, lines, wanted=1)
            return _as_asked({"prediction": [texts[0] for texts in written]}, question)
        assert isinstance(task, Classification)
        rows = await self.batcher.answer([(self._passes, ids) for ids in task.encode(lines)])
        if not np.isfinite(rows).all():
            raise HTTPError(500, NOT_FINITE)
        probabilities = list(map(task.probabilities, lines, rows))
        labels = list(map(task.likeliest, probabilities))
        return _as_asked({"prediction": labels, "probabilities": probabilities}, question)

    async def detect(self, question: protocol.DetectRequest) -> list[dict[str, Any]]:
        language, chance = languages.identifier().classify(question.q[: languages.SAMPLE])
        return [{"language": codes.code_of(language), "confidence": round(100 * float(chance), 1)}]

    async def attention(self, question: protocol.AttentionRequest) -> dict[str, Any]:
        """The attention maps for one sentence of the text, with each weight as a byte."""
        task = self._between(None, question.target)
        lines = task.encode(Document.of_text(question.q).lines, split=True)
        sources = [source for parts in lines for source in parts]
        if question.sentence >= len(sources):
            raise HTTPError(400, f"The text has {len(sources):,} sentences, counted from 0.")
        source = sources[question.sentence]
        (hypotheses,) = await self._search(task, [source], self._options.best)
        target = [*_nth(hypotheses, question.alternative).tokens, task.tokenizer.end_id]
        if max(len(source), len(target)) > attention_maps.LONGEST:
            raise HTTPError(413, f"Attention is shown for up to {attention_maps.LONGEST} subwords.")
        (weights,) = await self.batcher.answer([(self._passes, (source, target))])
        maps = {
            kind: attention_map._asdict()
            | {"shape": attention_map.weights.shape, "weights": _bytes(attention_map.weights)}
            for kind, attention_map in attention_maps.maps_of(
                task.tokenizer, source, target, weights
            ).items()
        }
        return {"sentences": len(sources), "maps": maps}

    def _translation(self, source: str | None, target: str | None) -> Translation:
        if not isinstance(self.task, Translation):
            raise HTTPError(400, f"This model is for {self.task.name}. Use /predict.")
        if not target and not self.task.target_lang:
            raise HTTPError(400, f"target is missing: {', '.join(self.task.choices)}.")
        source, target = (
            asked and codes.spelling_of(asked, self.codes) for asked in (source, target)
        )
        return self.task.with_languages(source, target, "This model")

    async def _write(self, task: GenerationTask, lines: list[str], wanted: int) -> list[list[str]]:
        """For each line, `wanted` answers.

        The n-th joins the n-th hypothesis of each of its sentences.
        """
        inputs = task.encode(lines, True, 1)
        results = iter(
            await self._search(task, [source for parts in inputs for source in parts], wanted)
        )
        by_line = [list(islice(results, len(parts))) for parts in inputs]
        return [
            [
                task.render(line, [_nth(hypotheses, rank).tokens for hypotheses in parts])
                for rank in range(wanted)
            ]
            for line, parts in zip(lines, by_line, strict=True)
        ]

    async def _search(
        self, task: GenerationTask, sources: Sequence[Source], wanted: int
    ) -> list[list[Hypothesis]]:
        inputs = []
        for source in sources:
            if len(source) > task.max_length:
                cause = (
                    f"A sentence has {len(source):,} subwords, and the most is {task.max_length:,}."
                )
                raise HTTPError(413, cause)
            sentence = self._engine.request(source, [], self._options)._replace(wanted=wanted)
            room = max(sentence.limit, sentence.width)
            inputs.append(
                (next(queue for n, queue in self._searches.items() if room <= n), sentence)
            )
        results = await self.batcher.answer(inputs)
        if not all(results):
            raise HTTPError(500, NOT_FINITE)
        return [_distinct(task, hypotheses) for hypotheses in results]

    def _lanes(self) -> list[WorkQueue]:
        engine, task = self._engine, self.task
        if not isinstance(task, GenerationTask):
            counts = 1, engine.mesh.size + 1  # Batches no larger than the mesh are compiled apart.
            batches = [
                [source] * count for source in _of_each_width(task.max_length) for count in counts
            ]
            warmup_calls = [partial(engine.classify, batch) for batch in batches]
            self._passes = WorkQueue(self._classify, _CLASSIFIED_AT_ONCE, warmup_calls)
            return [self._passes]
        for stream in engine.online_schedulers(self._options, task.max_length):
            self._searches[stream.longest] = WorkQueue(
                stream.step, stream.capacity, stream.warmup_calls()
            )
        if not self.offers:
            return [*self._searches.values()]
        sides = _of_each_width(min(attention_maps.LONGEST, max(self._searches)))
        looks = [partial(engine.attention, side, side) for side in sides]
        self._passes = WorkQueue(self._look, 1, [*looks, languages.identifier])
        return [*self._searches.values(), self._passes]

    def _classify(self, sources: Mapping[int, list[int]]) -> dict[int, np.ndarray]:
        return dict(zip(sources, self._engine.classify(list(sources.values())), strict=True))

    def _look(self, pairs: Mapping[int, Any]) -> dict[int, Any]:
        return {number: self._engine.attention(*pair) for number, pair in pairs.items()}


def _offers(task: Translation, code_of: Mapping[str, str]) -> list[protocol.LanguageInfo]:
    if not task.source_lang or not task.targets:
        raise UserError("This model does not name its languages. Give --from and --to.")
    source, targets = (
        code_of[task.source_lang],
        list(dict.fromkeys(map(code_of.__getitem__, task.targets))),
    )
    return [
        protocol.LanguageInfo(
            code=code, name=languages.full_name(code), targets=targets if code == source else []
        )
        for code in dict.fromkeys([source, *targets])
    ]


def _of_each_width(most: int) -> list[list[int]]:
    return [[0] * min(most, width) for width in sorted(set(map(forced_width, range(most + 1))))]


def _distinct(task: GenerationTask, hypotheses: list[Hypothesis]) -> list[Hypothesis]:
    """The hypotheses with distinct text, as different subwords may spell the same."""
    first: dict[str, Hypothesis] = {}
    for hypothesis in hypotheses:
        first.setdefault(
            task.tokenizer.decode(hypothesis.tokens) if hypotheses[1:] else "", hypothesis
        )
    return list(first.values())


def _nth(hypotheses: Sequence[Hypothesis], rank: int) -> Hypothesis:
    return hypotheses[min(rank, len(hypotheses) - 1)]


def _certainty(task: Translation, lines: list[str]) -> dict[str, Any]:
    """The confidence that the text is in the model's source language."""
    ranked = languages.identifier().rank(" ".join(lines)[: languages.SAMPLE])
    source_code = languages.code(task.source_lang)
    chance = sum(chance for label, chance in ranked if languages.code(label) == source_code)
    return {"confidence": round(100 * float(chance), 1)}


def _as_asked(answer: dict[str, list[Any]], question: protocol.BaseRequest) -> dict[str, Any]:
    return (
        {key: values[0] for key, values in answer.items()}
        if isinstance(question.q, str)
        else answer
    )


def _bytes(weights: np.ndarray) -> str:
    return base64.b64encode(np.rint(255 * weights).astype(np.uint8).tobytes()).decode()

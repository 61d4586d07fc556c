"""One served model: its queues of work, and the pipeline run on them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from t2t.backends.buckets import forced_width
from t2t.data.sides import Source
from t2t.decoding.constraints import Phrase
from t2t.decoding.engine import Engine, SearchOptions
from t2t.decoding.records import NOT_FINITE
from t2t.decoding.slots import Hypothesis
from t2t.errors import UserError
from t2t.inference import attention_maps
from t2t.inference.predictor import Predictor
from t2t.localize import alignment
from t2t.localize.pipeline import Pipeline, advance
from t2t.localize.segments import Segment
from t2t.localize.translated import Translated
from t2t.localize.work import Align, Pair, Score, Search, Work
from t2t.serve import text_work
from t2t.serve.batcher import WorkQueue, answer
from t2t.serve.protocol import HTTPError
from t2t.tasks.classification.task import Classification
from t2t.tasks.task import GenerationTask, Task
from t2t.tasks.translation import Translation

_CLASSIFIED_AT_ONCE = 64


class Service:
    def __init__(self, predictor: Predictor, beam: int | None) -> None:
        if predictor.metadata.task.prompt is not None:
            predictor = predictor.for_prediction()
        self._engine, self.task = predictor.engine, predictor.metadata.task
        if self.task.reads_files:
            raise UserError("This model reads media files, and only text is served.")
        self._options = predictor.options(beam, None, None, None)
        self.beam = self._options.best
        # For each kind of search, its queues by the highest limit that each takes.
        self._searches: dict[SearchOptions, dict[int, WorkQueue]] = {}
        self.queues = self._queues()

    async def translate(
        self, pipeline: Pipeline, texts: Sequence[str | Segment], wanted: int
    ) -> list[list[Translated]]:
        engine, translations = self._engine_for(pipeline.task), []
        for group, size in text_work.groups(texts):
            steps = pipeline.steps(group)
            work = await text_work.run(size, partial(advance, steps, None))
            while not isinstance(work, list):
                result = await self._answer(engine, work, wanted)
                work = await text_work.run(size, partial(advance, steps, result))
            translations += work
        return translations

    async def predict(self, texts: list[str]) -> dict[str, list[Any]]:
        """The answers of a model that does not translate."""
        task = self.task
        lines = list(map(task.tidy, texts))
        if isinstance(task, Classification):
            rows = await answer([(self._classes, ids) for ids in task.encode(lines)])
            if not np.isfinite(rows).all():
                raise HTTPError(500, NOT_FINITE)
            probabilities = list(map(task.probabilities, lines, rows))
            labels = list(map(task.likeliest, probabilities))
            return {"prediction": labels, "probabilities": probabilities}
        assert isinstance(task, GenerationTask)
        inputs = task.encode(lines, True, 1)
        results = iter(
            await self._search(self._engine, [source for parts in inputs for source in parts], 1)
        )
        outputs = ([best.tokens for best, *_ in islice(results, len(parts))] for parts in inputs)
        return {"prediction": list(map(task.render, lines, outputs))}

    async def attention(
        self, task: Task, source: list[int], target: list[int]
    ) -> dict[str, np.ndarray]:
        call = partial(self._engine_for(task).attention, source, target)
        (weights,) = await answer([(self._passes, call)])
        return weights

    def _engine_for(self, task: Task) -> Engine:
        """The engine with one direction's language tokens. The compiled programs are shared."""
        return replace(self._engine, framing=task.framing)

    async def _answer(self, engine: Engine, work: Work, wanted: int) -> list[Any]:
        match work:
            case Search(sources, _, phrases, wants_whole_beam):
                wanted = self.beam if wants_whole_beam else wanted
                return await self._search(engine, sources, wanted, phrases)
            case Score(pairs):
                return await answer(
                    [(self._passes, partial(_score, engine, pair)) for pair in pairs]
                )
            case Align(pairs, prefix_length):
                calls = (partial(self._align, engine, pair, prefix_length) for pair in pairs)
                return await answer([(self._passes, call) for call in calls])

    async def _search(
        self,
        engine: Engine,
        sources: Sequence[Source],
        wanted: int,
        phrases: list[list[Phrase]] | None = None,
    ) -> list[list[Hypothesis]]:
        options = self._options if phrases is None else self._options.constrained()
        inputs = []
        for number, source in enumerate(sources):
            if len(source) > (most := self.task.max_length):
                raise HTTPError(
                    413, f"A sentence has {len(source):,} subwords, and the most is {most:,}."
                )
            request = engine.request(source, [], options, phrases[number] if phrases else ())
            room = max(request.limit, request.width)
            queue = next(queue for n, queue in self._searches[options].items() if room <= n)
            inputs.append((queue, request._replace(wanted=wanted)))
        results = await answer(inputs)
        if phrases is None and not all(results):
            raise HTTPError(500, NOT_FINITE)
        return results

    def _queues(self) -> list[WorkQueue]:
        engine, task = self._engine, self.task
        if not isinstance(task, GenerationTask):
            counts = 1, engine.mesh.size + 1  # Batches no larger than the mesh are compiled apart.
            batches = [[source] * n for source in _of_each_width(task.max_length) for n in counts]
            warmup_calls = [partial(engine.classify, batch) for batch in batches]
            self._classes = WorkQueue(self._classify, _CLASSIFIED_AT_ONCE, warmup_calls)
            return [self._classes]
        queues = self._search_queues(self._options)
        if not isinstance(task, Translation):
            return queues
        queues += self._search_queues(self._options.constrained())
        special = max(len(engine.framing.opening), len(engine.framing.closing))
        self.most_attended = min(attention_maps.LONGEST, engine.most_tokens) - special
        widest = min(self.most_attended + special, max(self._searches[self._options]))
        sides = [side[special:] for side in _of_each_width(widest)]
        passes: list[Any] = [partial(engine.attention, side, side) for side in sides]
        passes += [partial(_score, engine, (side, side)) for side in sides]
        self._passes = WorkQueue(_call_each, 1, passes)
        return [*queues, self._passes]

    def _search_queues(self, options: SearchOptions) -> list[WorkQueue]:
        self._searches[options] = {
            scheduler.longest: WorkQueue(
                scheduler.step, scheduler.capacity, scheduler.warmup_calls()
            )
            for scheduler in self._engine.online_schedulers(options, self.task.max_length)
        }
        return list(self._searches[options].values())

    def _classify(self, sources: Mapping[int, list[int]]) -> dict[int, np.ndarray]:
        return dict(zip(sources, self._engine.classify(list(sources.values())), strict=True))

    def _align(self, engine: Engine, pair: Pair, prefix_length: int) -> np.ndarray:
        if max(map(len, pair)) <= self.most_attended:  # The page's program is compiled already.
            attention = engine.attention(*pair)["cross"]
        else:
            ((_, attention),) = engine.cross_attentions([pair])
        return alignment.token_alignment(attention, prefix_length)


def _score(engine: Engine, pair: Pair) -> float:
    return engine.score_pairs([pair])[0].sum()


def _call_each(calls: Mapping[int, Any]) -> dict[int, Any]:
    return {number: call() for number, call in calls.items()}


def _of_each_width(most: int) -> list[list[int]]:
    return [[0] * min(most, width) for width in sorted(set(map(forced_width, range(most + 1))))]

"""Running the models for many clients at once, whose sentences share batches as they arrive.

Only the event loop touches the queues, and only one other thread the devices, so nothing is locked.

Long texts are parsed and protected in further threads, so that they hold up no other request. A
thread cannot be stopped when its client leaves. So a long job is cut into groups of texts, and long
work that cannot be cut waits for a single thread, which drops it if its client has left by then.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from typing import Any, TypeVar

import numpy as np
from starlette.exceptions import HTTPException

from t2t.backends.buckets import forced_width
from t2t.data.sides import Source
from t2t.decoding.engine import Engine
from t2t.decoding.requests import (
    NOT_FINITE,
    AlignRequest,
    Finished,
    Hypothesis,
    ModelRequest,
    Result,
    ScoreRequest,
    SearchRequest,
    Steps,
    TokenPair,
    advance,
)
from t2t.errors import UserError
from t2t.inference import attention_maps
from t2t.inference.predictor import Predictor
from t2t.localize.segments import Segment
from t2t.runtime.console import progress
from t2t.tasks.task import Task

_CLASSIFIED_AT_ONCE = 64
_SHORT_TEXT = 2000  # Work on fewer characters than this is done on the event loop.
_GROUP_CHARACTERS = 50_000  # A few hundred sentences, which are enough to fill a model's batches.
_LONG_TEXT_THREAD = ThreadPoolExecutor(1, "t2t-text")

_Text = TypeVar("_Text", bound=str | Segment)
_Pending = tuple[Any, asyncio.Future[Any]]
"""An input for a `WorkQueue`, and the future that gets its result."""


@dataclass(eq=False)
class WorkQueue:
    """A queue of inputs for one kind of model call, such as beam searches up to some length."""

    step: Callable[[Mapping[int, Any]], Mapping[int, Any]]
    """Takes new inputs by id, runs the model briefly, and returns any finished results by id."""
    capacity: int
    """The most inputs that `step` can work on at a time."""
    warmup_calls: Sequence[Callable[[], object]]
    """Functions that together compile every program that `step` can need."""
    waiting: deque[deque[_Pending]] = field(default_factory=deque)
    """The inputs that `step` has not been given yet, in one queue for each client's request."""
    running: dict[int, asyncio.Future[Any]] = field(default_factory=dict)
    wake: Callable[[], None] = lambda: None
    """Tells the `Batcher` that an input waits."""


class ModelWorker:
    """A served model, which answers `ModelRequest`s through queues that all clients share."""

    def __init__(self, predictor: Predictor, beam: int | None) -> None:
        if predictor.metadata.task.prompt is not None:
            predictor = predictor.for_prediction()
        engine, task = predictor.engine, predictor.metadata.task
        if task.media:
            raise UserError("This model reads media files, and only text is served.")
        self._engine, self.task = engine, task
        self._options = predictor.options(beam, n=None)
        self.beam = self._options.best
        special_tokens = max(len(engine.framing.opening), len(engine.framing.closing))
        # The most tokens of a source or a target whose attention the page draws.
        self.max_attention_tokens = min(attention_maps.LONGEST, engine.most_tokens) - special_tokens

        kinds = [self._options, *([self._options.constrained()] if task.translates else [])]
        # Maps each set of search options to its queues, keyed by their longest sentence in tokens.
        self._search_queues = {
            options: {
                each.longest: WorkQueue(each.step, each.capacity, each.warmup_calls())
                for each in engine.online_schedulers(options, task.max_length)
            }
            for options in ([] if task.labels else kinds)
        }
        # Classifying, scoring and aligning take one forward pass each, and no search.
        self._forward_passes = (
            WorkQueue(self._classify, _CLASSIFIED_AT_ONCE, self._classifier_warmup_calls())
            if task.labels
            else WorkQueue(_call_each, 1, self._pair_warmup_calls(special_tokens))
        )
        searches = [queue for kind in self._search_queues.values() for queue in kind.values()]
        self.queues = [*searches, self._forward_passes]

    async def run(
        self,
        task: Task,
        steps_for: Callable[[list[_Text], int], Steps[list[Result]]],
        texts: Sequence[_Text],
        wanted: int,
    ) -> list[Result]:
        """Split `texts` into groups, run `steps_for(group, first line number)`, and join results.

        `task` is the model's task, set to the request's languages. Each search finds `wanted`
        hypotheses.
        """
        engine, results = self._engine_for(task), list[Result]()
        for group, size in _groups(texts):
            steps, response = steps_for(group, len(results) + 1), None
            while True:
                request = await run_text_work(size, partial(advance, steps, response))
                if isinstance(request, Finished):
                    break
                response = await self._respond(engine, request, wanted)
            results += request.result
        return results

    async def attention(self, task: Task, pair: TokenPair) -> dict[str, np.ndarray]:
        """Return the encoder, decoder and cross-attention weights for a pair of token lists."""
        (weights,) = await self._run_passes([partial(self._engine_for(task).attention, *pair)])
        return weights

    def _engine_for(self, task: Task) -> Engine:
        """Return the engine with the language tokens of `task`. It reuses the compiled programs."""
        return replace(self._engine, framing=task.framing)

    async def _respond(self, engine: Engine, request: ModelRequest, wanted: int) -> list[Any]:
        match request:
            case SearchRequest():
                wanted = self.beam if request.wants_whole_beam else wanted
                results = await _submit(list(self._assign_queues(engine, request, wanted)))
                if request.phrases is None and not all(results):
                    raise HTTPException(500, NOT_FINITE)
                return results
            case ScoreRequest(pairs):
                return await self._run_passes(partial(_score, engine, pair) for pair in pairs)
            case AlignRequest(pairs, summarize):
                calls = (partial(self._align, engine, pair, summarize) for pair in pairs)
                return await self._run_passes(calls)

    def _assign_queues(
        self, engine: Engine, request: SearchRequest, wanted: int
    ) -> Iterator[tuple[WorkQueue, object]]:
        """Yield (queue, input) for each source of `request`. A source's length picks its queue."""
        options = self._options if request.phrases is None else self._options.constrained()
        for index, source in enumerate(request.sources):
            if len(source) > (most := self.task.max_length):
                cause = f"A sentence has {len(source):,} subwords, and the most is {most:,}."
                raise HTTPException(413, cause)
            if self.task.labels:
                yield self._forward_passes, source
                continue
            phrases = request.phrases[index] if request.phrases else ()
            sentence = engine.request(source, [], options, phrases)._replace(wanted=wanted)
            length, queues = max(sentence.limit, sentence.width), self._search_queues[options]
            yield next(queue for longest, queue in queues.items() if length <= longest), sentence

    async def _run_passes(self, calls: Iterable[Callable[[], Result]]) -> list[Result]:
        return await _submit([(self._forward_passes, call) for call in calls])

    def _classify(self, sources: Mapping[int, Source]) -> dict[int, list[Hypothesis]]:
        all_labels = replace(self._options, best=len(self.task.labels))
        ranked = self._engine.search(list(sources.values()), all_labels)
        return dict(zip(sources, ranked, strict=True))

    def _align(
        self, engine: Engine, pair: TokenPair, summarize: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        if max(map(len, pair)) <= self.max_attention_tokens:  # Warm-up compiled this shape.
            return summarize(engine.attention(*pair)["cross"])
        ((_, attention),) = engine.cross_attentions([pair])
        return summarize(attention)

    def _classifier_warmup_calls(self) -> list[Callable[[], object]]:
        # A batch of one row per device has a different shape from a larger batch, so compile both.
        counts = 1, self._engine.mesh.size + 1
        sources = _one_of_each_width(self.task.max_length)
        return [partial(self._engine.classify, [source] * n) for source in sources for n in counts]

    def _pair_warmup_calls(self, special_tokens: int) -> list[Callable[[], object]]:
        """Return calls that compile a translation model's attention maps and pair scoring.

        They cover each padded length. Scoring is needed for requests with placeholders or a
        glossary, to compare a constrained translation with an unconstrained one that was repaired.
        """
        if not self.task.translates:
            return []
        engine, longest = self._engine, max(self._search_queues[self._options])
        widest = min(self.max_attention_tokens + special_tokens, longest)
        sides = [side[special_tokens:] for side in _one_of_each_width(widest)]
        return [
            *(partial(engine.attention, side, side) for side in sides),
            *(partial(_score, engine, (side, side)) for side in sides),
        ]


class Batcher:
    """Runs the queues of all models in turn on one thread, and limits the open requests."""

    def __init__(
        self,
        queues: Iterable[WorkQueue],
        max_requests: int,
        warmup_calls: Sequence[Callable[[], object]] = (),
    ) -> None:
        self.queues, self.max_requests = list(queues), max_requests
        self.is_ready, self.open_requests = False, 0
        self.on_step: Callable[[int], None] = lambda batch_size: None
        self._numbers, self._has_work = count(), asyncio.Event()
        self._thread = ThreadPoolExecutor(1, "t2t-model")
        self._warmup_calls = [call for queue in self.queues for call in queue.warmup_calls]
        self._warmup_calls += warmup_calls
        for queue in self.queues:
            queue.wake = self._has_work.set

    def check_ready(self) -> None:
        if not self.is_ready:
            raise HTTPException(503, "The model is being compiled. Try again soon.")

    @contextmanager
    def admit_request(self) -> Iterator[None]:
        """Count a request as open during the block, or raise HTTP 429 if too many are open."""
        self.check_ready()
        if self.open_requests >= self.max_requests:
            raise HTTPException(429, "The server is working on too many requests. Try again soon.")
        self.open_requests += 1
        try:
            yield
        finally:
            self.open_requests -= 1

    async def warm_up(self) -> None:
        """Compile every program now, because compiling one later would hold up all clients."""
        with progress("Compiling shapes", len(self._warmup_calls)) as show:
            for done, call in enumerate(self._warmup_calls, 1):
                await self._in_model_thread(call)
                show(done)
        self.is_ready = True

    async def run(self) -> None:
        """Run a step of each queue in turn whenever any queue has inputs, until cancelled."""
        while await self._has_work.wait():
            for queue in self.queues:
                await self._step(queue)
            if not any(queue.waiting or queue.running for queue in self.queues):
                self._has_work.clear()

    async def _step(self, queue: WorkQueue) -> None:
        arrivals = {}
        while queue.waiting and len(queue.running) < queue.capacity:
            # Requests take turns, one input each, so that a long one does not hold up the others.
            if of_one_request := queue.waiting.popleft():
                number = next(self._numbers)
                arrivals[number], queue.running[number] = of_one_request.popleft()
                queue.waiting.append(of_one_request)
        if queue.running:
            self.on_step(len(queue.running))
            for number, result in (await self._in_model_thread(queue.step, arrivals)).items():
                if not (future := queue.running.pop(number)).done():
                    future.set_result(result)

    async def _in_model_thread(self, work: Callable[..., Result], *arguments: object) -> Result:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work, *arguments)


async def run_text_work(size: int, work: Callable[[], Result]) -> Result:
    """Do `work` on a text of `size` characters or bytes, in a thread unless the text is short."""
    if size < _SHORT_TEXT:
        return work()
    executor = _LONG_TEXT_THREAD if size > _GROUP_CHARACTERS else None
    return await asyncio.get_running_loop().run_in_executor(executor, work)


async def _submit(inputs: Sequence[tuple[WorkQueue, object]]) -> list[Any]:
    """Put each input in its queue, and await the results.

    If the client leaves and this is cancelled, the inputs that are still waiting are dropped.
    """
    futures = [asyncio.get_running_loop().create_future() for _ in inputs]
    by_queue: dict[WorkQueue, deque[_Pending]] = {}
    for (queue, item), future in zip(inputs, futures, strict=True):
        by_queue.setdefault(queue, deque()).append((item, future))
    for queue, pending in by_queue.items():
        queue.waiting.append(pending)
        queue.wake()
    try:
        return await asyncio.gather(*futures)
    finally:
        for pending in by_queue.values():
            pending.clear()


def _groups(texts: Sequence[_Text]) -> Iterator[tuple[list[_Text], int]]:
    """Split `texts` into groups of about `_GROUP_CHARACTERS`, and yield (group, its characters)."""
    group: list[_Text] = []
    size = 0
    for text in texts:
        length = len(text.raw if isinstance(text, Segment) else text)
        if group and size + length > _GROUP_CHARACTERS:
            yield group, size
            group, size = [], 0
        group.append(text)
        size += length
    if group:
        yield group, size


def _score(engine: Engine, pair: TokenPair) -> float:
    return engine.score_pairs([pair])[0].sum()


def _call_each(calls: Mapping[int, Callable[[], Result]]) -> dict[int, Result]:
    return {number: call() for number, call in calls.items()}


def _one_of_each_width(most: int) -> list[list[int]]:
    """Return one dummy sentence for each padded length that inputs of up to `most` tokens can get.

    Running the model on these sentences compiles every shape before the first request.
    """
    return [[0] * min(most, width) for width in sorted(set(map(forced_width, range(most + 1))))]

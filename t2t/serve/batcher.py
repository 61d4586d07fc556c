"""Many requests' sentences, fed to the model together as they arrive.

Only the event loop touches the queues, and only one other thread the devices, so nothing is locked.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from t2t.runtime.console import progress
from t2t.serve.protocol import HTTPError

_Task = tuple[Any, asyncio.Future[Any]]


@dataclass(eq=False)
class WorkQueue:
    """The queue for one kind of work, such as one scheduler's searches."""

    step: Callable[[Mapping[int, Any]], Mapping[int, Any]]
    """Takes new inputs by their number, works for a moment, and returns the results that are ready.
    """
    capacity: int
    warmup_calls: Sequence[Callable[[], object]]
    """Functions that together compile every program that `step` can need."""
    waiting: deque[deque[_Task]] = field(default_factory=deque)
    """The inputs that wait, in one queue for each request."""
    running: dict[int, asyncio.Future[Any]] = field(default_factory=dict)
    wake: Callable[[], None] = lambda: None
    """Tells the batcher that an input waits."""


async def answer(inputs: Sequence[tuple[WorkQueue, Any]]) -> list[Any]:
    """Await the inputs' results. If that is cancelled, those that have not begun are dropped."""
    futures = [asyncio.get_running_loop().create_future() for _ in inputs]
    queues: dict[WorkQueue, deque[_Task]] = {}
    for (lane, item), future in zip(inputs, futures, strict=True):
        queues.setdefault(lane, deque()).append((item, future))
    for lane, queue in queues.items():
        lane.waiting.append(queue)
        lane.wake()
    try:
        return await asyncio.gather(*futures)
    finally:
        for queue in queues.values():
            queue.clear()


class Batcher:
    """Runs the queues of all models in turn, on one thread."""

    def __init__(
        self,
        lanes: Iterable[WorkQueue],
        most_requests: int,
        warmup_calls: Sequence[Callable[[], object]] = (),
    ) -> None:
        self.lanes, self.most_requests = list(lanes), most_requests
        self.is_ready, self.requests = False, 0
        self.on_step: Callable[[int], None] = lambda batch: None
        self._numbers, self._has_work = count(), asyncio.Event()
        self._thread = ThreadPoolExecutor(1, "t2t-model")
        self._warmup_calls = [call for lane in self.lanes for call in lane.warmup_calls]
        self._warmup_calls += warmup_calls
        for lane in self.lanes:
            lane.wake = self._has_work.set

    def check_ready(self) -> None:
        if not self.is_ready:
            raise HTTPError(503, "The model is being compiled. Try again soon.")

    @contextmanager
    def admitted(self) -> Iterator[None]:
        """Count a request as being in hand, or refuse it if there are too many."""
        self.check_ready()
        if self.requests >= self.most_requests:
            raise HTTPError(429, "The server has too many requests in hand. Try again soon.")
        self.requests += 1
        try:
            yield
        finally:
            self.requests -= 1

    async def prepare(self) -> None:
        with progress("Compiling shapes", len(self._warmup_calls)) as show:
            for done, call in enumerate(self._warmup_calls, 1):
                await self._in_model_thread(call)
                show(done)
        self.is_ready = True

    async def run(self) -> None:
        while await self._has_work.wait():
            for lane in self.lanes:
                await self._step(lane)
            if not any(lane.waiting or lane.running for lane in self.lanes):
                self._has_work.clear()

    async def _step(self, lane: WorkQueue) -> None:
        arrivals = {}
        while lane.waiting and len(lane.running) < lane.capacity:
            if queue := lane.waiting.popleft():  # Requests take turns, so none holds up the rest.
                number = next(self._numbers)
                arrivals[number], lane.running[number] = queue.popleft()
                lane.waiting.append(queue)
        if lane.running:
            self.on_step(len(lane.running))
            for number, result in (await self._in_model_thread(lane.step, arrivals)).items():
                if not (future := lane.running.pop(number)).done():
                    future.set_result(result)

    async def _in_model_thread(self, work: Callable[..., Any], *arguments: Any) -> Any:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work, *arguments)

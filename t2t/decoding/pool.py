"""The sentences that are being searched. When one is done, the next takes its row."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from t2t import devices
from t2t.data.sides import Side, Source
from t2t.decoding import programs
from t2t.decoding.programs import Given, Job, Sentences
from t2t.decoding.shapes import Shapes, power_of_two

_FREE = -1
_MOST_GROUPS = 3  # That wait at once, as one device may take in sentences faster than another.
_GROWTH = 1.25  # An output is seldom longer than this many times its source.


class Sentence(NamedTuple):
    source: Source
    prefix: list[int]
    limit: int
    seed: int

    @property
    def width(self) -> int:
        return max(len(self.source), len(self.prefix))


@dataclass
class _Rows:
    state: Any
    """None until a sentence moves in."""
    owners: np.ndarray
    """[devices, rows]: the number of the sentence in each row."""
    size: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.owners.shape[1], self.size

    @property
    def numbers(self) -> np.ndarray:
        return self.owners[self.owners != _FREE]

    @property
    def most_on_a_device(self) -> int:
        return int((self.owners != _FREE).sum(axis=1).max())


class Pool:
    """The longest sentences go first, so that the rows run empty when steps are cheapest."""

    def __init__(
        self, job: Job, given: Given, shapes: Shapes, sentences: Sequence[Sentence]
    ) -> None:
        self._job, self._given, self._shapes, self._sentences = job, given, shapes, sentences
        self._widths = np.array([sentence.width for sentence in sentences])
        self._lengths = np.zeros_like(self._widths)  # Of each one's output so far.
        self._queue = deque(np.argsort(-self._widths, kind="stable").tolist())
        self._waiting: list[_Rows] = []  # Encoded, but not yet given a row.
        self._active = _Rows(None, np.full((job.mesh.size, 0), _FREE), 0)
        self._share = -(-len(sentences) // job.mesh.size)

    def results(self) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Each sentence's number, with its hypotheses' tokens and scores, as soon as it is done."""
        while self._queue or self._waiting or self._active.numbers.size:
            self._reshape()
            self._fill()
            active = self._active
            steps = active.size - self._lengths[active.numbers].max()
            if active.owners.shape[1] > 1 or self._queue or self._waiting:
                steps = min(steps, self._shapes.steps)
            active.state, progress = programs.advance(
                self._job, self._given, active.state, int(steps)
            )
            is_done, lengths, (tokens, scores) = devices.fetch(progress)
            for row in np.flatnonzero(active.owners != _FREE):
                number = int(active.owners.flat[row])
                self._lengths[number] = lengths[row]
                if is_done[row]:
                    active.owners.flat[row] = _FREE
                    yield number, tokens[row], scores[row]

    def _reshape(self) -> None:
        """Grow at once when a sentence needs room. Shrink only when it is likely to last."""
        shapes, active = self._shapes, self._active
        coming = [*(n for group in self._waiting for n in group.numbers), *islice(self._queue, 1)]
        numbers = [*active.numbers, *coming]
        widest, longest = self._widths[numbers].max(), self._lengths[numbers].max()
        needed = shapes.room(int(max(widest, longest + 1)))
        ample = shapes.room(int(_GROWTH * max(widest, longest)))
        size = max(needed, min(active.size, ample))

        held, rows = active.most_on_a_device, active.owners.shape[1]
        if coming:
            rows = max(shapes.rows(size, self._share), power_of_two(held))
        elif shapes.is_close and 4 * held <= rows:
            rows //= 4
        if (rows, size) != active.shape:
            self._active = _Rows(None, np.full((self._job.mesh.size, rows), _FREE), size)
            self._take_from(active)

    def _fill(self) -> None:
        for group in self._waiting:
            self._take_from(group)
        while True:
            self._waiting = [group for group in self._waiting if group.numbers.size]
            has_room = (self._active.owners == _FREE).any()
            if not self._queue or not has_room or len(self._waiting) == _MOST_GROUPS:
                return
            self._waiting.append(self._start())
            self._take_from(self._waiting[-1])

    def _start(self) -> _Rows:
        size = self._shapes.size(int(self._widths[self._queue[0]]))
        owners = np.full((self._job.mesh.size, self._group(size)), _FREE)
        for place in range(min(owners.size, len(self._queue))):
            owners.T.flat[place] = self._queue.popleft()  # Dealt to the devices in turn.
        batch = self._batch(owners.ravel().tolist(), size)
        return _Rows(programs.start(self._job, self._given, batch), owners, size)

    def _take_from(self, other: _Rows) -> None:
        active, places = self._active, np.full(other.owners.shape, _FREE, np.int32)
        if active.state is None and other.shape == active.shape:
            active.state = other.state
            active.owners, other.owners = other.owners, active.owners
            return
        for device, (own, theirs) in enumerate(zip(active.owners, other.owners, strict=True)):
            free, taken = np.flatnonzero(own == _FREE), np.flatnonzero(theirs != _FREE)
            for place, origin in zip(free, taken, strict=False):
                own[place], theirs[origin], places[device, origin] = theirs[origin], _FREE, place
        if (places != _FREE).any():
            mesh = self._job.mesh
            if active.state is None:
                nothing = self._batch([], active.size)
                like = programs.start.eval_shape(self._job, self._given, nothing)
                active.state = programs.empty(mesh, like, active.owners.shape[1])
            on_devices = devices.place(places.ravel(), mesh, devices.ROWS)
            active.state = programs.move(mesh, active.state, other.state, on_devices)

    def _group(self, size: int) -> int:
        return self._shapes.group(self._shapes.rows(size, self._share))

    def _batch(self, numbers: list[int], size: int) -> Sentences:
        numbers = numbers or [_FREE] * (self._job.mesh.size * self._group(size))
        padding = Sentence(self._sentences[0].source[:0], [], limit=0, seed=0)
        rows = [padding if number == _FREE else self._sentences[number] for number in numbers]
        sources, prefixes, limits, seeds = zip(*rows, strict=True)
        sides = Side.of(sources, size), Side.of(prefixes, size)
        batch = Sentences(*sides, np.array(limits, np.int32), np.array(seeds, np.uint32))
        return devices.place(batch, self._job.mesh, devices.ROWS)

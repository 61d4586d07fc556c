"""The search of a whole list of sentences. When one is done, the next takes its row."""

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from t2t.decoding.programs import Given, Job
from t2t.decoding.rows import FREE, Found, Rows, Searcher, Sentence
from t2t.decoding.shapes import Shapes, power_of_two

_MOST_GROUPS = 3  # That wait at once, as one device may take in sentences faster than another.
_GROWTH = 1.25  # An output is seldom longer than this many times its source.


class Pool:
    """The longest sentences go first, so that the rows run empty when steps are cheapest."""

    def __init__(
        self, job: Job, given: Given, shapes: Shapes, sentences: Sequence[Sentence]
    ) -> None:
        self._shapes, self._sentences = shapes, sentences
        self._searcher = Searcher(job, given, self._group, sentences[0].source[:0])
        self._widths = np.array([sentence.width for sentence in sentences])
        self._lengths = np.zeros_like(self._widths)  # Of each one's output so far.
        self._queue = deque(np.argsort(-self._widths, kind="stable").tolist())
        self._waiting: list[Rows] = []  # Encoded, but not yet given a row.
        self._active = self._searcher.rows(0, 0)
        self._share = -(-len(sentences) // job.mesh.size)

    def results(self) -> Iterator[tuple[int, list[Found]]]:
        """Each sentence's number and hypotheses, as soon as it is done."""
        while self._queue or self._waiting or self._active.numbers.size:
            self._reshape()
            self._fill()
            active = self._active
            steps = active.size - self._lengths[active.numbers].max()
            if active.owners.shape[1] > 1 or self._queue or self._waiting:
                steps = min(steps, self._shapes.steps)
            lengths, done = self._searcher.advance(active, int(steps))
            self._lengths[list(lengths)] = list(lengths.values())
            yield from done.items()

    def _reshape(self) -> None:
        """Grow at once when a sentence needs room. Shrink only when it is likely to last."""
        shapes, active = self._shapes, self._active
        coming = [*(n for group in self._waiting for n in group.numbers), *islice(self._queue, 1)]
        numbers = [*active.numbers, *coming]
        widest, longest = self._widths[numbers].max(), self._lengths[numbers].max()
        needed = shapes.room(int(max(widest, longest + 1)))
        ample = shapes.room(int(_GROWTH * max(widest, longest)))
        size = max(needed, min(active.size, ample))

        held, rows = int(active.held.max()), active.owners.shape[1]
        if coming:
            rows = max(shapes.rows(size, self._share), power_of_two(held))
        elif shapes.is_close and 4 * held <= rows:
            rows //= 4
        if (rows, size) != active.shape:
            self._active = self._searcher.rows(rows, size)
            self._searcher.move(active, self._active)

    def _fill(self) -> None:
        for group in self._waiting:
            self._searcher.move(group, self._active)
        while True:
            self._waiting = [group for group in self._waiting if group.numbers.size]
            has_room = (self._active.owners == FREE).any()
            if not self._queue or not has_room or len(self._waiting) == _MOST_GROUPS:
                return
            self._waiting.append(self._start())
            self._searcher.move(self._waiting[-1], self._active)

    def _start(self) -> Rows:
        size = self._shapes.size(int(self._widths[self._queue[0]]))
        group = self._searcher.rows(self._group(size), size)
        for place in range(min(group.owners.size, len(self._queue))):
            group.owners.T.flat[place] = self._queue.popleft()  # Dealt to the devices in turn.
        self._searcher.start(group, self._sentences)
        return group

    def _group(self, size: int) -> int:
        return self._shapes.group(self._shapes.rows(size, self._share))

"""Continuous batching for a list of sentences. When one is finished, the next takes its row."""

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from t2t.backends.buckets import Buckets, power_of_two
from t2t.decoding.compiled import DynamicArgs, StaticArgs
from t2t.decoding.slots import FREE, Hypothesis, Request, SlotManager, Slots

# The most encoded groups that wait for rows, since devices free their rows at different rates.
_MOST_GROUPS = 3
_GROWTH = 1.25  # An output is seldom longer than this many times its source.


class OfflineScheduler:
    """Decodes a list of sentences with continuous batching, the longest first.

    The batch is then partly empty only at the end, when steps are cheapest.
    """

    def __init__(
        self,
        static_args: StaticArgs,
        dynamic_args: DynamicArgs,
        buckets: Buckets,
        sentences: Sequence[Request],
    ) -> None:
        self._buckets, self._sentences = buckets, sentences
        self._share = share = -(-len(sentences) // static_args.mesh.size)
        self._slot_manager = SlotManager(
            static_args,
            dynamic_args,
            lambda size: buckets.group(buckets.rows(size, share), size),
            sentences[0].source[:0],
        )
        self._widths = np.array([sentence.width for sentence in sentences])
        self._lengths = np.zeros_like(self._widths)  # The length of each sentence's output so far.
        self._queue = deque(np.argsort(-self._widths, kind="stable").tolist())
        self._waiting: list[Slots] = []  # Encoded, but not yet given a row.
        self._active = self._slot_manager.rows(0, 0)

    def results(self) -> Iterator[tuple[int, list[Hypothesis]]]:
        """Yield each sentence's index and hypotheses as soon as it is finished."""
        while self._queue or self._waiting or self._active.numbers.size:
            self._reshape()
            self._fill()
            active = self._active
            steps = active.size - self._lengths[active.numbers].max()
            if active.owners.shape[1] > 1 or self._queue or self._waiting:
                steps = min(steps, self._buckets.steps)
            lengths, done = self._slot_manager.advance(active, int(steps))
            self._lengths[list(lengths)] = list(lengths.values())
            yield from done.items()

    def _reshape(self) -> None:
        """Resize the batch and its KV cache to suit the current and the next sentences.

        The cache grows as soon as it must, but shrinks only if it would still have room to spare.
        """
        buckets, active = self._buckets, self._active
        coming = [*(n for group in self._waiting for n in group.numbers), *islice(self._queue, 1)]
        numbers = [*active.numbers, *coming]
        widest, longest = self._widths[numbers].max(), self._lengths[numbers].max()
        needed = buckets.room(int(max(widest, longest + 1)))
        ample = buckets.room(int(_GROWTH * max(widest, longest)))
        size = max(needed, min(active.size, ample))

        held, rows = int(active.held.max()), active.owners.shape[1]
        if coming:
            rows = max(buckets.rows(size, self._share), power_of_two(held))
        elif buckets.half_step_buckets and 4 * held <= rows:
            rows //= 4
        if (rows, size) != active.shape:
            self._active = self._slot_manager.rows(rows, size)
            self._slot_manager.move(active, self._active)

    def _fill(self) -> None:
        for group in self._waiting:
            self._slot_manager.move(group, self._active)
        while True:
            self._waiting = [group for group in self._waiting if group.numbers.size]
            has_room = (self._active.owners == FREE).any()
            if not self._queue or not has_room or len(self._waiting) == _MOST_GROUPS:
                return
            self._waiting.append(self._start())
            self._slot_manager.move(self._waiting[-1], self._active)

    def _start(self) -> Slots:
        size = self._buckets.size(int(self._widths[self._queue[0]]))
        group = self._slot_manager.rows(self._slot_manager.group(size), size)
        for place in range(min(group.owners.size, len(self._queue))):
            group.owners.T.flat[place] = self._queue.popleft()  # Dealt to the devices in turn.
        self._slot_manager.start(group, self._sentences)
        return group

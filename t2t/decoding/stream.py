"""A search that never ends: sentences join it as they arrive, in shapes that are known before."""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import product

from t2t.decoding.programs import Given, Job
from t2t.decoding.rows import FREE, Found, Rows, Searcher, Sentence
from t2t.decoding.shapes import Ladders, rung
from t2t.distributed import devices

Shape = tuple[int, int]


class Stream:
    def __init__(self, job: Job, given: Given, ladders: Ladders) -> None:
        self._searcher = Searcher(job, given, lambda size: ladders.group, [])
        self._ladders, self._dtype = ladders, job.model_specs[0].dtype
        self._active = self._searcher.rows(ladders.heights[0], ladders.sizes[0])
        self._sentences: dict[int, Sentence] = {}
        self._lengths: dict[int, int] = {}
        self.capacity = job.mesh.size * ladders.heights[-1]
        self.longest = ladders.sizes[-1]  # The highest limit that a sentence may have.

    def step(self, arrivals: Mapping[int, Sentence]) -> dict[int, list[Found]]:
        """Take these in, go on for a few tokens, and give the sentences that are then done."""
        self._sentences |= arrivals
        self._lengths |= dict.fromkeys(arrivals, 0)
        widest = max(sentence.width for sentence in self._sentences.values())
        longest, ladders = max(self._lengths.values()), self._ladders
        held = self._active.held
        dealt: list[list[int]] = [[] for _ in held]
        for number in sorted(arrivals, key=lambda number: arrivals[number].width):
            dealt[held.argmin()].append(number)
            held[held.argmin()] += 1

        size = rung(ladders.sizes, max(widest, longest + 1))
        with devices.matmul_precision(self._dtype):
            self._reshape(self._active.shape[0], size)  # One axis at a time needs fewer programs.
            self._reshape(rung(ladders.heights, int(held.max())), size)
            for first in range(0, max(map(len, dealt)), ladders.group):
                self._admit([numbers[first : first + ladders.group] for numbers in dealt])
            steps = min(ladders.steps, size - longest)
            self._lengths, done = self._searcher.advance(self._active, steps)
        for number in done:
            del self._lengths[number]
        return {
            number: found[: self._sentences.pop(number).wanted] for number, found in done.items()
        }

    def rehearsals(self) -> list[Callable[[], None]]:
        """Together these compile all that `step` can need."""
        ladders = self._ladders
        groups = [(ladders.group, width) for width in ladders.widths]
        shapes = list(product(ladders.heights, ladders.sizes))
        return [
            partial(self._rehearse, shape, groups, [s for s in shapes if _are_near(s, shape)])
            for shape in shapes
        ]

    def _reshape(self, *shape: int) -> None:
        if shape != self._active.shape:
            old, self._active = self._active, self._searcher.rows(*shape)
            self._searcher.move(old, self._active)

    def _admit(self, dealt: list[list[int]]) -> None:
        widest = max(self._sentences[number].width for numbers in dealt for number in numbers)
        group = self._searcher.rows(self._ladders.group, rung(self._ladders.widths, widest))
        for owners, numbers in zip(group.owners, dealt, strict=True):
            owners[: len(numbers)] = numbers
        self._searcher.start(group, self._sentences)
        self._searcher.move(group, self._active)

    def _rehearse(self, shape: Shape, groups: list[Shape], neighbours: list[Shape]) -> None:
        searcher = self._searcher

        def move_in(old: Rows) -> None:
            old.owners.flat[0] = 0
            searcher.allocate(new := searcher.rows(*shape))
            searcher.move(old, new)
            new.owners.fill(FREE)
            searcher.advance(new, 1)

        with devices.matmul_precision(self._dtype):
            for height, width in groups:
                if width <= shape[1]:
                    searcher.start(old := searcher.rows(height, width), [])
                    move_in(old)
            for neighbour in neighbours:
                searcher.allocate(old := searcher.rows(*neighbour))
                move_in(old)


def _are_near(one: Shape, other: Shape) -> bool:
    return (one[0] == other[0]) != (one[1] == other[1])

"""Continuous batching for the server. Sentences join a running search as they arrive."""

from collections.abc import Callable, Mapping
from functools import partial
from itertools import product

from t2t.backends import devices
from t2t.backends.buckets import ServingBuckets, round_up_to_bucket
from t2t.decoding.compiled import DynamicArgs, StaticArgs
from t2t.decoding.slots import FREE, Hypothesis, Request, SlotManager, Slots

Shape = tuple[int, int]


class OnlineScheduler:
    def __init__(
        self, static_args: StaticArgs, dynamic_args: DynamicArgs, buckets: ServingBuckets
    ) -> None:
        self._slot_manager = SlotManager(static_args, dynamic_args, lambda size: buckets.group, [])
        self._buckets, self._dtype = buckets, static_args.model_specs[0].dtype
        self._active = self._slot_manager.rows(buckets.heights[0], buckets.sizes[0])
        self._sentences: dict[int, Request] = {}
        self._lengths: dict[int, int] = {}
        self.capacity = static_args.mesh.size * buckets.heights[-1]
        self.longest = buckets.sizes[-1]  # The highest limit that a sentence may have.

    def step(self, arrivals: Mapping[int, Request]) -> dict[int, list[Hypothesis]]:
        """Admit the arrivals, decode a few tokens, and return the sentences that have finished."""
        self._sentences |= arrivals
        self._lengths |= dict.fromkeys(arrivals, 0)
        widest = max(sentence.width for sentence in self._sentences.values())
        longest, buckets = max(self._lengths.values()), self._buckets
        held = self._active.held
        dealt: list[list[int]] = [[] for _ in held]
        for number in sorted(arrivals, key=lambda number: arrivals[number].width):
            dealt[held.argmin()].append(number)
            held[held.argmin()] += 1

        size = round_up_to_bucket(buckets.sizes, max(widest, longest + 1))
        with devices.matmul_precision(self._dtype):
            self._reshape(self._active.shape[0], size)  # One axis at a time needs fewer programs.
            self._reshape(round_up_to_bucket(buckets.heights, int(held.max())), size)
            for first in range(0, max(map(len, dealt)), buckets.group):
                self._admit([numbers[first : first + buckets.group] for numbers in dealt])
            steps = min(buckets.steps, size - longest)
            self._lengths, done = self._slot_manager.advance(self._active, steps)
        for number in done:
            del self._lengths[number]
        return {
            number: hypotheses[: self._sentences.pop(number).wanted]
            for number, hypotheses in done.items()
        }

    def warmup_calls(self) -> list[Callable[[], None]]:
        """Functions that together compile every program that `step` can need."""
        buckets = self._buckets
        groups = [(buckets.group, width) for width in buckets.widths]
        shapes = list(product(buckets.heights, buckets.sizes))
        return [
            partial(self._warm_up, shape, groups, [s for s in shapes if _are_near(s, shape)])
            for shape in shapes
        ]

    def _reshape(self, *shape: int) -> None:
        if shape != self._active.shape:
            old, self._active = self._active, self._slot_manager.rows(*shape)
            self._slot_manager.move(old, self._active)

    def _admit(self, dealt: list[list[int]]) -> None:
        widest = max(self._sentences[number].width for numbers in dealt for number in numbers)
        group = self._slot_manager.rows(
            self._buckets.group, round_up_to_bucket(self._buckets.widths, widest)
        )
        for owners, numbers in zip(group.owners, dealt, strict=True):
            owners[: len(numbers)] = numbers
        self._slot_manager.start(group, self._sentences)
        self._slot_manager.move(group, self._active)

    def _warm_up(self, shape: Shape, groups: list[Shape], neighbours: list[Shape]) -> None:
        slot_manager = self._slot_manager

        def move_in(old: Slots) -> None:
            old.owners.flat[0] = 0
            slot_manager.allocate(new := slot_manager.rows(*shape))
            slot_manager.move(old, new)
            new.owners.fill(FREE)
            slot_manager.advance(new, 1)

        with devices.matmul_precision(self._dtype):
            for height, width in groups:
                if width <= shape[1]:
                    slot_manager.start(old := slot_manager.rows(height, width), [])
                    move_in(old)
            for neighbour in neighbours:
                slot_manager.allocate(old := slot_manager.rows(*neighbour))
                move_in(old)


def _are_near(one: Shape, other: Shape) -> bool:
    return (one[0] == other[0]) != (one[1] == other[1])

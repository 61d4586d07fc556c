"""The slots of continuous batching: which sentence is in which row of a search's state."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import PyTree

from t2t.backends import sharding, traced_cache
from t2t.data.sides import Side, Source
from t2t.decoding import compiled, constraints
from t2t.decoding.compiled import DynamicArgs, RequestBatch, StaticArgs

FREE = -1
_RowLayout = tuple[list[tuple[tuple[int, ...], np.dtype]], PyTree]
"""The shape and type of each array in one row of a search's state, and the tree that they form."""


class Request(NamedTuple):
    source: Source
    prefix: list[int]
    limit: int
    seed: int
    wanted: int
    """How many best hypotheses must be settled before the search may stop."""
    phrases: Sequence[constraints.Phrase] = ()
    """What a constrained search must write."""

    @property
    def width(self) -> int:
        return max(len(self.source), len(self.prefix))


class Hypothesis(NamedTuple):
    tokens: list[int]
    """The output's token ids, without any opening and the end token."""
    score: float


@dataclass
class Slots:
    state: PyTree
    """The search's state on the devices, or None until the first sentence enters."""
    owners: np.ndarray
    """[devices, rows]: the index of the sentence in each row, or `FREE`."""
    size: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.owners.shape[1], self.size

    @property
    def numbers(self) -> np.ndarray:
        return self.owners[self.owners != FREE]

    @property
    def held(self) -> np.ndarray:
        """The number of sentences on each device."""
        return (self.owners != FREE).sum(axis=1)


@dataclass(frozen=True)
class SlotManager:
    """Runs the compiled programs on `Slots`."""

    static_args: StaticArgs
    dynamic_args: DynamicArgs
    group: Callable[[int], int]
    """Returns how many sentences of a given size a device encodes together."""
    no_source: Source
    _layouts: dict[int, _RowLayout] = field(default_factory=dict)

    def rows(self, height: int, size: int) -> Slots:
        return Slots(None, np.full((self.static_args.mesh.size, height), FREE), size)

    def start(self, rows: Slots, sentences: Sequence[Request] | Mapping[int, Request]) -> None:
        """Encode the sentences that have been assigned to the rows."""
        rows.state = self._run(compiled.start, self._batch(rows, sentences))

    def allocate(self, rows: Slots) -> None:
        """Give the rows a state in which all are free."""
        if rows.size not in self._layouts:
            key = "layout", self.static_args, rows.size, self.dynamic_args.estimator is None
            self._layouts[rows.size] = traced_cache.remembered(key, lambda: self._layout(rows.size))
        mesh, (of_a_row, tree) = self.static_args.mesh, self._layouts[rows.size]
        shapes = tuple(((rows.owners.size, *shape), dtype) for shape, dtype in of_a_row)
        rows.state = tree.unflatten(traced_cache.call(compiled.zeros, mesh, (mesh, shapes)))

    def move(self, old: Slots, new: Slots) -> None:
        """Move as many sentences from `old` to `new` as there is room for.

        None changes its device.
        """
        if new.state is None and old.shape == new.shape:
            new.state = old.state
            new.owners, old.owners = old.owners, new.owners
            return
        places = np.full(old.owners.shape, FREE, np.int32)
        for device, (new_owners, old_owners) in enumerate(zip(new.owners, old.owners, strict=True)):
            free, taken = np.flatnonzero(new_owners == FREE), np.flatnonzero(old_owners != FREE)
            for place, origin in zip(free, taken, strict=False):
                new_owners[place], old_owners[origin], places[device, origin] = (
                    old_owners[origin],
                    FREE,
                    place,
                )
        if (places != FREE).any():
            if new.state is None:
                self.allocate(new)
            on_devices = sharding.to_devices(
                places.ravel(), self.static_args.mesh, sharding.BATCH_SHARDED
            )
            mesh, arrays = self.static_args.mesh, (new.state, old.state, on_devices)
            new.state = traced_cache.call(compiled.move, mesh, (mesh,), *arrays)

    def advance(
        self, rows: Slots, steps: int
    ) -> tuple[dict[int, int], dict[int, list[Hypothesis]]]:
        """Decode `steps` tokens. Returns all lengths, and the hypotheses of those that finished."""
        rows.state, progress = self._run(compiled.advance, rows.state, steps)
        is_done, all_lengths, (tokens, scores) = sharding.to_host(progress)
        lengths, done = {}, {}
        for row in np.flatnonzero(rows.owners != FREE):
            number = int(rows.owners.flat[row])
            lengths[number] = int(all_lengths[row])
            if is_done[row]:
                rows.owners.flat[row] = FREE
                done[number] = self._unpad(tokens[row], scores[row])
        return lengths, done

    def _layout(self, size: int) -> _RowLayout:
        nothing = self._batch(self.rows(self.group(size), size), [])
        state = compiled.start(self.static_args.mesh).eval_shape(
            self.static_args, self.dynamic_args, nothing
        )
        leaves, tree = jax.tree.flatten(state)
        return [(leaf.shape[1:], leaf.dtype) for leaf in leaves], tree

    def _run(self, program: Callable[[Mesh], PyTree], *arrays: PyTree) -> PyTree:
        static_args, arrays = self.static_args, (self.dynamic_args, *arrays)
        return traced_cache.call(
            program(static_args.mesh),
            static_args.mesh,
            (static_args,),
            *arrays,
            key=static_args.kernels,
        )

    def _batch(
        self, rows: Slots, sentences: Sequence[Request] | Mapping[int, Request]
    ) -> RequestBatch:
        padding = Request(self.no_source, [], limit=0, seed=0, wanted=1)
        numbers = rows.owners.ravel().tolist()
        requests = [padding if number == FREE else sentences[number] for number in numbers]
        sources, prefixes, limits, seeds, wanted, phrases = zip(*requests, strict=True)
        room = min(rows.size, self.static_args.output_room or rows.size)
        sides = Side.of(sources, rows.size), Side.of(prefixes, room)
        counts = np.array(limits, np.int32), np.array(seeds, np.uint32), np.array(wanted, np.int32)
        required = constraints.pad_phrases(phrases) if self.static_args.has_phrases else None
        return sharding.to_devices(
            RequestBatch(*sides, *counts, required), self.static_args.mesh, sharding.BATCH_SHARDED
        )

    def _unpad(self, tokens: np.ndarray, scores: np.ndarray) -> list[Hypothesis]:
        return [
            Hypothesis(row[self.static_args.opening : row.index(self.static_args.end_id)], score)
            for row, score in zip(tokens.tolist(), scores.tolist(), strict=True)
            if np.isfinite(score)
        ]

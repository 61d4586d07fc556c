"""Continuous batching: sentences join and leave a search while it runs.

Each row of a search's state holds one sentence at its own position, and a row of zeros is free. So
a scheduler can refill rows, and grow or shrink the KV cache, by copying and padding arrays. Keys
and values need not be zeros, as the masks hide them.

There are two schedulers because a file's sentences are all known at the start: they can be sorted
by length, and each shape can be compiled when it is first needed. A server can do neither.
"""

import math
import threading
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import partial
from itertools import compress, islice, product
from typing import NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import PyTree
from numpy.typing import ArrayLike

from t2t.backends import devices, sharding, traced_cache, watchdog
from t2t.backends.buckets import Buckets, ServingBuckets, power_of_two, round_up_to_bucket
from t2t.backends.sharding import BATCH_SHARDED
from t2t.data.sides import Side, Source
from t2t.decoding import compiled, constraints
from t2t.decoding.compiled import DynamicArgs, RequestBatch, RowLayout, StaticArgs
from t2t.decoding.requests import Hypothesis
from t2t.decoding.search import PENALTIES
from t2t.runtime import process

_FREE = -1  # In place of a sentence's index, for a row that holds none.
# Devices free their rows at different rates, so several encoded groups may have to wait for rows.
_MAX_WAITING_GROUPS = 3
_LARGE_STATE_BYTES = 64 * 2**20
_PROGRESS_SECONDS = 0.2
_STEPS_BEFORE_SHRINKING = 4
_OUTPUT_GROWTH = 1.25  # An output is seldom longer than this many times its source.

_Shape = tuple[int, int]
"""The number of rows on each device, and the number of tokens that a row can hold."""


class SearchInput(NamedTuple):
    """One sentence for a scheduler to decode, with the model's special tokens added."""

    source: Source
    prefix: list[int]
    """The tokens with which the output is forced to begin."""
    limit: int
    """The most tokens of the output, counting the end token."""
    seed: int
    """The random seed for sampling."""
    wanted: int
    """How many of the best hypotheses must be final before the search may stop."""
    phrases: Sequence[constraints.Phrase] = ()
    """The phrases that a constrained search must write."""

    @property
    def width(self) -> int:
        """The number of tokens that a row must hold when this sentence enters it."""
        return max(len(self.source), len(self.prefix))


@dataclass
class _Rows:
    """A batch of rows on the devices, and which sentence each row holds."""

    state: PyTree
    """The search's state, or None until the first sentence enters."""
    owners: np.ndarray
    """[devices, rows]: the index of the sentence in each row, or `_FREE`."""
    length: int
    """The number of tokens that a row can hold."""

    @property
    def shape(self) -> _Shape:
        return self.owners.shape[1], self.length

    @property
    def sentences(self) -> np.ndarray:
        """The indices of the sentences that these rows hold."""
        return self.owners[self.owners != _FREE]

    @property
    def count_by_device(self) -> np.ndarray:
        return (self.owners != _FREE).sum(axis=1)


class _Scheduler(ABC):
    """The base of both schedulers, which runs the programs that fill, move and advance rows."""

    def __init__(
        self, static_args: StaticArgs, dynamic_args: DynamicArgs, empty_source: Source
    ) -> None:
        self._static_args, self._dynamic_args = static_args, dynamic_args
        self._mesh, self._alpha = static_args.mesh, np.asarray(dynamic_args.alpha).item()
        self._padding = SearchInput(empty_source, [], limit=0, seed=0, wanted=1)
        self._layouts: dict[int, RowLayout] = {}
        self._active = self._free_rows(0, 0)  # The batch that is being decoded.

    @abstractmethod
    def _group_size(self, length: int) -> int:
        """Return how many sources a device encodes together when they are padded to `length`."""

    def _free_rows(self, count: int, length: int) -> _Rows:
        """Return `count` empty rows for each device, without allocating device memory yet."""
        return _Rows(None, np.full((self._mesh.size, count), _FREE), length)

    def _encode(
        self, rows: _Rows, inputs: Sequence[SearchInput] | Mapping[int, SearchInput]
    ) -> None:
        """Encode the sentences assigned to `rows`, and store their initial search state there."""
        rows.state = self._run(compiled.start, self._batch(rows, inputs))

    def _allocate(self, rows: _Rows) -> None:
        """Allocate a search state for `rows` on the devices, in which every row is free."""
        length = rows.length
        if length not in self._layouts:
            key = "layout", self._static_args, length
            self._layouts[length] = traced_cache.remembered(key, lambda: self._row_layout(length))
        constants = self._layouts[length], rows.shape[0]
        rows.state = compiled.run(compiled.allocate, self._static_args, constants=constants)

    def _resize(self, count: int, length: int) -> None:
        """Resize the batch being decoded to `count` rows a device, each holding `length` tokens."""
        if (count, length) != self._active.shape:
            old, self._active = self._active, self._free_rows(count, length)
            self._move(old, self._active, is_new=False)

    def _move(self, old: _Rows, new: _Rows, is_new: bool = True) -> None:
        """Move as many sentences from `old` to `new` as fit. Each stays on its device.

        `is_new` says that the sentences have only been encoded.
        """
        if new.state is None and old.shape == new.shape:
            new.state = old.state
            new.owners, old.owners = old.owners, new.owners
            return
        destinations = np.full(old.owners.shape, _FREE, np.int32)
        for device, (new_owners, old_owners) in enumerate(zip(new.owners, old.owners, strict=True)):
            free, taken = np.flatnonzero(new_owners == _FREE), np.flatnonzero(old_owners != _FREE)
            free, taken = free[: len(taken)], taken[: len(free)]
            new_owners[free], destinations[device, taken] = old_owners[taken], free
            old_owners[taken] = _FREE
        if (destinations != _FREE).any():
            if new.state is None:
                self._allocate(new)
            arrays = new.state, old.state, self._sharded(destinations.ravel())
            new.state = compiled.run(compiled.move, self._static_args, *arrays, constants=(is_new,))

    def _advance(
        self, rows: _Rows, steps: int
    ) -> tuple[dict[int, int], dict[int, list[Hypothesis]]]:
        """Decode `steps` more tokens, and free the rows of the sentences that finish.

        Returns each sentence's output length so far, and the hypotheses of those that finished.
        """
        rows.state, progress = self._run(compiled.advance, rows.state, steps)
        is_done, row_lengths, (tokens, scores) = sharding.to_host(progress)
        is_taken, owners = rows.owners.ravel() != _FREE, rows.owners.ravel().tolist()
        lengths = dict(compress(zip(owners, row_lengths.tolist(), strict=True), is_taken))
        done = np.flatnonzero(is_taken & is_done)
        rows.owners.flat[done] = _FREE
        written = tokens[done, :, : row_lengths[done].max(initial=0)]
        results = map(self._hypotheses, written.tolist(), scores[done].tolist())
        return lengths, {owners[row]: each for row, each in zip(done, results, strict=True)}

    def _row_layout(self, length: int) -> RowLayout:
        batch = self._batch(self._free_rows(self._group_size(length), length), [])
        state = compiled.start(self._mesh).eval_shape(self._static_args, self._dynamic_args, batch)
        leaves, tree = jax.tree.flatten(state)
        return RowLayout(tuple((leaf.shape[1:], leaf.dtype) for leaf in leaves), tree)

    def _run(self, program: Callable[[Mesh], PyTree], *arrays: PyTree) -> PyTree:
        return compiled.run(program, self._static_args, self._dynamic_args, *arrays)

    def _batch(
        self, rows: _Rows, inputs: Sequence[SearchInput] | Mapping[int, SearchInput]
    ) -> RequestBatch:
        owners = rows.owners.ravel().tolist()
        by_row = [self._padding if index == _FREE else inputs[index] for index in owners]
        sources, prefixes, limits, seeds, wanted, phrases = zip(*by_row, strict=True)
        cache_length = min(rows.length, self._static_args.max_output_length or rows.length)
        sides = Side.of(sources, rows.length), Side.of(prefixes, cache_length)
        counts = np.array(limits, np.int32), np.array(seeds, np.uint32), np.array(wanted, np.int32)
        required = constraints.pad_phrases(phrases) if self._static_args.has_phrases else None
        return self._sharded(RequestBatch(*sides, *counts, required))

    def _sharded(self, arrays: PyTree) -> PyTree:
        """Deal the rows of `arrays` to the devices. A call copies them to one device faster."""
        mesh = self._mesh
        return arrays if mesh.size == 1 else sharding.to_devices(arrays, mesh, BATCH_SHARDED)

    def _hypotheses(self, tokens: list[list[int]], scores: list[float]) -> list[Hypothesis]:
        start, end_id = self._static_args.special_tokens, self._static_args.end_id
        penalty = PENALTIES[self._static_args.length_penalty]
        found = []
        for row, score in zip(tokens, scores, strict=True):
            if math.isfinite(score):
                end = row.index(end_id)
                found.append(
                    Hypothesis(row[start:end], score, score * penalty(end + 1, self._alpha))
                )
        return found


class OfflineScheduler(_Scheduler):
    """Decodes a list of sentences, refilling each row of the batch when its sentence finishes.

    The longest go first, so the batch is partly empty only at the end, when steps are cheapest.
    """

    def __init__(
        self,
        static_args: StaticArgs,
        dynamic_args: DynamicArgs,
        buckets: Buckets,
        inputs: Mapping[int, SearchInput],
        sentences_per_device: int,
    ) -> None:
        """`inputs` has the sentences by their indices, from the widest to the narrowest.

        `sentences_per_device` sizes the batch. It is the same in all streams, which share programs.
        """
        self._indices, self._inputs = list(inputs), list(inputs.values())
        super().__init__(static_args, dynamic_args, self._inputs[0].source[:0])
        self._buckets = buckets
        self._sentences_per_device = sentences_per_device
        self._widths = np.array([each.width for each in self._inputs])
        self._output_lengths = np.zeros_like(self._widths)
        self._queue = deque(range(len(inputs)))
        self._waiting: list[_Rows] = []  # Groups that are encoded, but not yet in the active batch.

    @property
    def is_done(self) -> bool:
        return not (self._queue or self._waiting or self._active.sentences.size)

    def step(self) -> dict[int, list[Hypothesis]]:
        """Refill the batch, decode a few tokens, and return the finished searches by index."""
        with devices.matmul_precision(self._static_args.model_specs[0].dtype):
            self._choose_shape()
            self._fill()
            active = self._active
            steps = active.length - self._output_lengths[active.sentences].max()
            if active.shape[0] > 1 or self._queue or self._waiting:
                steps = min(steps, self._buckets.steps_per_call)
            lengths, finished = self._advance(active, int(steps))
        self._output_lengths[list(lengths)] = list(lengths.values())
        if self.is_done:
            self._resize(0, 0)
        return {self._indices[place]: hypotheses for place, hypotheses in finished.items()}

    def _group_size(self, length: int) -> int:
        return self._buckets.encoder_batch_size(length, self._sentences_per_device)

    def _resize(self, count: int, length: int) -> None:
        if (count, length) == self._active.shape:
            return
        size = sum(array.nbytes for array in jax.tree.leaves(self._active.state))
        super()._resize(count, length)
        if size > _LARGE_STATE_BYTES and self._static_args.skips_masked_keys:
            # Otherwise malloc would reuse the old state's pages for a later KV cache, whose
            # unwritten parts would then take memory.
            watchdog.block_until_ready(self._active.state)
            process.release_freed_memory()

    def _choose_shape(self) -> None:
        """Resize the active batch and its KV cache to suit the current and the next sentences.

        The cache grows as soon as it must, but shrinks only if it leaves the outputs room to grow.
        """
        buckets, active = self._buckets, self._active
        coming: list[ArrayLike] = [group.sentences for group in self._waiting]
        coming += islice(self._queue, 1)
        indices = np.hstack([active.sentences, *coming])
        widest, longest = self._widths[indices].max(), self._output_lengths[indices].max()
        needed = buckets.cache_length(int(max(widest, longest + 1)))
        ample = buckets.cache_length(int(_OUTPUT_GROWTH * max(widest, longest)))
        length = max(needed, min(active.length, ample))

        occupied, count = int(active.count_by_device.max()), active.shape[0]
        if coming:
            count = max(
                buckets.batch_size(length, self._sentences_per_device), power_of_two(occupied)
            )
        elif buckets.half_step_buckets and 4 * occupied <= count:
            count //= 4
        self._resize(count, length)

    def _fill(self) -> None:
        """Move encoded sentences into the batch's free rows, and encode more until it is full."""
        for group in self._waiting:
            self._move(group, self._active)
        while True:
            self._waiting = [group for group in self._waiting if group.sentences.size]
            has_free_row = (self._active.owners == _FREE).any()
            if not self._queue or not has_free_row or len(self._waiting) == _MAX_WAITING_GROUPS:
                return
            self._waiting.append(self._encode_next_group())
            self._move(self._waiting[-1], self._active)

    def _encode_next_group(self) -> _Rows:
        length = self._buckets.source_width(int(self._widths[self._queue[0]]))
        group = self._free_rows(self._group_size(length), length)
        for row in range(min(group.owners.size, len(self._queue))):
            group.owners.T.flat[row] = self._queue.popleft()  # Deal to the devices round-robin.
        self._encode(group, self._inputs)
        return group


def decode_together(
    schedulers: Sequence[OfflineScheduler], show: Callable[[int], None]
) -> list[list[Hypothesis]]:
    """Run each scheduler in a thread of its own, and return all hypotheses in order of index.

    `show` gets the number of finished sentences, always in the caller's thread.
    """
    results: dict[int, list[Hypothesis]] = {}
    must_stop = threading.Event()

    def run(scheduler: OfflineScheduler, after_step: Callable[[int], None]) -> None:
        try:
            while not scheduler.is_done and not must_stop.is_set():
                results.update(scheduler.step())
                after_step(len(results))
        except BaseException:  # The other threads need not finish their work.
            must_stop.set()
            raise

    with ThreadPoolExecutor(len(schedulers), "t2t-search") as threads:
        try:
            others = [threads.submit(run, each, lambda done: None) for each in schedulers[1:]]
            run(schedulers[0], show)
            while wait(others, _PROGRESS_SECONDS).not_done:
                show(len(results))
        finally:
            must_stop.set()
    for other in others:
        other.result()  # This raises the thread's error, if it had one.
    show(len(results))
    return [results[index] for index in range(len(results))]


class OnlineScheduler(_Scheduler):
    """Decodes a server's sentences, which join the running search as they arrive.

    It moves between a few shapes as the load changes, and all are compiled before it starts.
    """

    def __init__(
        self, static_args: StaticArgs, dynamic_args: DynamicArgs, buckets: ServingBuckets
    ) -> None:
        super().__init__(static_args, dynamic_args, [])
        self._buckets, self._dtype = buckets, static_args.model_specs[0].dtype
        self._active = self._free_rows(buckets.batch_sizes[0], buckets.cache_lengths[0])
        self._inputs: dict[int, SearchInput] = {}
        self._output_lengths: dict[int, int] = {}
        self._steps_too_large = 0
        self.capacity = self._mesh.size * buckets.batch_sizes[-1]  # In sentences.
        self.longest = buckets.cache_lengths[-1]  # The most tokens of a source or an output.

    def step(self, arrivals: Mapping[int, SearchInput]) -> dict[int, list[Hypothesis]]:
        """Add `arrivals` to the batch, decode a few tokens, and return the finished searches."""
        self._inputs |= arrivals
        self._output_lengths |= dict.fromkeys(arrivals, 0)
        widest = max(each.width for each in self._inputs.values())
        longest, buckets = max(self._output_lengths.values()), self._buckets
        occupied = self._active.count_by_device
        by_device: list[list[int]] = [[] for _ in occupied]
        for index in sorted(arrivals, key=lambda index: arrivals[index].width):
            by_device[occupied.argmin()].append(index)
            occupied[occupied.argmin()] += 1

        length = round_up_to_bucket(buckets.cache_lengths, max(widest, longest + 1))
        count = round_up_to_bucket(buckets.batch_sizes, int(occupied.max()))
        # Resizing copies the KV cache, so do not shrink a batch that may soon have to grow again.
        is_too_large = count < self._active.shape[0] and len(self._inputs) > len(arrivals)
        self._steps_too_large = self._steps_too_large + 1 if is_too_large else 0
        if 0 < self._steps_too_large < _STEPS_BEFORE_SHRINKING:
            count = self._active.shape[0]
        with devices.matmul_precision(self._dtype):
            # Change the length and the batch size separately, which needs fewer compiled programs.
            self._resize(self._active.shape[0], length)
            self._resize(count, length)
            for first in range(0, max(map(len, by_device)), buckets.encoder_batch_size):
                self._admit(
                    [indices[first : first + buckets.encoder_batch_size] for indices in by_device]
                )
            steps = min(buckets.steps_per_call, length - longest)
            self._output_lengths, finished = self._advance(self._active, steps)
        for index in finished:
            del self._output_lengths[index]
        return {
            index: hypotheses[: self._inputs.pop(index).wanted]
            for index, hypotheses in finished.items()
        }

    def warmup_calls(self) -> list[Callable[[], None]]:
        """Return functions that, once all are called, have compiled every program `step` needs."""
        shapes = list(product(self._buckets.batch_sizes, self._buckets.cache_lengths))
        return [
            partial(self._warm_up, shape, [s for s in shapes if _differ_in_one_axis(s, shape)])
            for shape in shapes
        ]

    def _group_size(self, length: int) -> int:
        return self._buckets.encoder_batch_size

    def _admit(self, by_device: list[list[int]]) -> None:
        """Encode the sentences listed for each device, and move them into the active batch."""
        widest = max(self._inputs[index].width for indices in by_device for index in indices)
        length = round_up_to_bucket(self._buckets.source_widths, widest)
        group = self._free_rows(self._buckets.encoder_batch_size, length)
        for owners, indices in zip(group.owners, by_device, strict=True):
            owners[: len(indices)] = indices
        self._encode(group, self._inputs)
        self._move(group, self._active)

    def _warm_up(self, shape: _Shape, neighbors: list[_Shape]) -> None:
        """Compile the programs that advance a batch of `shape`, and that move rows into it."""

        def move_in(old: _Rows, is_new: bool = True) -> None:
            old.owners.flat[0] = 0
            self._allocate(new := self._free_rows(*shape))
            self._move(old, new, is_new)
            new.owners.fill(_FREE)
            self._advance(new, 1)

        with devices.matmul_precision(self._dtype):
            for width in self._buckets.source_widths:
                if width <= shape[1]:
                    self._encode(
                        old := self._free_rows(self._buckets.encoder_batch_size, width), []
                    )
                    move_in(old)
            for neighbor in neighbors:
                self._allocate(old := self._free_rows(*neighbor))
                move_in(old, is_new=False)


def _differ_in_one_axis(one: _Shape, other: _Shape) -> bool:
    return (one[0] == other[0]) != (one[1] == other[1])

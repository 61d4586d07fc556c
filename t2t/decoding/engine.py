"""Many sentences through one compiled search: sorted by length, spread over the devices."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Int

from t2t import devices
from t2t.blueprint import Blueprint, Parameters
from t2t.config import DecodeConfig
from t2t.data.sides import Side
from t2t.decoding import cache
from t2t.decoding.beam import BeamSearch, Hypotheses
from t2t.decoding.constraints import never_blank

_NARROWEST = 32
_SLOTS_ON_CPU, _SLOTS_ON_ACCELERATOR = 3_000, 24_000  # Of one device's cache, in each layer.


class Found(NamedTuple):
    tokens: list[int]
    """Without the end token."""
    score: float


@dataclass(frozen=True)
class Engine:
    """The weights are arguments of the compiled search, so new ones compile nothing again."""

    blueprint: Blueprint
    mesh: Mesh
    end_id: int
    unusable_ids: tuple[int, ...]
    blank_ids: tuple[int, ...]

    def search(
        self,
        parameters: Parameters,
        sources: Sequence[list[int]],
        decode: DecodeConfig,
        best: int = 1,
        show: Callable[[int], None] = lambda done: None,
    ) -> list[list[Found]]:
        """For each source, in the order given, up to `best` hypotheses with the best first."""
        found: dict[int, list[Found]] = {}
        for indices, rows, width in self.batches(sources, decode):
            batch = [sources[index] for index in indices]
            batch += [[]] * (rows - len(batch))
            limits = np.array([self._limit(len(source), decode) for source in batch], np.int32)
            inputs = devices.place((Side.of(batch, width), limits), self.mesh, devices.ROWS)
            shape = decode.beam, best, self._limit(width, decode)
            with devices.matmul_precision(self.blueprint.dtype):
                hypotheses = search_batch(self, parameters, *inputs, decode.alpha, *shape)
            results = map(self._unpad, *devices.fetch(hypotheses))
            found.update(zip(indices, results, strict=False))
            show(len(found))
        return [found[index] for index in range(len(sources))]

    def _limit(self, source_length: int, decode: DecodeConfig) -> int:
        """Both lengths count the end token. Three always leave room for a visible one."""
        if source_length == 0:
            return 0
        limit = max(3, source_length + decode.extra_length)
        config = self.blueprint.config
        return min(limit, config.max_positions) if config.positions == "learned" else limit

    def batches(
        self, sources: Sequence[list[int]], decode: DecodeConfig
    ) -> Iterator[tuple[list[int], int, int]]:
        """Indices, rows and width. Widths are powers of two, and each has two numbers of rows."""
        slots = _SLOTS_ON_CPU if devices.is_cpu(self.mesh) else _SLOTS_ON_ACCELERATOR
        by_width: dict[int, list[int]] = {}
        for index in sorted(range(len(sources)), key=lambda index: len(sources[index])):
            width = max(_NARROWEST, 1 << (len(sources[index]) - 1).bit_length())
            by_width.setdefault(width, []).append(index)
        for width, indices in by_width.items():
            each = max(1, slots // (decode.beam * self._limit(width, decode)))
            rows = self.mesh.size * (each if len(indices) > self.mesh.size else 1)
            for first in range(0, len(indices), rows):
                yield indices[first : first + rows], rows, width

    def _unpad(self, tokens: np.ndarray, scores: np.ndarray) -> list[Found]:
        return [
            Found(row[: row.index(self.end_id)], score)
            for row, score in zip(tokens.tolist(), scores.tolist(), strict=True)
            if np.isfinite(score)
        ]


@partial(jax.jit, static_argnames=("engine", "beam", "best", "length"))
def search_batch(
    engine: Engine,
    parameters: Parameters,
    source: Side,
    limits: Int[Array, " sentences"],
    alpha: Any,
    beam: int,
    best: int,
    length: int,
) -> Hypotheses:
    def among(ids: tuple[int, ...]) -> Array:
        return jnp.asarray(np.isin(np.arange(engine.blueprint.vocab_size), ids))

    def on_one_device(parameters: Parameters, alpha: Any, source: Side, limits: Array) -> Any:
        model = engine.blueprint.build(parameters)
        unusable, blank = among(engine.unusable_ids), among(engine.blank_ids)
        step = never_blank(partial(cache.step, model), engine.end_id, unusable, blank)
        state = jnp.zeros_like(limits), cache.start(model, source, beam, length)
        search = BeamSearch(step, engine.end_id, beam, alpha, best)
        return search.finish(search.advance(search.start(state, limits, length), length))

    # Each device has a loop of its own, and waits for no other between steps.
    specs = devices.WHOLE, devices.WHOLE, devices.ROWS, devices.ROWS
    on_all = devices.on_each(on_one_device, engine.mesh, specs, devices.ROWS)
    return on_all(parameters, alpha, source, limits)

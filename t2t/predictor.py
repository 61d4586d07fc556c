"""A model that is ready to use, and its folder."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import jax
from jax.sharding import Mesh
from safetensors.numpy import save

from t2t import devices
from t2t.blueprint import Blueprint, Parameters
from t2t.config import DecodeConfig, validate
from t2t.console import progress
from t2t.data.text import lines_of
from t2t.decoding.engine import Engine
from t2t.description import WEIGHTS_FILE, Description, averaged_steps, open_weights
from t2t.errors import UserError
from t2t.files import write_bytes

_LINES_AT_ONCE = 2048  # Enough to fill batches of each width.


@dataclass(frozen=True)
class Candidate:
    text: str
    score: float
    """The log-probability over the length penalty. Higher is better."""


class Predictor:
    """What `t2t.load` returns. No call changes it, so threads can share one."""

    def __init__(
        self,
        description: Description,
        parameters: Parameters,
        steps: Sequence[int],
        mesh: Mesh,
        precision: str,
    ) -> None:
        task = description.task
        dtype = devices.compute_dtype(precision, mesh.devices.flat[0])
        blueprint = Blueprint(description.model, task.tokenizer.size, dtype)
        self.description = description
        self.steps = list(steps)  # Of the checkpoints whose mean the weights are.
        self._parameters = devices.place(parameters, mesh)
        self._engine = Engine(
            blueprint, mesh, task.tokenizer.end_id, task.unusable_ids, task.blank_ids
        )

    def translate(
        self,
        lines: Iterable[str],
        *,
        beam: int | None = None,
        alpha: float | None = None,
        split: bool = True,
    ) -> list[str]:
        """One translation for each line, in order. `beam` and `alpha` default to the model's.

        A line is translated sentence by sentence, unless `split` is false.
        """
        return [found[0].text for found in self._all(lines, self._decode(beam, alpha), 1, split)]

    def candidates(
        self,
        lines: Iterable[str],
        *,
        beam: int | None = None,
        alpha: float | None = None,
        split: bool = True,
    ) -> list[list[Candidate]]:
        """For each line, up to `beam` translations with their scores, the best first."""
        decode = self._decode(beam, alpha)
        return self._all(lines, decode, decode.beam, split)

    def stream(
        self, bursts: Iterable[list[str]], beam: int | None, alpha: float | None, split: bool
    ) -> Iterator[list[str]]:
        """`translate` for lines as they arrive, with few in memory at a time."""
        task, decode, first = self.description.task, self._decode(beam, alpha), 1
        for burst in bursts:
            for start in range(0, len(burst), _LINES_AT_ONCE):
                lines = lines_of(burst[start : start + _LINES_AT_ONCE], "lines to translate")
                found = self._search(task.encode(lines, split, first), decode, best=1)
                yield [candidates[0].text for candidates in found]
                first += len(lines)

    def weights(self) -> Parameters:
        return jax.device_get(self._parameters)

    @classmethod
    def read(cls, folder: Path, description: Description, mesh: Mesh, precision: str) -> Self:
        with open_weights(folder) as file:
            parameters = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        blueprint = Blueprint(description.model, description.task.tokenizer.size)
        blueprint.check(parameters, folder / WEIGHTS_FILE)
        return cls(description, parameters, averaged_steps(folder), mesh, precision)

    def write(self, folder: Path) -> None:
        # The steps travel with the weights, so that one rename replaces both.
        metadata = {"steps": " ".join(map(str, self.steps))}
        write_bytes(folder / WEIGHTS_FILE, save(self.weights(), metadata))
        self.description.write(folder)

    def _decode(self, beam: int | None, alpha: float | None) -> DecodeConfig:
        given = {key: v for key, v in {"beam": beam, "alpha": alpha}.items() if v is not None}
        return validate(DecodeConfig, self.description.decode.model_dump() | given, "the arguments")

    def _all(
        self, lines: Iterable[str], decode: DecodeConfig, best: int, split: bool
    ) -> list[list[Candidate]]:
        inputs = self.description.task.encode(lines_of(lines, "lines to translate"), split)
        with progress("Translating", sum(map(len, inputs))) as show:
            return self._search(inputs, decode, best, show)

    def _search(
        self,
        inputs: list[list[list[int]]],
        decode: DecodeConfig,
        best: int,
        show: Callable[[int], None] = lambda done: None,
    ) -> list[list[Candidate]]:
        task = self.description.task
        sources = [source for parts in inputs for source in parts]
        found = self._engine.search(self._parameters, sources, decode, best, show)
        if not all(found):
            raise UserError(
                "The model's output is not finite: its weights are damaged or diverged."
            )
        results = iter(found)
        candidates = []
        for parts in inputs:
            # The n-th candidate of a line that was cut joins the n-th of each part.
            ranks = list(zip(*(next(results) for _ in parts), strict=False)) or [()]
            candidates.append(
                [
                    Candidate(task.render([f.tokens for f in rank]), sum(f.score for f in rank))
                    for rank in ranks
                ]
            )
        return candidates

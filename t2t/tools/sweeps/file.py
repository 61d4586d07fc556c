"""A sweep's file, and the variations that its grids stand for."""

import json
import math
from collections import Counter
from itertools import product
from typing import Annotated, Any, Literal

from pydantic import Field, PositiveFloat

from t2t.config import BaseConfig, Name, Seed
from t2t.errors import UserError

_MOST_POINTS = 10_000
_Seeds = Annotated[tuple[Seed, ...], Field(min_length=1)]
_Grid = dict[str, Annotated[list[Any], Field(min_length=1)]]


class Published(BaseConfig):
    bleu: PositiveFloat | None = None
    perplexity: PositiveFloat | None = None
    parameters: PositiveFloat | None = None
    flops: PositiveFloat | None = None


class Variation(BaseConfig):
    config: Name | None = None
    set: dict[str, Any] | None = None
    grid: _Grid = {}
    plugin: Name | None = None
    seeds: _Seeds | None = None
    against: Name | None = None
    published: Published = Published()


class SweepFile(BaseConfig):
    keys_text = (
        "A sweep has config, set, grid, plugin, seeds, split, score, variations and others. A "
        "variation has config, set, grid, plugin, seeds, against and published (bleu, perplexity, "
        "parameters, flops). A config's keys go under set."
    )
    config: Name
    set: dict[str, Any] | None = None
    grid: _Grid = {}
    plugin: Name | None = None
    seeds: _Seeds | None = None
    split: Literal["valid", "test"] = "valid"
    score: Literal["bleu", "bleu_paper"] = "bleu"
    variations: dict[Name, Variation | None] = {}
    others: dict[Name, Published] = {}


def expanded(file: SweepFile, where: object) -> dict[str, Variation]:
    """The rows of the table: a variation for each point of the file's grid and of its own.

    Under the file's grid, a variation is compared with the other at the same point.
    """
    if not file.variations and not file.grid:
        raise UserError(f"{where} has nothing to vary. Give it variations, or a grid.")
    named = {name: each or Variation() for name, each in file.variations.items()} or {
        "": Variation()
    }
    rows: dict[str, Variation] = {}
    for name, variation in named.items():
        keys = Counter([*(variation.set or {}), *variation.grid, *file.grid])
        if twice := [key for key, count in keys.items() if count > 1]:
            raise UserError(
                f"In {where}, variation {name!r}:\n{twice[0]} is both set and in a grid, or in two."
            )
        against = variation.against or next(iter(named))
        for point in _points(file.grid | variation.grid, where):
            row = _name(name, point)
            if row in rows:
                raise UserError(f"In {where}, {row!r} occurs twice.")
            baseline = against  # It may name one row of a grid.
            if other := named.get(against):
                first = {key: values[0] for key, values in (file.grid | other.grid).items()}
                same = {key: point[key] for key in file.grid if against != name}
                baseline = _name(against, first | same)
            changes = {"set": (variation.set or {}) | point, "against": baseline, "grid": {}}
            rows[row] = variation.model_copy(update=changes)
    return rows


def _points(grid: _Grid, where: object) -> list[dict[str, Any]]:
    if math.prod(map(len, grid.values())) > _MOST_POINTS:
        raise UserError(f"A grid of {where} has over {_MOST_POINTS:,} points.")
    return [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]


def _name(variation: str, point: dict[str, Any]) -> str:
    """A row's name, such as "wide, lr_scale=2". A key loses its section where that is clear."""
    endings = Counter(key.rpartition(".")[2] for key in point)
    settings = []
    for key, value in point.items():
        ending = key.rpartition(".")[2]
        text = value if isinstance(value, str) else json.dumps(value, default=str).replace('"', "")
        settings.append(f"{ending if endings[ending] == 1 else key}={text}")
    return ", ".join(filter(None, [variation, *settings]))

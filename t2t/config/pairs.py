"""A corpus that is given as a list of pairs. It is written to the cache, and named by its files.

A run stores only its corpus's name, and the same pairs always get the same one.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from t2t.config.data import SPLITS, has_named_sets
from t2t.errors import UserError
from t2t.runtime import cache
from t2t.runtime.files import fingerprint

_SIDES = "source", "target"


def is_list_of_pairs(corpus: object) -> bool:
    return isinstance(corpus, list | tuple) and bool(corpus) and isinstance(corpus[0], list | tuple)


def with_pairs_in_files(settings: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(data := settings.get("data"), dict):
        return settings
    corpora = {split: _in_files(data[split], f"data.{split}") for split in SPLITS if split in data}
    return settings | {"data": data | corpora}


def _in_files(corpus: Any, key: str) -> Any:
    if has_named_sets(corpus):
        return {name: _in_files(each, f"{key}.{name}") for name, each in corpus.items()}
    return in_files(corpus, key) if is_list_of_pairs(corpus) else corpus


def in_files(listed: Sequence[object], key: str) -> dict[str, str]:
    """The paths of a `source` and a `target` file that hold the pairs."""
    if not (pairs := [_checked(pair, number, key) for number, pair in enumerate(listed, 1)]):
        raise UserError(f"{key} has no pairs.")

    def write(folder: Path) -> dict[str, Any]:
        for name, lines in zip(_SIDES, zip(*pairs, strict=True), strict=True):
            (folder / name).write_bytes("".join(f"{line}\n" for line in lines).encode())
        return {}

    folder, _ = cache.cached(f"text/pairs-{fingerprint(pairs)}", write)
    return {side: str(folder / side) for side in _SIDES}


def _checked(pair: object, number: int, key: str) -> list[str]:
    """The pair's two sides, each on one line."""
    match pair:
        case [str(source), str(target)]:
            try:
                (source + target).encode()
            except UnicodeEncodeError as error:
                raise UserError(
                    f"Pair {number:,} of {key} holds a lone surrogate, which is no character.\n"
                    "The text was probably decoded with the wrong encoding."
                ) from error
            return [" ".join(source.split()), " ".join(target.split())]
    raise UserError(f"Pair {number:,} of {key} should be two strings, and is {pair!r:.200}.")

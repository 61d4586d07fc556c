"""Validating raw settings, with an error that names each wrong key."""

import difflib
import re
import reprlib
from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import ValidationError

from t2t.config.base import BaseConfig
from t2t.config.guesses import GUESSES
from t2t.config.schema import FORMAT_VERSION, KEYS, SECTIONS
from t2t.errors import UserError

S = TypeVar("S", bound=BaseConfig)
_SHORT = reprlib.Repr()
_SHORT.maxstring = 200


def validate(kind: type[S], settings: object, where: str) -> S:
    """Validate `settings` as a `kind`. The error has one line for each wrong key."""
    version = settings.get("format_version") if isinstance(settings, Mapping) else None
    if re.fullmatch(r"\d{1,9}", str(version)) and int(str(version)) > FORMAT_VERSION:
        raise UserError(
            f"{where} has format version {version}, and this t2t reads up to {FORMAT_VERSION}.\n"
            "Upgrade t2t."
        )
    try:
        return kind.model_validate(settings)
    except ValidationError as error:
        problems = "\n".join(_explain(problem, kind) for problem in error.errors())
        raise UserError(f"In {where}:\n{problems}") from error


def unknown_key(key: str) -> str:
    """Say that there is no such key, and name the nearest: perhaps in another section."""
    advice = GUESSES.get(key.split(".")[-1].replace("-", "_").lower())
    if advice and (not key.startswith("decode.") or "decode." in advice):
        return f"{key} is not a known key. {advice}"
    known = [*KEYS, *SECTIONS, "extends"]
    same_ending = [other for other in known if other.split(".")[-1] == key.split(".")[-1]]
    nearest = same_ending or difflib.get_close_matches(key, known, n=1, cutoff=0.5)
    return f"{key} is not a known key." + (f" Did you mean {nearest[0]}?" if nearest else "")


def _explain(problem: Mapping[str, Any], kind: type[BaseConfig]) -> str:
    key = ".".join(str(part) for part in problem["loc"] if not str(part).startswith("<"))
    value = _SHORT.repr(problem["input"])
    match problem["type"]:
        case "extra_forbidden" if {"<pair>", "<files>"} & set(problem["loc"]):
            return (
                f"{key} is not a known key. A corpus's mapping has source, target, weight and "
                "encoding; or path, weight, encoding, columns and delimiter."
            )
        case "extra_forbidden" if kind.keys_text:
            return f"{key} is not a known key. {kind.keys_text}"
        case "extra_forbidden":
            return unknown_key(key)
        case "missing":
            return f"{key} is missing."
        case "value_error":
            return f"{problem['ctx']['error']}."
        case "model_type":
            return f"{key or 'The file'} should hold keys and values, not {value}."
    return f"{key} is {value}. {problem['msg']}."

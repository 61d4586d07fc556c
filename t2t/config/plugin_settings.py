"""A plug-in's own settings, which a config sets as `plugin.NAME`."""

import contextlib
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError

from t2t.errors import UserError

_SCALARS = bool, int, float, str
# While a plug-in's file runs: the config's values, and those that the file has asked for.
_CURRENT: ContextVar[tuple[Mapping[str, Any], dict[str, Any]]] = ContextVar("plugin_settings")


def plugin_settings(**defaults: Any) -> SimpleNamespace:
    """Declare a plug-in's settings. Call it at the top level of the plug-in's file.

    Args:
        **defaults: Each setting's default, which also gives its type: a bool, an int, a float,
            a string, or a list of one of those.

    Returns:
        The settings as attributes, with the values of the config's keys `plugin.NAME`.

    Example:
        >>> settings = t2t.plugin_settings(base=10_000.0)
    """
    given, declared = _CURRENT.get(({}, {}))
    values = {name: _typed(name, given.get(name, x), x) for name, x in defaults.items()}
    declared |= values
    return SimpleNamespace(**values)


@contextlib.contextmanager
def offering(given: Mapping[str, Any], path: Path) -> Iterator[dict[str, Any]]:
    """Offer `given` to the file that runs meanwhile. Yields every setting that it declares."""
    declared: dict[str, Any] = {}
    token = _CURRENT.set((given, declared))
    try:
        yield declared
    finally:
        _CURRENT.reset(token)
    if unknown := sorted(given.keys() - declared.keys()):
        known = f"It has {', '.join(declared)}." if declared else "It calls no t2t.plugin_settings."
        raise UserError(f"plugin.{unknown[0]} is not a setting of {path}. {known}")


def _typed(name: str, value: Any, default: Any) -> Any:
    is_list = isinstance(default, list | tuple) and bool(default)
    scalar = type(default[0] if is_list else default)
    if scalar not in _SCALARS:
        raise TypeError(
            f"The default of {name} must be a bool, int, float, str, or a list of those."
        )
    kind: Any = list[scalar] if is_list else scalar  # type: ignore[valid-type]
    try:
        return TypeAdapter(kind, config=ConfigDict(allow_inf_nan=False)).validate_python(value)
    except ValidationError as error:
        raise UserError(
            f"plugin.{name} is {value!r}. {error.errors()[0]['msg']}.\n"
            f"Its type is that of its default, {default!r}."
        ) from error

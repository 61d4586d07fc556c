"""A plug-in: a user's Python file that replaces parts of the model or of training.

Runs and model folders record a plug-in's hash and keep a copy, but never run that copy by
themselves. Code runs only through `Plugin.load`, from a path that the user has given. So a plug-in
is passed in the `ModelSpec`, and a config holds only its settings, as `plugin.NAME`.
"""

import contextlib
import functools
import hashlib
import inspect
import json
import os
import sys
import traceback
import types
from collections.abc import Iterator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple, Self

from pydantic import ConfigDict, TypeAdapter, ValidationError

from t2t.config.sections import BaseConfig
from t2t.errors import UserError
from t2t.runtime.files import fingerprint, is_path, locate

COPY_FILE = "plugin.py"
LAYERS = "feed_forward", "norm", "encoder_layer", "decoder_layer"
"""The parts that a plug-in defines as Flax modules, which may have weights of their own."""
MODEL_PARTS = "attention", "positions", *LAYERS
PARTS = {
    "attention": "(queries, keys, values, mask, **options)",
    "positions": "(positions, d_model)",
    "feed_forward": "(config, activation, dtype, rngs)(x, rngs)",
    "norm": "(config)(x)",
    "encoder_layer": "(config, parts, dtype, rngs)(x, attend, rngs)",
    "decoder_layer": "(config, parts, dtype, rngs)(x, memory, attend_self, attend_cross, rngs, "
    "update_cache)",
    "loss": "(logits, labels, smoothing)",
    "optimizer": "(train, learning_rate)",
    "schedule": "(train, d_model)(updates_done)",
    "metric": "(outputs, references)",
}
"""The names that a plug-in may define, and how each is called."""
_SCALARS = bool, int, float, str
# While a plug-in's file runs: the config's `plugin.*` values, and the settings declared so far.
_RUNNING_SETTINGS: ContextVar[tuple[Mapping[str, Any], dict[str, Any]]] = ContextVar(
    "plugin_settings"
)


class PluginRecord(BaseConfig):
    """What a run or a model folder stores of its plug-in."""

    file: str
    sha256: str
    defines: tuple[str, ...]
    settings: dict[str, Any]

    @property
    def changes_model(self) -> bool:
        return self.defines_any(*MODEL_PARTS)

    def is_same_as(self, other: "PluginRecord | None") -> bool:
        """Return whether `other` has the same code and settings. Its file name may differ."""
        return other is not None and (self.sha256, self.settings) == (other.sha256, other.settings)

    def defines_any(self, *parts: str) -> bool:
        return any(part in self.defines for part in parts)


@dataclass(frozen=True, eq=False)
class Plugin:
    """A plug-in whose file has been run. A file is run only once for the same settings."""

    path: Path
    source: bytes
    record: PluginRecord
    parts: Mapping[str, Any]
    """The functions and classes that the plug-in defines, under their names in `PARTS`."""

    @classmethod
    def load(cls, named: "PluginLike", settings: Mapping[str, Any] | None = None) -> "Plugin":
        """Run the plug-in file `named` with the values in `settings`, and return the `Plugin`."""
        return _run_source(
            *read_source(named), json.dumps(settings or {}, sort_keys=True, default=str)
        )

    def only(self, part: str) -> Self:
        """Return a copy that defines only `part`, such as "attention", to test that part alone."""
        record = self.record.model_copy(update={"defines": (part,)})
        return type(self)(self.path, self.source, record, {part: self.parts[part]})

    def fault(self, part: str, problem: str) -> UserError:
        """Build an error that states `problem`, with the plug-in's line that defines `part`."""
        defined = inspect.unwrap(getattr(self.parts[part], "func", self.parts[part]))
        methods = [getattr(defined, "__call__", None), getattr(defined, "__init__", None)]  # noqa: B004
        codes = (getattr(inspect.unwrap(f), "__code__", None) for f in (defined, *methods) if f)
        lines = [
            code.co_firstlineno for code in codes if code and code.co_filename == str(self.path)
        ]
        if not lines:  # The part is imported or assigned, and not defined by `def` or `class`.
            numbered = enumerate(self.source.splitlines(), 1)
            lines = [number for number, line in numbered if line.startswith(part.encode())]
        if not lines:
            problem += f"\nIf {part} is only imported to be used, import it under another name."
        return UserError(f"{self.path}{f', line {lines[0]}' if lines else ''}: {part} {problem}")

    def blamed(self, part: str | None = None) -> contextlib.AbstractContextManager[None]:
        """Return a context that turns the plug-in's exceptions into errors with a file and line.

        If `part` is given, exceptions raised outside the plug-in's file are blamed on that part.
        """
        return _locate_errors(self.path, self.source, self if part else None, part)

    def __repr__(self) -> str:
        return f"Plugin({str(self.path)!r}, defines={self.record.defines})"


class PluginSource(NamedTuple):
    """A snapshot of a plug-in's file, because the file may be edited during a run or a sweep."""

    path: Path
    source: bytes


PluginLike = str | os.PathLike[str] | PluginSource | Plugin


def named_plugins(plugins: PluginLike | Sequence[PluginLike] | None) -> list[PluginLike]:
    """Return `plugins` as a list, whether it is None, one plug-in or a sequence of them."""
    if isinstance(plugins, Sequence) and not isinstance(plugins, str | PluginSource):
        return list(plugins)
    return [plugins] if plugins else []


def read_source(named: PluginLike) -> PluginSource:
    if isinstance(named, Plugin | PluginSource):
        return PluginSource(named.path, named.source)
    if not is_path(named):
        raise UserError(f"A plug-in is the path of a Python file, and not {type(named).__name__}.")
    if not (path := locate(named)).is_file():
        raise UserError(
            f"The plug-in {path} {'is not a file' if path.exists() else 'does not exist'}."
        )
    return PluginSource(path, path.read_bytes())


def hash_of(named: PluginLike) -> str:
    """Return the SHA-256 of a plug-in's source, which identifies the plug-in that a model needs."""
    return hashlib.sha256(read_source(named)[1]).hexdigest()


def plugin_for(
    record: PluginRecord | None, named: PluginLike | None, model: object
) -> Plugin | None:
    """Load the user's plug-in `named`, after checking it against a stored model's `record`.

    `model` names the model in errors. If `record` is None, the model needs no plug-in and None is
    returned. A file that would change that model's layers is then refused, but an already loaded
    `Plugin` is ignored, because it may be meant for another model.
    """
    if record is None:
        is_new = named is not None and not isinstance(named, Plugin)
        if named and is_new and (plugin := Plugin.load(named)).record.changes_model:
            raise UserError(
                f"{model} was not trained with {plugin.path}, and its weights would not suit it.\n"
                "Leave out --plugin, or fine-tune the model with it: --init MODEL --plugin FILE."
            )
        return None
    check_named(record, named, model)
    return Plugin.load(named or "", record.settings)


def check_named(record: PluginRecord, named: PluginLike | None, model: object) -> None:
    """Check that the user's plug-in `named` has the hash in `record`, without running its code."""
    copy = f"{locate(str(model)) / COPY_FILE}"
    if named is None:
        raise UserError(
            f"{model} needs its plug-in {record.file}, which defines {', '.join(record.defines)}.\n"
            f"Give --plugin FILE, or in Python plugin=. There is a copy in {copy}: it is code, so "
            "read it first if it is not yours."
        )
    if hash_of(named) != record.sha256:
        raise UserError(
            f"{read_source(named)[0]} is not the plug-in that {model} was trained with, or it has "
            f"changed since.\nThe original, {record.file}, is kept as {copy}."
        )


@functools.cache
def _run_source(path: Path, source: bytes, settings: str) -> Plugin:
    # `exec` runs the very bytes that are hashed, and adds no folder to `sys.path`.
    digest = hashlib.sha256(source).hexdigest()
    module = types.ModuleType(f"t2t_plugin_{fingerprint(digest, settings)}")
    module.__file__, sys.modules[module.__name__] = str(path), module
    with _offer_settings(json.loads(settings), path) as values, _locate_errors(path, source):
        exec(compile(source, str(path), "exec"), vars(module))
    defined = {name: vars(module)[name] for name in PARTS if name in vars(module)}
    parts = {name: part for name, part in defined.items() if not inspect.ismodule(part)}
    if not parts:
        raise UserError(f"{path} replaces nothing. A plug-in defines any of: {', '.join(PARTS)}.")
    record = PluginRecord(file=path.name, sha256=digest, defines=tuple(parts), settings=values)
    plugin = Plugin(path, source, record, parts)
    for name, part in parts.items():
        if not callable(part):
            raise plugin.fault(
                name, f"must be a function or a class, and is {type(part).__name__}."
            )
    return plugin


@contextlib.contextmanager
def _locate_errors(
    path: Path, source: bytes, plugin: Plugin | None = None, part: str | None = None
) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(path)]
        what = f"{type(error).__name__}: {error}"
        if isinstance(error, SyntaxError) and not lines:
            if error.filename != str(path) or not error.lineno:
                raise UserError(f"{path} is not Python. {what}") from error
            lines, what = [error.lineno], f"SyntaxError: {error.msg}"
        if lines and (number := lines[-1]):
            line = b"".join(source.splitlines()[number - 1 : number]).decode(errors="replace")
            raise UserError(f"{path}, line {number}: {what}\n  {line.strip()[:200]}") from error
        if plugin and part:
            problem = f"fails with {what}\nIt is called as {part}{PARTS[part]}."
            raise plugin.fault(part, problem) from error
        raise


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
    given, declared = _RUNNING_SETTINGS.get(({}, {}))
    values = {name: _convert_setting(name, given.get(name, x), x) for name, x in defaults.items()}
    declared |= values
    return SimpleNamespace(**values)


@contextlib.contextmanager
def _offer_settings(given: Mapping[str, Any], path: Path) -> Iterator[dict[str, Any]]:
    """Make `plugin_settings` read its values from `given`, and yield the settings it declares."""
    declared: dict[str, Any] = {}
    token = _RUNNING_SETTINGS.set((given, declared))
    try:
        yield declared
    finally:
        _RUNNING_SETTINGS.reset(token)
    if unknown := sorted(given.keys() - declared.keys()):
        known = f"It has {', '.join(declared)}." if declared else "It calls no t2t.plugin_settings."
        raise UserError(f"plugin.{unknown[0]} is not a setting of {path}. {known}")


def _convert_setting(name: str, value: Any, default: Any) -> Any:
    """Convert the `value` of the plug-in setting `name` to the type of its `default`."""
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

"""Loading a `Config` from a preset, a YAML file or a dictionary, with `extends:` and overrides."""

import difflib
import glob
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from t2t.config import (
    SECTIONS,
    SPLITS,
    Config,
    has_named_sets,
    held_out,
    is_key,
    unknown_key,
    validate,
)
from t2t.config.data import short_name
from t2t.errors import UserError
from t2t.runtime import cache
from t2t.runtime.files import fingerprint, is_cloud, is_path, locate
from t2t.runtime.streams import plain_name
from t2t.text.languages import parse

# The presets are inside the package in a wheel, and beside the package in a repository clone.
_PACKAGE = Path(__file__).parents[1]
PRESETS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"
ConfigLike = Config | Mapping[str, Any] | str | os.PathLike[str]
Override = str | Mapping[str, Any]
_MODERN_LAYER_KEYS = {"positions", "rotary_base", "norm_kind", "gated", "embeddings"}
_MOST_BYTES = 1_000_000  # A larger file is taken for a corpus, and not for a config.
_DEEPEST, _MOST_VALUES = 32, 50_000  # Limits for YAML, whose aliases can expand exponentially.
_SIDES = "source", "target"


def load_config(config: ConfigLike, *overrides: Override) -> Config:
    """Read and check a config.

    Args:
        config: A preset's name, such as "base"; a YAML file; a dictionary with such a file's
            keys, `extends` among them; or a config to vary. In a dictionary, keys may be dotted,
            and a corpus may be a list of (source, target) pairs.
        *overrides: Settings such as "train.steps=1000" or {"train.steps": 1000}, which are applied
            in order.

    Returns:
        The config, with the paper's defaults for every key that it does not set.

    Example:
        >>> t2t.load_config({"extends": "multi30k", "model": {"heads": 8}}, "train.seed=1")
    """
    if isinstance(config, Config):
        settings, where = config.model_dump(exclude_unset=True), f"the config {config.name}"
    elif isinstance(config, Mapping):
        settings, where = _apply_extends(_nest_sections(config), Path(), ()), "the config"
        settings.setdefault("name", Path(config.get("extends", "run")).stem)
    elif is_path(config):
        path = _find_config(str(config), Path())
        settings, where = {"name": path.stem} | _read_config(path, children=()), str(config)
    else:
        raise UserError(
            f"A config is a preset's name, a file or a dictionary, and not {type(config).__name__}."
        )
    return configure(settings, overrides, where)


def given_settings(config: ConfigLike) -> dict[str, Any]:
    """Return only the keys that the user has set in `config`, nested by section."""
    if isinstance(config, Mapping) and "extends" not in config:
        # Do not validate yet: `train.keep=best` needs a `data.valid`, which gets its default later.
        return parse_overrides([config])
    return load_config(config).model_dump(exclude_unset=True)


def vary(config: str, changes: Sequence[tuple[str, object]], beside: Path, where: str) -> Config:
    """Load the preset or file `config`, and apply `changes`: pairs of a dotted key and a value.

    Relative paths start from the folder `beside`.
    """
    path = _find_config(config, beside)
    merged: dict[str, Any] = {}
    for key, value in changes:
        is_section = key in SECTIONS or (key == "plugin" and isinstance(value, dict))
        if not is_key(key) and not is_section:
            raise UserError(f"In {where}:\n{unknown_key(key)}")
        merged = _merge(merged, _nest(key, value))
    settings = _inherit(
        {"name": path.stem} | _read_config(path, children=()), _anchor_paths(merged, beside)
    )
    return configure(settings, (), where)


def configure(settings: dict[str, Any], overrides: Sequence[Override], where: str) -> Config:
    """Build a `Config` from raw `settings` and `overrides`. Errors name `where` as their source."""
    given = parse_overrides(overrides)
    settings = _write_listed_pairs(_inherit(settings, given))
    if re.fullmatch(r"\d{1,9}", str(settings.get("format_version"))):
        settings["format_version"] = int(settings["format_version"])
    if as_text := [override for override in overrides if isinstance(override, str)]:
        where += f" with {' '.join(as_text)}"
    config = validate(Config, settings, where)
    if not (config.export_to and config.model.positions == "rotary"):
        return config
    overridden = given.get("model") or {}
    if overridden.get("positions") == "rotary":
        raise UserError(
            "model.positions is rotary, which transformers cannot express.\n"
            "Leave out either that setting or export_to."
        )
    # None of transformers' encoder-decoders for text has these layers of the modern recipe.
    model = config.model.model_dump(exclude_unset=True, exclude=_MODERN_LAYER_KEYS)
    if config.model.gated:
        model["d_ff"] = config.model.d_ff * 3 // 2  # As many weights as with the gate.
    # An override is the user's own choice. Training refuses it, if it cannot be exported.
    return validate(Config, settings | {"model": model | overridden}, where)


def parse_overrides(overrides: Sequence[Override]) -> dict[str, Any]:
    """Parse overrides such as "train.steps=1000" into a nested dictionary of settings."""
    settings: dict[str, Any] = {}
    for override in overrides:
        if isinstance(override, Mapping):
            settings = _merge(settings, _nest_sections(override))
            continue
        key, equals, text = str(override).partition("=")
        if not equals:
            raise UserError(f"{override!r} is not a setting. Write key=value: train.steps=1000.")
        if not is_key(key):
            raise UserError(unknown_key(key))
        settings = _merge(settings, _nest(key, parse_yaml(text, override)))
    return settings


def _nest_sections(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Expand the dotted keys of `settings` into nested dicts, and turn paths into strings."""

    def plain(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: plain(item) for key, item in value.items()}
        if isinstance(value, list | tuple | Iterator):
            return list(map(plain, value))
        return str(value) if isinstance(value, os.PathLike) or is_cloud(value) else value

    sections: dict[str, Any] = {}
    for key, value in settings.items():
        if "." in str(key) and not is_key(key):
            raise UserError(unknown_key(key))
        sections = _merge(sections, _nest(str(key), plain(value)))
    return sections


def _nest(key: str, value: Any) -> dict[str, Any]:
    for part in reversed(key.split(".")):
        value = {part: value}
    return value


def is_config(name: str) -> bool:
    """Whether `name` is a preset, a YAML file, or another file that holds a config."""
    if name in presets() or name.lower().endswith((".yaml", ".yml")):
        return True
    try:
        settings = read_yaml(locate(name))
    except (UserError, OSError):
        return False
    return isinstance(settings, dict) and (
        "extends" in settings or isinstance(settings.get("data"), dict)
    )


def presets() -> list[str]:
    return sorted(path.stem for path in PRESETS.glob("*.yaml"))


def _find_config(name: str, beside: Path) -> Path:
    known = presets()
    if name in known:
        return PRESETS / f"{name}.yaml"
    path = locate(name) if is_cloud(locate(name)) else beside / str(locate(name))
    if path.is_file():
        return path
    nearest = difflib.get_close_matches(name, known, n=1)
    raise UserError(
        f"{name} is neither a preset nor a file."
        + (f" Did you mean {nearest[0]}?" if nearest else "")
        + f"\nThe presets are {', '.join(known)}. A corpus needs --from and --to."
    )


def _read_config(path: Path, children: tuple[Path, ...]) -> dict[str, Any]:
    """Read a config file and the settings it inherits. `children` are the files that extend it."""
    if path.resolve() in children or len(children) > _DEEPEST:
        raise UserError(f"{path} extends itself. Remove one `extends:` to break the cycle.")
    settings = read_yaml(path)
    if not isinstance(settings, dict):
        raise UserError(f"{path} is not a config. It should hold keys, such as `extends: base`.")
    settings = settings if is_cloud(path) else _anchor_paths(settings, path.parent)
    return _apply_extends(settings, path.parent, (*children, path.resolve()))


def _apply_extends(
    settings: dict[str, Any], folder: Path, children: tuple[Path, ...]
) -> dict[str, Any]:
    """Return `settings` merged over the settings of the config that their `extends` key names."""
    parent = settings.pop("extends", None)
    if parent is None:
        return settings
    inherited = _read_config(_find_config(str(parent), folder), children)
    inherited.pop("name", None)
    return _inherit(inherited, settings)


def _anchor_paths(settings: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Return `settings` with each relative path made absolute, if it exists under `folder`."""
    paths = {"train": ["init", "vectors"], "distill": ["teacher"]}
    paths["data"] = [*SPLITS, "tokenizer", "back_translate", "back_translator"]
    return settings | {
        name: section | {key: _anchor(section[key], folder) for key in keys if key in section}
        for name, keys in paths.items()
        if isinstance(section := settings.get(name), dict)
    }


def _anchor(corpus: Any, folder: Path) -> Any:
    """Return `corpus` with its relative paths made absolute, where they match files in `folder`."""
    if isinstance(corpus, list) and not _is_list_of_pairs(corpus):
        return [_anchor(part, folder) for part in corpus]
    if has_named_sets(corpus):
        return {name: _anchor(each, folder) for name, each in corpus.items()}
    if isinstance(corpus, dict):
        sides = corpus.keys() & {"source", "target", "path"}
        return corpus | {side: _anchor(corpus[side], folder) for side in sides}
    if not isinstance(corpus, str) or not corpus or "\0" in corpus or held_out(corpus) is not None:
        return corpus
    path = (folder / corpus).absolute()
    if path.exists() or any(path.parent.glob(glob.escape(path.name) + ".*")):
        return str(path)
    pattern = str(Path(glob.escape(str(folder.absolute()))) / corpus)
    return pattern if any(glob.iglob(pattern, recursive=True)) else corpus  # noqa: PTH207


class _Loader(yaml.SafeLoader):
    """A YAML loader that keeps scalars as text, so that the language code `no` is not False."""

    yaml_implicit_resolvers: dict[Any, Any] = {}

    def __init__(self, stream: str | bytes) -> None:
        super().__init__(stream)
        self._depth, self._values = 0, 0
        self._sizes: dict[yaml.Node | None, int] = {}

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        """Parse a node, refusing YAML that is too deep or large. Aliases count at full size."""
        is_alias, before, mark = self.check_event(yaml.AliasEvent), self._values, self.get_mark()
        if (depth := self._depth) >= _DEEPEST:
            raise yaml.MarkedYAMLError(
                None, None, f"it is nested over {_DEEPEST} levels deep", mark
            )
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth = depth
        self._values += self._sizes.get(node, _MOST_VALUES + 1) if is_alias else 1
        self._sizes.setdefault(node, self._values - before)
        if self._values > _MOST_VALUES:
            raise yaml.MarkedYAMLError(None, None, f"it has over {_MOST_VALUES:,} values", mark)
        return node

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = set()
        for key, _ in node.value if isinstance(node, yaml.MappingNode) else ():
            if not isinstance(key.value, str) or key.value in keys:
                problem = (
                    f"{key.value} is set twice"
                    if isinstance(key.value, str)
                    else "a key is not text"
                )
                raise yaml.MarkedYAMLError(None, None, problem, key.start_mark)
            keys.add(key.value)
        return super().construct_mapping(node, deep)


_Loader.add_implicit_resolver("tag:yaml.org,2002:null", re.compile(r"^(~|null|)$"), ["~", "n", ""])


def read_yaml(path: Path) -> Any:
    if path.stat().st_size > _MOST_BYTES:
        raise UserError(f"{path} has over {_MOST_BYTES:,} bytes, which is the limit for a config.")
    return parse_yaml(path.read_bytes(), str(path))


def parse_yaml(text: str | bytes, where: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UserError(f"{where}{line} is not valid YAML: {error.problem}.") from error
    except yaml.YAMLError as error:
        raise UserError(f"{where} is not YAML in UTF-8: {str(error).splitlines()[0]}.") from error
    except (ValueError, LookupError, AttributeError, OverflowError) as error:  # Such as `!!int a`.
        raise UserError(f"{where} is not valid YAML: a value does not suit its tag.") from error


def _inherit(parent: dict[str, Any], child: dict[str, Any]) -> dict[str, Any]:
    """Merge `child` over `parent`, adapting inherited corpora if `child` changes the languages."""
    data, own = parent.get("data"), child.get("data")
    languages = {"source_lang", "target_lang", "directions"}
    if isinstance(data, dict) and isinstance(own, dict) and languages & own.keys():
        short = {split: name for split in SPLITS if (name := short_name(data.get(split)))}
        data = data | short
        if not (data | own).get("directions"):
            keys = "source_lang", "target_lang"
            old, new = ([side.get(key) for key in keys] for side in (data, data | own))
            data |= {
                split: _follow_languages(data[split], old, new) for split in SPLITS if split in data
            }
        parent = parent | {"data": data}
    return _merge(parent, child)


def _follow_languages(corpus: Any, old: list[Any], new: list[Any]) -> Any:
    """Return the setting `corpus`, adapted to a change of language pair from `old` to `new`.

    If the languages are swapped, so are the corpus's two columns or files. Columns named after the
    old languages are renamed for the new ones. No other code swaps a corpus's source and target.
    """
    if old == new or not all(isinstance(language, str) for language in old + new):
        return corpus
    if isinstance(corpus, list | tuple) and not _is_list_of_pairs(corpus):
        return [_follow_languages(part, old, new) for part in corpus]
    if has_named_sets(corpus):
        return {name: _follow_languages(each, old, new) for name, each in corpus.items()}
    match corpus:
        case {"source": source, "target": target} if new == old[::-1]:
            return corpus | {"source": target, "target": source}
        case {"columns": [first, second]} if new == old[::-1]:
            return corpus | {"columns": [second, first]}
        case {"columns": [str(), str()] as columns} if [str(parse(x)) for x in columns] == old:
            # Keep each column's spelling of its language, such as `hau` for `ha`.
            spellings = dict(zip(old, columns, strict=True))
            return corpus | {"columns": [spellings.get(language, language) for language in new]}
    return corpus


def _merge(parent: dict[str, Any], child: dict[str, Any]) -> dict[str, Any]:
    """Merge `child` over `parent`, key by key within each section. Deeper values are not merged."""
    merged = parent | child
    for name, section in parent.items():
        if isinstance(section, dict) and isinstance(child.get(name), dict):
            merged[name] = section | child[name]
    return merged


def _is_list_of_pairs(corpus: object) -> bool:
    return isinstance(corpus, list | tuple) and bool(corpus) and isinstance(corpus[0], list | tuple)


def _write_listed_pairs(settings: dict[str, Any]) -> dict[str, Any]:
    """Write each corpus given as a list of pairs to two files, and return settings naming them."""
    if not isinstance(data := settings.get("data"), dict):
        return settings
    corpora = {
        split: _write_listed_corpora(data[split], f"data.{split}")
        for split in SPLITS
        if split in data
    }
    return settings | {"data": data | corpora}


def _write_listed_corpora(corpus: Any, key: str) -> Any:
    if has_named_sets(corpus):
        return {name: _write_listed_corpora(each, f"{key}.{name}") for name, each in corpus.items()}
    return in_files(corpus, key) if _is_list_of_pairs(corpus) else corpus


def text_files(given: Any) -> list[Path]:
    """Return the files of plain text that `given` is or names, or [] if it stands for a config.

    A list of sentences is written to a file in the cache.
    """
    if isinstance(given, Config | Mapping):
        return []
    if is_path(given):
        # A name that is no file counts as a config, so that a mistyped preset gets a hint.
        may_be_text = locate(given).suffix or locate(given).exists()
        return [locate(given)] if may_be_text and not is_config(str(given)) else []
    items = list(given) if isinstance(given, Iterable) else [given]
    if items and all(isinstance(item, os.PathLike) for item in items):
        return list(map(locate, items))
    if not items or not all(isinstance(item, str) for item in items):
        raise UserError("Plain text is a file, a list of sentences as strings, or a list of Paths.")
    return [Path(in_files([(item, "") for item in items], "The text")["source"])]


def run_name(first_file: str | os.PathLike[str]) -> str:
    """Name a run after its first file, or after that file's folder if the file is a glob."""
    first = Path(first_file).absolute()
    stems = (Path(plain_name(path)).stem for path in (first, *first.parents))
    name = next((stem for stem in stems if stem.strip(".") and not set(stem) & set("*?[")), "run")
    return name.encode(errors="replace").decode().replace("?", "_")


def in_files(listed: Sequence[object], key: str) -> dict[str, str]:
    """Write pairs to a `source` and a `target` file in the cache, and return the two paths.

    A run stores only its corpus's name, so the same pairs always get the same paths.
    """
    if not (pairs := [_check_pair(pair, number, key) for number, pair in enumerate(listed, 1)]):
        raise UserError(f"{key} has no pairs.")

    def write(folder: Path) -> dict[str, Any]:
        for name, lines in zip(_SIDES, zip(*pairs, strict=True), strict=True):
            (folder / name).write_bytes("".join(f"{line}\n" for line in lines).encode())
        return {}

    folder, _ = cache.cached(f"text/pairs-{fingerprint(pairs)}", write)
    return {side: str(folder / side) for side in _SIDES}


def _check_pair(pair: object, number: int, key: str) -> list[str]:
    """Check that `pair` is two strings, and return both with their whitespace normalized."""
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

"""Finding the shape that `t2t size` counts, for a preset, a config, a run or a model. No JAX."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from t2t.checkpoint.model_folder import CONFIG_FILE, ModelMetadata
from t2t.checkpoint.run_folder import Run, not_a_model
from t2t.config import SMALLEST_VOCABULARY, Config
from t2t.config.loading import configure, is_config, load_config, parse_overrides
from t2t.data.tokenizers.subword import Tokenizer
from t2t.interop import hub
from t2t.interop.importing import shape_of
from t2t.sizing.parameters import Design
from t2t.system.files import locate

_NO_DATA = {"source_lang": "source", "target_lang": "target", "train": "none"}


class _Rows(NamedTuple):
    """The number of rows in each of a model's tables, or 0 where that is not known."""

    vocabulary: int = 0
    classes: int = 0
    source: int = 0


def design_of(name: str, overrides: Sequence[str]) -> tuple[Config, Design]:
    """The config and shape that `name` stands for.

    A model folder gets `base`'s training settings.
    """
    is_model = hub.name_of(name) or locate(name).is_dir() or "/" in name
    if is_config(name) or not is_model:
        config = load_config(name, *overrides)
        settings, rows = config.model_dump(exclude_unset=True), _Rows()
        if config.train.init:
            start, rows = _of_model(config.train.init)
            settings["model"] = start["model"] | settings.get("model", {})
            rows = _Rows() if config.train.new_vocabulary else rows._replace(classes=0)
    else:
        settings, rows = _of_model(name)
    if rows.vocabulary:
        settings["data"]["vocab_size"] = max(SMALLEST_VOCABULARY, rows.source or rows.vocabulary)
    config = configure(settings, overrides, name)
    if "vocab_size" in parse_overrides(overrides).get("data", {}):
        rows = _Rows(classes=rows.classes)
    return config, Design.of(config, *rows._replace(classes=rows.classes * config.data.has_labels))


def _of_model(name: str) -> tuple[dict[str, Any], _Rows]:
    folder = locate(name)
    if imported := shape_of(name):
        return {"data": dict(_NO_DATA), "model": imported[0].model_dump()}, _Rows(imported[1])
    if (run := Run(folder)).exists:
        return run.config().model_dump(), _rows_of(run.tokenizer())
    if not (folder / CONFIG_FILE).is_file():
        raise not_a_model(folder)
    own = ModelMetadata.read(folder)
    task, media = own.task, own.task.tokenizer.media
    settings: dict[str, Any] = {"task": task.name, "media": media.model_dump() if media else {}}
    settings |= {"model": own.model.model_dump(), "decode": own.decode.model_dump()}
    settings["data"] = _NO_DATA | {"max_length": max(2, task.max_length)}
    if added := own.added_layers:
        settings["adapt"] = {"method": added[0].kind, "width": added[0].width}
    elif own.base:
        settings["adapt"] = {"method": "head"}
    return settings, _rows_of(task.tokenizer)


def _rows_of(tokenizer: Tokenizer) -> _Rows:
    source = tokenizer.source.size if tokenizer.grammar else 0
    return _Rows(tokenizer.size, len(tokenizer.labels), source)

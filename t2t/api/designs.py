"""From a preset, a config, a run or a model to what `t2t size` counts. No JAX."""

from collections.abc import Sequence
from typing import Any

from t2t.config import SMALLEST_VOCABULARY, Config
from t2t.description import CONFIG_FILE, read_stored
from t2t.files import locate
from t2t.interop import hub
from t2t.interop.importing import shape_of
from t2t.presets import configure, is_config, load_config, parse_overrides
from t2t.runs import Run, not_a_model
from t2t.sizing.parameters import Design

_NO_DATA = {"source_lang": "source", "target_lang": "target", "train": "none"}


def design_of(name: str, overrides: Sequence[str]) -> tuple[Config, Design]:
    """A model that is not a run is taken to train as the paper's base does."""
    is_model = hub.name_of(name) or locate(name).is_dir() or "/" in name
    if is_config(name) or not is_model:
        config = load_config(name, *overrides)
        settings, vocabulary, classes = config.model_dump(exclude_unset=True), 0, 0
        if config.train.init:
            start, vocabulary, _ = _of_model(config.train.init)
            settings["model"] = start["model"] | settings.get("model", {})
            vocabulary = 0 if config.train.new_vocabulary else vocabulary
    else:
        settings, vocabulary, classes = _of_model(name)
    if vocabulary:
        settings["data"]["vocab_size"] = max(SMALLEST_VOCABULARY, vocabulary)
    config = configure(settings, overrides, name)
    if "vocab_size" in parse_overrides(overrides).get("data", {}):
        vocabulary = 0
    return config, Design.of(config, vocabulary, classes * config.data.has_labels)


def _of_model(name: str) -> tuple[dict[str, Any], int, int]:
    """Its settings, the rows of its embeddings, and its classes."""
    folder = locate(name)
    if imported := shape_of(name):
        return {"data": dict(_NO_DATA), "model": imported[0].model_dump()}, imported[1], 0
    if (run := Run(folder)).exists:
        tokenizer = run.tokenizer()
        return run.config().model_dump(), tokenizer.size, len(tokenizer.labels)
    if not (folder / CONFIG_FILE).is_file():
        raise not_a_model(folder)
    stored = read_stored(folder)
    settings = stored.model_dump(include={"task", "model", "decode"})
    settings["data"] = _NO_DATA | {"max_length": max(2, stored.source.max_length)}
    added = [own for own in stored.transforms if own.width]
    if added or stored.base:
        own = {"method": added[0].kind, "width": added[0].width} if added else {"method": "head"}
        settings["adapt"] = own
    classes = stored.target.embedding_rows if stored.target.encoding == "labels" else 0
    return settings, stored.source.embedding_rows, classes

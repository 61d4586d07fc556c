"""`t2t.prepare`."""

import os
from pathlib import Path

from t2t.config.loading import ConfigLike, Override, load_config
from t2t.config.plugin import PluginLike
from t2t.data import splits
from t2t.data import store as stages
from t2t.runtime.files import check_writable, locate


def prepare(
    config: ConfigLike,
    *overrides: Override,
    output: str | os.PathLike[str] | None = None,
    plugin: PluginLike | None = None,
) -> Path:
    """Download, clean and encode a config's data, as training does first.

    Args:
        config: Anything that `load_config` takes.
        *overrides: Settings such as "data.vocab_size=8000".
        output: A folder or bucket to copy the result to, for use as `T2T_DATA` elsewhere.
        plugin: The plug-in of a teacher or a starting model that has one.

    Returns:
        The folder in the cache that holds the encoded corpus.
    """
    settings = load_config(config, *overrides)
    if output:
        check_writable(locate(output), "Choose another --output.")
    data, tokenizer = settings.data, None
    if settings.train.init or settings.distill.teacher or data.tokenizer:
        # Another model supplies the vocabulary or the targets. Only that needs JAX.
        from t2t.training.training_data import prepare_training_data
        from t2t.training.variants.plugins import load_plugin

        loaded = load_plugin(plugin, settings, None, None) if plugin else None
        gathered = prepare_training_data(settings, None, None, loaded)
        corpus, text, tokenizer = gathered.corpus, gathered.text, gathered.tokenizer
    else:
        corpus = text = splits.gather_for_training(data)
    prepared = stages.prepare(data, text, tokenizer)
    if output:
        stages.export(data, corpus, text, prepared, locate(output))
    return prepared.folder

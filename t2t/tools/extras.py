"""Print the optional extras that a config needs. `scripts/setup_venv.py` runs this module."""

import sys

from t2t.config import SPLITS, Config
from t2t.config.loading import load_config
from t2t.data import corpora
from t2t.tasks.registry import task_of
from t2t.text import languages


def extras_for(config: Config) -> set[str]:
    """Return the optional extras of pyproject.toml that training and scoring `config` need."""
    data = config.data
    extras = set(task_of(data).extras)
    named = (corpus for split in SPLITS for corpus in data.corpora(split).values())
    if any(map(corpora.names_in_tfds, named)):
        extras.add("wmt")
    if any(languages.closeness(target, "ko") for _, target in data.directions or [data.languages]):
        extras.add("ko")
    return extras


if __name__ == "__main__":
    print(*extras_for(load_config(*sys.argv[1:])))

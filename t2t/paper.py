"""The paper's results (table 2), for the runs that can be compared with them."""

import re
from dataclasses import dataclass

from t2t.config import Config, Role, differences, role_of
from t2t.config.data import short_name
from t2t.config.loading import load_config
from t2t.config.schema import changed_settings

BLEU = {"base": 27.3, "big": 28.4, "base-enfr": 38.1, "big-enfr": 41.8}
# What a sound run scores in sacreBLEU. docs/paper.md has the sources of the figures.
SACREBLEU = {
    "base": "The paper's 27.3 is about 25.7 in sacreBLEU. Sound runs of other toolkits reach 26.5 "
    "to 27.4.",
    "big": "The paper's 28.4 is about 26.8 in sacreBLEU. Sound runs of other toolkits reach 27.7 "
    "to 28.6.",
}
HOURS = {"base": 12, "big": 3.5 * 24}  # On eight P100s.
# WMT14's download at 10 MB a second, and preparing it on two cores. See docs/paper.md.
_PREPARING_MINUTES = {"de": 3 + 4, "fr": 11 + 30}
TEST_LINES = 3003  # newstest2014, unfiltered.
_CORPUS = {"data.source_lang", "data.target_lang", "data.train", "data.test"}


@dataclass(frozen=True)
class Published:
    preset: str
    bleu_paper: float
    expected: str | None
    """What to expect in sacreBLEU, where that is known."""
    differs_in: list[str]
    """The settings in which the run differs from the preset."""


def published(config: Config, test_lines: int) -> Published | None:
    """The paper's figure, if the model and the corpus are those of one of its presets."""
    for preset, bleu in BLEU.items():
        keys = changed_settings(load_config(preset), config)
        is_other = any(key in _CORPUS or key.startswith("model.") for key in keys)
        if test_lines == TEST_LINES and not is_other:
            changes = [key for key in keys if role_of(key) != Role.INCIDENTAL]
            return Published(preset, bleu, SACREBLEU.get(preset), changes)
    return None


def names_test_set(corpus: object) -> bool:
    """Whether a corpus or a file is named as the paper's test set, which is newstest2014.

    Only there is paper-style BLEU printed, as no other text has published figures of that kind.
    """
    return bool(re.search(r"newstest2014|wmt14[^/]*(/\w\w-\w\w:)?test", str(corpus), re.IGNORECASE))


def hours(config: Config) -> float | None:
    """The paper's training time, if the model and its updates are those of one of its runs."""
    for preset, preset_hours in HOURS.items():
        keys = [key for key in differences(load_config(preset), config) if "dropout" not in key]
        if not any(
            key.startswith(("model.", "adapt.", "train.steps", "train.batch_t")) for key in keys
        ):
            return preset_hours
    return None


def preparing_seconds(config: Config) -> float | None:
    """The time to download and to prepare the training corpus, if it is the paper's."""
    data = config.data
    minutes = sum(
        _PREPARING_MINUTES.get(language, 0) for pair in data.language_pairs for language in pair
    )
    return 60 * minutes if "wmt14:train" in (data.train, short_name(data.train)) else None

"""The paper's published results (table 2), and checks of whether a run is comparable to them."""

import re
from dataclasses import dataclass

from t2t.config import Config, Role, differences, role_of
from t2t.config.data import short_name
from t2t.config.loading import load_config
from t2t.config.schema import changed_settings

_BLEU = {"base": 27.3, "big": 28.4, "base-enfr": 38.1, "big-enfr": 41.8}
# What a correct run should score in sacreBLEU. docs/paper.md has the sources of the figures.
_SACREBLEU = {
    "base": "The paper's 27.3 is about 25.7 in sacreBLEU. Sound runs of other toolkits reach 26.5 "
    "to 27.4.",
    "big": "The paper's 28.4 is about 26.8 in sacreBLEU. Sound runs of other toolkits reach 27.7 "
    "to 28.6.",
}
_HOURS = {"base": 12, "big": 3.5 * 24}  # The paper's training times, on eight P100 GPUs.
# The minutes to download WMT14 at 10 MB/s plus the minutes to prepare it on two cores, by language.
# See docs/paper.md.
_PREPARING_MINUTES = {"de": 3 + 4, "fr": 11 + 30}
_TEST_LINES = 3003  # The number of lines in the unfiltered newstest2014.
_CORPUS = {"data.source_lang", "data.target_lang", "data.train", "data.test"}


@dataclass(frozen=True)
class Published:
    """The paper's score for the preset that a run resembles."""

    preset: str
    bleu_paper: float
    expected: str | None
    """A sentence on the sacreBLEU to expect, if that is known."""
    differs_in: list[str]
    """The settings in which the run differs from the preset."""


def published(config: Config, test_lines: int) -> Published | None:
    """Return the paper's BLEU for the same model, corpus and test set, or None if it has none."""
    for preset, bleu in _BLEU.items():
        keys = changed_settings(load_config(preset), config)
        is_other = any(key in _CORPUS or key.startswith("model.") for key in keys)
        if test_lines == _TEST_LINES and not is_other:
            changes = [key for key in keys if role_of(key) != Role.INCIDENTAL]
            return Published(preset, bleu, _SACREBLEU.get(preset), changes)
    return None


def names_test_set(corpus: object) -> bool:
    """Return whether the name of a corpus or a file denotes newstest2014, the paper's test set.

    Paper-style BLEU is printed only for newstest2014, because only there can it be compared.
    """
    return bool(re.search(r"newstest2014|wmt14[^/]*(/\w\w-\w\w:)?test", str(corpus), re.IGNORECASE))


def hours(config: Config) -> float | None:
    """Return the paper's training hours if `config` trains like `base` or `big`, or else None."""
    for preset, preset_hours in _HOURS.items():
        keys = [key for key in differences(load_config(preset), config) if "dropout" not in key]
        if not any(
            key.startswith(("model.", "adapt.", "train.steps", "train.batch_t")) for key in keys
        ):
            return preset_hours
    return None


def preparing_seconds(config: Config) -> float | None:
    """Estimate the seconds to download and prepare WMT14. Returns None for any other corpus."""
    data = config.data
    minutes = sum(
        _PREPARING_MINUTES.get(language, 0) for pair in data.language_pairs for language in pair
    )
    return 60 * minutes if "wmt14:train" in (data.train, short_name(data.train)) else None

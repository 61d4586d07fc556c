"""The paper's published results (table 2), and the tests of whether a run can be compared."""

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
_HOURS = {"base": 12, "big": 3.5 * 24}  # On eight P100s.
# The minutes to download WMT14 at 10 MB a second, plus those to prepare it on two cores.
# See docs/paper.md.
_PREPARING_MINUTES = {"de": 3 + 4, "fr": 11 + 30}
_TEST_LINES = 3003  # newstest2014, unfiltered.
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
    """The paper's BLEU, if the config's model and corpus are those of one of the paper's runs."""
    for preset, bleu in _BLEU.items():
        keys = changed_settings(load_config(preset), config)
        is_other = any(key in _CORPUS or key.startswith("model.") for key in keys)
        if test_lines == _TEST_LINES and not is_other:
            changes = [key for key in keys if role_of(key) != Role.INCIDENTAL]
            return Published(preset, bleu, _SACREBLEU.get(preset), changes)
    return None


def names_test_set(corpus: object) -> bool:
    """Whether a corpus or a file is named as the paper's test set, which is newstest2014.

    Paper-style BLEU is printed only for that set, as no other has published figures of that kind.
    """
    return bool(re.search(r"newstest2014|wmt14[^/]*(/\w\w-\w\w:)?test", str(corpus), re.IGNORECASE))


def hours(config: Config) -> float | None:
    """The paper's hours of training, if the config has the model and the steps of base or big."""
    for preset, preset_hours in _HOURS.items():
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

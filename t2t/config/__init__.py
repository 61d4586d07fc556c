"""Every setting, with its default. The defaults are the paper's base model, and never change."""
# ruff: noqa: F401

from t2t.config.data import (
    HELD_OUT,
    RULES,
    SMALLEST_VOCABULARY,
    SPLITS,
    Corpus,
    DataConfig,
    FilePair,
    Files,
    ScoredSet,
    has_named_sets,
    held_out,
)
from t2t.config.schema import (
    KEYS,
    SECTIONS,
    Config,
    TaskName,
    differences,
    is_key,
    role_of,
    settings_of,
    unknown_key,
    validate,
)
from t2t.config.sections import (
    LONGEST_INPUT,
    AdaptConfig,
    BaseConfig,
    BleuTokenizer,
    DecodeConfig,
    DistillConfig,
    MediaConfig,
    ModelConfig,
    Name,
    Precision,
    Role,
    Sampling,
    Searching,
    Seed,
    TrainConfig,
)

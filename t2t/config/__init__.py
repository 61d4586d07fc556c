"""Every setting, with its default. The defaults are the paper's base model and never change."""

from t2t.config.base import BaseConfig, Name, Seed
from t2t.config.checking import unknown_key, validate
from t2t.config.data import (
    HELD_OUT,
    LONGEST_INPUT,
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
from t2t.config.decode import BleuTokenizer, DecodeConfig, Sampling, Searching
from t2t.config.media import MediaConfig
from t2t.config.model import ModelConfig
from t2t.config.roles import Role
from t2t.config.schema import (
    FORMAT_VERSION,
    KEYS,
    SECTIONS,
    Config,
    TaskName,
    differences,
    is_key,
    role_of,
    settings_of,
)
from t2t.config.train import AdaptConfig, DistillConfig, Precision, TrainConfig

__all__ = [
    "AdaptConfig",
    "Config",
    "Corpus",
    "DataConfig",
    "DecodeConfig",
    "DistillConfig",
    "FORMAT_VERSION",
    "FilePair",
    "Files",
    "HELD_OUT",
    "KEYS",
    "LONGEST_INPUT",
    "MediaConfig",
    "ModelConfig",
    "Name",
    "Precision",
    "RULES",
    "Role",
    "SECTIONS",
    "SMALLEST_VOCABULARY",
    "SPLITS",
    "Sampling",
    "Searching",
    "BaseConfig",
    "Seed",
    "TaskName",
    "BleuTokenizer",
    "TrainConfig",
    "differences",
    "ScoredSet",
    "has_named_sets",
    "held_out",
    "is_key",
    "role_of",
    "settings_of",
    "unknown_key",
    "validate",
]

"""`Config`, which holds all the sections and checks that they agree."""

from operator import attrgetter
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import (
    Field,
    SerializerFunctionWrapHandler,
    ValidationInfo,
    field_validator,
    model_serializer,
    model_validator,
)

from t2t.config.base import BaseConfig
from t2t.config.data import DataConfig, data_for
from t2t.config.decode import DecodeConfig
from t2t.config.guesses import GUESSES
from t2t.config.media import MediaConfig
from t2t.config.model import ModelConfig
from t2t.config.roles import Role
from t2t.config.train import AdaptConfig, DistillConfig, TrainConfig

FORMAT_VERSION = 1
TaskName = Literal[
    "translation", "text", "classification", "parsing", "transcription", "captioning"
]


class Config(BaseConfig):
    format_version: Literal[1] = 1
    """Written into a run's `config.yaml`. Your own files need not give it."""
    name: Annotated[str, Field(pattern=r"^[^/]+$"), Role.INCIDENTAL] = "run"
    """The default run folder is `runs/<name>`. A file that gives none is named after itself."""
    task: TaskName = "translation"
    """What the model learns: `translation`; any other `text` for a text, scored by ROUGE;
    `classification` or `parsing`; or text for a media file,
    scored by word error rate (`transcription`) or by BLEU (`captioning`)."""
    media: MediaConfig = MediaConfig()  # It comes before `data`, whose validator reads it.
    data: DataConfig
    model: ModelConfig = ModelConfig()
    train: TrainConfig = TrainConfig()
    adapt: AdaptConfig = AdaptConfig()
    distill: DistillConfig = DistillConfig()
    decode: DecodeConfig = DecodeConfig()
    plugin: dict[str, Any] = {}
    """The settings that a plug-in declares for itself, as `plugin.NAME`. They load no code."""

    def __repr__(self) -> str:
        """The keys that differ from the paper's defaults, as a config file would give them."""
        settings = self.model_dump(mode="json", exclude_defaults=True)
        return yaml.safe_dump(settings, sort_keys=False, allow_unicode=True).rstrip()

    __str__ = __repr__

    @model_serializer(mode="wrap")
    def _without_unused_media(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        settings = serialize(self)
        if self.media == MediaConfig():
            settings.pop("media", None)
        return settings

    @field_validator("plugin", mode="before")
    @classmethod
    def _names_no_code(cls, settings: Any) -> Any:
        if not isinstance(settings, dict):
            raise ValueError(
                f"plugin holds only a plug-in's settings. {GUESSES['plugin']}".rstrip(".")
            )
        return settings

    @field_validator("data", mode="before")
    @classmethod
    def _data_of_the_task(cls, data: Any, known: ValidationInfo) -> Any:
        return data_for(known.data.get("task"), known.data.get("media", MediaConfig()), data)

    @model_validator(mode="after")
    def _task_suits_the_sources(self) -> Self:
        media, needs_files = self.media, self.task in ("transcription", "captioning")
        if needs_files and not media.kind:
            raise ValueError(f"task={self.task} needs media.kind: audio, image or video")
        if media.kind and not needs_files and self.task != "classification":
            raise ValueError("media.kind needs task=classification, transcription or captioning")
        patches = media.height * media.width // media.patch**2
        if media.grid and patches > self.data.max_length:
            raise ValueError(f"A picture has {patches:,} patches, which is over data.max_length")
        if self.model.next_word and not self.data.has_trees:
            raise ValueError("model.next_word needs task=parsing")
        return self

    @model_validator(mode="after")
    def _settings_suit_the_task(self) -> Self:
        data, is_text = self.data, self.data.holds == "text"
        rules = {"duplicate", "overlap", "length"} if is_text else {"duplicate", "overlap"}
        unfit = {
            **{f"{rule} in data.clean": True for rule in data.clean if rule not in rules},
            "data.max_length_ratio": data.max_length_ratio and not is_text,
            "data.vocabulary=words": data.vocabulary == "words" and data.has_trees,
            f"model.positions={self.model.positions}": self.model.positions != "sinusoidal"
            and not is_text
            and not (self.media.has_windows and self.model.positions == "learned"),
            "data.directions": data.directions,
            "train.vectors": self.train.vectors and not is_text,
            "train.freeze_embeddings": self.train.freeze_embeddings and not is_text,
            "distill.method other than distributions": self.distill.translations,
        }
        if self.task == "text" and data.directions:
            raise ValueError("data.directions needs task=translation")
        if not data.is_parallel and any(unfit.values()):
            names = ", ".join(name for name, is_set in unfit.items() if is_set)
            raise ValueError(f"With task={self.task} of {data.holds}, there can be no {names}")
        return self

    @model_validator(mode="after")
    def _positions_suffice(self) -> Self:
        if self.media.has_windows:  # The encoder has positions of its own.
            if self.data.max_length != self.media.window:
                raise ValueError(
                    "With media.front_end=whisper, set data.max_length to media.window"
                )
            return self
        for key in "max_length", "max_input_length":
            length = getattr(self.data, key) or 0
            if self.model.positions == "learned" and self.model.max_positions < length:
                raise ValueError(
                    f"model.max_positions ({self.model.max_positions}) is less than "
                    f"data.{key} ({length}). Raise the one or lower the other"
                )
        return self

    @model_validator(mode="after")
    def _best_can_be_told(self) -> Self:
        if self.train.keep == "best" and not self.data.valid:
            raise ValueError("train.keep=best needs data.valid. Give one, or train.keep=average")
        if self.train.patience and self.train.keep != "best":
            raise ValueError("train.patience needs train.keep=best")
        return self

    @model_validator(mode="after")
    def _methods_go_together(self) -> Self:
        train, method = self.train, self.adapt.method
        if self.adapt.freezes and (train.new_vocabulary or train.vectors):
            raise ValueError(
                f"adapt.method={method} keeps the embeddings of train.init as they are"
            )
        if method == "head" and not self.data.has_labels:
            raise ValueError("adapt.method=head needs task=classification")
        if train.vectors and self.data.vocabulary != "words":
            raise ValueError("train.vectors needs data.vocabulary=words")
        if self.data.tokenizer and train.init and not train.new_vocabulary:
            raise ValueError(
                "train.init brings its own vocabulary. To replace it with data.tokenizer, set "
                "train.new_vocabulary=true"
            )
        if train.trim_vocabulary and (train.new_vocabulary or self.distill.distributions):
            raise ValueError(
                "train.trim_vocabulary cannot go with a new vocabulary or a teacher's distributions"
            )
        if train.vectors and train.init:
            raise ValueError("train.vectors and train.init both give the embeddings. Choose one")
        if self.distill.distributions and train.r_drop:
            raise ValueError("A teacher's distributions take R-Drop's place. Set train.r_drop=0")
        return self


SECTIONS: dict[str, type[BaseConfig]] = {
    "data": DataConfig,
    "media": MediaConfig,
    "model": ModelConfig,
    "train": TrainConfig,
    "adapt": AdaptConfig,
    "distill": DistillConfig,
    "decode": DecodeConfig,
}
KEYS = [
    *(key for key in Config.model_fields if key not in (*SECTIONS, "plugin")),
    *(f"{name}.{key}" for name, section in SECTIONS.items() for key in section.model_fields),
]


def is_key(key: str) -> bool:
    """Whether a dotted key can be set. A plug-in checks the names of its own settings."""
    section, _, name = key.partition(".")
    return key in KEYS or (section == "plugin" and name.isidentifier())


def role_of(key: str) -> Role:
    """The role of a dotted key, such as "train.steps"."""
    name, _, field = key.rpartition(".")
    section = SECTIONS[name] if name else Config
    roles = [note for note in section.model_fields[field].metadata if isinstance(note, Role)]
    return roles[0] if roles else section.usual_role


def settings_of(config: Config) -> dict[str, Any]:
    return {key: attrgetter(key)(config) for key in KEYS}


def differences(one: Config, other: Config) -> dict[str, tuple[object, object]]:
    """The dotted keys on which two configs disagree, with both values."""
    old, new = settings_of(one), settings_of(other)
    return {key: (old[key], new[key]) for key in KEYS if old[key] != new[key]}

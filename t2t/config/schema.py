"""`Config`, which holds all the sections, and validation with an error for each wrong key."""

import difflib
import re
import reprlib
from collections.abc import Mapping
from operator import attrgetter
from typing import Annotated, Any, Literal, Self, TypeVar, get_args

import yaml
from pydantic import (
    BaseModel,
    Field,
    SerializerFunctionWrapHandler,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_serializer,
    model_validator,
)

from t2t.config.data import DataConfig, data_for, short_name
from t2t.config.sections import (
    AdaptConfig,
    BaseConfig,
    DecodeConfig,
    DistillConfig,
    MediaConfig,
    ModelConfig,
    Role,
    TrainConfig,
)
from t2t.errors import UserError

TaskName = Literal[
    "translation", "text", "classification", "parsing", "transcription", "captioning"
]
S = TypeVar("S", bound=BaseModel)
_ABBREVIATED = reprlib.Repr()
_ABBREVIATED.maxstring = 200
# The names that other toolkits give to settings, and what to set in t2t.
_ADVICE = {
    "lr learning_rate peak_lr max_lr learn_rate": (
        "Set train.lr_scale. The peak rate is lr_scale / sqrt(d_model * warmup_steps)."
    ),
    "lr_scheduler scheduler schedule lr_schedule decay_method": "Set train.decay.",
    "warmup warmup_updates num_warmup_steps lr_warmup": "Set train.warmup_steps.",
    "batch_size batch max_tokens tokens_per_batch bsz per_device_train_batch_size": (
        "Set train.batch_tokens, which counts the tokens of one update over all devices."
    ),
    "update_freq accum_count grad_accum gradient_accumulation_steps accumulate": (
        "Set train.batch_tokens to the whole update's size. Gradients are accumulated as needed, "
        "over micro-batches of train.micro_batch_tokens."
    ),
    "epochs epoch max_epoch max_epochs num_epochs num_train_epochs": (
        "Set train.steps. Training prints how many of them make an epoch."
    ),
    "max_update max_steps train_steps num_steps updates iterations": "Set train.steps.",
    "optim optimiser": "Set train.optimizer.",
    "adam_betas betas adam_beta1 adam_beta2": "Set train.beta1 and train.beta2.",
    "adam_eps adam_epsilon eps": "Set train.epsilon.",
    "clip grad_clip max_grad_norm gradient_clipping clip_grad_norm": "Set train.clip_norm.",
    "plugin plugins user_dir": (
        "A config never loads code: give --plugin FILE, or in Python plugin=."
    ),
    "smoothing criterion": "Set train.label_smoothing. Another loss comes from a plug-in.",
    "fp16 bf16 amp dtype mixed_precision": "Set train.precision.",
    "gpus num_gpus world_size": "Set train.devices.",
    "early_stopping": "Set train.keep=best and train.patience.",
    "save_interval_updates save_steps save_checkpoint_steps save_every": (
        "Set train.checkpoint_every."
    ),
    "eval_steps valid_steps eval_every validate_interval_updates": "Set train.valid_every.",
    "gradient_checkpointing remat rematerialize checkpoint_activations": "Set train.rematerialise.",
    "fsdp": "Set train.shard.",
    "pretrained finetune_from_model train_from": "Set train.init.",
    "layers num_layers n_layers depth": "Set model.encoder_layers and model.decoder_layers.",
    "hidden_size hidden_dim embed_dim encoder_embed_dim decoder_embed_dim dim": (
        "Set model.d_model."
    ),
    "ffn_dim ff_size ffn_size encoder_ffn_embed_dim transformer_ff intermediate_size": (
        "Set model.d_ff."
    ),
    "num_heads n_heads nhead attention_heads encoder_attention_heads num_attention_heads": (
        "Set model.heads."
    ),
    "pre_norm prenorm normalize_before encoder_normalize_before": "Set model.norm=pre.",
    "share_all_embeddings share_embeddings tie_embeddings tie_word_embeddings": (
        "Set model.embeddings."
    ),
    "beam_size num_beams beam_width": "Set decode.beam.",
    "no_repeat_ngram_size": "Set decode.no_repeat.",
    "max_new_tokens": "Set decode.max_length.",
    "lenpen": "Set decode.alpha.",
    "src src_lang source_language": "Set data.source_lang.",
    "tgt trg tgt_lang trg_lang target_language": "Set data.target_lang.",
    "lang_pairs langs languages": "Set data.directions, such as [[en, de], [de, en]].",
    "sampling_temperature": "Set data.temperature.",
    "val dev validation": "Set data.valid.",
    "max_len max_seq_len seq_len max_source_positions": "Set data.max_length.",
    "spm_model sentencepiece_model vocab vocab_file": "Set data.tokenizer.",
}
_ADVICE_BY_KEY = {name: advice for names, advice in _ADVICE.items() for name in names.split()}


class Config(BaseConfig):
    format_version: Literal[1] = 1
    """The format version. t2t writes it to a run's `config.yaml`; your files may omit it."""
    name: Annotated[str, Field(pattern=r"^[^/]+$"), Role.INCIDENTAL] = "run"
    """The run's name, by default the config file's. The default run folder is `runs/<name>`."""
    task: TaskName = "translation"
    """What the model learns: `translation`; `text`, which is any other text-to-text task and is
    scored by ROUGE; `classification`; `parsing`; or the text for a media file, which is scored by
    word error rate (`transcription`) or by BLEU (`captioning`)."""
    export_to: Literal["transformers"] | None = None
    """`transformers` trains a new model that can be exported to that library. A config with rotary
    positions gets the paper's `model.positions`, `norm_kind`, `gated` and `embeddings`, and in
    place of a gate half as much `d_ff` again. Overrides stay as they are given. Any setting that
    the library cannot express is refused before training."""
    media: MediaConfig = MediaConfig()  # Before `data`, whose validator needs it.
    data: DataConfig
    model: ModelConfig = ModelConfig()
    train: TrainConfig = TrainConfig()
    adapt: AdaptConfig = AdaptConfig()
    distill: DistillConfig = DistillConfig()
    decode: DecodeConfig = DecodeConfig()
    plugin: dict[str, Any] = {}
    """The settings that a plug-in declares for itself, as `plugin.NAME`. A config loads no code."""

    def __repr__(self) -> str:
        """Return YAML with the keys whose values differ from the paper's defaults."""
        settings = self.model_dump(mode="json", exclude_defaults=True)
        return yaml.safe_dump(settings, sort_keys=False, allow_unicode=True).rstrip()

    __str__ = __repr__

    @model_serializer(mode="wrap")
    def _omit_unused_media(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        settings = serialize(self)
        if self.media == MediaConfig():
            settings.pop("media", None)
        return settings

    @field_validator("plugin", mode="before")
    @classmethod
    def _refuse_plugin_file(cls, settings: Any) -> Any:
        if not isinstance(settings, dict):
            raise ValueError(
                f"plugin holds only a plug-in's settings. {_ADVICE_BY_KEY['plugin']}".rstrip(".")
            )
        return settings

    @field_validator("data", mode="before")
    @classmethod
    def _validate_data_for_task(cls, data: Any, known: ValidationInfo) -> Any:
        return data_for(known.data.get("task"), known.data.get("media", MediaConfig()), data)

    @model_validator(mode="after")
    def _check_task_and_media(self) -> Self:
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
    def _check_settings_for_task(self) -> Self:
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
            "train.corpus_embeddings": self.train.corpus_embeddings,
            "train.freeze_embeddings": self.train.freeze_embeddings and not is_text,
            "distill.method other than distributions": self.distill.translations,
        }
        if self.task == "text" and data.directions:
            raise ValueError("data.directions needs task=translation")
        if self.task != "translation" and data.back_translate:
            raise ValueError("data.back_translate needs task=translation")
        if data.back_translate and self.distill.teacher and self.distill.translations:
            raise ValueError(
                "A teacher's translations would replace the text of data.back_translate. Leave "
                "that out, or set distill.method=distributions"
            )
        if not data.is_parallel and any(unfit.values()):
            names = ", ".join(name for name, is_set in unfit.items() if is_set)
            raise ValueError(f"With task={self.task} of {data.holds}, there can be no {names}")
        return self

    @model_validator(mode="after")
    def _check_max_positions(self) -> Self:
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
    def _check_keep_best(self) -> Self:
        if self.train.keep == "best" and not self.data.valid:
            raise ValueError("train.keep=best needs data.valid. Give one, or train.keep=average")
        if self.train.patience and self.train.keep != "best":
            raise ValueError("train.patience needs train.keep=best")
        return self

    @model_validator(mode="after")
    def _check_fine_tuning(self) -> Self:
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
        if train.like and (not train.init or train.new_vocabulary):
            raise ValueError("train.like needs train.init, and keeps that model's vocabulary")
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
    """Return whether `key` is a config key. Any `plugin.NAME` passes: the plug-in checks those."""
    section, _, name = key.partition(".")
    return key in KEYS or (section == "plugin" and name.isidentifier())


def role_of(key: str) -> Role:
    """Return the `Role` of a key such as "train.steps", which says when the key may change."""
    name, _, field = key.rpartition(".")
    section = SECTIONS[name] if name else Config
    roles = [note for note in section.model_fields[field].metadata if isinstance(note, Role)]
    return roles[0] if roles else section.usual_role


def settings_of(config: Config) -> dict[str, Any]:
    """Return the config's values in a flat dictionary, under dotted keys such as "train.steps"."""
    return {key: attrgetter(key)(config) for key in KEYS}


def differences(one: Config, other: Config) -> dict[str, tuple[object, object]]:
    """Return the dotted keys on which two configs disagree, each with both of its values."""
    old, new = settings_of(one), settings_of(other)
    return {key: (old[key], new[key]) for key in KEYS if old[key] != new[key]}


def changed_settings(before: Config, after: Config) -> list[str]:
    """List the keys whose values differ. A WMT14 split's short and full names count as equal."""
    changes = differences(before, after).items()
    return [key for key, (a, b) in changes if (short_name(a) or a) != (short_name(b) or b)]


def check_format_version(stored: object, newest: int, where: str) -> None:
    """Refuse a file that a later release wrote in a format which this one does not know."""
    version = str(stored.get("format_version")) if isinstance(stored, Mapping) else ""
    if re.fullmatch(r"\d{1,9}", version) and int(version) > newest:
        raise UserError(
            f"{where} has format version {version}, and this t2t reads up to {newest}.\n"
            "Upgrade t2t."
        )


def validate(kind: type[S], settings: object, where: str) -> S:
    """Validate `settings` as the pydantic model `kind`. The error has a line for each wrong key."""
    if field := kind.model_fields.get("format_version"):
        check_format_version(settings, max(get_args(field.annotation)), where)
    try:
        return kind.model_validate(settings)
    except ValidationError as error:
        problems = "\n".join(_explain_problem(problem, kind) for problem in error.errors())
        raise UserError(f"In {where}:\n{problems}") from error


def unknown_key(key: str) -> str:
    """Return the error message for an unknown config key, with advice or the nearest known key."""
    advice = _ADVICE_BY_KEY.get(key.split(".")[-1].replace("-", "_").lower())
    if advice and (not key.startswith("decode.") or "decode." in advice):
        return f"{key} is not a known key. {advice}"
    known = [*KEYS, *SECTIONS, "extends"]
    same_ending = [other for other in known if other.split(".")[-1] == key.split(".")[-1]]
    nearest = same_ending or difflib.get_close_matches(key, known, n=1, cutoff=0.5)
    return f"{key} is not a known key." + (f" Did you mean {nearest[0]}?" if nearest else "")


def _explain_problem(problem: Mapping[str, Any], kind: type[BaseModel]) -> str:
    key = ".".join(str(part) for part in problem["loc"] if not str(part).startswith("<"))
    value = _ABBREVIATED.repr(problem["input"])
    match problem["type"]:
        case "extra_forbidden" if {"<pair>", "<files>"} & set(problem["loc"]):
            return (
                f"{key} is not a known key. A corpus's mapping has source, target, weight and "
                "encoding; or path, weight, encoding, columns and delimiter."
            )
        case "extra_forbidden" if issubclass(kind, BaseConfig) and kind.keys_text:
            return f"{key} is not a known key. {kind.keys_text}"
        case "extra_forbidden":
            return unknown_key(key)
        case "missing":
            return f"{key} is missing."
        case "value_error":
            return f"{problem['ctx']['error']}."
        case "model_type":
            return f"{key or 'The file'} should hold keys and values, not {value}."
    return f"{key} is {value}. {problem['msg']}."

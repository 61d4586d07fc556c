"""Every setting, with its default. The defaults are the paper's base model and never change."""

import difflib
import re
from collections.abc import Mapping
from operator import attrgetter
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar, get_args

from pydantic import (
    BaseModel,
    ConfigDict,
    Discriminator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    Tag,
    ValidationError,
    model_validator,
)

from t2t.errors import UserError

FORMAT_VERSION = 1
SPLITS = ("train", "valid", "test")
SMALLEST_VOCABULARY = 300
HELD_OUT = "held-out"

Rule = Literal["length", "copy", "language", "ratio", "duplicate", "overlap"]
RULES: tuple[Rule, ...] = get_args(Rule)
# The rest of sacreBLEU's tokenisers download a model.
Tokeniser = Literal["13a", "intl", "none", "char", "zh", "ja-mecab", "ko-mecab"]
Weight = Annotated[float, Field(ge=0.001)]
Rate = Annotated[float, Field(ge=0, lt=1)]
Seed = Annotated[int, Field(ge=0, lt=2**31)]
Name = Annotated[str, Field(min_length=1)]
Language = Annotated[str, Field(pattern=r"^\w[\w.-]*$")]


class Section(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )
    keys_text: ClassVar[str] = ""
    """Explains an unknown key, in a file that is not a config."""


class FilePair(Section):
    source: Name
    target: Name
    weight: Weight = 1
    encoding: Name | None = None


class Files(Section):
    path: Name
    weight: Weight = 1
    encoding: Name | None = None
    columns: tuple[Name, Name] | None = None
    delimiter: Annotated[str, Field(pattern=r'^[^"\r\n ]$')] | None = None


def _form(corpus: Any) -> str:
    if isinstance(corpus, list | tuple):
        return "<list>"
    if isinstance(corpus, Files) or (isinstance(corpus, Mapping) and "path" in corpus):
        return "<files>"
    return "<pair>" if isinstance(corpus, Mapping | FilePair) else "<name>"


_Named = Annotated[Name, Tag("<name>")]
_Paired = Annotated[FilePair, Tag("<pair>")]
_Files = Annotated[Files, Tag("<files>")]
_Part = Annotated[_Named | _Paired | _Files, Discriminator(_form)]
_Parts = Annotated[tuple[_Part, ...], Field(min_length=1), Tag("<list>")]
Corpus = Annotated[_Named | _Paired | _Files | _Parts, Discriminator(_form)]


def held_out(corpus: Corpus | None) -> int | None:
    """N for `held-out:N`, 0 for `held-out`, which picks the size, and None for other corpora."""
    found = (
        re.fullmatch(rf"{HELD_OUT}(?::([1-9]\d*))?", corpus) if isinstance(corpus, str) else None
    )
    return int(found[1] or 0) if found else None


class DataConfig(Section):
    source_lang: Language
    """The language to translate from: a file ending, a column, or a key of a TFDS data set."""
    target_lang: Language
    """The language to translate into. It also picks BLEU's tokeniser."""
    train: Corpus
    """The training corpus."""
    valid: Corpus | None = None
    """The corpus that is scored during training. `held-out` takes it out of `train`."""
    test: Corpus | None = None
    """The corpus that is scored when training ends, and by `t2t eval`. It may be `held-out`."""
    clean: tuple[Rule, ...] = ()
    """The rules by which training drops pairs: any of `length`, `copy`, `language`, `ratio`,
    `duplicate` and `overlap`. Pairs with an empty side always go."""
    vocab_size: Annotated[int, Field(ge=SMALLEST_VOCABULARY)] = 37_000
    """Subwords shared by both languages, 256 bytes included. Shrinks to fit a small corpus."""
    vocab_sample: PositiveInt = 500_000
    """The vocabulary is learned from at most this many pairs, drawn from the whole corpus."""
    max_length: Annotated[int, Field(ge=2, le=30_000)] = 256
    """Training drops pairs with a side of more tokens than this, the end token included."""
    max_length_ratio: Annotated[float, Field(ge=1)] | None = None
    """Training drops pairs with one side more than this many times as long as the other."""

    @property
    def languages(self) -> tuple[str, str]:
        return self.source_lang, self.target_lang


class ModelConfig(Section):
    encoder_layers: PositiveInt = 6
    """N, in the encoder."""
    decoder_layers: PositiveInt = 6
    """N, in the decoder."""
    d_model: PositiveInt = 512
    """The width of the embeddings and of every sub-layer's output."""
    d_ff: PositiveInt = 2048
    """The inner width of the feed-forward networks."""
    heads: PositiveInt = 8
    """Attention heads."""
    d_k: PositiveInt | None = None
    """The width of a head's queries and keys. `null` is `d_model / heads`."""
    d_v: PositiveInt | None = None
    """The width of a head's values. `null` is `d_model / heads`."""
    dropout: Rate = 0.1
    """Dropout on the embeddings and on every sub-layer's output."""
    attention_dropout: Rate = 0.0
    """Dropout on attention weights."""
    activation_dropout: Rate = 0.0
    """Dropout after the activation."""
    activation: Literal["relu", "gelu", "gelu_tanh", "swish"] = "relu"
    """In the feed-forward networks: `relu`, `gelu`, its approximation `gelu_tanh`, or `swish`."""
    gated: bool = False
    """Multiply the activation by a second projection of the input."""
    bias: bool = True
    """Whether the projections of attention and of the feed-forward networks add a bias."""
    norm: Literal["post", "pre"] = "post"
    """Layer norm after each residual sum (`post`), or before each sub-layer (`pre`)."""
    norm_kind: Literal["layer", "rms"] = "layer"
    """`layer` norm, or `rms` norm, which neither centres nor adds a bias."""
    norm_epsilon: PositiveFloat = 1e-6
    """Added to the variance in layer norm."""
    positions: Literal["sinusoidal", "learned", "relative"] = "sinusoidal"
    """`sinusoidal`, `learned`, or `relative`: a learned bias on attention for each distance."""
    relative_buckets: Annotated[int, Field(ge=4)] = 32
    """The classes of distance that `relative` positions tell apart."""
    relative_distance: PositiveInt = 128
    """From this distance on, all fall into one class."""
    max_positions: Annotated[int, Field(ge=3)] = 512
    """The rows of a learned table of positions. Sinusoids have no limit."""
    embeddings: Literal["shared", "target", "inputs", "separate"] = "shared"
    """One table (`shared`); the source apart from a tied `target` and output; the output apart
    from tied `inputs`; three `separate`."""
    scale_embeddings: bool = True
    """Multiply the embeddings by the square root of `d_model`."""
    scale_logits: bool = False
    """Divide the logits by the square root of `d_model`."""
    output_bias: bool = False
    """Whether the logits have a bias."""

    @property
    def head_widths(self) -> tuple[int, int]:
        """d_k and d_v, which are d_model / heads unless they are set."""
        default = self.d_model // self.heads
        return self.d_k or default, self.d_v or default

    @model_validator(mode="after")
    def _shape_is_possible(self) -> Self:
        if self.d_model % self.heads and None in (self.d_k, self.d_v):
            raise ValueError(
                f"model.d_model ({self.d_model}) is not divisible by model.heads ({self.heads}). "
                "Change one, or set both model.d_k and model.d_v"
            )
        if self.d_model % 2 and self.positions == "sinusoidal":
            raise ValueError(f"model.d_model ({self.d_model}) must be even, for the sinusoids")
        if self.relative_distance <= self.relative_buckets // 2:
            raise ValueError("model.relative_distance must exceed half of model.relative_buckets")
        return self


class TrainConfig(Section):
    init: Name | None = None
    """A run, model folder or Hugging Face name to fine-tune, with its shape and vocabulary."""
    new_vocabulary: bool = False
    """With `init`: learn the vocabulary from this corpus, for text unlike the model's own."""
    steps: PositiveInt = 100_000
    """Updates in all."""
    batch_tokens: PositiveInt = 25_000
    """The average number of real tokens a side in one update, over all devices."""
    batching: Literal["buckets", "packed"] = "buckets"
    """Pairs of similar length together (`buckets`), or several pairs to a row (`packed`)."""
    micro_batch_tokens: PositiveInt | None = None
    """The most tokens a side, padding included, that a device takes at once; gradients are
    accumulated over the rest. `null` picks it from the device's memory."""
    warmup_steps: PositiveInt = 4000
    """The steps over which the learning rate rises."""
    lr_scale: PositiveFloat = 1.0
    """Multiplies the learning rate, whose peak is `lr_scale / sqrt(d_model * warmup_steps)`."""
    decay: Literal["inverse_sqrt", "linear"] = "inverse_sqrt"
    """After warm-up: `inverse_sqrt` is equation 3; `linear` holds the peak, then falls to zero."""
    decay_fraction: Annotated[float, Field(gt=0, le=1)] = 1.0
    """The last part of `steps` over which `linear` falls. It never starts within the warm-up."""
    optimizer: Literal["adam", "muon"] = "adam"
    """`adam`, or `muon`, which makes the updates of the layers' matrices orthogonal."""
    beta1: Rate = 0.9
    """The decay of the mean gradient."""
    beta2: Rate = 0.98
    """Adam's decay of the mean squared gradient."""
    epsilon: PositiveFloat = 1e-9
    """Adam's epsilon."""
    weight_decay: NonNegativeFloat = 0.0
    """Decoupled weight decay (AdamW), on matrices but not on biases or norms."""
    clip_norm: PositiveFloat | None = None
    """Gradients of a larger global norm are scaled down to it."""
    label_smoothing: Rate = 0.1
    """The probability that the wrong tokens share."""
    r_drop: NonNegativeFloat = 0.0
    """Above 0, each pair is run with two dropout masks, and their disagreement joins the loss with
    this weight. A step takes twice as long."""
    checkpoint_every: PositiveInt = 1500
    """Steps between checkpoints. The last step is saved too."""
    average_last: PositiveInt = 5
    """The finished model is the mean of this many checkpoints."""
    keep: Literal["average", "best"] = "average"
    """The finished model is that `average`, or the checkpoint with the `best` validation BLEU."""
    patience: PositiveInt | None = None
    """With `keep: best`, stop when neither BLEU nor loss has improved in this many validations."""
    valid_every: PositiveInt | None = None
    """Steps between validations. `null` is `checkpoint_every`. The last step is validated too."""
    log_every: PositiveInt = 100
    """Steps between lines of `metrics.jsonl`."""
    seed: Seed = 0
    """Decides the first weights, the order of the data, and dropout."""
    devices: PositiveInt | None = None
    """Over all hosts. `null` is every accelerator, or on a CPU one simulated device a core,
    up to eight a host."""
    precision: Literal["auto", "bf16", "fp32"] = "auto"
    """Of matrix products: `bf16`, `fp32`, or `auto`, which is bf16 on accelerators that have it."""
    rematerialise: bool = False
    """Keep only each layer's input, and compute the rest again for its gradient: far less memory
    for a third more work."""
    shard: bool = False
    """Each device holds only its share of the parameters, their gradients and Adam's state."""
    fused_attention: bool = True
    """Use the device's attention kernel where it applies. `false` is equation 1 as written."""
    profile: bool = False
    """Write a trace of five steps, soon after the start, to the run's `profile/`."""


class DecodeConfig(Section):
    beam: PositiveInt = 4
    """Hypotheses kept alive. 1 is greedy."""
    alpha: NonNegativeFloat = 0.6
    """The exponent of the length penalty. More favours longer output."""
    extra_length: NonNegativeInt = 50
    """The output has at most this many tokens more than the input."""
    tokenize: Tokeniser | None = None
    """How BLEU cuts the output into words: `none` if the corpus is tokenised already. `null` goes
    by the language."""


class Searching(Section):
    """Arguments of a call, and no part of a config. So too `Sampling`."""

    n: PositiveInt | None = None
    no_repeat: PositiveInt | None = None


class Sampling(Section):
    temperature: PositiveFloat = 1.0
    top_k: PositiveInt | None = None
    top_p: Annotated[float, Field(gt=0, le=1)] | None = None
    seed: Seed = 0


class Config(Section):
    format_version: Literal[1] = 1
    """Written into a run's `config.yaml`. Your own files need not give it."""
    name: Annotated[str, Field(pattern=r"^[^/]+$")] = "run"
    """The default run folder is `runs/<name>`. A file that gives none is named after itself."""
    task: Literal["translation"] = "translation"
    """What the model learns."""
    data: DataConfig
    model: ModelConfig = ModelConfig()
    train: TrainConfig = TrainConfig()
    decode: DecodeConfig = DecodeConfig()

    @model_validator(mode="after")
    def _positions_suffice(self) -> Self:
        if self.model.positions == "learned" and self.model.max_positions < self.data.max_length:
            raise ValueError(
                f"model.max_positions ({self.model.max_positions}) is less than "
                f"data.max_length ({self.data.max_length}). Raise the one or lower the other"
            )
        return self

    @model_validator(mode="after")
    def _best_can_be_told(self) -> Self:
        if self.train.keep == "best" and not self.data.valid:
            raise ValueError("train.keep=best needs data.valid. Give one, or train.keep=average")
        if self.train.patience and self.train.keep != "best":
            raise ValueError("train.patience needs train.keep=best")
        return self


SECTIONS: dict[str, type[Section]] = {
    "data": DataConfig,
    "model": ModelConfig,
    "train": TrainConfig,
    "decode": DecodeConfig,
}
KEYS = [
    *(key for key in Config.model_fields if key not in SECTIONS),
    *(f"{name}.{key}" for name, section in SECTIONS.items() for key in section.model_fields),
]

S = TypeVar("S", bound=Section)


def validate(kind: type[S], settings: Any, where: str) -> S:
    """`settings` as a `kind`, or an error with one line for each key that is wrong."""
    version = settings.get("format_version") if isinstance(settings, Mapping) else None
    if str(version).isdecimal() and int(str(version)) > FORMAT_VERSION:
        raise UserError(
            f"{where} has format version {version}, and this t2t reads up to {FORMAT_VERSION}.\n"
            "Upgrade t2t."
        )
    try:
        return kind.model_validate(settings)
    except ValidationError as error:
        problems = "\n".join(_explain(problem, kind) for problem in error.errors())
        raise UserError(f"In {where}:\n{problems}") from error


def unknown_key(key: str) -> str:
    """Say that there is no such key, and name the nearest: perhaps in another section."""
    known = [*KEYS, *SECTIONS, "extends"]
    same_ending = [other for other in known if other.split(".")[-1] == key.split(".")[-1]]
    nearest = same_ending or difflib.get_close_matches(key, known, n=1, cutoff=0.5)
    return f"{key} is not a known key." + (f" Did you mean {nearest[0]}?" if nearest else "")


def _explain(problem: Mapping[str, Any], kind: type[Section]) -> str:
    key = ".".join(str(part) for part in problem["loc"] if not str(part).startswith("<"))
    match problem["type"]:
        case "extra_forbidden" if {"<pair>", "<files>"} & set(problem["loc"]):
            return (
                f"{key} is not a known key. A corpus's mapping has source, target, weight and "
                "encoding; or path, weight, encoding, columns and delimiter."
            )
        case "extra_forbidden" if kind.keys_text:
            return f"{key} is not a known key. {kind.keys_text}"
        case "extra_forbidden":
            return unknown_key(key)
        case "missing":
            return f"{key} is missing."
        case "value_error":
            return f"{problem['ctx']['error']}."
        case "model_type":
            return f"{key or 'The file'} should hold keys and values, not {problem['input']!r}."
    return f"{key} is {problem['input']!r}. {problem['msg']}."


def settings_of(config: Config) -> dict[str, Any]:
    return {key: attrgetter(key)(config) for key in KEYS}


def differences(one: Config, other: Config) -> dict[str, tuple[Any, Any]]:
    """The dotted keys on which two configs disagree, with both values."""
    old, new = settings_of(one), settings_of(other)
    return {key: (old[key], new[key]) for key in KEYS if old[key] != new[key]}

"""The sections of a config, except for `data`, and the role that says when each key may change.

The docstring of each key is its entry in docs/config.md.
"""

from enum import Enum
from typing import Annotated, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    field_validator,
    model_validator,
)

LONGEST_INPUT = 30_000  # The limit, in tokens, of any setting for a sentence's length.
Rate = Annotated[float, Field(ge=0, lt=1)]
Seed = Annotated[int, Field(ge=0, lt=2**31)]
Precision = Literal["auto", "bf16", "fp32"]
# sacreBLEU's other tokenizers are left out, because they download a model.
BleuTokenizer = Literal["13a", "intl", "none", "char", "zh", "ja-mecab", "ko-mecab"]
_Hypotheses = Annotated[int, Field(ge=1, le=1000)]
Medium = Literal["audio", "image", "video"]


class Role(Enum):
    """When a key may change. A key is annotated with a role, or has its section's `usual_role`.

    Resuming, forking, fine-tuning, sweeps and the check that all hosts have the same config all go
    by this one annotation.
    """

    STRUCTURE = "never"
    """The key defines the model or its data, so only a new run may have another value."""
    REGULARIZER = "in a fork or fine-tuning"
    """The key is a model setting, such as dropout, that can change without changing any shape."""
    RECIPE = "in a fork"
    """The key affects what the run learns, so a fork may change it, but a resumed run may not."""
    CONTENT = "if the content stays"
    """The key names files or a model. The path may change as long as the content is the same."""
    ADJUSTABLE = "on resume"
    """The key decides how long a run goes on, what is kept of it, or how its model is used."""
    INCIDENTAL = "freely"
    """The key changes only how a run is carried out, so the result counts as the same."""

    @property
    def may_change_on_resume(self) -> bool:
        return self in (Role.CONTENT, Role.ADJUSTABLE, Role.INCIDENTAL)

    @property
    def may_change_in_fork(self) -> bool:
        return self != Role.STRUCTURE


def _check_not_empty(name: str) -> str:
    """Refuse an empty name. pydantic's `min_length` would also refuse names that are not UTF-8."""
    if not name:
        raise ValueError("A name or a path is empty")
    return name


Name = Annotated[str, AfterValidator(_check_not_empty)]


class BaseConfig(BaseModel):
    """Settings that are immutable, and that refuse unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)
    usual_role: ClassVar[Role] = Role.STRUCTURE
    """The role of the section's keys that are not annotated with another."""
    keys_text: ClassVar[str] = ""
    """The advice that follows the error for an unknown key, in a file that is not a config."""

    @field_validator("*")
    @classmethod
    def _check_32_bits(cls, value: object, field: ValidationInfo) -> object:
        if isinstance(value, int) and abs(value) >= 2**31:
            raise ValueError(f"{field.field_name} is over {2**31 - 1:,}, the limit for any count")
        return value


class ModelConfig(BaseConfig):
    """A config's `model` section: the architecture. The defaults are the paper's base model."""

    encoder_layers: PositiveInt = 6
    """The number of layers in the encoder: the paper's N."""
    decoder_layers: PositiveInt = 6
    """The number of layers in the decoder."""
    d_model: PositiveInt = 512
    """The width of the embeddings and of every sub-layer's output."""
    d_ff: PositiveInt = 2048
    """The inner width of the feed-forward networks."""
    heads: PositiveInt = 8
    """The number of attention heads: the paper's h."""
    kv_heads: PositiveInt | None = None
    """The number of key and value heads, each shared by some query heads. `null` means `heads`."""
    share_layers: bool = False
    """Share one set of weights among all encoder layers, and another among all decoder layers."""
    d_k: PositiveInt | None = None
    """The width of a head's queries and keys. `null` is `d_model / heads`."""
    d_v: PositiveInt | None = None
    """The width of a head's values. `null` is `d_model / heads`."""
    attention: Literal["full", "local", "sparse", "linear"] = "full"
    """The kind of self-attention: `full`; `local`, which sees a window; `sparse`, which sees a
    window and global tokens; or `linear`."""
    window: PositiveInt = 64
    """How far `local` and `sparse` attention see in each direction: in tokens, or in patches."""
    global_tokens: PositiveInt = 16
    """In `sparse` attention, the number of leading tokens that see, and are seen by, all tokens."""
    dropout: Annotated[Rate, Role.REGULARIZER] = 0.1
    """Dropout on the embeddings and on every sub-layer's output."""
    attention_dropout: Annotated[Rate, Role.REGULARIZER] = 0.0
    """Dropout on attention weights."""
    activation_dropout: Annotated[Rate, Role.REGULARIZER] = 0.0
    """Dropout after the activation function of the feed-forward networks."""
    activation: Literal["relu", "gelu", "gelu_tanh", "swish"] = "relu"
    """The feed-forward activation: `relu`, `gelu`, its approximation `gelu_tanh`, or `swish`."""
    gated: bool = False
    """Gate the feed-forward layers: multiply the activation by a second projection of the input."""
    bias: bool = True
    """Whether the projections of attention and of the feed-forward networks add a bias."""
    norm: Literal["post", "pre"] = "post"
    """Layer norm after each residual sum (`post`), or before each sub-layer (`pre`)."""
    norm_kind: Literal["layer", "rms"] = "layer"
    """`layer` norm, or `rms` norm, which neither centres nor adds a bias."""
    norm_epsilon: PositiveFloat = 1e-6
    """Added to the variance in layer norm."""
    positions: Literal["sinusoidal", "learned", "relative", "rotary", "fairseq"] = "sinusoidal"
    """The positional encoding: `sinusoidal`; `learned`; `relative`, a learned attention bias for
    each distance; `rotary`, which rotates self-attention's queries and keys; or `fairseq`, that
    toolkit's form of the sinusoids, as in M2M-100 and NLLB."""
    rotary_base: Annotated[float, Field(gt=1)] = 10_000.0
    """With `rotary` positions, the slowest rotation takes about this many tokens per radian."""
    separate_positions: bool = False
    """With `learned` positions, give the encoder and the decoder separate position tables."""
    embedding_norm: bool = False
    """A layer norm follows the sum of the embeddings and the positions, as in BART."""
    relative_buckets: Annotated[int, Field(ge=4)] = 32
    """The number of buckets into which `relative` positions sort distances."""
    relative_distance: PositiveInt = 128
    """With `relative` positions, all distances from this one on share the last bucket."""
    max_positions: Annotated[int, Field(ge=3)] = 512
    """The number of positions in the table of `learned` positions. Sinusoids have no limit."""
    next_word: bool = False
    """In parsing, add the encoder's vector for the next source word to the decoder's input."""
    embeddings: Literal["shared", "target", "inputs", "separate"] = "shared"
    """Which of the source, target and output embeddings are tied: all three (`shared`), target and
    output (`target`), source and target (`inputs`), or none (`separate`)."""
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

    @property
    def num_kv_heads(self) -> int:
        return self.kv_heads or self.heads

    @property
    def num_global_tokens(self) -> int:
        """The number of tokens that attend to all positions, and to which all positions attend."""
        return self.global_tokens if self.attention == "sparse" else 0

    @property
    def distinct_layers(self) -> tuple[int, int]:
        """The number of layers with weights of their own, in the encoder and in the decoder."""
        return (1, 1) if self.share_layers else (self.encoder_layers, self.decoder_layers)

    @model_validator(mode="after")
    def _check_shape(self) -> Self:
        if self.d_model % self.heads and None in (self.d_k, self.d_v):
            raise ValueError(
                f"model.d_model ({self.d_model}) is not divisible by model.heads ({self.heads}). "
                "Change one, or set both model.d_k and model.d_v"
            )
        if self.heads % self.num_kv_heads:
            raise ValueError(
                f"model.heads ({self.heads}) is not divisible by model.kv_heads ({self.kv_heads})"
            )
        if self.d_model % 2 and self.positions in ("sinusoidal", "fairseq"):
            raise ValueError(f"model.d_model ({self.d_model}) must be even, for the sinusoids")
        if self.head_widths[0] % 2 and self.positions == "rotary":
            raise ValueError(
                f"A head's width ({self.head_widths[0]}) must be even, for rotary positions. "
                "Change model.d_model, model.heads or model.d_k"
            )
        if self.attention != "full" and self.positions == "relative":
            raise ValueError("model.positions=relative needs model.attention=full")
        if self.separate_positions and self.positions != "learned":
            raise ValueError("model.separate_positions needs model.positions=learned")
        if self.attention == "linear" and self.attention_dropout:
            raise ValueError("Linear attention has no weights to drop: model.attention_dropout=0")
        if self.relative_distance <= self.relative_buckets // 2:
            raise ValueError("model.relative_distance must exceed half of model.relative_buckets")
        return self


class TrainConfig(BaseConfig):
    """A config's `train` section: how the model learns."""

    usual_role = Role.RECIPE
    init: Name | None = None
    """A run, model folder or Hugging Face model to fine-tune. It sets the shape and vocabulary."""
    like: Name | None = None
    """With a multilingual `init`, the known language from whose token a new language's token
    starts. With `null` it starts from the mean of all the languages' tokens."""
    new_vocabulary: bool = False
    """With `init`, learn a new vocabulary, for a corpus unlike the text that the model knows."""
    trim_vocabulary: bool = False
    """With an imported `init`, keep only the subwords that this corpus uses, and every character.
    """
    vectors: Name | None = None
    """A file or glob of word vectors in GloVe's text format, which initialize the embeddings."""
    corpus_embeddings: bool = False
    """Initialize the embeddings from the corpus's co-occurrence counts, and any `model.output_bias`
    from its token counts. `init` and `vectors` take precedence."""
    copying_attention: bool = False
    """Initialize cross-attention so that it copies the vectors that it attends to. `init` takes
    precedence."""
    freeze_embeddings: Annotated[bool, Role.STRUCTURE] = False
    """Do not train the source's embedding table, even where `model.embeddings` ties it to others.
    """
    steps: Annotated[PositiveInt, Role.ADJUSTABLE] = 100_000
    """The number of updates in the whole run."""
    batch_tokens: PositiveInt = 25_000
    """The average number of source tokens, and of target tokens, in one update over all devices.
    Padding does not count."""
    batching: Literal["buckets", "packed"] = "buckets"
    """How batches are formed: from pairs of similar length (`buckets`), or as `packed` rows."""
    micro_batch_tokens: Annotated[PositiveInt | None, Role.INCIDENTAL] = None
    """The most source or target tokens, padding included, that a device takes at once. Gradients
    are accumulated over such micro-batches. `null` chooses a size from the device's memory."""
    warmup_steps: PositiveInt = 4000
    """The steps over which the learning rate rises."""
    lr_scale: PositiveFloat = 1.0
    """Multiplies the learning rate, whose peak is `lr_scale / sqrt(d_model * warmup_steps)`."""
    embedding_lr_scale: PositiveFloat = 1.0
    """Multiplies the learning rate of the tables of embeddings and of learned positions. It does
    not affect weight decay, or a plug-in's optimizer."""
    decay: Literal["inverse_sqrt", "linear"] = "inverse_sqrt"
    """The learning rate's decay after warm-up: `inverse_sqrt` is equation 3, and `linear` holds the
    peak rate and then falls to zero."""
    decay_fraction: Annotated[float, Field(gt=0, le=1)] = 1.0
    """The final fraction of `steps` in which `linear` decay happens. It never overlaps warm-up."""
    optimizer: Literal["adam", "muon"] = "adam"
    """`adam`, or `muon`, which makes the updates of the layers' matrices orthogonal."""
    beta1: Rate = 0.9
    """The decay of the gradient's running mean: Adam's beta1, and Muon's momentum."""
    beta2: Rate = 0.98
    """Adam's decay of the mean squared gradient."""
    epsilon: PositiveFloat = 1e-9
    """Adam's epsilon."""
    weight_decay: NonNegativeFloat = 0.0
    """Decoupled weight decay (AdamW), on matrices but not on biases or norms."""
    clip_norm: PositiveFloat | None = None
    """Gradient clipping: a gradient whose global norm exceeds this value is scaled down to it."""
    label_smoothing: Rate = 0.1
    """Label smoothing: the probability that is spread over the wrong tokens."""
    sampled_softmax: PositiveInt | None = None
    """Train with a sampled softmax, whose candidates are one entry of the vocabulary for each
    target token of a micro-batch, and this many more. It is faster, and the logged training loss is
    then an estimate. The whole vocabulary is used with `null`, in validation, with a teacher's
    distributions, and whenever the loss's fast path is off, as with a plug-in's loss."""
    r_drop: NonNegativeFloat = 0.0
    """The weight of R-Drop. Above 0, each pair is run with two dropout masks, and the divergence of
    the two predictions is added to the loss. A step then takes twice as long."""
    checkpoint_every: Annotated[PositiveInt, Role.ADJUSTABLE] = 1500
    """Steps between checkpoints. The last step is saved too."""
    average_last: Annotated[PositiveInt, Role.ADJUSTABLE] = 5
    """The finished model is the mean of this many checkpoints."""
    keep: Literal["average", "best"] = "average"
    """The finished model is the checkpoints' `average`, or the one that validates `best`."""
    patience: Annotated[PositiveInt | None, Role.ADJUSTABLE] = None
    """Early stopping, for `keep: best`: stop when neither the score nor the loss has
    improved in this many validations.
    """
    valid_every: Annotated[PositiveInt | None, Role.INCIDENTAL] = None
    """Steps between validations. `null` is `checkpoint_every`. The last step is validated too. The
    validation loss alone is also taken at every checkpoint."""
    valid_lines: PositiveInt | None = None
    """Validation takes at most this many lines of each set, evenly spaced. `null` takes all.
    `t2t eval` always scores all."""
    choose_alpha: Annotated[bool, Role.ADJUSTABLE] = False
    """When training ends, choose `decode.alpha` by the finished model's validation score. The
    run's `config.yaml` then has that alpha, and this key turned off."""
    stop_if_diverged: Annotated[bool, Role.INCIDENTAL] = True
    """Stop if the validation and training losses rise far above their best, and stay there."""
    log_every: Annotated[PositiveInt, Role.INCIDENTAL] = 100
    """Steps between lines of `metrics.jsonl`."""
    seed: Seed = 0
    """Decides the initial weights, the order of the data, and dropout."""
    devices: Annotated[PositiveInt | None, Role.INCIDENTAL] = None
    """The number of devices, over all hosts. `null` uses every accelerator. On a CPU it simulates
    one device for each core, up to eight on each host."""
    precision: Precision = "auto"
    """The type of training's products and activations: `bf16`, `fp32`, or `auto`, which is bf16 on
    accelerators that have it. Parameters, Adam's state, statistics and sums are always fp32."""
    rematerialise: Annotated[bool, Role.INCIDENTAL] = False
    """Gradient checkpointing: keep only each layer's input, and compute the rest again for its
    gradient. It needs far less memory, for a third more work."""
    shard: Annotated[bool, Role.INCIDENTAL] = False
    """FSDP: each device holds only its share of the parameters, gradients and Adam's state."""
    fused_attention: Annotated[bool, Role.INCIDENTAL] = True
    """Use the device's fused attention kernel where it is faster. `false` uses plain attention."""
    profile: Annotated[bool, Role.INCIDENTAL] = False
    """Write a trace of five steps, soon after the start, to the run's `profile/`."""


class AdaptConfig(BaseConfig):
    """A config's `adapt` section: which weights fine-tuning trains."""

    method: Literal["full", "adapters", "lora", "head"] = "full"
    """Which weights are trained when fine-tuning: all (`full`); new `adapters` or `lora` matrices,
    with the norms and a classifier's head; or that `head` alone."""
    width: PositiveInt = 16
    """The width of an adapter's bottleneck, or LoRA's rank."""

    @property
    def freezes(self) -> bool:
        return self.method != "full"


class DistillConfig(BaseConfig):
    """A config's `distill` section: what the model learns from a teacher."""

    usual_role = Role.RECIPE
    teacher: Annotated[Name | None, Role.CONTENT] = None
    """The teacher for distillation: a run, a model folder or a Hugging Face name."""
    method: Literal["distributions", "translations", "both"] = "distributions"
    """Whether the student learns the teacher's `distributions` over each token, its `translations`
    in place of the corpus's, or `both`."""
    weight: Annotated[float, Field(gt=0, le=1)] = 0.7
    """The teacher's share of the target distribution. The rest is the smoothed label."""

    @property
    def distributions(self) -> bool:
        return bool(self.teacher) and self.method != "translations"

    @property
    def translations(self) -> bool:
        return bool(self.teacher) and self.method != "distributions"


class DecodeConfig(BaseConfig):
    """A config's `decode` section: how an output is searched for and scored."""

    usual_role = Role.ADJUSTABLE
    beam: _Hypotheses = 4
    """The beam size, up to 1,000. A beam of 1 is greedy search."""
    alpha: NonNegativeFloat = 0.6
    """The exponent of the length penalty. More favours longer output."""
    length_penalty: Literal["paper", "power"] = "paper"
    """The length penalty that divides a log-probability: `((5 + length) / 6) ^ alpha` for `paper`,
    or `length ^ alpha` for `power`. `power` also follows the transformers library's rules for
    ending hypotheses and stopping the search."""
    early_stopping: bool = False
    """Stop the search once `beam` hypotheses have ended, though a better one could still come.
    """
    no_repeat: PositiveInt | None = None
    """No n-gram of this many tokens occurs twice in an output."""
    min_length: Annotated[int, Field(ge=0, le=LONGEST_INPUT)] = 0
    """The fewest tokens before an output's end token."""
    max_length: Annotated[int, Field(ge=3, le=LONGEST_INPUT)] | None = None
    """The most tokens of an output, with its end token. If set, it replaces `extra_length`."""
    extra_length: Annotated[int, Field(ge=0, le=LONGEST_INPUT)] = 50
    """An output has at most this many tokens more than its input. A parse tree has at most this
    many more than three times its input. An imported SentencePiece model may always write twice
    its input's tokens."""
    tokenize: BleuTokenizer | None = None
    """BLEU's tokenizer: `none` if the corpus is tokenized already. `null` chooses one that suits
    the target language."""


class Searching(BaseConfig):
    """The options `n` and `no_repeat` of one search, which are call arguments, not config keys."""

    n: _Hypotheses | None = None
    no_repeat: PositiveInt | None = None


class Sampling(BaseConfig):
    """The arguments for sampling outputs. This is not a section of a config."""

    temperature: PositiveFloat = 1.0
    top_k: PositiveInt | None = None
    top_p: Annotated[float, Field(gt=0, le=1)] | None = None
    seed: Seed = 0


class MediaConfig(BaseConfig):
    """A config's `media` section: how audio, images and videos become sequences of vectors."""

    kind: Medium | None = None
    """What the sources are: files of `audio`, `image` or `video`. With `null` they are text."""
    sample_rate: Annotated[int, Field(ge=4000, le=96_000)] = 16_000
    """Audio is resampled to this rate."""
    mel_bins: Annotated[int, Field(ge=4, le=256)] = 80
    """The number of mel bands in a frame of audio. Frames are 25 ms long and 10 ms apart."""
    subsampling: PositiveInt = 4
    """The number of audio frames that are joined into one encoder position."""
    front_end: Literal["projection", "whisper"] = "projection"
    """How audio reaches the encoder: by a `projection` of each position's frames, or as in
    `whisper`, with its own features, two convolutions and windows of a fixed length."""
    window: PositiveInt = 1500
    """With Whisper's front end, the encoder positions in an audio window. 1,500 are 30 seconds."""
    language: Annotated[str | None, Role.RECIPE] = None
    """The language that is spoken, for fine-tuning a Whisper that knows several."""
    frequency_mask: Annotated[NonNegativeInt, Role.REGULARIZER] = 27
    """In training, SpecAugment masks two spans of up to this many mel bands."""
    time_mask: Annotated[Rate, Role.REGULARIZER] = 0.1
    """SpecAugment masks two spans of frames, each up to this fraction of the recording."""
    height: PositiveInt = 224
    """The height in pixels to which pictures are scaled and padded."""
    width: PositiveInt = 224
    """The width in pixels to which pictures are scaled and padded."""
    colour: bool = True
    """With `false`, pictures are read as grey."""
    patch: PositiveInt = 16
    """The side of a square patch in pixels. Each patch is one position of the source."""
    frames_per_second: PositiveFloat = 8.0
    """Video is sampled at this rate."""
    patch_frames: PositiveInt = 2
    """The frames of video that a patch spans."""

    @property
    def has_windows(self) -> bool:
        return self.front_end == "whisper"

    @property
    def grid(self) -> tuple[int, ...]:
        """Patch counts: (across,) for an image, (down, across) for a video, or () for audio."""
        down, across = self.height // self.patch, self.width // self.patch
        return {"image": (across,), "video": (down, across)}.get(self.kind or "", ())

    @property
    def features(self) -> int:
        """The size of the vector that the encoder gets for each patch or group of audio frames."""
        if self.kind == "audio":
            return self.subsampling * self.mel_bins
        frames = self.patch_frames if self.kind == "video" else 1
        return frames * self.patch**2 * (3 if self.colour else 1)

    @property
    def dtype(self) -> str:
        return "<f2" if self.kind == "audio" else "u1"

    @model_validator(mode="after")
    def _check_patches_and_front_end(self) -> Self:
        if self.height % self.patch or self.width % self.patch:
            raise ValueError(
                f"media.height ({self.height}) and media.width ({self.width}) must be multiples "
                f"of media.patch ({self.patch})"
            )
        if self.has_windows and (self.kind, self.subsampling, self.sample_rate) != (
            "audio",
            2,
            16_000,
        ):
            raise ValueError(
                "media.front_end=whisper needs kind=audio, subsampling=2 and sample_rate=16000"
            )
        return self

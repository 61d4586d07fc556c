"""`train`, `adapt` and `distill`: how a model learns, which part of it, and from whom."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from t2t.config.base import BaseConfig, Name, Rate, Seed
from t2t.config.roles import Role

Precision = Literal["auto", "bf16", "fp32"]


class TrainConfig(BaseConfig):
    usual_role = Role.RECIPE
    init: Name | None = None
    """A run, model folder or Hugging Face name to fine-tune, with its shape and vocabulary."""
    new_vocabulary: bool = False
    """With `init`: learn the vocabulary from this corpus, for text unlike the model's own."""
    trim_vocabulary: bool = False
    """With an imported `init`: keep only the subwords that this corpus uses, and every character.
    """
    vectors: Name | None = None
    """A file in GloVe's text format, from which the embeddings start. It may be a glob."""
    freeze_embeddings: Annotated[bool, Role.STRUCTURE] = False
    """Do not train the source's embedding table, even where `model.embeddings` ties it to others.
    """
    steps: Annotated[PositiveInt, Role.ADJUSTABLE] = 100_000
    """The number of updates in the whole run."""
    batch_tokens: PositiveInt = 25_000
    """The average number of source tokens, and of target tokens, in one update over all devices.
    Padding does not count."""
    batching: Literal["buckets", "packed"] = "buckets"
    """Pairs of similar length together (`buckets`), or several pairs to a row (`packed`)."""
    micro_batch_tokens: Annotated[PositiveInt | None, Role.INCIDENTAL] = None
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
    """The decay of the gradient's running mean: Adam's beta1, and Muon's momentum."""
    beta2: Rate = 0.98
    """Adam's decay of the mean squared gradient."""
    epsilon: PositiveFloat = 1e-9
    """Adam's epsilon."""
    weight_decay: NonNegativeFloat = 0.0
    """Decoupled weight decay (AdamW), on matrices but not on biases or norms."""
    clip_norm: PositiveFloat | None = None
    """Gradients of a larger global norm are scaled down to it."""
    label_smoothing: Rate = 0.1
    """Label smoothing: the probability that is spread over the wrong tokens."""
    r_drop: NonNegativeFloat = 0.0
    """Above 0, each pair is run with two dropout masks, and their disagreement joins the loss with
    this weight. A step takes twice as long."""
    checkpoint_every: Annotated[PositiveInt, Role.ADJUSTABLE] = 1500
    """Steps between checkpoints. The last step is saved too."""
    average_last: Annotated[PositiveInt, Role.ADJUSTABLE] = 5
    """The finished model is the mean of this many checkpoints."""
    keep: Literal["average", "best"] = "average"
    """The finished model is that `average`, or the checkpoint with the `best` validation score."""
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
    """Stop if the validation loss and the training loss rise far above their best, and stay."""
    log_every: Annotated[PositiveInt, Role.INCIDENTAL] = 100
    """Steps between lines of `metrics.jsonl`."""
    seed: Seed = 0
    """Decides the first weights, the order of the data, and dropout."""
    devices: Annotated[PositiveInt | None, Role.INCIDENTAL] = None
    """The number of devices, over all hosts. `null` is every accelerator, or on a CPU one simulated
    device a core, up to eight a host."""
    precision: Precision = "auto"
    """The type of training's products and activations: `bf16`, `fp32`, or `auto`, which is bf16 on
    accelerators that have it. Parameters, Adam's state, statistics and sums are always fp32."""
    rematerialise: Annotated[bool, Role.INCIDENTAL] = False
    """Gradient checkpointing: keep only each layer's input, and compute the rest again for its
    gradient. It needs far less memory, for a third more work."""
    shard: Annotated[bool, Role.INCIDENTAL] = False
    """FSDP: each device holds only its share of the parameters, gradients and Adam's state."""
    fused_attention: Annotated[bool, Role.INCIDENTAL] = True
    """Use the device's attention kernel where it is faster. `false` is equation 1 as written."""
    profile: Annotated[bool, Role.INCIDENTAL] = False
    """Write a trace of five steps, soon after the start, to the run's `profile/`."""


class AdaptConfig(BaseConfig):
    method: Literal["full", "adapters", "lora", "head"] = "full"
    """Which weights are trained when fine-tuning: all (`full`); new `adapters` or `lora` matrices,
    with the norms and a classifier's head; or that `head` alone."""
    width: PositiveInt = 16
    """M: the width of an adapter's bottleneck, or LoRA's rank."""

    @property
    def freezes(self) -> bool:
        return self.method != "full"


class DistillConfig(BaseConfig):
    usual_role = Role.RECIPE
    teacher: Annotated[Name | None, Role.CONTENT] = None
    """A run, model folder or Hugging Face name to learn from."""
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

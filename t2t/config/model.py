"""`model`: the shape of the Transformer."""

from typing import Annotated, Literal, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from t2t.config.base import BaseConfig, Rate
from t2t.config.roles import Role


class ModelConfig(BaseConfig):
    """A config's `model` section, whose keys are its arguments. The defaults are `base`'s."""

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
    """Fewer heads for keys and values, each shared by a group of heads. `null` is `heads`."""
    share_layers: bool = False
    """All layers of the encoder have the same weights, and so do all of the decoder."""
    d_k: PositiveInt | None = None
    """The width of a head's queries and keys. `null` is `d_model / heads`."""
    d_v: PositiveInt | None = None
    """The width of a head's values. `null` is `d_model / heads`."""
    attention: Literal["full", "local", "sparse", "linear"] = "full"
    """The kind of self-attention: `full`; within a `local` window; `sparse`, which adds global
    tokens to that; or `linear`."""
    window: PositiveInt = 64
    """How far `local` and `sparse` attention see in each direction: in tokens, or in patches."""
    global_tokens: PositiveInt = 16
    """In `sparse` attention, this many tokens at the start attend to, and are seen by, all."""
    dropout: Annotated[Rate, Role.REGULARIZER] = 0.1
    """Dropout on the embeddings and on every sub-layer's output."""
    attention_dropout: Annotated[Rate, Role.REGULARIZER] = 0.0
    """Dropout on attention weights."""
    activation_dropout: Annotated[Rate, Role.REGULARIZER] = 0.0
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
    positions: Literal["sinusoidal", "learned", "relative", "fairseq"] = "sinusoidal"
    """`sinusoidal`; `learned`; `relative`, a learned bias on attention for each distance; or
    `fairseq`, that toolkit's form of the sinusoids, which M2M-100 and NLLB have."""
    separate_positions: bool = False
    """With `learned` positions, the encoder has a table of its own."""
    embedding_norm: bool = False
    """A layer norm follows the sum of the embeddings and the positions, as in BART."""
    relative_buckets: Annotated[int, Field(ge=4)] = 32
    """The number of buckets into which `relative` positions sort distances."""
    relative_distance: PositiveInt = 128
    """With `relative` positions, all distances from this one on share the last bucket."""
    max_positions: Annotated[int, Field(ge=3)] = 512
    """The rows of a learned table of positions. Sinusoids have no limit."""
    next_word: bool = False
    """In parsing, the decoder's input also gets the encoder's vector of the word to come."""
    embeddings: Literal["shared", "target", "inputs", "separate"] = "shared"
    """Which tables are tied: all three (`shared`), the target's and the output's (`target`), the
    source's and the target's (`inputs`), or none (`separate`)."""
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
        """The number of tokens that see and are seen by all."""
        return self.global_tokens if self.attention == "sparse" else 0

    @property
    def distinct_layers(self) -> tuple[int, int]:
        """The number of layers with weights of their own, in the encoder and in the decoder."""
        return (1, 1) if self.share_layers else (self.encoder_layers, self.decoder_layers)

    @model_validator(mode="after")
    def _shape_is_possible(self) -> Self:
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
        if self.attention != "full" and self.positions == "relative":
            raise ValueError("model.positions=relative needs model.attention=full")
        if self.separate_positions and self.positions != "learned":
            raise ValueError("model.separate_positions needs model.positions=learned")
        if self.attention == "linear" and self.attention_dropout:
            raise ValueError("Linear attention has no weights to drop: model.attention_dropout=0")
        if self.relative_distance <= self.relative_buckets // 2:
            raise ValueError("model.relative_distance must exceed half of model.relative_buckets")
        return self

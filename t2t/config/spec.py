"""`ModelSpec`: everything about a model except its weights.

`t2t.model.weights` makes the Flax module that a spec describes, and `t2t.sizing` counts its cost.
"""

from dataclasses import dataclass
from typing import Any, Protocol, Self, runtime_checkable

import numpy as np

from t2t.config.plugin import Plugin
from t2t.config.schema import Config
from t2t.config.sections import AdaptConfig, MediaConfig, ModelConfig


@runtime_checkable
class OutputConstraint(Protocol):
    """A task's rule for which tokens a search may output. Arrays are JAX's, or NumPy's in tests."""

    def longest_output(self, source_length: int) -> int:
        """Return the limit on an output's tokens, before `decode.extra_length` is added."""

    def start(self, tokens: Any, is_real: Any, limits: Any) -> tuple[Any, ...]:
        """Return the arrays that `banned` takes as `facts`. Each has one row per source."""

    def banned(self, history: Any, position: Any, *facts: Any, vocab_size: int, end_id: int) -> Any:
        """Return a mask [sentences, beams, vocabulary] of the tokens that may not come next."""


@dataclass(frozen=True)
class InputLayer:
    """How the source reaches the encoder. In the paper, through the shared embeddings."""

    table_rows: int = 0
    """The size of the source's own vocabulary, if it has one."""
    media: MediaConfig | None = None

    @property
    def features(self) -> int:
        """The size of each position's vector, or 0 if positions hold token ids."""
        return self.media.features if self.media else 0

    @property
    def is_shared(self) -> bool:
        return not self.table_rows and not self.features

    def zeros(self, *shape: int) -> np.ndarray:
        """Return an all-padding source array of `shape`, with a last axis of features for media."""
        if self.media:
            return np.zeros((*shape, self.features), self.media.dtype)
        return np.zeros(shape, np.int32)

    def synthetic(self, tokens: np.ndarray) -> np.ndarray:
        """Return a dummy source for timing: `tokens`, or for media a zero vector per token."""
        return self.zeros(len(tokens)) if self.features else tokens


@dataclass(frozen=True)
class OutputLayer:
    """How the decoder's vectors become logits. In the paper, through the shared embeddings."""

    labels: tuple[str, ...] = ()
    """A classifier's labels. Its logits come from a head of its own, and a target is one token."""
    constraint: OutputConstraint | None = None

    @property
    def head_size(self) -> int:
        return len(self.labels)

    def target_length(self, source_length: int) -> int:
        """Return the target length to assume for `source_length`, in cost estimates and timings."""
        return 1 if self.labels else source_length

    def longest_output(self, source_length: int) -> int:
        return self.constraint.longest_output(source_length) if self.constraint else source_length


@dataclass(frozen=True)
class ModelSpec:
    """A model's description without its weights, used to build it, size it and decode with it.

    A spec is hashable, so a compiled function takes it as a constant, and the weights as arguments.
    A spec does not record int8 quantization, which changes only how weights are stored.
    """

    config: ModelConfig
    vocab_size: int
    dtype: Any = np.float32
    """The dtype of matrix products and activations. Parameters are always fp32."""
    start_id: int | None = None
    """The token from which the decoder starts. In the paper it starts from a zero vector."""
    input_only_id: int | None = None
    """A token that has an embedding, but that the model can never write."""
    input_layer: InputLayer = InputLayer()
    output_layer: OutputLayer = OutputLayer()
    adapt: AdaptConfig = AdaptConfig()
    """Any adapters or LoRA matrices that are added, and so which weights are trained."""
    freeze_embeddings: bool = False
    plugin: Plugin | None = None

    @classmethod
    def of(cls, config: Config, vocab_size: int | None = None) -> Self:
        """Return the spec of the config's model, with the paper's input and output layers.

        Use `t2t.tasks.registry.spec_of` to get the input and output layers of the config's task.
        """
        return cls(
            config.model,
            vocab_size or config.data.vocab_size,
            adapt=config.adapt,
            freeze_embeddings=config.train.freeze_embeddings,
        )

    def plugged(self, *parts: str) -> bool:
        """Return whether a plug-in replaces any of `parts`, such as "attention" or "norm"."""
        return self.plugin is not None and self.plugin.record.defines_any(*parts)

    @property
    def logits(self) -> int:
        """The number of logits at each position."""
        return self.output_layer.head_size or self.vocab_size

    @property
    def text_vocab_size(self) -> int:
        """The size of the vocabulary that `data.vocab_size` sets."""
        return self.input_layer.table_rows or self.vocab_size

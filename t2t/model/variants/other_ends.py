"""The Transformer with other input and output layers: for media, for parsing, and for classes."""

from flax import nnx
from jax.typing import DTypeLike
from jaxtyping import Array, Float

from t2t.config import MediaConfig, ModelConfig
from t2t.data.grammar import Grammar
from t2t.data.sides import Side
from t2t.model.decoder import Decoder
from t2t.model.dropout import dropout
from t2t.model.embeddings import Embeddings
from t2t.model.encoder import Encoder
from t2t.model.transformer import Transformer
from t2t.model.variants.class_head import ClassHead
from t2t.model.variants.next_word import next_words
from t2t.model.variants.patches import Patches


class WithOtherEnds(Transformer):
    """With `media` or a parser's `grammar`, the vocabulary is the target's alone."""

    def __init__(
        self,
        config: ModelConfig,
        vocab_size: int,
        classes: int,
        media: MediaConfig | None,
        grammar: Grammar | None,
        *,
        rngs: nnx.Rngs,
        dtype: DTypeLike,
        start_id: int | None,
    ) -> None:
        # Not through `super()`: the order in which layers are made decides a seed's weights.
        self.config, self.grammar, self.grid = config, grammar, media.grid if media else ()
        source_size = 0 if media else len(grammar.starts) if grammar else None
        self.embeddings = Embeddings(config, vocab_size, start_id, dtype, rngs, source_size)
        self.patches = Patches(config, media, dtype, rngs) if media else None
        self.encoder = Encoder(config, dtype, rngs)
        self.decoder = Decoder(config, dtype, rngs)
        self.head = ClassHead(config.d_model, classes, dtype) if classes else None
        if classes:
            self.embeddings.output = self.embeddings.bias = None

    def encoder_input(
        self, source: Side, rngs: nnx.Rngs | None
    ) -> Float[Array, "batch source d_model"]:
        return self.patches(source, rngs) if self.patches else super().encoder_input(source, rngs)

    def decoder_input(
        self,
        memory: Float[Array, "batch source d_model"],
        source: Side,
        target: Side,
        rngs: nnx.Rngs | None,
    ) -> Float[Array, "batch target d_model"]:
        x = super().decoder_input(memory, source, target, rngs)
        if grammar := next_word_grammar(self):
            x += dropout(next_words(memory, source, target, grammar), self.config.dropout, rngs)
        return x

    @property
    def output(self) -> Embeddings | ClassHead:
        return self.head or self.embeddings


def next_word_grammar(model: Transformer) -> Grammar | None:
    """The grammar of a parser whose decoder is shown the next word. None for any other model."""
    return model.grammar if isinstance(model, WithOtherEnds) and model.config.next_word else None

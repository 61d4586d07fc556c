"""Parameters by part. The same formulas give numbers, or with symbols their own derivation."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

from t2t.config import AdaptConfig, Config, ModelConfig

MEANINGS = {
    "V": "tokens in the vocabulary",
    "S": "tokens in the source's own vocabulary, or numbers in a position of media",
    "D": "d_model",
    "F": "d_ff",
    "L": "layers in the encoder, and in the decoder unless N says otherwise",
    "N": "layers in the decoder",
    "Q": "all heads' queries together",
    "U": "all heads' outputs together",
    "K": "all keys together",
    "W": "all values together",
    "P": "learned positions, or classes of distance times heads",
    "C": "classes",
    "M": "an adapter's width, or LoRA's rank",
}
_TREE_SYMBOLS, _NO_TEXT = 120, 3  # About the Penn Treebank's; and only the special tokens.
Letter = Callable[[str, int], Any]
"""Given a letter and its value, returns what to compute with: the value, or a symbol."""


class ModelPart(NamedTuple):
    copies: Any
    each: Any
    why: str

    @property
    def size(self) -> Any:
        return self.copies * self.each


class Matrices(NamedTuple):
    """The weights that multiply a vector, in one sub-layer."""

    query_and_output: Any
    key_and_value: Any
    feed_forward: Any


@dataclass(frozen=True)
class Design:
    """Everything that decides a model's parameters, and which of them are trained."""

    model: ModelConfig
    vocabulary: int
    classes: int = 0
    adapt: AdaptConfig = AdaptConfig()
    freeze_embeddings: bool = False
    source_rows: int = 0
    """The rows of a parser's table for words. Its `vocabulary` is that of the trees."""
    features: int = 0

    @classmethod
    def of(
        cls, config: Config, vocabulary: int = 0, classes: int = 0, source_rows: int = 0
    ) -> Self:
        """A config's design.

        Before the corpus is read, it assumes a full vocabulary and two classes.
        """
        data = config.data
        full = _TREE_SYMBOLS if data.has_trees else data.vocab_size if data.text_sides else _NO_TEXT
        sizes = vocabulary or full, classes or 2 * data.has_labels
        source = (
            (source_rows or data.vocab_size) * data.has_trees,
            data.media.features if data.media else 0,
        )
        return cls(config.model, *sizes, config.adapt, config.train.freeze_embeddings, *source)

    @property
    def parameters(self) -> int:
        return sum(part.size for part in self.parts().values())

    @property
    def trainable(self) -> int:
        if not self.adapt.freezes:
            return self.parameters - self.freeze_embeddings * self.vocabulary * self.model.d_model
        parts = self.parts()
        return sum(parts[name].size for name in self.adapting_parts)

    @property
    def adapting_parts(self) -> list[str]:
        """The parts that are trained when the rest of the model is frozen."""
        added = {"adapters": ["adapters"], "lora": ["lora_attention", "lora_feed_forward"]}
        own = [*added[self.adapt.method], "norms"] if self.adapt.method in added else []
        return own + ["output_layer"] * bool(self.classes)

    @property
    def tables(self) -> int:
        """The number of embedding tables, including the output layer's."""
        return self._input_tables + self._has_output_table + bool(self.source_rows)

    @property
    def _input_tables(self) -> int:
        is_shared = not self.source_rows and not self.features
        return 1 + (is_shared and self.model.embeddings in ("target", "separate"))

    @property
    def _has_output_table(self) -> bool:
        return self.model.embeddings in ("inputs", "separate") and not self.classes

    def letters(self, letter: Letter = lambda name, value: value) -> dict[str, Any]:
        """The value or symbol of each letter.

        Equal widths share one, so the paper's model needs five.
        """
        model, (d_k, d_v) = self.model, self.model.head_widths
        encoder, decoder = model.distinct_layers
        relative = model.relative_buckets * model.heads
        values = {"V": self.vocabulary, "D": model.d_model, "F": model.d_ff, "L": encoder}
        values |= {"N": decoder, "Q": model.heads * d_k, "U": model.heads * d_v}
        values |= {"K": model.num_kv_heads * d_k, "W": model.num_kv_heads * d_v}
        values |= {"P": model.max_positions if model.positions == "learned" else relative}
        values |= {"C": self.classes, "M": self.adapt.width, "S": self.source_rows + self.features}
        likes = {"N": "L", "Q": "D", "U": "DQ", "K": "DQ", "W": "DUK"}
        found: dict[str, Any] = {}
        for name, value in values.items():
            same = [found[other] for other in likes.get(name, "") if values[other] == value]
            found[name] = same[0] if same else letter(name, value)
        return found

    def matrices(self, letter: Letter = lambda name, value: value) -> Matrices:
        D, F, Q, U, K, W = map(self.letters(letter).__getitem__, "DFQUKW")
        return Matrices(D * Q + U * D, D * K + D * W, (2 + self.model.gated) * D * F)

    def added(self, letter: Letter = lambda name, value: value) -> Matrices:
        """The matrices of adapters or of LoRA."""
        D, F, Q, U, K, W, M = map(self.letters(letter).__getitem__, "DFQUKWM")
        if self.adapt.method == "lora":
            sides = 2 * D + Q + U, 2 * D + K + W, (2 + self.model.gated) * (D + F)
            return Matrices(*(M * side for side in sides))
        return (
            Matrices(2 * D * M, 0, 2 * D * M)
            if self.adapt.method == "adapters"
            else Matrices(0, 0, 0)
        )

    def parts(self, letter: Letter = lambda name, value: value) -> dict[str, ModelPart]:
        model, matrices, added = self.model, self.matrices(letter), self.added(letter)
        V, D, F, L, N, Q, K, W, P, C, M = map(self.letters(letter).__getitem__, "VDFLNQKWPCM")
        bias, gated, is_pre = int(model.bias), int(model.gated), int(model.norm == "pre")
        attention = matrices.query_and_output + matrices.key_and_value + bias * (Q + K + W + D)
        feed_forward = matrices.feed_forward + bias * ((1 + gated) * F + D)
        biases = ", and a bias for each of their outputs" * bias
        projections = f"the projections of queries, keys, values and output{biases}"
        positions = {
            "sinusoidal": ModelPart(0, 0, "sinusoids are not learned"),
            "learned": ModelPart(1, P * D, "a vector for each position"),
            "relative": ModelPart(
                2, P, "in each stack, a number for each head and class of distance"
            ),
        }
        if self.classes:
            output = ModelPart(1, C * D + C, "a vector and a bias for each class")
        else:
            table = "a table of its own" if self._has_output_table else "it reuses the embeddings"
            each = int(self._has_output_table) * V * D + int(model.output_bias) * V
            output = ModelPart(
                1, each, table + ", and has a bias for each token" * model.output_bias
            )
        is_layer_norm = int(model.norm_kind == "layer")
        parts = {
            "embeddings": ModelPart(self._input_tables, V * D, "a vector for each token"),
            "positions": positions[model.positions],
            "self_attention": ModelPart(L + N, attention, f"in every layer: {projections}"),
            "cross_attention": ModelPart(
                N, attention, "the same again, in every layer of the decoder"
            ),
            "feed_forward": ModelPart(
                L + N, feed_forward, f"in every layer: {2 + gated} matrices of D by F{biases}"
            ),
            "norms": ModelPart(
                2 * L + 3 * N + 2 * is_pre,
                (1 + is_layer_norm) * D,
                f"a scale{' and a bias' * is_layer_norm} at each sub-layer, of which an encoder "
                f"layer has two and a decoder layer three{', and after each stack' * is_pre}",
            ),
            "output_layer": output,
        }
        if self.source_rows or self.features:
            what = "a projection, with a bias" if self.features else "a vector for each subword"
            each = (self.letters(letter)["S"] + int(self.features > 0)) * D
            parts["input_layer"] = ModelPart(1, each, f"the source's own: {what}")
        if self.adapt.method == "adapters":
            why = "after each sub-layer: down to M and up to D again, with both biases"
            parts["adapters"] = ModelPart(2 * L + 3 * N, added.feed_forward + D + M, why)
        if self.adapt.method == "lora":
            why = "beside each matrix: its inputs by M, and M by its outputs"
            each = added.query_and_output + added.key_and_value
            parts["lora_attention"] = ModelPart(L + 2 * N, each, why)
            parts["lora_feed_forward"] = ModelPart(L + N, added.feed_forward, why)
        return parts

    def widest_adapters(self, tasks: int) -> int:
        """The largest M at which adapters beat full fine-tuning, or 0.

        For one task they must train fewer parameters. For several, one base and an adapter for
        each must be fewer to store than a whole model for each.
        """
        whole = replace(self, adapt=AdaptConfig()).parameters
        one, two = (
            replace(self, adapt=AdaptConfig(method="adapters", width=width)).trainable
            for width in (1, 2)
        )
        room = whole * max(1, tasks - 1) - tasks * one
        return max(0, 1 + (room - 1) // (tasks * (two - one)))

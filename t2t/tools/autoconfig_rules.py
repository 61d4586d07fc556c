"""Rules of thumb that choose settings from a corpus and a compute budget, when there is no config.

The rules interpolate between the `multi30k` preset, trials on the Kyoto corpus and the paper.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from t2t.config import SMALLEST_VOCABULARY, ModelConfig
from t2t.config.spec import ModelSpec
from t2t.sizing.costs import flops_per_token

FEW_PAIRS = 10_000  # Training from random weights on fewer pairs gets a warning.
PATIENCE = 3
TRAIN_SETTINGS = {
    "batching": "packed",
    "decay": "linear",
    "decay_fraction": 0.7,
    "clip_norm": 1.0,
    "average_last": 1,
}
WEIGHT_DECAY = {"adam": 0.05, "muon": 0.1}
# The largest exponent of beam search's length penalty that validation uses. The finished model's
# `decode.alpha` is tuned after training.
ALPHA = 1.0
# For each optimizer, (rate, power): the peak learning rate is rate * (128 / d_model) ** power.
_PEAK_RATES = {"adam": (0.00325, 0.85), "muon": (0.01, 1.0)}
_LONGEST_SHORT_INPUT, _ROTARY_BASE_FOR_SHORT_INPUTS = 128, 100
_MOST_EPOCHS_UNTIED = 3
_FEWEST_STEPS, _SMALLEST_BATCH = 300, 200
_DECODING_COST = 6  # Translating one token costs as much as training on this many tokens.
_VALIDATION_SHARE, _MOST_VALIDATION_SHARE = 0.08, 0.15  # Target and maximum share of the budget.
_ALPHA_SEARCHES = 3  # Choosing alpha translates the validation lines about this many times.
_FEWEST_VALID_LINES = 50
_ROW_MARGIN = 0.98  # Leave slack in packed rows, as the corpus may pack worse than its sample.


class _Shape(NamedTuple):
    """A model size, with the least number of pairs and of training tokens that it needs."""

    layers: int
    d_model: int
    d_ff: int
    heads: int
    fewest_pairs: int
    tokens_per_weight: float
    """The fewest training tokens per weight. Below it, a smaller model learns more in the time."""

    def count_weights(self, vocab_size: int) -> int:
        return self.d_model * (self.layers * (12 * self.d_model + 4 * self.d_ff) + vocab_size)

    def suits(self, pairs: int, vocab_size: int, tokens: float) -> bool:
        needed = self.tokens_per_weight * self.count_weights(vocab_size)
        return pairs >= self.fewest_pairs and tokens >= needed


_SHAPES = [
    _Shape(2, 64, 128, 4, fewest_pairs=0, tokens_per_weight=0),
    _Shape(2, 128, 256, 4, fewest_pairs=3_000, tokens_per_weight=0.6),
    _Shape(3, 128, 256, 4, fewest_pairs=3_000, tokens_per_weight=2),
    _Shape(3, 256, 1024, 4, fewest_pairs=50_000, tokens_per_weight=4),
    _Shape(6, 256, 1024, 4, fewest_pairs=150_000, tokens_per_weight=4),
    _Shape(6, 512, 2048, 8, fewest_pairs=500_000, tokens_per_weight=8),
    _Shape(6, 1024, 4096, 16, fewest_pairs=10_000_000, tokens_per_weight=16),
]


@dataclass(frozen=True)
class CorpusStats:
    """The statistics from which settings are chosen: of a corpus, and of any model to fine-tune."""

    pairs: int
    vocab_size: int
    source_lengths: np.ndarray
    target_lengths: np.ndarray
    """The number of tokens in each source and each target of a sample of the training pairs."""
    valid_pairs: int
    test_pairs: int
    starting_weights: int | None
    """The number of parameters of the model that is fine-tuned, if there is one."""
    is_frozen: bool = False
    """Whether the starting model is frozen, so that only added layers are trained."""
    has_new_language: bool = False
    """Whether the starting model lacks a language of the corpus, and so has far more to learn."""

    @property
    def pair_tokens(self) -> float:
        """The mean number of tokens in a sentence, over both sources and targets."""
        return float(self.source_lengths.mean() + self.target_lengths.mean()) / 2

    @property
    def epoch_tokens(self) -> float:
        return self.pairs * self.pair_tokens

    @property
    def useful_tokens(self) -> float:
        usual = useful_tokens(self.pairs, self.pair_tokens, bool(self.starting_weights))
        return 2 * usual if self.has_new_language else usual

    def flops_per_token(self, model: ModelConfig) -> float:
        """Return the FLOPs of training on one target token, with the whole vocabulary's logits."""
        return flops_per_token(
            ModelSpec(model, self.vocab_size), self.source_lengths, self.target_lengths
        )


def useful_tokens(pairs: int, pair_tokens: float, is_tuning: bool) -> float:
    """Estimate the number of training tokens beyond which more training does not help.

    The estimate equals 50 epochs of Multi30k, or 18 epochs of WMT14.
    """
    epochs = (10 if is_tuning else 50) * (30_000 / pairs) ** 0.2
    return max(epochs * (pairs * pair_tokens), _FEWEST_STEPS * _SMALLEST_BATCH)


def largest_shape_for_pairs(pairs: int) -> tuple[int, int, int, int]:
    """Return (layers, d_model, d_ff, heads) of the largest model that `pairs` pairs can train."""
    largest = [shape for shape in _SHAPES if shape.fewest_pairs <= pairs][-1]
    return largest.layers, largest.d_model, largest.d_ff, largest.heads


def vocab_size(pairs: int, alphabet: int, d_model: int) -> int:
    """Choose a vocabulary size: 6,000 for Multi30k, up to the paper's 37,000 at a million pairs.

    A narrow model gets fewer subwords, or its output layer would take most of the time.
    """
    subwords = min(35 * math.sqrt(pairs), 37_000 * (d_model / 512) ** 1.3)
    fewest = SMALLEST_VOCABULARY + alphabet  # The bytes and every character need a token each.
    return max(fewest, int(min(round(subwords + alphabet, -2), 37_000)))


def likely_width(pairs: int, alphabet: int, flops: float) -> int:
    """Predict the `d_model` that `model_shape` will choose, before there is a vocabulary."""
    sizes = {shape: vocab_size(pairs, alphabet, shape.d_model) for shape in _SHAPES}
    return max(
        shape.d_model
        for shape, size in sizes.items()
        if shape.suits(pairs, size, tokens=flops / (6 * shape.count_weights(size)))
    )


def max_length(lengths: np.ndarray, model: ModelConfig) -> int:
    """Choose a `data.max_length` that covers 99.5% of the pairs' `lengths`, up to 1,024 tokens.

    Rows are packed to this width, so a smaller value trains faster.
    """
    longest = int(np.clip(8 * math.ceil(np.quantile(lengths, 0.995) / 8), 48, 1024))
    return min(longest, model.max_positions) if model.positions == "learned" else longest


def model_shape(corpus: CorpusStats, flops: float) -> dict[str, Any]:
    """Return the `model` settings of the largest model that `corpus` and `flops` can train."""
    chosen: dict[str, Any] = {}
    for each in _SHAPES:
        keys = {"encoder_layers": each.layers, "decoder_layers": each.layers, "norm": "pre"}
        keys |= {"d_model": each.d_model, "d_ff": each.d_ff, "heads": each.heads}
        tokens = flops / corpus.flops_per_token(ModelConfig.model_validate(keys))
        if each.suits(corpus.pairs, corpus.vocab_size, tokens):
            chosen = keys
    return chosen


def sizes_for_d_model(d_model: int) -> dict[str, int]:
    """Choose `d_ff` and `heads` for a `d_model` that the user has set.

    They follow the widest model in `_SHAPES` that is no wider than `d_model`, or else the smallest.
    """
    like = [_SHAPES[0], *(each for each in _SHAPES if each.d_model <= d_model)][-1]
    return {"d_ff": d_model * like.d_ff // like.d_model, "heads": math.gcd(like.heads, d_model)}


def modern_layers(model: ModelConfig, max_length: int) -> dict[str, Any]:
    """Return the `model` settings that give `model` rotary positions, RMS norm and SwiGLU."""
    keys: dict[str, Any] = {"norm_kind": "rms", "output_bias": True}
    # Linear attention transforms queries and keys after their rotation, which would spoil it.
    if model.head_widths[0] % 2 == 0 and model.attention != "linear":
        keys["positions"] = "rotary"
        if max_length <= _LONGEST_SHORT_INPUT:
            keys["rotary_base"] = _ROTARY_BASE_FOR_SHORT_INPUTS
    if model.gated or "gated" not in model.model_fields_set:
        # A gate adds a third matrix, so two thirds of the units have as many weights.
        multiple = max(1, model.d_model // 8)
        d_ff = multiple * math.ceil(2 * model.d_ff / 3 / multiple)
        keys |= {"gated": True, "activation": "swish", "d_ff": d_ff}
    return keys


def embedding_tying(corpus: CorpusStats, tokens: float) -> str:
    """Give a short run an output layer of its own, which learns sooner and overfits sooner."""
    return "inputs" if tokens < _MOST_EPOCHS_UNTIED * corpus.epoch_tokens else "shared"


def new_model_training(corpus: CorpusStats, model: ModelConfig, optimizer: str) -> dict[str, Any]:
    """Return the `train` settings that let a model learn sooner if it has no starting weights."""
    keys: dict[str, Any] = {"corpus_embeddings": True, "copying_attention": True}
    output_layer_share = 6 * corpus.vocab_size * model.d_model / corpus.flops_per_token(model)
    if output_layer_share > 1 / 3:
        keys["sampled_softmax"] = corpus.vocab_size // 8
    if optimizer == "muon":
        # Muon's rate is too high for a narrow model's embeddings. It rises as 1 / d_model, but the
        # size of their entries rises only as the square root of that.
        keys["embedding_lr_scale"] = round(min(1, math.sqrt(model.d_model / 512)), 2)
    return keys


def dropout(corpus: CorpusStats, tokens: float) -> float:
    """Choose a dropout rate that rises with the number of epochs, to limit overfitting."""
    epochs = tokens / corpus.epoch_tokens
    return round(float(np.clip(0.05 * math.log2(epochs) - 0.05, 0, 0.3)), 2)


def batch_tokens(tokens: float, unit: float) -> int:
    """Choose the tokens per batch, in proportion to the square root of the run's total `tokens`.

    `unit` is the number of tokens in one packed row per device. The batch is rounded to a multiple
    of `unit`, because a partly filled row costs as much as a full row.
    """
    batch = max(_SMALLEST_BATCH, 0.85 * math.sqrt(tokens))
    return int(batch if batch < unit else _ROW_MARGIN * unit * round(batch / unit))


def validation_count(corpus: CorpusStats, tokens: float) -> int:
    """Choose how many times to validate during a run that trains on `tokens` tokens.

    A run of under one epoch cannot overfit, so a single validation may be enough for it.
    """
    cost = _DECODING_COST * corpus.pair_tokens * max(1, corpus.valid_pairs)
    fewest = min(3, math.ceil(tokens / corpus.epoch_tokens))
    return int(np.clip(_VALIDATION_SHARE * tokens / cost, fewest, 12))


def valid_lines(corpus: CorpusStats, affordable: float, count: int) -> int:
    """Choose how many sentences to translate in each of `count` validations.

    `affordable` is the whole run's compute budget, expressed in training tokens.
    """
    all_lines = _MOST_VALIDATION_SHARE * affordable / (_DECODING_COST * corpus.pair_tokens)
    each = max(_FEWEST_VALID_LINES, int(all_lines / (count + _ALPHA_SEARCHES)))
    return min(corpus.valid_pairs, each)


def training_tokens(corpus: CorpusStats, affordable: float) -> float:
    """Choose how many tokens to train on: the `affordable` budget, less validation and testing."""
    # Fine-tuning translates the test set twice, because it also scores the starting model.
    tests = 2 if corpus.starting_weights else 1
    count = validation_count(corpus, affordable)
    lines = (count + _ALPHA_SEARCHES) * valid_lines(corpus, affordable, count)
    lines += tests * corpus.test_pairs
    left = affordable - _DECODING_COST * corpus.pair_tokens * lines
    return min(corpus.useful_tokens, max(left, affordable / 2))


def steps(corpus: CorpusStats, tokens: float, batch: float) -> int:
    """Return the steps needed to train on `tokens`, rounded to space the validations evenly."""
    count = validation_count(corpus, tokens)
    return max(2, count * max(1, round(tokens / batch / count)))


def warmup_steps(steps: int) -> int:
    return min(4000, max(1, steps // 20))


def optimizer(corpus: CorpusStats) -> str:
    """Choose Muon for a new model, and Adam for fine-tuning, where Muon is untested."""
    return "adam" if corpus.starting_weights else "muon"


def lr_scale(corpus: CorpusStats, optimizer: str, d_model: int, warmup_steps: int) -> float:
    """Choose `train.lr_scale`, so that a wider model gets a lower peak learning rate.

    Adam's peak is 0.003 at a `d_model` of 128, and 0.001 at 512. Fine-tuning on a corpus that is
    small for the model gets a lower rate, or the model forgets what it knew. A new language needs
    a higher rate than a new field does.
    """
    at_128, power = _PEAK_RATES[optimizer]
    peak = at_128 * (128 / d_model) ** power
    if corpus.starting_weights and not corpus.is_frozen:
        share = math.sqrt(corpus.epoch_tokens / corpus.starting_weights)
        peak *= np.clip(10 * share, 0.3, 1) if corpus.has_new_language else np.clip(share, 0.1, 1)
    return float(f"{peak * math.sqrt(d_model * warmup_steps):.2g}")

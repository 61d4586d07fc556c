"""Bucketing: the few batch sizes and lengths for which decoding is compiled."""

from dataclasses import dataclass, replace
from typing import Protocol

from jax.sharding import Mesh

from t2t.backends import Backend
from t2t.backends.decoding_kernels import Kernels
from t2t.config.spec import ModelSpec
from t2t.parameters import Parameters
from t2t.sizing.costs import search_bytes

_LARGE_MODEL = 10_000_000  # From so many parameters on, finer buckets are worth compiling.
_LONG = 256
_USUAL_HYPOTHESES, _MOST_HYPOTHESES = 1024, 4096  # On one accelerator.
_SENTENCES_PER_ROW = 8  # With fewer, a larger batch would be mostly empty before the search ends.
_SEARCH_SHARE = 0.25  # Resizing copies the KV cache, and validation runs beside the train state.


class SearchSettings(Protocol):
    """The fields of decoding's `StaticArgs` on which the buckets depend."""

    @property
    def model_specs(self) -> tuple[ModelSpec, ...]: ...
    @property
    def mesh(self) -> Mesh: ...
    @property
    def kernels(self) -> Kernels: ...
    @property
    def beam(self) -> int: ...
    @property
    def has_phrases(self) -> bool: ...


def power_of_two(least: int) -> int:
    return 1 << max(0, least - 1).bit_length()


def forced_width(tokens: int) -> int:
    """The row width for teacher forcing of a pair with that many tokens."""
    return max(32, power_of_two(tokens))


@dataclass(frozen=True)
class Buckets:
    """The buckets of offline decoding.

    A row holds one sentence on one device. A size is the most tokens of a source or an output.
    """

    beam: int
    most_hypotheses: int
    most_slots: int
    """The most entries in each layer's KV cache."""
    steps: int
    """The decoding steps between two checks for finished sentences."""
    smallest: int = 32
    half_step_buckets: bool = False
    """Whether sizes include 48, 96 and so on, and the batch shrinks as sentences run out."""
    skips_unused: bool = False
    """Whether attention skips the KV cache's unused entries, so that they cost no time."""
    source_length: int = 0
    """The length of every source, if they all have one."""

    @classmethod
    def of(
        cls, search: SearchSettings, weights: Parameters, sentences: int, memory: int
    ) -> "Buckets":
        """The buckets for that many sentences. An accelerator has `memory` bytes to spare."""
        if Backend.of(search.mesh).platform == "cpu":
            buckets = cls._for_cpu(search, weights, sentences)
        else:
            buckets = cls._for_accelerator(search, sentences, memory)
        media = search.model_specs[0].input_layer.media
        return (
            replace(buckets, source_length=media.window) if media and media.has_windows else buckets
        )

    @classmethod
    def _for_accelerator(cls, search: SearchSettings, sentences: int, memory: int) -> "Buckets":
        """Take the largest batch that fits, unless the sentences are too few to keep it full."""
        beam, length = search.beam, cls.smallest
        each = sum(search_bytes(spec, beam, length) for spec in search.model_specs)
        fitting = beam * max(1, int(_SEARCH_SHARE * memory / each))
        useful = beam * power_of_two(sentences // search.mesh.size) // _SENTENCES_PER_ROW
        hypotheses = min(fitting, max(_USUAL_HYPOTHESES, min(useful, _MOST_HYPOTHESES)))
        return cls(beam, hypotheses, hypotheses * length, steps=8)

    @classmethod
    def _for_cpu(cls, search: SearchSettings, weights: Parameters, sentences: int) -> "Buckets":
        if search.has_phrases:  # Few sentences need it, so it gets few shapes to compile.
            return cls(search.beam, 32, 12_288, steps=4, smallest=64)
        if sum(tensor.size for tensor in weights.values()) < _LARGE_MODEL:
            return cls(search.beam, 128, 12_288, steps=4)
        if sentences == 1:  # Most single sentences then share one shape, and so one compilation.
            return cls(search.beam, 128, 12_288, steps=2, smallest=64)
        # With the C++ kernels padding costs little, so few shapes are enough. But all hosts must
        # compile the same shapes, and some may lack the kernels.
        if search.kernels.has_avx2 and not search.mesh.is_multi_process:
            return cls(search.beam, 64, 16_384, steps=3, smallest=64, skips_unused=True)
        # XLA repacks a weight for each product, which only many rows repay.
        return cls(search.beam, 128, 16_384, steps=3, half_step_buckets=True)

    def size(self, tokens: int) -> int:
        """The width to which a source of that many tokens is padded for encoding."""
        if tokens == self.source_length:
            return tokens
        whole = max(self.smallest, power_of_two(tokens))
        between = whole * 3 // 4
        return (
            between if self.half_step_buckets and max(tokens, self.smallest) <= between else whole
        )

    def room(self, tokens: int) -> int:
        """The length of the search's state and KV cache, for that many tokens."""
        if self.skips_unused and tokens != self.source_length:
            return max(2 * self.smallest, power_of_two(tokens))
        return self.size(tokens)

    def rows(self, size: int, sentences: int) -> int:
        """The batch size for that many sentences, or for as many as fit."""
        most = max(1, min(self.most_hypotheses, self.most_slots // size) // self.beam)
        return min(1 << most.bit_length() - 1, power_of_two(sentences))

    def group(self, rows: int, size: int) -> int:
        """How many sentences of a size are encoded together, for a batch of `rows`."""
        if self.skips_unused and size >= _LONG:
            return 1  # One fills the cores, and a row of padding costs much.
        return rows if rows <= 8 else rows // 4


@dataclass(frozen=True)
class ServingBuckets:
    """The buckets of a server. There are fewer, because all are compiled before it starts."""

    heights: tuple[int, ...]
    """The batch sizes on one device."""
    sizes: tuple[int, ...]
    widths: tuple[int, ...]
    """The widths to which sources are padded for encoding."""
    group: int
    steps: int

    @classmethod
    def of(
        cls, search: SearchSettings, weights: Parameters, widest: int, longest: int, memory: int
    ) -> list["ServingBuckets"]:
        """One set of buckets for each scheduler, for sources of `widest` and outputs of `longest`.

        The longest sentences get a scheduler of their own, as they would enlarge every KV cache.
        """
        shapes = Buckets.of(search, weights, sentences=2, memory=memory)
        longest = max(widest, longest)  # A summary is shorter than its source.
        if search.has_phrases:  # Few sentences need it, so it gets few shapes to compile.
            return [cls((2,), (longest,), _up_to((64, widest), widest), 1, 4)]
        heights = (
            1,
            *(rows for rows in (4, 16, 64) if rows * search.beam <= shapes.most_hypotheses),
        )
        if Backend.of(search.mesh).platform != "cpu":
            group, steps = 8, shapes.steps
        elif shapes.half_step_buckets or shapes.skips_unused:
            group, steps = 1, shapes.steps
        else:  # For a small model a call costs as much as a few steps, so it gets few calls.
            group, steps = 8 if search.kernels.has_avx2 else 2, 6
        sizes = (64, 128, 256) if shapes.skips_unused else (32, 64, 128)
        usual = cls(heights, _up_to(sizes, longest), _up_to(sizes, widest), group, steps)
        rare = cls((1,), (longest,), (widest,), 1, steps)
        return [usual, rare] if longest > sizes[-1] else [usual]


def round_up_to_bucket(sizes: tuple[int, ...], least: int) -> int:
    return next(step for step in sizes if step >= least)


def _up_to(sizes: tuple[int, ...], most: int) -> tuple[int, ...]:
    return sizes[: 1 + sum(step < most for step in sizes)]

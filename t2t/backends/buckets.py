"""Bucketing: the few batch sizes and lengths for which decoding is compiled, on each device.

Every new shape costs a compilation, and every rounding up costs padding. An accelerator's batch
is as large as its memory allows. A CPU's batch is small enough to stay in its caches.
"""

from dataclasses import dataclass, replace
from typing import Protocol

from jax.sharding import Mesh

from t2t.backends import Backend
from t2t.backends.decoding_kernels import Kernels
from t2t.config.spec import ModelSpec
from t2t.parameters import Parameters
from t2t.sizing.costs import decoding_memory, search_bytes

# From this many parameters, less padding on a CPU is worth the compilation of more shapes.
_LARGE_MODEL = 10_000_000
# The memory for a CPU device's keys and values, unless four times the weights' memory is more.
_CPU_CACHE_BYTES = 256 * 2**20
_AMPLE_CACHE = 128  # Few outputs outgrow this many tokens, so a cache this long is seldom copied.
_SERVED_LENGTHS: tuple[int, ...] = 32, 64, 128
_USUAL_HYPOTHESES, _MOST_HYPOTHESES = 1024, 4096  # Batch sizes for one accelerator, in hypotheses.
# An accelerator's batch exceeds `_USUAL_HYPOTHESES` only if the input has this many times as many
# sentences as the batch holds. With fewer, the batch would be mostly empty long before the end.
_SENTENCES_PER_ROW = 8
# The share of an accelerator's spare memory that a search takes. It leaves room for the copy of the
# KV cache that resizing makes, and for the train state, which stays in memory during validation.
_SEARCH_MEMORY_SHARE = 0.25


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


@dataclass(frozen=True)
class Buckets:
    """The shapes for decoding a list of sentences. Batch sizes count sentences on one device."""

    beam: int
    most_hypotheses: int
    """The limit on the batch size times the beam."""
    most_cache_entries: int
    """The limit on hypotheses times cache length, which is the size of one layer's KV cache."""
    steps_per_call: int
    """The decoding steps between two checks for finished sentences."""
    fewest_rows: int = 1
    """The smallest batch. Where empty rows cost little, a larger one saves compiling."""
    shortest: int = 32
    """The smallest width to which a source is padded."""
    encoder_tokens: int | None = None
    """The padded source tokens to encode at once. By default, a quarter of the batch is encoded."""
    half_step_buckets: bool = False
    """Whether lengths include 48, 96 and so on, and the batch shrinks as sentences run out."""
    skips_unused_cache: bool = False
    """Whether attention skips the KV cache's unused entries, so that they cost no time."""
    fixed_source_length: int = 0
    """The length of every source, if all have the same one, as Whisper's windows of sound do."""

    @classmethod
    def of(
        cls, search: SearchSettings, weights: Parameters, sentences: int, memory: int
    ) -> "Buckets":
        """Choose buckets for decoding `sentences` sentences, with `memory` free bytes a device."""
        if Backend.of(search.mesh).platform == "cpu":
            buckets = cls._for_cpu(search, weights, sentences)
        else:
            buckets = cls._for_accelerator(search, sentences, memory)
        media = search.model_specs[0].input_layer.media
        if media and media.has_windows:
            return replace(buckets, fixed_source_length=media.window)
        return buckets

    @classmethod
    def _for_accelerator(cls, search: SearchSettings, sentences: int, memory: int) -> "Buckets":
        """Choose the largest batch that fits in memory and that the sentences can keep full."""
        beam, length = search.beam, cls.shortest
        sentence_bytes = sum(search_bytes(spec, beam, length) for spec in search.model_specs)
        fitting = beam * max(1, int(_SEARCH_MEMORY_SHARE * memory / sentence_bytes))
        useful = beam * power_of_two(sentences // search.mesh.size) // _SENTENCES_PER_ROW
        hypotheses = min(fitting, max(_USUAL_HYPOTHESES, min(useful, _MOST_HYPOTHESES)))
        return cls(beam, hypotheses, hypotheses * length, steps_per_call=8)

    @classmethod
    def _for_cpu(cls, search: SearchSettings, weights: Parameters, sentences: int) -> "Buckets":
        beam = search.beam
        if search.has_phrases:  # Few sentences need the constrained search, so compile few shapes.
            return cls(beam, 16, 12_288, steps_per_call=4, fewest_rows=4, shortest=64)
        # With the C++ kernels padding costs little, so few shapes are enough. But all hosts must
        # compile the same shapes, and some hosts may lack the kernels.
        padding_is_cheap = search.kernels.has_avx2 and not search.mesh.is_multi_process
        is_large = _is_large(weights)
        if is_large and sentences == 1:  # At 64 tokens, most single sentences share one program.
            return cls(beam, 128, 12_288, steps_per_call=2, shortest=64)
        if not padding_is_cheap:
            if is_large:  # XLA repacks a matrix for each product, which only a large batch repays.
                return cls(beam, 128, 16_384, steps_per_call=3, half_step_buckets=True)
            return cls(beam, 128, 12_288, steps_per_call=4)

        weight_bytes = sum(tensor.size * tensor.dtype.itemsize for tensor in weights.values())
        length, budget = _AMPLE_CACHE, max(_CPU_CACHE_BYTES, 4 * weight_bytes)
        needs = (decoding_memory(spec, 4, length, length, beam) for spec in search.model_specs)
        entries = min(16_384, beam * length * budget // sum(each.cache for each in needs))
        if is_large:
            buckets, many = cls(beam, 64, entries, steps_per_call=3, encoder_tokens=256), 100
        else:
            buckets, many = cls(beam, 128, entries, steps_per_call=4, encoder_tokens=2048), 1500
        # Only many sentences repay the compiling of an encoder for short sources.
        shortest = 16 if sentences >= many else 64
        fewest = 1 if sentences == 1 else max(1, buckets.most_hypotheses // (4 * beam))
        return replace(buckets, fewest_rows=fewest, shortest=shortest, skips_unused_cache=True)

    def source_width(self, tokens: int) -> int:
        """Return the width to which a source with `tokens` tokens is padded for encoding."""
        if tokens == self.fixed_source_length:
            return tokens
        whole_step = max(self.shortest, power_of_two(tokens))
        half_step = whole_step * 3 // 4
        fits_half_step = self.half_step_buckets and max(tokens, self.shortest) <= half_step
        return half_step if fits_half_step else whole_step

    def cache_length(self, tokens: int) -> int:
        """Round `tokens` up to a bucketed length for the search's state and KV cache."""
        if self.skips_unused_cache and tokens != self.fixed_source_length:
            return max(_AMPLE_CACHE, power_of_two(tokens))
        return self.source_width(tokens)

    def batch_size(self, length: int, sentences: int) -> int:
        """Return a power-of-two batch size for `sentences`, or less if their KV cache is too large.

        `length` is the length of that cache, in tokens.
        """
        most = max(1, min(self.most_hypotheses, self.most_cache_entries // length) // self.beam)
        return min(1 << most.bit_length() - 1, power_of_two(max(sentences, self.fewest_rows)))

    def encoder_batch_size(self, width: int, sentences: int) -> int:
        """Return how many of `sentences` sources to encode at once, if padded to `width` tokens."""
        batch_size = self.batch_size(width, sentences)
        if self.encoder_tokens is None:
            return batch_size if batch_size <= 8 else batch_size // 4
        return min(max(1, self.encoder_tokens // width), batch_size)


@dataclass(frozen=True)
class ServingBuckets:
    """The array shapes that a server decodes with. They are few, as all are compiled at startup."""

    batch_sizes: tuple[int, ...]
    """The numbers of sentences that one device may search at once."""
    cache_lengths: tuple[int, ...]
    source_widths: tuple[int, ...]
    """The widths to which sources are padded for encoding."""
    encoder_batch_size: int
    steps_per_call: int

    @classmethod
    def of(
        cls, search: SearchSettings, weights: Parameters, widest: int, longest: int, memory: int
    ) -> list["ServingBuckets"]:
        """Return one set of buckets for each of the schedulers that a server needs.

        `widest` is the most tokens of a source, and `longest` the most of an output. Very long
        sentences get a second scheduler, as they would enlarge the whole batch's cache.
        """
        offline = Buckets.of(search, weights, sentences=2, memory=memory)
        # The search state holds the source too, which in summarization is longer than the output.
        longest = max(widest, longest)
        if search.has_phrases:  # Few sentences need the constrained search, so compile few shapes.
            return [cls((2,), (longest,), _buckets_covering((64, widest), widest), 1, 4)]
        larger = (size for size in (4, 16, 64) if size * search.beam <= offline.most_hypotheses)
        sizes = 1, *larger
        widths = lengths = _SERVED_LENGTHS
        encoder_batch_size, steps = 8, offline.steps_per_call
        is_cpu = Backend.of(search.mesh).platform == "cpu"
        if is_cpu and _is_large(weights):
            encoder_batch_size = 1
        elif is_cpu:  # For a small model, a call costs as much as a few steps, so run more at once.
            encoder_batch_size, steps = 8 if search.kernels.has_avx2 else 2, 12
        if offline.skips_unused_cache:  # Padding costs little, and fewer shapes compile sooner.
            sizes = tuple(sorted({min(2, sizes[-1]), sizes[-1]}))
            widths = (64, 256) if _is_large(weights) else (32, 128)
            lengths = widths[-1:]
        covering = _buckets_covering(lengths, longest), _buckets_covering(widths, widest)
        usual = cls(sizes, *covering, encoder_batch_size, steps)
        rare = cls((1,), (longest,), (widest,), 1, steps)
        return [usual, rare] if longest > lengths[-1] else [usual]


def power_of_two(least: int) -> int:
    """The smallest power of two that is at least `least`."""
    return 1 << max(0, least - 1).bit_length()


def forced_width(tokens: int, are_few: bool = False) -> int:
    """Return the padded length for teacher forcing a pair whose longer sentence has `tokens`.

    If the pairs `are_few`, their padding costs less than compiling one more shape.
    """
    return max(64 if are_few else 32, power_of_two(tokens))


def forced_rows(mesh: Mesh, width: int, logits: int) -> int:
    """Return how many pairs of `width` tokens a device takes at once in teacher forcing.

    They are few, because each token has a row of `logits`, which on a CPU should stay in a cache.
    """
    is_cpu = Backend.of(mesh).platform == "cpu"
    return max(1, (128 if is_cpu and logits > 16_384 else 512) // width)


def round_up_to_bucket(buckets: tuple[int, ...], least: int) -> int:
    return next(bucket for bucket in buckets if bucket >= least)


def _is_large(weights: Parameters) -> bool:
    return sum(tensor.size for tensor in weights.values()) >= _LARGE_MODEL


def _buckets_covering(buckets: tuple[int, ...], tokens: int) -> tuple[int, ...]:
    """Return the ascending `buckets` up to and including the first that is at least `tokens`."""
    return buckets[: 1 + sum(bucket < tokens for bucket in buckets)]

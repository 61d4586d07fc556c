"""Models on their devices: lists of tokens in, hypotheses or probabilities out."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding

from t2t.build import ModelSpec
from t2t.config import DecodeConfig, Sampling
from t2t.data.sides import Batch, Side, Source
from t2t.decoding import forced
from t2t.decoding.pool import Pool
from t2t.decoding.programs import Given, Job
from t2t.decoding.rows import Found, Sentence
from t2t.decoding.shapes import Ladders, Shapes, forced_width
from t2t.decoding.stream import Stream
from t2t.distributed import devices, hardware, sharding
from t2t.errors import UserError
from t2t.parameters import Parameters

_FORCED_TOKENS = 512  # On a device at once. Each has the whole vocabulary's logits.
_SURELY_FITS = 10**8  # Bytes.
_SYMBOLS_A_TOKEN = 3  # A tree has a tag for each word, and seldom over two brackets.


@dataclass(frozen=True)
class Wish:
    """How to search. With `sampling`, the beam is the number of samples."""

    decode: DecodeConfig
    best: int = 1
    no_repeat: int | None = None
    sampling: Sampling | None = None


@dataclass(frozen=True)
class Engine:
    """The weights are arguments of the compiled programs, so new ones compile nothing again."""

    model_specs: tuple[ModelSpec, ...]
    weights: list[Parameters]
    """Of each member of the ensemble: laid out for decoding, and on the mesh."""
    mesh: Mesh
    end_id: int
    unusable_ids: Sequence[int]
    blank_ids: Sequence[int]

    def search(
        self,
        sources: Sequence[Source],
        wish: Wish,
        prefixes: Sequence[list[int]] | None = None,
        show: Callable[[int], None] = lambda done: None,
    ) -> list[list[Found]]:
        """For each source, in the order given, up to `wish.best` hypotheses."""
        if not sources:
            return []
        if len(sources) == 1 and self.mesh.size > 1 and not self.mesh.is_multi_process:
            return self._on_first_device.search(sources, wish, prefixes, show)
        pairs = zip(sources, prefixes or [[]] * len(sources), strict=True)
        sentences = [self.sentence(source, prefix, wish) for source, prefix in pairs]
        self._check_memory(wish, max(sentence.limit for sentence in sentences))
        job, given, found = self.job(wish), self._given_for(wish), {}
        pool = Pool(job, given, Shapes.of(job, self.weights[0], len(sources)), sentences)
        with devices.matmul_precision(self.model_specs[0].dtype):
            for number, hypotheses in pool.results():
                found[number] = hypotheses
                show(len(found))
        return [found[number] for number in range(len(sources))]

    def streams(self, wish: Wish, widest: int) -> list[Stream]:
        """For sources of up to `widest` tokens. A sentence belongs in the first that it fits."""
        job, longest = self.job(wish), self.sentence([0] * widest, [], wish).limit
        self._check_memory(wish, longest)
        ladders = Ladders.of(job, self.weights[0], widest, longest)
        return [Stream(job, self._given_for(wish), own) for own in ladders]

    def attention(self, source: Source, target: list[int]) -> dict[str, np.ndarray]:
        """Each kind's weights in the first model, as [layers, heads, queries, keys]."""
        ((_, weights),) = self._in_batches(forced.attention, [(source, target)])
        m, n = len(source), len(target)
        shapes = {"encoder": (m, m), "decoder": (n, n), "cross": (n, m)}
        return {kind: weights[kind][0, ..., :q, :k] for kind, (q, k) in shapes.items()}

    def read(
        self, pairs: Sequence[tuple[Source, list[int]]]
    ) -> Iterator[tuple[int, forced.Reading]]:
        """Each pair's number and reading, in no particular order."""
        for numbers, readings in self._in_batches(forced.read, pairs):
            for number, log_probs, attention in zip(numbers, *readings, strict=False):
                source, target = map(len, pairs[number])
                yield number, forced.Reading(log_probs[:target], attention[:target, :source])

    def classify(self, sources: Sequence[Source]) -> np.ndarray:
        """Each source's log-probability of each class."""
        result = np.zeros((len(sources), self.model_specs[0].classes), np.float32)
        pairs = [(source, [0]) for source in sources]
        for numbers, log_probs in self._in_batches(forced.classify, pairs, target_width=1):
            result[numbers] = log_probs[: len(numbers)]
        return result

    def job(self, wish: Wish) -> Job:
        sampling = wish.sampling and wish.sampling.model_copy(update={"seed": 0})
        settings = wish.decode.beam, wish.best, wish.no_repeat, sampling
        return Job(self.model_specs, self.mesh, self.end_id, *settings)

    def sentence(self, source: Source, prefix: list[int], wish: Wish) -> Sentence:
        """The lengths count the end token. Three always leave room for a visible one."""
        usual = len(source) * (_SYMBOLS_A_TOKEN if self.model_specs[0].grammar else 1)
        limit = max(3, max(usual, len(prefix) + 1) + wish.decode.extra_length)
        # By content, so that a sentence's samples do not depend on its place among the others.
        sampling = wish.sampling
        seed = zlib.crc32(np.array([sampling.seed, *source], "<i4").tobytes()) if sampling else 0
        return Sentence(source, prefix, min(limit, self.most_tokens), seed, wish.best)

    @cached_property
    def most_tokens(self) -> int:
        """Of an output, its end token included. Only learned positions run out."""
        configs = (model_spec.config for model_spec in self.model_specs)
        return min((c.max_positions for c in configs if c.positions == "learned"), default=2**30)

    @cached_property
    def _given(self) -> Given:
        tokens = np.arange(self.model_specs[0].vocab_size)
        masks = (np.isin(tokens, ids) for ids in (self.unusable_ids, self.blank_ids))
        unusable, blank = sharding.to_devices(list(masks), self.mesh)
        return Given(self.weights, unusable, blank, alpha=None)

    @cached_property
    def _on_first_device(self) -> "Engine":
        """For one sentence. On a CPU, one device's products may then use every core."""
        mesh = devices.mesh_of([self.mesh.devices.flat[0]])
        whole = NamedSharding(mesh, sharding.REPLICATED)

        def first_copy(array: jax.Array) -> jax.Array:
            copies = [array.addressable_data(0)]
            return jax.make_array_from_single_device_arrays(array.shape, whole, copies)

        return replace(self, mesh=mesh, weights=jax.tree.map(first_copy, self.weights))

    def _check_memory(self, wish: Wish, length: int) -> None:
        """Every hypothesis attends to the KV cache of all, so memory grows as the beam's square."""
        beam, needed = wish.decode.beam, 0
        for model_spec in self.model_specs:
            model = model_spec.config
            steps = length if model.attention == "full" else min(length, model.window)
            kv_cache = model.decoder_layers * model.num_kv_heads * sum(model.head_widths)
            needed += (
                4 * beam * (steps * (kv_cache + 2 * model.heads * beam) + 4 * model_spec.vocab_size)
            )
        if needed > _SURELY_FITS and needed > (memory := hardware.memory(self.mesh)) / 2:
            raise UserError(
                f"A beam of {beam:,} on outputs of up to {length:,} tokens needs about "
                f"{needed / 1e9:,.1f} GB on each device, which is over half of its "
                f"{memory / 1e9:,.1f} GB.\nLower the beam, or decode.extra_length."
            )

    def _given_for(self, wish: Wish) -> Given:
        return self._given._replace(alpha=np.float32(wish.decode.alpha))

    def _in_batches(
        self, program: Any, pairs: Sequence[tuple[Source, list[int]]], target_width: int = 0
    ) -> Iterator[tuple[list[int], Any]]:
        """The numbers of some pairs of like length, and the program's result for those rows."""
        job = Job(self.model_specs, self.mesh, self.end_id, beam=1)
        widths = [forced_width(max(map(len, pair))) for pair in pairs]
        by_width = sorted(range(len(pairs)), key=widths.__getitem__)
        for width, group in groupby(by_width, widths.__getitem__):
            numbers, rows = list(group), self.mesh.size * max(1, _FORCED_TOKENS // width)
            rows = rows if len(numbers) > self.mesh.size else self.mesh.size
            for first in range(0, len(numbers), rows):
                own = numbers[first : first + rows]
                padded = [pairs[number] for number in own] + [([], [])] * (rows - len(own))
                sources, targets = zip(*padded, strict=True)
                batch = Batch(Side.of(sources, width), Side.of(targets, target_width or width))
                with devices.matmul_precision(self.model_specs[0].dtype):
                    placed = sharding.to_devices(batch, self.mesh, sharding.BATCH_SHARDED)
                    result = sharding.to_host(program(job, self.weights, placed))
                yield own, result

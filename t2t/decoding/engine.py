"""The `Engine`: a model on the devices, which turns token ids into hypotheses or probabilities."""

import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress, groupby, repeat
from operator import itemgetter
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jaxtyping import PyTree

from t2t.backends import Backend, devices, multihost, sharding
from t2t.backends.buckets import Buckets, ServingBuckets, forced_rows, forced_width, power_of_two
from t2t.config import DecodeConfig, Sampling
from t2t.config.spec import ModelSpec
from t2t.data.sides import Batch, Side, Source
from t2t.data.tokenizers.protocol import Framing
from t2t.decoding import compiled, fast_paths, teacher_forcing
from t2t.decoding.compiled import DynamicArgs, StaticArgs
from t2t.decoding.constraints import MIN_CONSTRAINED_BEAM, Phrase
from t2t.decoding.requests import (
    NOT_FINITE,
    AlignRequest,
    Finished,
    Hypothesis,
    ModelRequest,
    Result,
    ScoreRequest,
    SearchRequest,
    Steps,
    TokenPair,
    advance,
)
from t2t.decoding.scheduler import OfflineScheduler, OnlineScheduler, SearchInput, decode_together
from t2t.errors import UserError
from t2t.parameters import SCALES, Parameters
from t2t.sizing.costs import search_bytes

_SURELY_FITS = 10**8  # A search of fewer bytes is run without asking how much memory a device has.
# Whisper's thresholds for a recording without speech (Radford et al. 2022, section 4.5).
_NO_SPEECH_PROBABILITY = 0.6
_MIN_MEAN_LOG_PROBABILITY = -1
_MAX_COMPRESSION = 2.4


@dataclass(frozen=True)
class SearchOptions:
    """How to search. With `sampling`, the beam is the number of samples."""

    decode: DecodeConfig
    best: int = 1
    """How many hypotheses to return for each source."""
    no_repeat: int | None = None
    sampling: Sampling | None = None
    has_phrases: bool = False

    def constrained(self) -> "SearchOptions":
        """Return these options adapted to a search with required phrases. Sampling is unchanged."""
        if self.sampling:
            return self
        decode = self.decode.model_copy(
            update={"beam": max(self.decode.beam, MIN_CONSTRAINED_BEAM)}
        )
        return replace(self, decode=decode, has_phrases=True)


@dataclass(frozen=True)
class Engine:
    """A model or an ensemble on the devices.

    The weights are arguments of the compiled programs, so new weights need no compiling.
    """

    model_specs: tuple[ModelSpec, ...]
    weights: list[Parameters]
    """The weights of each member of the ensemble, laid out for decoding and on the devices."""
    mesh: Mesh
    end_id: int
    unusable_ids: Sequence[int]
    blank_ids: Sequence[int]
    framing: Framing = Framing()
    """The special tokens that the engine adds to every source and target, and hides in results."""

    def run(
        self,
        steps: Steps[Result],
        options: SearchOptions,
        show_share: Callable[[float], None] = lambda share: None,
    ) -> Result:
        """Run the generator `steps`, answer each request that it yields, and return its result.

        `show_share` gets the fraction of the sources that an unconstrained search has finished.
        """
        response, furthest = None, 0.0

        def show(share: float) -> None:  # A later search of a few sources must not set it back.
            nonlocal furthest
            show_share(furthest := max(furthest, share))

        while not isinstance(request := advance(steps, response), Finished):
            response = self._respond(request, options, show)
        return request.result

    def _respond(
        self, request: ModelRequest, options: SearchOptions, show_share: Callable[[float], None]
    ) -> list[Any]:
        match request:
            case ScoreRequest(pairs):
                return [log_probs.sum() for log_probs in self.score_pairs(pairs)]
            case AlignRequest(pairs, summarize):
                by_index = {n: summarize(each) for n, each in self.cross_attentions(pairs)}
                return [by_index[index] for index in range(len(pairs))]
            case SearchRequest(sources, prefixes, phrases) if phrases is not None:
                return self.search(sources, options.constrained(), prefixes, phrases=phrases)
            case SearchRequest(sources, prefixes, wants_whole_beam=True):
                results = self.search(sources, replace(options, best=options.decode.beam), prefixes)
            case SearchRequest(sources, prefixes):
                results = self.search(
                    sources, options, prefixes, lambda done: show_share(done / len(sources))
                )
        if not all(results):
            raise UserError(NOT_FINITE)
        return results

    def search(
        self,
        sources: Sequence[Source],
        options: SearchOptions,
        prefixes: Sequence[list[int]] | None = None,
        show: Callable[[int], None] = lambda done: None,
        phrases: Sequence[Sequence[Phrase]] | None = None,
    ) -> list[list[Hypothesis]]:
        """Decode the sources, and return up to `options.best` hypotheses for each, in order.

        A hypothesis whose score is not finite is left out. `show` gets how many sources are done.
        """
        devices.check_not_forked()
        if not sources:
            return []
        if self.model_specs[0].output_layer.labels:  # One decoder step scores every label.
            return [_likeliest_labels(row, options.best) for row in self.classify(sources)]
        each = zip(sources, prefixes or repeat([]), phrases or repeat(()), strict=False)
        sentences = [
            self.request(source, prefix, options, required) for source, prefix, required in each
        ]
        results = decode_together(self._offline_schedulers(sentences, options), show)
        if self.framing.no_speech_id is not None:
            for index in self._find_without_speech(sources, results):
                results[index] = [results[index][0]._replace(tokens=[])]
        return results

    def _find_without_speech(
        self, sources: Sequence[Source], results: list[list[Hypothesis]]
    ) -> list[int]:
        """Return the indices of the recordings in which Whisper detects no speech.

        Whisper writes words for any sound. Its no-speech token is not proof enough, as that is also
        likely for a recording of one word. So the transcript must also be improbable or repetitive.
        """
        doubtful = [n for n, found in enumerate(results) if found and _is_doubtful(found[0])]
        first = replace(self, framing=Framing()).classify([sources[n] for n in doubtful])
        probabilities = np.exp(first[:, self.framing.no_speech_id])
        return list(compress(doubtful, probabilities > _NO_SPEECH_PROBABILITY))

    def online_schedulers(self, options: SearchOptions, widest: int) -> list[OnlineScheduler]:
        """Create a server's schedulers, which together accept sources of up to `widest` tokens.

        Give each sentence to the first scheduler whose `longest` covers the sentence's length.
        """
        devices.check_not_forked()
        static_args = self.static_args(options)
        longest = self.request([0] * widest, [], options).limit
        widest += len(self.framing.closing)
        self._check_memory(options, longest)
        buckets = ServingBuckets.of(
            static_args, self.weights[0], widest, longest, self._spare_memory
        )
        return [
            OnlineScheduler(static_args, self._dynamic_args_for(options), each) for each in buckets
        ]

    def attention(self, source: Source, target: list[int]) -> dict[str, np.ndarray]:
        """Return the first model's attention weights by kind, as [layers, heads, queries, keys]."""
        ((_, weights),) = self._forward(teacher_forcing.attention, [(source, target)])
        read, written = slice(len(source)), self._target_span(target)
        spans = {"encoder": (read, read), "decoder": (written, written), "cross": (written, read)}
        return {kind: weights[kind][..., q, k] for kind, (q, k) in spans.items()}

    def cross_attentions(self, pairs: Sequence[TokenPair]) -> Iterator[tuple[int, np.ndarray]]:
        """Yield each pair's index and the first model's cross-attention, in no particular order."""
        for index, weights in self._forward(teacher_forcing.cross_attention, pairs):
            source, target = pairs[index]
            yield index, weights[..., self._target_span(target), : len(source)].copy()

    def score_pairs(self, pairs: Sequence[TokenPair]) -> list[np.ndarray]:
        """Return the log-probability of each target token, as one array for each pair."""
        rows = dict(self._forward(teacher_forcing.score_pairs, pairs))
        return [rows[index][self._target_span(target)] for index, (_, target) in enumerate(pairs)]

    def classify(self, sources: Sequence[Source]) -> np.ndarray:
        """Return each source's log-probabilities for the first output token: [sources, logits]."""
        result = np.zeros((len(sources), self.model_specs[0].logits), np.float32)
        pairs = [(source, [0]) for source in sources]
        for index, row in self._forward(teacher_forcing.classify, pairs, target_width=1):
            result[index] = row
        return result

    def static_args(self, options: SearchOptions, streams: int = 1) -> StaticArgs:
        """Return the compile-time settings of a search with `options`."""
        # The seed and the temperature are arrays, so every value of theirs shares one program.
        sampling = options.sampling
        sampling = sampling and Sampling(top_k=sampling.top_k, top_p=sampling.top_p)
        decode, framing = options.decode, self.framing
        return StaticArgs(
            self.model_specs,
            self.mesh,
            self.end_id,
            decode.beam,
            options.best,
            options.no_repeat or decode.no_repeat,
            sampling,
            options.has_phrases,
            special_tokens=len(framing.opening),
            language_ids=framing.language_ids,
            not_first=framing.not_first,
            min_length=decode.min_length,
            length_penalty=decode.length_penalty,
            early_stopping=decode.early_stopping,
            is_int8=all(any(name.endswith(SCALES) for name in each) for each in self.weights),
            streams=streams,
        )

    def request(
        self,
        source: Source,
        prefix: list[int],
        options: SearchOptions,
        phrases: Sequence[Phrase] = (),
    ) -> SearchInput:
        """Build a scheduler's input for one sentence, adding special tokens and a length limit."""
        source, prefix = self.framed(source, prefix)
        usual = self.model_specs[0].output_layer.longest_output(len(source))
        limit = options.decode.max_length or max(
            max(usual, len(prefix) + 1) + options.decode.extra_length,
            self.framing.min_limit_per_source_token * len(source),
        )
        fewest = len(self.framing.opening) + 3, len(prefix) + 1, options.decode.min_length + 1
        limit = max(limit, *fewest)
        # The seed is a hash of the source, so its samples do not depend on its place in the input.
        sampling = options.sampling
        seed = zlib.crc32(np.array([sampling.seed, *source], "<i4").tobytes()) if sampling else 0
        return SearchInput(
            source, prefix, min(limit, self.most_tokens), seed, options.best, phrases
        )

    def framed(self, source: Source, target: list[int]) -> tuple[Source, list[int]]:
        """Add the model's special tokens after `source` and before `target`, and return both."""
        closing, opening = self.framing.closing, self.framing.opening
        return [*source, *closing] if closing else source, [*opening, *target]

    def _target_span(self, target: list[int]) -> slice:
        """Return the slice that `target` occupies after `framed` prepends the special tokens."""
        return slice(len(self.framing.opening), len(self.framing.opening) + len(target))

    @cached_property
    def most_tokens(self) -> int:
        """The longest possible output, including its end token. Only learned positions limit it."""
        configs = (model_spec.config for model_spec in self.model_specs)
        return min((c.max_positions for c in configs if c.positions == "learned"), default=2**30)

    @cached_property
    def _spare_memory(self) -> int:
        """The bytes of an accelerator's memory that remain after loading the weights.

        It is the least over all hosts, because they must all choose the same batch sizes.
        """
        if not Backend.of(self.mesh).has_own_memory:
            return 0  # A CPU's batch sizes depend on its caches, and not on its memory.
        memory = devices.memory(self.mesh)
        memory = min(multihost.all_gather(memory)) if self.mesh.is_multi_process else memory
        return memory - sum(array.nbytes for array in jax.tree.leaves(self.weights))

    @cached_property
    def _dynamic_args(self) -> DynamicArgs:
        tokens = np.arange(self.model_specs[0].vocab_size)
        masks: PyTree = [np.isin(tokens, ids) for ids in (self.unusable_ids, self.blank_ids)]
        unusable, blank = sharding.to_devices(masks, self.mesh)
        return DynamicArgs(self.weights, unusable, blank, alpha=0.0)

    @cached_property
    def _on_first_device(self) -> "Engine":
        """A copy of this engine on one device, which shares this one's weights."""
        mesh = devices.mesh_of([self.mesh.devices.flat[0]])
        whole = NamedSharding(mesh, sharding.REPLICATED)

        def first_copy(array: jax.Array) -> jax.Array:
            copies = [array.addressable_data(0)]
            return jax.make_array_from_single_device_arrays(array.shape, whole, copies)

        return replace(self, mesh=mesh, weights=jax.tree.map(first_copy, self.weights))

    def _offline_schedulers(
        self, sentences: list[SearchInput], options: SearchOptions
    ) -> list[OfflineScheduler]:
        """Deal the sentences to one scheduler for each stream, in order of length."""
        longest = max(sentence.limit for sentence in sentences)
        is_alone = len(sentences) == 1 and not options.has_phrases  # It then gets all the cores.
        streams = 1 if is_alone else self._streams
        needs_one_device = self._streams > 1 or is_alone and not self.mesh.is_multi_process
        engine = self._on_first_device if needs_one_device else self
        (engine if is_alone else self)._check_memory(options, longest)
        for model_spec in self.model_specs:  # Test a plug-in now, or every stream would do so.
            fast_paths.can_use_cache(model_spec)
        static_args = engine.static_args(options, streams)
        if options.decode.max_length:
            # Size the KV cache by the output's limit, as a summary is far shorter than its source.
            static_args = replace(static_args, max_output_length=power_of_two(longest))
        buckets = Buckets.of(static_args, self.weights[0], len(sentences), self._spare_memory)
        ranked = sorted(enumerate(sentences), key=lambda each: -each[1].width)
        shares = (dict(ranked[first::streams]) for first in range(min(streams, len(ranked))))
        arguments = static_args, engine._dynamic_args_for(options), buckets
        per_device = -(-len(sentences) // (streams * engine.mesh.size))
        return [OfflineScheduler(*arguments, share, per_device) for share in shares]

    @property
    def _streams(self) -> int:
        """How many searches run side by side, each in a thread of its own.

        A CPU's simulated devices would wait for each other, and for the host, at every call. So
        each becomes a stream on the first device, where all share the weights and the programs.
        """
        shares_host = not Backend.of(self.mesh).has_own_memory and not self.mesh.is_multi_process
        return self.mesh.size if shares_host else 1

    def _check_memory(self, options: SearchOptions, length: int) -> None:
        """Refuse a beam that would not fit. Attention's scores grow with the square of the beam."""
        beam = options.decode.beam
        needed = sum(search_bytes(model_spec, beam, length) for model_spec in self.model_specs)
        if needed > _SURELY_FITS and needed > (memory := devices.memory(self.mesh)) / 2:
            raise UserError(
                f"A beam of {beam:,} on outputs of up to {length:,} tokens needs about "
                f"{needed / 1e9:,.1f} GB on each device, which is over half of its "
                f"{memory / 1e9:,.1f} GB.\nLower the beam, or decode.extra_length."
            )

    def _dynamic_args_for(self, options: SearchOptions) -> DynamicArgs:
        temperature = options.sampling.temperature if options.sampling else 1
        return self._dynamic_args._replace(
            alpha=np.float32(options.decode.alpha), temperature=np.float32(temperature)
        )

    def _forward(
        self, program: Callable[[Mesh], Any], pairs: Sequence[TokenPair], target_width: int = 0
    ) -> Iterator[tuple[int, PyTree]]:
        """Run `program` on batches of similar length, and yield each pair's index and result."""
        devices.check_not_forked()
        static_args = StaticArgs(self.model_specs, self.mesh, self.end_id, beam=1)
        pairs = [self.framed(*pair) for pair in pairs]
        are_few = len(pairs) <= self.mesh.size
        widths = [forced_width(max(map(len, pair)), are_few) for pair in pairs]
        by_width = sorted(range(len(pairs)), key=widths.__getitem__)
        for width, group in groupby(by_width, widths.__getitem__):
            indices, rows = list(group), self.mesh.size
            if not are_few:
                rows *= forced_rows(self.mesh, width, self.model_specs[0].logits)
            for first in range(0, len(indices), rows):
                in_batch = indices[first : first + rows]
                padded = [pairs[index] for index in in_batch] + [([], [])] * (rows - len(in_batch))
                sources, targets = zip(*padded, strict=True)
                batch = Batch(Side.of(sources, width), Side.of(targets, target_width or width))
                with devices.matmul_precision(self.model_specs[0].dtype):
                    placed = sharding.to_devices(batch, self.mesh, sharding.BATCH_SHARDED)
                    on_devices = compiled.run(program, static_args, self.weights, placed)
                    result = sharding.to_host(on_devices)
                for row, index in enumerate(in_batch):
                    yield index, jax.tree.map(itemgetter(row), result)


def _likeliest_labels(log_probs: np.ndarray, count: int) -> list[Hypothesis]:
    """Return the `count` likeliest labels as hypotheses, or [] if `log_probs` is not all finite."""
    if not np.isfinite(log_probs).all():
        return []
    labels = np.argsort(-log_probs, kind="stable")[:count].tolist()
    return [Hypothesis([label], float(log_probs[label])) for label in labels]


def _is_doubtful(transcript: Hypothesis) -> bool:
    """Whether a transcript is improbable, or is repetitive, which inflates its probability."""
    written = np.array(transcript.tokens).astype("<u2").tobytes()
    repeats = len(written) > _MAX_COMPRESSION * len(zlib.compress(written))
    return (
        repeats
        or transcript.log_probability / (len(transcript.tokens) + 1) < _MIN_MEAN_LOG_PROBABILITY
    )

"""A search's compiled programs: `allocate` rows, `start` sentences, `move` and `advance` them.

The schedulers call these. Each device works on its own rows, and waits for no other within a call.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial, wraps
from itertools import count
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jax.typing import DTypeLike
from jaxtyping import Array, ArrayLike, Bool, Int, PyTree, UInt32

from t2t.backends import jit_for_decoding, sharding, traced_cache
from t2t.backends.decoding_kernels import Kernels
from t2t.backends.sharding import BATCH_SHARDED, REPLICATED
from t2t.config import Sampling
from t2t.config.spec import ModelSpec
from t2t.data.sides import Side
from t2t.decoding import constraints, decoder_step, fast_paths
from t2t.decoding.constraints import ConstrainedSearch, Phrases, with_phrases
from t2t.decoding.kv_cache import KVCache
from t2t.decoding.search import (
    PENALTIES,
    BeamSearch,
    Hypotheses,
    Sampler,
    TransformersSearch,
    ensemble,
)
from t2t.model import Transformer
from t2t.model.attention import KeyValues
from t2t.model.weights import build_decoding_model
from t2t.parameters import Parameters


@dataclass(frozen=True)
class StaticArgs:
    """The settings that a program is compiled for, besides the shapes of its arrays."""

    model_specs: tuple[ModelSpec, ...]
    mesh: Mesh
    end_id: int
    beam: int
    best: int = 1
    """How many hypotheses beam search returns for each sentence."""
    no_repeat: int | None = None
    """If given, no n-gram of this length may occur twice in an output."""
    sampling: Sampling | None = None
    has_phrases: bool = False
    special_tokens: int = 0
    """How many of the model's own special tokens begin every output's forced prefix."""
    language_ids: tuple[int, ...] = ()
    """The language tokens among which the model chooses, if it detects the language itself."""
    not_first: tuple[int, ...] = ()
    """The tokens that may not come directly after the special tokens."""
    min_length: int = 0
    max_output_length: int | None = None
    """An upper bound on output length. If None, the KV cache is as long as the padded source."""
    length_penalty: str = "paper"
    early_stopping: bool = False
    is_int8: bool = False
    """Whether every model's weights are in int8."""
    streams: int = 1
    """How many searches share the devices at a time."""
    checks_nans: bool = field(default_factory=lambda: jax.config.values["jax_debug_nans"])
    """Whether JAX raises an error for any NaN, which unwritten memory might hold."""
    kernels: Kernels = field(init=False)
    """The mesh's kernels that match the models' code. This field is part of jit's cache key."""

    def __post_init__(self) -> None:
        kernels = fast_paths.checked_kernels(self.mesh, self.model_specs).shared_by(self.streams)
        object.__setattr__(self, "kernels", kernels)  # The dataclass is frozen.

    @property
    def skips_masked_keys(self) -> bool:
        """Whether no model reads masked keys and values, so that even a NaN there does no harm."""
        return all(
            not spec.plugin and self.kernels.skips_masked_keys(spec.dtype, *spec.config.head_widths)
            for spec in self.model_specs
        )

    @property
    def cache_dtype(self) -> DTypeLike | None:
        """The dtype of cached keys and values, or None for the model's own.

        With the CPU's kernels, int8 models use fp16, whose error is far below int8's. All hosts
        must use the same dtype, and some may lack the kernels. Other attention would gain little.
        """
        is_full = all(spec.config.attention == "full" for spec in self.model_specs)
        can_read_fp16 = self.skips_masked_keys and not self.mesh.is_multi_process
        return jnp.float16 if self.is_int8 and is_full and can_read_fp16 else None


class DynamicArgs(NamedTuple):
    """The arguments that can change without compiling again."""

    weights: list[Parameters]
    """Each ensemble member's weights, from `lay_out_for_decoding`."""
    unusable: Bool[Array, " vocabulary"]
    """The tokens that no output may contain."""
    blank: Bool[Array, " vocabulary"]
    """The tokens that show as nothing or as white space."""
    alpha: ArrayLike
    """The exponent of the length penalty."""
    temperature: ArrayLike = np.float32(1)
    """What sampling divides the log-probabilities by."""


class RequestBatch(NamedTuple):
    """The sentences that `start` encodes together, one in each row."""

    source: Side
    prefix: Side  # The tokens that each output is forced to begin with.
    limits: Int[ArrayLike, " sentences"]  # The longest output allowed. 0 marks a row of padding.
    seeds: UInt32[ArrayLike, " sentences"]  # For sampling.
    wanted: Int[ArrayLike, " sentences"]  # How many best hypotheses beam search must find.
    phrases: Phrases | None


class RowLayout(NamedTuple):
    """The shape and type of each array in one row of a search's state, and the tree they form."""

    arrays: tuple[tuple[tuple[int, ...], np.dtype], ...]
    tree: Any


class Progress(NamedTuple):
    """Each sentence's status and best hypotheses, which the host reads after `advance`."""

    is_done: Bool[Array, " sentences"]
    length: Int[Array, " sentences"]
    hypotheses: Hypotheses


def on_each_device(**jit_arguments: Any) -> Callable[[Callable[..., Any]], Callable[[Mesh], Any]]:
    """Return a decorator that jits `f(static_args, weights, rows, *others)`, sharding `rows`.

    Each device gets its own part of `rows` and a full copy of the other arrays. Call the decorated
    function with `run`, or get its jitted form as `f(mesh)`.
    """

    def decorate(function: Callable[..., Any]) -> Callable[[Mesh], Any]:
        @wraps(function)
        def program(static_args: StaticArgs, *arrays: PyTree) -> PyTree:
            specs = REPLICATED, BATCH_SHARDED, *(REPLICATED for _ in arrays[2:])
            bound = partial(function, static_args)
            return sharding.shard_map(bound, static_args.mesh, specs, BATCH_SHARDED)(*arrays)

        return jit_for_decoding(static_argnames="static_args", **jit_arguments)(program)

    return decorate


def run(
    program: Callable[[Mesh], Any],
    static_args: StaticArgs,
    *arrays: PyTree,
    constants: tuple[Any, ...] = (),
) -> PyTree:
    """Call a program by way of the cache of traced programs.

    `constants` are its static arguments that follow `static_args`.
    """
    mesh = static_args.mesh
    return traced_cache.call(program(mesh), mesh, (static_args, *constants), *arrays)


@on_each_device()
def start(static_args: StaticArgs, dynamic_args: DynamicArgs, sentences: RequestBatch) -> PyTree:
    """Encode the sources, and return a search's first state.

    Its KV cache is as long as the rows of `sentences.prefix`.
    """
    source, prefix, limits, seeds, wanted, phrases = sentences
    beam, length = static_args.beam, prefix.values.shape[1]
    models, states = build_models(static_args, dynamic_args.weights), list[PyTree]()
    kernels = static_args.kernels
    for spec, model in zip(static_args.model_specs, models, strict=True):
        if fast_paths.can_use_cache(spec):
            dtype = static_args.cache_dtype
            states.append(decoder_step.start(model, source, beam, length, kernels, dtype))
        else:
            states.append(decoder_step.start_uncached(model, source, beam, length))
    rule = static_args.model_specs[0].output_layer.constraint
    facts = rule.start(source.values, source.segments > 0, limits) if rule else ()
    state: PyTree = constraints.start(states, beam, prefix.values, prefix.segments.sum(1), facts)
    if phrases is not None:
        state = with_phrases(state, phrases, beam)
    search = _search(static_args, dynamic_args, models)
    state = search.start(state, limits, length, seeds if static_args.sampling else wanted)
    return _leave_unwritten(static_args, state, KVCache)


@on_each_device(donate_argnames="state")
def advance(
    static_args: StaticArgs, dynamic_args: DynamicArgs, state: PyTree, steps: ArrayLike
) -> tuple[PyTree, Progress]:
    """Decode `steps` more tokens of every sentence, or fewer if all are done. Consumes `state`."""
    search = _search(static_args, dynamic_args, build_models(static_args, dynamic_args.weights))
    state = search.advance(state, steps)
    return state, Progress(search.is_done(state), state.length, search.finish(state))


@jit_for_decoding(static_argnames=("static_args", "layout", "rows"))
def allocate(static_args: StaticArgs, layout: RowLayout, rows: int) -> PyTree:
    """Return the state of a search with `rows` free rows on each device.

    It holds zeros, except that keys and values may be unwritten memory, which the masks hide.
    """

    def on_one_device() -> PyTree:
        zeros = [jnp.zeros((rows, *shape), dtype) for shape, dtype in layout.arrays]
        return _leave_unwritten(static_args, layout.tree.unflatten(zeros), KeyValues)

    return sharding.shard_map(on_one_device, static_args.mesh, (), BATCH_SHARDED)()


@jit_for_decoding(static_argnames=("static_args", "is_new"), donate_argnames="state")
def move(
    static_args: StaticArgs, is_new: bool, state: PyTree, other: PyTree, places: ArrayLike
) -> PyTree:
    """Copy row i of `other` into row `places[i]` of `state`, skipping rows whose place is -1.

    Both are states of a search, and `is_new` says that `other` has not been advanced. A row stays
    on its device, and is padded or cropped to fit. Keys and values are most of a state. If the
    kernels skip masked keys, those of the row's previous sentence stay where the masks hide them.
    """
    skips = static_args.skips_masked_keys

    def on_one_device(state: PyTree, other: PyTree, places: Array) -> PyTree:
        origins = jnp.argsort(places < 0)

        def move_row(count: Array, state: PyTree) -> PyTree:
            copy = partial(_copy_row, origins[count], places[origins[count]])

            def copy_part(old: PyTree, new: PyTree) -> PyTree:
                if isinstance(old, KVCache):
                    layers = old.layers if is_new and skips else copy_parts(old.layers, new.layers)
                    return KVCache(layers, *copy_parts(old[1:], new[1:]))
                pads = not (skips and isinstance(old, KeyValues))
                return jax.tree.map(partial(copy, pads=pads), old, new)

            copy_parts = partial(jax.tree.map, copy_part, is_leaf=_is_a(KVCache, KeyValues))
            return copy_parts(state, other)

        return jax.lax.fori_loop(0, (places >= 0).sum(), move_row, state)

    on_all = sharding.shard_map(on_one_device, static_args.mesh, BATCH_SHARDED, BATCH_SHARDED)
    return on_all(state, other, places)


def _leave_unwritten(static_args: StaticArgs, state: PyTree, within: type) -> PyTree:
    """Replace the empty keys and values in the parts of type `within` with unwritten memory.

    Memory that is never written costs nothing, and most sentences are far shorter than their rows.
    """
    if not static_args.skips_masked_keys or static_args.checks_nans:
        return state
    numbers, unwritten = count(), static_args.kernels.unwritten

    def replace(old: KeyValues) -> KeyValues:
        return KeyValues(*(unwritten(x.shape, x.dtype, next(numbers)) for x in old))

    return _map_parts(partial(_map_parts, replace, KeyValues), within, state)


def _map_parts(function: Callable[[Any], PyTree], kind: type, tree: PyTree) -> PyTree:
    """Apply `function` to each part of `tree` that is a `kind`, and keep the other parts."""
    return jax.tree.map(
        lambda part: function(part) if isinstance(part, kind) else part, tree, is_leaf=_is_a(kind)
    )


def _is_a(*kinds: type) -> Callable[[PyTree], bool]:
    return lambda part: isinstance(part, kinds)


def build_models(static_args: StaticArgs, all_weights: list[Parameters]) -> list[Transformer]:
    """Build a `Transformer` for each member of the ensemble. A single model gives a list of one."""
    members = zip(static_args.model_specs, all_weights, strict=True)
    return [build_decoding_model(spec, weights, static_args.kernels) for spec, weights in members]


def _search(static_args: StaticArgs, dynamic_args: DynamicArgs, models: list[Transformer]) -> Any:
    """Build the beam search or sampler that `static_args` selects, with its rules to ban tokens."""
    kernels = static_args.kernels
    members = [partial(decoder_step.step, model, kernels=kernels) for model in models]
    step = ensemble(members, kernels)
    rules = _rules(static_args, dynamic_args)
    step = constraints.constrain(step, rules, static_args.special_tokens, static_args.language_ids)
    usual = step, static_args.end_id, static_args.beam, dynamic_args.alpha
    shared: dict[str, Any] = {"kernels": kernels, "penalty": PENALTIES[static_args.length_penalty]}
    if sampling := static_args.sampling:
        return Sampler(*usual, dynamic_args.temperature, sampling.top_k, sampling.top_p, **shared)
    shared["best"] = static_args.best
    if static_args.has_phrases:
        return ConstrainedSearch(*usual, **shared)
    if static_args.early_stopping or static_args.length_penalty == "power":
        return TransformersSearch(*usual, early_stopping=static_args.early_stopping, **shared)
    return BeamSearch(*usual, **shared)


def _rules(static_args: StaticArgs, dynamic_args: DynamicArgs) -> list[constraints.TokenMask]:
    """Return the rules that ban tokens, as required by the settings, the tokenizer and the task."""
    end_id, vocab_size = static_args.end_id, len(dynamic_args.blank)
    first = static_args.special_tokens  # The position of the output's first token of text.
    # With a minimum length of over two tokens of text, blank tokens are allowed at the output's
    # start. The outputs of bart-large-cnn often begin with them.
    masks = dynamic_args.unusable, dynamic_args.blank & (static_args.min_length <= first + 2)
    rules = [constraints.suppress_empty_output(end_id, *masks, first)]
    if static_args.not_first:
        rules.append(constraints.ban_before(static_args.not_first, first + 1, vocab_size))
    if static_args.min_length:
        rules.append(constraints.ban_before([end_id], static_args.min_length, vocab_size))
    if static_args.no_repeat:
        rules.append(constraints.no_repeat_ngram(static_args.no_repeat, vocab_size))
    if constraint := static_args.model_specs[0].output_layer.constraint:
        rules.append(partial(constraint.banned, vocab_size=vocab_size, end_id=end_id))
    return rules


@partial(jax.jit, static_argnames="pads")
def _copy_row(origin: Array, place: Array, leaf: Array, other: Array, pads: bool) -> Array:
    """Copy row `origin` of `other` over row `place` of `leaf`, cropped, and padded if `pads`."""
    row = jax.lax.dynamic_index_in_dim(other, origin, keepdims=False)
    margins = [new - old for new, old in zip(leaf.shape[1:], row.shape, strict=True)]
    widths = [(0, margin if pads else min(margin, 0), 0) for margin in margins]
    row = jax.lax.pad(row, jnp.zeros((), row.dtype), widths)
    return jax.lax.dynamic_update_slice(leaf, row[None], (place, *[0] * row.ndim))

"""A run's plug-in: loading it, and trying it on synthetic input before any data is read.

A plug-in declares nothing about itself. Whether it is causal, and whether it allows packing, is
found by giving the model the same pairs with other padding and packing, and comparing the logits.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array

from t2t.config import Config
from t2t.config.plugin import LAYERS, MODEL_PARTS, Plugin, PluginLike, PluginRecord, check_named
from t2t.config.spec import ModelSpec
from t2t.data.sides import Batch, Ragged, Side, lay_out
from t2t.errors import UserError
from t2t.inference.loading import describe
from t2t.model.attention import MultiHeadAttention, plain_attention
from t2t.model.variants.plugged import PluggedAttention, check_shape
from t2t.model.weights import (
    abstract_model,
    build_model,
    parameter_shapes,
    tensor_name,
    trial_parameters,
    trial_spec,
)
from t2t.parameters import Parameters, check_shapes, is_trained
from t2t.runs.run_folder import ELSEWHERE, Run, changes_text
from t2t.runtime.console import notice, warn
from t2t.training.objectives import with_likelihood
from t2t.training.optimizer import schedule
from t2t.training.variants.optimizers import follows_schedule

# The size of the input on which a layer is tried. No model has these sizes, so that an output of
# the wrong shape cannot fit by chance.
_ROWS, _LENGTH = 7, 17
# The lengths of the test pairs' sources and targets, and (`_BEFORE`) of the sentences that the
# packing test puts in front of them. Each tuple has one length per row of the batch.
_SOURCES, _TARGETS = (5, 9, 3, 8, 6, 9, 7), (4, 8, 6, 7, 9, 8, 9)
_BEFORE = (3, 1, 4, 2, 6, 5, 3)
_SOURCE_WIDTH, _TARGET_WIDTH, _WIDER = 19, 17, 23
_TOLERANCE = 2e-4  # Relative to the largest logit. Rounding costs about 1e-6.
# The findings that rule a plug-in out, each with the end of its error message.
_PROBLEMS = {
    "is_not_finite": "makes the logits or their gradients NaN or infinite.",
    "sees_ahead": "lets a target token see later ones. The model would learn to copy them, and "
    "could not translate.",
    "sees_padding": "makes a sentence's logits depend on its padding, or on other rows.",
}
_Sentences = list[list[int]]


class Findings(NamedTuple):
    """The results of testing a model with a plug-in's layers on synthetic sentence pairs."""

    is_not_finite: bool = False
    sees_ahead: bool = False
    sees_padding: bool = False
    depends_on_packing: bool = False


def load_plugin(
    named: PluginLike | None, config: Config, earlier: Run | None, is_fork: bool
) -> Plugin | None:
    """Load the plug-in file `named`, refusing one that conflicts with the run or model to continue.

    `earlier` is the run that is resumed, or with `is_fork` the parent. A resumed run must keep its
    plug-in's code and settings. A fork may change the loss, the schedule and the metric. A run that
    fine-tunes a model takes that model's plug-in settings, except those that the config gives.
    """
    if earlier:
        record, origin = earlier.record().plugin, str(earlier.folder)
    else:
        origin = config.train.init or ""
        record = describe(origin).plugin_record if origin else None
    if record and (not is_fork or _is_in_checkpoints(record)):
        check_named(record, named, origin)
    elif record and not named:
        parts = " and ".join(record.defines)
        warn(f"{origin} had the {parts} of {record.file}. Without --plugin, the fork has t2t's.")
    elif named and earlier and not is_fork:
        raise UserError(f"{origin} holds a run that began without a plug-in.\n{ELSEWHERE}")
    if named is None:
        if config.plugin:
            raise UserError(
                f"The config sets plugin.{min(config.plugin)}, but no plug-in is named.\n"
                "Give --plugin FILE, or in Python plugin=."
            )
        return None

    before = record.settings if record else {}
    inherited = before if config.train.init and not is_fork else {}
    plugin = Plugin.load(named, inherited | config.plugin)
    if earlier and not plugin.record.is_same_as(record):
        if not is_fork:
            now = plugin.record.settings.items()
            changes = {f"plugin.{k}": (before.get(k), x) for k, x in now if before.get(k) != x}
            lines = f"{origin} holds another run:", *changes_text(changes), ELSEWHERE
            raise UserError("\n".join(lines))
        if _is_in_checkpoints(plugin.record):
            raise UserError(
                f"A fork keeps its parent's model and optimizer, and {plugin.path} with these "
                "settings would change them.\nTo start from the weights alone, give --init."
            )
    notice(f"{plugin.path} replaces: {', '.join(plugin.parts)}.")
    return plugin


def _is_in_checkpoints(record: PluginRecord) -> bool:
    """Whether the plug-in decides which tensors a checkpoint holds, or what they mean."""
    return record.changes_model or "optimizer" in record.defines


def check_starting_weights(pretrained: Parameters, config: Config, model_spec: ModelSpec) -> None:
    """Refuse weights of `train.init` that do not fit a plug-in's layers, and report unused ones."""
    if not model_spec.plugin or not model_spec.plugged(*LAYERS):
        return
    shapes, path = parameter_shapes(model_spec), model_spec.plugin.path
    shared = shapes.keys() & pretrained.keys()
    where = f"With {path}, {config.train.init}"
    given, needed = ({name: tensors[name] for name in shared} for tensors in (pretrained, shapes))
    check_shapes(given, needed, where)
    if unused := sorted(pretrained.keys() - shared):
        notice(f"{path} has no place for {len(unused)} tensors of the model, such as {unused[0]}.")
    if frozen := [name for name in shapes if name not in shared and not is_trained(name, config)]:
        raise UserError(
            f"{path} adds the tensor {frozen[0]}, which adapt.method={config.adapt.method} would "
            "leave random.\nSet adapt.method=full."
        )


def check_plugin(config: Config, plugin: Plugin) -> Findings:
    """Test each part of `plugin` on synthetic input. The error for a faulty part gives its line."""
    model_spec = trial_spec(ModelSpec(config.model, 0, plugin=plugin))
    for part, needed in ("attention", "full"), ("positions", "sinusoidal"):
        if part in plugin.parts and getattr(config.model, part) != needed:
            raise plugin.fault(part, f"takes the place of model.{part}={needed}. Set that.")
    for part in plugin.parts:
        with plugin.blamed(part):
            if part in LAYERS:
                _check_layer(replace(model_spec, plugin=plugin.only(part)), plugin, part)
            elif part in _FUNCTION_CHECKS:
                _FUNCTION_CHECKS[part](plugin, config, model_spec)
    if not model_spec.plugged(*MODEL_PARTS):
        return Findings()
    findings = _run_trials(model_spec)
    for finding, problem in _PROBLEMS.items():
        if getattr(findings, finding):
            raise plugin.fault(_part_to_blame(model_spec, plugin, finding), problem)
    return findings


def needs_added_positions(config: Config, plugin: Plugin) -> bool:
    """Whether `plugin` has positions of its own, or a layer that never calls self-attention.

    Rotary positions act inside self-attention, so such a layer would know no order.
    """
    spec = trial_spec(ModelSpec(config.model, 0, plugin=plugin))
    for part in {"encoder_layer", "decoder_layer"} & plugin.parts.keys():
        with plugin.blamed(part):
            if not _check_layer(replace(spec, plugin=plugin.only(part)), plugin, part):
                return True
    return "positions" in plugin.parts


def _part_to_blame(model_spec: ModelSpec, plugin: Plugin, finding: str) -> str:
    """Return the first plug-in layer that, used alone, shows the fault named by `finding`.

    `finding` is a field of `Findings`. The last layer is blamed untested if no other shows it.
    """
    *others, last = (part for part in MODEL_PARTS if part in plugin.parts)
    alone = ((part, replace(model_spec, plugin=plugin.only(part))) for part in others)
    return next((part for part, spec in alone if getattr(_run_trials(spec), finding)), last)


def _check_layer(model_spec: ModelSpec, plugin: Plugin, part: str) -> bool:
    """Check that a plug-in's layer holds only fp32 parameters, and keeps the shape of its input.

    Returns whether the layer calls the self-attention that it is given.
    """
    names, has_attended = set(), False
    for path, variable in nnx.to_flat_state(nnx.state(abstract_model(model_spec))):
        attribute = ".".join(map(str, path))
        if not isinstance(variable, nnx.Param):
            raise plugin.fault(
                part,
                f"holds {attribute}, and may hold no arrays but nnx.Param. Compute a constant in "
                "its call, and take random keys from the call's rngs.",
            )
        if variable.get_value().dtype != jnp.float32:
            raise plugin.fault(part, f"must keep {attribute} in float32, as all parameters are.")
        if (name := tensor_name(path, variable)) in names:
            raise plugin.fault(
                part, f"has two tensors that would be stored as {name}. Rename {attribute}."
            )
        names.add(name)

    def call(parameters: Parameters, x: Array) -> None:
        model, side = build_model(model_spec, parameters), Side.of([[0] * x.shape[1]] * len(x))
        encoder, decoder = model.encoder.layers[0], model.decoder.layers[0]
        if not isinstance(getattr(decoder, "cross_attention", None), MultiHeadAttention):
            raise plugin.fault(part, "must have a MultiHeadAttention as its cross_attention.")
        attend = plain_attention(side, side, True)

        def attend_self(*arguments: Any, **options: Any) -> Array:
            nonlocal has_attended
            has_attended = True
            return attend(*arguments, **options)

        calls: dict[str, Callable[[], object]] = {
            "norm": lambda: encoder.feed_forward_residual.norm(x),
            "feed_forward": lambda: encoder.feed_forward(x, None),
            "encoder_layer": lambda: encoder(x, attend_self, rngs=None),
            "decoder_layer": lambda: decoder(
                x,
                decoder.cross_attention.project_kv(x),
                attend_self,
                attend,
                rngs=None,
                update_cache=lambda context: context,
            ),
        }
        check_shape(plugin, part, calls[part](), x.shape)

    x = jax.ShapeDtypeStruct((_ROWS, _LENGTH, model_spec.config.d_model), jnp.float32)
    jax.eval_shape(call, parameter_shapes(model_spec), x)
    return has_attended


def _check_attention(plugin: Plugin, config: Config, model_spec: ModelSpec) -> None:
    """Check that a plug-in's attention honors any attention dropout and relative positions."""
    model, positions = config.model, np.arange(_LENGTH)
    if not model.attention_dropout and model.positions != "relative":
        return
    random, mask = np.random.default_rng(0), jnp.ones((1, _LENGTH, _LENGTH), bool)
    width, _ = model.head_widths
    queries, values, bias = (
        jnp.float32(random.normal(size=(_ROWS, model.heads, _LENGTH, size)))
        for size in (width, width, _LENGTH)
    )
    attend = PluggedAttention(plugin, "encoder").between(positions, positions)

    def result(seed: int, scale: float) -> Array:
        options = {"bias": scale * bias} if model.positions == "relative" else {}
        rate, rngs = model.attention_dropout, nnx.Rngs(dropout=seed)
        return attend(queries, queries, values, mask=mask, dropout_rate=rate, rngs=rngs, **options)

    usual = result(0, 1)
    if model.attention_dropout and np.array_equal(usual, result(1, 1)):
        raise plugin.fault(
            "attention",
            "ignores dropout_rate and rngs. Use them, or set model.attention_dropout=0.",
        )
    if model.positions == "relative" and np.array_equal(usual, result(0, 2)):
        raise plugin.fault(
            "attention", "ignores bias, so with model.positions=relative it would know no order."
        )


def _check_loss(plugin: Plugin, config: Config, model_spec: ModelSpec) -> None:
    """Check that a plug-in's loss gives a finite number for each token, and has a gradient."""

    def total(logits: Array, labels: Array) -> Array:
        loss, _ = with_likelihood(plugin.parts["loss"])(logits, labels, smoothing)
        check_shape(plugin, "loss", loss, labels.shape)
        return loss.sum()

    smoothing = config.train.label_smoothing
    logits = np.random.default_rng(0).normal(size=(_ROWS, model_spec.vocab_size)).astype(np.float32)
    results = jax.jit(jax.value_and_grad(total))(logits, np.arange(_ROWS))
    if not all(np.isfinite(x).all() for x in results):
        raise plugin.fault("loss", "or its gradient is NaN or infinite.")
    if not np.any(results[1]):
        raise plugin.fault("loss", "has no gradient with respect to the logits.")


def _check_schedule(plugin: Plugin, config: Config, model_spec: ModelSpec) -> None:
    """Check that a plug-in's learning rate is finite and not negative throughout the run."""
    rate = plugin.parts["schedule"](config.train, config.model.d_model)
    if not callable(rate):
        raise plugin.fault("schedule", "must return a function from the updates done to the rate.")
    updates_done = np.linspace(0, config.train.steps - 1, 1000).astype(np.int32)
    rates = np.asarray(jax.jit(jax.vmap(lambda done: jnp.float32(rate(done))))(updates_done))
    check_shape(plugin, "schedule", rates[0], ())
    if len(wrong := np.flatnonzero(~(np.isfinite(rates) & (rates >= 0)))):
        raise plugin.fault(
            "schedule",
            f"gives the rate {rates[wrong[0]]} after {updates_done[wrong[0]]:,} updates.",
        )


def _check_optimizer(plugin: Plugin, config: Config, model_spec: ModelSpec) -> None:
    """Check that a plug-in's optimizer keeps the shapes of the parameters and of its state."""
    rate = plugin.parts.get("schedule", schedule)(config.train, config.model.d_model)
    optimizer = plugin.parts["optimizer"](config.train, rate)
    if not (hasattr(optimizer, "init") and hasattr(optimizer, "update")):
        raise plugin.fault("optimizer", "must return an optax.GradientTransformation.")
    parameters = parameter_shapes(model_spec)
    state = jax.eval_shape(optimizer.init, parameters)
    results = jax.eval_shape(optimizer.update, parameters, state, parameters)
    if jax.tree.map(np.shape, tuple(results)) != jax.tree.map(np.shape, (parameters, state)):
        raise plugin.fault(
            "optimizer",
            "must give updates shaped like the parameters, and a state shaped like its first.",
        )
    if not follows_schedule(partial(plugin.parts["optimizer"], config.train), rate, parameters):
        notice(
            f"The optimizer of {plugin.path} does not use its learning_rate. So the config's "
            "schedule has no effect, and no rate is logged."
        )


def _check_metric(plugin: Plugin, config: Config, model_spec: ModelSpec) -> None:
    """Check that a plug-in's metric gives a number, even for an untrained model's empty lines."""
    references = ["A dog runs on the grass.", "Two men sit on a bench.", "A child laughs."]
    score = plugin.parts["metric"](["A dog runs.", "", "a a a a"], references)
    if isinstance(score, str) or not hasattr(score, "__float__") or np.shape(score):
        raise plugin.fault("metric", f"must return one number, and returns {type(score).__name__}.")
    if not math.isfinite(score):
        raise plugin.fault("metric", f"returns {score}.")


_FUNCTION_CHECKS = {
    "attention": _check_attention,
    "loss": _check_loss,
    "schedule": _check_schedule,
    "optimizer": _check_optimizer,
    "metric": _check_metric,
}


def _run_trials(model_spec: ModelSpec) -> Findings:
    """Test whether a pair's logits are finite, and depend on later tokens, padding or packing."""
    config, size, random = model_spec.config, model_spec.vocab_size, np.random.default_rng(0)
    longest = config.max_positions if config.positions == "learned" else _WIDER
    sources, targets, sources_before, targets_before = (
        [random.integers(size, size=min(length, longest)).tolist() for length in lengths]
        for lengths in (_SOURCES, _TARGETS, _BEFORE, _BEFORE[::-1])
    )
    usual = Batch(_pack_side(_SOURCE_WIDTH, sources), _pack_side(_TARGET_WIDTH, targets))
    # Change row n's target from position n on. A causal model's logits up to there do not change.
    changed = [
        [*ids[:n], *((token + 1) % size for token in ids[n:])] for n, ids in enumerate(targets)
    ]
    ahead = usual._replace(target=_pack_side(_TARGET_WIDTH, changed))
    # A batch of the test pairs in reverse order, with different padding. Some of its sources have
    # no padding, so their targets' padding has nothing to attend to, which may give NaN.
    reordered = Batch(Side.of(sources[:0:-1]), Side.of(targets[:0:-1], _WIDER))
    packed = Batch(
        _pack_side(_SOURCE_WIDTH, sources_before, sources),
        _pack_side(_TARGET_WIDTH, targets_before, targets),
    )

    @jax.jit
    def logits(parameters: Parameters, batch: Batch) -> Array:
        return build_model(model_spec, parameters)(*batch)

    def loss(parameters: Parameters, batch: Batch) -> Array:
        with_dropout = build_model(model_spec, parameters)(*batch, rngs=nnx.Rngs(dropout=0))
        return jnp.square(with_dropout).mean(where=batch.target.segments[..., None] > 0)

    def by_row(batch: Batch, segment: int = 1) -> list[np.ndarray]:
        rows = np.asarray(logits(parameters, batch))
        return [
            row[cells == segment] for row, cells in zip(rows, batch.target.segments, strict=True)
        ]

    def differ(ones: list[np.ndarray], others: list[np.ndarray]) -> bool:
        one, other = np.concatenate(ones), np.concatenate(others)
        return not abs(one - other).max() <= _TOLERANCE * abs(one).max()

    def earlier(rows: list[np.ndarray]) -> list[np.ndarray]:
        return [row[: n + 1] for n, row in enumerate(rows)]

    assert model_spec.plugin
    with model_spec.plugin.blamed(), jax.default_matmul_precision("highest"):
        parameters = trial_parameters(model_spec)
        gradients = jax.device_get(jax.jit(jax.grad(loss))(parameters, reordered))
        expected = by_row(usual)
        return Findings(
            is_not_finite=not all(np.isfinite(x).all() for x in (*expected, *gradients.values())),
            sees_ahead=differ(earlier(expected), earlier(by_row(ahead))),
            sees_padding=differ(expected[:0:-1], by_row(reordered)),
            depends_on_packing=differ(expected, by_row(packed, segment=2)),
        )


def _pack_side(width: int, *columns: _Sentences) -> Side:
    """Pack sentences into rows of `width` tokens. Row n gets sentence n of each of `columns`."""
    in_order = [sentence for row in zip(*columns, strict=True) for sentence in row]
    rows = len(columns[0])
    return lay_out(Ragged.of(in_order), np.repeat(np.arange(rows), len(columns)), (rows, width))

"""Trying a plug-in on synthetic input before any data is read, so that its faults cost no time."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array

from t2t.config import Config
from t2t.config.plugin import LAYERS, MODEL_PARTS, Plugin
from t2t.config.spec import ModelSpec
from t2t.data.sides import Side
from t2t.model.attention import MultiHeadAttention, plain_attention
from t2t.model.variants.plugged import PluggedAttention, check_shape
from t2t.model.weights import abstract_model, build_model, parameter_shapes, tensor_name, trial_spec
from t2t.parameters import Parameters
from t2t.runtime.console import notice
from t2t.training.optimizer import schedule
from t2t.training.variants.any_loss import with_likelihood
from t2t.training.variants.any_optimizer import follows_schedule
from t2t.training.variants.plugin_trials import findings_of

_ROWS, _LENGTH = 7, 17  # Unlike any usual size of a model, so that no wrong shape fits by chance.
_PROBLEMS = {
    "is_not_finite": "makes the logits or their gradients NaN or infinite.",
    "sees_ahead": "lets a target token see later ones. The model would learn to copy them, and "
    "could not translate.",
    "sees_padding": "makes a sentence's logits depend on its padding, or on other rows.",
}


def checked(config: Config, plugin: Plugin) -> Config:
    """Refuse a faulty plug-in. Returns the config, with batches that the plug-in can take."""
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
        return config

    findings = findings_of(model_spec)._asdict()
    for finding, problem in _PROBLEMS.items():
        if findings[finding]:
            raise plugin.fault(_culprit(model_spec, plugin, finding), problem)
    if findings["depends_on_packing"] and config.train.batching == "packed":
        notice(
            f"With {plugin.path}, a pair's logits depend on its place in a packed row. "
            "So each pair gets a row of its own: train.batching=buckets."
        )
        return config.model_copy(
            update={"train": config.train.model_copy(update={"batching": "buckets"})}
        )
    return config


def _culprit(model_spec: ModelSpec, plugin: Plugin, finding: str) -> str:
    *others, last = (part for part in MODEL_PARTS if part in plugin.parts)
    alone = ((part, replace(model_spec, plugin=plugin.only(part))) for part in others)
    return next((part for part, spec in alone if getattr(findings_of(spec), finding)), last)


def _check_layer(model_spec: ModelSpec, plugin: Plugin, part: str) -> None:
    """Check what a layer holds, and the shape that it returns."""
    names = set()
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
        calls: dict[str, Callable[[], object]] = {
            "norm": lambda: encoder.feed_forward_residual.norm(x),
            "feed_forward": lambda: encoder.feed_forward(x, None),
            "encoder_layer": lambda: encoder(x, attend, rngs=None),
            "decoder_layer": lambda: decoder(
                x,
                decoder.cross_attention.project_kv(x),
                attend,
                attend,
                rngs=None,
                update_cache=lambda context: context,
            ),
        }
        check_shape(plugin, part, calls[part](), x.shape)

    x = jax.ShapeDtypeStruct((_ROWS, _LENGTH, model_spec.config.d_model), jnp.float32)
    jax.eval_shape(call, parameter_shapes(model_spec), x)


def _check_attention(plugin: Plugin, config: Config, model_spec: ModelSpec) -> None:
    """Check that the options which this config sets have an effect."""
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
    """An untrained model writes empty lines and repetitions, so the metric must take those too."""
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

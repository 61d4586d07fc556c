"""Objectives: the loss functions that a run can minimize. The train step works with any of them.

An objective runs the model on a batch, and gives the decoder's output to an *output loss*.

- The objectives are the paper's `cross_entropy_loss`, `r_drop` and `distillation`.
- The output losses are `chunked_loss`, which is the faster, and `loss_of_all_logits`, which serves
  a plug-in's loss or an edit of `loss.py`.
"""

import functools
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from t2t.backends.checking import differing, fast_paths_allowed, split_numbers
from t2t.backends.chunked_cross_entropy import TeacherOutput, chunked_cross_entropy
from t2t.config import Config, ModelConfig
from t2t.config.plugin import Plugin
from t2t.data.sides import Batch
from t2t.model import Transformer
from t2t.model.attention import AttentionFactory, plain_attention
from t2t.model.embeddings import Embeddings
from t2t.training import loss as paper
from t2t.training.loss import LossSums, OutputLoss, decoder_output, labels_of, logits_of
from t2t.training.step import Objective
from t2t.training.variants.sampled_softmax import with_sampled_softmax

TokenLoss = Callable[[Array, Array, float], tuple[Array, Array]]
"""A function like `cross_entropy`."""


class SoftTargets(NamedTuple):
    """A teacher's output layer and decoder output, and its share of the target distribution."""

    output_layer: Any
    hidden: Float[Array, "tokens teacher_d_model"]
    weight: float


def choose_objective(config: Config, plugin: Plugin | None, has_teacher: bool) -> Objective:
    """Return the loss function that `config` trains with. If `has_teacher`, it takes `teacher=`."""
    train = config.train
    objective: Objective = paper.cross_entropy_loss
    if has_teacher:
        objective = partial(distillation, weight=config.distill.weight)
    elif train.r_drop:
        objective = partial(r_drop, weight=train.r_drop)
    output_loss = choose_output_loss(plugin)
    objective = partial(objective, smoothing=train.label_smoothing, output_loss=output_loss)
    if train.sampled_softmax and output_loss is chunked_loss and not has_teacher:
        objective = with_sampled_softmax(objective, output_loss, train.sampled_softmax)
    return rematerialized(objective) if train.rematerialise else objective


def paper_objective(smoothing: float, plugin: Plugin | None = None) -> Objective:
    """Return `cross_entropy_loss` with the fastest output loss, for measuring a model's loss."""
    output_loss = choose_output_loss(plugin)
    return partial(paper.cross_entropy_loss, smoothing=smoothing, output_loss=output_loss)


def r_drop(
    model: Transformer,
    batch: Batch,
    key: PRNGKeyArray,
    *,
    weight: float,
    smoothing: float,
    output_loss: OutputLoss,
    attention: AttentionFactory = plain_attention,
) -> tuple[LossSums, Int[Array, ""]]:
    """Compute the R-Drop loss (Liang et al. 2021), which makes two dropout masks predict alike.

    For the two predictions P and Q, the result is half of loss(P) + loss(Q) + weight (KL(P, Q) +
    KL(Q, P)) / 2.
    """
    twice = jax.tree.map(lambda rows: jnp.concatenate([rows, rows]), batch)
    hidden = decoder_output(model, twice, key, attention)
    # Interleave the halves, so that rows 2i and 2i + 1 are one token under the two dropout masks.
    hidden = jnp.stack(jnp.split(hidden, 2), axis=1).reshape(hidden.shape)
    is_real = batch.target.segments.ravel() > 0
    labels, both_real = jnp.repeat(labels_of(model, batch), 2), jnp.repeat(is_real, 2)
    with jax.named_scope("loss"):
        loss, nll = output_loss(
            model.output, hidden, labels, both_real, smoothing, r_drop_weight=weight / 2
        )
    return {"loss": loss / 2, "nll": nll / 2}, is_real.sum()


def distillation(
    model: Transformer,
    batch: Batch,
    key: PRNGKeyArray | None,
    *,
    teacher: Transformer,
    weight: float,
    smoothing: float,
    output_loss: OutputLoss,
    attention: AttentionFactory = plain_attention,
) -> tuple[LossSums, Int[Array, ""]]:
    """Compute the loss of word-level distillation (Hinton et al. 2015; Kim and Rush 2016).

    The loss is the cross-entropy against a mixture: `weight` times the teacher's distribution, plus
    1 - `weight` times the smoothed label.
    """
    # The teacher uses plain attention, because the fused kernel may not support its shape.
    with jax.named_scope("teacher"):
        teacher_hidden = decoder_output(teacher, batch, None, plain_attention)
    soft_targets = SoftTargets(teacher.output, teacher_hidden, weight)
    with_teacher = partial(output_loss, soft_targets=soft_targets)
    return paper.cross_entropy_loss(
        model, batch, key, smoothing=smoothing, attention=attention, output_loss=with_teacher
    )


def choose_output_loss(plugin: Plugin | None = None) -> OutputLoss:
    """Return the function that computes the loss from the decoder's output.

    It uses a plug-in's loss if there is one, and otherwise the chunked loss if that is allowed.
    """
    if plugin and "loss" in plugin.parts:
        return partial(loss_of_all_logits, token_loss=with_likelihood(plugin.parts["loss"]))
    return chunked_loss if uses_chunked_loss() else loss_of_all_logits


def loss_of_all_logits(
    output_layer: Any,
    hidden: Float[Array, "tokens d_model"],
    labels: Int[Array, " tokens"],
    is_real: Bool[Array, " tokens"],
    smoothing: float,
    r_drop_weight: float = 0.0,
    soft_targets: SoftTargets | None = None,
    token_loss: TokenLoss | None = None,
) -> tuple[Float[Array, ""], Float[Array, ""]]:
    """Return the summed loss and negative log-likelihood, computing all logits at once.

    `token_loss` replaces the cross-entropy. The loss includes any R-Drop or distillation term.
    """
    logits = logits_of(output_layer, hidden)  # XLA leaves this out if nothing below uses it.
    if token_loss:
        loss, nll = (each.sum(where=is_real) for each in token_loss(logits, labels, smoothing))
    else:
        loss, nll = paper.summed_cross_entropy(output_layer, hidden, labels, is_real, smoothing)
    if r_drop_weight:
        log_p, log_q = jax.nn.log_softmax(logits[::2]), jax.nn.log_softmax(logits[1::2])
        divergences = ((jnp.exp(log_p) - jnp.exp(log_q)) * (log_p - log_q)).sum(axis=1)
        loss += r_drop_weight * divergences.sum(where=is_real[::2])
    if soft_targets:
        teacher_layer, teacher_hidden, weight = soft_targets
        teacher_probs = jax.nn.softmax(logits_of(teacher_layer, teacher_hidden))
        soft_loss = -(teacher_probs * jax.nn.log_softmax(logits)).sum(axis=1)
        loss = (1 - weight) * loss + weight * soft_loss.sum(where=is_real)
    return loss, nll


def chunked_loss(
    output_layer: Any,
    hidden: Float[Array, "tokens d_model"],
    labels: Int[Array, " tokens"],
    is_real: Bool[Array, " tokens"],
    smoothing: float,
    r_drop_weight: float = 0.0,
    soft_targets: SoftTargets | None = None,
) -> tuple[Float[Array, ""], Float[Array, ""]]:
    """Compute the same sums as `loss_of_all_logits` a chunk of tokens at a time, to save memory."""
    hidden, table = output_layer.logit_factors(hidden)
    teacher, teacher_weight = None, 0.0
    if soft_targets:
        teacher_layer, teacher_hidden, teacher_weight = soft_targets
        teacher = TeacherOutput(*teacher_layer.logit_factors(teacher_hidden))
    return chunked_cross_entropy(
        hidden, table, labels, is_real, smoothing, r_drop_weight, teacher, teacher_weight
    )


def uses_chunked_loss() -> bool:
    """Return whether fast paths are on and the chunked loss agrees with the code in `loss.py`."""
    plain_code = paper.summed_cross_entropy, paper.cross_entropy, Embeddings.logits
    return fast_paths_allowed() and _chunked_loss_matches(plain_code)


@functools.cache
def _chunked_loss_matches(plain_code: object) -> bool:
    """Return whether the chunked and the plain loss, and their gradients, agree on random inputs.

    `plain_code` is only the cache's key, so that a function replaced at run time is compared anew.
    """
    tokens, d_model, vocab_size, smoothing = 16, 8, 23, 0.1
    config = ModelConfig(d_model=d_model, heads=2)

    def losses(output_loss: OutputLoss, hidden: Array, table: Array) -> tuple[Array, Array]:
        embeddings = Embeddings(config, vocab_size, None, jnp.float32, nnx.Rngs(0))
        embeddings.target = nnx.Param(table)
        labels, is_real = jnp.arange(tokens), jnp.ones(tokens, bool)
        return output_loss(embeddings, hidden, labels, is_real, smoothing)

    def compare(numbers: Array) -> tuple[object, object]:
        inputs = split_numbers(numbers, (tokens, d_model), (vocab_size, d_model))
        with_gradients = jax.value_and_grad(losses, argnums=(1, 2), has_aux=True)
        return with_gradients(chunked_loss, *inputs), with_gradients(loss_of_all_logits, *inputs)

    return not differing({"the loss or the output layer": compare}, "training")


def with_likelihood(plugin_loss: Callable[[Array, Array, float], Any]) -> TokenLoss:
    """Wrap `plugin_loss` so that it also returns the built-in negative log-likelihood.

    That keeps perplexities comparable between runs. `plugin_loss` returns each token's loss, alone
    or as the first item of a tuple.
    """

    def token_loss(logits: Array, labels: Array, smoothing: float) -> tuple[Array, Array]:
        result = plugin_loss(logits, labels, smoothing)
        _, nll = paper.cross_entropy(logits, labels, smoothing)
        return result[0] if isinstance(result, tuple | list) else result, nll

    return token_loss


def rematerialized(objective: Objective) -> Objective:
    """Wrap `objective` in gradient checkpointing, so that each layer stores only its input.

    The layers are wrapped from outside, so the results and the dropout masks stay the same.
    """

    def with_remat(model: Transformer, *arguments: Any, **named: Any) -> tuple[LossSums, Array]:
        stack: Any
        for stack in model.encoder, model.decoder:
            stack.layers = nnx.List([_RematLayer(layer) for layer in stack.layers])
        return objective(model, *arguments, **named)

    return with_remat


class _RematLayer(nnx.Module):
    def __init__(self, layer: Any) -> None:
        self.layer = layer

    @property
    def cross_attention(self) -> Any:
        return self.layer.cross_attention

    def __call__(self, x: Array, *others: Any, rngs: nnx.Rngs | None, **named: Any) -> Array:
        return nnx.remat(lambda x, rngs: self.layer(x, *others, rngs=rngs, **named))(x, rngs)

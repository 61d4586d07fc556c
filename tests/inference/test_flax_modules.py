import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax import nnx
from safetensors.numpy import load_file

import t2t
from t2t import UserError
from t2t.model import ModelConfig, Transformer
from tests.interop import saved
from tests.support.hub_models import downloaded

SOURCES, TARGETS = ["big dog", "two red cat runs"], ["groß Hund", "Katze zwei"]


def log_probabilities(model, sources, targets):
    source, target = model.batch(sources, targets)
    logits = nnx.jit(lambda module: module(source, target))(model.module())
    losses = optax.softmax_cross_entropy_with_integer_labels(logits, target.values)
    return -losses.sum(axis=1, where=target.segments > 0)


def assert_gives_rescores_figures(model, sources=SOURCES, targets=TARGETS):
    rescored = [pair.log_probability for pair in model.score(sources, targets)]
    np.testing.assert_allclose(log_probabilities(model, sources, targets), rescored, atol=1e-3)


def assert_is_saved_unchanged(model, folder):
    first = load_file(model.save(folder / "first") / "model.safetensors")
    again = load_file(
        model.with_module(model.module()).save(folder / "again") / "model.safetensors"
    )
    assert {n: x.tobytes() for n, x in first.items()} == {n: x.tobytes() for n, x in again.items()}
    return again


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_runs_module_is_saved_with_the_runs_tensors(finished_run, tmp_path, precision):
    tensors = assert_is_saved_unchanged(t2t.load(finished_run, precision=precision), tmp_path)
    np.testing.assert_equal(tensors, load_file(finished_run / "model/model.safetensors"))


def test_a_runs_module_gives_the_logits_behind_rescore(finished_run):
    assert_gives_rescores_figures(t2t.load(finished_run))


def test_an_int8_models_module_rounds_as_it_does_and_can_be_trained(finished_run, tmp_path):
    model = t2t.load(t2t.quantize(finished_run, tmp_path / "int8"))
    assert_gives_rescores_figures(model)
    gradient = nnx.jit(nnx.grad(lambda module: module(*model.batch(SOURCES, TARGETS)).sum()))
    assert jnp.any(gradient(model.module()).encoder.layers[0].feed_forward.inner.weight[...])
    assert model.with_module(model.module()).weights()["embeddings.target"].dtype == np.int8


@pytest.mark.slow
def test_t5_smalls_module_gives_the_logits_behind_rescore_and_is_saved_unchanged(tmp_path):
    model = t2t.load(downloaded("google-t5/t5-small"), target_lang="de")
    assert_gives_rescores_figures(model, saved.SOURCES, saved.TARGETS)
    assert_is_saved_unchanged(model, tmp_path)


@pytest.mark.slow
def test_a_module_trained_in_ones_own_loop_translates_and_is_saved(config_file, tmp_path):
    batches = t2t.batches(config_file)
    shape = ModelConfig(
        encoder_layers=1, decoder_layers=1, d_model=48, d_ff=32, heads=2, norm="pre"
    )
    module = Transformer(shape, batches.tokenizer.size, rngs=nnx.Rngs(0))
    optimizer = nnx.Optimizer(
        module, optax.adam(optax.linear_schedule(0.01, 0, 300)), wrt=nnx.Param
    )

    @nnx.jit
    def step(module, optimizer, source, target):
        def loss(module):
            losses = optax.softmax_cross_entropy_with_integer_labels(
                module(source, target), target.values
            )
            return losses.mean(where=target.segments > 0)

        optimizer.update(module, nnx.grad(loss)(module))

    for source, target in batches:
        step(module, optimizer, source, target)
    model = batches.initial_model().with_module(module)
    assert t2t.evaluate(model, test=batches.valid).chrf > 90
    assert t2t.load(model.save(tmp_path / "model")).translate(["big dog"]) == ["groß Hund"]


def test_the_batches_and_the_first_weights_are_those_of_training(config_file, tmp_path):
    config = t2t.load_config(config_file, "train.steps=1", "model.dropout=0", "data.valid=null")
    logged = {}
    t2t.train(config, tmp_path / "run", callbacks=[logged.__setitem__])
    batches = t2t.batches(config)
    (batch,) = batches
    logits = nnx.jit(lambda module: module(*batch))(batches.initial_model().module())
    losses = optax.softmax_cross_entropy_with_integer_labels(logits, batch.target.values)
    assert jnp.exp(losses.mean(where=batch.target.segments > 0)) == pytest.approx(
        logged[1]["perplexity"], rel=1e-4
    )


def other_activation(module):
    module.encoder.layers[0].feed_forward.activation = jax.nn.gelu


def further_weights(module):
    module.encoder.gate = nnx.Param(jnp.ones(3))


def diverged(module):
    module.encoder.norm.scale[...] *= jnp.nan


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (other_activation, "write a plug-in"),
        (further_weights, "encoder.gate"),
        (diverged, "not finite"),
    ],
)
def test_a_module_that_decoding_would_not_follow_is_refused(finished_run, edit, message):
    model = t2t.load(finished_run)
    edit(module := model.module())
    with pytest.raises(UserError, match=message):
        model.with_module(module)
    assert model.translate(["big dog"]) == ["groß Hund"]

import jax
import numpy as np
import pytest

import t2t
from t2t.backends.chunked_cross_entropy import (
    TeacherOutput,
    Terms,
    statistics_in_one_pass,
    statistics_in_two_passes,
    sums_and_gradients,
)
from t2t.config.spec import ModelSpec
from t2t.model.weights import build_model
from t2t.training.loss import cross_entropy
from t2t.training.objectives import choose_output_loss, distillation
from tests import toys


@pytest.mark.parametrize("fast_paths", ["on", "off"])
def test_the_loss_and_its_gradient_are_those_of_the_mixed_cross_entropy(fast_paths, monkeypatch):
    monkeypatch.setenv("T2T_FAST_PATHS", fast_paths)
    own = ModelSpec(toys.model_config(encoder_layers=1, decoder_layers=1), toys.VOCABULARY)
    theirs = ModelSpec(own.config.model_copy(update={"d_model": 8, "output_bias": True}), 23)
    teacher, batch = build_model(theirs, jax.device_put(toys.jittered(theirs))), toys.batch()

    def fast(weights):
        options = {"teacher": teacher, "weight": 0.7, "smoothing": 0.1}
        options["output_loss"] = choose_output_loss()
        return distillation(build_model(own, weights), batch, None, **options)[0]["loss"]

    def plain(weights):
        logits, teacher_logits = (
            model(*batch).reshape(-1, 23) for model in (build_model(own, weights), teacher)
        )
        soft = -(jax.nn.softmax(teacher_logits) * jax.nn.log_softmax(logits)).sum(axis=1)
        hard, _ = cross_entropy(logits, batch.target.values.ravel(), 0.1)
        return (0.7 * soft + 0.3 * hard).sum(where=batch.target.segments.ravel() > 0)

    found, expected = (
        jax.jit(jax.value_and_grad(way))(toys.jittered(own)) for way in (fast, plain)
    )
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=2e-4), found, expected)


def test_chunks_and_an_accelerators_padding_change_nothing():
    random = np.random.default_rng(0)
    hidden, table, *theirs = (np.float32(random.normal(size=(rows, 4))) for rows in (21, 11) * 2)
    arrays = hidden, table, random.integers(0, 11, 21), np.arange(21) < 19, TeacherOutput(*theirs)
    whole, cut = (
        sums_and_gradients(
            *arrays, terms=Terms(0.1, 0, 0.7), most_tokens=most, tile=tile, statistics=way
        )
        for most, tile, way in [
            (64, (1, 1), statistics_in_two_passes),
            (8, (8, 8), statistics_in_one_pass),
        ]
    )
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), whole, cut)


@pytest.mark.parametrize("method", ["distributions", "translations"])
@pytest.mark.slow
def test_a_student_learns_from_its_teacher_what_its_corpus_gets_wrong(
    cli, run, config_file, tmp_path, method
):
    toys.write_corpus(tmp_path / "wrong", 600)
    if method == "translations":
        (tmp_path / "wrong.de").write_text("zwei\n" * 600)
    else:  # A teacher reads the corpus's targets, so it can correct only a sentence's first word.
        lines = (tmp_path / "wrong.de").read_text("utf-8").replace("\nHund", "\nKatze")
        (tmp_path / "wrong.de").write_text(lines, "utf-8")
    before = toys.contents(run)
    own = "data.train=wrong", "distill.weight=1", "data.valid=null", "data.test=null"
    assert cli("distill", run, config_file, *own, "--method", method).status == 0
    assert t2t.load("runs/toy-distilled").translate(["dog runs"]) == ["Hund läuft"]
    assert toys.contents(run) == before

    cli("average", run, "--checkpoint", 200, "--output", "other")
    result = cli("distill", "other", config_file, *own, "--method", method)
    assert result.status == 2 and "distill.teacher is another model" in result.err


def test_distributions_need_the_teachers_vocabulary(cli, finished_run, config_file):
    words = "data.vocabulary=words", "train.steps=1", "data.valid=null", "data.test=null"
    assert cli("train", config_file, *words, "--run", "words").status == 0
    for teacher, setting, cause in [
        ("words", f"train.init={finished_run}", "another vocabulary"),
        (finished_run, "data.vocab_size=400", "needs the same vocabulary"),
    ]:
        result = cli("distill", teacher, config_file, setting)
        assert result.status == 2 and cause in result.err

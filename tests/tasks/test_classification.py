import json
from random import Random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import t2t
from t2t.backends import devices
from t2t.config import TrainConfig
from t2t.data.sides import Ragged
from t2t.runtime.files import sha256
from t2t.tasks import datasets
from t2t.tasks.classification import score_classes
from t2t.training.input_pipeline import make_data_loader
from tests import toys
from tests.browser import opened
from tests.servers import serving

LABELS = {"dog": "Dog, loyal", "cat": "Kätzchen", "runs": "007"}
CONFIG = """
task: classification
data: {train: train.tsv, valid: "held-out:30", test: test.tsv, vocab_size: 300, max_length: 16}
model: {encoder_layers: 1, decoder_layers: 1, d_model: 32, d_ff: 32, heads: 2, norm: pre}
train: {steps: 100, batch_tokens: 200, batching: packed, warmup_steps: 10, lr_scale: 0.2,
        checkpoint_every: 50, keep: best, devices: 2}
"""


def rows(count, seed):
    """Synthetic: one word decides the class, and the others are noise."""
    random = Random(seed)
    for word in random.choices(list(LABELS), k=count):
        words = [word, *random.choices(["red", "two", "big"], k=random.randint(0, 6))]
        yield f"{' '.join(random.sample(words, len(words)))}\t{LABELS[word]}\n"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("labelled")
    (folder / "train.tsv").write_text("text\tlabel\n" + "".join(rows(900, 0)), "utf-8")
    (folder / "test.tsv").write_text("".join(rows(25, 1)), "utf-8")
    (folder / "classes.yaml").write_text(CONFIG)
    return folder / "classes.yaml"


@pytest.fixture(scope="module")
def classifier(project):
    t2t.train(t2t.load_config(project), project.parent / "run")
    return project.parent / "run"


def test_labels_come_back_as_they_were_spelled(cli, classifier):
    text = b"big dog\n\ntwo red cat\nruns\ndog" + b" red" * 40
    result = cli("predict", classifier / "model", stdin=text)
    assert result.out.splitlines()[:4] == ["Dog, loyal", "", "Kätzchen", "007"]
    assert len(result.out.splitlines()) == 5 and "first 16 tokens" in result.err
    (found,) = t2t.load(classifier).probabilities(["red cat"])
    assert sum(found.values()) == pytest.approx(1) and found["Kätzchen"] > 0.6


def test_eval_gives_accuracy_and_f1(cli, classifier, tmp_path):
    assert toys.metrics(classifier)[-1]["valid_accuracy"] == 100
    (tmp_path / "odd.tsv").write_text(
        "dog\tDog, loyal\ncat\tDog, loyal\ncat\tKätzchen\nruns\t007\n", "utf-8"
    )
    found = json.loads(cli("eval", classifier / "model", "--test", "odd.tsv", "--json").out)
    assert (found["task"], found["accuracy"], found["lines"]) == ("classification", 75, 4)
    assert found["f1"] == pytest.approx((100 + 200 / 3 + 200 / 3) / 3)


@given(st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from("abc")), min_size=1))
def test_f1_is_the_harmonic_mean_of_precision_and_recall(pairs):
    predicted, right = map(np.array, zip(*pairs, strict=True))
    for label, f1 in score_classes(predicted.tolist(), right.tolist()).f1_by_class.items():
        if ((predicted == label) & (right == label)).any():
            precision = (right[predicted == label] == label).mean()
            recall = (predicted[right == label] == label).mean()
            assert f1 == pytest.approx(200 / (1 / precision + 1 / recall))
        else:
            assert f1 == 0


@given(
    st.lists(st.integers(2, 70), min_size=1, max_size=80), st.sampled_from(["packed", "buckets"])
)
def test_each_label_stays_with_its_text(lengths, batching):
    texts = Ragged.of([[number] * length for number, length in enumerate(lengths)])
    labels = Ragged.of([[number] for number in range(len(lengths))])
    train, seen = TrainConfig(batching=batching, batch_tokens=150), []
    batches = make_data_loader(texts, labels, train, devices.make_mesh(2), 64)
    for source, target in map(batches.__getitem__, range(batches.plan.updates_per_epoch)):
        firsts = (source.positions == 0) & (source.segments > 0)
        assert source.values[firsts].tolist() == target.values[target.segments > 0].tolist()
        assert source.segments[firsts].tolist() == target.segments[target.segments > 0].tolist()
        seen += source.values[firsts].tolist()
    assert sorted(seen) == list(range(len(lengths)))


def test_a_head_alone_trains_on_a_translation_model(cli, project, finished_run, tmp_path):
    options = "--init", finished_run, "--run", "head", "adapt.method=head", "train.lr_scale=2"
    result = cli("train", project, *options)
    assert result.status == 0 and "of which 99 train" in result.err and "accuracy" in result.out
    assert toys.weights(tmp_path / "head").keys() == {"head.classes", "head.bias"}
    assert cli("predict", "head/model", stdin=b"dog\ncat\n").out == "Dog, loyal\nKätzchen\n"
    assert json.loads(cli("size", "head/model", "--json").out)["trainable"] == 3 * 32 + 3


def test_predict_translates_with_a_translation_model(cli, finished_run):
    assert cli("predict", finished_run, stdin=b"red dog\n\n").out == "rot Hund\n\n"


@pytest.mark.parametrize(
    ("key", "text", "cause"),
    [
        ("train", "".join(f"dog {n}\tsame\n" for n in range(99)), "only one class: 'same'"),
        ("train", "".join(f"a\tdog {n}\n" for n in range(99)), "text must come first"),
        ("train", "review\tmood\n" + "".join(rows(99, 0)), "may be a header"),
        ("test", "dog\t007\ncat\tbird\n", "Example 2 of data.test has the label 'bird'"),
    ],
    ids=["one class", "swapped", "header", "unseen"],
)
def test_unusable_labels_are_refused_before_training(cli, project, tmp_path, key, text, cause):
    (tmp_path / "bad.tsv").write_text(text, "utf-8")
    result = cli("train", project, f"data.{key}=bad.tsv", "data.valid=null", "train.keep=average")
    assert result.status == 2 and cause in result.err and not (tmp_path / "runs").exists()


def test_a_classifier_refuses_what_it_cannot_do(cli, classifier, tmp_path):
    (tmp_path / "new.tsv").write_text("dog\tbird\n")
    for arguments, cause in [
        (["eval", classifier, "--test", "new.tsv"], "training never saw"),
        (["translate", classifier], "t2t predict"),
        (["export", classifier, "--format", "transformers", "--output", "x"], "writes labels"),
    ]:
        result = cli(*arguments)
        assert result.status == 2 and cause in result.err


def test_the_checksums_are_those_of_the_real_sst2(real_data):
    assert {
        name: sha256(real_data / "sst2" / name) for name in datasets.SST2_SHA256
    } == datasets.SST2_SHA256


def test_it_is_served_and_reported(cli, classifier, tmp_path):
    texts = ["big dog", "", "runs" + " red" * 40, "cat"]
    with serving(classifier) as client:
        answer = client.post("/predict", json={"q": texts}).json()
        assert answer["prediction"] == t2t.load(classifier).predict(texts)
        assert answer["probabilities"][3]["Kätzchen"] > 0.6
        refusal = client.post("/translate", json={"q": "dog", "source": "en", "target": "de"})
        assert refusal.status_code == 400 and "/predict" in refusal.json()["error"]
        cli("report", classifier)
        assert "Validation accuracy" in (tmp_path / "report.html").read_text("utf-8")
        with opened(f"{client.server.url}/") as page:
            page.fill("#text", "red cat")
            assert page.locator("#notes li").first.text_content().startswith("Kätzchen: ")

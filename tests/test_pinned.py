"""Losses, outputs and scores through the public interface, for a short run of each task.

The expected values in `pinned.json` are what commit cec6ff7 gives, so a change to the code's
structure must reproduce them. The runs are short, so that rounding has no time to grow.
"""

import json
from pathlib import Path
from random import Random

import pytest

import t2t
from tests import media, plugins, toys
from tests.support.hub_models import downloaded

pytestmark = pytest.mark.slow

PINNED = json.loads(Path(__file__).with_name("pinned.json").read_text("utf-8"))
SHAPE = {"encoder_layers": 1, "decoder_layers": 1, "d_model": 32, "d_ff": 32, "heads": 2}
TRAINING = {"steps": 60, "batch_tokens": 200, "batching": "packed", "warmup_steps": 10}
TRAINING |= {"lr_scale": 0.2, "checkpoint_every": 30, "average_last": 2, "log_every": 20}
SETTINGS = {
    "model": SHAPE | {"norm": "pre", "dropout": 0},
    "train": TRAINING | {"devices": 2},
    "decode": {"beam": 2, "extra_length": 4},
}
SOURCES, TARGETS = ["red dog", "two big cat runs"], ["rot Hund", "zwei groß Katze läuft"]
SQUARED_RELU = """
class feed_forward(FeedForward):
    def __call__(self, x, rngs=None):
        return self.outer(jnp.maximum(0, self.inner(x)) ** 2)
"""


def synthetic_sentences(count, seed):
    random = Random(seed)
    return [random.choices(list(toys.WORDS), k=random.randint(1, 4)) for _ in range(count)]


def write_tables(folder, header, target_of):
    for seed, (split, count) in enumerate({"train": 400, "valid": 12}.items()):
        rows = (f"{' '.join(s)}\t{target_of(s)}\n" for s in synthetic_sentences(count, seed))
        (folder / f"{split}.tsv").write_text(header + "\n" + "".join(rows), "utf-8")
    return {split: str(folder / f"{split}.tsv") for split in ("train", "valid")}


def translation(folder):
    files = write_tables(folder, "en\tde", lambda words: " ".join(map(toys.WORDS.get, words)))
    return {"data": files | {"source_lang": "en", "target_lang": "de", "vocab_size": 330}}


def text_to_text(folder):
    files = write_tables(folder, "source\ttarget", lambda words: words[0])
    return {"task": "text", "data": files | {"vocab_size": 300}}


def classification(folder):
    files = write_tables(folder, "text\tlabel", lambda words: "dog" if "dog" in words else "other")
    return {"task": "classification", "data": files | {"vocab_size": 300}}


def parsing(folder):
    for seed, (split, count) in enumerate({"train": 200, "valid": 6}.items()):
        trees = (
            f"( (S (NP (NN {first})) (VP (VB sees) {' '.join(f'(NN {w})' for w in others)})) )\n"
            for first, *others in synthetic_sentences(count, seed)
        )
        (folder / f"{split}.trees").write_text("".join(trees))
    files = {split: str(folder / f"{split}.trees") for split in ("train", "valid")}
    return {"task": "parsing", "data": files | {"vocab_size": 300}, "model.next_word": True}


def transcription(folder):
    media.write_recordings(folder / "train.csv", 60, seed=0)
    media.write_recordings(folder / "valid.csv", 6, seed=1)
    files = {split: str(folder / f"{split}.csv") for split in ("train", "valid")}
    return {
        "task": "transcription",
        "media": {"kind": "audio", "sample_rate": 8000, "mel_bins": 16},
        "data": files | {"vocab_size": 300, "vocabulary": "words"},
    }


def train_and_score(folder, task, plugin=None):
    config = t2t.load_config(SETTINGS, task(folder), "data.max_length=20")
    model = t2t.train(config, folder / "run", plugin=plugin)
    results = t2t.evaluate(folder / "run", split="valid", plugin=plugin)
    names = "bleu", "chrf", "rouge_1", "accuracy", "f1", "wer"
    return model, {
        "losses": [line["loss"] for line in toys.metrics(folder / "run") if "loss" in line],
        "outputs": list(results.outputs),
        "scores": [getattr(results, name) for name in names if hasattr(results, name)],
    }


def translate_and_score(model, sources, targets):
    found = [candidate for each in model.candidates(sources, n=2) for candidate in each]
    return {
        "outputs": [candidate.text for candidate in found],
        "scores": [candidate.score for candidate in found],
        "log_probabilities": [pair.log_probability for pair in model.score(sources, targets)],
    }


def assert_pinned(name, found, tolerance=1e-3):
    assert found == {
        key: values if key == "outputs" else pytest.approx(values, rel=tolerance)
        for key, values in PINNED[name].items()
    }


@pytest.mark.parametrize("task", [text_to_text, classification, parsing, transcription])
def test_a_task_trains_and_scores_as_it_did(task, tmp_path):
    assert_pinned(task.__name__, train_and_score(tmp_path, task)[1])


def test_a_translator_trains_and_translates_as_it_did_in_fp32_and_in_int8(tmp_path):
    model, found = train_and_score(tmp_path, translation)
    assert_pinned("translation", found)
    assert_pinned("translation, fp32", translate_and_score(model, SOURCES, TARGETS))
    int8 = t2t.load(t2t.quantize(model, tmp_path / "int8"))
    # A last bit of difference in a weight can round it to the next integer.
    assert_pinned("translation, int8", translate_and_score(int8, SOURCES, TARGETS), 2e-2)


def test_a_plug_in_trains_and_translates_as_it_did(tmp_path):
    model, found = train_and_score(tmp_path, translation, plugins.write(tmp_path, SQUARED_RELU))
    assert_pinned("plug-in", found)
    assert_pinned("plug-in, fp32", translate_and_score(model, SOURCES, TARGETS))


@pytest.mark.optimized
def test_t5_small_translates_as_it_did():
    model = t2t.load(downloaded("google-t5/t5-small"), target_lang="de")
    sources = ["The house is small.", "We would like to thank you for your patience."]
    targets = ["Das Haus ist klein.", "Wir danken Ihnen für Ihre Geduld."]
    assert_pinned("t5-small", translate_and_score(model, sources, targets))

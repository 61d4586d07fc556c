import pytest
from pydantic import ValidationError

import t2t
from t2t.config import DecodeConfig, ModelConfig, TrainConfig, differences
from t2t.config.data import full_name
from t2t.config.loading import PRESETS
from t2t.paper import published


def changes(one, other):
    pairs = differences(t2t.load_config(one), t2t.load_config(other))
    return {key: new for key, (_, new) in pairs.items() if key != "name"}


def test_base_is_the_papers_and_so_are_the_defaults():
    base = t2t.load_config("base")
    defaults = ModelConfig(), TrainConfig(valid_every=5000), DecodeConfig()
    assert (base.model, base.train, base.decode) == defaults
    model, train = base.model, base.train
    assert (model.norm, model.dropout, model.attention_dropout) == ("post", 0.1, 0)
    assert (train.steps, train.batch_tokens, train.average_last) == (100_000, 25_000, 5)
    assert (train.beta1, train.beta2, train.epsilon) == (0.9, 0.98, 1e-9)
    assert base.decode == DecodeConfig(beam=4, alpha=0.6, extra_length=50)


def test_big_differs_from_base_as_in_the_paper():
    both = {"model.d_model": 1024, "model.d_ff": 4096, "model.heads": 16, "train.steps": 300_000}
    both |= {"train.checkpoint_every": 600, "train.average_last": 20}
    assert changes("base", "big") == both | {"model.dropout": 0.3}
    assert changes("base-enfr", "big-enfr") == both


@pytest.mark.parametrize("path", sorted(PRESETS.glob("*.yaml")), ids=lambda path: path.stem)
def test_every_preset_loads_frozen_under_its_own_name(path):
    config = t2t.load_config(path.stem)
    assert config.name == path.stem
    with pytest.raises(ValidationError, match="frozen"):
        config.train.steps = 1


def test_a_file_extends_another_and_overrides_come_last(tmp_path):
    (tmp_path / "parent.yaml").write_text("extends: base\ntrain: {steps: 5, seed: 1}")
    (tmp_path / "mine.yaml").write_bytes(b"\xef\xbb\xbfextends: parent.yaml\r\ntrain: {steps: 6}")
    config = t2t.load_config(tmp_path / "mine.yaml", "train.seed=2", "train.seed=3")
    assert (config.name, config.train.steps, config.train.seed) == ("mine", 6, 3)
    assert config.data.train == "tfds:wmt14_translate/de-en:train"


def test_an_inherited_wmt14_follows_the_languages_and_is_still_the_paper_s_corpus():
    french = t2t.load_config({"extends": "base", "data.target_lang": "fr"}, "data.vocab_size=32000")
    assert full_name(french.data.test, french.data.languages) == "tfds:wmt14_translate/fr-en:test"
    assert published(french, 3003).preset == "base-enfr"
    named = t2t.load_config(
        "base", "data.test=tfds:wmt14_translate/de-en:test", "data.target_lang=fr"
    )
    assert (named.data.train, named.data.test) == ("wmt14:train", "tfds:wmt14_translate/de-en:test")
    assert published(t2t.load_config("base", "data.train=wmt14:train"), 3003).differs_in == []


def test_values_mean_what_they_say_despite_yaml():
    config = t2t.load_config("base", "data.target_lang=no", "train.epsilon=1e-8", "train.seed=010")
    assert (config.data.target_lang, config.train.epsilon, config.train.seed) == ("no", 1e-8, 10)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            "extends: base\nmodel: {head: 4}",
            "model.head is not a known key. Did you mean model.heads",
        ),
        ("extends: base\nmodel: {steps: 4}", "Did you mean train.steps"),
        ("extend: base", "Did you mean extends"),
        ("extends: base\nmodel: 4", "model should hold keys"),
        ("extends: base\ndata: {train: {source: a}}", "data.train.target is missing"),
        ("extends: base\ndata: {train: [{src: a}]}", "has source, target, weight and"),
        ("extends: base\ntrain: {}\ntrain: {}", "line 3 .*train is set twice"),
        ("extends: base\n\tmodel: {}", "line 2 is not valid YAML"),
        ("extends: mine.yaml", "extends itself"),
        ("extends: base\nformat_version: 2", "Upgrade t2t"),
        ("just words", "is not a config"),
        ("name: \udcfc", "UTF-8"),
    ],
)
def test_a_faulty_file_is_refused_with_the_cause(tmp_path, text, cause):
    (tmp_path / "mine.yaml").write_bytes(text.encode(errors="surrogateescape"))
    with pytest.raises(t2t.UserError, match=cause):
        t2t.load_config(tmp_path / "mine.yaml")


def test_the_papers_figure_is_shown_only_for_its_model_on_its_corpus():
    def figure(*config, lines=3003):
        found = published(t2t.load_config(*config), lines)
        return found and (found.bleu_paper, found.differs_in)

    assert figure("base", "train.devices=4") == (27.3, [])
    assert figure("big") == (28.4, [])
    assert figure("base-enfr") == (38.1, [])
    assert figure("big-enfr", "train.steps=9") == (41.8, ["train.steps"])
    assert "about 25.7 in sacreBLEU" in published(t2t.load_config("base"), 3003).expected
    assert figure("base", lines=2737) is None
    assert figure("base", "model.norm=pre") is None
    assert figure("base", "data.train=mine") is None

import json
from collections import Counter
from random import Random

import pytest
import sentencepiece
from sentencepiece.sentencepiece_model_pb2 import ModelProto

import t2t
from t2t import UserError
from t2t.data.splits import gather
from tests import toys

FRENCH = dict(zip(toys.WORDS, ["rouge", "chien", "court", "deux", "grand", "chat"], strict=True))
DIRECTIONS = [["en", "de"], ["de", "en"], ["en", "fr"]]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    config = toys.write_project(tmp_path_factory.mktemp("three"))
    for english in config.parent.glob("*.en"):
        lines = (
            " ".join(map(FRENCH.get, line.split())) for line in english.read_text().splitlines()
        )
        english.with_suffix(".fr").write_text("\n".join(lines) + "\n")
    return config


@pytest.fixture(scope="module")
def multilingual(project):
    valid = {"usual": project.with_name("valid"), "other": project.with_name("test")}
    settings = {
        "data.directions": DIRECTIONS,
        "data.valid": valid,
        "data.vocab_size": 370,
        "decode.extra_length": 20,
    }
    settings |= {"train.steps": 600, "train.valid_every": 600}
    t2t.train(
        t2t.load_config(project, settings, "train.checkpoint_every=100"), project.with_name("run")
    )
    return project.with_name("run")


def test_every_sentence_of_a_line_is_written_in_the_language_that_is_asked_for(multilingual, cli):
    model = t2t.load(multilingual / "model", target_lang="French")
    token = model.tokenizer.pieces.index(">>fr<<")
    (inputs,) = model.metadata.task.encode(["Big dog. Two cat! " + "Red " * 40], split=True)
    assert len(inputs) > 3 and all(ids[0] == token for ids in inputs)
    assert token not in model.tokenizer.encode([">>fr<<"])[0]
    assert model.translate(["big dog"]) == ["grand chien"]
    assert model.with_languages("de", "en").translate(["groß Hund"]) == ["big dog"]
    assert cli("translate", multilingual, "--to", "de", stdin=b"big dog").out == "groß Hund\n"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--from", "fr"], "translates en to de, de to en, en to fr only"),
        (["--from", "de", "--to", "fr"], "only"),
        (["--to", "es"], "only"),
        ([], "Choose a direction"),
    ],
)
def test_a_direction_that_the_model_lacks_is_refused(multilingual, cli, flags, message):
    result = cli("translate", multilingual, *flags, stdin=b"dog")
    assert (result.status, result.out) == (2, "") and message in result.err


def test_each_set_and_direction_has_its_own_score(multilingual, cli):
    last, labels = toys.metrics(multilingual)[-1], ["en-de", "de-en", "en-fr"]
    sets = json.loads(cli("eval", multilingual, "--split", "valid", "--json").out)["sets"]
    assert list(sets) == [f"{name}.{label}" for name in ("usual", "other") for label in labels]
    assert [scores["lines"] for scores in sets.values()] == [21] * 3 + [37] * 3
    assert min(scores["chrf"] for scores in sets.values()) > 85
    first_set = [last[f"valid/usual.{label}/loss"] for label in labels]
    assert last["valid_loss"] == pytest.approx(sum(first_set) / 3)
    assert list(t2t.evaluate(multilingual, target_lang="fr").sets) == ["en-fr"]


def test_an_export_lists_its_directions_and_comes_back_with_them(multilingual, tmp_path):
    post_norm = t2t.batches(multilingual / "config.yaml", "model.norm=post").initial_model()
    exported = t2t.export(post_norm, tmp_path / "out", format="transformers")
    listed = json.loads((exported / "directions.json").read_text())
    assert {"source": "en", "target": "fr", "prefix": [">>fr<<"], "target_prefix": []} in listed
    pair = ["big dog"], ["grand chien"]
    ours, theirs = post_norm.with_languages("en", "fr"), t2t.load(exported, target_lang="fr")
    assert sorted(theirs.directions) == sorted(ours.directions)
    expected = ours.score(*pair)[0].log_probability
    assert theirs.score(*pair)[0].log_probability == pytest.approx(expected, abs=1e-3)
    transformers = pytest.importorskip("transformers")
    ids = transformers.AutoTokenizer.from_pretrained(exported)(">>fr<< big dog").input_ids
    assert ids == ours.batch(*pair).source.values[0].tolist()


@pytest.mark.parametrize(("temperature", "ratio"), [(1, 1 / 16), (2, 1 / 4), (4, 1 / 2)])
def test_directions_are_sampled_by_their_size_to_the_power_of_one_over_the_temperature(
    project, tmp_path, temperature, ratio
):
    for ending, count in ("de", 1440), ("fr", 90):
        for side in "en", ending:
            lines = project.with_name(f"train.{side}").read_text().splitlines()[:count]
            (tmp_path / f"{ending}.{side}").write_text("\n".join(lines))
    train = [
        {"source": tmp_path / f"{x}.en", "target": tmp_path / f"{x}.{x}"} for x in ("de", "fr")
    ]
    data = {"directions": [["en", "de"], ["en", "fr"]], "temperature": temperature, "train": train}
    batches = t2t.batches(project, {"data": data | {"valid": None, "test": None}})
    firsts = Counter(
        batches.tokenizer.pieces[token]
        for source, _ in batches
        for token in source.values[(source.positions == 0) & (source.segments > 0)]
    )
    assert firsts.keys() == {">>de<<", ">>fr<<"}
    assert firsts[">>fr<<"] / firsts[">>de<<"] == pytest.approx(ratio, rel=0.05)


def test_a_held_out_sentence_is_trained_on_in_no_direction(tmp_path):
    random = Random(0)
    rows = [
        [f"{language} {random.random()}" for language in ("en", "de", "fr")] for _ in range(600)
    ]
    (tmp_path / "all.csv").write_text("\n".join(map(",".join, [["en", "de", "fr"], *rows])))
    data = {"directions": [*DIRECTIONS, ["fr", "de"]], "train": tmp_path / "all.csv"}
    data |= {"valid": "held-out:20", "test": "held-out:20", "check_languages": False}
    text = gather(t2t.load_config({"data": data}).data)
    scored = {side for pairs in text.scored.values() for pair in pairs for side in pair}
    assert len(text.scored) == 8 and text.kept > 1500
    assert not scored & {side for pair in text.kept_pairs() for side in pair}


def test_what_would_mix_up_sets_or_directions_is_refused(multilingual, finished_run, tmp_path):
    config = t2t.load_config(multilingual / "config.yaml")
    swapped = dict(reversed(config.data.valid.items()))
    with pytest.raises(UserError, match='first set of data.valid was "usual"'):
        t2t.train(t2t.load_config(config, {"data.valid": swapped}), multilingual)
    with pytest.raises(UserError, match="lacks a language token"):
        t2t.batches(config, tokenizer=t2t.load(finished_run).tokenizer)
    german = t2t.batches(
        config, {"data.directions": [], "train.init": multilingual, "data.valid": None}
    )
    folder = german.initial_model().save(tmp_path / "german")
    assert t2t.load(multilingual, folder).directions == [("en", "de")]
    assert (
        t2t.export(folder, tmp_path / "out", format="transformers") / "directions.json"
    ).exists()


def test_the_flags_give_the_directions(project, cli, monkeypatch):
    configs = []
    monkeypatch.setattr(
        t2t, "train", lambda given, *_, **__: configs.append(t2t.load_config(given))
    )
    monkeypatch.setattr("t2t.cli.train._print_scores", lambda *_: None)
    cli("train", project.with_name("train"), "--from", "en", "--to", "de,French", "--both-ways")
    assert configs[0].data.directions == (("en", "de"), ("en", "fr"), ("de", "en"), ("fr", "en"))


def test_runs_with_one_vocabulary_make_an_ensemble(config_file, finished_run, tmp_path):
    toys.write_corpus(tmp_path / "other", 40, seed=9)
    settings = {"data.train": tmp_path / "other", "data.tokenizer": finished_run, "train.steps": 2}
    t2t.train(t2t.load_config(config_file, settings, "data.valid=null"), tmp_path / "run")
    assert t2t.load(finished_run, tmp_path / "run").translate(["big dog"]) == ["groß Hund"]


def test_unigram_subwords_are_sentencepieces_unigram_model(config_file):
    tokenizer = t2t.batches(config_file, "data.vocabulary=unigram").tokenizer
    spec = ModelProto.FromString(tokenizer.model).trainer_spec
    assert spec.model_type == spec.UNIGRAM
    assert tokenizer.decode(tokenizer.encode(["groß ½ 猫"])[0]) == "groß ½ 猫"


def test_a_sentencepiece_file_with_its_usual_settings_keeps_its_ids(config_file, tmp_path):
    texts = [str(config_file.with_name(f"train.{side}")) for side in ("en", "de")]
    sentencepiece.SentencePieceTrainer.train(
        input=texts, model_prefix=tmp_path / "own", vocab_size=32
    )
    theirs = sentencepiece.SentencePieceProcessor(str(tmp_path / "own.model"))
    tokenizer = t2t.batches(config_file, {"data.tokenizer": tmp_path / "own.model"}).tokenizer
    assert tokenizer.encode(["zwei Katze"]) == theirs.encode(["zwei Katze"], add_eos=True)
    with pytest.raises(UserError, match="not its .vocab"):
        t2t.batches(config_file, {"data.tokenizer": tmp_path / "own.vocab"})

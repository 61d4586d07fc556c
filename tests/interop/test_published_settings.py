"""Tiny models with the ids, tags and settings of published ones, against transformers."""

import json
import os
import shutil
import unicodedata

import numpy as np
import pytest
import sentencepiece
import yaml
from safetensors.numpy import load_file, save_file

import t2t
from t2t.text import languages
from tests import toys
from tests.interop import saved
from tests.interop.saved import SOURCES, TARGETS
from tests.support.logits import their_logits

transformers = pytest.importorskip("transformers")
torch = pytest.importorskip("torch")


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    folder = tmp_path_factory.mktemp("published")
    saved.t5(folder / "t5"), saved.madlad(folder / "madlad"), saved.marian(folder / "opus")
    saved.marian(folder / "tagged", tags=[">>fr<<", ">>es<<", ">>pt_BR<<"])
    return folder


@pytest.fixture
def models(originals, tmp_path):
    return shutil.copytree(originals, tmp_path / "models")


def edit(file, **changes):
    file.write_text(json.dumps((json.loads(file.read_text()) if file.exists() else {}) | changes))


def edit_tensors(folder, change):
    tensors = load_file(folder / "model.safetensors")
    change(tensors)
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})


def assert_scores_as_transformers(
    model, folder, asking, sources=SOURCES, targets=TARGETS, rows=None
):
    """`rows` are the first so many of the vocabulary, over which the softmax is taken."""
    labels = transformers.AutoTokenizer.from_pretrained(folder)(text_target=targets).input_ids
    logits = their_logits(folder, [asking + line for line in sources], targets)
    log_probs = (torch.tensor(each[:, :rows]).log_softmax(-1) for each in logits)
    expected = [
        float(each[range(len(ids)), ids].sum()) for each, ids in zip(log_probs, labels, strict=True)
    ]
    assert [pair.log_probability for pair in model.score(sources, targets)] == pytest.approx(
        expected, rel=1e-4
    )


def lower_all_logits_but_padding(tensors):
    tensors["final_logits_bias"][:, :-1] -= 12


def test_marian_s_padding_takes_no_probability(models):
    before = t2t.load(models / "opus").candidates(SOURCES[:1], beam=2)[0]
    edit_tensors(models / "opus", lower_all_logits_but_padding)
    model = t2t.load(models / "opus")
    assert_scores_as_transformers(model, models / "opus", "", rows=-1)
    after = model.candidates(SOURCES[:1], beam=2)[0]
    assert [(each.text, pytest.approx(each.score, rel=1e-3)) for each in before] == [
        (each.text, each.score) for each in after
    ]


@pytest.mark.slow
def test_marian_s_padding_takes_no_part_in_fine_tuning(models, config_file, tmp_path):
    config = yaml.safe_load(toys.CONFIG)
    del config["model"], config["data"]["vocab_size"]
    (path := config_file.with_name("opus.yaml")).write_text(yaml.safe_dump(config))
    losses = []
    for name in "before", "after":
        settings = f"train.init={models / 'opus'}", "train.steps=2", "data.valid=null"
        t2t.train(t2t.load_config(path, *settings, "data.max_length=40"), tmp_path / name)
        losses.append(toys.metrics(tmp_path / name)[-1]["loss"])
        edit_tensors(models / "opus", lower_all_logits_but_padding)
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)


def test_marian_s_padding_takes_no_probability_in_ctranslate2(cli, models):
    ctranslate2 = pytest.importorskip("ctranslate2")
    expected = [pair.log_probability for pair in t2t.load(models / "opus").score(SOURCES, TARGETS)]
    edit_tensors(models / "opus", lower_all_logits_but_padding)
    assert cli("export", models / "opus", "--format", "ctranslate2", "--output", "ct2").status == 0
    sides = (
        sentencepiece.SentencePieceProcessor(f"ct2/{side}.spm").encode(lines, out_type=str)
        for side, lines in {"source": SOURCES, "target": TARGETS}.items()
    )
    theirs = ctranslate2.Translator("ct2").score_batch(*sides)
    assert [sum(result.log_probs) for result in theirs] == pytest.approx(expected, rel=1e-3)


def test_madlad_starts_from_its_own_id_and_is_asked_with_its_tag(models):
    assert_scores_as_transformers(
        t2t.load(models / "madlad", target_lang="de"), models / "madlad", "<2de> "
    )


def test_only_madlad_s_languages_count_and_a_matching_script_wins(tmp_path):
    tags = ["Thai", "CA", "Latn", "zh_Latn", "zh", "zh_Hant", "th", "ca", "sh", "sr", "fr_CA", "fr"]
    model = t2t.load(saved.madlad(tmp_path, [f"<2{tag}>" for tag in tags]))
    assert [model.metadata.task.choices] == [tuple(tags[3:])]
    asked = {"Thai": "th", "CA": "ca", "zh-TW": "zh_Hant", "zh-HK": "zh_Hant", "zh-CN": "zh"}
    asked |= {"Chinese": "zh", "Serbian": "sr", "sr-Latn": "sh", "fr-FR": "fr", "fr-CA": "fr_CA"}
    for spelling, tag in asked.items():
        request = model.with_languages(target_lang=spelling).metadata.task.source_prefix
        assert model.tokenizer.pieces[request[-1]] == f"<2{tag}>"


def test_m2m_100_s_ns_is_northern_sotho():
    for spelling in "Northern Sotho", "nso", "ns":
        assert languages.choose(spelling, ["no", "ns", "st"]) == "ns"
    assert languages.name("ns") == "Northern Sotho"


def test_madlad_s_bytes_are_characters_however_its_tokenizer_was_saved(models):
    folder = models / "madlad"
    expected = t2t.load(folder).metadata.task.tokenizer.encode(["Hund ☃"])
    transformers.AutoTokenizer.from_pretrained(folder).save_pretrained(folder)
    (folder / "spiece.model").unlink()
    assert t2t.load(folder).metadata.task.tokenizer.decode(expected[0]) == "Hund ☃"


@pytest.mark.parametrize("group", ["ROMANCE", "cpp", "euq", "NORTH_EU", "roa"])
def test_tags_come_from_the_vocabulary_whatever_the_group_is_called(models, group):
    edit(models / "tagged/tokenizer_config.json", target_lang=group)
    assert t2t.load(models / "tagged").metadata.task.choices == ("fr", "es", "pt_BR")


def test_a_model_into_one_language_ignores_the_tags_of_a_shared_vocabulary(models):
    edit(models / "tagged/tokenizer_config.json", source_lang="ROMANCE", target_lang="en")
    assert_scores_as_transformers(
        t2t.load(models / "tagged", source_lang="fr"), models / "tagged", "", rows=-1
    )


@pytest.mark.parametrize(
    ("name", "asking"), [("t5", "translate English to German: "), ("opus", "")]
)
def test_added_tokens_are_read_as_in_transformers_and_exported(cli, models, name, asking):
    folder = models / name
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder)
    tokenizer.add_tokens(["Ä", "<br>"])
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    tokenizer.save_pretrained(folder), model.save_pretrained(folder)
    text = "red Ä dog<br>cat"
    ours = t2t.load(folder, target_lang="de").metadata.task
    assert ours.encode([text]) == [[tokenizer(asking + text).input_ids]]
    assert "Ä" in ours.tokenizer.decode(ours.tokenizer.encode([text])[0])
    assert cli("export", folder, "--format", "transformers", "--output", "back").status == 0
    assert (
        transformers.AutoTokenizer.from_pretrained("back")(text).input_ids
        == tokenizer(text).input_ids
    )


@pytest.mark.parametrize(
    ("settings", "asked"),
    [
        ({"prefix": "two red: "}, {}),
        ({"task_specific_params": {"translation_en_to_cs": {"prefix": "two red: "}}}, {}),
        ({}, {"prompt": "two red: ", "target_lang": "cs"}),
        (
            {
                "task_specific_params": {
                    "translation_en_to_de": {},
                    "translation_de_to_en": {"prefix": "two red:"},
                }
            },
            {"source_lang": "de", "target_lang": "en"},
        ),
    ],
    ids=["for all", "for a new language", "given", "another source"],
)
def test_a_t5_is_asked_with_its_own_prefix(models, settings, asked):
    edit(models / "t5/config.json", **settings)
    assert_scores_as_transformers(t2t.load(models / "t5", **asked), models / "t5", "two red: ")


def test_an_empty_prompt_is_none_and_only_a_t5_takes_one(cli, models):
    assert_scores_as_transformers(t2t.load(models / "t5", prompt=""), models / "t5", "")
    assert "takes no prompt" in cli("translate", models / "opus", "--prompt", "a").err


def test_a_t5_that_summarizes_gets_whole_lines_and_its_published_search(models, tmp_path):
    edit(models / "t5/config.json", prefix="two red: ", task_specific_params=None)
    search = {"num_beams": 4, "no_repeat_ngram_size": 2, "max_length": 12}
    edit(models / "t5/generation_config.json", **search)
    model = t2t.load(t2t.load(models / "t5").save(tmp_path / "saved")).for_prediction()
    decode, task = model.metadata.decode, model.metadata.task
    (inputs,) = task.with_tolerance(truncate=False, ignore_unknown=True).encode(
        ["Big dog. Red cat."]
    )
    assert task.name == "text"
    assert (decode.beam, decode.no_repeat, decode.max_length) == (4, 2, 11)
    assert inputs == model.tokenizer.encode(["two red: Big dog. Red cat."])


@pytest.mark.parametrize(
    ("written", "chances_of_ending", "expected"),
    [("rotHundKa", [0.8, 0.8], "r"), ("rotHundKazweig", [0.6], "rotHundKaz")],
    ids=["it stops though a longer output would win", "it ends at the limit for nothing"],
)
def test_a_published_beam_search_ends_and_stops_as_in_transformers(
    tmp_path, written, chances_of_ending, expected
):
    folder = saved.t5_that_writes(tmp_path, written, chances_of_ending)
    search = {"num_beams": 2, "length_penalty": 2.0, "max_length": 12, "forced_eos_token_id": 1}
    edit(folder / "generation_config.json", **search)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    peer = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder)
    (theirs,) = peer.generate(**tokenizer("red dog", return_tensors="pt"))
    assert tokenizer.decode(theirs, skip_special_tokens=True) == expected
    assert t2t.load(folder).predict(["red dog"]) == [expected]


def test_an_imported_model_s_translation_may_have_twice_its_source_s_tokens(models):
    model = t2t.load(models / "t5", target_lang="fr")
    assert model.engine.request([5] * 120, [], model.options(None, None, 1, None)).limit == 240


@pytest.mark.parametrize(
    ("settings", "asked", "prefix"),
    [
        ({}, {"target_lang": "fr"}, "translate English to French:"),
        ({"task_specific_params": None}, {"target_lang": "de"}, "translate English to German:"),
        ({}, {"prompt": "two red:", "target_lang": "cs"}, "two red:"),
    ],
)
def test_a_t5_s_prefix_travels_with_its_ctranslate2_folder(models, settings, asked, prefix):
    pytest.importorskip("ctranslate2")
    edit(models / "t5/config.json", **settings)
    folder = t2t.export(t2t.load(models / "t5", **asked), models / "ct2", format="ctranslate2")
    first = json.loads((folder / "directions.json").read_text())[0]
    subwords = sentencepiece.SentencePieceProcessor(str(folder / "source.spm"))
    assert (first["target"], subwords.decode(first["prefix"])) == (asked["target_lang"], prefix)


def test_the_start_id_is_the_one_that_transformers_generates_with(models):
    edit(models / "t5/generation_config.json", decoder_start_token_id=7)
    assert t2t.load(models / "t5").metadata.task.tokenizer.start_id == 7


def keep_only_targets(folder):
    sources = set(saved.pieces((folder / "source.spm").read_bytes())[3:])
    ids = json.loads((folder / "vocab.json").read_text())
    (folder / "vocab.json").write_text(
        json.dumps({"x" * (p in sources) + p: n for p, n in ids.items()})
    )


@pytest.mark.parametrize(
    ("name", "damage", "cause"),
    [
        ("opus", keep_only_targets, "subwords of source.spm"),
        ("t5", lambda f: edit(f / "added_tokens.json", new=5000), "resize_token_embeddings"),
        ("opus", lambda f: edit(f / "generation_config.json", forced_bos_token_id=5), "forced_bos"),
        ("t5", lambda f: edit(f / "generation_config.json", eos_token_id=[1, 5]), "takes one id"),
        ("t5", lambda f: edit(f / "config.json", num_layers=10**6), "more layers"),
    ],
)
def test_a_model_that_would_compute_something_else_is_refused(cli, models, name, damage, cause):
    damage(models / name)
    result = cli("translate", models / name, "--to", "de")
    assert result.status == 2 and cause in result.err


def test_weights_that_change_in_place_are_converted_again(models):
    file = models / "opus/model.safetensors"
    before, status = t2t.load(file.parent).score(SOURCES, TARGETS), file.stat()
    edit_tensors(
        file.parent,
        lambda tensors: np.negative(tensors["model.shared.weight"], tensors["model.shared.weight"]),
    )
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert file.stat().st_size == status.st_size
    assert t2t.load(file.parent).score(SOURCES, TARGETS) != before


def test_a_pickle_that_is_cut_short_is_refused(cli, models):
    (models / "t5/model.safetensors").unlink()
    file = models / "t5/pytorch_model.bin"
    torch.save({"shared.weight": torch.ones(9, 9)}, file, _use_new_zipfile_serialization=False)
    file.write_bytes(file.read_bytes()[:-4])
    assert "is damaged" in cli("translate", models / "t5").err


def test_an_exported_tokenizer_gives_our_ids_for_text_as_people_type_it(cli, finished_run):
    texts = [
        "rot\u00a0Hund",
        " zwei\t groß\u2003",
        unicodedata.normalize("NFD", "läuft ệ 한"),
        "a▁b ½ </s> \u212b",
    ]
    ours = t2t.load(finished_run).metadata.task.tokenizer.encode(texts)
    for tool in "transformers", "ctranslate2":
        assert cli("export", finished_run, "--format", tool, "--output", tool).status == 0
    assert transformers.AutoTokenizer.from_pretrained("transformers")(texts).input_ids == ours
    assert (
        sentencepiece.SentencePieceProcessor("ctranslate2/source.spm").encode(texts, add_eos=True)
        == ours
    )

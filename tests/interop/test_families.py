import json
import shutil

import numpy as np
import pytest

import t2t
from t2t import UserError
from t2t.sizing.parameters import count_parameters
from tests.interop import families
from tests.interop.cards import run_card
from tests.servers import serving

SOURCES = ["red dog", "two big cat", "cat", "runs runs dog"]
TARGETS = ["rot Hund", "zwei groß Katze", "Katze", "läuft läuft Hund"]
LANGUAGES = {"source_lang": "English", "target_lang": "de"}
MAKERS = {"bart": families.bart, "mt5": families.mt5, "marian": families.separate_marian}
ALL = [*families.KINDS, *MAKERS]


@pytest.fixture(scope="module")
def folder_of(tmp_path_factory):
    root = tmp_path_factory.mktemp("families")

    def folder_of(name):
        if not (root / name).exists():
            make = MAKERS.get(name, lambda folder: families.with_language_tokens(folder, name))
            make(root / name)
        return root / name

    return folder_of


def ours(folder, name):
    how = {"prompt": ""} if name == "mt5" else LANGUAGES if name in families.KINDS else {}
    return t2t.load(folder, **how)


def theirs(folder, name):
    """transformers' tokenizer and model, and what `generate` needs to write German."""
    transformers = pytest.importorskip("transformers")
    languages = (
        dict(zip(["src_lang", "tgt_lang"], families.KINDS[name][3], strict=True))
        if name in families.KINDS
        else {}
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **languages)
    german = tokenizer(text_target="").input_ids
    first = (
        {"decoder_start_token_id": german[-1]}
        if name == "mbart"
        else {"forced_bos_token_id": german[0]}
    )
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder)
    return tokenizer, model, first if languages else {}


def assert_equal_to_transformers(model, folder, name, sources=SOURCES, targets=TARGETS):
    tokenizer, peer, first = theirs(folder, name)
    module = model.module()
    for pair in zip(sources, targets, strict=True):
        batch = tokenizer(pair[0], text_target=pair[1], return_tensors="pt")
        source, target = model.batch(*([side] for side in pair))
        assert source.values.tolist() == batch["input_ids"].tolist()
        length = target.values.shape[1]  # The first mBART's labels also end in the language.
        assert target.values.tolist() == batch["labels"][:, :length].tolist()
        logits, expected = np.asarray(module(source, target)), peer(**batch).logits.detach().numpy()
        is_written = logits > -1e8  # Marian's padding is not.
        np.testing.assert_allclose(logits[is_written], expected[:, :length][is_written], atol=1e-3)
    batch = tokenizer(sources, padding=True, return_tensors="pt")
    found = peer.generate(
        **batch, **first, num_beams=1, min_length=0, no_repeat_ngram_size=0, max_length=20
    )
    greedy = t2t.evaluate(
        model,
        {"decode": {"beam": 1, "min_length": 0, "no_repeat": None}},
        test=zip(sources, targets, strict=True),
        check_languages=False,
    )
    # Some of these tokenizers do not count the start token or the language's as special.
    written = [ids[2 if "forced_bos_token_id" in first else 1 :] for ids in found]
    expected = tokenizer.batch_decode(written, skip_special_tokens=True)
    assert greedy.outputs == [line.replace("<pad>", "").strip() for line in expected]
    return greedy.outputs


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[] if n in ("nllb", "bart") else pytest.mark.slow) for n in ALL]
)
def test_ids_logits_and_greedy_output_are_transformers_also_after_an_export(
    folder_of, tmp_path, name
):
    model = ours(folder_of(name), name)
    outputs = assert_equal_to_transformers(model, folder_of(name), name)
    assert sum(map(str.__eq__, outputs, TARGETS)) >= 2  # So the search had something to find.
    assert t2t.size(folder_of(name))["parameters"] == sum(x.size for x in model.weights().values())
    assert count_parameters(model.metadata.spec()) == sum(x.size for x in model.weights().values())
    exported = t2t.export(
        folder_of(name) if name == "mt5" else model, tmp_path / "out", format="transformers"
    )
    assert_equal_to_transformers(model, exported, name)
    assert ours(exported, name).score(SOURCES, TARGETS) == model.score(SOURCES, TARGETS)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "kept"),
    [
        ("nllb", "tokenizer.json"),
        ("mbart50", "sentencepiece.bpe.model"),
        ("m2m", "vocab.json"),
        ("bart", "vocab.json"),
    ],
)
def test_the_tokenizer_files_of_any_release_give_the_same_ids(folder_of, tmp_path, name, kept):
    """The published folders are older, and list their language tokens without ids."""
    folder, expected = (
        shutil.copytree(folder_of(name), tmp_path / "old"),
        ours(folder_of(name), name),
    )
    (folder / ("sentencepiece.bpe.model" if kept == "tokenizer.json" else "tokenizer.json")).unlink(
        missing_ok=True
    )
    if name in ("mbart50", "m2m"):
        tags = [
            expected.tokenizer.pieces[n] for n in sorted(expected.tokenizer.numbering.tags.values())
        ]
        (folder / "added_tokens.json").unlink(missing_ok=True)
        (folder / "tokenizer_config.json").write_text("{}")
        (folder / "special_tokens_map.json").write_text(
            json.dumps({"additional_special_tokens": tags})
        )
    texts = [*SOURCES, "mañana  <s> </s> deu_Latn __de__ de_DE siempre"], [*TARGETS, "grande"]
    np.testing.assert_equal(ours(folder, name).batch(*texts), expected.batch(*texts))


def test_barts_published_search_is_transformers(folder_of):
    tokenizer, peer, _ = theirs(folder_of("bart"), "bart")
    found = peer.generate(**tokenizer(SOURCES, padding=True, return_tensors="pt"))
    expected = [
        " ".join(line.split()) for line in tokenizer.batch_decode(found, skip_special_tokens=True)
    ]
    assert t2t.load(folder_of("bart")).predict(SOURCES) == expected != TARGETS


def test_a_text_over_the_limit_is_cut_only_if_that_is_asked_for(folder_of, cli):
    text = b"dog\n" + b"big " * 100
    result = cli("predict", folder_of("bart"), stdin=text)
    assert result.status == 2 and "at most 62 tokens, and line 2 has" in result.err
    result = cli("predict", folder_of("bart"), "--truncate", stdin=text)
    assert result.out.count("\n") == 2 and "cut off after 62 tokens" in result.err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--to", "de"], "must be told both languages"),
        (["--from", "en", "--to", "Chinese"], "zho_Hans for Chinese (Simplified) or zho_Hant"),
        (["--from", "en", "--to", "Klingon"], "does not know Klingon"),
    ],
)
def test_a_language_that_is_missing_or_has_two_scripts_is_asked_for(folder_of, cli, flags, message):
    result = cli("translate", folder_of("nllb"), *flags, stdin=b"dog")
    assert (result.status, result.out) == (2, "") and message in result.err
    assert "does not follow these generation settings" in result.err and "num_beams=5" in result.err


@pytest.mark.parametrize(
    ("asked", "tag"), [("ko-KR", "kor_Hang"), ("Pashto", "pbt_Arab"), ("Tagalog", "tgl_Latn")]
)
def test_usual_spellings_find_nllbs_languages(folder_of, asked, tag):
    task = t2t.load(folder_of("nllb")).metadata.task
    assert task.with_languages("en", asked, "NLLB").target_lang == tag


@pytest.mark.slow
def test_a_model_into_english_asks_for_its_source_and_writes_no_other_script(folder_of, tmp_path):
    folder = shutil.copytree(folder_of("mbart50"), tmp_path / "into-english")
    english = t2t.load(folder).tokenizer.numbering.tags["en"]
    (folder / "generation_config.json").write_text(json.dumps({"forced_bos_token_id": english}))
    with pytest.raises(UserError, match="must be told both languages"):
        t2t.load(folder).translate(["rot Hund"])
    with pytest.raises(UserError, match="another script than zh-TW"):
        t2t.load(folder, source_lang="de", target_lang="zh-TW")


def test_a_region_decides_the_script(folder_of):
    model = t2t.load(folder_of("nllb"), source_lang="en-US", target_lang="zh-TW")
    assert model.directions == [("eng_Latn", "zho_Hant")]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["nllb", "mbart"])
def test_real_text_keeps_its_tags_in_translate_int8_and_the_server(folder_of, tmp_path, name):
    small = t2t.quantize(
        folder_of(name), tmp_path / "int8", target_lang="de" if name == "mbart" else None
    )
    for model in folder_of(name), small:
        assert ours(model, name).translate(["<b>red dog</b>"]) == ["<b>rot Hund</b>"]
    with serving(small) as client:
        answer = client.post(
            "/translate", json={"q": "<b>red dog</b>", "source": "en", "target": "de"}
        )
        assert answer.json() == {"translatedText": "<b>rot Hund</b>"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "method"), [("nllb", "lora"), ("m2m", "full"), ("mbart", "full"), ("mbart50", "full")]
)
def test_fine_tuning_with_a_trimmed_vocabulary_learns_and_goes_back_to_transformers(
    folder_of, tmp_path, name, method
):
    pairs = [
        *zip(SOURCES, TARGETS, strict=True),
        ("big", "riesig" if method == "full" else "rot"),
    ] * 40
    data = {
        "source_lang": "en",
        "target_lang": "de",
        "train": pairs,
        "max_length": 24,
        "check_languages": False,
    }
    train = {
        "init": folder_of(name),
        "trim_vocabulary": True,
        "steps": 120,
        "warmup_steps": 10,
        "lr_scale": 0.2,
    }
    train |= {"batch_tokens": 200, "batching": "packed", "devices": 1, "decay": "linear"}
    t2t.train({"data": data, "train": train, "adapt.method": method}, tmp_path / "run")
    model = t2t.load(t2t.merge(tmp_path / "run/model", tmp_path / "merged"))
    assert model.translate(["big", "red dog"]) == [pairs[4][1], "rot Hund"]
    whole = ours(folder_of(name), name).tokenizer
    assert "▁perro" in whole.pieces and "▁perro" not in model.tokenizer.pieces
    assert model.tokenizer.decode(model.tokenizer.encode(["perro"])[0]) == "perro"
    assert len(model.tokenizer.encode(["zwei Katze"])[0]) == len(whole.encode(["zwei Katze"])[0])
    assert_equal_to_transformers(
        model, t2t.export(model, tmp_path / "out", format="transformers"), name
    )


@pytest.mark.slow
def test_a_table_of_texts_fine_tunes_bart_without_languages_and_is_scored_by_rouge(
    folder_of, cli, tmp_path
):
    rows = [
        f"{source} {n},{target.split()[0]}"
        for n in range(60)
        for source, target in zip(SOURCES, TARGETS, strict=True)
    ]
    (tmp_path / "firsts.csv").write_text("\n".join(["source,target", *rows]))
    settings = "train.steps=150", "train.lr_scale=0.1", "train.batch_tokens=200", "train.devices=1"
    result = cli(
        "train",
        "firsts.csv",
        "--init",
        folder_of("bart"),
        *settings,
        "--valid",
        "held-out:8",
        "--test",
        "held-out:8",
    )
    assert (
        result.status == 0
        and "ROUGE-L   100.00" in result.out
        and "Before fine-tuning: ROUGE-1" in result.out
    )
    with serving(tmp_path / "runs/firsts-tuned") as client:
        assert client.post("/predict", json={"q": "two big cat 7"}).json() == {"prediction": "zwei"}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"architectures": ["BartForSequenceClassification"]}, "only models that write text"),
        (
            {"tokenizer_class": "BertTokenizer", "model_type": "mbart"},
            r"tokenizer is a \w+Tokenizer",
        ),
    ],
)
def test_another_head_or_tokenizer_is_refused_without_reading_the_weights(
    folder_of, tmp_path, change, message
):
    folder = shutil.copytree(
        folder_of("bart"), tmp_path / "other", ignore=shutil.ignore_patterns("*.safetensors")
    )
    (folder / "config.json").write_text(
        json.dumps(json.loads((folder / "config.json").read_text()) | change)
    )
    with pytest.raises(UserError, match=message):
        t2t.load(folder)


@pytest.mark.parametrize(
    "name",
    ["nllb", *(pytest.param(n, marks=pytest.mark.slow) for n in ("m2m", "mbart", "mbart50"))],
)
def test_a_new_language_gets_a_token_like_another_and_its_own_subwords(folder_of, tmp_path, name):
    pairs = [("red dog", "ƙwarɗo ɓeɓe"), ("cat", "ɗumɓu"), ("big", "ƴoƴo")] * 40
    data = {"source_lang": "en", "target_lang": "kw", "train": pairs}
    data |= {"max_length": 24, "check_languages": False}
    train = {"init": folder_of(name), "like": "de", "steps": 120, "warmup_steps": 10}
    train |= {"lr_scale": 0.2, "batch_tokens": 200, "batching": "packed", "devices": 1}
    config = {"data": data, "train": train | {"decay": "linear"}}
    start, old = t2t.batches(config).initial_model(), ours(folder_of(name), name)
    new = start.tokenizer.numbering.tags[start.tokenizer.languages[-1]]
    german = old.tokenizer.numbering.tags[old.metadata.task.target_lang]
    np.testing.assert_array_equal(*start.weights()["embeddings.target"][[new, german]])
    assert len(start.tokenizer.encode(["ƙwarɗo ɓeɓe"])[0]) == 3
    assert start.tokenizer.encode(SOURCES) == old.tokenizer.encode(SOURCES)
    t2t.train(config, tmp_path / "run")
    assert t2t.load(tmp_path / "run/model").translate(["cat", "big"]) == ["ɗumɓu", "ƴoƴo"]
    with pytest.raises(UserError, match="frozen embeddings cannot learn a language"):
        t2t.batches(config, "adapt.method=lora")
    with pytest.raises(UserError, match="has this run's languages already"):
        t2t.batches(config, "data.target_lang=de")
    exported = t2t.export(tmp_path / "run", tmp_path / "out", format="transformers")
    assert run_card(exported, "red dog") == "['ƙwarɗo ɓeɓe']"
    assert t2t.load(exported).translate(["cat"]) == ["ɗumɓu"]

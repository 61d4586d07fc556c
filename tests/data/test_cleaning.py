import json
from random import Random

import pytest

from t2t.data.cleaning import WRONG, pair_features
from tests.data.writers import as_csv

EN_DE = "--from", "en", "--to", "de"
GOOD = [
    (
        "The old man is reading a newspaper in the park.",
        "Der alte Mann liest im Park eine Zeitung.",
    ),
    ("Two children are playing with a red ball.", "Zwei Kinder spielen mit einem roten Ball."),
    ("We would like to thank you for your help.", "Wir möchten Ihnen für Ihre Hilfe danken."),
    ("Yes.", "Ja, natürlich."),
]
BAD = {
    "empty": ("Nothing stands beside this.", ""),
    "missing": ("A dog runs.", "#N/A"),
    "mojibake": ("That was a naÃ¯ve question.", "Das war eine naive Frage."),
    "length": ("Again and again. " * 70, "Wieder und wieder. " * 70),
    "copy": ("Press the Enter key to go on", "Press the enter key to go on."),
    "language": ("The weather is very nice today.", "Il fait vraiment très beau aujourd'hui."),
    "ratio": ("No.", "Das ist ein viel zu langer Satz, um so ein kurzes Wort zu übersetzen."),
    "duplicate": GOOD[0],
    "overlap": ("Where is the station?", "Wo ist denn der Bahnhof?"),
}


def dropped(cli, *arguments):
    result = cli("data", "show", "--dropped", *arguments)
    assert result.status == 0, result.err
    return [json.loads(line) for line in result.out.splitlines()]


def stats(cli, *arguments):
    return json.loads(cli("data", "stats", "--json", *arguments).out)


def test_each_fault_is_listed_and_counted_under_its_reason(cli, tmp_path):
    as_csv(tmp_path / "a.csv", [*GOOD, *BAD.values()])
    as_csv(tmp_path / "test.csv", [("where is the station", "Wo ist der Bahnhof?")])
    arguments = "a.csv", *EN_DE, "--test", "test.csv"
    listed = [(row["reason"], row["line"]) for row in dropped(cli, *arguments)]
    assert listed == [(reason, line) for line, reason in enumerate(BAD, 6)]
    found = stats(cli, *arguments)
    assert (found["pairs"], found["kept"], found["words"]["source"]["longest"]) == (13, 4, 210)
    assert found["dropped"] == dict.fromkeys(BAD, 1) | {"valid": 0, "test": 0}
    assert "Il fait vraiment" in cli("data", "stats", *arguments).out


def test_error_cells_and_mojibake_are_dropped_but_words_that_resemble_them_stay(cli, tmp_path):
    errors = "#N/A", "#VALUE!", "#DIV/0!", "#NV", "#ЗНАЧ!", "Err:502", "NULL", "NaN"
    garbled = "GrÃ¶ÃŸe", "geht’s".encode().decode("cp1252"), "Gr\ufffd\ufffde"
    words = [("zero", "null"), ("ZERO", "NULL"), ("well", "NA"), ("No. 1", "#1")]
    words += [("#wow!", "#toll!"), ("“big”", "„groß“"), ("Sao Paulo city", "SÃO PAULO")]
    damaged = [(f"cell {n}", cell) for n, cell in enumerate(errors + garbled)]
    as_csv(tmp_path / "a.csv", [*words, *damaged, ("NULL", "Haus")])
    reasons = [row["reason"] for row in dropped(cli, "a.csv", *EN_DE)]
    assert reasons == ["missing"] * len(errors) + ["mojibake"] * len(garbled) + ["missing"]


def test_a_table_that_was_joined_on_in_another_language_is_dropped(cli, tmp_path):
    as_csv(tmp_path / "a.csv", [*GOOD, ("English", "French"), BAD["language"]])
    assert [row["reason"] for row in dropped(cli, "a.csv", *EN_DE)] == ["language"]


def test_a_language_without_spaces_is_neither_lopsided_nor_foreign(cli, tmp_path):
    translations = {
        "zh": ["老人正在公园里看报纸。", "两个孩子在玩一个红色的球。", "我们想感谢您的帮助。"],
        "ja": [
            "老人は公園で新聞を読んでいます。",
            "二人の子供が赤いボールで遊んでいます。",
            "ご協力に感謝いたします。",
        ],
        "th": [
            "ชายชรากำลังอ่านหนังสือพิมพ์ในสวน",
            "เด็กสองคนกำลังเล่นลูกบอลสีแดง",
            "เราขอขอบคุณสำหรับความช่วยเหลือของคุณ",
        ],
    }
    for language, lines in translations.items():
        rows = (f"{pair[0]}\t{line}\n" for pair, line in zip(GOOD, lines, strict=False))
        (tmp_path / "a.tsv").write_text("".join(rows), "utf-8")
        assert stats(cli, "a.tsv", "--from", "en", "--to", language)["kept"] == 3


def test_kanji_and_foreign_names_are_trained_on_but_never_held_out(cli, tmp_path):
    plain = [
        (
            f"{animal}は毎朝、川のそばを歩いています。",
            f"The {name} walks by the river every morning.",
        )
        for animal, name in zip(
            "犬猫馬牛鹿熊", ["dog", "cat", "horse", "cow", "deer", "bear"], strict=True
        )
    ]
    misleading = [
        ("国立大学法人理事会議事録第三巻", "The third volume of the university board's minutes"),
        ("まつやま駅から、はしもと駅まで", "Matsuyama-eki - Kawanishi - Hashimoto-eki"),
    ]
    foreign = [
        ("这个孩子们说他们还没有吃饭。", "The children say that they have not eaten yet."),
        ("今日はとても天気が良いですね。", "Il fait vraiment très beau aujourd'hui."),
    ]
    rows = [*plain, *misleading, *foreign]
    (tmp_path / "a.tsv").write_text("".join(f"{a}\t{b}\n" for a, b in rows), "utf-8")
    assert (pair_features(misleading, ("ja", "en"))["language"] >= WRONG).any(axis=1).all()
    held_out = "--valid", "held-out:2", "--test", "held-out:3"
    corpus = "a.tsv", "--from", "ja", "--to", "en", "--columns", "1,2"
    listed = dropped(cli, *corpus, *held_out)
    assert [row["line"] for row in listed if row["reason"] == "language"] == [9, 10]
    assert {row["line"] for row in listed}.isdisjoint({7, 8})
    too_many = cli("data", "stats", *corpus, "--valid", "held-out:3", "--test", "held-out:3")
    assert "has 6 usable pairs" in too_many.err


@pytest.mark.parametrize(
    ("pair", "languages"),
    [
        (("Der Hund schläft im Garten.", "Le chien dort dans le jardin."), ("en", "fr")),
        (("EL PERRO DUERME EN EL JARDÍN.", "Le chien dort dans le jardin."), ("en", "fr")),
        (("El Perro Duerme En El Jardín.", "Le chien dort dans le jardin."), ("en", "fr")),
        (("Le Chien Dort Dans Le Jardin.", "The dog sleeps in the garden."), ("ja", "en")),
        (("Собака Спит В Нашем Саду Весь День", "Le chien dort dans le jardin."), ("en", "fr")),
        (("我昨天买了一部新的iPhone手机。", "J'ai acheté un iPhone hier."), ("en", "fr")),
        (("我的朋友今天在北京工作。", "我朋友今天在北京上班。"), ("ja", "zh")),
    ],
)
def test_foreign_text_is_not_excused_as_names_or_kanji(pair, languages):
    (features,) = pair_features([pair], languages)
    assert features["language"][0] >= WRONG and not features["is_excused"]


def test_names_that_both_sides_share_are_excused():
    names = "Jyväskylä, Hämeenlinna, Lappeenranta, Seinäjoki"
    (features,) = pair_features([(f"By {names}", f"Par {names}")], ("en", "fr"))
    assert features["language"][0] >= WRONG and features["is_excused"]


def test_a_language_that_the_identifier_lacks_is_not_judged(cli, tmp_path):
    (tmp_path / "a.tsv").write_text("".join(f"{source}\t{target}\n" for source, target in GOOD))
    result = cli("data", "stats", "--json", "a.tsv", "--from", "en", "--to", "tlh")
    assert json.loads(result.out)["kept"] == 4
    assert "does not know tlh" in result.err


def test_words_that_differ_in_a_vowel_mark_are_not_alike(cli, tmp_path):
    (tmp_path / "a.tsv").write_text("boy\tलड़का\ngirl\tलड़की\n", "utf-8")
    (tmp_path / "test.tsv").write_text("boys\tलड़के\n", "utf-8")
    assert stats(cli, "a.tsv", "--from", "en", "--to", "hi", "--test", "test.tsv")["kept"] == 2


def test_swapped_columns_are_noticed(cli, tmp_path):
    as_csv(tmp_path / "a.csv", [pair[::-1] for pair in GOOD * 5])
    result = cli("data", "stats", "a.csv", *EN_DE)
    assert result.status == 2 and "--columns 2,1" in result.err


def test_held_out_pairs_have_no_look_alike_in_training_whatever_the_order(cli, tmp_path):
    random = Random(0)
    words = ["".join(random.choices("abcdefgh", k=6)) for _ in range(200)]
    pairs = [(f"a {word}{end}", f"e {word}{end}") for word in words for end in ("", "!", " .")]
    chosen = []
    for _ in range(2):
        random.shuffle(pairs)
        as_csv(tmp_path / "a.csv", pairs)
        rows = dropped(cli, "a.csv", *EN_DE, "--valid", "held-out:10", "--test", "held-out:5")
        held = {row["source"]: row["reason"] for row in rows if row["reason"] != "overlap"}
        kept = {source for source, _ in pairs} - {row["source"] for row in rows}
        assert sorted(held.values()) == ["test"] * 5 + ["valid"] * 10
        assert not {source[:8] for source in held} & {source[:8] for source in kept}
        assert len(kept) >= 600 - 3 * 15
        chosen.append(held)
    assert chosen[0] == chosen[1]


@pytest.mark.parametrize(
    ("corpus", "least", "most"),
    [("multi30k/train", 0, 0.01), ("commoncrawl/train.10k", 0.05, 0.15)],
)
def test_cleaning_spares_clean_text_and_not_noisy(cli, real_data, corpus, least, most):
    found = stats(cli, real_data / corpus, *EN_DE)
    assert least <= 1 - (found["kept"] + found["dropped"]["duplicate"]) / found["pairs"] < most

"""Several references, and scripts without spaces. sacreBLEU itself gives the expected scores."""

import gzip
import json
import sys

import pytest
import sacrebleu

import t2t

OUTPUT = ["Der Zug fährt am Mittag ab.", "Wir haben frisches Brot gekauft."]
FIRST = [OUTPUT[0], "Es wurde neues Gebäck von uns erworben."]
SECOND = ["Mittags geht die Bahn.", OUTPUT[1]]
UNSPACED = {
    "zh": ("zh", "火车中午出发，我们买了面包。", "火车中午离开，我们买了面包。"),
    "ja": (
        "char",
        "電車は正午に出ます。パンを買いました。",
        "電車は正午に来ます。パンを買いました。",
    ),
    "bo": ("char", "ང་ཚོས་བག་ལེབ་ཉོས་པ་ཡིན།", "ང་ཚོས་ཀུ་ཤུ་ཉོས་པ་ཡིན།"),
    "km": ("char", "យើងបានទិញនំប៉័ងថ្មី", "យើងបានទិញផ្លែឈើថ្មី"),
    "my": ("char", "ကျွန်တော်ပေါင်မုန့်ဝယ်ခဲ့တယ်", "ကျွန်တော်ငှက်ပျောသီးဝယ်ခဲ့တယ်"),
    "ko": ("ko-mecab", "우리는 신선한 빵을 샀습니다.", "우리가 신선한 빵을 샀습니다."),
}


def write(folder, **files):
    for name, lines in files.items():
        (folder / name).write_text("".join(f"{line}\n" for line in lines), "utf-8")


def test_every_reference_counts(cli, tmp_path):
    write(tmp_path, mine=OUTPUT, one=FIRST, two=SECOND)
    scores = json.loads(
        cli("score", "--reference", "one", "--reference", "two", "mine", "--json").out
    )
    assert scores["bleu"] == pytest.approx(100) and "nrefs:2" in scores["signature"]
    worse = [line[4:] for line in OUTPUT]
    expected = sacrebleu.corpus_chrf(worse, [FIRST, SECOND]).score
    assert t2t.score(worse, [FIRST, SECOND]).chrf == pytest.approx(expected)


def test_eval_takes_several_references_and_keeps_them(cli, finished_run, tmp_path):
    right = t2t.load(finished_run).translate(sources := ["big red dog runs", "two big cat runs"])
    write(tmp_path, source=sources, one=right, two=["Hund", "Katze"])
    files = "--source", "source", "--reference", "one", "--reference", "two", "--output", "out"
    assert json.loads(cli("eval", finished_run, *files, "--json").out)["bleu"] == pytest.approx(100)
    assert (tmp_path / "out/reference-2.de").read_text() == "Hund\nKatze\n"


def test_a_reference_of_another_length_is_refused(cli, tmp_path):
    write(tmp_path, mine=OUTPUT, one=FIRST[:1], two=SECOND)
    assert "one has 1" in cli("score", "--reference", "one", "--reference", "two", "mine").err


@pytest.mark.parametrize(
    "arguments",
    [
        ["eval", "run", "--test", "a.tsv", "--test", "b.tsv"],
        ["translate", "run", "--input", "a", "--input=b"],
        ["data", "show", "a.tsv", "--from", "en", "--to", "de", "--to", "fr"],
        ["train", "demo", "data.test=a", "data.test=b"],
        ["train", "demo", "--init", "a", "train.init=b"],
        ["eval", "run", "--split", "valid", "--test", "a.tsv"],
    ],
)
def test_no_value_is_dropped_in_silence(cli, arguments):
    result = cli(*arguments)
    causes = "takes one value", "different values", "given twice", "Leave it out"
    assert result.status == 2 and any(cause in result.err for cause in causes)


@pytest.mark.parametrize(
    ("language", "name"),
    [("zh", "ref.zh.gz"), ("zh", "ref.zh-CN"), ("zh", "ref.md"), ("bo", "ref.bo")]
    + [(language, "ref.txt") for language in UNSPACED],
)
def test_bleu_s_tokeniser_suits_the_script(cli, tmp_path, language, name):
    if language == "ko":
        pytest.importorskip("mecab_ko", reason="needs the extra ko")
    tokeniser, output, reference = UNSPACED[language]
    write(tmp_path, mine=[output])
    compress = gzip.compress if name.endswith(".gz") else bytes
    (tmp_path / name).write_bytes(compress(reference.encode()))
    expected = sacrebleu.corpus_bleu([output], [[reference]], tokenize=tokeniser).score
    assert (
        json.loads(cli("score", "--reference", name, "mine", "--json").out)["bleu"] == expected > 20
    )


def test_korean_without_its_extra_names_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "mecab_ko", None)
    monkeypatch.delitem(sys.modules, "sacrebleu.tokenizers.tokenizer_ko_mecab", raising=False)
    with pytest.raises(t2t.UserError, match="EXTRAS=ko"):
        t2t.score(["빵"], ["빵"], language="ko")
    del sys.modules["sacrebleu.tokenizers.tokenizer_ko_mecab"]

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import t2t
from t2t.data import formats, splits, store
from t2t.data import store as preparing
from t2t.data.corpora import two_files
from t2t.data.formats import CorpusFormat
from t2t.data.text import write_lines
from t2t.data.tokenizers import subword
from tests import toys


@pytest.fixture
def prepare(tmp_path, monkeypatch, empty_cache):
    monkeypatch.chdir(tmp_path)
    toys.write_corpus(tmp_path / "words", 50)

    def prepare(corpus, *overrides):
        settings = f"data.train={corpus}", "data.valid=", "data.test=", *overrides
        data = t2t.load_config("demo", *settings).data
        return preparing.prepare(data, splits.gather_for_training(data))

    return prepare


def pairs_in(data):
    def text(side, index):
        return data.tokenizer.decode(
            side.values[side.offsets[index] : side.offsets[index + 1]].tolist()
        )

    return [(text(data.source, i), text(data.target, i)) for i in range(len(data.source))]


def test_the_store_holds_the_pairs_of_each_part_as_often_as_its_weight(
    prepare, tmp_path, monkeypatch
):
    monkeypatch.setattr(formats, "_BLOCK_LINES", 7)
    write_lines(tmp_path / "a.txt", ["½ a cat"])
    write_lines(tmp_path / "b.txt", ["½ Katze"])
    data = prepare("[words, {source: a.txt, target: b.txt, weight: 2}]")
    words = [(tmp_path / f"words.{side}").read_text("utf-8").splitlines() for side in ("en", "de")]
    assert pairs_in(data) == [*zip(*words, strict=True), *[("½ a cat", "½ Katze")] * 2]


def test_sides_are_chosen_by_language_and_shown(prepare, capsys):
    source, target = pairs_in(prepare("words", "data.source_lang=de", "data.target_lang=en"))[0]
    assert source.split() == [toys.WORDS[word] for word in target.split()]
    assert f"de: {source}\n  en: {target}" in capsys.readouterr().err


def test_every_dropped_pair_is_counted_by_reason(prepare, tmp_path, capsys):
    write_lines(tmp_path / "odd.en", ["dog", "", "dog " * 9, "dog dog", "dog dog dog"])
    write_lines(tmp_path / "odd.de", ["Hund", "Hund", "Hund " * 9, "Hund", "Hund Hund"])
    data = prepare("odd", "data.max_length=9", "data.max_length_ratio=1.5")
    assert pairs_in(data) == [("dog", "Hund"), ("dog dog dog", "Hund Hund")]
    reasons = "1 with an empty side, 1 over data.max_length=9, 1 over data.max_length_ratio=1.5"
    assert reasons in capsys.readouterr().err


def test_the_vocabulary_shrinks_to_fit_a_small_corpus_and_says_so(prepare, capsys):
    assert prepare("words", "data.vocab_size=37000").tokenizer.size < 500
    assert "shrinks" in capsys.readouterr().err


def test_the_vocabularys_sample_comes_from_the_whole_corpus(tmp_path):
    write_lines(tmp_path / "numbers", map(str, range(10_000)))
    parts = [two_files(tmp_path / "numbers", tmp_path / "numbers")] * 2
    sample = list(splits.Splits(None, {"train": parts}, {}, {}, None).sample(500))
    assert len(sample) == 500 and len(set(sample)) > 480
    assert sum(int(source) >= 5000 for source, _ in sample) == pytest.approx(250, abs=40)


def test_the_cache_goes_by_content_and_settings(prepare, tmp_path):
    first = prepare("words").folder
    for side in "en", "de":
        shutil.copy(tmp_path / f"words.{side}", tmp_path / f"copy.{side}")
    assert prepare("copy").folder == first
    assert prepare("words", "data.max_length=3").folder != first
    toys.write_corpus(tmp_path / "words", 50, seed=1)
    assert prepare("words").folder != first


@pytest.mark.parametrize("file", ["source.values", "manifest.json"])
def test_a_truncated_cache_entry_is_made_again(prepare, file):
    data = prepare("words")
    expected = pairs_in(data)
    (data.folder / file).write_bytes((data.folder / file).read_bytes()[:10])
    assert pairs_in(prepare("words")) == expected


def test_several_calls_at_once_share_one_cache(prepare, capsys):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(prepare, ["words"] * 4))
    assert [len(data.source) for data in results] == [50] * 4
    assert capsys.readouterr().err.count("Learning the vocabulary") == 1


def test_t2t_data_is_searched_and_never_written_to(prepare, tmp_path, monkeypatch):
    (tmp_path / "named").mkdir()
    toys.write_corpus(tmp_path / "named" / "other", 7)
    monkeypatch.setenv("T2T_DATA", str(tmp_path / "named"))
    assert len(prepare("other").source) == 7
    assert sorted(path.name for path in (tmp_path / "named").iterdir()) == ["other.de", "other.en"]


def test_several_processes_make_the_same_store(prepare, tmp_path, monkeypatch):
    alone = prepare("words")
    expected = pairs_in(alone)
    shutil.rmtree(alone.folder.parents[1])
    monkeypatch.setattr(subword, "_MANY_WORDS", 1)
    monkeypatch.setattr(formats, "_BLOCK_LINES", 7)
    monkeypatch.setattr(CorpusFormat, "pairs_per_worker", 10)
    together = prepare("words")
    assert (pairs_in(together), together.folder) == (expected, alone.folder)


def test_the_first_bad_line_is_named_though_the_vocabulary_samples_another(prepare, tmp_path):
    (tmp_path / "words.de").write_bytes(b"Hund\n" * 40 + b"\xe4\n" * 10)
    with pytest.raises(t2t.UserError, match="words.de, line 41 is not UTF-8"):
        prepare("words", "data.vocab_sample=1")


def test_an_interruption_costs_only_its_own_stage(prepare, monkeypatch, capsys):
    def interrupted(folder, *_):
        (folder / "source.values").write_bytes(b"half")
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(store, "write", interrupted)
        prepare("words")
    assert len(prepare("words").source) == 50
    assert capsys.readouterr().err.count("Learning the vocabulary") == 1


def test_data_prepared_on_one_machine_is_used_on_another(cli, tmp_path, monkeypatch, empty_cache):
    arguments = "prepare", "demo", "data.train=synthetic:valid"
    assert cli(*arguments, "--output", "carried").status == 0
    shutil.rmtree(empty_cache)
    monkeypatch.setenv("T2T_DATA", "carried")
    assert cli(*arguments).out.startswith(str(tmp_path / "carried" / "stores"))
    assert not empty_cache.exists()

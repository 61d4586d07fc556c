import gzip
import json
import shutil
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import t2t
from t2t import UserError
from t2t.data.plain_text import read_plain_text
from t2t.data.text import read_lines
from t2t.inference.dispatch import Candidate
from t2t.runs.run_folder import Run
from t2t.tools.student import with_noise
from t2t.training.variants import synthetic
from tests import toys
from tests.interop import saved

GERMAN = [f"Der Hund läuft heute zum {n}. Mal über die große Wiese." for n in range(30)]
NO_CHECK = "--no-language-check"


def toy_text(path, language, lengths=(4,)):
    """Every synthetic sentence of so many words."""
    words = list(toys.WORDS.values() if language == "de" else toys.WORDS)
    lines = [" ".join(line) for length in lengths for line in product(words, repeat=length)]
    path.write_text("".join(f"{line}\n" for line in lines), "utf-8")
    return lines


def test_paragraphs_become_clean_sentences_apart_from_the_test_text(tmp_path):
    file = tmp_path / "news.de.gz"
    lines = ["Es regnet stark. Wir bleiben zu Hause.", "", "#N/A", *GERMAN, GERMAN[0]]
    lines += ["The weather was really quite awful in London yesterday.", "DAS IST EIN TEST"]
    file.write_bytes(gzip.compress("\r\n".join(lines).encode("utf-8-sig")))
    text = read_plain_text([file], "de", [("A test.", "Das ist ein Test. Wir bleiben zu Hause.")])
    assert list(text) == ["Es regnet stark.", *GERMAN]


def test_a_test_sentence_is_found_when_it_is_joined_to_a_headline(tmp_path):
    file, tested = tmp_path / "news.de", "Sie liegen keine hundert Meter auseinander."
    file.write_text("\n".join([f"Mehr Sicherheit für alle {tested}", *GERMAN]), "utf-8")
    assert list(read_plain_text([file], "de", [("They are close.", tested)])) == GERMAN


@pytest.mark.parametrize("name", ["tickets.csv", "film.srt", "text.tar.gz"])
def test_tables_subtitles_and_archives_are_no_plain_text(tmp_path, name):
    (tmp_path / name).write_text("\n".join(GERMAN), "utf-8")
    with pytest.raises(UserError, match="and not plain text"):
        read_plain_text([tmp_path / name], "de")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("\n".join(GERMAN), "should be in English, but looks like German"),
        ("a\tb\nc\td\n", "looks like a table"),
        ("\n \n", "is empty"),
        ("red dog\n", "Give at least 1,000"),
        (None, "does not exist"),
    ],
)
def test_bad_text_is_named_before_any_training(cli, finished_run, tmp_path, content, cause):
    if content:
        (tmp_path / "news.txt").write_text(content, "utf-8")
    result = cli("distill", finished_run, "news.txt")
    assert result.status == 2 and cause in result.err
    assert not (tmp_path / "runs").exists()


def test_a_budget_that_is_too_small_says_what_suffices(cli, config_file, tmp_path):
    toy_text(tmp_path / "more.de", "de")
    corpus = config_file.parent / "train", "--from", "en", "--to", "de", NO_CHECK
    result = cli("train", *corpus, "--back-translate", "more.de", "--minutes", 1)
    assert result.status == 2 and "Give --minutes 3 or more" in result.err
    assert not (tmp_path / "runs").exists()


def test_degenerate_translations_are_counted_and_no_block_is_translated_twice(
    finished_run, empty_cache, monkeypatch, capsys
):
    outputs = {"red dog": "rot Hund", "two big red cat runs": "zwei zwei " * 3}
    outputs |= {"big cat runs": "big cat runs", "red big dog runs two big cat": "rot"}
    outputs |= {"dog": "Hund", "cat": "Katze", "two": "zwei"}
    asked = []

    def answer_lines(task, block, split):
        asked.append(block)
        if len(asked) == 2:
            raise KeyboardInterrupt
        return [[Candidate(outputs[line], 0)] for line in block]
        yield

    monkeypatch.setattr(synthetic, "answer_lines", answer_lines)
    monkeypatch.setattr(synthetic, "_BLOCK_SENTENCES", 4)
    translator = synthetic.Translator.of(str(finished_run), ("en", "de"), None)
    sentences = [*list(outputs)[-3:], *list(outputs)[:-3]]
    with pytest.raises(KeyboardInterrupt):
        translator.translate(sentences, 7)
    folders = translator.translate(sentences, 7)
    assert asked == [sentences[:4], sentences[4:], sentences[4:]]
    assert [line for f in folders for line in read_lines(f / "original")] == sentences[:4]
    assert "1 looping, 1 far too short or long, 1 untranslated" in capsys.readouterr().err


def test_back_translation_adds_marked_pairs_and_compares_with_a_baseline(
    cli, config_file, tmp_path
):
    more = toy_text(tmp_path / "more.de", "de")
    command = "train", config_file, "--back-translate", "more.de", NO_CHECK, "--run", "run"
    result = cli(*command)
    assert result.status == 0, result.err
    assert "Without back-translation: sacreBLEU" in result.out
    assert "With back-translation: sacreBLEU" in result.out and "better by" not in result.out
    batches = t2t.batches(tmp_path / "run/config.yaml")
    store = batches._data
    pairs = [
        [
            batches.tokenizer.decode(side.take(rows).values[:-1])
            for side in (store.source, store.target)
        ]
        for rows in np.arange(len(store.source))[:, None]
    ]
    marked = {target: source for source, target in pairs if source.startswith(synthetic.MARK)}
    scored = {target for each in batches.sets.values() for _, target in each}
    assert len(marked) > 1000 and marked.keys() <= set(more) - scored
    assert marked["zwei groß Katze läuft"] == f"{synthetic.MARK} two big cat runs"
    assert cli(*command).status == 0 and len(Run(tmp_path / "run").record().starts) == 2
    toy_text(tmp_path / "more.de", "de", (3, 4))
    assert "data.back_translate holds other text" in cli(*command).err


def test_a_student_without_references_is_scored_against_its_teacher(cli, finished_run, tmp_path):
    toy_text(tmp_path / "news.en", "en", (3, 4))
    teacher = t2t.load(finished_run).save(tmp_path / "teacher")
    command = "distill", teacher, "news.en", NO_CHECK, "train.steps=60", "train.devices=2"
    result = cli(*command)
    assert result.status == 0, result.err
    assert "against the teacher's translations" in result.out
    teachers, students = (row.split()[-4:] for row in result.out.splitlines()[-3:-1])
    assert float(teachers[0]) > 99 and float(students[1]) > 50
    train, test = (set(read_lines(tmp_path / f"runs/news-pairs/{n}.en")) for n in ("train", "test"))
    assert not train & test and any(map(str.isupper, train))
    assert json.loads((tmp_path / "runs/news/model/config.json").read_text())["decode"]["beam"] == 1
    assert "has made all its 60 steps" in cli(*command).err
    toy_text(tmp_path / "news.en", "en", (2, 3, 4))
    assert "was made with another teacher, text or test" in cli(*command).err


def test_a_student_takes_no_test_set_that_its_text_was_not_cleaned_of(cli, finished_run, tmp_path):
    toy_text(tmp_path / "news.en", "en")
    result = cli("distill", finished_run, "news.en", NO_CHECK, "data.test=mine.tsv")
    assert result.status == 2 and "--test" in result.err


def test_a_students_corpus_is_as_private_as_its_test_set_and_outlives_a_kill(
    cli, finished_run, tmp_path
):
    toy_text(tmp_path / "news.en", "en")
    (tmp_path / "secret.tsv").write_text("big cat\tgroß Katze\n" * 3, "latin-1")
    (tmp_path / "secret.tsv").chmod(0o600)
    (tmp_path / "runs/news-pairs/.t2t-unfinished").mkdir(parents=True)
    options = "--test", "secret.tsv", "--encoding", "latin-1", "train.steps=2", "train.devices=2"
    result = cli("distill", finished_run, "news.en", NO_CHECK, *options)
    assert result.status == 0, result.err
    copy = tmp_path / "runs/news-pairs/test.de"
    assert "groß Katze" in copy.read_text("utf-8") and not copy.stat().st_mode & 0o077


def test_scoring_on_training_pairs_gets_a_warning(cli, finished_run, config_file, tmp_path):
    (tmp_path / "new.tsv").write_text("a small bird\tein kleiner Vogel\n" * 3, "utf-8")
    for corpus, is_warned in (config_file.parent / "train", True), ("new.tsv", False):
        result = cli("eval", finished_run, "--test", corpus, NO_CHECK)
        assert result.status == 0 and ("has trained on" in result.err) == is_warned


def test_a_users_run_is_not_taken_for_the_baseline(cli, config_file, finished_run, tmp_path):
    toy_text(tmp_path / "more.de", "de")
    shutil.copytree(finished_run, tmp_path / "run-baseline")
    result = cli("train", config_file, "--back-translate", "more.de", NO_CHECK, "--run", "run")
    assert result.status == 2 and "run-baseline, which is in use" in result.err


def test_a_one_way_starting_model_needs_a_back_translator(cli, config_file, tmp_path):
    toy_text(tmp_path / "more.de", "de")
    corpus = config_file.parent / "train", "--from", "en", "--to", "de", NO_CHECK
    init = saved.marian(tmp_path / "marian")
    result = cli("train", *corpus, "--back-translate", "more.de", "--init", init)
    assert result.status == 2 and "data.back_translator=MODEL" in result.err


def test_a_teacher_may_not_replace_back_translated_text():
    settings = "data.back_translate=more.de", "distill.teacher=big", "distill.method=both"
    with pytest.raises(UserError, match=r"would replace the text of data\.back_translate"):
        t2t.load_config("demo", *settings)


def test_python_takes_a_list_of_sentences(finished_run, tmp_path):
    with pytest.raises(UserError, match="Cleaning leaves 2 of the sentences"):
        t2t.distill(finished_run, ["a small bird", "an old horse"], run=tmp_path / "run")


@given(st.lists(st.tuples(st.text(min_size=1), st.text(min_size=1)), max_size=40))
def test_noise_keeps_every_clean_pair_in_order_and_changes_targets_only_by_a_stop(pairs):
    noisy = list(with_noise(pairs))
    remaining = iter(noisy)
    assert all(pair in remaining for pair in pairs)
    targets = {target for _, target in pairs}
    assert all(t in targets or any(t == each[:-1] for each in targets) for _, t in noisy)

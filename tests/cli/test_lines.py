"""`translate` on text that is not one tidy sentence a line."""

import gzip
import os
import subprocess

import pytest
from xopen import xopen

import t2t
from t2t.data.tokenizers.subword import learn
from t2t.tasks.translation import Translation
from tests.toys import T2T


@pytest.mark.parametrize("text", ["今天天气很好我们去公园" * 9, "เด็กสองคนกำลังเล่นลูกบอล" * 9])
def test_long_text_without_spaces_is_cut_between_characters(text):
    tokenizer = learn(["今天天气很好", "the quick brown fox"] * 9, 300)
    (parts,) = Translation(tokenizer, "zh", "en", max_length=16).encode([text])
    assert max(map(len, parts)) <= 16
    assert "".join(map(tokenizer.decode, parts)) == text


def test_a_document_keeps_its_lines_and_is_translated_sentence_by_sentence(cli, finished_run):
    model = t2t.load(finished_run)
    one, two = model.translate(["red dog!", "Two big cat!"])
    text = b"\xef\xbb\xbfred dog! Two big cat!\r\n\r\n  \r\nred dog!"
    assert cli("translate", finished_run, stdin=text).out == f"{one} {two}\n\n\n{one}\n"
    (whole,) = model.translate(["red dog! Two big cat!"], split=False)
    assert cli("translate", finished_run, "--no-split", stdin=text).out.startswith(f"{whole}\n")
    assert whole != f"{one} {two}"


def test_the_output_appears_whole_or_not_at_all(cli, finished_run, tmp_path):
    (tmp_path / "out").write_text("earlier")
    text = b"red dog\n" + b" " * 2**20 + b"\n\xff"  # The first line is translated before the fault.
    result = cli("translate", finished_run, "--output", "out", stdin=text)
    assert result.status == 2 and "line 3 is not UTF-8" in result.err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.parametrize("name", ["out.gz", "out.zst"])
def test_input_and_output_may_be_packed(cli, finished_run, tmp_path, name):
    (tmp_path / "in.gz").write_bytes(gzip.compress(b"red dog\n"))
    cli("translate", finished_run, "--input", "in.gz", "--output", name)
    with xopen(tmp_path / name, threads=0) as file:
        assert file.read() == "rot Hund\n"


def test_a_terminal_is_answered_before_its_next_line(finished_run):
    keyboard, terminal = os.openpty()
    command = [*T2T, "translate", finished_run]
    with subprocess.Popen(command, stdin=terminal, stdout=subprocess.PIPE) as process:
        for line, answer in (b"red dog\n", b"rot Hund\n"), (b"two cat\n", b"zwei Katze\n"):
            os.write(keyboard, line)
            assert process.stdout.readline() == answer
        os.write(keyboard, b"\x04")
    assert process.returncode == 0

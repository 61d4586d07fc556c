import re
import unicodedata
from random import Random

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from t2t import UserError
from t2t.data.corpora import two_files
from t2t.data.sides import Ragged
from t2t.data.text import normalize, read_lines, write_lines
from t2t.data.tokenizers.subword import learn


@pytest.mark.parametrize(
    "saved",
    [
        "süß eins\nzwei\n",
        "süß eins\nzwei",
        "süß eins\r\nzwei\r\n",
        "süß eins\rzwei\r",
        "\ufeffsüß eins\nzwei\n",
        "su\u0308ß eins\nzwei\n",
        " süß\u00a0\teins \nzwei\n",
        "süß\reins\nzwei\n",
        "süß\u0085eins\nzwei\n",
        "süß\u2028eins\nzwei\n",
    ],
)
def test_a_file_gives_the_same_lines_however_it_was_saved(tmp_path, saved):
    (tmp_path / "file").write_bytes(saved.encode())
    assert list(read_lines(tmp_path / "file")) == ["süß eins", "zwei"]


@pytest.mark.parametrize(("encoding", "line"), [("latin-1", 2), ("utf-16", 1)])
def test_another_encoding_is_refused_with_its_line(tmp_path, encoding, line):
    (tmp_path / "file").write_bytes("eins\nsüß\n".encode(encoding))
    with pytest.raises(UserError, match=f"file, line {line} is not UTF-8"):
        list(read_lines(tmp_path / "file"))


def test_unequal_files_are_refused_with_the_place_of_the_slip(tmp_path):
    random = Random(0)
    lines = ["x" * random.randint(5, 200) for _ in range(2000)]
    write_lines(tmp_path / "en", lines)
    write_lines(tmp_path / "de", lines[:1233] + lines[1234:])
    with pytest.raises(UserError, match=r"(?s)2,000 lines but .*de has 1,999.*near line 1,234"):
        list(two_files(tmp_path / "en", tmp_path / "de"))


def test_blank_lines_at_the_end_of_one_file_shift_nothing(tmp_path):
    write_lines(tmp_path / "en", ["one", "", "two", "", ""])
    write_lines(tmp_path / "de", ["eins", "", "zwei"])
    pairs = list(two_files(tmp_path / "en", tmp_path / "de"))
    assert pairs == [("one", "eins"), ("", ""), ("two", "zwei")]


@pytest.fixture(scope="module")
def tokenizer():
    return learn(["the quick brown fox", "der schnelle braune Fuchs"] * 9, 320)


@given(st.text())
@settings(max_examples=500)
@example("½ … ﬁ 日本語 🙂")
@example("▁a ▁ b▁")
@example("</s> <unk> <pad> <0x41> \x00 \ufffd ⁇")
def test_encoding_then_decoding_returns_the_text(tokenizer, text):
    (ids,) = tokenizer.encode([text])
    assert tokenizer.decode(ids) == normalize(text)
    assert ids.index(tokenizer.end_id) == len(ids) - 1
    assert not {tokenizer.unknown_id, tokenizer.pad_id} & set(ids)


def test_no_token_can_break_a_line(tokenizer):
    letter = tokenizer.encode(["e"])[0][:-1]
    for token in range(tokenizer.size):
        assert len(tokenizer.decode([*letter, token, *letter]).splitlines()) == 1


def test_a_vocabulary_too_small_for_the_alphabet_names_the_size_it_needs():
    with pytest.raises(UserError, match="data.vocab_size is 300.* need 4"):
        learn([chr(0x4E00 + index) for index in range(200)], 300)


@given(st.lists(st.text() | st.text("the quick ▁fox\n"), min_size=1))
def test_encoding_by_word_gives_sentencepiece_s_own_ids(tokenizer, texts):
    by_word, whole = (
        tokenizer.encode_corpus([*map(normalize, texts)]),
        Ragged.of(tokenizer.encode(texts)),
    )
    assert by_word.values.tolist() == whole.values.tolist()
    assert by_word.offsets.tolist() == whole.offsets.tolist()


@given(st.text(st.sampled_from("a ä\t\r\n\xa0\u0308\u200b\u2028\u3000")) | st.text())
def test_normalising_composes_accents_and_leaves_single_plain_spaces(text):
    assert normalize(text) == re.sub(r"\s+", " ", unicodedata.normalize("NFC", text)).strip(" ")

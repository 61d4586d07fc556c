import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import t2t
from t2t import UserError
from t2t.data import vectors
from t2t.data.text import normalize
from t2t.data.tokenizers.words import Words

CLEAN = 'the 0.5 -1e-2\n" 1 2\nhund 3 4\n'
WANTED = {"the", '"', "hund"}


def read(tmp_path, text, width=2):
    (tmp_path / "vectors.txt").write_bytes(text.encode())
    found = vectors.read(tmp_path / "vectors.txt", WANTED, width)
    return {word: vector.tolist() for word, vector in found.items()}


@given(st.text() | st.text("ab' .-„\u2581"))
def test_a_vocabulary_of_words_gives_its_own_text_back(text):
    words = Words.learn([text], 10_000)
    assert words.decode(words.encode([text])[0]) == normalize(text)


def test_the_rarest_words_share_one_token():
    words = Words.learn(["a dog's bone, a dog."], 5)
    assert words.decode(words.encode(["a bone dog"])[0]) == "a <unk> dog"


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n") + "\r\n",
        "3 2\n" + CLEAN.replace("\n", " \n"),
        CLEAN.replace(" ", "\t").rstrip(),
        CLEAN + ". . . 7 8\nthe 9 9\n",
    ],
)
def test_the_forms_in_use_give_the_same_vectors(tmp_path, text):
    assert read(tmp_path, text) == {"the": [0.5, pytest.approx(-0.01)], '"': [1, 2], "hund": [3, 4]}


@pytest.mark.parametrize(
    ("text", "width", "cause"),
    [
        (CLEAN, 3, "have 2 numbers, but model.d_model is 3"),
        (CLEAN, 1, "have 2 numbers, but model.d_model is 1"),
        (CLEAN + "unused 1\n", 2, "line 4 has 1 numbers"),
        (CLEAN + "unused 1 2 3\n", 2, "line 4 has 3 numbers"),
        (CLEAN.replace("3", "nan"), 2, "line 3 holds something that is not a number"),
    ],
)
def test_a_bad_file_is_refused_with_its_line(tmp_path, text, width, cause):
    with pytest.raises(UserError, match=cause):
        read(tmp_path, text, width)


@pytest.mark.slow
def test_frozen_embeddings_are_the_files_and_the_rest_have_their_scale(cli, config_file, tmp_path):
    rows = np.random.default_rng(0).normal(0, 0.5, (3, 32)).astype(np.float32)
    lines = (
        " ".join([word, *map(str, row)])
        for word, row in zip(["dog", "red", "katze"], rows, strict=True)
    )
    (tmp_path / "glove.32d.txt").write_text("\n".join(lines))
    own = "data.vocabulary=words", "train.vectors=glove.*d.txt", "model.embeddings=target"
    result = cli("train", config_file, *own, "train.freeze_embeddings=true", "--run", "run")
    assert "en: 2 of the vocabulary's 6 words" in result.err and "de: 1 of" in result.err
    model = t2t.load("run/model")
    pieces, weights = model.metadata.task.tokenizer.pieces, model.weights()
    known = [pieces.index(f"▁{word}") for word in ("dog", "red", "Katze")]
    seen = weights["embeddings.source"] * 32**0.5
    np.testing.assert_allclose(seen[known], rows, rtol=1e-6)
    assert np.delete(seen, known, axis=0).std() == pytest.approx(rows.std(), rel=0.15)
    assert abs(weights["embeddings.target"][known[2]] * 32**0.5 - rows[2]).max() > 0.1
    assert model.translate(["red dog runs"]) == ["rot Hund läuft"]


@pytest.mark.parametrize("preset", ["glove-nano", "glove-small", "glove-base"])
def test_each_preset_finds_real_vectors_of_its_width(preset, real_data, monkeypatch):
    monkeypatch.setenv("T2T_DATA", str(real_data))
    config = t2t.load_config(preset)
    found = vectors.read(vectors.find(config.train.vectors), {"the"}, config.model.d_model)
    published = {50: 0.418, 100: -0.038194, 300: 0.04656}
    assert found["the"][0] == pytest.approx(published[config.model.d_model])

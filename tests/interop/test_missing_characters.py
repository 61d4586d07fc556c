"""Characters that an imported vocabulary lacks: added by fine-tuning, and restored in output."""

import numpy as np
import pytest

import t2t
from t2t.inference.loading import describe, load_plain
from t2t.localize import coverage
from t2t.training.variants.fine_tuning import starting_weights
from tests import toys
from tests.interop import saved

CZECH = "Lékař vidí klíč {0} <x0/> ½"

REWRITTEN = "kl\u200cíč\u200d ½"  # The imported vocabularies' NFKC changes the joiners and ½.


def write_corpus(folder):
    pairs = [(f"{source} {n}", f"{REWRITTEN} {n}") for n in range(9) for source in saved.SOURCES]
    (folder / "pairs.tsv").write_text(
        "en\tde\n" + "".join(f"{a}\t{b}\n" for a, b in pairs), "utf-8"
    )
    data = "data: {source_lang: en, target_lang: de, train: pairs.tsv, check_languages: false}\n"
    (folder / "tune.yaml").write_text(data + "train: {steps: 2, batch_tokens: 100, devices: 1}")


@pytest.mark.parametrize("family", [saved.t5, saved.marian])
def test_new_characters_get_tokens_and_old_tokens_keep_their_ids_and_weights(family, tmp_path):
    folder = family(tmp_path / "model")
    old = describe(folder).task.tokenizer
    new = old.with_characters(set("{0}"), set(CZECH) - {" "})
    assert old.decode(old.encode([CZECH])[0]) != CZECH == new.decode(new.encode([CZECH])[0])
    assert new.source.decode(new.source.encode(["dog {0}"])[0]) == "dog {0}"
    assert new.encode(saved.TARGETS) == old.encode(saved.TARGETS)
    assert new.with_characters([], set(CZECH) - {" "}) is new
    before, after = load_plain(folder)[1], starting_weights(str(folder), new)
    table = after["embeddings.target"]
    assert (table[new.pieces.index("é")] != table[new.pieces.index("ř")]).any()
    kept = [token for token, piece in enumerate(old.pieces) if piece]
    np.testing.assert_array_equal(
        after["embeddings.target"][kept], before["embeddings.target"][kept]
    )
    assert (
        len(after["embeddings.target"]) == new.size
        and np.isfinite(after["embeddings.target"]).all()
    )


@pytest.mark.parametrize("family", [saved.t5, saved.marian])
def test_fine_tuning_adds_them_by_default_and_exports_them_with_any_joiners(family, cli, tmp_path):
    transformers = pytest.importorskip("transformers")
    write_corpus(tmp_path)
    trained = cli("train", "tune.yaml", "--init", family(tmp_path / "start"), "--run", "run")
    assert trained.status == 0 and "characters of the corpus to the vocabulary" in trained.err
    tokenizer = t2t.load("run").metadata.task.tokenizer
    text = f"{REWRITTEN} 7"
    assert tokenizer.decode(ids := tokenizer.encode([text])[0]) == text
    assert cli("export", "run", "--format", "transformers", "--output", "hf").status == 0
    assert transformers.AutoTokenizer.from_pretrained("hf")(text_target=text).input_ids == ids
    assert toys.metrics(tmp_path / "run")[-1]["loss"] > 0


def test_a_letter_that_the_model_cannot_write_is_taken_from_the_source_or_shown(tmp_path):
    tokenizer = describe(saved.t5(tmp_path)).task.tokenizer

    def restored(text, source=""):
        return coverage.decode_copying_letters(
            tokenizer, tokenizer.encode([text])[0][:-1], [source]
        )

    assert restored("der Hřnd läuft", "the Hund runs") == "der Hund läuft"
    assert restored("der Hřnd läuft") == "der H\ufffdnd läuft"
    assert restored("zwei † Katze ‹Hund") == "zwei Katze Hund"
    assert coverage.guess_letters(tokenizer, restored("zwei Äuft"), "de")[0] == "ä"


def test_a_translation_may_begin_with_a_letter_that_the_vocabulary_lacks(tmp_path):
    folder = saved.t5_that_writes(tmp_path, ["▁", "<unk>", "u", "f", "t"])
    assert t2t.load(folder, target_lang="de").translate(["red dog"], beam=1) == ["Äuft"]


def test_lora_refuses_targets_that_the_model_cannot_write(cli, tmp_path):
    write_corpus(tmp_path)
    result = cli("train", "tune.yaml", "--init", saved.t5(tmp_path / "t5"), "adapt.method=lora")
    assert result.status == 2 and "í č" in result.err and "adapt.method=full" in result.err


def test_a_free_prompt_loses_no_character_in_silence(cli, tmp_path):
    folder = saved.t5_that_writes(tmp_path / "t5", ["▁", "<unk>", "u", "f", "t"])
    text = "red dog\nred Ł < {dog".encode()
    refused = cli("predict", folder, "--truncate", stdin=text)
    assert refused.status == 2 and "line 2: < { Ł" in refused.err and "--raw" in refused.err
    assert "of the prompt: Ł" in cli("predict", folder, "--prompt", "Ł:", stdin=b"dog").err
    assert cli("predict", folder, "--raw", stdin=text).out == "\ufffduft\n" * 2

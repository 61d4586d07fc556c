import numpy as np
import pytest

import t2t
from tests.support.hub_models import downloaded
from tests.support.logits import our_logits, their_logits


@pytest.mark.slow
@pytest.mark.optimized
@pytest.mark.parametrize("name", ["google-t5/t5-small", "google/flan-t5-small"])
def test_real_weights_give_the_logits_and_translations_of_transformers(name, real_data):
    transformers = pytest.importorskip("transformers")
    folder, prefix = downloaded(name), real_data / "newstest/newstest2013.en-de"
    english, german = (
        prefix.with_name(f"{prefix.name}.{side}").read_text("utf-8").split("\n")[:4]
        for side in ("en", "de")
    )
    requests = [f"translate English to German: {line}" for line in english]
    model = t2t.load(folder, target_lang="de")
    ours, theirs = our_logits(model, english, german), their_logits(folder, requests, german)
    np.testing.assert_allclose(np.concatenate(ours), np.concatenate(theirs), atol=1e-3)

    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    peer = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder)
    found = peer.generate(**tokenizer(requests, padding=True, return_tensors="pt"), max_length=64)
    expected = tokenizer.batch_decode(found, skip_special_tokens=True)
    alone = [model.translate([line], beam=1, split=False, raw=True)[0] for line in english]
    assert alone == expected


@pytest.mark.slow
@pytest.mark.optimized
def test_t5_small_loses_no_letter_sign_or_placeholder():
    lines = {
        "Changes are saved.": "Änderungen",
        "Austria is small.": "Österreich ist",
        "Take ¼ of a tablet.": "¼",
        "The dose must be < 5 µg.": "< 5",
        "Hello {name}, open https://example.com/?lang=en now.": "{name}",
        "Click <b>Save</b> to keep your changes.": "<b>Speichern</b>",
    }
    outputs = t2t.load(downloaded("google-t5/t5-small"), target_lang="de").translate(list(lines))
    assert [
        part for part, text in zip(lines.values(), outputs, strict=True) if part not in text
    ] == []

"""Real weights in and out, against transformers and CTranslate2. Prints figures of docs/results.md.

python -m experiments.pretrained.run parity         t5-small and flan-t5-small, beside transformers
python -m experiments.pretrained.run bleu           t5-small on newstest2014, in fp32 and int8
python -m experiments.pretrained.run export RUN     a Multi30k run, in both other tools
"""

import argparse
import tempfile
from pathlib import Path

import ctranslate2
import numpy as np
import sentencepiece
import transformers

import t2t
from experiments.decoding_speed import translators
from experiments.real_text import english_and_german, lines_of
from tests.support.logits import our_logits, their_logits


def agreement(ours: list[str], theirs: list[str]) -> str:
    same = sum(one.split() == other.split() for one, other in zip(ours, theirs, strict=True))
    return f"{same:,} of {len(ours):,} lines"


def parity() -> None:
    english, german = (side[:3000:6] for side in english_and_german(2014))
    for name in "google-t5/t5-small", "google/flan-t5-small":
        model = t2t.load(name, target_lang="de")
        ours = our_logits(model, english[:24], german[:24])
        requests = [translators.REQUEST + line for line in english[:24]]
        theirs = their_logits(name, requests, german[:24])
        difference = np.abs(np.concatenate(ours) - np.concatenate(theirs)).max()
        print(f"{name}: logits of 24 pairs differ by at most {difference:.1e}", flush=True)
        greedy = translators.of_transformers("fp32", beam=1, name=name)(english)
        same = agreement(model.translate(english, beam=1, split=False, raw=True), greedy)
        print(f"{name}: greedy output is the same on {same}", flush=True)


def bleu(folder: Path) -> None:
    english, german = english_and_german(2014)
    t2t.quantize(translators.NAME, folder / "t2t-int8")
    for precision in "int8", "fp32":
        translate = translators.ours(folder, precision)
        found = translate(english)
        score = t2t.score(found, german, language="de").bleu
        same = agreement(found[::30], [translate([line])[0] for line in english[::30]])
        print(f"{precision}: sacreBLEU {score:.2f}; alone as in the file on {same}", flush=True)


def export(run: Path, folder: Path) -> None:
    model, english = t2t.load(run), lines_of("multi30k/test2016.en")
    ours = model.translate(english, beam=1, split=False, raw=True)
    for name in "transformers", "ctranslate2":
        t2t.export(run, folder / name, format=name)

    tokenizer = transformers.AutoTokenizer.from_pretrained(folder / "transformers")
    theirs = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder / "transformers")
    found = []
    for first in range(0, len(english), 50):
        sources = tokenizer(english[first : first + 50], padding=True, return_tensors="pt")
        outputs = theirs.generate(**sources, num_beams=1)
        found += tokenizer.batch_decode(outputs, skip_special_tokens=True)
    print(f"transformers gives our greedy output on {agreement(ours, found)}")

    subwords = sentencepiece.SentencePieceProcessor(str(folder / "ctranslate2/source.spm"))
    translator = ctranslate2.Translator(str(folder / "ctranslate2"))
    pieces = subwords.encode(english, out_type=str)
    results = translator.translate_batch(pieces, beam_size=1, max_batch_size=50)
    found = [subwords.decode(result.hypotheses[0]) for result in results]
    print(f"CTranslate2 gives our greedy output on {agreement(ours, found)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stage", choices=["parity", "bleu", "export"])
    parser.add_argument("run", nargs="?", type=Path, default=Path("runs/adamw"))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        match arguments.stage:
            case "parity":
                parity()
            case "bleu":
                bleu(Path(scratch))
            case "export":
                export(arguments.run, Path(scratch))


if __name__ == "__main__":
    main()

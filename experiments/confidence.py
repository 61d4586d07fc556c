"""How well `confidence` ranks translations, beside the model's mean log-probability per token.

    python -m experiments.confidence MODEL multi30k/test2016

A line loops if its translation has the same three words three times. Loops are rare on text like a
model's training text, so `--loops TEXT` translates other text too, and mixes its loops in.
"""

import argparse
from collections import Counter

import numpy as np
from sacrebleu import CHRF
from scipy.stats import spearmanr

import t2t
from experiments.real_text import lines_of
from t2t.runtime.console import muted


def loops(text: str) -> bool:
    words = text.split()
    return max(Counter(zip(words, words[1:], words[2:], strict=False)).values(), default=0) >= 3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("text", help="In T2T_DATA, without the endings .en and .de.")
    parser.add_argument("--every", type=int, default=1, help="Take every n-th line.")
    parser.add_argument("--loops", metavar="TEXT")
    options = parser.parse_args()
    model = t2t.load(options.model, target_lang="de")

    def translate(lines: list[str]) -> list:
        with muted(True):
            return [best for (best,) in model.candidates(lines, n=1, split=False, raw=True)]

    sources, references = (lines_of(f"{options.text}.{x}")[:: options.every] for x in ("en", "de"))
    found = translate(sources)
    confidence = np.array([each.confidence for each in found])
    pairs = zip(found, references, strict=True)
    chrf = [CHRF().sentence_score(each.text, [reference]).score for each, reference in pairs]
    scores = model.score(sources, [each.text for each in found])
    mean = [each.log_probability / each.tokens for each in scores]
    lengths = [each.tokens for each in scores]
    print(f"Spearman's correlation on {len(found):,} lines, with chrF and with the length:")
    for name, values in ("confidence", confidence), ("mean log-probability", mean):
        print(f"  {name}: {spearmanr(values, chrf)[0]:.3f}, {spearmanr(values, lengths)[0]:.2f}")
    print(f"{np.mean(confidence < 0.5):.1%} have a confidence under 0.5.")
    if options.loops:
        others = translate(lines_of(f"{options.loops}.en"))
        looping = [each.confidence for each in (*found, *others) if loops(each.text)]
        looping = looping[: len(found) // 20]
        tenth = np.quantile([*confidence, *looping], 0.1)
        print(f"Of {len(looping)} loops, {np.mean(looping <= tenth):.0%} are in the lowest tenth.")


if __name__ == "__main__":
    main()

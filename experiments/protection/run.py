"""What protecting real text costs and achieves. Prints the figures of docs/results.md.

T2T_DATA=... python -m experiments.protection.run cost|markup|terms [--model MODEL]
"""

import argparse
import logging
import os
import re
import time
from collections import Counter
from pathlib import Path
from statistics import mean
from xml.etree import ElementTree

import t2t
from t2t.data.text import read_lines
from t2t.inference.predictor import Predictor
from t2t.localize import protection
from t2t.localize.coverage import HOLE
from t2t.localize.segments import Kind, Protected, Segment
from t2t.metrics import bleu_and_length_ratio

_TAG = re.compile(r"</?[a-z]+(?: [^<>]*)?/?>")
_TERM = re.compile(r'<g id="(\d+)">([^<]*)</g>')
_PORTION = 500  # Lines. The two ways take turns at them, so that a busy moment hits both.


def scored(outputs: list[str], references: list[str]) -> str:
    scores = bleu_and_length_ratio(outputs, references, "de", None)
    return f"{scores['bleu']:.2f} (length ratio {scores['length_ratio']:.2f})"


def cost(model: Predictor, corpus: Path, warm_up: int) -> None:
    """BLEU, speed and lost letters, by default and with the model alone."""
    sources, references = (list(read_lines(Path(f"{corpus}.{side}"))) for side in ("en", "de"))
    pieces = (piece for line in sources for piece in protection.scan(Segment(line)).pieces)
    caught = [
        each.text for each in pieces if isinstance(each, Protected) and each.kind is Kind.WORD
    ]
    print(f"Of {len(' '.join(sources).split()):,} words, these are protected by shape: {caught}")
    for first in range(0, len(sources), _PORTION)[:warm_up]:  # So that compiling is not timed.
        for raw in True, False:
            model.translate(sources[first : first + _PORTION], raw=raw)
    outputs: dict[bool, list[str]] = {True: [], False: []}
    seconds: dict[bool, list[float]] = {True: [], False: []}
    for number, first in enumerate(range(0, len(sources), _PORTION)):
        for raw in (True, False) if number % 2 else (False, True):
            started = time.perf_counter()
            outputs[raw] += model.translate(sources[first : first + _PORTION], raw=raw)
            seconds[raw].append(time.perf_counter() - started)
    for raw, name in (True, "--raw"), (False, "default"):
        print(f"{name}: sacreBLEU {scored(outputs[raw], references)}", end="")
        print(f" in {sum(seconds[raw]):.1f} s")
    ratios = [one / other for one, other in zip(seconds[True], seconds[False], strict=True)]
    spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
    print(f"The default's speed: {sum(seconds[True]) / sum(seconds[False]):.3f} ({spread})")
    for raw, name in (True, "--raw"), (False, "default"):
        count = _damaged_words(model, sources, outputs[raw], references)
        print(f"{name}: {count} words lack a letter")


def _damaged_words(model: Predictor, *sides: list[str]) -> int:
    """Count the output's words that have a hole, or are a word less its unknown letters.

    Such a word must be in the line's source or reference, and the damaged form in neither.
    """
    tokenizer, count = model.metadata.task.tokenizer, 0
    for source, output, reference in zip(*sides, strict=True):
        right = set(re.findall(r"\w+", f"{source} {reference}"))
        damaged = set(map(tokenizer.decode, tokenizer.encode(list(right)))) - right - {""}
        count += output.count(HOLE) + sum(word in damaged for word in re.findall(r"\w+", output))
    return count


def markup(model: Predictor, data: Path) -> None:
    for name in "dev-glossary", "dev-eurlex":
        sources, references = (list(read_lines(data / f"{name}.{side}")) for side in ("en", "de"))
        outputs = model.translate(sources)
        plain = model.translate([_TAG.sub("", line) for line in sources])
        kept = sum(map(_has_its_tags, sources, outputs))
        wanted, bare = ([_TAG.sub("", line) for line in side] for side in (references, outputs))
        print(f"{name}: {kept} of {len(sources)} lines keep all their tags, well nested")
        scores = [scored(side, wanted) for side in (bare, plain)]
        print(f"  sacreBLEU {scores[0]} with the tags removed, and {scores[1]} from plain text")
        if name == "dev-glossary":
            exact = [
                dict(_TERM.findall(output)).get(number) == term
                for reference, output, text in zip(references, outputs, bare, strict=True)
                for number, term in _TERM.findall(reference)
                if re.search(rf"(?<!\w){re.escape(term)}(?!\w)", text)
            ]
            print(f"  {sum(exact)} of {len(exact)} terms enclosed exactly ({mean(exact):.1%})")


def _has_its_tags(source: str, output: str) -> bool:
    if Counter(_TAG.findall(source)) != Counter(_TAG.findall(output)):
        return False
    try:
        ElementTree.fromstring(f"<line>{''.join(_TAG.findall(output))}</line>")
    except ElementTree.ParseError:
        return False
    return True


def terms(model: Predictor, data: Path) -> None:
    sources, references = (list(read_lines(data / f"iate.{side}")) for side in ("en", "de"))
    listed, entries = (
        [line.split("\t") for line in (data / f"iate.{name}.tsv").read_text("utf-8").splitlines()]
        for name in ("terms", "glossary")
    )
    for name, raw, glossary in (
        ("--raw", True, None),
        ("default", False, None),
        ("glossary", False, data / "iate.glossary.tsv"),
    ):
        outputs = model.translate(sources, split=False, raw=raw, glossary=glossary)
        used = [
            (target in output, any(other in output for term, other in entries if term == source))
            for fields, output in zip(listed, outputs, strict=True)
            for source, target in zip(fields[::2], fields[1::2], strict=True)
        ]
        of_reference, of_glossary = (sum(side) / len(used) for side in zip(*used, strict=True))
        print(
            f"{name}: of {len(used)} terms, {of_reference:.1%} get the reference's translation and "
            f"{of_glossary:.1%} one of theirs; "
            f"sacreBLEU {scored(outputs, references)}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["cost", "markup", "terms"])
    parser.add_argument("--model", default="google-t5/t5-small")
    parser.add_argument("--corpus", default="newstest/newstest2013.en-de", help="For the cost.")
    parser.add_argument("--warm-up", type=int, default=1, help="The portions to translate first.")
    arguments, data = parser.parse_args(), Path(os.environ["T2T_DATA"])
    model = t2t.load(arguments.model, target_lang="de")
    logging.getLogger("t2t").setLevel(logging.ERROR)
    if arguments.what == "cost":
        cost(model, data / arguments.corpus, arguments.warm_up)
    elif arguments.what == "markup":
        markup(model, data / "markup")
    else:
        terms(model, data / "terminology")


if __name__ == "__main__":
    main()

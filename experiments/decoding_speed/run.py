"""`make bench`: t5-small beside CTranslate2 and transformers. Prints the table of docs/results.md.

Beam 4, alpha 0, on lines of newstest2014, from text to text. Each engine is warmed up first. t2t
and CTranslate2 take turns, so that a busy moment of the machine hits both alike. CTranslate2 has
the setting that is fastest on newstest2013.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from statistics import median

os.environ.setdefault("XLA_PYTHON_CLIENT_MEM_FRACTION", ".4")  # The rest of a GPU is the peers'.

import ctranslate2
import transformers

import t2t
from experiments.decoding_speed import translators
from experiments.decoding_speed.translators import NAME, Translate
from experiments.measuring import T2T
from experiments.real_text import english_and_german
from t2t.backends import devices
from t2t.runtime import machine
from t2t.runtime.console import muted, notice


def timed(translate: Translate, lines: list[str], singly: bool) -> tuple[float, list[str]]:
    """Output tokens a second, and the translations."""
    started = time.perf_counter()
    with muted(True):
        found = [translate([line])[0] for line in lines] if singly else translate(lines)
    seconds = time.perf_counter() - started
    return sum(map(len, translators.tokenizer(found).input_ids)) / seconds, found


def best_ctranslate2(folder: Path, precision: str, singly: bool) -> Translate:
    cores, (lines, _) = machine.cores(), english_and_german(2013)
    threads = [count for count in (1, 2, 4, 8, 16) if count <= cores]
    settings = [(1, count, 1) for count in threads]
    if not singly:
        settings = [(cores // count, count, batch) for count in threads for batch in (16, 32)]
    speeds = {}
    for setting in settings:
        translate = translators.of_ctranslate2(folder, precision, *setting)
        translate(lines[:1])
        speeds[setting] = round(timed(translate, lines[:: 300 if singly else 10], singly)[0])
    notice(f"CTranslate2 in {precision}, by streams, threads and batch: {speeds}")
    return translators.of_ctranslate2(folder, precision, *max(speeds, key=speeds.__getitem__))


def compare(folder: Path, precision: str, singly: bool, options: argparse.Namespace) -> str:
    every = options.every * (10 if singly else 1)
    lines, references = (side[::every] for side in english_and_german(options.year))
    run = partial(timed, lines=lines, singly=singly)
    rivals = translators.ours(folder, precision), best_ctranslate2(folder, precision, singly)
    run(rivals[0]), rivals[1](lines[:1])  # t2t compiles.
    ours, theirs = zip(*[list(map(run, rivals)) for _ in range(options.rounds)], strict=True)
    third = [] if options.no_transformers else [run(translators.of_transformers(precision))]

    def cell(rounds: Sequence[tuple[float, list[str]]]) -> str:
        bleu = t2t.score(rounds[0][1], references, language="de").bleu
        return f"{median(speed for speed, _ in rounds):,.0f} ({bleu:.2f})"

    ratios = [one / other for (one, _), (other, _) in zip(ours, theirs, strict=True)]
    return (
        f"| {len(lines)} {'one by one' if singly else 'as a file'} | {precision} | {cell(ours)} "
        f"| {cell(theirs)} | {cell(third) if third else 'not run'} "
        f"| **{median(ratios):.2f}** ({min(ratios):.2f} to {max(ratios):.2f}) |"
    )


def start_up(model: object) -> float:
    """The seconds of a whole command that translates one line, with a warm cache."""
    command, seconds = [sys.executable, *T2T, "translate", str(model), "--to", "de"], []
    for _ in range(4):
        started = time.perf_counter()
        subprocess.run(command, input=b"The house is old.\n", capture_output=True, check=True)
        seconds.append(time.perf_counter() - started)
    return median(seconds[1:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--every", type=int, default=10, help="Take one line in so many.")
    parser.add_argument("--year", type=int, default=2014, help="Tune on 2013.")
    parser.add_argument("--no-transformers", action="store_true")
    options = parser.parse_args()
    print(
        f"{devices.describe(devices.make_mesh())}, CTranslate2 {ctranslate2.__version__}, "
        f"transformers {transformers.__version__}; output tokens/s (sacreBLEU)\n"
    )
    with tempfile.TemporaryDirectory() as scratch:
        translators.convert(folder := Path(scratch))
        print("| lines | weights | t2t | CTranslate2 | transformers | t2t / CTranslate2 (range) |")
        print("|---|---|---|---|---|---|")
        for singly in False, True:
            for precision in "fp32", "int8":
                print(compare(folder, precision, singly, options), flush=True)
        fp32, int8 = start_up(NAME), start_up(folder / "t2t-int8")
    print(f"\nStart-up to the first translation: {fp32:.1f} s in fp32, {int8:.1f} s in int8.")


if __name__ == "__main__":
    main()

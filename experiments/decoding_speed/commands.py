"""Whole commands on a file: t5-small in int8 beside CTranslate2, without and with shortlists.

Beam 4 and alpha 0, with the model alone on whole lines, so that both run the same search. Only
the length limit differs: 50 tokens more than the line has in t2t, and than the longest line has in
CTranslate2. The commands take turns, after a short run of each has filled the caches.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import ctranslate2
import numpy as np

import t2t
from experiments.decoding_speed import translators, vocabulary_map
from experiments.measuring import T2T
from experiments.real_text import english_and_german
from t2t.runtime import machine


def timed(command: list[object], lines: list[str], cache: Path) -> tuple[float, list[str]]:
    with tempfile.TemporaryFile() as file:
        file.write("".join(f"{line}\n" for line in lines).encode())
        file.seek(0)
        started, environment = time.perf_counter(), os.environ | {"T2T_CACHE": str(cache)}
        arguments = [sys.executable, *map(str, command)]
        done = subprocess.run(arguments, stdin=file, capture_output=True, env=environment)
    if done.returncode:
        sys.exit(done.stderr.decode())
    return time.perf_counter() - started, done.stdout.decode().split("\n")[:-1]


def commands(folder: Path, batch: int) -> dict[str, list[object]]:
    """Each engine's files, made by its own tools, and its command."""
    theirs = folder / "ctranslate2"
    t2t.quantize(translators.NAME, folder / "t2t")
    converter = ctranslate2.converters.TransformersConverter(translators.NAME)
    converter.convert(str(theirs), quantization="int8")
    translators.tokenizer.save_pretrained(theirs)
    vocabulary_map.write(theirs / "vmap.txt")
    search = "--to", "de", "--raw", "--no-split", "--beam", 4, "--alpha", 0
    script = Path(__file__).with_name("ctranslate2_command.py")
    return {
        "t2t": [*T2T, "translate", folder / "t2t", *search],
        "CTranslate2": [script, theirs, machine.cores(), 1, batch],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--every", type=int, default=4, help="Take one line in so many.")
    parser.add_argument("--year", type=int, default=2014, help="The year of the newstest.")
    parser.add_argument("--batch", type=int, default=16, help="Lines in a batch of CTranslate2's.")
    options = parser.parse_args()
    lines, references = (side[:: options.every] for side in english_and_german(options.year))
    with tempfile.TemporaryDirectory() as scratch:
        engines, cache = commands(Path(scratch), options.batch), Path(scratch, "cache")
        print(f"| {len(lines)} lines | t2t | CTranslate2 | t2t's speed over it (range) |")
        print("|---|---|---|---|")
        for name, flags in {"whole vocabulary": [], "with shortlists": ["--shortlist"]}.items():
            by_length = sorted(lines, key=len)  # A few of each length need all of the programs.
            for command in engines.values():
                timed([*command, *flags], by_length[::12] + by_length[-8:], cache)
            rounds = [
                [timed([*command, *flags], lines, cache) for command in engines.values()]
                for _ in range(options.rounds)
            ]
            cells = [
                f"{median(seconds for seconds, _ in runs):.1f} s "
                f"({t2t.score(runs[0][1], references, language='de').bleu:.2f})"
                for runs in zip(*rounds, strict=True)
            ]
            ratios = [theirs[0] / ours[0] for ours, theirs in rounds]
            ratio = f"**{np.median(ratios):.2f}** ({min(ratios):.2f} to {max(ratios):.2f})"
            print(f"| {name} | {' | '.join(cells)} | {ratio} |", flush=True)


if __name__ == "__main__":
    main()

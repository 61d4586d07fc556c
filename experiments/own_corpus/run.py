"""Training without a config, fine-tuning, and the cost of large inputs.

    T2T_DATA=... python -m experiments.own_corpus.run no-config|fine-tuning|tmx|translate

`fine-tuning` and `translate` need the model of `make train CONFIG=multi30k`.
"""

import argparse
import csv
import itertools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from xml.sax.saxutils import escape

from experiments.measuring import T2T, measure
from t2t.data.corpora import two_files
from t2t.runtime.console import duration

PARSING_ALONE = """
import sys
from lxml import etree
for _, unit in etree.iterparse(sys.argv[1], tag="tu"):
    unit.getparent().remove(unit)
"""
EN_DE = ["--from", "en", "--to", "de"]


def pairs_of(prefix: Path) -> Iterator[tuple[str, str]]:
    return iter(two_files(Path(f"{prefix}.en"), Path(f"{prefix}.de")))


def t2t(*arguments: object) -> None:
    started = time.monotonic()
    subprocess.run([sys.executable, *T2T, *map(str, arguments)], check=True)
    print(f"It took {duration(time.monotonic() - started)}.\n", flush=True)


def no_config(data: Path, model: Path, folder: Path) -> None:
    with (folder / "multi30k.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("English", "German"), *pairs_of(data / "multi30k/train")])
    t2t("train", folder / "multi30k.csv", *EN_DE, "--minutes", 20, "--run", folder / "run")
    t2t("eval", folder / "run", "--test", data / "multi30k/test2016")


def fine_tuning(data: Path, model: Path, folder: Path) -> None:
    """All runs on a corpus hold out the same pairs, as that depends on the text alone."""
    starts = {
        "fresh": [],
        "tuned": ["--init", model],
        "new-vocabulary": ["--init", model, "train.new_vocabulary=true"],
    }
    cases = ("europarl/part3", 5), ("europarl", 5), ("europarl", 10)
    for number, (corpus, minutes) in enumerate(cases):
        for name, start in starts.items():
            print(f"{corpus}, {minutes} minutes, {name}:", flush=True)
            run = folder / f"{name}{number}"
            os.environ["T2T_CACHE"] = f"{run}-cache"  # Each pays for its own preparing.
            t2t("train", data / corpus, *EN_DE, "--minutes", minutes, "--run", run, *start)


def tmx(data: Path, model: Path, folder: Path) -> None:
    """The memory is synthetic: Europarl's pairs over and over, numbered."""
    path = folder / "memory.tmx"
    for size in 10**8, 10**9:
        with path.open("wb") as file:
            file.write(b'<tmx version="1.4"><header srclang="en"/><body>\n')
            for count, pair in enumerate(itertools.cycle(pairs_of(data / "europarl/part1")), 1):
                sides = (
                    f'<tuv xml:lang="{language}"><seg>{count} {escape(text)}</seg></tuv>'
                    for language, text in zip(("en", "de"), pair, strict=True)
                )
                file.write(f"<tu>{''.join(sides)}</tu>\n".encode())
                if file.tell() > size:
                    break
            file.write(b"</body></tmx>\n")
        name = f"{size / 1e9} GB, {count:,} pairs"
        measure(f"{name}, t2t data show", [*T2T, "data", "show", str(path), *EN_DE])
        measure(f"{name}, lxml's parsing alone", ["-c", PARSING_ALONE, str(path)])


def translate(data: Path, model: Path, folder: Path) -> None:
    lines = [f"{source}\n" for source, _ in pairs_of(data / "multi30k/train")]
    command = [*T2T, "translate", str(model), "--raw", "--input", str(folder / "input")]
    for name, count in ("To compile, ", 2900), ("", 2900), ("", 29_000):
        (folder / "input").write_text("".join(lines[:count]), "utf-8")
        measure(f"{name}{count:,} lines", command)


def main() -> None:
    stages = {
        "no-config": no_config,
        "fine-tuning": fine_tuning,
        "tmx": tmx,
        "translate": translate,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stage", choices=stages)
    parser.add_argument("--model", type=Path, default=Path("runs/multi30k"))
    arguments = parser.parse_args()
    if "T2T_DATA" not in os.environ:
        parser.error("Set T2T_DATA to the folder of samples that docs/development.md describes.")
    with tempfile.TemporaryDirectory(prefix="t2t-own-corpus-") as folder:
        os.environ["T2T_CACHE"] = str(Path(folder, "cache"))
        stages[arguments.stage](Path(os.environ["T2T_DATA"]), arguments.model, Path(folder))


if __name__ == "__main__":
    main()

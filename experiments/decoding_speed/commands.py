"""Whole commands beside CTranslate2: time and peak memory for each model, search and size of input.

t2t has its defaults, but for the beam and an alpha of 0, with which both run the same search. So it
splits sentences and protects markup, which CTranslate2 does not. CTranslate2 has one stream a core,
and the batch size that is fastest on other lines. The commands take turns, with warm caches.

The first run trains the small models. The captions are their training text, as no test set is so
long, so BLEU only shows that both engines translate alike. Memory is measured by GNU `time`.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from statistics import geometric_mean, median
from typing import NamedTuple

import t2t
from experiments.measuring import T2T
from experiments.real_text import lines_of
from t2t.runtime import machine

_BATCH_TOKENS = 512, 1024, 2048  # The batch sizes that CTranslate2 may choose from.
_MANY_LINES = 600  # The summary is of the cells with at least this many lines.


@dataclass(frozen=True)
class Model:
    """A model of the grid, and its text in T2T_DATA, without the language's ending."""

    config: tuple[str, ...]
    """The arguments of `t2t train` that make the model. A published model has none."""
    text: str
    counts: tuple[int, ...]
    """The numbers of lines to time."""
    tuning_text: str
    published: str = ""
    """The Hugging Face name of a T5."""


_CAPTIONS = "multi30k/train", (1, 600, 20_000), "multi30k/val"
_NEWS = "newstest/newstest2014.en-de", (1, 600), "newstest/newstest2013.en-de"
_T5_PROMPT = "translate English to German: "
_BASE_SIZED = (
    *("model.encoder_layers=6", "model.decoder_layers=6", "model.heads=8", "model.d_model=512"),
    *("model.d_ff=1344", "train.optimizer=adam", "train.lr_scale=0.08", "train.warmup_steps=20"),
    *("train.steps=150", "train.batch_tokens=600", "train.embedding_lr_scale=1", "data.test=null"),
)
MODELS = {
    "multi30k": Model(("multi30k",), *_CAPTIONS),
    "student": Model(("multi30k-sprint", "model.decoder_layers=1"), *_CAPTIONS),
    # The paper's shape. So few steps teach it only to write sentences of the right length.
    "base-sized": Model(
        ("multi30k-sprint", *_BASE_SIZED), "multi30k/train", (600,), "multi30k/val"
    ),
    "t5-small": Model((), *_NEWS, published="google-t5/t5-small"),
    "flan-t5-small": Model((), *_NEWS, published="google/flan-t5-small"),  # Kept out of tuning.
}


class Timing(NamedTuple):
    seconds: float
    megabytes: float
    outputs: list[str]


def timed(command: list[object], lines: list[str]) -> Timing:
    """Run Python with the arguments `command`, and with `lines` as its standard input."""
    with tempfile.TemporaryDirectory() as scratch:
        source, target, errors = (Path(scratch, name) for name in ("in", "out", "errors"))
        source.write_text("".join(f"{line}\n" for line in lines), "utf-8")
        # A child's peak memory starts at its parent's size, so GNU time stands between the two.
        arguments = ["time", "--format=%M", sys.executable, *map(str, command)]
        with source.open() as stdin, target.open("w") as stdout, errors.open("w") as stderr:
            started = time.perf_counter()
            done = subprocess.run(arguments, stdin=stdin, stdout=stdout, stderr=stderr)
            seconds = time.perf_counter() - started
        if done.returncode:
            sys.exit(errors.read_text())
        kibibytes = int(errors.read_text().split()[-1])
        return Timing(seconds, kibibytes * 1024 / 1e6, target.read_text("utf-8").split("\n")[:-1])


def prepare(model: Model, folder: Path) -> None:
    """Write the model's folder for each engine and type of weights, unless that has been done."""
    if (folder / "int8").exists():
        return
    for unfinished in set(folder.glob("*")) - {folder / "run"}:
        shutil.rmtree(unfinished)
    if model.config:
        train = [sys.executable, *T2T, "train", *model.config, "--run", str(folder / "run")]
        subprocess.run(train, check=True, stdout=subprocess.DEVNULL)
    loaded = t2t.load(folder / "run" if model.config else model.published, target_lang="de")
    loaded.save(folder / "float32")
    for weights in "float32", "int8":
        theirs = t2t.export(loaded, folder / f"ctranslate2-{weights}", format="ctranslate2")
        if not model.config:  # Its own converter saves CTranslate2 from quantizing as it loads.
            import ctranslate2

            converter = ctranslate2.converters.TransformersConverter(model.published)
            converted = Path(converter.convert(str(folder / "converted"), quantization=weights))
            config = json.loads((converted / "config.json").read_text()) | {"add_source_eos": True}
            (converted / "config.json").write_text(json.dumps(config))
            shutil.copytree(converted, theirs, dirs_exist_ok=True)
            shutil.rmtree(converted)
    t2t.quantize(loaded, folder / "int8")


def commands(
    model: Model, folder: Path, weights: str, beam: int, interface: str
) -> list[list[object]]:
    """Return t2t's command, and CTranslate2's with its fastest batch size."""
    script, files = Path(__file__).with_name("ctranslate2_command.py"), f"ctranslate2-{weights}"
    prompt = _T5_PROMPT if model.published else ""
    theirs: list[list[object]] = [
        [script, folder / files, weights, machine.cores(), tokens, beam, prompt]
        for tokens in _BATCH_TOKENS
    ]
    lines = lines_of(f"{model.tuning_text}.en")
    lines = lines if max(model.counts) > _MANY_LINES else lines[:: len(lines) // 200]
    fastest = min(theirs, key=lambda command: timed(command, lines).seconds)
    if interface == "python":
        return [[script.with_name("python_command.py"), folder / weights, beam], fastest]
    return [[*T2T, "translate", folder / weights, "--beam", beam, "--alpha", 0], fastest]


def compare(rivals: list[list[object]], text: str, count: int, rounds: int) -> tuple[float, str]:
    """Time both commands on `count` lines. Return t2t's speed over CTranslate2's, and the cells."""
    sides = lines_of(f"{text}.en"), lines_of(f"{text}.de")
    lines, references = (side[:: len(side) // count][:count] for side in sides)
    timed(rivals[0], lines)  # This fills t2t's cache of programs.
    timings = [[timed(command, lines) for command in rivals] for _ in range(rounds)]
    cells = [
        f"{median(run.seconds for run in runs):.2f} s, {runs[0].megabytes:,.0f} MB "
        f"({t2t.score(runs[0].outputs, references, language='de').bleu:.2f})"
        for runs in zip(*timings, strict=True)
    ]
    return median(theirs.seconds / ours.seconds for ours, theirs in timings), " | ".join(cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=list(MODELS), default=list(MODELS))
    parser.add_argument("--weights", nargs="+", default=["int8", "float32"])
    parser.add_argument("--beams", nargs="+", type=int, default=[1, 4])
    parser.add_argument("--interface", choices=["command", "python"], default="command")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--folder", type=Path, default=Path("runs/bench"), help="Keeps the models.")
    options = parser.parse_args()
    if not shutil.which("time"):
        sys.exit("Install GNU time, which measures the memory. Debian's package is called time.")
    os.environ["T2T_CACHE"] = str(options.folder / "cache")
    print("| model | weights | beam | lines | t2t | CTranslate2 | t2t's speed over it |")
    print("|---|---|---|---|---|---|---|")
    ratios = []
    for name, weights, beam in product(options.models, options.weights, options.beams):
        prepare(model := MODELS[name], options.folder / name)
        rivals = commands(model, options.folder / name, weights, beam, options.interface)
        for count in model.counts:
            ratio, cells = compare(rivals, model.text, count, options.rounds)
            ratios += [ratio] if count >= _MANY_LINES else []
            print(
                f"| {name} | {weights} | {beam} | {count:,} | {cells} | {ratio:.2f} |", flush=True
            )
    print(
        f"\nFrom {_MANY_LINES} lines on, the worst ratio is {min(ratios):.2f}, and their geometric "
        f"mean {geometric_mean(ratios):.2f}."
    )


if __name__ == "__main__":
    main()

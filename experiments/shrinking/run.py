"""Each way of shrinking the Multi30k model: BLEU, the folder's size, and decoding speed.

Models are made in runs/shrinking/ unless they are there. Then all take turns at translating.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

from matplotlib.figure import Figure

import t2t
from experiments.measuring import T2T
from t2t.data import splits
from t2t.runtime.files import size_of

FOLDER = Path("runs/shrinking")
PICTURE = Path(__file__).with_name("shrinking.png")
ROUNDS = 3
_UNSCORED = "data.test=null"
_RECOVER = f"prune {FOLDER}/whole {_UNSCORED} --steps 300"
_TAUGHT = f"prune {FOLDER}/whole {_UNSCORED} distill.method=both"
_CONFIG = "experiments/recipes/before.yaml"
_STUDENT = f"distill {FOLDER}/whole {_CONFIG} {_UNSCORED} model.decoder_layers=1"
COMMANDS = {  # Each ends in the flag that takes its folder.
    "whole": f"train {_CONFIG} {_UNSCORED} --run",
    "int8": f"quantize {FOLDER}/whole --output",
    "2 of 4 heads": f"{_RECOVER} --heads 2 --output",
    "128 of 256 units": f"{_RECOVER} --d-ff 128 --output",
    "1 of 3 decoder layers": f"{_RECOVER} --decoder-layers 1 --output",
    "shared keys and values": f"{_RECOVER} --kv-heads 1 --output",
    "shared layers": f"train {_CONFIG} {_UNSCORED} model.share_layers=true --run",
    "student of translations": f"{_STUDENT} --method translations --run",
    "student of distributions": f"{_STUDENT} --method distributions --run",
    "1 decoder layer taught": f"{_TAUGHT} --decoder-layers 1 --steps 1000 --output",
    "2 decoder layers taught": f"{_TAUGHT} --decoder-layers 2 --steps 1500 --output",
    "combination": f"quantize {FOLDER}/2-decoder-layers-taught --output",
}
ALSO_GREEDY = "whole", "combination"


class Result(NamedTuple):
    bleu: float
    megabytes: float
    lines_per_second: float


def make(name: str) -> Path:
    folder = FOLDER / name.replace(" ", "-")
    if not (found := [*folder.glob("config.json"), *folder.glob("model/config.json")]):
        command = [sys.executable, *T2T, *COMMANDS[name].split(), str(folder)]
        subprocess.run(command, check=True, stdout=sys.stderr)
        return make(name)
    return found[0].parent


def measure(folders: dict[str, Path], split: str) -> dict[tuple[str, int], Result]:
    data = t2t.load_config("multi30k").data
    pairs, _ = splits.scored_pairs(data, data.scored_sets()[split])
    sources, references = map(list, zip(*pairs, strict=True))
    models = {name: t2t.load(folder) for name, folder in folders.items()}
    cases = [(name, beam) for name in models for beam in (4, 1)[: 1 + (name in ALSO_GREEDY)]]
    seconds: dict[tuple[str, int], list[float]] = {case: [] for case in cases}
    outputs = {}
    for _ in range(1 + ROUNDS):  # The first compiles.
        for name, beam in cases:
            started = time.perf_counter()
            outputs[name, beam] = models[name].translate(sources, beam=beam, split=False, raw=True)
            seconds[name, beam].append(time.perf_counter() - started)
    return {
        case: Result(
            t2t.score(outputs[case], references, language="de").bleu,
            size_of(folders[case[0]]) / 1e6,
            len(sources) / median(seconds[case][1:]),
        )
        for case in cases
    }


def plot(results: dict[tuple[str, int], Result]) -> None:
    figure = Figure((11, 4), dpi=90, layout="constrained")
    by_size, by_speed = figure.subplots(1, 2, sharey=True)
    for number, ((name, beam), own) in enumerate(results.items()):
        style = {"color": f"C{number}", "marker": "osD^"[number % 4], "s": 60}
        by_size.scatter(own.megabytes, own.bleu, **style)
        by_speed.scatter(
            own.lines_per_second, own.bleu, label=name + ", greedy" * (beam == 1), **style
        )
    by_size.set(xlabel="folder, MB", ylabel="sacreBLEU", xlim=(0, None))
    by_speed.set(xlabel="lines a second", xlim=(0, None))
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(PICTURE)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=COMMANDS, default=list(COMMANDS))
    parser.add_argument("--split", choices=["valid", "test"], default="test")
    options = parser.parse_args()
    results = measure({name: make(name) for name in ["whole", *options.only]}, options.split)
    whole = results["whole", 4]
    print("| model | beam | sacreBLEU | MB | lines a second |\n" + "|---" * 5 + "|")
    for (name, beam), own in results.items():
        size, speed = own.megabytes / whole.megabytes, own.lines_per_second / whole.lines_per_second
        print(
            f"| {name} | {beam} | {own.bleu:.2f} | {own.megabytes:.2f} ({size:.0%}) "
            f"| {own.lines_per_second:.0f} ({speed:.2f} x) |"
        )
    plot(results)

"""Validation sacreBLEU against wall-clock time on Multi30k, in t2t and in Eole. It draws a picture.

Each point is one whole command, whose learning rate falls to zero and which translates the
validation set once, with a beam of 4. t2t starts from an empty cache, and so learns its vocabulary
and compiles everything. Eole is given that vocabulary. Run it on a quiet machine, and again to go
on after a stop. Finished runs are reused while the settings stay, so give a new --runs after
changing the code or the machine.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from itertools import pairwise, zip_longest
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure

import t2t
from experiments.rivals import eole
from t2t.runtime.files import fingerprint

GOAL = 35
CONFIG = "multi30k-sprint"
PICTURE = Path(__file__).parents[2] / "docs" / "pictures" / "race.png"


class Point(NamedTuple):
    steps: int
    seconds: float
    bleu: float


def with_t2t(folder: Path, steps: int) -> tuple[float, float]:
    settings = f"train.steps={steps}", f"train.checkpoint_every={steps}"
    command = [sys.executable, "-m", "t2t", "train", CONFIG, *settings, f"--run={folder}/run"]
    started = time.monotonic()
    subprocess.run(command, env=os.environ | {"T2T_CACHE": str(folder / "cache")}, check=True)
    seconds = time.monotonic() - started
    files = (folder / "run/eval/test" / name for name in ("translation.de", "reference.de"))
    return seconds, t2t.score(*(file.read_text().splitlines() for file in files)).bleu


def with_eole(folder: Path, steps: int) -> tuple[float, float]:
    return eole.train(folder, [f"training.train_steps={steps}"])


def measured(train: Callable[[Path, int], tuple[float, float]], folder: Path, steps: int) -> Point:
    if not (result := folder / "result.json").exists():
        shutil.rmtree(folder, ignore_errors=True)  # A resumed run would have no whole time.
        result.write_text(json.dumps(train(folder, steps)))
    return Point(steps, *json.loads(result.read_text()))


def seconds_to_goal(points: list[Point]) -> float | None:
    """Interpolate between the last run that misses the goal and the first that reaches it."""
    for below, above in pairwise(points):
        if below.bleu < GOAL <= above.bleu:
            share = (GOAL - below.bleu) / (above.bleu - below.bleu)
            return below.seconds + share * (above.seconds - below.seconds)
    return None


def draw(curves: dict[str, list[Point]]) -> None:
    figure = Figure(figsize=(6, 3.6), layout="constrained")
    axes = figure.subplots()
    for name, points in curves.items():
        minutes, scores = [point.seconds / 60 for point in points], [point.bleu for point in points]
        axes.plot(minutes, scores, marker="o", label=name)
    axes.axhline(GOAL, color="gray", linestyle=":")
    axes.set(xlabel="minutes of the whole command", ylabel="validation sacreBLEU", title="Multi30k")
    axes.set_xlim(left=0)
    axes.legend()
    figure.savefig(PICTURE, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=Path, default=Path("runs/race"))
    parser.add_argument("--t2t", nargs="+", type=int, default=[400, 460], metavar="STEPS")
    parser.add_argument("--eole", nargs="+", type=int, default=[1600, 2100], metavar="STEPS")
    options = parser.parse_args()
    settings = {"t2t": t2t.load_config(CONFIG).model_dump_json(), "Eole": eole.SETTINGS.read_text()}
    trainers = {"t2t": with_t2t, "Eole": with_eole}
    curves: dict[str, list[Point]] = {name: [] for name in trainers}
    for lengths in zip_longest(sorted(options.t2t), sorted(options.eole)):  # They take turns.
        for (name, train), steps in zip(trainers.items(), lengths, strict=True):
            if steps:
                folder = (
                    options.runs.absolute() / f"{name}-{steps}-{fingerprint(settings[name])[:8]}"
                )
                curves[name].append(measured(train, folder, steps))
    draw(curves)
    print("| toolkit | steps | seconds | sacreBLEU |\n|---|---|---|---|")
    for name, points in curves.items():
        for steps, seconds, bleu in points:
            print(f"| {name} | {steps:,} | {seconds:.0f} | {bleu:.2f} |")
    ours, theirs = map(seconds_to_goal, curves.values())
    if ours and theirs:
        print(f"\nTo {GOAL}: t2t {ours:.0f} s, Eole {theirs:.0f} s, ratio {theirs / ours:.2f}.")
    else:
        print(f"\nGive each toolkit a run under {GOAL}, and a longer one that reaches it.")


if __name__ == "__main__":
    main()

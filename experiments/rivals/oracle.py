"""The paper's recipe on Kyoto, in t2t and in Sockeye. Draws the learning curves, and prints them.

Both get the same token ids, model shape, schedule and batch size, and each draws its own weights
and batches. Run it again to go on after a stop. Eole is no oracle, as its decoder has no post-norm.
"""

import argparse
import json
from pathlib import Path

from matplotlib.figure import Figure

import t2t
from experiments.rivals import sockeye

CONFIG = Path(__file__).parents[1] / "kyoto" / "paper.yaml"
PICTURE = Path(__file__).parents[2] / "docs" / "pictures" / "oracle.png"


def perplexities(run: Path) -> dict[int, float]:
    lines = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return {line["step"]: line["valid_perplexity"] for line in lines if "valid_perplexity" in line}


def draw(curves: dict[str, dict[int, float]]) -> None:
    figure = Figure(figsize=(6, 3.6), layout="constrained")
    axes = figure.subplots()
    for name, curve in curves.items():
        axes.semilogy(list(curve), list(curve.values()), marker="o", label=name)
    axes.set(xlabel="step", ylabel="validation perplexity", title="The paper's recipe on Kyoto")
    ticks = [40, 60, 80, 120, 160]
    axes.set_yticks(ticks, map(str, ticks))
    axes.minorticks_off()
    axes.legend()
    figure.savefig(PICTURE, dpi=110)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=Path, default=Path("runs/oracle"))
    parser.add_argument(
        "--train", nargs="*", choices=["t2t", "sockeye"], default=["t2t", "sockeye"]
    )
    options = parser.parse_args()
    config = t2t.load_config(CONFIG)
    if "t2t" in options.train:
        t2t.train(config, options.runs / "t2t")
    if "sockeye" in options.train:
        sockeye.train(config, options.runs / "sockeye")
    ours = perplexities(options.runs / "t2t")
    theirs = sockeye.perplexities(config, options.runs / "sockeye")
    draw({"t2t": ours, "Sockeye": theirs})
    print("| step | t2t | Sockeye | t2t's is |\n|---|---|---|---|")
    for step in sorted(ours.keys() & theirs.keys()):
        difference = ours[step] / theirs[step] - 1
        print(f"| {step:,} | {ours[step]:.2f} | {theirs[step]:.2f} | {difference:+.1%} |")


if __name__ == "__main__":
    main()

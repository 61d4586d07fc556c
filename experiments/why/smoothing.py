"""What label smoothing does to perplexity and to BLEU: three rows of the small Table 3."""

import csv
from pathlib import Path

from experiments.why import small

_TABLE = Path(__file__).parents[1] / "paper" / "table3-small.csv"
_ROWS = {0: "D: smoothing 0", 0.1: "base", 0.2: "D: smoothing 0.2"}


def run() -> None:
    with _TABLE.open(newline="") as file:
        rows = {row["variation"]: row for row in csv.DictReader(file)}
    figure, (perplexity, bleu) = small.panels(2)
    for label, prefix in ("Multi30k, small", ""), ("the paper", "published_"):
        of_perplexity, of_bleu = (
            [float(rows[name][prefix + key]) for name in _ROWS.values()]
            for key in ("perplexity", "bleu")
        )
        perplexity.plot([*_ROWS], [x / of_perplexity[0] for x in of_perplexity], "o-", label=label)
        bleu.plot([*_ROWS], [x - of_bleu[0] for x in of_bleu], "o-")
    perplexity.set(xlabel="label smoothing", ylabel="perplexity, as a multiple", xticks=[*_ROWS])
    bleu.set(xlabel="label smoothing", ylabel="gain in BLEU", xticks=[*_ROWS])
    perplexity.legend()
    small.save(figure, "smoothing")

"""A sweep's scores as a picture, with the published ones beside them."""

import io
from collections.abc import Sequence

from t2t.errors import needs_extra
from t2t.tools.sweeps.plan import Sweep
from t2t.tools.sweeps.summary import Summary

with needs_extra("plots", "A sweep's plot"):
    from matplotlib.figure import Figure


def as_png(sweep: Sweep, summaries: Sequence[Summary]) -> bytes:
    """Plot the scores. Published ones get their own axis, since only the trends can be compared."""
    published = [summary.row.published.bleu for summary in summaries]
    panels = 2 if any(published) else 1
    figure = Figure((3 + 3.5 * panels, 1 + 0.27 * len(summaries)), dpi=110, layout="constrained")
    axes = figure.subplots(1, panels, sharey=True, squeeze=False)[0]
    for place, summary in enumerate(summaries):
        if summary.score is not None:
            margin = summary.certainty.margin
            axes[0].errorbar(summary.score, place, xerr=margin, fmt="o", color="C0", ecolor="0.7")
            axes[0].plot(summary.scores, [place] * len(summary.scores), "|", color="black")
        if score := published[place]:
            axes[1].plot(score, place, "D", color="C1")
    kind = "BLEU" if sweep.score == "bleu" else "paper-style BLEU"
    labels = f"{kind} on data.{sweep.split}\nmean, seeds and 95% interval", "published BLEU"
    for panel, label, first in zip(axes, labels, (summaries[0].score, published[0]), strict=False):
        panel.set_xlabel(label)
        panel.grid(axis="y", color="0.92")
        if first:
            panel.axvline(first, color="0.6", linestyle=":")
    names = [" ".join(summary.row.name.split())[:60] for summary in summaries]
    axes[0].set_yticks(range(len(names)), names, parse_math=False)
    axes[0].set_ylim(len(names) - 0.5, -0.5)
    picture = io.BytesIO()
    figure.savefig(picture, format="png")
    return picture.getvalue()

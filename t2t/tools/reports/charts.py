"""Line charts, as images to embed. Runs go by their numbers, so no user's text is drawn."""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from t2t.errors import needs_extra
from t2t.runs.training_log import key_of
from t2t.tasks.registry import TASKS

with needs_extra("plots", "A report"):
    from matplotlib import rc_context
    from matplotlib.colors import to_hex
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter, MaxNLocator

_CURVES = {
    "loss": "Training loss",
    "valid_loss": "Validation loss",
    **{key_of(task): f"Validation {task.metric}" for task in TASKS},
    "valid_length_ratio": "Validation length ratio",
    "learning_rate": "Learning rate",
    "gradient_norm": "Gradient norm",
    "target_tokens_per_second": "Target tokens a second",
}
Points = Sequence[tuple[float, float]]


class Chart(NamedTuple):
    title: str
    address: str


def colour(number: int) -> str:
    return to_hex(f"C{number - 1}")


def curves(logs: Sequence[Sequence[Mapping[str, float]]]) -> list[Chart]:
    """A chart for each metric in `_CURVES` that any run logged, with a line for each run."""
    charts = []
    for key, title in _CURVES.items():
        lines = [[(row["step"], row[key]) for row in log if key in row] for log in logs]
        if any(lines):
            charts.append(chart(title, "step", lines))
    return charts


def chart(title: str, across: str, lines: Sequence[Points], ticks: Sequence[str] = ()) -> Chart:
    """Draw one chart, with a line for each run."""
    figure = Figure((4.4, 2.8), layout="constrained")
    panel = figure.subplots()
    for number, points in enumerate(lines, 1):
        if points:
            marker = "osD^v"[(number - 1) % 5] if len(points) < 20 else ""
            dashes = ["-", "--", ":"][(number - 1) // 10 % 3]
            style: dict[str, Any] = {"color": colour(number), "marker": marker, "linestyle": dashes}
            panel.plot(*zip(*points, strict=True), markersize=4, label=str(number), **style)
    panel.set_xlabel(across)
    panel.grid(color="0.92")
    panel.spines[["top", "right"]].set_visible(False)
    if ticks:
        panel.set_xticks(range(len(ticks)), ticks, fontsize=8)
    else:
        panel.set_xlim(left=0)
        panel.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        panel.xaxis.set_major_formatter(EngFormatter(sep=""))
    if 1 < len(lines) <= 10:
        panel.legend(frameon=False, fontsize=8, ncols=1 + len(lines) // 6)
    picture = io.BytesIO()
    with rc_context({"svg.hashsalt": "t2t"}):  # So the same runs give the same file.
        figure.savefig(picture, format="svg", metadata={"Date": None})
    return Chart(
        title, "data:image/svg+xml;base64," + base64.b64encode(picture.getvalue()).decode()
    )

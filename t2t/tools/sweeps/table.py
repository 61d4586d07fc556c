"""A sweep's figures as Markdown and as CSV."""

import csv
import io
import re
from collections.abc import Callable, Sequence
from typing import Any

from t2t.runs.training_log import perplexity_text
from t2t.runtime.console import duration, visible
from t2t.tools.sweeps.plan import Sweep
from t2t.tools.sweeps.summary import Summary


def _millions(count: float) -> str:
    return f"{count / 1e6:.{1 if count >= 1e7 else 2}f}M"


def _power(count: float) -> str:
    return f"{count:.1e}".replace("+", "")


# Each column of the CSV that the Markdown shows too: its title there, and its form.
_SHOWN: dict[str, tuple[str, Callable[[Any], str]]] = {
    "bleu": ("BLEU", "{:.2f}".format),
    "bleu_margin": ("95%", "± {:.2f}".format),
    "bleu_deviation": ("seeds' SD", "{:.2f}".format),
    "length_ratio": ("length ratio", "{:.2f}".format),
    "gain": ("gain", "{:+z.2f}".format),
    "against": ("over", lambda name: _as_markdown(name)),
    "p_value": ("p", "{:.3f}".format),
    "published_bleu": ("published", "{:g}".format),
    "perplexity": ("perplexity", perplexity_text),
    "published_perplexity": ("published", "{:.2f}".format),
    "parameters": ("parameters", _millions),
    "published_parameters": ("published", lambda count: f"{count / 1e6:g}M"),
    "steps": ("steps", "{:,}".format),
    "seconds": ("time", duration),
    "flops": ("FLOPs", _power),
    "published_flops": ("published", _power),
}


def figures(summary: Summary) -> dict[str, Any]:
    row = summary.row
    return {
        "variation": row.name,
        "seeds": len(row.jobs),
        "finished": len(summary.results),
        "bleu": summary.score,
        "bleu_margin": summary.certainty.margin,
        "bleu_deviation": summary.deviation,
        "gain": summary.gain,
        "against": None if summary.gain is None else row.against,
        "p_value": summary.certainty.p_value,
        "steps": row.jobs[0].config.train.steps if row.jobs else None,
        **{
            key: summary.mean(key)
            for key in ("chrf", "perplexity", "parameters", "seconds", "flops")
        },
        **{f"published_{key}": value for key, value in row.published},
        "length_ratio": summary.mean("length_ratio"),
    }


def as_csv(summaries: Sequence[Summary]) -> bytes:
    def cell(value: object) -> object:
        is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
        return f"'{value}" if is_formula else round(value, 4) if isinstance(value, float) else value

    rows, text = list(map(figures, summaries)), io.StringIO()
    csv.writer(text).writerows([list(rows[0]), *(map(cell, row.values()) for row in rows)])
    return text.getvalue().encode()


def as_markdown(sweep: Sweep, summaries: Sequence[Summary]) -> str:
    """The sweep's table in Markdown, without any column that is empty."""
    rows = list(map(figures, summaries))
    keys = [key for key in _SHOWN if any(row[key] is not None for row in rows)]
    if {row["against"] for row in rows} <= {None, rows[0]["variation"]} and "against" in keys:
        keys.remove("against")
    lines = [["variation", "seeds", *(_SHOWN[key][0] for key in keys)], ["---"] * (len(keys) + 2)]
    for row in rows:
        done, planned = row["finished"], row["seeds"]
        seeds = f"{done} of {planned}" if done < planned else str(done or "")
        cells = ("" if row[key] is None else _SHOWN[key][1](row[key]) for key in keys)
        lines.append([_as_markdown(row["variation"]), seeds, *cells])
    table = "".join(f"| {' | '.join(line)} |\n" for line in lines)
    return table + _legend(sweep, summaries)


def _legend(sweep: Sweep, summaries: Sequence[Summary]) -> str:
    results = [result for summary in summaries for result in summary.results]
    if not results:
        return ""
    signatures = ", ".join(sorted({f"`{result.signature}`" for result in results}))
    kind = f"sacreBLEU ({signatures})" if sweep.score == "bleu" else "paper-style (approximate)"
    devices = ", ".join(sorted({result.devices for result in results}))
    firsts = (next(iter(job.config.data.scored_sets(sweep.split).values())) for job in sweep.jobs)
    labels = ", ".join(dict.fromkeys(first.label for first in firsts if first.label))
    return (
        f"\nBLEU is {kind}, on `data.{sweep.split}`{labels and f' ({labels})'}.\n"
        "Figures are means over the seeds. The interval and p are from a paired bootstrap over "
        "the lines, of each row's median run.\n"
        f"Time and FLOPs are those of the updates, on {devices}.\n"
    )


def _as_markdown(text: str) -> str:
    return re.sub(r"[\\`*\[\]<>|&$~]|\b_|_\b", r"\\\g<0>", visible(" ".join(text.split())))

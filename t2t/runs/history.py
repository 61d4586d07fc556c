"""Reading a run's `metrics.jsonl`, which a kill or a full disk may have cut short."""

import contextlib
import json

from t2t.runs.run_folder import Run


def lines_until(run: Run, step: int) -> tuple[dict[int, bytes], int]:
    """The complete lines up to `step`, by their step, and the last step that was logged at all."""
    lines = {}
    for line in run.metrics_file.read_bytes().splitlines(True) if run.metrics_file.exists() else []:
        with contextlib.suppress(ValueError, KeyError):  # A kill or a full disk cut it short.
            lines[json.loads(line)["step"]] = line.rstrip() + b"\n"
    return {key: line for key, line in lines.items() if key <= step}, max(lines, default=0)


def logged_losses(run: Run, step: int) -> list[dict[str, float]]:
    """The unsmoothed losses of training and validation that were logged up to `step`."""
    lines = map(json.loads, lines_until(run, step)[0].values())
    keys = "step", "perplexity", "valid_perplexity", "nll", "valid_nll"
    return [{key: line[key] for key in keys if key in line} for line in lines if keys[1] in line]

"""Whole runs of the synthetic demo, through the same calls as `t2t train`."""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import t2t
from experiments.verify.findings import Finding, within
from experiments.verify.machine import is_rehearsal
from t2t.api import testing
from t2t.runs import Run

_SHORT = """train.decay=inverse_sqrt train.checkpoint_every=20 train.log_every=5
    train.warmup_steps=40 data.valid= data.test="""
# The steps and the least BLEU. The whole demo reaches 99.9.
_DEMO, _REHEARSED_DEMO = (2400, 97), (400, 70)


def resume() -> Iterator[Finding]:
    """A GPU's sums come in any order, so there the two runs drift apart by their rounding."""
    with tempfile.TemporaryDirectory(prefix="t2t-verify-") as folder:
        unbroken, resumed = Path(folder, "unbroken"), Path(folder, "resumed")
        for run, steps in (unbroken, 40), (resumed, 20), (resumed, 40):
            t2t.train(t2t.load_config("demo", *_SHORT.split(), f"train.steps={steps}"), run)
        starts = [start["step"] for start in Run(resumed).starts()]
        yield Finding("A run resumes from its checkpoint", f"starts at {starts}", starts == [0, 20])
        expected, found = (
            np.array([json.loads(line)["loss"] for line in log.read_text().splitlines()])
            for log in (Run(unbroken).metrics_file, Run(resumed).metrics_file)
        )
        error = abs(found / expected - 1).max()
        yield within("and has an unbroken run's losses", error, 0 if is_rehearsal() else 0.02)


def demo() -> Iterator[Finding]:
    steps, least = _REHEARSED_DEMO if is_rehearsal() else _DEMO
    with tempfile.TemporaryDirectory(prefix="t2t-verify-") as folder:
        t2t.train(t2t.load_config("demo", f"train.steps={steps}"), Path(folder, "run"))
        bleu = testing.evaluate(Path(folder, "run"), "test").result.score
    claim = f"After {steps:,} steps, the demo scores at least {least}"
    yield Finding(claim, f"sacreBLEU {bleu:.2f}", bleu >= least)

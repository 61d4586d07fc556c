"""Whole runs on synthetic text, through the same calls as `t2t train`."""

import json
import string
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import t2t
from t2t.data.text import write_lines
from t2t.evaluation import evaluating
from t2t.runs.run_folder import Run
from t2t.tools.verify.findings import Finding, within
from t2t.tools.verify.machine import config_of, is_rehearsal, synthetic_pairs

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
        scores = evaluating.evaluate(Path(folder, "run"), "test").scores
    claim = f"After {steps:,} steps, the demo scores at least {least}"
    found = f"sacreBLEU {scores.bleu:.2f}, length ratio {scores.length_ratio:.2f}"
    yield Finding(claim, found, scores.bleu >= least)


def base() -> Iterator[Finding]:
    """The start of the paper's run: every length bucket, checkpoints, and validation."""
    pairs, steps = (400, 30) if is_rehearsal() else (50_000, 300)
    with tempfile.TemporaryDirectory(prefix="t2t-verify-") as name:
        folder = Path(name)
        _write_copying_task(folder, pairs)
        corpus = [f"data.train={folder / 'train'}", f"data.valid={folder / 'valid'}", "data.test="]
        corpus.append("data.check_languages=false")  # Its words are neither English nor German.
        schedule = f"train.steps={steps}", f"train.checkpoint_every={steps // 3}"
        run = Run(folder / "run")
        t2t.train(config_of("base", *corpus, *schedule, "train.warmup_steps=1000"), run.folder)
        first, *_, last = map(json.loads, run.metrics_file.read_text().splitlines())
    losses = f"{first['loss']:.2f} at step {first['step']}, {last['loss']:.2f} at step {steps}"
    yield Finding("In length buckets, base's loss falls", losses, last["loss"] < first["loss"])
    speed = f"{last['target_tokens_per_second']:,.0f} tokens/s, MFU {last['mfu']:.0%}"
    yield Finding("The speed of its last steps, with the host's work", speed)


def _write_copying_task(folder: Path, pairs: int) -> None:
    """Invented words, as unequally frequent as real ones. Each line is its own translation."""
    config, random = config_of("base"), np.random.default_rng(0)
    letters = random.choice(list(string.ascii_lowercase), (config.data.vocab_size, 4))
    words = np.array(list(map("".join, letters)))
    frequencies = 1 / np.arange(10, len(words) + 10)
    side, _ = synthetic_pairs(config, pairs, config.data.max_length // 2)
    text = random.choice(words, len(side.values), p=frequencies / frequencies.sum())
    lines = list(map(" ".join, np.split(text, side.offsets[1:-1])))
    for language in config.data.languages:
        write_lines(folder / f"train.{language}", lines)
        write_lines(folder / f"valid.{language}", lines[-pairs // 50 :])

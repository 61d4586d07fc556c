"""Kill a run at random moments, and compare its end with an unbroken run's, bit for bit.

    python -m experiments.kills.run [--kills 100]

The model is tiny and saves every few steps, so many kills hit a save or a removal.
"""

import argparse
import json
import multiprocessing
import os
import random
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from safetensors.numpy import load_file

import t2t

SETTINGS = """
    data.train=synthetic:test data.valid= data.test= data.vocab_size=400
    model.encoder_layers=1 model.decoder_layers=1 model.d_model=16 model.d_ff=16 model.dropout=0.1
    train.decay=inverse_sqrt train.batch_tokens=200 train.devices=2
    train.checkpoint_every=4 train.log_every=1 train.average_last=4
""".split()  # noqa: SIM905
# Each start is a new process, forked from one that has done the imports and nothing else.
PROCESSES = multiprocessing.get_context("forkserver")


def train(run: Path, steps: int, cache: Path) -> None:
    os.environ["T2T_CACHE"] = str(cache)
    with run.with_suffix(".log").open("a") as log:
        os.dup2(log.fileno(), 2)
    t2t.train(t2t.load_config("demo", *SETTINGS, f"train.steps={steps}"), run)


def start(run: Path, steps: int) -> multiprocessing.process.BaseProcess:
    process = PROCESSES.Process(target=train, args=(run, steps, run.parent / "cache"))
    process.start()
    return process


def finish(run: Path, steps: int) -> tuple[dict[str, bytes], list[tuple[int, float]]]:
    process = start(run, steps)
    process.join()
    if process.exitcode:
        sys.exit(run.with_suffix(".log").read_text())
    weights = load_file(run / "model" / "model.safetensors")
    lines = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return {k: v.tobytes() for k, v in weights.items()}, [(x["step"], x["loss"]) for x in lines]


def kill_once(run: Path, dice: random.Random) -> str:
    """Says what the kill hit."""
    log = run.with_suffix(".log")
    log.write_text("")
    earlier = set(run.glob("tensorboard/*"))
    process = start(run, steps=10**6)

    def is_training() -> bool:
        """Whether this start has logged a step."""
        return any(b"loss" in x.read_bytes() for x in set(run.glob("tensorboard/*")) - earlier)

    if dice.random() < 0.2:
        time.sleep(dice.uniform(0, 2))
    else:
        while process.is_alive() and not is_training():
            time.sleep(0.05)
        time.sleep(dice.uniform(0, 1))
    process.kill()
    process.join()
    if process.exitcode != -9:
        sys.exit(log.read_text())
    if any(not (folder / "manifest.json").exists() for folder in run.glob("checkpoints/*")):
        return "left a checkpoint unfinished"
    return "in training otherwise" if is_training() else "during the start"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    kills = parser.parse_args().kills
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"  # For quicker starts.
    PROCESSES.set_forkserver_preload(["t2t"])
    with tempfile.TemporaryDirectory(prefix="t2t-kills-") as folder:
        run, dice = Path(folder, "killed"), random.Random(0)
        hits = Counter(kill_once(run, dice) for _ in range(kills))
        steps = 10 + max((int(path.name) for path in run.glob("checkpoints/*")), default=0)
        killed, unbroken = finish(run, steps), finish(Path(folder, "unbroken"), steps)
    print(f"{kills} kills in {steps} steps: {dict(hits)}")
    claims = {
        "the weights equal an unbroken run's, bit for bit": killed[0] == unbroken[0],
        "each step is logged once, with the same loss": killed[1] == unbroken[1],
    }
    for claim, holds in claims.items():
        print(f"{'ok' if holds else 'FAILED'}: {claim}")
    sys.exit(not all(claims.values()))


if __name__ == "__main__":
    main()

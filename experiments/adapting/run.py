"""t5-small on SST-2 in four ways, with the same updates. Each time is the whole command's.

Name some of them to run only those. The runs go to runs/adapting/, and must not be there yet.
"""

import json
import subprocess
import sys
import time
from pathlib import Path

from experiments.measuring import T2T
from t2t.runtime.console import duration
from t2t.runtime.files import size_of

FOLDER = Path("runs/adapting")
WAYS = {
    "adapters": [],
    "lora": ["adapt.method=lora", "adapt.width=8"],
    "head": ["adapt.method=head", "train.lr_scale=1.8"],
    "full": ["adapt.method=full", "train.lr_scale=0.027"],
}


def t2t(*arguments: object) -> str:
    return subprocess.check_output([sys.executable, *T2T, *map(str, arguments)], text=True)


def row(name: str) -> str:
    run, started = FOLDER / name, time.monotonic()
    if run.exists():
        sys.exit(f"{run} exists, so its time would be wrong. Remove it.")
    t2t("train", "sst2-adapters", *WAYS[name], "--run", run)
    seconds = time.monotonic() - started
    scores = json.loads(t2t("eval", run, "--split", "valid", "--json"))
    size = json.loads(t2t("size", run, "--json"))
    share = size["trainable"] / size["parameters"]
    return (
        f"| {name} | {size['trainable']:,} ({share:.2%}) | {scores['accuracy']:.2f} "
        f"| {scores['f1']:.2f} | {duration(seconds)} | {size_of(run / 'model') / 1e6:.1f} MB |"
    )


if __name__ == "__main__":
    print("| `adapt.method` | trained | accuracy | F1 | time | folder |\n" + "|---" * 6 + "|")
    for name in sys.argv[1:] or WAYS:
        print(row(name), flush=True)

"""Multi30k trained by Eole, which is given t2t's vocabulary.

python -m experiments.rivals.eole FOLDER [KEY=VALUE]... trains one variation of eole.yaml.
"""

import functools
import re
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import yaml

import t2t
from experiments.rivals import environment
from t2t.data.splits import gather_for_training
from t2t.data.store import vocabulary
from t2t.data.tokenizers.subword import SUBWORDS_FILE, SentencePieceTokenizer

SETTINGS = Path(__file__).with_name("eole.yaml")


def train(folder: Path, changes: Sequence[str] = ()) -> tuple[float, float]:
    """Run one `eole train` in a new folder. Returns its seconds, and its validation sacreBLEU."""
    folder.mkdir(parents=True)
    settings = yaml.safe_load(SETTINGS.read_text()) | {"data": _write_corpus(folder)}
    for key, _, value in (change.partition("=") for change in changes):
        *sections, name = key.split(".")
        functools.reduce(dict.__getitem__, sections, settings)[name] = yaml.safe_load(value)
    training = settings["training"]
    training["valid_steps"] = training["save_checkpoint_steps"] = training["train_steps"]
    (folder / "eole.yaml").write_text(yaml.safe_dump(settings))
    command = [str(environment.python().with_name("eole")), "train", "--config", "eole.yaml"]
    started = time.monotonic()
    with (folder / "log").open("w") as log:
        subprocess.run(command, cwd=folder, stdout=log, stderr=log, check=True)
    seconds = time.monotonic() - started
    (bleu,) = re.findall(r"validation BLEU: (\S+)", (folder / "log").read_text())
    return seconds, float(bleu)


def _write_corpus(folder: Path) -> dict[str, dict[str, str]]:
    """Write the text and the vocabulary. Returns the `data` section of Eole's settings."""
    data = t2t.load_config("multi30k").data
    text = gather_for_training(data)
    subwords = vocabulary(data, text).files[SUBWORDS_FILE]
    (folder / SUBWORDS_FILE).write_bytes(subwords)
    pieces = SentencePieceTokenizer(subwords).pieces
    (folder / "vocabulary.txt").write_text("".join(f"{piece}\t1\n" for piece in pieces))
    splits = {"train": list(text.kept_pairs()), "valid": text.scored["valid"]}
    for split, pairs in splits.items():
        for side, name in enumerate(("src", "tgt")):
            (folder / f"{split}.{name}").write_text("".join(f"{pair[side]}\n" for pair in pairs))
    return {split: {"path_src": f"{split}.src", "path_tgt": f"{split}.tgt"} for split in splits}


if __name__ == "__main__":
    print("{:.0f} s, sacreBLEU {:.2f}".format(*train(Path(sys.argv[1]), sys.argv[2:])))

"""Corpora of TensorFlow Datasets, built once in a child process and kept as text.

TensorFlow takes a GPU's memory when it starts, so it never shares a process with JAX.
"""

import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

from t2t.console import notice
from t2t.errors import UserError
from t2t.files import cache_root, cached, fingerprint

ERROR_FILE = "error.txt"


def fetch(corpus: str, languages: tuple[str, str]) -> tuple[Path, Path]:
    match = re.fullmatch(r"tfds:(.+?):([A-Za-z].*)", corpus)
    if not match:
        raise UserError(f"{corpus} should be tfds:NAME:SPLIT: tfds:wmt14_translate/de-en:train.")
    name, split = match.groups()

    def export(folder: Path) -> dict[str, Any]:
        if not all(map(importlib.util.find_spec, ["tensorflow", "tensorflow_datasets"])):
            raise UserError(
                f"{corpus} needs TensorFlow Datasets.\n"
                'In a clone of t2t, run: pip install ".[wmt]" (`make train` does that for you).'
            )
        notice(f"Building {corpus} with TensorFlow Datasets. This happens once.")
        arguments = [name, split, str(cache_root() / "tfds"), str(folder), *languages]
        quiet = {"CUDA_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu", "TF_CPP_MIN_LOG_LEVEL": "3"}
        child = subprocess.run(
            [sys.executable, "-m", "t2t.data.tfds_export", *arguments],
            env=os.environ | quiet,
            stdout=2,  # Its chatter joins the progress, on stderr.
        )
        if (folder / ERROR_FILE).exists():
            raise UserError((folder / ERROR_FILE).read_text("utf-8"))
        if child.returncode:
            raise UserError(
                f"Building {corpus} ended with status {child.returncode}.\n"
                "Status -9 means that memory ran out; otherwise the cause is printed above."
            )
        return {"corpus": corpus}

    folder, _ = cached(f"text/tfds-{fingerprint(name, split, sorted(languages))}", export)
    return folder / f"text.{languages[0]}", folder / f"text.{languages[1]}"

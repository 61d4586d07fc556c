"""Corpora of TensorFlow Datasets, built once in a child process and kept as text.

TensorFlow takes a GPU's memory when it starts, so it never shares a process with JAX.
"""

import importlib.util
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from t2t.errors import UserError, install_hint
from t2t.system.cache import ELSEWHERE, cache_root, cached, find
from t2t.system.console import notice
from t2t.system.files import check_memory, check_writable, fingerprint, size_of

# The disk space for all stages, from the archives to the store.
_DISK = {"wmt14_translate/de-en": 12e9, "wmt14_translate/fr-en": 80e9}
_MEMORY = 3e9


def check(corpora: list[str], languages: tuple[str, str]) -> None:
    """Refuse too small a machine, or a wrong name, split or language, before anything is built."""
    check_room(corpora, languages)
    if len(new := unbuilt(corpora, languages)) > 1:
        _child(new, languages, folder=None)


def check_room(corpora: list[str], languages: tuple[str, str]) -> None:
    for name in _DISK.keys() & {name for name, _ in unbuilt(corpora, languages)}:
        check_writable(cache_root(), ELSEWHERE, int(_DISK[name]) - size_of(cache_root() / "tfds"))
        remedy = "Run `t2t prepare --output DIR` on a larger machine, and set T2T_DATA=DIR here."
        check_memory(f"Building {name}", _MEMORY, remedy)


def is_installed() -> bool:
    return all(map(importlib.util.find_spec, ["tensorflow", "tensorflow_datasets"]))


def unbuilt(corpora: list[str], languages: tuple[str, str]) -> list[tuple[str, ...]]:
    return [_parse(corpus) for corpus in corpora if not find(_entry(corpus, languages))]


def fetch(corpus: str, languages: tuple[str, str]) -> tuple[Path, Path]:
    def export(folder: Path) -> dict[str, Any]:
        notice(f"Building {corpus} with TensorFlow Datasets. This happens once.")
        _child([_parse(corpus)], languages, str(folder))
        return {"corpus": corpus}

    folder, _ = cached(_entry(corpus, languages), export)
    return folder / f"text.{languages[0]}", folder / f"text.{languages[1]}"


def _parse(corpus: str) -> tuple[str, ...]:
    match = re.fullmatch(r"tfds:(.+?):([A-Za-z].*)", corpus)
    if not match:
        raise UserError(f"{corpus} should be tfds:NAME:SPLIT: tfds:wmt14_translate/de-en:train.")
    return match.groups()


def _entry(corpus: str, languages: tuple[str, str]) -> str:
    return f"text/tfds-{fingerprint(_parse(corpus), sorted(languages))}"


def _child(splits: list[tuple[str, ...]], languages: tuple[str, str], folder: str | None) -> None:
    if not is_installed():
        raise UserError(f"tfds:{splits[0][0]} needs TensorFlow Datasets.\n{install_hint('wmt')}")
    job = json.dumps([splits, languages, str(cache_root() / "tfds"), folder])
    quiet = {"CUDA_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu", "TF_CPP_MIN_LOG_LEVEL": "3"}
    with tempfile.NamedTemporaryFile() as complaint:
        child = subprocess.run(
            [sys.executable, "-m", "t2t.data.datasets.tfds_export", job, complaint.name],
            env=os.environ | quiet,
            stdout=2,  # Its chatter joins the progress, on stderr.
        )
        if child.returncode:
            raise UserError(
                complaint.read().decode()
                or f"Building {splits[0][0]} ended with status {child.returncode}.\n"
                "Status -9 means that memory ran out; otherwise the cause is printed above."
            )

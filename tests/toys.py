"""A corpus, a config and batches small enough for any test."""

import io
import json
import shutil
import subprocess
import sys
from pathlib import Path
from random import Random
from typing import NamedTuple

import jax
import numpy as np
import pytest
from safetensors.numpy import load_file

from t2t import cli as command_line
from t2t.config import ModelConfig
from t2t.data.sides import Batch, Side
from t2t.model.weights import build_model, parameter_shapes
from t2t.runtime.console import notice_once
from t2t.training.trainer import Trainer

ROOT = Path(__file__).parents[1]
T2T = [sys.executable, "-c", "import t2t.cli; t2t.cli.main()"]
VOCABULARY = 23
WORDS = {"red": "rot", "dog": "Hund", "runs": "läuft", "two": "zwei", "big": "groß", "cat": "Katze"}
CONFIG = """
data: {source_lang: en, target_lang: de, train: train, valid: valid, test: test,
       vocab_size: 330, max_length: 16}
model: {encoder_layers: 1, decoder_layers: 1, d_model: 32, d_ff: 32, heads: 2, norm: pre,
        dropout: 0.05}
train: {steps: 300, batch_tokens: 200, batching: packed, warmup_steps: 30, lr_scale: 0.5,
        checkpoint_every: 50, average_last: 3, valid_every: 150, log_every: 40, devices: 2}
decode: {beam: 2, extra_length: 4}
"""
MODERN_LAYERS = {"norm": "pre", "norm_kind": "rms", "positions": "rotary", "rotary_base": 100}
MODERN_LAYERS |= {"gated": True, "activation": "swish", "output_bias": True}


def model_config(**changes):
    shape = {"encoder_layers": 2, "decoder_layers": 2, "d_model": 16, "d_ff": 24, "heads": 4}
    return ModelConfig(**shape | changes)


def sentences(lengths, seed=0):
    random = np.random.default_rng(seed)
    return [random.integers(0, VOCABULARY, length).tolist() for length in lengths]


def batch(width=None):
    return Batch(Side.of(sentences([5, 2, 7]), width), Side.of(sentences([3, 6, 1], 1), width))


def jittered(model_spec):
    """Weights in which no bias is 0 and no scale is 1, so that mixing them up would show."""
    random = np.random.default_rng(0)
    return {
        name: np.float32(0.25 * random.normal(size=tensor.shape) + name.endswith("scale"))
        for name, tensor in parameter_shapes(model_spec).items()
    }


def logits(model_spec, weights):
    return jax.jit(lambda weights: build_model(model_spec, weights)(*batch()))(weights)


def write_corpus(prefix, count, seed=0):
    """Synthetic word-for-word translations."""
    random = Random(seed)
    lines = [random.choices(list(WORDS), k=random.randint(1, 4)) for _ in range(count)]
    for language, words in ("en", {word: word for word in WORDS}), ("de", WORDS):
        text = "".join(" ".join(map(words.get, line)) + "\n" for line in lines)
        prefix.with_suffix(f".{language}").write_text(text, "utf-8")


def write_project(folder):
    for seed, (split, count) in enumerate({"train": 1500, "valid": 21, "test": 37}.items()):
        write_corpus(folder / split, count, seed)
    (folder / "toy.yaml").write_text(CONFIG)
    return folder / "toy.yaml"


def metrics(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


class Result(NamedTuple):
    status: int
    out: str
    err: str


def run_cli(arguments, stdin, capsys, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["t2t", *map(str, arguments)])
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
    notice_once.cache_clear()
    capsys.readouterr()
    with pytest.raises(SystemExit) as ended:
        command_line.run()
    return Result(ended.value.code, *capsys.readouterr())


def weights(run):
    return {name: x.tobytes() for name, x in load_file(run / "model/model.safetensors").items()}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def at_step(monkeypatch, number, action):
    """Call `action(state)` just before that update."""
    update = Trainer.update

    def watched(self, state, batch, step):
        if step == number:
            action(state)
        return update(self, state, batch, step)

    monkeypatch.setattr(Trainer, "update", watched)


def scale_at_step(monkeypatch, number, name, factor):
    """Multiply one vector of the weights just before that update."""
    update = Trainer.update

    def watched(self, state, batch, step):
        for key, names in self.setup.stacking.members.items():
            if step == number and name in names:
                factors = [[factor if other == name else 1] for other in names]
                state.parameters[key] *= np.float32(factors)
        return update(self, state, batch, step)

    monkeypatch.setattr(Trainer, "update", watched)


def unshared(kinds):
    """The start of a command that gets namespaces of its own: n for the network, m for mounts."""
    command = ["unshare", f"-r{kinds}"]
    if not shutil.which("unshare") or subprocess.run([*command, "true"]).returncode:
        pytest.skip("needs Linux namespaces, through unshare")
    return command

"""The configs and synthetic text on which the stages of `t2t verify` work.

On a CPU, `t2t verify` is only a rehearsal of its own code, and so uses a tiny model.
"""

import importlib.metadata

import jax
import numpy as np

import t2t
from t2t.backends import devices
from t2t.config import Config
from t2t.data.sides import Ragged
from t2t.runs.run_folder import versions
from t2t.tools.verify import Finding

_TINY_MODEL = """model.encoder_layers=1 model.decoder_layers=1 model.d_model=64 model.d_ff=128
    model.heads=2 data.vocab_size=500 data.max_length=64 train.batch_tokens=600"""


def describe_machine() -> Finding:
    """Initialize the devices, and return a report line naming them and the software versions."""
    mesh = devices.init_mesh(None, is_for_training=False)
    devices.require_accelerator()
    software = ", ".join(
        f"{name} {versions()[name]}" for name in ("python", "t2t-jax", "jax", "flax")
    )
    for package in importlib.metadata.distributions():
        if package.name.startswith(("nvidia-cudnn-cu", "nvidia-nccl", "libtpu")):
            software += f", {package.name} {package.version}"
    rehearsal = ". A rehearsal, with small sizes" if is_rehearsal() else ""
    memory = f"{devices.memory(mesh) / 1e9:.1f} GB each"
    return Finding("Devices", f"{devices.describe(mesh)}, {memory}; {software}{rehearsal}")


def is_rehearsal() -> bool:
    return jax.default_backend() == "cpu"


def name_of(preset: str) -> str:
    """Return the report's name for a preset's model, which on a CPU is only a tiny stand-in."""
    return f"a tiny stand-in for {preset}" if is_rehearsal() else preset


def config_of(preset: str, *overrides: str) -> Config:
    """Load `preset` with `overrides`. On a CPU, shrink its model and batches to a tiny size."""
    return t2t.load_config(preset, *(_TINY_MODEL.split() if is_rehearsal() else ()), *overrides)


def synthetic_pairs(config: Config, count: int, longest: int) -> tuple[Ragged, Ragged]:
    """Make `count` random sentence pairs, whose sentences average about 28 tokens, as in WMT.

    No sentence exceeds `longest` tokens, and both sentences of the first pair have that length.
    """
    random = np.random.default_rng(0)
    source_lengths = random.gamma(3, 9.5, count)
    target_lengths = source_lengths * random.lognormal(0, 0.15, count)
    lengths = np.clip([source_lengths, target_lengths], 2, longest).astype(int)
    lengths[:, 0] = longest
    source, target = (
        Ragged(random.integers(3, config.data.vocab_size, side.sum()), np.cumsum([0, *side]))
        for side in lengths
    )
    return source, target

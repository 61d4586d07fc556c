"""The devices that are being verified, and models and text of a size that suits them."""

import importlib.metadata
from collections.abc import Iterator

import jax
import numpy as np

import t2t
from t2t.backends import devices
from t2t.config import Config
from t2t.data.sides import Ragged
from t2t.runs.run_folder import versions
from t2t.tools.verify.findings import Finding

_SMALL = """model.encoder_layers=1 model.decoder_layers=1 model.d_model=64 model.d_ff=128
    model.heads=2 data.vocab_size=500 data.max_length=64 train.batch_tokens=600"""


def describe_machine() -> Finding:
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


def collective() -> Iterator[Finding]:
    """The test with which training starts. It ends the stage, with the cause, if it fails."""
    count = devices.init_mesh(None).size
    if count > 1:
        yield Finding("A sum over all devices is right", f"on {count} devices", True)


def is_rehearsal() -> bool:
    return jax.default_backend() == "cpu"


def name_of(preset: str) -> str:
    return f"a tiny stand-in for {preset}" if is_rehearsal() else preset


def config_of(preset: str, *overrides: str) -> Config:
    return t2t.load_config(preset, *(_SMALL.split() if is_rehearsal() else ()), *overrides)


def synthetic_pairs(config: Config, count: int, longest: int) -> tuple[Ragged, Ragged]:
    """Random tokens. The lengths are spread as WMT's are, around 28, and the first is `longest`."""
    random = np.random.default_rng(0)
    of_sources = random.gamma(3, 9.5, count)
    of_targets = of_sources * random.lognormal(0, 0.15, count)
    lengths = np.clip([of_sources, of_targets], 2, longest).astype(int)
    lengths[:, 0] = longest
    source, target = (
        Ragged(random.integers(3, config.data.vocab_size, own.sum()), np.cumsum([0, *own]))
        for own in lengths
    )
    return source, target

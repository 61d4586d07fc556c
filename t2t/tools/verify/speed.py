"""The speed of training and of decoding, with random weights, beside PyTorch if it is installed."""

import importlib.util
import time
from collections.abc import Callable, Iterator
from functools import partial
from statistics import median

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from t2t.backends import devices, sharding
from t2t.config import Config
from t2t.config.spec import ModelSpec
from t2t.data.batches import DataLoader
from t2t.data.sides import Ragged
from t2t.decoding.engine import Engine, SearchOptions
from t2t.model.weights import init_parameters, lay_out_for_decoding
from t2t.runtime.console import duration
from t2t.sizing.costs import flops_per_token
from t2t.tasks.registry import spec_of
from t2t.tools.verify.findings import Finding
from t2t.tools.verify.machine import config_of, is_rehearsal, name_of, synthetic_pairs
from t2t.tools.verify.profile import costliest_kernels
from t2t.training import compiling, timing
from t2t.training.input_pipeline import make_data_loader
from t2t.training.trainer import Trainer

_SENTENCE, _PEERS_BATCH = 28, 256  # Tokens, and sentences.
_PROFILED_STEPS = 5


def training(preset: str) -> Iterator[Finding]:
    """On all devices, and on one. The profile is of all."""
    config, sides = _packed(preset)
    flops = flops_per_token(spec_of(config), *(side.lengths() for side in sides))
    everything = devices.make_mesh()
    for mesh in dict.fromkeys([everything, devices.make_mesh(1)]):
        trainer, batches = _trainer_and_batches(config, sides, mesh)
        speed, compile_seconds, train = timing.trial(trainer, batches, 0.2 if is_rehearsal() else 3)
        share = speed * flops / devices.peak_flops(mesh, trainer.model_spec.dtype)
        attention = "fused" if trainer.fused_widths else "plain"
        whole_run = duration(config.train.steps * config.train.batch_tokens / speed)
        yield Finding(
            f"Training {name_of(preset)} on {devices.describe(mesh)}",
            f"{speed:,.0f} tokens/s, {config.train.batch_tokens / speed * 1e3:.1f} ms a step, MFU "
            f"{share:.0%}: {whole_run} for the whole run. Compiled in {compile_seconds:.0f} s, to "
            f"{trainer.bytes_needed / 1e9:.2f} GB a device, with {attention} attention",
        )
        if mesh == everything:
            steps, what = range(_PROFILED_STEPS), f"a training step of {name_of(preset)}"
            yield costliest_kernels(partial(train, steps), what, len(steps))
        del train  # It holds the train state.


def training_beside_pytorch(preset: str) -> Iterator[Finding]:
    """On one device. It is a stage of its own, because JAX must leave memory for PyTorch."""
    if not importlib.util.find_spec("torch"):
        yield Finding("PyTorch", "It is not installed.")
        return

    from t2t.tools.verify.torch_training import in_turns, peers

    trainer, batches = _trainer_and_batches(*_packed(preset), devices.make_mesh(1))
    batches = compiling.compile_within_memory(trainer, batches, range(1))
    if not (theirs := peers(trainer, batches, [1] if is_rehearsal() else [1, 2, 4, 8, 16])):
        yield Finding("PyTorch", "It cannot use this accelerator, or does not fit.")
        return
    steps = 2 if is_rehearsal() else 10
    speeds = in_turns([timing.stepper(trainer, batches), *theirs], batches, steps, rounds=3)
    yield _beside("PyTorch" if is_rehearsal() else "compiled PyTorch", *map(median, speeds))


def _packed(preset: str) -> tuple[Config, tuple[Ragged, Ragged]]:
    """The preset in packed batches, which have only one shape to compile, and pairs for it."""
    config = config_of(preset, "train.batching=packed")
    count, longest = 500 if is_rehearsal() else 50_000, min(128, config.data.max_length)
    return config, synthetic_pairs(config, count, longest)


def _trainer_and_batches(
    config: Config, sides: tuple[Ragged, Ragged], mesh: Mesh
) -> tuple[Trainer, DataLoader]:
    batches = make_data_loader(
        *sides, config.train, mesh, compiling.micro_batch_tokens(config, mesh)
    )
    return Trainer(config, ModelSpec.of(config), mesh), batches


def decoding(preset: str) -> Iterator[Finding]:
    """On one device. Every output is as long as its source, whatever the random weights prefer."""
    config, count = config_of(preset), 16 if is_rehearsal() else 8192
    engine = random_engine(config, devices.make_mesh(1))
    sources = np.random.default_rng(0).integers(3, config.data.vocab_size, (count, _SENTENCE))
    options = SearchOptions(config.decode.model_copy(update={"extra_length": 0}))
    tokens = sources.tolist()
    prefixes = [source[1:] for source in tokens]
    search = partial(engine.search, tokens, options, prefixes)
    speed = sources.size / _seconds(search)
    where = f"with a beam of {config.decode.beam} on {devices.describe(engine.mesh)}"
    claim = f"Decoding {name_of(preset)} {where}"
    yield Finding(claim, f"{speed:,.0f} tokens/s")
    yield costliest_kernels(
        search, f"a search of {count:,} sentences with {name_of(preset)}", repeats=1
    )
    if not all(map(importlib.util.find_spec, ["torch", "transformers"])):
        yield Finding("PyTorch", "It is not installed, or transformers is not.")
    elif seconds := _transformers_seconds(
        config, fewer := sources[:2048], engine.model_specs[0].dtype
    ):
        yield _beside("transformers on PyTorch", speed, fewer.size / seconds)
    else:
        yield Finding("PyTorch", "It cannot use this accelerator.")


def random_engine(config: Config, mesh: Mesh) -> Engine:
    dtype = devices.compute_dtype(config.train.precision, mesh.devices.flat[0])
    model_spec = ModelSpec(config.model, config.data.vocab_size, dtype)
    weights = lay_out_for_decoding(jax.device_get(init_parameters(model_spec, 0)), dtype)
    placed = sharding.to_devices_read_only(weights, mesh)
    return Engine((model_spec,), [placed], mesh, end_id=1, unusable_ids=[], blank_ids=[1])


def _transformers_seconds(config: Config, sources: np.ndarray, dtype: object) -> float | None:
    """Its Marian has the paper's shape."""
    import torch
    from transformers import MarianConfig, MarianMTModel

    if not is_rehearsal() and not torch.cuda.is_available():
        return None
    device, model = "cpu" if is_rehearsal() else "cuda", config.model
    each_side = {
        "layers": model.encoder_layers,
        "ffn_dim": model.d_ff,
        "attention_heads": model.heads,
    }
    shape = {f"{side}_{key}": n for side in ("encoder", "decoder") for key, n in each_side.items()}
    ids = {"pad_token_id": 0, "eos_token_id": 1, "decoder_start_token_id": 0}
    sizes = {"vocab_size": config.data.vocab_size, "d_model": model.d_model}
    peer = MarianMTModel(MarianConfig(**shape, **ids, **sizes, activation_function="relu"))
    peer.to(device, torch.bfloat16 if dtype == jnp.bfloat16 else torch.float32).eval()
    length = {"min_new_tokens": _SENTENCE, "max_new_tokens": _SENTENCE}

    def translate() -> None:
        for batch in torch.tensor(sources, device=device).split(_PEERS_BATCH):
            mask = torch.ones_like(batch)
            peer.generate(batch, attention_mask=mask, num_beams=config.decode.beam, **length).cpu()

    return _seconds(translate)


def _seconds(work: Callable[[], object]) -> float:
    """Of a second call, as the first compiles."""
    work()
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def _beside(peer: str, ours: float, theirs: float) -> Finding:
    measured = f"{ours:,.0f} against {theirs:,.0f} tokens/s: {ours / theirs:.2f} times its speed"
    return Finding(f"On one device, {name_of('the model')} beside {peer}", measured)

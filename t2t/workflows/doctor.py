"""`t2t doctor`: what this machine has, and what a config would make of it. Downloads nothing."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from jax.sharding import Mesh

from t2t.checkpoint.run_folder import RUNS, Run, versions
from t2t.config import SPLITS, Config, Corpus, DataConfig, held_out
from t2t.data import corpora
from t2t.data.datasets import tfds, wmt14
from t2t.data.language_pairs import data_by_pair
from t2t.decoding import fast_paths
from t2t.distributed import devices, hardware, multihost, startup
from t2t.kernels import avx2
from t2t.kernels.checking import fast_paths_allowed
from t2t.kernels.decoding import ATTENTION, Kernels
from t2t.sizing.parameters import count_parameters
from t2t.system import machine
from t2t.system.cache import cache_root
from t2t.system.console import duration
from t2t.system.files import free_bytes, is_cloud
from t2t.tasks.registry import spec_of
from t2t.training import attention_kernels, compiling, timing
from t2t.training.loss import uses_chunked_loss
from t2t.training.resume import check_folder
from t2t.training.trainer import Trainer
from t2t.training.variants import fine_tuning

_SENTENCE_TOKENS = 27  # As long as WMT's are on average.


def diagnose(config: Config | None, run: Run | None) -> Iterator[tuple[str, str]]:
    """Yield each finding with its topic. A fault that would stop `t2t train` is raised."""
    mesh = startup.init_mesh(config.train.devices if config else None)
    dtype = devices.compute_dtype(
        config.train.precision if config else "auto", mesh.devices.flat[0]
    )
    memory = f"{hardware.memory(mesh) / 1e9:,.1f} GB each"
    yield "devices", f"{devices.describe(mesh)}, {memory}, computing in {np.dtype(dtype).name}"
    yield "versions", ", ".join(f"{name} {number}" for name, number in versions().items())
    yield "memory", f"{machine.free_memory() / 1e9:,.1f} GB free"
    for name, folder in ("cache", cache_root()), ("runs", run.folder if run else RUNS):
        yield "disk", f"{name} in {folder}: {_room(folder)}"
    yield "data", f"T2T_DATA is {os.environ.get('T2T_DATA') or 'not set'}"
    hardware.require_accelerator()
    yield "fast paths", _fast_paths(mesh)
    if config and run:
        config = fine_tuning.inherit_model_config(config, run)
        micro_batch_tokens = compiling.micro_batch_tokens(config, mesh)
        yield from _data(config)
        if multihost.is_leader():
            check_folder(config, run)
        yield from _trial(config, mesh, micro_batch_tokens)


def _fast_paths(mesh: Mesh) -> str:
    if not fast_paths_allowed():
        return "none, as T2T_FAST_PATHS is off"
    kernels, plain_parts = Kernels.of(mesh), fast_paths.plain_parts()
    in_training = {
        "fused attention, where it is supported": attention_kernels.may_replace_equation_1(),
        "the chunked loss": uses_chunked_loss(),
    }
    in_decoding = {part: part not in plain_parts for part in fast_paths.COMPARISONS}
    in_decoding[ATTENTION] &= kernels.on_cpu
    instructions = "AVX-512" if avx2.avx512_extensions() else "AVX2"
    in_decoding[f"{instructions} kernels"] = kernels.has_avx2
    return "\n".join(
        f"{activity}: {'; '.join(name for name in paths if paths[name]) or 'none'}"
        for activity, paths in [("training", in_training), ("decoding", in_decoding)]
    )


def _room(folder: Path) -> str:
    return "Cloud Storage" if is_cloud(folder) else f"{free_bytes(folder) / 1e9:,.1f} GB free"


def _data(config: Config) -> Iterator[tuple[str, str]]:
    for data in data_by_pair(config.data).values():
        direction = f" in {' and '.join(data.languages)}" if config.data.directions else ""
        for split in SPLITS:
            for name, corpus in data.corpora(split).items():
                key = ".".join(filter(None, ["data", split, name]))
                yield "data", f"{key}{direction} {_state_of(corpus, data, split)}"


def _state_of(corpus: Corpus, data: DataConfig, split: str) -> str:
    if held_out(corpus) is not None:
        return "is held out of data.train"
    of_tfds, of_wmt = (corpora.names_with(prefix, corpus) for prefix in ("tfds:", wmt14.PREFIX))
    tfds.check_room(of_tfds, data.languages)
    for name in of_wmt:
        wmt14.check(name, data.languages)
    if tfds.unbuilt(of_tfds, data.languages):
        needs = "" if tfds.is_installed() else ", which needs the extra wmt"
        return f"is still to be downloaded and built{needs}"
    if not all(wmt14.is_built(name, data.languages) for name in of_wmt):
        return "is still to be downloaded"
    if of_tfds or of_wmt or not corpora.must_fetch(corpus, corpora.request_for(data, split)):
        return "is there"
    return "will be fetched, unless it is in the cache"


def _trial(config: Config, mesh: Mesh, micro_batch_tokens: int) -> Iterator[tuple[str, str]]:
    """Compile the step for the longest sentences, and time it on usual ones. All are synthetic."""
    train, longest = config.train, config.data.max_length
    trainer = Trainer(config, spec_of(config), mesh)
    widest = timing.synthetic(
        config, mesh, micro_batch_tokens, train.batch_tokens, longest, longest
    )
    widest = compiling.compile_within_memory(trainer, widest, range(1))
    layout = widest.layout(widest.plan.shapes[0])
    yield (
        "step",
        f"fits: {count_parameters(trainer.model_spec):,} parameters take "
        f"{trainer.bytes_needed / 1e9:,.2f} GB a device, in {layout.micro_batches} "
        f"micro-batches of {layout.rows // mesh.size * layout.width:,} tokens",
    )

    speed = timing.usual_speed(trainer, widest.micro_batch_tokens, _SENTENCE_TOKENS, seconds=0)
    total = duration(train.steps * train.batch_tokens / speed)
    yield (
        "time",
        f"about {total} (hours:minutes:seconds) for {train.steps:,} steps, without validation: "
        f"estimated from {speed:,.0f} tokens/s on synthetic sentences",
    )

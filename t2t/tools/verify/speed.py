"""The stages of `t2t verify` that time training and decoding, with random weights.

The stages list the costliest kernels from a profile, and compare with PyTorch if it is installed.
"""

import importlib.util
import re
import tempfile
import textwrap
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from t2t.backends import Backend, devices
from t2t.config import Config
from t2t.config.spec import ModelSpec
from t2t.data.batches import DataLoader
from t2t.data.sides import Ragged
from t2t.decoding.engine import SearchOptions
from t2t.runtime.console import duration
from t2t.sizing.costs import flops_per_token
from t2t.tasks.registry import spec_of
from t2t.tools.benchmark import random_engine
from t2t.tools.verify import Finding
from t2t.tools.verify.workloads import config_of, is_rehearsal, name_of, synthetic_pairs
from t2t.training import compiling, hooks, timing
from t2t.training.input_pipeline import make_data_loader
from t2t.training.trainer import TrainSetup

_SENTENCE_TOKENS = 28
_TRANSFORMERS_BATCH = 256  # The number of sentences that transformers decodes in one batch.
_PROFILED_STEPS = 5
_KERNELS_LISTED = 20
# Kernel names are cut to this length, because a CUDA kernel's name lists all template arguments.
_LONGEST_NAME = 120
# Matches the profile events of loops and calls. They are skipped, as they span other kernels.
_CONTAINER = re.compile(r"(while|cond|conditional|call|closed_call)([._]|$)")
_INSTRUCTION = re.compile(r"^\s*(?:ROOT )?%(\S+) = (.*?) [a-z][\w-]*\(.*$", re.MULTILINE)
_Instructions = dict[tuple[str, str], tuple[str, str]]
"""Maps (program name, HLO instruction name) to the instruction's result shape and named scope."""


class _Kernel(NamedTuple):
    """One row of a profile's table. The copies of a kernel in different layers share a row."""

    name: str
    program: str
    result: str
    scope: str


def time_training(preset: str) -> Iterator[Finding]:
    """Time the train step on all devices and on one, and profile it on all devices."""
    config, sides = _packed_workload(preset)
    flops = flops_per_token(spec_of(config), *(side.lengths() for side in sides))
    everything = devices.make_mesh()
    for mesh in dict.fromkeys([everything, devices.make_mesh(1)]):
        setup, batches = _setup_and_batches(config, sides, mesh)
        seconds = 0.2 if is_rehearsal() else 3
        speed, compile_seconds, train, trainer = timing.trial(setup, batches, seconds)
        share = speed * flops / devices.peak_flops(mesh, setup.model_spec.dtype)
        attention = "fused" if trainer.kernels.fused_widths else "plain"
        whole_run = duration(config.train.steps * config.train.batch_tokens / speed)
        yield Finding(
            f"Training {name_of(preset)} on {devices.describe(mesh)}",
            f"{speed:,.0f} tokens/s, {config.train.batch_tokens / speed * 1e3:.1f} ms a step, MFU "
            f"{share:.0%}: {whole_run} for the whole run. Compiled in {compile_seconds:.0f} s, to "
            f"{trainer.bytes_needed / 1e9:.2f} GB a device, with {attention} attention",
        )
        if mesh == everything:
            steps, what = range(_PROFILED_STEPS), f"a training step of {name_of(preset)}"
            yield profile_kernels(partial(train, steps), what, len(steps))
        del train  # This frees the train state, to make room for the next one.


def time_training_beside_pytorch(preset: str) -> Iterator[Finding]:
    """Time training in t2t and in PyTorch on one device.

    This is a separate stage of `t2t verify`, because JAX must leave memory free for PyTorch.
    """
    if not importlib.util.find_spec("torch"):
        yield Finding("PyTorch", "It is not installed.")
        return

    from t2t.tools.verify.pytorch import make_torch_trainers, time_in_turns

    setup, batches = _setup_and_batches(*_packed_workload(preset), devices.make_mesh(1))
    trainer = timing.compile_trainer(setup, batches, range(1))
    batches = trainer.batches
    micro_batch_counts = [1] if is_rehearsal() else [1, 2, 4, 8, 16]
    if not (theirs := make_torch_trainers(setup, batches, micro_batch_counts)):
        yield Finding("PyTorch", "It cannot use this accelerator, or does not fit.")
        return
    steps = 2 if is_rehearsal() else 10
    speeds = time_in_turns([timing.stepper(trainer), *theirs], batches, steps, rounds=3)
    yield _compare_speeds("PyTorch" if is_rehearsal() else "compiled PyTorch", *map(median, speeds))


def _packed_workload(preset: str) -> tuple[Config, tuple[Ragged, Ragged]]:
    """Return the config of `preset`, and synthetic sentence pairs to train it on.

    The config packs sentences into rows of one width, so only one batch shape has to be compiled.
    """
    config = config_of(preset, "train.batching=packed")
    count, longest = 500 if is_rehearsal() else 50_000, min(128, config.data.max_length)
    return config, synthetic_pairs(config, count, longest)


def _setup_and_batches(
    config: Config, sides: tuple[Ragged, Ragged], mesh: Mesh
) -> tuple[TrainSetup, DataLoader]:
    batches = make_data_loader(
        *sides, config.train, mesh, compiling.micro_batch_tokens(config, mesh)
    )
    return TrainSetup(config, ModelSpec.of(config), mesh), batches


def time_decoding(preset: str) -> Iterator[Finding]:
    """Time beam search on one device. A forced prefix makes every output as long as its source."""
    config, count = config_of(preset), 16 if is_rehearsal() else 8192
    mesh = devices.make_mesh(1)
    dtype = Backend.of(mesh).compute_dtype(config.train.precision)
    engine = random_engine(ModelSpec(config.model, config.data.vocab_size, dtype), mesh)
    sources = np.random.default_rng(0).integers(
        3, config.data.vocab_size, (count, _SENTENCE_TOKENS)
    )
    options = SearchOptions(config.decode.model_copy(update={"extra_length": 0}))
    tokens = sources.tolist()
    prefixes = [source[1:] for source in tokens]
    search = partial(engine.search, tokens, options, prefixes)
    speed = sources.size / _time_second_call(search)
    where = f"with a beam of {config.decode.beam} on {devices.describe(mesh)}"
    claim = f"Decoding {name_of(preset)} {where}"
    yield Finding(claim, f"{speed:,.0f} tokens/s")
    yield profile_kernels(
        search, f"a search of {count:,} sentences with {name_of(preset)}", repeats=1
    )
    if not all(map(importlib.util.find_spec, ["torch", "transformers"])):
        yield Finding("PyTorch", "It is not installed, or transformers is not.")
    elif seconds := _time_transformers(config, fewer := sources[:2048], dtype):
        yield _compare_speeds("transformers on PyTorch", speed, fewer.size / seconds)
    else:
        yield Finding("PyTorch", "It cannot use this accelerator.")


def _time_transformers(config: Config, sources: np.ndarray, dtype: object) -> float | None:
    """Time how many seconds the transformers library takes to decode `sources`.

    Its Marian model has the paper's architecture. Returns None if PyTorch lacks the accelerator.
    """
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
    length = {"min_new_tokens": _SENTENCE_TOKENS, "max_new_tokens": _SENTENCE_TOKENS}

    def translate() -> None:
        for batch in torch.tensor(sources, device=device).split(_TRANSFORMERS_BATCH):
            mask = torch.ones_like(batch)
            peer.generate(batch, attention_mask=mask, num_beams=config.decode.beam, **length).cpu()

    return _time_second_call(translate)


def _time_second_call(work: Callable[[], object]) -> float:
    """Call `work` twice and return the seconds of the second call, because the first compiles."""
    work()
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def _compare_speeds(peer: str, ours: float, theirs: float) -> Finding:
    measured = f"{ours:,.0f} against {theirs:,.0f} tokens/s: {ours / theirs:.2f} times its speed"
    return Finding(f"On one device, {name_of('the model')} beside {peer}", measured)


def profile_kernels(work: Callable[[], object], what: str, repeats: int) -> Finding:
    """Profile the compiled function `work`, and return a table of its costliest kernels.

    `what` names the operation that `work` performs `repeats` times.
    """
    with tempfile.TemporaryDirectory(prefix="t2t-verify-") as folder:
        with hooks.trace(folder):
            work()
        (file,) = Path(folder).rglob("*.xplane.pb")
        profile = jax.profiler.ProfileData.from_file(str(file))
    return summarize_profile(profile, what, repeats, _live_instructions())


def summarize_profile(
    profile: Any, what: str, repeats: int, instructions: _Instructions
) -> Finding:
    """Return a report entry with a table of the kernels that took the most time in `profile`."""
    calls: Counter[_Kernel] = Counter()
    nanoseconds: Counter[_Kernel] = Counter()
    with warnings.catch_warnings(
        action="ignore", category=DeprecationWarning
    ):  # jaxlib emits these warnings while a profile is read.
        for kernel, elapsed in _kernel_events(profile, instructions):
            calls[kernel] += 1
            nanoseconds[kernel] += elapsed
    claim = f"The costliest kernels of {what}"
    if not (total := nanoseconds.total()):
        return Finding(claim, "The profile holds no kernel. On a GPU, it needs CUPTI.", False)

    rows = [["share", "µs", "calls", "kernel", "program", "result", "made for"]]
    costliest = nanoseconds.most_common(_KERNELS_LISTED)
    for kernel, elapsed in costliest:
        microseconds, count = elapsed / repeats / 1e3, calls[kernel] / repeats
        rows.append([f"{elapsed / total:.1%}", f"{microseconds:,.0f}", f"{count:g}", *kernel])
    share = sum(elapsed for _, elapsed in costliest) / total
    measured = (
        f"{calls.total() / repeats:,.0f} kernel calls take {total / repeats / 1e6:,.2f} ms on one "
        f"device, and the {len(costliest)} in the report {share:.0%} of that"
    )
    return Finding(claim, measured, table=rows)


def _kernel_events(profile: Any, instructions: _Instructions) -> Iterator[tuple[_Kernel, int]]:
    """Yield each kernel that the first device ran, with its nanoseconds.

    The profile has a timeline for each stream of a GPU, or one for all operations of a TPU. A CPU's
    kernels are among the host's events.
    """
    devices = [p for p in profile.planes if re.fullmatch(r"/device:[GT]PU:\d+", p.name)]
    first = min(devices, key=lambda plane: plane.name, default=None)
    for plane in [first] if first else profile.planes:
        for line in plane.lines:
            if first and not line.name.startswith(("Stream", "XLA Ops")):
                continue
            for event in line.events:
                stats = dict(event.stats)
                name = event.name.partition(" = ")[0].lstrip("%")  # On a TPU, the name is HLO text.
                is_kernel = first or ("hlo_op" in stats and stats.get("device_ordinal", 0) == 0)
                if is_kernel and not _CONTAINER.match(name):
                    # Inside a CUDA graph, "hlo_op" names the whole graph. A fusion's event still
                    # has the name of its instruction, with _ in place of the dot.
                    is_in_graph = str(stats.get("hlo_op")).startswith("command_buffer")
                    instruction = name if is_in_graph else stats.get("hlo_op", name)
                    program = str(stats.get("hlo_module", ""))
                    origin = instructions.get((program, _as_kernel_name(instruction)), ("", ""))
                    kind = re.sub(r"[._]\d+$", "", name)[:_LONGEST_NAME]
                    yield _Kernel(kind, program, *origin), int(event.duration_ns)


def _live_instructions() -> _Instructions:
    """Collect the HLO instructions of every compiled program that this process still holds."""
    found = {}
    for executable in jax.devices()[0].client.live_executables():
        for module in executable.hlo_modules():
            for match in _INSTRUCTION.finditer(module.to_string()):
                origin = re.search(r'op_name="([^"]*)"', match[0])
                scope = "/".join(origin[1].split("/")[1:][-5:]) if origin else ""
                shape = textwrap.shorten(re.sub(r"\{.*?\}", "", match[2]), 60, placeholder=" ...")
                # Also file the instruction under the program "", as a TPU's events name no program.
                for program in module.name, "":
                    found[program, _as_kernel_name(match[1])] = shape, scope
    return found


def _as_kernel_name(instruction: str) -> str:
    return re.sub(r"\W", "_", instruction)

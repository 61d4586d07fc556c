"""Compiling the train step so that it fits the devices' memory, with kernels that work there."""

import textwrap
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import replace
from typing import Self

import jax
import numpy as np
from jax.sharding import Mesh

from t2t.backends import Backend, attention_kernels, devices, multihost, xla_options
from t2t.config import Config
from t2t.data.batches import DataLoader, Layout
from t2t.errors import UserError
from t2t.model import attention
from t2t.runtime.console import notice, progress
from t2t.runtime.machine import cores, free_memory
from t2t.runtime.process import keep_freed_memory
from t2t.sizing import costs as estimates
from t2t.tasks.registry import spec_of
from t2t.training.step import FrozenParams
from t2t.training.trainer import StepKernels, Trainer, TrainSetup, bytes_needed

_HOST_BYTES_PER_COMPILATION = 2 * 10**9
_Programs = dict[Layout, jax.stages.Compiled]


def micro_batch_tokens(config: Config, mesh: Mesh) -> int:
    """Return how many tokens each device should take in one micro-batch, by a memory estimate.

    This needs no data, so a model that cannot fit is refused before any download.
    """
    memory = min(multihost.all_gather(devices.memory(mesh)))
    model_spec = spec_of(config)
    least = estimates.least_for_training(model_spec, config, mesh.size)
    if least > memory:
        what = "Its parameters, gradients and Adam's state alone need"
        raise _too_large(config, mesh, what, least, memory, [])
    backend = Backend.of(mesh)
    size = np.dtype(backend.compute_dtype(config.train.precision)).itemsize
    limit = memory if backend.has_own_memory else None
    return estimates.micro_batch_tokens(model_spec, config, mesh.size, size, limit)


def layouts_of(batches: DataLoader, numbers: range) -> list[Layout]:
    """Return the distinct shapes of the batches with indices `numbers`, to compile the step for."""
    sampler = batches.plan
    is_short = len(numbers) < sampler.updates_per_epoch
    shapes = {sampler[number].shape for number in numbers} if is_short else sampler.shapes
    return [batches.layout(shape) for shape in sorted(shapes)]


class StepCompiler:
    """Compiles the train step for each batch shape in background threads, and builds a `Trainer`.

    Leaving its `with` block cancels the compilations that have not begun.
    """

    def __init__(self, setup: TrainSetup, earlier_kernels: Mapping[str, str] | None = None) -> None:
        """`earlier_kernels` maps padded lengths to the attention kernels a resumed run used."""
        self._setup, self._faster_kernel = setup, dict(earlier_kernels or {})
        self._kernels = StepKernels(frozenset(), xla_options(setup.mesh))
        self._jobs: dict[tuple[Layout, frozenset[int]], Future[jax.stages.Compiled]] = {}
        most_at_once = free_memory() // _HOST_BYTES_PER_COMPILATION
        self._workers = ThreadPoolExecutor(max(1, min(cores(), most_at_once)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._drop_jobs()

    def start(self, layouts: Sequence[Layout]) -> None:
        """Choose attention kernels for the batch shapes in `layouts`, and start compiling for them.

        A padded sequence length gets the fused kernel only if that kernel is faster on every host.
        """
        setup, choices = self._setup, {}
        if not setup.model_spec.plugged("attention", "encoder_layer", "decoder_layer"):
            choices = attention_kernels.choose_kernels(
                attention, setup.config, setup.mesh, layouts, self._faster_kernel
            )
        by_host = multihost.all_gather(choices)
        agreed = {
            width: "fused" if all(host[width] == "fused" for host in by_host) else "plain"
            for width in choices
            if all(width in host for host in by_host)
        }
        self._faster_kernel |= agreed
        fused = frozenset(int(width) for width in agreed if agreed[width] == "fused")
        self._kernels = self._kernels._replace(fused_widths=fused)
        self._submit(layouts)

    def finish(self, batches: DataLoader, numbers: range, frozen: FrozenParams) -> Trainer:
        """Finish compiling and return a `Trainer`, halving micro-batches until a step fits memory.

        `numbers` are the indices of the batches to train on. Call `start` with those batches'
        layouts first. `frozen` must be on the devices already.
        """
        config, mesh = self._setup.config, self._setup.mesh
        keep_freed_memory()
        while True:
            layouts = layouts_of(batches, numbers)
            programs, memory = self._compile_with_fallbacks(layouts), devices.memory(mesh)
            needed = max(map(bytes_needed, (programs or {}).values()), default=0)
            if all(multihost.all_gather(programs is not None and needed <= memory)):
                return Trainer(self._setup, batches, self._kernels, programs or {}, frozen)
            divisible = [layout for layout in layouts if layout.rows > mesh.size]
            if config.train.micro_batch_tokens or not divisible:
                remedies = ["a lower train.micro_batch_tokens"] if divisible else []
                remedies += [] if config.train.rematerialise else ["train.rematerialise=true"]
                what = f"With {batches.micro_batch_tokens:,} tokens at once, a step needs"
                raise _too_large(config, mesh, what, needed, memory, remedies)
            half = max(layout.rows // mesh.size * layout.width for layout in divisible) // 2
            batches = replace(batches, micro_batch_tokens=half)
            notice(f"The step does not fit, so micro-batches shrink to {half:,} tokens.")

    def attention_kernels(self, trainer: Trainer) -> dict[str, str]:
        """Return the kind of attention that `trainer` uses at each padded length, for `run.json`.

        The kind is "fused", or "plain" where plain attention was measured to be faster, or "off"
        where the fused kernel failed or is not allowed.
        """

        def kernel_at(width: int) -> str:
            if width in trainer.kernels.fused_widths:
                return "fused"
            return "plain" if self._faster_kernel.get(str(width)) == "plain" else "off"

        widths = sorted({width for layout in trainer.programs for width in layout[2:]})
        return {str(width): kernel_at(width) for width in widths}

    def _compile_with_fallbacks(self, layouts: Sequence[Layout]) -> _Programs | None:
        """Compile the step for each layout, or return None if device memory runs out meanwhile.

        An attention kernel that passed its trial may still fail at full size, and so may the
        compiler's options. All hosts then compile without the kernel, the options, or both.
        """
        widths, options = self._kernels
        attempts = {"": self._kernels}
        if widths:
            attempts["plain attention"] = StepKernels(frozenset(), options)
        if options:
            attempts["XLA's own options"] = StepKernels(widths, {})
        if widths and options:
            attempts["plain attention and XLA's own options"] = StepKernels(frozenset(), {})
        failures: list[str] = []
        for fallback, kernels in attempts.items():
            if fallback:
                notice(f"Using {fallback}, as the step does not compile otherwise: {failures[0]}")
            self._kernels, programs, failure = kernels, None, None
            try:
                programs = self._compile(layouts)
            except Exception as error:
                if not devices.is_out_of_memory(error):
                    if fallback == list(attempts)[-1]:
                        raise
                    failure = textwrap.shorten(repr(error), 200)
            if not (failures := list(filter(None, multihost.all_gather(failure)))):
                break
        return programs

    def _compile(self, layouts: Sequence[Layout]) -> _Programs:
        """Compile the step for each layout with the current kernels, and return the programs.

        Concurrent compilations autotune on the same GPU, each with its own buffers. So a
        compilation that runs out of memory is retried after all the others have ended.
        """
        programs, autotunes = {}, self._setup.backend.compiles_in_device_memory
        try:
            with progress("Compiling", len(layouts)) as show:
                for layout, job in zip(layouts, self._submit(layouts), strict=True):
                    if (error := job.exception()) and devices.is_out_of_memory(error) and autotunes:
                        wait(self._jobs.values())
                        programs[layout] = self._setup.compile(layout, self._kernels)
                    else:
                        programs[layout] = job.result()
                    show(len(programs))
        finally:
            self._drop_jobs()
        return programs

    def _submit(self, layouts: Sequence[Layout]) -> list[Future[jax.stages.Compiled]]:
        """Start compiling each layout that is not yet under way, and return a future per layout."""
        jobs = []
        for layout in layouts:
            key = layout, self._kernels.fused_widths.intersection(layout[2:])
            if key not in self._jobs:
                self._jobs[key] = self._workers.submit(self._setup.compile, layout, self._kernels)
            jobs.append(self._jobs[key])
        return jobs

    def _drop_jobs(self) -> None:
        begun = [job for job in self._jobs.values() if not job.cancel()]
        self._jobs = {}
        if not all(job.done() for job in begun):
            notice("Waiting for the compilations under way, which cannot be interrupted.")
        wait(begun)


def _too_large(
    config: Config, mesh: Mesh, what: str, needed: int, memory: int, first_remedies: list[str]
) -> UserError:
    """Build the error for a model too large for memory. `needed` is in bytes, or 0 if unknown."""
    has_own_memory = Backend.of(mesh).has_own_memory
    others = {
        "train.shard=true": not config.train.shard,
        "more devices": config.train.shard and has_own_memory,
        "XLA_CLIENT_MEM_FRACTION=.9": devices.is_gpu_memory_held_back(mesh),
        "train.devices=1": not has_own_memory and mesh.size > 1,
        "a smaller model.d_model, model.d_ff or data.vocab_size": True,
    }
    remedies = first_remedies + [remedy for remedy, helps in others.items() if helps]
    amount = f"{needed / 1e9:,.1f} GB" if needed else "more than there is"
    return UserError(
        f"The model does not fit. {what} {amount} on each device, which has {memory / 1e9:,.1f} GB."
        f"\nTry {', or '.join(remedies)}."
    )

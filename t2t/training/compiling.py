"""Compiling the train step so that it fits the devices' memory, with kernels that work there."""

import textwrap
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from jax.sharding import Mesh

from t2t.backends import attention_kernels, devices, multihost
from t2t.config import Config
from t2t.data.batches import DataLoader, Layout
from t2t.errors import UserError
from t2t.runtime.console import notice
from t2t.sizing.costs import least_for_training
from t2t.sizing.costs import micro_batch_tokens as planned_tokens
from t2t.tasks.registry import spec_of
from t2t.training.trainer import Trainer


def micro_batch_tokens(config: Config, mesh: Mesh) -> int:
    """How many tokens each device should take in one micro-batch, by the memory estimate.

    This needs no data, so a model that cannot fit is refused before any download.
    """
    memory = min(multihost.all_gather(devices.memory(mesh)))
    model_spec = spec_of(config)
    least = least_for_training(model_spec, config, mesh.size)
    if least > memory:
        raise _too_large(
            config, mesh, "Its parameters, gradients and Adam's state alone need", least, memory
        )
    size = np.dtype(devices.compute_dtype(config.train.precision, mesh.devices.flat[0])).itemsize
    limit = None if devices.is_cpu(mesh) else memory
    return planned_tokens(model_spec, config, mesh.size, size, limit)


def start_compiling(trainer: Trainer, layouts: Sequence[Layout]) -> None:
    """Choose the attention kernels, and begin to compile the step in the background."""
    choices = {}
    if not trainer.model_spec.plugged("attention", "encoder_layer", "decoder_layer"):
        choices = attention_kernels.choose(
            trainer.config, trainer.mesh, layouts, trainer.kernel_choices
        )
    by_host = multihost.all_gather(choices)
    agreed = {
        width: "fused" if all(host[width] == "fused" for host in by_host) else "plain"
        for width in choices
        if all(width in host for host in by_host)
    }
    trainer.kernel_choices |= agreed
    trainer.fused_widths = {int(width) for width in agreed if agreed[width] == "fused"}
    trainer.compile_ahead(layouts)


def compile_within_memory(
    trainer: Trainer,
    batches: DataLoader,
    numbers: range,
    while_compiling: Callable[[], None] = lambda: None,
) -> DataLoader:
    """Compile the step for those batches, halving the micro-batches until it fits in memory.

    Returns the data loader with the micro-batch size that fits.
    """
    config, mesh, plan = trainer.config, trainer.mesh, batches.plan
    is_short = len(numbers) < plan.updates_per_epoch
    shapes = sorted({plan[number].shape for number in numbers} if is_short else plan.shapes)
    start_compiling(trainer, [batches.layout(shape) for shape in shapes])
    while_compiling()
    while True:
        layouts = [batches.layout(shape) for shape in shapes]
        needed = _compile(trainer, layouts)
        memory = devices.memory(mesh)
        if all(multihost.all_gather(needed is not None and needed <= memory)):
            return batches
        largest = max(
            (
                layout.rows // mesh.size * layout.width
                for layout in layouts
                if layout.rows > mesh.size
            ),
            default=0,
        )
        if config.train.micro_batch_tokens or not largest:
            what = f"With {batches.micro_batch_tokens:,} tokens at once, a step needs"
            raise _too_large(config, mesh, what, needed, memory, could_halve=largest > 0)
        batches = replace(batches, micro_batch_tokens=largest // 2)
        notice(f"The step does not fit, so micro-batches shrink to {largest // 2:,} tokens.")


def _compile(trainer: Trainer, layouts: list[Layout]) -> int | None:
    """Compile, and return the bytes that a device needs, or None if it runs out of memory.

    A kernel that passed its trial may still fail at full size, and so may the compiler's options.
    The step is then compiled without the kernel, without the options, or without both.
    """
    widths, options = trainer.fused_widths, trainer.compiler_options
    attempts: dict[str, tuple[Collection[int], dict[str, Any]]] = {"": (widths, options)}
    if widths:
        attempts["plain attention"] = (), options
    if options:
        attempts["XLA's own options"] = widths, {}
    if widths and options:
        attempts["plain attention and XLA's own options"] = (), {}
    failures: list[str] = []
    for fallback, settings in attempts.items():
        trainer.fused_widths, trainer.compiler_options = settings
        if fallback:
            notice(f"Using {fallback}, as the step does not compile otherwise: {failures[0]}")
        needed, failure = None, None
        try:
            trainer.compile(layouts)
            needed = trainer.bytes_needed
        except Exception as error:
            if not devices.is_out_of_memory(error):
                if fallback == list(attempts)[-1]:
                    raise
                failure = textwrap.shorten(repr(error), 200)
        if not (failures := list(filter(None, multihost.all_gather(failure)))):
            break
    return needed


def _too_large(
    config: Config,
    mesh: Mesh,
    what: str,
    needed: int | None,
    memory: int,
    could_halve: bool = False,
) -> UserError:
    remedies = {
        "a lower train.micro_batch_tokens": could_halve,
        "train.rematerialise=true": not config.train.rematerialise and "alone" not in what,
        "train.shard=true": not config.train.shard,
        "more devices": config.train.shard and not devices.is_cpu(mesh),
        "XLA_CLIENT_MEM_FRACTION=.9": devices.is_gpu_memory_held_back(mesh),
        "train.devices=1": devices.is_cpu(mesh) and mesh.size > 1,
        "a smaller model.d_model, model.d_ff or data.vocab_size": True,
    }
    amount = f"{needed / 1e9:,.1f} GB" if needed else "more than there is"
    return UserError(
        f"The model does not fit. {what} {amount} on each device, which has {memory / 1e9:,.1f} GB."
        f"\nTry {', or '.join(remedy for remedy, helps in remedies.items() if helps)}."
    )

"""Compiles a config's programs for H100s, and prints a row of counts for each."""

import time
from pathlib import Path
from typing import Any

import jax
import numpy as np

from experiments import compiling
from experiments.gpu_compile import h100, hlo
from experiments.gpu_compile.cost import SLOW_LINKS, Cost, cost_of
from t2t.backends import GPU, attention_kernels
from t2t.config import Config
from t2t.data.batches import Layout
from t2t.model import attention
from t2t.runtime.files import write_bytes
from t2t.sizing.known_devices import GPU_MEMORY_FRACTION
from t2t.training import validation
from t2t.training.trainer import StepKernels, TrainSetup, bytes_needed
from tests.support import traced_search

_MEMORY = int(GPU_MEMORY_FRACTION * h100.MEMORY_BYTES)
_HEADER = """\
| program | shape on a card | memory | kernels | traffic | collectives | modelled | slow links |
|---|---|---|---|---|---|---|---|"""


def print_table(
    config: Config, cards: int, everything: bool, step_file: Path | None, search_file: Path | None
) -> None:
    jax.config.update("jax_enable_compilation_cache", False)
    mesh = h100.mesh(cards)
    training = compiling.training(config, mesh, _MEMORY)
    setup, layouts = training.setup, training.layouts
    print(f"{config.name} on {cards} x {h100.NAME}, JAX {jax.__version__}: compiled, and not run.")
    print(f"Its batches have {len(layouts)} shapes, and are {training.batches.fill:.1%} full.\n")
    print(_HEADER)

    costs, began = [], time.process_time()
    for layout in layouts if everything else layouts[:1]:
        shape = f"{layout.micro_batches} x {layout.rows // cards} x {layout.width}"
        file = step_file if layout == layouts[0] else None
        costs.append(_print_row("step", shape, setup.compile(layout, training.kernels), file))
    seconds = {"steps": time.process_time() - began}
    if not setup.model_spec.output_layer.head_size:
        search = traced_search.search(setup.model_spec, config.decode.beam, mesh)
        rows = jax.tree.leaves(search.args_info[0][1])[0].shape[0] // cards
        shape = f"{rows} x {config.decode.beam} beams x {traced_search.SEARCH_SIZE}"
        _print_row("search, one token", shape, search.lower().compile(), search_file)

    if everything:
        counts = np.sort(training.batches.plan.counts)[::-1]
        mean = Cost(*np.average(costs, axis=0, weights=counts))
        minutes = config.train.steps * mean.seconds / 60
        print(
            f"\nThe mean step has {mean.kernels:,.0f} kernels and {mean.traffic / 1e9:.1f} GB, and "
            f"is modelled at {mean.seconds * 1e3:.2f} ms: {minutes:.1f} minutes for the run."
        )
        for name, work in ("attention's trials", _trials), ("validation", _validation):
            began = time.process_time()
            work(setup, training.kernels, layouts)
            seconds[name] = time.process_time() - began
    parts = ", ".join(f"{name} {own:.0f}" for name, own in seconds.items())
    print(f"\nCPU seconds of compiling: {sum(seconds.values()):.0f} ({parts}).")


def _print_row(name: str, shape: str, compiled: Any, file: Path | None) -> Cost:
    text = compiled.as_text()
    if file:
        write_bytes(file, text.encode())
    kernels = hlo.kernels(text)
    cost, slow = cost_of(kernels), cost_of(kernels, SLOW_LINKS)
    collectives = f"{cost.collectives}, of {cost.collective_bytes / 1e6:,.0f} MB"
    waiting = f", waiting {cost.waiting_seconds * 1e3:.2f}" if cost.collectives else ""
    print(
        f"| {name} | {shape} | {bytes_needed(compiled) / 1e9:.1f} GB | {cost.kernels:,} "
        f"| {cost.traffic / 1e9:.1f} GB | {collectives if cost.collectives else 'none'} "
        f"| {cost.seconds * 1e3:.2f} ms{waiting} | {slow.seconds * 1e3:.2f} ms |",
        flush=True,
    )
    return cost


def _trials(setup: TrainSetup, kernels: StepKernels, layouts: list[Layout]) -> None:
    rows = {layout.width: layout.rows // setup.mesh.size for layout in layouts}
    first_card = jax.sharding.SingleDeviceSharding(setup.mesh.devices.flat[0])
    widths = sorted(kernels.fused_widths)
    for width in set(attention_kernels.widths_to_try(widths)) if widths else ():
        example = jax.tree.map(
            lambda array: jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=first_card),
            attention_kernels.example_for_trial(setup.config.model, rows.get(width, 2), width),
        )
        for factory in (
            attention_kernels.attention_for(attention, GPU, widths),
            attention.plain_attention,
        ):
            attention_kernels.lower_trial(factory, *example).compile(kernels.compiler_options)


def _validation(setup: TrainSetup, kernels: StepKernels, layouts: list[Layout]) -> None:
    """Compile validation's loss, and its search at each cache length that news text needs."""
    mesh, model_spec = setup.mesh, setup.model_spec
    state, batch, frozen = setup.arguments(Layout(1, 32 * mesh.size, 128, 128))
    sums = validation.jit_loss_sums(setup, kernels.compiler_options)
    sums.lower(state.parameters, frozen.model, batch).compile()
    for size in () if model_spec.output_layer.head_size else (32, 64, 128):
        for traced in traced_search.search_programs(
            model_spec, setup.config.decode.beam, mesh, size
        ):
            traced.lower().compile()

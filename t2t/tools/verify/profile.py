"""The costliest kernels of some work, from a profile that JAX takes while the work runs."""

import re
import tempfile
import textwrap
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax

from t2t.tools.verify.findings import Finding
from t2t.training import hooks

_KERNELS_LISTED = 20
_LONGEST_NAME = 120  # CUDA's libraries name a kernel by all its template arguments.
# A profile also has an event for each loop or call, which spans the kernels inside it.
_CONTAINER = re.compile(r"(while|cond|conditional|call|closed_call)([._]|$)")
_INSTRUCTION = re.compile(r"^\s*(?:ROOT )?%(\S+) = (.*?) [a-z][\w-]*\(.*$", re.MULTILINE)
Instructions = dict[tuple[str, str], tuple[str, str]]
"""For a program's name and an HLO instruction's, the result's shape and the code it is from."""


class Kernel(NamedTuple):
    """A kind of kernel. Each layer has its own copy of it, and they count together."""

    name: str
    program: str
    result: str
    scope: str


def costliest_kernels(work: Callable[[], object], what: str, repeats: int) -> Finding:
    """Profile `work`, which has been compiled already and does `what` that many times."""
    with tempfile.TemporaryDirectory(prefix="t2t-verify-") as folder:
        with hooks.trace(folder):
            work()
        (file,) = Path(folder).rglob("*.xplane.pb")
        profile = jax.profiler.ProfileData.from_file(str(file))
    return summarize(profile, what, repeats, _live_instructions())


def summarize(profile: Any, what: str, repeats: int, instructions: Instructions) -> Finding:
    calls: Counter[Kernel] = Counter()
    nanoseconds: Counter[Kernel] = Counter()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # jaxlib's own.
        for kernel, duration in _events(profile, instructions):
            calls[kernel] += 1
            nanoseconds[kernel] += duration
    claim = f"The costliest kernels of {what}"
    if not (total := nanoseconds.total()):
        return Finding(claim, "The profile holds no kernel. On a GPU, it needs CUPTI.", False)

    rows = [["share", "µs", "calls", "kernel", "program", "result", "made for"]]
    costliest = nanoseconds.most_common(_KERNELS_LISTED)
    for kernel, time in costliest:
        microseconds, count = time / repeats / 1e3, calls[kernel] / repeats
        rows.append([f"{time / total:.1%}", f"{microseconds:,.0f}", f"{count:g}", *kernel])
    share = sum(time for _, time in costliest) / total
    measured = (
        f"{calls.total() / repeats:,.0f} kernel calls take {total / repeats / 1e6:,.2f} ms on one "
        f"device, and the {len(costliest)} in the report {share:.0%} of that"
    )
    return Finding(claim, measured, table=rows)


def _events(profile: Any, instructions: Instructions) -> Iterator[tuple[Kernel, int]]:
    """Yield each kernel that the first device ran, with its nanoseconds.

    A GPU has a line of events for each stream, and a TPU one for all its operations. A CPU's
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
                name = event.name.partition(" = ")[0].lstrip("%")  # A TPU's is a line of HLO.
                is_kernel = first or ("hlo_op" in stats and stats.get("device_ordinal", 0) == 0)
                if is_kernel and not _CONTAINER.match(name):
                    # In a CUDA graph the launching instruction is the graph, but fusions keep
                    # their names, with _ in place of the dot.
                    is_in_graph = str(stats.get("hlo_op")).startswith("command_buffer")
                    instruction = name if is_in_graph else stats.get("hlo_op", name)
                    program = str(stats.get("hlo_module", ""))
                    origin = instructions.get((program, _as_kernel_name(instruction)), ("", ""))
                    kind = re.sub(r"[._]\d+$", "", name)[:_LONGEST_NAME]
                    yield Kernel(kind, program, *origin), int(event.duration_ns)


def _live_instructions() -> Instructions:
    found = {}
    for executable in jax.devices()[0].client.live_executables():
        for module in executable.hlo_modules():
            for match in _INSTRUCTION.finditer(module.to_string()):
                origin = re.search(r'op_name="([^"]*)"', match[0])
                scope = "/".join(origin[1].split("/")[1:][-5:]) if origin else ""
                shape = textwrap.shorten(re.sub(r"\{.*?\}", "", match[2]), 60, placeholder=" ...")
                for program in module.name, "":  # A TPU's events do not name their program.
                    found[program, _as_kernel_name(match[1])] = shape, scope
    return found


def _as_kernel_name(instruction: str) -> str:
    return re.sub(r"\W", "_", instruction)

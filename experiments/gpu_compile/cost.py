"""A roofline model of a program's time on an H100. It is good to about a third.

A kernel waits for the slower of its arithmetic and its memory traffic, and for the next launch.
The L2 cache gets no credit, and cuDNN's attention is charged for its traffic alone. Collectives run
one after the other, beside the kernels.
"""

from collections.abc import Sequence
from typing import NamedTuple

from experiments.gpu_compile.hlo import Kernel

BF16_FLOPS, MEMORY_BYTES_A_SECOND, LAUNCH_SECONDS = 600e12, 2.7e12, 2e-6
# A ring of eight cards sends each byte 1.75 times. Hosts differ in how fast their links are.
FAST_LINKS, SLOW_LINKS, _RING, _COLLECTIVE_SECONDS = 450e9, 250e9, 1.75, 25e-6


class Cost(NamedTuple):
    kernels: int
    traffic: int
    collectives: int
    collective_bytes: int
    seconds: float
    waiting_seconds: float
    """The part of `seconds` in which the kernels wait for a collective."""


def cost_of(program: Sequence[Kernel], link_bytes_a_second: float = FAST_LINKS) -> Cost:
    now = links_free = waiting = 0.0
    ends: dict[str, float] = {}
    for kernel in program:
        if not kernel.is_collective:
            arithmetic = (kernel.bf16_flops + 2 * kernel.other_flops) / BF16_FLOPS
            now += max(arithmetic, kernel.bytes / MEMORY_BYTES_A_SECOND) + LAUNCH_SECONDS
        elif kernel.awaits in (None, kernel.name):
            sending = _COLLECTIVE_SECONDS + _RING * kernel.bytes / link_bytes_a_second
            links_free = ends[kernel.name] = max(links_free, now) + sending
        if kernel.awaits:
            wait = max(0, ends[kernel.awaits] - now)
            now, waiting = now + wait, waiting + wait
    work = [kernel.bytes for kernel in program if not kernel.is_collective]
    sent = sum(kernel.bytes for kernel in program if kernel.is_collective)
    return Cost(len(work), sum(work), len(ends), sent, now, waiting)

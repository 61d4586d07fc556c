"""What this machine has, found without JAX. Set-up uses it too, so it runs on a bare Python 3.8."""

from __future__ import annotations

import functools
import os
import re
import subprocess
from pathlib import Path

_GOOGLE = "0x1ae0"  # Its id as a PCI vendor, and those of TPUs from v3 on.
_TPUS = ["0x0027", "0x005e", "0x0062", "0x0063", "0x006f", "0x0076"]


@functools.lru_cache(maxsize=None)
def cpu_features() -> frozenset[str]:
    """As Linux lists them."""
    facts = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
    found = re.search(r"(?m)^(?:flags|Features).*:(.*)", facts)
    return frozenset(found[1].split() if found else ())


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def output_of(*command: object) -> str:
    """What a command prints, or nothing if it fails or does not exist."""
    try:
        done = subprocess.run([str(word) for word in command], capture_output=True, text=True)
    except OSError:
        return ""
    return done.stdout.strip() if done.returncode == 0 else ""


def has_tpu(pci_devices: str = "/sys/bus/pci/devices") -> bool:
    for device in Path(pci_devices).glob("*"):
        vendor, kind = ((device / name).read_text().strip() for name in ("vendor", "device"))
        if vendor == _GOOGLE and kind in _TPUS:
            return True
    return False


def find_accelerator(pci_devices: str = "/sys/bus/pci/devices") -> str:
    """The build of JAX that suits the machine: cpu, cuda12, cuda13 or tpu."""
    if has_tpu(pci_devices):
        return "tpu"
    cards = output_of("nvidia-smi", "--query-gpu=driver_version,compute_cap", "--format=csv")
    found = re.findall(r"^(\d+)\.[\d.]+, (\d+\.\d+)", cards, re.MULTILINE)
    if found and all(int(driver) >= 580 and float(cap) >= 7.5 for driver, cap in found):
        return "cuda13"  # It dropped older drivers, and cards before Turing.
    return "cuda12" if "GPU" in output_of("nvidia-smi", "-L") else "cpu"

"""This machine's cores, memory and accelerators, found without JAX.

`scripts/setup_venv.py` uses this module too, so it must run on a bare Python 3.8.
"""

from __future__ import annotations

import functools
import os
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

_GROUPS, _OWN_GROUPS = "/sys/fs/cgroup", "/proc/self/cgroup"
_PCI_DEVICES = "/sys/bus/pci/devices"
_PATIENCE_SECONDS = 120  # nvidia-smi never returns if the driver is stuck.
_GOOGLE_VENDOR_ID = "0x1ae0"
# The PCI device ids of TPUs, from v3 on.
_TPU_IDS = ["0x0027", "0x005e", "0x0062", "0x0063", "0x006f", "0x0076", "0x007c", "0x0083"]
_NVIDIA_VENDOR_ID, _DISPLAY_CLASS = "0x10de", "0x03"
TURING = 7.5  # The compute capability of NVIDIA's Turing cards.


@functools.lru_cache(maxsize=None)
def cpu_features() -> frozenset[str]:
    """The CPU's features, as Linux lists them."""
    match = re.search(r"(?m)^(?:flags|Features).*:(.*)", _read_or_empty(Path("/proc/cpuinfo")))
    return frozenset(match[1].split() if match else ())


@functools.lru_cache(maxsize=None)
def cores() -> int:
    """The number of cores that this process may use, within any quota of its container."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    counts = [count or 1]
    for group in _control_groups("cpu"):
        quota = _read_numbers(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        if len(quota) == 2:  # Microseconds of CPU time, and the period that they are for.
            counts.append(-(-quota[0] // quota[1]))
    return min(counts)


def total_memory() -> int:
    """The machine's memory in bytes, or its container's limit if that is less."""
    import psutil

    return min([psutil.virtual_memory().total, *(limit for limit, _ in _memory_limits())])


def free_memory() -> int:
    import psutil

    unused = (max(0, limit - used) for limit, used in _memory_limits())
    return min([psutil.virtual_memory().available, *unused])


def _memory_limits() -> Iterator[tuple[int, int]]:
    """Yield each cgroup's memory limit and the bytes that it uses, not counting the page cache."""
    for group in _control_groups("memory"):
        for limit in _read_numbers(group, "memory.max", "memory.limit_in_bytes"):
            used = re.findall(
                r"(?m)^(?:anon|shmem|total_rss) (\d+)$", _read_or_empty(group / "memory.stat")
            )
            yield limit, sum(map(int, used))


def _control_groups(controller: str) -> Iterator[Path]:
    """Yield this process's cgroup folders (v1 or v2), where Docker or Slurm may have set limits."""
    for line in _read_or_empty(Path(_OWN_GROUPS)).splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(name.lstrip("/"))
            yield from (Path(_GROUPS, controllers, level) for level in [group, *group.parents])


def _read_numbers(folder: Path, *names: str) -> list[int]:
    """Return the integers in the files `names` of a cgroup, skipping "max" and -1 (no limit)."""
    words = (word for name in names for word in _read_or_empty(folder / name).split())
    return [int(word) for word in words if word.isdecimal()]


def _read_or_empty(file: Path) -> str:
    return file.read_text() if os.access(file, os.R_OK) else ""


def output_of(*command: object) -> str:
    """Run a command and return its stdout, or an empty string if it fails or does not exist."""
    done = _run(*command)
    return done.stdout.strip() if done.returncode == 0 else ""


def _run(*command: object) -> subprocess.CompletedProcess[str]:
    """Run a command and capture its output. A missing or timed-out command gets exit status 1."""
    words = [str(word) for word in command]
    try:
        return subprocess.run(words, capture_output=True, text=True, timeout=_PATIENCE_SECONDS)
    except OSError:
        return subprocess.CompletedProcess(words, 1, "", "")
    except subprocess.TimeoutExpired as error:
        return subprocess.CompletedProcess(words, 1, "", str(error))


def _read_pci_devices(pci_devices: str, fact: str) -> list[tuple[str, str]]:
    """Return each PCI device's vendor id and the content of its sysfs file named `fact`."""
    files = [(device / "vendor", device / fact) for device in Path(pci_devices).glob("*")]
    return [(vendor.read_text().strip(), other.read_text().strip()) for vendor, other in files]


def has_tpu(pci_devices: str = _PCI_DEVICES) -> bool:
    return any(
        vendor == _GOOGLE_VENDOR_ID and kind in _TPU_IDS
        for vendor, kind in _read_pci_devices(pci_devices, "device")
    )


def broken_nvidia_driver(pci_devices: str = _PCI_DEVICES) -> str:
    """Return nvidia-smi's error if the driver cannot reach this machine's GPU, or else ""."""
    cards = [
        kind
        for vendor, kind in _read_pci_devices(pci_devices, "class")
        if vendor == _NVIDIA_VENDOR_ID
    ]
    if not any(kind.startswith(_DISPLAY_CLASS) for kind in cards):
        return ""
    done = _run("nvidia-smi", "-L")
    complaint = (done.stdout + done.stderr).strip() if done.returncode else ""
    # "No devices" is no fault: a Slurm job that was given no GPU is meant to run on the CPU.
    return "" if "No devices" in complaint else complaint


def find_accelerator(pci_devices: str = _PCI_DEVICES) -> str:
    """The build of JAX that suits the machine: cpu, cuda12, cuda13 or tpu."""
    if has_tpu(pci_devices):
        return "tpu"
    cards = nvidia_cards()
    if cards and all(driver >= 580 and capability >= TURING for driver, capability in cards):
        return "cuda13"  # CUDA 13 dropped older drivers, and cards before Turing.
    return "cuda12" if "GPU" in output_of("nvidia-smi", "-L") else "cpu"


def nvidia_cards() -> list[tuple[int, float]]:
    """For each GPU, its driver's major version and its compute capability."""
    cards = output_of("nvidia-smi", "--query-gpu=driver_version,compute_cap", "--format=csv")
    versions = re.findall(r"^(\d+)\.[\d.]+, (\d+\.\d+)", cards, re.MULTILINE)
    return [(int(driver), float(capability)) for driver, capability in versions]

"""The time and memory of a command."""

import contextlib
import subprocess
import sys
import time
from pathlib import Path

import psutil

T2T = ["-c", "import t2t.cli; t2t.cli.main()"]


def measure(name: str, arguments: list[str], cache: Path | None = None) -> None:
    """Run Python. Memory is the peak resident size of it and all its children together."""
    memory = disk = 0
    started = time.monotonic()
    command = psutil.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL)
    while command.poll() is None:
        with contextlib.suppress(psutil.Error, OSError):  # A process or a file has just gone.
            family = [command, *command.children(recursive=True)]
            memory = max(memory, sum(process.memory_info().rss for process in family))
            disk = max(disk, sum(path.stat().st_size for path in cache.rglob("*")) if cache else 0)
        time.sleep(0.25)
    if command.returncode:
        sys.exit(command.returncode)
    figures = f"{time.monotonic() - started:.0f} s, {memory / 1e9:.2f} GB of memory"
    print(f"{name}: {figures}" + (f", {disk / 1e9:.1f} GB of cache" if cache else ""), flush=True)

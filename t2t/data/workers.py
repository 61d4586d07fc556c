"""Running a function on every core, in worker processes that do not outlive a killed parent."""

import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import joblib

from t2t.runtime.machine import cores

T = TypeVar("T")


def in_parallel(
    function: Callable[..., T], arguments: Iterable[tuple[object, ...]], most: int
) -> Iterator[T]:
    """Run `itertools.starmap` on up to `most` processes, consuming `arguments` lazily."""
    workers = joblib.Parallel(
        max(1, min(cores(), most)),
        return_as="generator",
        batch_size=1,
        idle_worker_timeout=5,
        **tied_to_this_process(),
    )
    return workers(joblib.delayed(function)(*each) for each in arguments)


def tied_to_this_process() -> dict[str, Any]:
    """Return keyword arguments that make a process pool's workers exit when this process does."""
    return {"initializer": end_with, "initargs": (os.getpid(),)}


def end_with(parent: int) -> None:
    """Make this process exit within a second after the process with the id `parent` exits."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()

"""Worker processes that do not outlive a killed parent."""

import os
import threading
import time
from typing import Any


def tied_to_this_process() -> dict[str, Any]:
    """Arguments for a pool. Otherwise its workers would wait on their pipes for ever."""
    return {"initializer": _follow, "initargs": (os.getpid(),)}


def _follow(parent: int) -> None:
    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()

"""Eole and Sockeye, installed apart from the Python that runs t2t."""

import subprocess
import sys
from pathlib import Path
from typing import Any

from t2t.errors import UserError
from t2t.runtime import cache
from t2t.runtime.console import notice
from t2t.runtime.files import fingerprint

EOLE, SOCKEYE, TORCH = "eole==0.6.4", "sockeye==3.1.34", "torch==2.13.0"


def python() -> Path:
    """The interpreter that has both toolkits. They are installed on first use."""

    def install(folder: Path) -> dict[str, Any]:
        notice(f"Installing {EOLE} and {SOCKEYE} in {folder}, once.")
        pip = [folder / "bin" / "python", "-m", "pip", "install", "-q"]
        # Sockeye asks for a PyTorch of 2022, but trains with Eole's.
        # Eole's command imports aiohttp without asking for it.
        commands = [sys.executable, "-m", "venv", folder], [*pip, EOLE, TORCH, "aiohttp"]
        for command in *commands, [*pip, "--no-deps", SOCKEYE]:
            if subprocess.run(list(map(str, command)), stdout=sys.stderr).returncode:
                raise UserError("pip could not install them.")
        return {}

    name = f"environments/rivals-{fingerprint(EOLE, SOCKEYE, TORCH, sys.version_info[:2])}"
    return cache.cached(name, install)[0] / "bin" / "python"

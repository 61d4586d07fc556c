"""Make `.venv`, and install t2t there with the right JAX. A second call does nothing.

The Makefile calls this with whatever `python3` is, so it runs on Python 3.8 and needs no packages.
"""

from __future__ import annotations

import argparse
import contextlib
import fcntl
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).parents[1]))

from t2t.runtime.machine import TURING, find_accelerator, nvidia_cards, output_of

VENV = Path(".venv")
PYTHON = VENV / "bin" / "python"
STAMP = VENV / "t2t-installed.json"
ACCELERATORS = ["cpu", "cuda12", "cuda13", "tpu"]
# Extras that set-up always installs. A bare `pip install` leaves them out, for a smaller image.
USUAL_EXTRAS = {"explain", "parquet", "plots", "rouge"}
GROUPS = ("dev", "examples")  # Dependency groups, and not extras.
TORCH_FOR_CUDA12 = "torch<2.11"  # Later releases on PyPI are built for CUDA 13.
CUDNN_BEFORE_TURING = "nvidia-cudnn-cu12<9.11"  # Later releases dropped the V100 and the P100.
CANDIDATES = ["python3", "python3.12", "python3.13", "python3.11", "python3.14", "python3.15"]


def run(*command: object, env: dict[str, str] | None = None) -> None:
    words = [str(word) for word in command]
    if subprocess.run(words, stdout=sys.stderr, env=env).returncode:
        fail("Set-up failed at: " + " ".join(words))


def fail(message: str) -> None:
    print(f"Error: {message}", file=sys.stderr)
    sys.exit(2)


def version_of(python: object) -> tuple[int, ...]:
    text = output_of(python, "-c", "import sys; print(*sys.version_info[:2])")
    return tuple(map(int, text.split()))


def find_python(accelerator: str) -> str | None:
    """A Python on this machine for `.venv`. A GPU prefers 3.12 or later.

    Python 3.11 gets JAX 0.10, which has cuDNN compute a needless gradient of attention's mask.
    """
    is_gpu = (accelerator or find_accelerator()).startswith("cuda")
    for least in [(3, 12), (3, 11)] if is_gpu else [(3, 11)]:
        for name in CANDIDATES:
            if version_of(name) >= least:
                if is_gpu and least < (3, 12):
                    print("Using Python 3.11. On a GPU, 3.12 gets a newer JAX.", file=sys.stderr)
                return name
    return None


def create(wanted: str, accelerator: str) -> None:
    if wanted and version_of(wanted) < (3, 11):
        fail(f"PYTHON={wanted} is not Python 3.11 or later.")
    local = wanted or find_python(accelerator)
    # Debian ships Python without the module that puts pip into an environment.
    if local and output_of(local, "-c", "import ensurepip; print(1)"):
        run(local, "-m", "venv", VENV)
    else:
        run(find_uv(), "venv", "--seed", "--allow-existing", "--python", local or "3.12", VENV)


def find_uv() -> str:
    uv = shutil.which("uv") or shutil.which("uv", path=".uv/bin")
    if uv:
        return uv
    if not output_of(sys.executable, "-m", "pip", "--version"):
        fail("Set-up needs pip or uv. On Debian or Ubuntu: sudo apt install python3-pip")
    run(sys.executable, "-m", "pip", "install", "--quiet", "--target", ".uv", "uv")
    return ".uv/bin/uv"


def install(extras: set[str], accelerator: str) -> None:
    recipe = b"".join(Path(name).read_bytes() for name in ("pyproject.toml", "constraints.txt"))
    recipe_hash = hashlib.sha256(recipe + os.fsencode(Path.cwd())).hexdigest()
    done = json.loads(STAMP.read_text()) if STAMP.exists() else {"extras": []}
    wanted: dict[str, Any] = {
        "recipe": recipe_hash,
        "accelerator": accelerator or done.get("chosen") or find_accelerator(),
        "chosen": accelerator or done.get("chosen"),
        "extras": sorted(extras.union(done["extras"], USUAL_EXTRAS)),
    }
    if wanted == done:
        return
    names = [wanted["accelerator"], *wanted["extras"]]
    project = f".[{','.join(name for name in names if name not in ('cpu', *GROUPS))}]"
    tools = [tool for group in GROUPS if group in names for tool in tools_of(group)]
    print(f"Installing {project} into {VENV}, for {wanted['accelerator']}.", file=sys.stderr)
    quiet = {**os.environ, "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
    pins = VENV / "t2t-constraints.txt"
    pins.write_text(constraints_for(wanted["accelerator"]))
    run(PYTHON, "-m", "pip", "install", "-q", "-c", pins, "-e", project, *tools, env=quiet)
    STAMP.write_text(json.dumps(wanted))


def tools_of(group: str) -> list[str]:
    """A dependency group's requirements, as pip before 25.1 has no --group."""
    code = "import tomllib; p = tomllib.load(open('pyproject.toml', 'rb'))"
    return output_of(PYTHON, "-c", f"{code}; print(*p['dependency-groups']['{group}'])").split()


def constraints_for(accelerator: str) -> str:
    pins = Path("constraints.txt").read_text()
    if accelerator != "cuda12":
        return pins
    if any(capability < TURING for _, capability in nvidia_cards()):
        pins += CUDNN_BEFORE_TURING + "\n"
    # PyTorch must use JAX's CUDA: the cuDNN wheels of CUDA 12 and 13 overwrite each other.
    return re.sub(r"(?m)^torch==.*", TORCH_FOR_CUDA12, pins)


def extras_for(*config: str) -> set[str]:
    """The extras that a config needs. Empty if the config does not load: `t2t` will say why."""
    return set(output_of(PYTHON, "-m", "t2t.tools.extras", *config).split())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("extras", nargs="*")
    parser.add_argument("--python", default="")
    parser.add_argument("--accel", default="")
    parser.add_argument("--config", nargs="+", help="A config and overrides, whose extras to add.")
    arguments = parser.parse_args()
    if arguments.accel and arguments.accel not in ACCELERATORS:
        fail(f"ACCEL={arguments.accel} should be one of {', '.join(ACCELERATORS)}.")

    VENV.mkdir(exist_ok=True)
    with (VENV / "t2t-setup.lock").open("w") as lock:
        with contextlib.suppress(OSError):  # A file system without locks.
            fcntl.flock(lock, fcntl.LOCK_EX)  # Hosts that share this clone take turns.
        set_up(arguments)


def set_up(arguments: argparse.Namespace) -> None:
    if not (VENV / "bin" / "pip").exists() or not version_of(PYTHON):
        create(arguments.python, arguments.accel)
    elif arguments.python and version_of(arguments.python) != version_of(PYTHON):
        fail(f"{VENV} was made with another Python than {arguments.python}. Delete it first.")
    install(set(arguments.extras), arguments.accel)
    if arguments.config:
        install(extras_for(*arguments.config), arguments.accel)


if __name__ == "__main__":
    main()

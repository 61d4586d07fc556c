"""Make `.venv`, and install t2t there with the right JAX. Does nothing if that has been done.

The Makefile calls this with whatever `python3` is, so it runs on Python 3.8 and its library alone.
"""

from __future__ import annotations

import argparse
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

VENV = Path(".venv")
PYTHON = VENV / "bin" / "python"
STAMP = VENV / "t2t-installed.json"
ACCELERATORS = ["cpu", "cuda12", "cuda13", "tpu"]
GOOGLE = "0x1ae0"  # Its id as a PCI vendor, and those of TPUs from v3 on.
TPUS = ["0x0027", "0x005e", "0x0062", "0x0063", "0x006f", "0x0076"]
CANDIDATES = ["python3", "python3.12", "python3.13", "python3.11", "python3.14"]


def output_of(*command: object) -> str:
    """What a command prints, or nothing if it fails or does not exist."""
    try:
        done = subprocess.run([str(word) for word in command], capture_output=True, text=True)
    except OSError:
        return ""
    return done.stdout.strip() if done.returncode == 0 else ""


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


def find_accelerator(pci_devices: str = "/sys/bus/pci/devices") -> str:
    for device in Path(pci_devices).glob("*"):
        vendor, kind = ((device / name).read_text().strip() for name in ("vendor", "device"))
        if vendor == GOOGLE and kind in TPUS:
            return "tpu"
    cards = output_of("nvidia-smi", "--query-gpu=driver_version,compute_cap", "--format=csv")
    found = re.findall(r"^(\d+)\.[\d.]+, (\d+\.\d+)", cards, re.MULTILINE)
    if found and all(int(driver) >= 580 and float(cap) >= 7.5 for driver, cap in found):
        return "cuda13"  # It dropped older drivers, and cards before Turing.
    return "cuda12" if "GPU" in output_of("nvidia-smi", "-L") else "cpu"


def create(wanted: str) -> None:
    if wanted and version_of(wanted) < (3, 11):
        fail(f"PYTHON={wanted} is not Python 3.11 or later.")
    names = [wanted] if wanted else CANDIDATES
    local = next((name for name in names if version_of(name) >= (3, 11)), None)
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
    wanted = {
        "recipe": recipe_hash,
        "accelerator": accelerator or done.get("chosen") or find_accelerator(),
        "chosen": accelerator or done.get("chosen"),
        "extras": sorted(extras.union(done["extras"])),
    }
    if wanted == done:
        return
    names = [name for name in [wanted["accelerator"], *wanted["extras"]] if name != "cpu"]
    project = f".[{','.join(names)}]" if names else "."
    print(f"Installing {project} into {VENV}, for {wanted['accelerator']}.", file=sys.stderr)
    quiet = {**os.environ, "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
    run(PYTHON, "-m", "pip", "install", "-q", "-c", "constraints.txt", "-e", project, env=quiet)
    STAMP.write_text(json.dumps(wanted))


def extras_for(*config: str) -> set[str]:
    """Nothing for a config that does not load: `t2t` itself will say why."""
    code = "import sys, t2t; print(t2t.load_config(*sys.argv[1:]).data)"
    return {"wmt"} if "'tfds:" in output_of(PYTHON, "-c", code, *config) else set()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("extras", nargs="*")
    parser.add_argument("--python", default="")
    parser.add_argument("--accel", default="")
    parser.add_argument("--config", nargs="+", help="A config and overrides, whose extras to add.")
    arguments = parser.parse_args()
    if arguments.accel and arguments.accel not in ACCELERATORS:
        fail(f"ACCEL={arguments.accel} should be one of {', '.join(ACCELERATORS)}.")

    if not (VENV / "bin" / "pip").exists() or not version_of(PYTHON):
        create(arguments.python)
    elif arguments.python and version_of(arguments.python) != version_of(PYTHON):
        fail(f"{VENV} was made with another Python than {arguments.python}. Delete it first.")
    install(set(arguments.extras), arguments.accel)
    if arguments.config:
        install(extras_for(*arguments.config), arguments.accel)


if __name__ == "__main__":
    main()

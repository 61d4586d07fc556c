"""JAX's CUDA plug-in and NVIDIA's compilers, installed apart from the Python that runs t2t."""

import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

from t2t.errors import UserError
from t2t.runtime import cache
from t2t.runtime.console import notice
from t2t.runtime.files import fingerprint

# Later releases of JAX ask the driver about cuDNN while they compile its attention.
_PACKAGES = "jax[cuda13]==0.10.2", "flax==0.12.8"
_ROOT = Path(__file__).parents[2]
_INSIDE = "T2T_GPU_COMPILER"


def enter() -> None:
    """Start this command again with those packages first on its path, unless they already are."""
    if _INSIDE in os.environ:
        return
    pins = re.sub(r"(?m)^(jax|flax)==.*\n", "", (_ROOT / "constraints.txt").read_text())

    def install(folder: Path) -> dict[str, Any]:
        notice(f"Installing {' and '.join(_PACKAGES)} in {folder}. It takes 4 GB, once.")
        (folder / "constraints.txt").write_text(pins)
        command = [sys.executable, "-m", "pip", "install", "-q", "--no-compile", *_PACKAGES]
        command += ["-c", str(folder / "constraints.txt"), "--target", str(folder / "packages")]
        if subprocess.run(command, stdout=sys.stderr).returncode:
            raise UserError("pip could not install them. They need Linux and Python 3.11 to 3.14.")
        return {}

    name = f"environments/gpu-compiler-{fingerprint(_PACKAGES, sys.version_info[:2])}"
    packages = cache.cached(name, install)[0] / "packages"
    path = os.pathsep.join([str(packages), str(_ROOT)])
    inside = {_INSIDE: "1", "PYTHONPATH": path, "JAX_PLATFORMS": "cpu"}
    os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | inside)

"""`compile_once.py FILE COMPILER... -o OUTPUT`: builds the kernels once for all tests' caches."""

import shutil
import subprocess
import sys
from pathlib import Path

from filelock import FileLock

name, *command, output = sys.argv[1:]
instruction_sets = [word for word in command if word.startswith("-m")]
shared = name + "".join(instruction_sets)
with FileLock(f"{shared}.lock"):
    if not Path(shared).exists():
        subprocess.run([*command, f"{shared}.part"], check=True)
        Path(f"{shared}.part").replace(shared)
shutil.copyfile(shared, output)

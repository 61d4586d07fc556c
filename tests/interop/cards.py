"""Running the code in an export's model card."""

import os
import re
import subprocess
import sys

from tests import toys

ARGOS = toys.ROOT / ".venv/argos"
PATHS = {"PYTHONPATH": os.pathsep.join(map(str, [toys.ROOT, ARGOS]))}


def run_card(folder, text, *before, example="Put your text here."):
    """Run the card's code as its reader would, with `text` in place of the `example`."""
    (code,) = re.findall(r"```python\n(.*?)```", (folder / "README.md").read_text(), re.DOTALL)
    assert example in code
    command = [*before, sys.executable, "-c", code.replace(example, text)]
    home = {"HOME": str(folder.parent)} | PATHS
    done = subprocess.run(
        command, cwd=folder, capture_output=True, text=True, env=os.environ | home
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()

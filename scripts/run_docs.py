"""Run the docs' quick commands as they are written, in an empty folder that has the demo's run.

They are the blocks of shell or Python that follow a line of `<!-- quick -->`.
"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1].absolute()
BLOCK = re.compile(r"^<!-- quick -->\n```(sh|python)\n(.*?)^```", re.DOTALL | re.MULTILINE)
RUNNERS = {"sh": ["bash", "-e", "-o", "pipefail", "-c"], "python": [sys.executable, "-c"]}


def main(folder: Path) -> None:
    subprocess.run(["make", "train", f"RUN={folder / 'runs/demo'}"], cwd=ROOT, check=True)
    (folder / ".venv").symlink_to(ROOT / ".venv")
    os.environ["PATH"] = f"{ROOT / '.venv/bin'}{os.pathsep}{os.environ['PATH']}"
    for page in ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")):
        for language, code in BLOCK.findall(page.read_text("utf-8")):
            print(f"\n{page.name}:\n{code}", flush=True)
            subprocess.run([*RUNNERS[language], code], cwd=folder, check=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))

import ast
import subprocess
import sys
from pathlib import Path

from tests import toys


def test_what_set_up_imports_needs_no_package_and_no_syntax_or_annotation_beyond_python_3_8():
    code = """
import sys, scripts.setup_venv
for name, module in sys.modules.items():
    if name.partition(".")[0] == "t2t" or name == "scripts.setup_venv":
        print(module.__file__)
"""
    command = [sys.executable, "-S", "-c", code]  # -S hides the installed packages.
    files = subprocess.check_output(command, cwd=toys.ROOT, text=True).splitlines()
    assert any(file.endswith("machine.py") for file in files)
    for file in files:
        source = Path(file).read_text()
        nodes = ast.walk(ast.parse(source, feature_version=(3, 8)))
        hints = [getattr(node, key, None) for node in nodes for key in ("annotation", "returns")]
        if any(isinstance(hint, ast.Subscript | ast.BinOp) for hint in hints):  # As in list[str].
            assert "from __future__ import annotations" in source, file

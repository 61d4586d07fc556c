"""Published models for the slow tests. Another process downloads them, as a test has no network."""

import subprocess
import sys

import pytest

_DOWNLOAD = """import sys, huggingface_hub as hub
files = ["*.json", "*.txt", "spiece.model", "model.safetensors"]
print(hub.snapshot_download(sys.argv[1], allow_patterns=files, ignore_patterns="*/*"))"""


def downloaded(name):
    """The model's folder. Skips the test if the hub cannot be reached."""
    command = [sys.executable, "-c", _DOWNLOAD, name]
    fetched = subprocess.run(command, capture_output=True, text=True)
    if fetched.returncode:
        pytest.skip(f"needs {name} from the Hugging Face Hub")
    return fetched.stdout.strip()

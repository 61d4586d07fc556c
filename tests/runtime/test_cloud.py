import subprocess
import sys

import pytest

from tests import toys


@pytest.mark.slow
def test_a_run_writes_to_and_resumes_from_an_emulated_bucket(
    config_file, finished_run, empty_cache
):
    command = [
        *toys.unshared("n"),
        *(sys.executable, "-m", "tests.support.offline"),
        sys.executable,
        "-m",
        "tests.runtime.cloud_scenario",
        config_file,
        finished_run,
    ]
    done = subprocess.run(command, cwd=toys.ROOT, capture_output=True, text=True, timeout=500)
    assert done.stdout.endswith("Resumed in the bucket.\n"), done.stderr
    assert "Downloading gs://bucket/data/stores" in done.stderr and "Learning" not in done.stderr

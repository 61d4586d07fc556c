"""A run in a Cloud Storage emulator. `test_cloud.py` starts this where there is no network."""

import gzip
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import offline

assert offline.is_offline(), "Run this through python -m tests.support.offline."
ADDRESS = "http://127.0.0.1:9023"
os.environ |= {
    "STORAGE_EMULATOR_HOST": ADDRESS,
    "NO_GCE_CHECK": "true",
}

from gcp_storage_emulator.server import create_server  # noqa: E402

import t2t  # noqa: E402
from t2t.runs.run_folder import Run  # noqa: E402
from t2t.runtime import cloud  # noqa: E402
from t2t.runtime.files import locate  # noqa: E402
from tests import toys  # noqa: E402


def command(*arguments, stdin=""):
    done = subprocess.run([*toys.T2T, *arguments], input=stdin, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def main(config_file, unbroken):
    cloud.RENEW_SECONDS, cloud.LEASE_SECONDS = 0.5, 3
    folder = "gs://bucket/runs/toy"
    run = Run(locate(folder))
    with pytest.raises(t2t.UserError, match="Cannot write to gs://missing/toy"):
        t2t.train(t2t.load_config(config_file), "gs://missing/toy")

    command("prepare", config_file, "--output", "gs://bucket/data")
    shutil.rmtree(os.environ["T2T_CACHE"])
    os.environ["T2T_DATA"] = "gs://bucket/data"
    t2t.train(t2t.load_config(config_file, "train.steps=120", "train.profile=true"), folder)

    with run.locked(), pytest.raises(t2t.UserError, match="Another process is training"):
        t2t.train(t2t.load_config(config_file), folder)
    (run.folder / ".t2t-lock").write_text("of a killed process")
    (run.checkpoints / "150" / "parameters" / "_METADATA").write_text("of a killed save")
    (run.checkpoints / "100" / "notes.txt").write_text("mine")
    t2t.train(t2t.load_config(config_file), folder)
    (run.checkpoints / "100" / "notes.txt").unlink()

    with cloud.local_copy(run.folder) as copy:
        assert toys.weights(copy) == toys.weights(Path(unbroken))
        steps = [[line["step"] for line in toys.metrics(each)] for each in (copy, Path(unbroken))]
        assert steps[0] == steps[1]
        assert [start.step for start in run.record().starts] == [0, 120]
        assert sorted(int(path.name) for path in copy.glob("checkpoints/*")) == [50, 200, 250, 300]
        assert not (copy / "checkpoints/200/optimizer").exists()
        assert len(list(copy.glob("tensorboard/*"))) == 2 and any(copy.rglob("*.xplane.pb"))
    assert json.loads(command("eval", folder, "--json"))["bleu"] > 80
    assert (run.eval / "test" / "translation.de").read_text().count("\n") == 37
    assert t2t.load(f"{folder}/model").translate(["big dog"]) == ["groß Hund"]
    command("translate", unbroken, "--output", "gs://bucket/out/dog.en.gz", stdin="dog")
    assert gzip.decompress(locate("gs://bucket/out/dog.en.gz").read_bytes()) == b"Hund\n"
    assert t2t.load_config(f"{folder}/config.yaml").train.steps == 300

    for bucket, is_usable in ("missing", False), ("bucket", True):
        os.environ["JAX_COMPILATION_CACHE_DIR"] = f"gs://{bucket}/compiled"
        translate = [*toys.T2T, "translate", unbroken]
        done = subprocess.run(translate, input="dog", capture_output=True, text=True)
        assert done.stdout == "Hund\n", done.stderr
        assert ("stay on this machine" in done.stderr) != is_usable, done.stderr
    assert any(locate("gs://bucket/compiled").glob("jit_advance*"))
    print("Resumed in the bucket.")


server = create_server("127.0.0.1", 9023, in_memory=True, default_bucket="bucket")
server.start()
try:
    main(*sys.argv[1:])
finally:
    server.stop()

"""The child process of TFDS. `test_wmt14.py` has it build a stand-in for WMT14."""

import importlib.util
import subprocess
import sys

import pytest

from t2t.data.datasets import tfds
from tests.support import wmt_archives

FROM_TFDS = [
    f"data.{key}=tfds:wmt14_translate/de-en:{split}"
    for key, split in {"train": "train", "valid": "validation", "test": "test"}.items()
]
needs_tfds = pytest.mark.skipif(
    not importlib.util.find_spec("tensorflow_datasets"), reason="needs the extra wmt"
)


@pytest.fixture(autouse=True)
def servers_are_down(monkeypatch, publisher):
    publisher.faults.default_factory = lambda: [503] * 10
    for name, value in wmt_archives.environment(publisher, "de", 0).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(tfds, "check_room", lambda *_: None)


@needs_tfds
@pytest.mark.slow
@pytest.mark.optimized
def test_a_failed_download_lists_the_archives_and_their_folder(cli, empty_cache, tmp_path):
    result = cli("prepare", "base-enfr", "data.train=tfds:wmt14_translate/fr-en:train")
    assert result.status == 2
    assert "503" in result.err
    assert str(empty_cache / "tfds" / "downloads" / "manual") in result.err
    # TFDS takes an archive from that folder only if it knows its checksum, and so its size.
    assert sum(line.endswith("iB)") for line in result.err.splitlines()) == 6
    assert "training-giga-fren.tar (2.42 GiB)" in result.err


@needs_tfds
@pytest.mark.slow
@pytest.mark.optimized
@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("data.train=tfds:wmt14_translate/en-de:train", "de-en"),
        ("data.test=tfds:wmt14_translate/de-en:dev", "has no split dev"),
        ("data.target_lang=fr", "has de and en"),
    ],
)
def test_a_wrong_name_is_refused_before_any_download(cli, override, cause):
    settings = {setting.partition("=")[0]: setting for setting in (*FROM_TFDS, override)}
    result = cli("prepare", "base", *settings.values())
    assert (result.status, "503" in result.err) == (2, False)
    assert cause in result.err


def test_without_the_extra_the_message_names_it(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow_datasets", None)
    result = cli("prepare", "base", *FROM_TFDS)
    assert (result.status, 'pip install ".[wmt]"' in result.err) == (2, True)


@needs_tfds
@pytest.mark.slow
@pytest.mark.optimized
def test_tensorflow_stays_out_of_the_training_process(config_file, tmp_path):
    code = (
        "import sys, t2t\n"
        "t2t.train(t2t.load_config(sys.argv[1], 'train.steps=1', 'data.valid='), sys.argv[2])\n"
        "sys.exit('tensorflow' in sys.modules)"
    )
    assert (
        subprocess.run([sys.executable, "-c", code, config_file, tmp_path / "run"]).returncode == 0
    )


COMPARE_READERS = """
import gzip, pathlib
from t2t.data.datasets.tfds_export import _read_whole, read_line_by_line
for ending, pack in ("", bytes), (".gz", gzip.compress):
    for texts in ("a\\rb\\n\\nc\\u2028\\n", "ä\\nb\\nc\\n"), ("a\\nb", "c\\n"), ("", ""):
        names = [f"text.de-en.{language}{ending}" for language in ("de", "en")]
        for name, text in zip(names, texts):
            pathlib.Path(name).write_bytes(pack(text.encode()))
        names = [str(pathlib.Path(name).absolute()) for name in names]
        print(list(read_line_by_line(*names)) == list(_read_whole(*names)))
"""


@needs_tfds
def test_the_streaming_reader_gives_what_tfds_s_own_gives(tmp_path):
    printed = subprocess.check_output([sys.executable, "-c", COMPARE_READERS], cwd=tmp_path)
    assert printed.split() == [b"True"] * 6

import os
import shutil
import subprocess
import sys

import pytest

import t2t
from t2t.backends import traced_cache
from tests import toys


def test_an_entry_is_made_again_if_its_key_differs_or_it_is_damaged(empty_cache, monkeypatch):
    monkeypatch.setattr(traced_cache, "_is_on", True)
    key = toys.model_config()
    assert [traced_cache.remembered(key, lambda n=n: n) for n in (1, 2)] == [1, 1]
    (entry,) = empty_cache.glob("compiled/traced/*")
    assert traced_cache.remembered(toys.model_config(norm="pre"), lambda: 3) == 3
    entry.write_bytes(entry.read_bytes()[:-1])
    assert traced_cache.remembered(key, lambda: 4) == 4
    unknown = object()
    assert [traced_cache.remembered((unknown,), lambda n=n: n) for n in (5, 6)] == [5, 6]


def test_a_full_cache_drops_the_entries_that_were_used_longest_ago(empty_cache, monkeypatch):
    monkeypatch.setattr(traced_cache, "_is_on", True)
    monkeypatch.setattr(traced_cache, "_MOST_BYTES", 2500)  # Two entries fit.

    def get(key, letter):
        for entry in empty_cache.glob("compiled/traced/*"):  # A minute passes.
            os.utime(entry, (0, entry.stat().st_mtime - 60))
        return traced_cache.remembered(key, lambda: letter * 1000)[0]

    assert [get(key, "a") for key in ("first", "second", "first", "third")] == list("aaaa")
    assert [get(key, "b") for key in ("first", "third", "second")] == list("aab")
    assert len(list(empty_cache.glob("compiled/traced/*"))) == 2


def test_the_library_keeps_nothing(empty_cache, cli, finished_run, monkeypatch):
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")  # With it, even a command would keep nothing.
    assert t2t.load(finished_run).translate(["dog"]) == ["Hund"]
    assert cli("translate", finished_run, stdin=b"dog").out == "Hund\n"
    assert [traced_cache.remembered("a key", lambda n=n: n) for n in (1, 2)] == [1, 2]
    assert not any(empty_cache.glob("compiled/traced"))


@pytest.mark.slow
def test_a_second_command_traces_nothing_until_the_source_is_edited(finished_run, tmp_path):
    shutil.copytree(toys.ROOT / "t2t", tmp_path / "t2t")
    environment = os.environ | {"JAX_LOG_COMPILES": "1"}
    del environment["JAX_COMPILATION_CACHE_DIR"]

    def translate():
        command = [sys.executable, "-m", "t2t", "translate", finished_run / "model", "--raw"]
        how = {"cwd": tmp_path, "env": environment, "capture_output": True, "text": True}
        done = subprocess.run(command, input="big dog\nred cat", check=True, **how)
        return done.stdout, "tracing advance" in done.stderr

    assert translate() == ("groß Hund\nrot Katze\n", True)
    assert translate() == ("groß Hund\nrot Katze\n", False)
    file = tmp_path / "t2t/model/layers.py"  # No fast path stands in for this line.
    file.write_text(file.read_text() + "\nResidual.__call__ = lambda self, x, *_: x\n")
    text, has_traced = translate()
    assert has_traced and text != "groß Hund\nrot Katze\n"


def test_a_teams_cache_holds_no_programs(empty_cache, tmp_path, monkeypatch):
    monkeypatch.setattr(traced_cache, "_is_on", True)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    empty_cache.mkdir()
    empty_cache.chmod(0o2770)
    assert [traced_cache.remembered("key", lambda n=n: n) for n in (1, 2)] == [1, 1]
    assert not any(empty_cache.iterdir())
    assert (tmp_path / "home/.cache/t2t-compiled").stat().st_mode & 0o777 == 0o700


def test_source_that_was_edited_after_its_import_names_no_entry(monkeypatch):
    assert traced_cache._code_and_machine.__wrapped__()
    monkeypatch.setattr(traced_cache.process, "STARTED", -1)
    assert traced_cache._code_and_machine.__wrapped__() is None

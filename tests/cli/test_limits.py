"""No input ends in a traceback, a signal or gigabytes of memory."""

import json
import os
import subprocess
import sys

import jax
import numpy as np
import pytest
import sentencex
from flax import nnx

import t2t
from t2t.backends import devices
from t2t.backends.cpu import build
from t2t.model import Side, Transformer
from t2t.runtime import machine
from t2t.text import sentences
from tests import toys

EN_DE = "--from", "en", "--to", "de"
ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(22))


@pytest.mark.parametrize(
    ("option", "limit"),
    [
        ("--beam=100000", "1000"),
        ("--n-best=100000", "1000"),
        (f"--no-repeat={2**40}", "limit"),
    ],
)
def test_a_search_beyond_the_limits_is_refused(cli, finished_run, option, limit):
    result = cli("translate", finished_run, option, stdin=b"dog")
    assert result.status == 2 and limit in result.err


def test_a_beam_that_would_not_fit_is_refused(finished_run, monkeypatch):
    monkeypatch.setattr(devices, "memory", lambda mesh: 10**8)
    with pytest.raises(t2t.UserError, match="A beam of 1,000 .* needs about"):
        t2t.load(finished_run).translate(["dog cat dog cat"], beam=1000)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("data: " + "[" * 2000 + "]" * 2000, "nested over 32 levels"),
        (ALIASES + "name: *a22", "over 50,000 values"),
        ("data: &a {train: [*a]}", "over 50,000 values"),
        ("extends: demo\ntrain: {steps: !!int x}", "does not suit its tag"),
        ("extends: demo\nformat_version: " + "9" * 5000, "format_version"),
        ("extends: demo\nmodel: {d_model: " + "8" * 400 + "}", "the limit for any count"),
    ],
    ids=["deep", "aliases", "circle", "tag", "version", "count"],
)
def test_a_config_beyond_the_limits_is_refused(cli, tmp_path, text, cause):
    (tmp_path / "a.yaml").write_text(text)
    result = cli("size", "a.yaml")
    assert result.status == 2 and cause in result.err and len(result.err) < 1000


def test_too_many_devices_are_refused(cli):
    assert "at most 256" in cli("train", "demo", "train.devices=100000").err


def test_a_number_of_5000_digits_is_refused(cli, tmp_path):
    (tmp_path / "a.json").write_text(f'{{"en": "a", "de": {"9" * 5000}}}')
    result = cli("data", "show", "a.json", *EN_DE)
    assert result.status == 2 and "a.json, line 1" in result.err


def test_a_file_name_that_is_not_utf8_is_read_and_shown(cli, tmp_path):
    (tmp_path / "corpus").mkdir()
    name = os.fsdecode(b"corpus/caf\xe9.tsv")
    (tmp_path / name).write_text("en\tde\ndog\tHund\nsame\tsame\n")
    for corpus in "corpus", name:
        done = subprocess.run(
            [*toys.T2T, "data", "show", corpus, *EN_DE, "--dropped"], capture_output=True
        )
        assert json.loads(done.stdout)["file"].endswith(name), done.stderr


def test_python_s_callers_get_user_errors(finished_run):
    model = t2t.load(finished_run)
    calls = {
        "lone surrogate": lambda: model.translate(["dog \ud800"]),
        "a list of strings": lambda: model.translate(None),
        "path or a Hugging Face name": lambda: t2t.load(None),
        "precision is 'half'": lambda: t2t.load(finished_run, precision="half"),
        "neither a preset nor a file": lambda: t2t.train("missing.yaml"),
    }
    for cause, call in calls.items():
        with pytest.raises(t2t.UserError, match=cause):
            call()


def test_train_takes_a_config_s_path(config_file, run):
    assert t2t.train(config_file, run).steps == [200, 250, 300]


@pytest.mark.parametrize(
    "sentence", ["火车中午出发。", "The train leaves at noon. ", "no end at all "]
)
def test_a_long_line_is_split_with_work_in_proportion_to_its_length(monkeypatch, sentence):
    lengths, segment = [], sentencex.segment
    monkeypatch.setattr(
        sentencex, "segment", lambda *both: lengths.append(len(both[1])) or segment(*both)
    )
    parts = sentences.split((sentence * 3000).strip(), "zh" if "火" in sentence else "en")
    assert max(lengths, default=0) < 100 and len(lengths) <= 3000
    assert sentences.join(parts) == (sentence * 3000).strip()
    assert "end" in sentence or parts == [sentence.strip()] * 3000


def small_transformer(**changes):
    return Transformer(
        toys.model_config(encoder_layers=1, decoder_layers=1, **changes), 23, rngs=nnx.Rngs(0)
    )


@pytest.mark.parametrize(
    ("source", "target", "cause"),
    [
        ([1, 23], [1], "source has the token id 23"),
        ([1], [-1, 2], "target has the token id -1"),
        ([1] * 6, [1], "source has the position 5"),
    ],
)
def test_the_transformer_refuses_what_its_tables_lack(source, target, cause):
    with pytest.raises(t2t.UserError, match=cause):
        small_transformer(positions="learned", max_positions=5)(
            Side.of([source]), Side.of([target])
        )


def test_sinusoids_are_right_at_any_position_even_when_compiled():
    model, places = small_transformer(), np.array([[3, 700, 40_000]])
    tokens = np.full((1, 3), 5)
    vectors = jax.jit(lambda *side: model.embeddings.embed_source(*side, None))(tokens, places)[0]
    angles = places.T / 10_000 ** (np.arange(0, 16, 2) / 16)
    expected = np.stack([np.sin(angles), np.cos(angles)], axis=-1).reshape(3, 16)
    np.testing.assert_allclose(vectors - 4 * model.embeddings.target[5][None], expected, atol=1e-4)


@pytest.mark.parametrize(
    "files",
    [
        {"own": "0::/job/step\n", "job/cpu.max": "50000 100000", "job/step/cpu.max": "max 100000"}
        | {"job/memory.max": "3000000", "job/memory.stat": "anon 1000000\nfile 1900000\n"},
        {"own": "3:cpu,cpuacct:/docker/a\n2:memory:/docker/a\n"}
        | {"cpu,cpuacct/cpu.cfs_quota_us": "100000", "cpu,cpuacct/cpu.cfs_period_us": "100000"}
        | {"memory/memory.limit_in_bytes": "3000000", "memory/memory.stat": "total_rss 1000000\n"},
    ],
    ids=["cgroups v2", "cgroups v1"],
)
def test_cores_and_memory_are_those_of_a_simulated_container(tmp_path, monkeypatch, files):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(machine, "_GROUPS", str(tmp_path))
    monkeypatch.setattr(machine, "_OWN_GROUPS", str(tmp_path / "own"))
    assert machine.cores.__wrapped__() == 1
    assert (machine.total_memory(), machine.free_memory()) == (3_000_000, 2_000_000)


def test_a_damaged_kernel_library_is_built_again_and_a_compiler_s_error_is_shown(
    tmp_path, empty_cache
):
    if not {"avx2", "fma"} <= machine.cpu_features():
        pytest.skip("needs AVX2")
    # A stand-in for the compiler's long work: it builds a library with only the kernels' names.
    kernels = build._KERNELS
    (tmp_path / "names.c").write_text("".join(f"void t2t_{name}() {{}}" for name in kernels))
    (tmp_path / "cxx").write_text(
        f'for last; do :; done; gcc -shared {tmp_path}/names.c -o "$last"'
    )
    code = "from t2t.backends.cpu import build; print(build.is_available())"

    def loaded(compiler):
        environment = os.environ | {"CXX": compiler}
        return subprocess.run(
            [sys.executable, "-c", code], env=environment, capture_output=True, text=True
        )

    assert loaded(f"sh {tmp_path}/cxx").stdout == "True\n"
    (library,) = empty_cache.glob("compiled/*.so")
    library.write_bytes(library.read_bytes()[:5000])
    assert loaded(f"sh {tmp_path}/cxx").stdout == "True\n"
    assert "no such header" in loaded("sh -c 'echo no such header >&2; exit 1'").stderr

"""Signals, kills, full disks, damage and divergence."""

import json
import shutil
import signal
import subprocess
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import t2t
from t2t.config import TrainConfig
from t2t.runs.checkpoints import Checkpoints, disk_needed, retention_policy
from t2t.training import hooks
from tests import toys


def steps_of(run):
    return Checkpoints(run / "checkpoints").steps()


def truncate(folder):
    for path, content in toys.contents(folder).items():
        path.write_bytes(content[:20])


@pytest.fixture
def unfinished(run):
    """As if the run had been killed just after its last save."""
    shutil.rmtree(run / "model")
    return run


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP", "SIGINT"])
def test_a_signal_saves_and_stops_and_changes_no_result(
    unfinished, finished_run, config_file, cli, monkeypatch, name
):
    shutil.rmtree(unfinished / "checkpoints" / "300")
    number, before = (
        signal.Signals[name],
        signal.signal(signal.Signals[name], signal.default_int_handler),
    )
    toys.at_step(monkeypatch, 263, lambda _: signal.raise_signal(number))
    result = cli("train", config_file)
    assert signal.signal(number, before) is signal.default_int_handler
    assert result.status == 128 + number and f"{name}, with step 263 saved" in result.err
    assert steps_of(unfinished)[-1] == toys.metrics(unfinished)[-1]["step"] == 263
    assert (
        "holds the average of steps 200, 250"
        in cli("average", unfinished, "--last=2", "--output=m").out
    )

    assert "Resuming runs/toy after step 263" in cli("train", config_file).err
    assert toys.weights(unfinished) == toys.weights(finished_run)


@pytest.mark.slow
def test_a_hang_up_saves_though_nothing_can_be_printed(run, config_file, tmp_path):
    command = [*toys.T2T, "train", config_file, "train.steps=20000", "train.valid_every=20000"]
    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # The tests may be under nohup.
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE) as process:
        signal.signal(signal.SIGHUP, before)
        while toys.metrics(run)[-1]["step"] == 300 and process.poll() is None:
            threading.Event().wait(0.2)
        process.stderr.close()
        process.send_signal(signal.SIGHUP)
    assert process.returncode == 129
    assert steps_of(run)[-1] == toys.metrics(run)[-1]["step"] > 300


@pytest.mark.slow
def test_a_few_kills_end_in_an_unbroken_run_s_weights():
    command = [sys.executable, "-m", "experiments.kills.run", "--kills=4"]
    done = subprocess.run(command, cwd=toys.ROOT, capture_output=True, text=True)
    assert done.returncode == 0 and done.stdout.count("ok: ") == 2, done


def test_training_goes_on_while_a_checkpoint_is_written(run, config_file, monkeypatch):
    went_on, save = threading.Event(), Checkpoints.save

    def slow(self, step, *arguments):
        assert went_on.wait(timeout=60)
        save(self, step, *arguments)

    monkeypatch.setattr(Checkpoints, "save", slow)
    toys.at_step(monkeypatch, 355, lambda _: went_on.set())
    t2t.train(t2t.load_config(config_file, "train.steps=356"), run)
    assert steps_of(run)[-2:] == [350, 356]


def test_a_slow_disk_costs_checkpoints_but_none_that_are_averaged(run, config_file, monkeypatch):
    went_on, save, saved = threading.Event(), Checkpoints.save, []

    def slow(self, step, *arguments):
        assert went_on.wait(timeout=60)
        saved.append(step)
        save(self, step, *arguments)

    monkeypatch.setattr(Checkpoints, "save", slow)
    monkeypatch.setattr(hooks, "_SLOW_SECONDS", 0)
    toys.at_step(monkeypatch, 316, lambda _: went_on.set())
    config = t2t.load_config(config_file, "train.steps=328", "train.checkpoint_every=4")
    assert t2t.train(config, run).steps == [320, 324, 328]
    assert 308 not in saved and 312 not in saved and saved[0] == 304


def test_a_checkpoint_is_the_same_if_the_devices_have_no_room_for_a_copy(
    unfinished, finished_run, config_file, monkeypatch
):
    shutil.rmtree(unfinished / "checkpoints" / "300")
    monkeypatch.setattr(
        hooks, "devices", SimpleNamespace(**vars(hooks.devices) | {"memory": lambda _: 0})
    )
    monkeypatch.setattr("t2t.backends.sharding.snapshot", None)
    t2t.train(t2t.load_config(config_file), unfinished)
    assert toys.weights(unfinished) == toys.weights(finished_run)


def test_a_save_that_cannot_be_read_back_is_noticed_at_once(run, config_file, cli, monkeypatch):
    monkeypatch.setattr("orbax.checkpoint.Checkpointer.save", lambda *_: None)
    assert (
        "Cannot write the checkpoint of step 301"
        in cli("train", config_file, "train.steps=301").err
    )
    assert steps_of(run)[-1] == 300


def test_a_line_that_a_kill_in_validation_lost_comes_back_from_the_checkpoint(
    unfinished, config_file, cli
):
    *lines, last = toys.metrics(unfinished)
    (unfinished / "metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    assert cli("train", config_file).status == 0
    assert toys.metrics(unfinished) == [*lines, {k: v for k, v in last.items() if "valid" not in k}]


def wrong_checksum(folder):
    manifest = json.loads((folder / "manifest.json").read_text())
    manifest["crc32"]["optimizer"] += 1
    (folder / "manifest.json").write_text(json.dumps(manifest))


@pytest.mark.parametrize(
    "damage",
    [
        lambda folder: truncate(folder / "parameters"),
        lambda folder: shutil.rmtree(folder / "optimizer"),
        lambda folder: (folder / "manifest.json").write_text("{"),
        wrong_checksum,
    ],
    ids=["truncated", "missing", "manifest", "checksum"],
)
def test_a_damaged_newest_checkpoint_costs_only_its_steps(
    unfinished, finished_run, config_file, cli, damage
):
    damage(unfinished / "checkpoints" / "300")
    result = cli("train", config_file)
    assert "the checkpoint of step 300 is damaged" in result.err
    assert "Resuming runs/toy after step 250" in result.err
    assert "reached step 300. Steps after 250 will be repeated" in result.err
    assert toys.weights(unfinished) == toys.weights(finished_run)
    assert [x["step"] for x in toys.metrics(unfinished)] == [
        x["step"] for x in toys.metrics(finished_run)
    ]


def test_translating_and_averaging_pass_over_damage(unfinished, config_file, cli):
    truncate(unfinished / "checkpoints" / "200" / "parameters")
    result = cli("train", config_file)
    assert "leaves out step 200" in result.err and "average of steps 250, 300" in result.out
    shutil.rmtree(unfinished / "model")
    truncate(unfinished / "checkpoints" / "300" / "parameters")
    assert "its newest checkpoint: step 250" in cli("translate", unfinished, stdin=b"dog").err
    assert "300/parameters cannot be read" in cli("eval", "--checkpoint=300").err


def test_if_no_checkpoint_can_be_read_nothing_is_touched(run, config_file, cli):
    for folder in run.glob("checkpoints/*/optimizer"):
        truncate(folder)
    before = toys.contents(run)
    result = cli("train", config_file, "train.steps=301")
    assert result.status == 2 and "No checkpoint of runs/toy can resume" in result.err
    assert toys.contents(run) == before


FILL_THE_DISK = """
import contextlib, pathlib, sys, t2t, t2t.training.hooks as saving
config = t2t.load_config(sys.argv[1], "train.steps=400", "train.log_every=100")
save = saving.AsyncCheckpointer._write
def write(self, step, *arguments):
    if step == 400:
        with contextlib.suppress(OSError):
            pathlib.Path("disk/ballast").write_bytes(bytes(20_000_000))
    save(self, step, *arguments)
saving.AsyncCheckpointer._write = write
try:
    t2t.train(config, "disk/toy")
except t2t.UserError as error:
    print(error, *sorted(path.name for path in pathlib.Path("disk/toy/checkpoints").iterdir()))
saving.AsyncCheckpointer._write = save
pathlib.Path("disk/ballast").unlink()
print(t2t.train(config, "disk/toy").steps)
"""


@pytest.mark.slow
def test_a_disk_that_really_fills_up_is_named_and_the_run_goes_on(run, config_file, tmp_path):
    script = (
        'mkdir disk && mount -t tmpfs -o size=16m tmpfs disk && cp -r runs/toy disk && exec "$@"'
    )
    command = [
        *toys.unshared("m"),
        "sh",
        "-c",
        script,
        "sh",
        sys.executable,
        "-c",
        FILL_THE_DISK,
        config_file,
    ]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert "checkpoint of step 400" in done.stdout and "the disk is full" in done.stdout, done
    assert done.stdout.endswith("checkpoint: step 350. 250 300 350 50\n[300, 350, 400]\n")


@pytest.mark.slow
def test_the_command_that_a_diverged_run_prints_forks_it(
    run, config_file, cli, monkeypatch, tmp_path
):
    with monkeypatch.context() as patch:
        toys.scale_at_step(
            patch, 400, "decoder.norm.scale", np.nan
        )  # The step that would be saved.
        result = cli("train", config_file, "train.steps=400")
    assert (
        result.status == 2
        and "finite at step 400. The checkpoint of step 350 is kept" in result.err
    )
    assert "its newest checkpoint: step 350" in cli("translate", run, stdin=b"big dog").err

    before, command = toys.contents(run), result.err.splitlines()[-1].split()[1:]
    assert "runs/toy:50" in command
    assert "Forking runs/toy after step 50" in cli(*command, "train.steps=60").err
    assert "Resuming runs/toy-fork after step 60" in cli(*command, "train.steps=70").err
    assert [line["step"] for line in toys.metrics(tmp_path / "runs/toy-fork")] == [40, 50, 60, 70]
    assert toys.contents(run) == before


@pytest.mark.slow
def test_a_fork_takes_adam_s_state_along_and_may_change_the_rate(
    finished_run, config_file, tmp_path
):
    t2t.train(t2t.load_config(config_file), tmp_path / "same", fork=f"{finished_run}:250")
    same, parent = (
        t2t.load(run, checkpoint=300).weights() for run in (tmp_path / "same", finished_run)
    )
    assert all(np.array_equal(same[name], parent[name]) for name in parent)
    config = t2t.load_config(config_file, "train.steps=301", "train.lr_scale=0.25", "train.seed=1")
    t2t.train(config, tmp_path / "other", fork=finished_run)
    assert toys.metrics(tmp_path / "other")[-1]["learning_rate"] == pytest.approx(
        0.25 / (32 * 301) ** 0.5
    )


def test_a_fork_that_lost_its_checkpoints_does_not_start_from_random_weights(run, config_file, cli):
    command = "train", config_file, "train.steps=251", "--run", "fork"
    assert cli(*command, "--fork", "runs/toy:250").status == 0
    for folder in "checkpoints", "model":
        shutil.rmtree(f"fork/{folder}")
    result = cli(*command)
    assert result.status == 2 and "--fork runs/toy:250" in result.err
    assert "Forking runs/toy after step 250" in cli(*command, "--fork", "runs/toy:250").err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--fork runs/toy", "cannot be its own fork"),
        ("--fork runs/tyo --run new", "runs/tyo is not a run folder"),
        (
            "--fork runs/toy:200 --run new",
            "with the optimizer's state. The steps that can be forked are: 50, 250, 300",
        ),
        ("--fork runs/toy --run new", "would start after step 300"),
        ("--fork runs/toy:50 --run new model.heads=4", "model.heads was 2 and is now 4"),
        ("--fork runs/toy:50 --run new data.train=synthetic:valid", "data.train has changed"),
        ("--fork elsewhere --run runs/toy", "holds a run that is not this fork"),
    ],
)
def test_a_wrong_fork_is_refused(run, config_file, cli, tmp_path, arguments, cause):
    result = cli("train", config_file, *arguments.split())
    assert result.status == 2 and cause in result.err
    assert not (tmp_path / "new").exists()


@given(
    every=st.integers(1, 5),
    average_last=st.integers(1, 25),
    steps=st.integers(1, 300),
    interruptions=st.sets(st.integers(1, 300), max_size=8),
)
def test_what_is_kept_serves_averaging_and_forking_within_the_stated_disk(
    every, average_last, steps, interruptions
):
    train = TrainConfig(steps=steps, checkpoint_every=every, average_last=average_last)
    whole, thin, scheduled = set(), set(), []
    for step in range(1, steps + 1):
        if step % every == 0 or step == steps or step in interruptions:
            scheduled += [step] * (step % every == 0)
            assert 4 * (3 * (len(whole) + 1) + len(thin)) <= disk_needed(1, train)
            before = whole | {step}
            whole, thin = retention_policy(
                {other: other % every == 0 for other in before | thin}, train
            )
            assert step in whole and whole <= before
            assert set(scheduled[-average_last:]) <= whole | thin
            assert not scheduled or min(whole) <= max(scheduled[0], step - 10 * every)

"""Real processes as hosts, on loopback, each with a cache of its own."""

import contextlib
import os
import signal
import socket
import subprocess
import time
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from filelock import FileLock

import t2t
from t2t.backends import multihost
from t2t.runtime import machine
from tests import toys

PATIENCE = 300


class Cluster:
    def __init__(self, folder):
        self.folder, self.processes = folder, []

    def start(self, *commands, **environment):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            address = f"127.0.0.1:{probe.getsockname()[1]}"
        self.processes = []
        for host, command in enumerate(commands):
            own = {
                "T2T_COORDINATOR": address,
                "JAX_COORDINATOR_BIND_ADDRESS": address,
                "T2T_HOSTS": "2",
                "T2T_HOST": str(host),
                "T2T_CACHE": str(self.folder / f"cache{host}"),
                "T2T_SILENCE_SECONDS": "15",
                "JAX_PLATFORMS": "cpu",
                "JAX_COMPILATION_CACHE_DIR": str(self.folder / f"cache{host}" / "compiled"),
            }
            with self.file(host, "out").open("w") as out, self.file(host, "err").open("w") as err:
                self.processes.append(
                    subprocess.Popen(
                        [*toys.T2T, *map(str, command)],
                        env=os.environ | own | environment,
                        cwd=self.folder,
                        stdout=out,
                        stderr=err,
                    )
                )

    def file(self, host, stream):
        return self.folder / f"{host}.{stream}"

    def until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert all(process.poll() is None for process in self.processes), self.results()
            assert time.monotonic() < deadline
            time.sleep(0.05)

    def results(self):
        return [
            toys.Result(
                process.wait(PATIENCE), *(self.file(host, s).read_text() for s in ("out", "err"))
            )
            for host, process in enumerate(self.processes)
        ]


@pytest.fixture
def cluster(tmp_path):
    cluster = Cluster(tmp_path)
    yield cluster
    for process in cluster.processes:
        process.kill()
        process.wait()


def newest(run):
    return max((int(p.parent.name) for p in run.glob("checkpoints/*/manifest.json")), default=0)


@pytest.mark.slow
def test_two_hosts_survive_a_signal_and_a_death_and_give_one_process_s_losses(
    cluster, config_file, tmp_path
):
    run = tmp_path / "run"
    settings = [
        "train.devices=8",
        "train.log_every=1",
        "train.checkpoint_every=10",
        "train.shard=true",
        "train.corpus_embeddings=true",
    ]
    command = ["train", config_file, *settings, "--run", run]

    cluster.start(*[[*command, "train.steps=100000"]] * 2)
    cluster.until(lambda: newest(run))
    cluster.processes[1].terminate()
    leader, other = cluster.results()
    stopped = newest(run)
    assert (leader.status, other.status) == (143, 143), (leader, other)
    assert f"Stopped by SIGTERM, with step {stopped} saved" in leader.err
    assert toys.metrics(run)[-1]["step"] == stopped

    cluster.start(*[[*command, "train.steps=100000"]] * 2)
    cluster.until(lambda: newest(run) > stopped)
    cluster.processes[1].kill()
    leader, _ = cluster.results()
    assert leader.status == 2 and "Run the same command on all hosts" in leader.err, leader
    assert "Traceback" not in leader.err

    steps = f"train.steps={newest(run) + 5}"
    cluster.start(*[[*command, steps]] * 2)
    leader, other = cluster.results()
    assert (leader.status, other.status) == (0, 0), (leader, other)
    assert "8 x cpu" in leader.err and "on 2 hosts" in leader.err
    assert "sacreBLEU" in leader.out and "sacreBLEU" not in other.out
    assert "Validation" not in other.err

    alone = t2t.train(t2t.load_config(config_file, *settings, steps), tmp_path / "alone")
    for ours, theirs in zip(toys.metrics(run), toys.metrics(tmp_path / "alone"), strict=True):
        assert ours["step"] == theirs["step"]
        assert ours["loss"] == pytest.approx(theirs["loss"], rel=1e-4)
    assert ours["valid_loss"] == pytest.approx(theirs["valid_loss"], rel=1e-4)
    sources, translations = (
        (run / "eval/test" / name).read_text().splitlines()
        for name in ("source.en", "translation.de")
    )
    assert translations == alone.translate(sources)


@pytest.mark.parametrize(
    ("difference", "cause"),
    [
        ("train.seed=1", "train.seed is 0 on host 0 and 1 on host 1"),
        ("data.train=other", "the hash of data.train is"),
        pytest.param("data.train=nowhere", "host 1: A file of the corpus", marks=pytest.mark.slow),
        pytest.param("--run=own", "Host 1 does not share the run folder", marks=pytest.mark.slow),
    ],
)
def test_hosts_that_differ_all_end_with_the_cause(
    cluster, config_file, tmp_path, difference, cause
):
    toys.write_corpus(tmp_path / "other", 100)
    cluster.start(["train", config_file], ["train", config_file, difference])
    for result in cluster.results():
        assert result.status == 2 and cause in result.err, result


@pytest.mark.slow
def test_a_host_waits_out_a_slow_peer_but_not_a_silent_one(cluster, config_file, tmp_path):
    (tmp_path / "cache1" / "text").mkdir(parents=True)
    subprocess.run(
        [*toys.T2T, "prepare", "demo", "data.train=synthetic:valid"],
        check=True,
        env=os.environ | {"T2T_CACHE": str(tmp_path / "cache0")},
        capture_output=True,
    )
    (lock,) = (tmp_path / "cache0" / "text").glob("synthetic-*[!k]")
    with FileLock(tmp_path / "cache1" / "text" / f"{lock.name}.lock"):  # Host 1 cannot get on.
        cluster.start(*[["train", "demo"]] * 2, T2T_SILENCE_SECONDS="5")
        cluster.until(
            lambda: "Waiting for the other hosts' data" in cluster.file(0, "err").read_text()
        )
        with contextlib.suppress(subprocess.TimeoutExpired):
            cluster.processes[0].wait(8)
        assert cluster.processes[0].poll() is None
        cluster.processes[1].send_signal(signal.SIGSTOP)
        assert cluster.processes[0].wait(PATIENCE) == 2
    assert "Host 1 has been silent for 5 seconds" in cluster.file(0, "err").read_text()


def test_a_peer_that_never_comes_is_named_in_the_stated_time(cluster, config_file):
    cluster.start(["train", config_file], T2T_JOIN_SECONDS="1")
    (result,) = cluster.results()
    assert result.status == 2 and "Not all hosts came within 1 seconds" in result.err


STEP = {"SLURM_STEP_NUM_TASKS": "2", "SLURM_STEP_NUM_NODES": "2"}


@pytest.mark.parametrize(
    ("environment", "gpus"),
    [
        (STEP | {"CUDA_VISIBLE_DEVICES": "0,1,2,3"}, [0, 1, 2, 3]),
        (STEP | {"CUDA_VISIBLE_DEVICES": "0,1,2,3", "SLURM_STEP_NUM_TASKS": "8"}, None),
        (STEP | {"CUDA_VISIBLE_DEVICES": "3", "SLURM_STEP_NUM_TASKS": "8"}, [0]),
        (
            STEP
            | {
                "CUDA_VISIBLE_DEVICES": "2,3",
                "SLURM_STEP_NUM_TASKS": "4",
                "SLURM_GPUS_PER_TASK": "2",
            },
            [0, 1],
        ),
    ],
    ids=["a task a node", "a task a GPU", "a task a bound GPU", "two tasks a node"],
)
def test_under_simulated_slurm_no_gpu_is_left_out(environment, gpus):
    arguments = multihost.placement(environment)
    assert (arguments["cluster_detection_method"], arguments.get("local_device_ids")) == (
        "slurm",
        gpus,
    )


def test_a_batch_script_is_alone_and_a_simulated_tpu_asks_jax(monkeypatch):
    monkeypatch.setattr(machine, "has_tpu", lambda: False)
    assert multihost.placement({"SLURM_NTASKS": "4", "SLURM_JOB_ID": "1"}) is None
    monkeypatch.setattr(machine, "has_tpu", lambda: True)
    assert multihost.placement({}) == {}
    assert multihost.placement({"TPU_PROCESS_ADDRESSES": "local"}) is None
    assert multihost.placement({"JAX_PLATFORMS": "cpu"}) is None


@pytest.mark.parametrize(
    ("error", "is_alone"),
    [
        (ValueError("coordinator_address should be defined."), True),
        (RuntimeError("Failed to recognize coordinator address worker-0"), False),
    ],
)
def test_a_simulated_tpu_slice_that_cannot_join_shows_the_cause(monkeypatch, error, is_alone):
    monkeypatch.setattr(multihost, "placement", lambda _: {})
    monkeypatch.setattr("jax.distributed.initialize", Mock(side_effect=error))
    refusal = contextlib.nullcontext() if is_alone else pytest.raises(t2t.UserError, match="worker")
    with refusal, multihost.initialize():
        assert is_alone


def test_half_an_address_is_refused():
    with pytest.raises(t2t.UserError, match="T2T_HOSTS= T2T_HOST= do not place"):
        multihost.placement({"T2T_COORDINATOR": "127.0.0.1:1234"})


def test_the_leader_is_the_process_on_which_orbax_writes(monkeypatch):
    """On a TPU slice, that is not always the coordinator."""
    monkeypatch.setattr(multihost, "_state", SimpleNamespace(num_processes=2, process_id=1))
    assert multihost.is_leader()
    monkeypatch.setattr(multihost, "_state", SimpleNamespace(num_processes=2, process_id=0))
    monkeypatch.setattr(multihost.jax, "process_index", lambda: 1)
    assert not multihost.is_leader()

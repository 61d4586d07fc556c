"""Several hosts as one program: finding each other, agreeing, and ending together.

The hosts talk through the key-value store of `jax.distributed`, which can wait for hours where a
collective on the devices would time out. A thread on each host writes heartbeats to that store, and
ends the process when another host fails. On a single host every function here is trivial.
"""

import contextlib
import itertools
import json
import os
import re
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NoReturn, TypeVar

import jax

# JAX has no public name for its key-value store.
from jax._src.distributed import global_state as _state
from jax.experimental import multihost_utils

from t2t.errors import Stopped, UserError
from t2t.runtime import machine
from t2t.runtime.console import notice
from t2t.runtime.process import seconds_from

T = TypeVar("T")
JOIN_SECONDS, _SILENCE_SECONDS = 600, 60
_HEARTBEAT_SECONDS = 0.5
_A_YEAR_IN_MILLISECONDS = 365 * 86_400_000
_RESUME_ADVICE = "Run the same command on all hosts again, to resume from the last checkpoint."
_rounds = itertools.count()
_watching, _exiting = threading.Lock(), threading.Lock()
_starting = threading.Event()


def count() -> int:
    """The number of hosts."""
    return _state.num_processes


def is_leader() -> bool:
    """Whether this is the host that writes to the run folder. Calling this starts the devices.

    The leader is JAX's process 0, because Orbax writes nothing on any other. On a TPU slice the
    leader need not be host 0, which holds the key-value store.
    """
    return count() == 1 or jax.process_index() == 0


def all_gather(value: T) -> list[T]:
    """Return every host's JSON-serializable `value`. Wait for as long as all hosts are alive."""
    if count() == 1:
        return [value]
    prefix, store = f"t2t/round/{next(_rounds)}", _store()
    store.key_value_set(f"{prefix}/{_state.process_id}", json.dumps(value))
    keys = (f"{prefix}/{host}" for host in range(count()))
    return [json.loads(store.blocking_key_value_get(key, _A_YEAR_IN_MILLISECONDS)) for key in keys]


def barrier() -> None:
    """Wait until every host has called this."""
    all_gather(None)


def broadcast(compute: Callable[[], T]) -> T:
    """Call `compute` on the leader only, and return its result on every host."""
    return next(filter(None, all_gather([compute()] if is_leader() else [])))[0]


def broadcast_arrays(arrays: dict[str, Any]) -> dict[str, Any]:
    """Return the leader's NumPy `arrays` on every host. All hosts must pass the same shapes.

    They travel through the devices, because the key-value store does not suit large values.
    """
    if count() == 1 or not arrays:
        return arrays
    barrier()  # A collective would time out while it waits for a slow host.
    return multihost_utils.broadcast_one_to_all(arrays)


def assert_equal(facts: Mapping[str, object], remedy: str) -> None:
    """Raise a `UserError` that lists the `facts` in which the hosts differ, if there are any."""
    first, *others = all_gather(facts)
    differences = [
        f"  {key} is {json.dumps(first.get(key))} on host 0 and {json.dumps(other.get(key))} "
        f"on host {host}"
        for host, other in enumerate(others, 1)
        for key in {**first, **other}
        if first.get(key) != other.get(key)
    ]
    if differences:
        raise UserError("\n".join(["The hosts differ:", *differences[:10], remedy]))


@contextlib.contextmanager
def initialize() -> Iterator[None]:
    """Join the other hosts, if any. Inside the block, an error on one host ends all processes.

    They are ended by `os._exit`, because a host that waits in a collective never returns to Python.
    """
    _join()
    if count() == 1 or not _watching.acquire(blocking=False):
        yield
        return
    done = threading.Event()
    watcher = threading.Thread(target=_exchange_heartbeats, args=(done,), daemon=True)
    watcher.start()
    try:
        yield
        barrier()
    except Stopped:  # Not a failure: all hosts stop at the same step, so they can exit normally.
        barrier()
        raise
    except BaseException as error:
        _end_all_with_error(error)
    finally:
        done.set()
        watcher.join()
        _watching.release()


@contextlib.contextmanager
def allowing_silence() -> Iterator[None]:
    """Ignore missing heartbeats inside the block, because a driver that starts can hold the GIL."""
    _starting.set()
    try:
        yield
    finally:
        _starting.clear()


def placement(environment: Mapping[str, str]) -> dict[str, Any] | None:
    """Return the arguments for `jax.distributed.initialize`, or None if this host runs alone."""
    names = "T2T_COORDINATOR", "T2T_HOSTS", "T2T_HOST"
    address, hosts, host = (environment.get(name, "") for name in names)
    if address or hosts or host:
        has_numbers = hosts.isdecimal() and host.isdecimal() and int(host) < int(hosts)
        if not has_numbers or not re.fullmatch(r".+:\d+", address):
            raise UserError(
                f"T2T_COORDINATOR={address} T2T_HOSTS={hosts} T2T_HOST={host} do not place this "
                "host.\nGive host 0's name:port, the number of hosts, and this host's index from 0."
            )
        return {
            "coordinator_address": address,
            "num_processes": int(hosts),
            "process_id": int(host),
            "cluster_detection_method": "deactivate",
        }
    # Only srun sets SLURM_STEP_NUM_TASKS. SLURM_NTASKS is also set in a script that runs alone.
    if (tasks := int(environment.get("SLURM_STEP_NUM_TASKS", 1))) > 1:
        # JAX gives each Slurm task one GPU. A task with its own node or GPUs should take them all.
        gpus = [name for name in environment.get("CUDA_VISIBLE_DEVICES", "").split(",") if name]
        is_bound = len(gpus) == 1 or "SLURM_GPUS_PER_TASK" in environment
        owns_gpus = is_bound or int(environment["SLURM_STEP_NUM_NODES"]) == tasks
        device_options = (
            {"local_device_ids": list(range(len(gpus) or _count_gpus()))} if owns_gpus else {}
        )
        return {"cluster_detection_method": "slurm", **device_options}
    workers = environment.get("TPU_PROCESS_ADDRESSES") or environment.get("TPU_WORKER_HOSTNAMES")
    is_alone = workers and "," not in workers and "MEGASCALE_NUM_SLICES" not in environment
    is_on_tpu = machine.has_tpu() and environment.get("JAX_PLATFORMS") != "cpu"
    return {} if is_on_tpu and not is_alone else None


def _count_gpus() -> int:
    return len(machine.output_of("nvidia-smi", "-L").splitlines())


def _join() -> None:
    arguments = None if jax.distributed.is_initialized() else placement(os.environ)
    if arguments is None:
        return
    seconds = seconds_from("T2T_JOIN_SECONDS", JOIN_SECONDS)
    notice(f"Waiting up to {seconds} seconds for any other hosts.")
    complaint = (
        f"Not all hosts came within {seconds} seconds.\nStart the same command on each, check that "
        "they reach host 0's port (T2T_COORDINATOR, T2T_HOSTS), or raise T2T_JOIN_SECONDS."
    )
    # Time out before JAX does, because its own timeout aborts the process without our message.
    alarm = threading.Timer(seconds, _exit, [complaint])
    alarm.start()
    jax.config.update("jax_enable_preemption_service", False)  # That service swallows SIGTERM.
    try:
        jax.distributed.initialize(
            **arguments,
            initialization_timeout=seconds + 60,
            heartbeat_timeout_seconds=2 * _silence_seconds() + 60,
        )
    except (OSError, ValueError, RuntimeError) as error:
        # On a TPU we try to join even without `arguments`, as only JAX can tell whether there are
        # other hosts. These two errors mean that this host runs alone: JAX found no cluster, or the
        # caller has started the devices already.
        is_alone = re.search(
            "coordinator_address should be defined|must be called before", str(error)
        )
        if arguments or not is_alone:
            raise UserError(f"Cannot join the other hosts: {error}") from error
    finally:
        alarm.cancel()


def _silence_seconds() -> int:
    return seconds_from("T2T_SILENCE_SECONDS", _SILENCE_SECONDS)


def _store() -> Any:
    return _state.client


def _exchange_heartbeats(done: threading.Event) -> None:
    """Send heartbeats, and end this process when another host fails or stops sending its own."""
    patience = _silence_seconds()
    heard = {str(host): ("", time.monotonic()) for host in range(count())}
    while not done.wait(_HEARTBEAT_SECONDS):
        try:
            _store().key_value_set(f"t2t/life/{_state.process_id}", str(time.time()), True)
            entries = _store().key_value_dir_get("t2t/life/")
        except jax.errors.JaxRuntimeError:
            _exit(f"Host 0 cannot be reached.\n{_RESUME_ADVICE}")
        now = time.monotonic()
        for key, entry in entries:
            name = key.rpartition("/")[2]
            if name == "failure":
                _exit(entry, linger=True)
            if entry != heard[name][0]:
                heard[name] = entry, now
        for name, (_, last) in heard.items():
            if now - last > patience and not _starting.is_set():
                end_all(f"Host {name} has been silent for {patience} seconds.\n{_RESUME_ADVICE}")


def _end_all_with_error(error: BaseException) -> NoReturn:
    is_user_error = isinstance(error, UserError | OSError)
    cause = str(error) if is_user_error else f"{error!r}\n{_RESUME_ADVICE}"
    if is_collective := not is_user_error and re.search("Gloo|NCCL", cause):
        cause = f"The devices lost touch, as a host has died or the network has failed.\n{cause}"
    if "--debug" in sys.argv or not (
        is_user_error or is_collective or isinstance(error, KeyboardInterrupt)
    ):
        traceback.print_exception(error)
    end_all(f"On host {_state.process_id}: {cause}")


def end_all(message: str, status: int = 2) -> NoReturn:
    """End this process and those of all other hosts, without waiting for any thread."""
    if count() > 1:
        with contextlib.suppress(jax.errors.JaxRuntimeError):  # Another host already failed.
            _store().key_value_set("t2t/life/failure", message)
    _exit(message, linger=count() > 1, status=status)


def _exit(message: str, linger: bool = False, status: int = 2) -> NoReturn:
    _exiting.acquire()  # Only the first thread to fail prints its message.
    with contextlib.suppress(OSError):
        print(f"Error: {message}", file=sys.stderr, flush=True)
    if linger and _state.process_id == 0:
        # Host 0 holds the key-value store, so it stays until the others have read the error.
        time.sleep(6 * _HEARTBEAT_SECONDS)
    os._exit(status)

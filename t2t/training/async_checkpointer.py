"""Asynchronous checkpointing: a thread writes the state while training goes on."""

import contextlib
import re
import textwrap
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Self

import jax

from t2t.backends import hardware, multihost, sharding
from t2t.errors import UserError
from t2t.runs.checkpoints import Checkpoints
from t2t.runs.retention import delete_old_checkpoints
from t2t.runtime.console import notice_once, warn
from t2t.runtime.files import is_cloud
from t2t.training.step import TrainState
from t2t.training.trainer import Trainer

_USABLE = 0.9  # The share of a device's memory to count on. The rest is for fragmentation.
_SLOW_SECONDS = 5.0  # The loop waits for a save that began less than this long ago.
_CLOUD_TRIES, RETRY_SECONDS = 5, 30.0


class AsyncCheckpointer:
    """Training waits only for a copy of the state on the devices, if they have room for one.

    Another thread fetches that copy to host memory, writes it, and removes old checkpoints.
    """

    def __init__(
        self, checkpoints: Checkpoints, trainer: Trainer, flush_log: Callable[[], None]
    ) -> None:
        self._checkpoints, self._flush_log = checkpoints, flush_log
        self._trainer, self._train = trainer, trainer.config.train
        self._writer = ThreadPoolExecutor(max_workers=1)
        self._pending: Future[None] | None = None
        self._began = 0.0
        self._is_proven = False
        # The hosts' shares of a sharded state are gathered in a collective, which all must join.
        self._needs_all_hosts = self._train.shard and trainer.mesh.is_multi_process
        state_bytes = sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(trainer.shapes))
        free_bytes = _USABLE * hardware.memory(trainer.mesh) - trainer.bytes_needed
        self._has_room = state_bytes <= free_bytes

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._writer.shutdown()
        self.check()

    def save(
        self, step: int, state: TrainState, metrics: Mapping[str, float], good_step: int
    ) -> None:
        """Start to save `state` in the background, once any earlier save has finished.

        `good_step` is the last step at which the run had not diverged. When old checkpoints are
        removed, one from that step or before is kept, so that a new run can fork from it.
        """
        if not multihost.is_leader() and not self._needs_all_hosts:
            return
        if self._pending:
            self._pending.result()
        on_devices = self._has_room and not self._needs_all_hosts
        # The next step overwrites `state`.
        copy = sharding.snapshot(state) if on_devices else sharding.to_host(state)
        if multihost.is_leader():
            self._began = time.monotonic()
            self._pending = self._writer.submit(self._write, step, [copy], dict(metrics), good_step)

    def should_skip(self, step: int) -> bool:
        """Whether to leave out a scheduled save, because the disk is slower than training.

        The checkpoints that the finished model averages are always waited for.
        """
        train = self._train
        is_averaged = step > train.steps - train.average_last * train.checkpoint_every
        is_busy = self._pending is not None and not self._pending.done()
        is_slow = is_busy and time.monotonic() - self._began > _SLOW_SECONDS
        if not is_slow or is_averaged or self._needs_all_hosts:
            return False
        notice_once(
            "Writing a checkpoint takes longer than training up to the next one, so some are left "
            "out. Those that the finished model averages are all written."
        )
        return True

    def check(self) -> None:
        """Raise the error of a save that has failed."""
        if self._pending and self._pending.done():
            self._pending.result()

    def _write(
        self, step: int, copies: list[TrainState], metrics: Mapping[str, float], good_step: int
    ) -> None:
        # Popping drops the last reference, so the devices get their memory back before the write.
        state = self._trainer.unstacked(jax.device_get(copies.pop()))
        tries = _CLOUD_TRIES if is_cloud(self._checkpoints.folder) else 1
        for tries_left in reversed(range(tries)):
            try:
                self._try(step, state, metrics)
                break
            except Exception as error:  # Orbax, TensorStore and gcsfs raise all kinds.
                with contextlib.suppress(Exception):
                    self._checkpoints.remove(step)
                if not tries_left:
                    what = f"the checkpoint of step {step:,}"
                    raise cannot_write(self._checkpoints, what, error) from error
                warn(f"saving step {step:,} failed ({error!r}). Trying again.")
                time.sleep(RETRY_SECONDS)
        try:
            delete_old_checkpoints(self._checkpoints, self._train, good_step)
        except Exception as error:
            warn(f"old checkpoints stay until the next save ({error!r}).")

    def _try(self, step: int, state: TrainState, metrics: Mapping[str, float]) -> None:
        self._flush_log()
        self._checkpoints.save(step, state, step % self._train.checkpoint_every == 0, metrics)
        if not self._is_proven:  # Better to learn now than in three days that none can be read.
            self._checkpoints.parameters(step, state.parameters)
            self._is_proven = True


def cannot_write(checkpoints: Checkpoints, what: str, error: Exception) -> UserError:
    if re.search("No space left|ENOSPC|quota exceeded", str(error)):
        cause, remedy = "the disk is full", "Free some space, or move the run folder,"
    else:
        cause, remedy = textwrap.shorten(repr(error), 300), "Mend that"
    whole = 0
    with contextlib.suppress(Exception):  # The folder may be out of reach altogether.
        whole = max(checkpoints.steps(), default=0)
    return UserError(
        f"Cannot write {what} in {checkpoints.folder.parent}: {cause}.\n{remedy} and run the same "
        f"command. It goes on from the last whole checkpoint{f': step {whole:,}' if whole else ''}."
    )

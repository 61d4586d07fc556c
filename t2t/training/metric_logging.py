"""Writing the training metrics to `metrics.jsonl`, to TensorBoard, and to the user's callbacks."""

import contextlib
import json
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.summary import scalar

from t2t.runs.checkpoints import Checkpoints
from t2t.runs.history import lines_until
from t2t.runs.run_folder import Run
from t2t.runtime.cloud import appendable
from t2t.runtime.console import notice
from t2t.runtime.files import write_bytes
from t2t.training.async_checkpointer import cannot_write

Callback = Callable[[int, dict[str, float]], object]


class Log(NamedTuple):
    write: Callable[[int, Mapping[str, float]], None]
    flush: Callable[[], None]
    """Returns once everything written has reached the run folder, which may be in a bucket."""


NO_LOG = Log(lambda step, metrics: None, lambda: None)


@contextlib.contextmanager
def metrics_log(run: Run, start: int, callbacks: Sequence[Callback]) -> Iterator[Log]:
    """Open the logs of a run that goes on after step `start`, and drop the lines of later steps."""
    lines, reached = lines_until(run, start)
    if reached > start:
        notice(f"The run had reached step {reached:,}. Steps after {start:,} will be repeated.")
    checkpoints = Checkpoints(run.checkpoints)

    with appendable(run.folder) as (folder, flush), contextlib.ExitStack() as files:
        local = Run(folder)
        write_bytes(local.metrics_file, b"".join(lines.values()))
        local.tensorboard.mkdir(exist_ok=True)
        # SummaryWriter writes in a thread, whose death on a full disk would hang training.
        board = EventsWriter(str(local.tensorboard.absolute() / "events"))
        files.push(lambda *_: _close_quietly(board))
        board.write_event(Event(step=start + 1, session_log=SessionLog(status=SessionLog.START)))

        def write(step: int, metrics: Mapping[str, float]) -> None:
            try:
                with local.metrics_file.open("a") as file:
                    file.write(json.dumps({"step": step, **metrics}) + "\n")
                for name, value in metrics.items():
                    board.write_event(
                        Event(wall_time=time.time(), step=step, summary=scalar(name, value))
                    )
                board.flush()
            except OSError as error:
                raise cannot_write(checkpoints, "the metrics", error) from error
            for callback in callbacks:
                callback(step, dict(metrics))

        # A step is saved before it is validated and logged, so a kill may have come in between.
        if start and start not in lines and (saved := checkpoints.manifest(start).get("metrics")):
            write(start, saved)
        yield Log(write, flush)


def _close_quietly(board: EventsWriter) -> None:
    with contextlib.suppress(OSError):  # Every write was flushed, and has reported this already.
        board.close()

"""`metrics.jsonl` and TensorBoard."""

import json
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager

from tensorboardX import SummaryWriter

from t2t.files import write_bytes
from t2t.runs import Run


@contextmanager
def metrics_log(run: Run, start: int) -> Iterator[Callable[[int, Mapping[str, float]], None]]:
    """Yield `write(step, metrics)`. Steps after `start` will be made again, so their lines go."""
    old = run.metrics_file.read_bytes().splitlines(True) if run.metrics_file.exists() else []
    whole = (line for line in old if line.endswith(b"}\n"))
    write_bytes(run.metrics_file, b"".join(x for x in whole if json.loads(x)["step"] <= start))
    # Given a relative path with a colon in it, tensorboardX would take it for a bucket's.
    board = SummaryWriter(str(run.tensorboard.absolute()), purge_step=start + 1, flush_secs=30)

    with closing(board), run.metrics_file.open("a", buffering=1) as file:

        def write(step: int, metrics: Mapping[str, float]) -> None:
            file.write(json.dumps({"step": step, **metrics}) + "\n")
            for name, value in metrics.items():
                board.add_scalar(name, value, step)

        yield write


def perplexity(nll: float) -> float:
    return math.exp(min(nll, 80))  # The cap keeps a diverging run's figure within fp32.

"""Model loading and line-by-line input and output, shared by the commands that run a model."""

import contextlib
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Generic, TypeVar

from t2t.errors import Stopped
from t2t.runtime import process

if TYPE_CHECKING:
    from t2t.config import Precision
    from t2t.inference.loading import Plugins
    from t2t.inference.predictor import Predictor

BATCH_LINES = 2048  # The most input lines in one batch. This many keep the devices busy.
_Item = TypeVar("_Item")


@process.without_garbage_collection()
def load(
    models: Sequence[Path],
    source_lang: str | None,
    target_lang: str | None,
    base: str | None,
    precision: "Precision",
    prompt: str | None,
    plugins: "Plugins",
    checkpoint: int | None = None,
    is_beside_plugins: bool = False,
) -> "Predictor":
    """Load `models` as `t2t.load` does. In the `t2t` program, also tune process-wide settings.

    The program also caches traced programs on disk, so the next command starts faster.
    It does not if this model or another one has a plug-in, which might patch t2t.
    """
    from t2t.backends import traced_cache

    with process.without_module("IPython"):  # Flax would import it, only to look for a notebook.
        from t2t.inference import loading

    if process.is_a_command() and not plugins and not is_beside_plugins:
        traced_cache.turn_on()
    predictor = loading.load(
        *models,
        source_lang=source_lang,
        target_lang=target_lang,
        base=base,
        precision=precision,
        prompt=prompt,
        plugin=plugins,
        checkpoint=checkpoint,
    )
    # Keep freed memory for reuse only from now on. Loading frees a temporary copy of the weights,
    # and that memory should go back to the OS.
    process.keep_freed_memory()
    return predictor


class Batches(Generic[_Item]):
    """An iterable of input batches that remembers the batch it yielded last, as `latest`.

    A model's `*_batches` methods yield each batch's results before they read the next batch, so
    `latest` is always the input of the results just received.
    """

    def __init__(self, batches: Iterable[list[_Item]]) -> None:
        self._batches = batches
        self.latest: list[_Item] = []  # The batch to which the model's latest results belong.

    def __iter__(self) -> Iterator[list[_Item]]:
        for batch in self._batches:
            self.latest = batch
            yield batch


@contextlib.contextmanager
def answering(
    model: "Predictor",
    input_file: Path | None,
    output: Path | None,
    encoding: str | None,
    verb: str,
) -> Iterator[tuple[Batches[str], Callable[[Iterable[str]], None]]]:
    """Yield the input's lines in batches as they arrive, and a function that writes output lines.

    `verb` labels the progress bar. If the input is a terminal, a prompt says what to type.
    """
    from t2t.localize.documents import refuse_binary
    from t2t.runtime.console import notice
    from t2t.runtime.streams import open_bytes, read_available_lines

    def read(reader: Any) -> Iterator[list[str]]:
        name = str(input_file or "The input")
        if reader.isatty():
            notice(f"Type {model.metadata.task.input_name}, a line at a time. Ctrl-D ends.")
        elif hasattr(reader, "peek"):
            refuse_binary(reader.peek(8), name)
        for arrived in read_available_lines(reader, name, encoding):
            for start in range(0, len(arrived), BATCH_LINES):
                yield [line.removesuffix("\r") for line in arrived[start : start + BATCH_LINES]]

    opened = open_bytes(input_file) if input_file else contextlib.nullcontext(sys.stdin.buffer)
    with opened as reader, writing(output, None if reader.isatty() else f"{verb} lines") as write:
        yield Batches(read(reader)), write


@contextlib.contextmanager
def writing(output: Path | None, label: str | None) -> Iterator[Callable[[Iterable[str]], None]]:
    """Yield a function that writes lines to `output`, or to stdout if `output` is None.

    If `label` is given and the output is not a terminal, a progress bar counts the lines.
    """
    from t2t.runtime.console import progress
    from t2t.runtime.streams import open_output

    with contextlib.ExitStack() as files:
        writer = files.enter_context(open_output(output))
        is_replaced = output is not None and (output.is_file() or not output.exists())
        copy = files.enter_context(_kept_if_interrupted(output)) if output and is_replaced else None
        show = files.enter_context(progress(label, None)) if label and not writer.isatty() else None
        done = 0

        def write(lines: Iterable[str]) -> None:
            nonlocal done
            encoded = [f"{line}\n".encode() for line in lines]
            writer.write(b"".join(encoded))
            writer.flush()
            if copy:
                copy.writelines(encoded)
            if show:
                show(done := done + len(encoded))

        yield write


@contextlib.contextmanager
def _kept_if_interrupted(output: Path) -> Iterator[IO[bytes]]:
    """Yield a temporary file for a copy of the output. On a signal, save it as OUTPUT.partial."""
    from t2t.runtime.console import notice
    from t2t.runtime.streams import open_output, plain_name

    with tempfile.TemporaryFile() as copy:
        try:
            yield copy
        except (KeyboardInterrupt, Stopped):
            if copy.tell():
                names = (f"{plain_name(output)}.partial{number or ''}" for number in count())
                partial = next(path for path in map(output.with_name, names) if not path.exists())
                copy.seek(0)
                with open_output(partial) as file:
                    done = sum(bool(file.write(line)) for line in copy)
                notice(
                    f"The first {done:,} lines are kept in {partial}.\n"
                    f"The rest of the input starts at line {done + 1:,}: tail -n +{done + 1}"
                )
            raise

"""Input and output for the commands that answer each line with a line."""

import contextlib
import json
import os
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict
from itertools import count
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from t2t.data.text import normalise
from t2t.errors import Stopped
from t2t.runtime import process

if TYPE_CHECKING:
    from t2t.config import Precision
    from t2t.inference.loading import Plugins
    from t2t.inference.predictor import Predictor

AT_ONCE = 2048  # Lines in memory. Enough to keep the devices full.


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
    is_brief: bool = True,
) -> "Predictor":
    """Load a command's models. One that `is_brief` must start quickly, unlike a server."""
    from t2t.backends import traced_cache
    from t2t.inference import loading
    from t2t.runtime import machine
    from t2t.runtime.console import notice

    if machine.has_tpu() and os.environ.get("JAX_PLATFORMS") != "cpu":
        notice("If this TPU is part of a slice, it waits for the rest: set JAX_PLATFORMS=cpu.")
    if process.is_a_command() and is_brief and not plugins:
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
    if process.is_a_command():
        process.keep_freed_memory()  # Not earlier, as loading must give back a copy of the weights.
    return predictor


@contextlib.contextmanager
def answering(
    input_file: Path | None,
    output: Path | None,
    encoding: str | None,
    label: str,
    what: str,
    tidy: Callable[[str], str] = normalise,
) -> Iterator[tuple[Iterator[tuple[int, list[str]]], Callable[[Iterable[str]], None]]]:
    """Yield the input in portions as it arrives, each with its first line's number, and `write`."""
    from t2t.localize.documents import refuse_binary
    from t2t.runtime.console import notice
    from t2t.runtime.streams import open_bytes, read_available_lines

    def portions(reader: Any) -> Iterator[tuple[int, list[str]]]:
        if hasattr(reader, "peek") and not reader.isatty():
            refuse_binary(reader.peek(8), str(input_file or "The input"))
        first = 1
        for burst in read_available_lines(reader, input_file or "The input", encoding):
            for start in range(0, len(burst), AT_ONCE):
                yield first + start, list(map(tidy, burst[start : start + AT_ONCE]))
            first += len(burst)

    with (
        open_bytes(input_file) if input_file else contextlib.nullcontext(sys.stdin.buffer) as reader
    ):
        if reader.isatty():
            notice(f"Type {what}, a line at a time. Ctrl-D ends.")
        with writing(output, None if reader.isatty() else f"{label} lines") as write:
            yield portions(reader), write


@contextlib.contextmanager
def writing(output: Path | None, label: str | None) -> Iterator[Callable[[Iterable[str]], None]]:
    """Yield `write(lines)`. With a `label` progress is shown, unless it would be in the way."""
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
    """Yield a file for a copy of the lines, which is put beside an output that is not finished."""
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


def without_ending(line: str) -> str:
    return line.removesuffix("\r")


def fields(record: Any) -> dict[str, Any]:
    return {key: value for key, value in asdict(record).items() if value is not None}


def as_json(**facts: object) -> str:
    return json.dumps(facts, ensure_ascii=False)

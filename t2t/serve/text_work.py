"""Parsing and protecting text, without holding up other requests or outlasting the client.

A thread cannot be stopped when its client leaves. So a long job is cut into groups of texts, and
long work that cannot be cut waits for a single thread, where it is dropped if it has not begun.
"""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from t2t.localize.segments import Segment

_SHORT = 2000  # Work on fewer characters than this is done on the event loop.
_GROUP = 50_000  # In characters. It is a few hundred sentences, enough to fill the model's batches.
_FOR_LONG_WORK = ThreadPoolExecutor(1, "t2t-text")
_Result = TypeVar("_Result")
Text = str | Segment


async def run(size: int, work: Callable[[], _Result]) -> _Result:
    """Do some work on a text of `size` characters or bytes."""
    if size < _SHORT:
        return work()
    executor = _FOR_LONG_WORK if size > _GROUP else None
    return await asyncio.get_running_loop().run_in_executor(executor, work)


def groups(texts: Sequence[Text]) -> Iterator[tuple[list[Text], int]]:
    """Yield the texts in consecutive groups, each with its number of characters."""
    group, size = list[Text](), 0
    for text in texts:
        length = len(text if isinstance(text, str) else text.raw)
        if group and size + length > _GROUP:
            yield group, size
            group, size = [], 0
        group.append(text)
        size += length
    if group:
        yield group, size

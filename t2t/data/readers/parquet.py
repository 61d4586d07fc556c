"""Parquet."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow
from pyarrow.parquet import ParquetFile

from t2t.data.readers import labels
from t2t.data.readers.request import Request, Row
from t2t.data.readers.streams import check_growth, open_seekable
from t2t.errors import UserError

_BATCH = 1024


def read(path: Path, request: Request) -> Iterator[Row]:
    try:
        with open_seekable(path) as file:
            table = ParquetFile(file, buffer_size=2**20, pre_buffer=False)
            groups = map(table.metadata.row_group, range(table.num_row_groups))
            check_growth(path, path.stat().st_size, sum(group.total_byte_size for group in groups))
            yield from labels.select(_records(table, path, request), path, request)
    except (pyarrow.ArrowException, OSError, UnicodeError) as error:
        raise UserError(f"{path} cannot be read as Parquet: {error}") from error


def _records(table: Any, path: Path, request: Request) -> Iterator[labels.Record]:
    names = table.schema_arrow.names
    source, target = labels.find(tuple(names), request.wanted)
    columns = [names[place] for place in source + target] if source and target else None
    if not columns and "translation" in names:
        columns = ["translation"]
    if not columns:
        raise labels.lacking(str(path), request.wanted, names)
    row, size = 0, 0
    for batch in table.iter_batches(_BATCH, columns=columns, use_threads=False):
        size += batch.nbytes  # In the file, repeats cost no room.
        check_growth(path, path.stat().st_size, size)
        for record in batch.to_pylist(maps_as_pydicts="strict"):
            yield (row := row + 1), labels.fields_of(record)

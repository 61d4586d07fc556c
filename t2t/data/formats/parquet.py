"""Reading Parquet files, in batches of bounded size and without the columns that are not needed."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

from t2t.data.formats import ReadOptions, Row, records
from t2t.data.formats.records import Record, find_sides, record_of, select_pairs
from t2t.errors import UserError, needs_extra
from t2t.runtime.streams import check_growth, open_seekable

with needs_extra("parquet", "Reading Parquet"):
    import pyarrow
    from pyarrow.parquet import ParquetFile

_BATCH_ROWS, _BATCH_BYTES = 1024, 64_000_000
_STREAMING = {"buffer_size": 2**20, "pre_buffer": False}


def read(path: Path, options: ReadOptions) -> Iterator[Row]:
    """Yield the pairs of a Parquet file whose columns are flat or nested under `translation`."""
    try:
        with open_seekable(path) as file:
            table = ParquetFile(file, **_STREAMING)
            groups = map(table.metadata.row_group, range(table.num_row_groups))
            check_growth(path, path.stat().st_size, sum(group.total_byte_size for group in groups))
            yield from select_pairs(_records(table, file, path, options), path, options)
    except (pyarrow.ArrowException, OSError, ValueError, KeyError, OverflowError) as error:
        raise UserError(f"{path} cannot be read as Parquet: {error}") from error


def _records(table: Any, file: BinaryIO, path: Path, options: ReadOptions) -> Iterator[Record]:
    leaves = [table.schema.column(index) for index in range(len(table.schema))]
    columns = _needed_columns(
        [leaf.path for leaf in leaves], table.schema_arrow.names, path, options
    )
    for leaf in leaves:
        if leaf.path in columns and leaf.max_repetition_level > ("key_value" in leaf.path):
            raise UserError(f"{path}: {leaf.path!r} holds a list, and not text.")
    unexpanded = ParquetFile(file, metadata=table.metadata, read_dictionary=columns, **_STREAMING)
    row, size = 0, 0
    for group in range(table.num_row_groups):
        rows = max(1, min(_BATCH_ROWS, _BATCH_BYTES // _largest_row(unexpanded, group, columns)))
        for batch in table.iter_batches(rows, [group], columns, use_threads=False):
            check_growth(path, path.stat().st_size, size := size + batch.nbytes)
            for fields in batch.to_pylist(maps_as_pydicts="strict"):
                yield record_of(row := row + 1, fields)


def _needed_columns(
    leaves: list[str], names: list[str], path: Path, options: ReadOptions
) -> list[str]:
    """Return only the columns of the pair and its metadata, as others may hold large audio."""
    nested = [leaf for leaf in leaves if leaf.startswith("translation.")]
    if any(leaf.count(".") > 1 for leaf in nested):
        # `translation` is a Parquet map, whose keys may differ by row, so all of it is read.
        return nested
    keys = tuple(leaf.removeprefix("translation.") for leaf in nested) or tuple(names)
    source, target = find_sides(keys, options.wanted)
    if not (source and target):
        raise records.missing_sides(str(path), options.wanted, keys)
    places = chain(source, target, *records.find_metadata(keys))
    chosen = {(nested or names)[place] for place in places}
    return [leaf for leaf in leaves if leaf in chosen or leaf.partition(".")[0] in chosen]


def _largest_row(unexpanded: Any, group: int, columns: list[str]) -> int:
    """Return an upper bound on the decoded bytes of one row in the Parquet row group `group`.

    The file's size says little, because Parquet stores a repeated value only once. `unexpanded`
    reads the first row along with its columns' dictionaries, which hold every repeated value.
    """
    try:
        first = next(unexpanded.iter_batches(1, [group], columns, use_threads=False), None)
    except OSError:  # Arrow cannot read delta-encoded values as a dictionary.
        return max(1, unexpanded.metadata.row_group(group).total_byte_size)
    return max(1, first.get_total_buffer_size()) if first else 1

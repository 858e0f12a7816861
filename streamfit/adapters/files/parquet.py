"""Parquet, as tables.

A Parquet file that has grown was written anew, and shares no bytes with the old one. So its
content, by which it is remembered, is a hash of each row's values.
"""

import contextlib
from collections.abc import Iterator
from typing import IO

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from streamfit.adapters.files.layout import Wanted
from streamfit.core.events import Ints
from streamfit.errors import StreamfitError
from streamfit.formats.batches import Table
from streamfit.jit import kernel

BATCH_BYTES = 4 * 2**20
FEWEST_ROWS, MOST_ROWS = 1000, 2**16
_HASH_BYTES = 8
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def parquet_contents(file: IO[bytes], name: str) -> Iterator[bytes]:
    return map(_row_hashes, _frames(file, name))


def read_parquet(
    file: IO[bytes], name: str, known: int, wanted: Wanted | None, remember: bool
) -> Iterator[tuple[Table | None, bytes]]:
    """Give the rows, but for those within the first `known` bytes of content, and their content."""
    with _explained(name):
        # pandas saves a frame's row numbers under such a name, and they are no feature.
        names = [n for n in pq.read_schema(file).names if not n.startswith("__index_level_")]
    columns = list((wanted and wanted(names)) or names)
    rows_read = 0
    for frame in _frames(file, name, None if remember else columns):
        skipped = min(max(known // _HASH_BYTES - rows_read, 0), frame.height)
        rows = np.arange(rows_read + skipped, rows_read + frame.height) + 1
        rows_read += frame.height
        table = Table(frame[skipped:, columns], name, rows) if len(rows) else None
        yield table, _row_hashes(frame) if remember else b""


def _frames(file: IO[bytes], name: str, columns: list[str] | None = None) -> Iterator[pl.DataFrame]:
    # Without a buffer, or with pre_buffer, whole row groups would be held in memory.
    with _explained(name), pq.ParquetFile(file, buffer_size=2**16, pre_buffer=False) as parquet:
        metadata = parquet.metadata
        size = sum(metadata.row_group(i).total_byte_size for i in range(metadata.num_row_groups))
        row_size = max(size // max(metadata.num_rows, 1), 8 * metadata.num_columns, 1)
        batch_size = min(max(BATCH_BYTES // row_size, FEWEST_ROWS), MOST_ROWS)
        for batch in parquet.iter_batches(batch_size, columns=columns, use_threads=False):
            yield pl.DataFrame(batch)


@contextlib.contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, pl.exceptions.PolarsError, OSError, UnicodeError) as error:
        cause = " ".join(str(error).split()).rstrip(".")
        raise StreamfitError(f"{name} is no readable Parquet ({cause}): export it again") from None


def _row_hashes(frame: pl.DataFrame) -> bytes:
    """Written out, since polars' own hashes change between releases."""
    hashes = np.zeros(frame.height, np.uint64)
    for column in frame:
        for words in _words(column):
            hashes ^= words
            hashes *= _MULTIPLIER
    return hashes.tobytes()


def _words(column: pl.Series) -> Iterator[NDArray[np.uint64]]:
    """A column's values as 64-bit words. Of a list, only the first item counts."""
    kind = column.dtype
    if isinstance(kind, pl.Struct):
        for field in column.struct.unnest():
            yield from _words(field)
    elif isinstance(kind, pl.List | pl.Array):
        items = column.list if isinstance(kind, pl.List) else column.arr
        yield from _words(items.first())
    elif kind in (pl.String, pl.Categorical, pl.Enum):
        texts = column.cast(pl.String).fill_null("")
        codes = np.frombuffer(texts.str.join().item().encode(), np.uint8)
        yield _text_hashes(codes, texts.str.len_bytes().to_numpy().astype(np.int64))
    elif kind.is_numeric() or kind.is_temporal() or kind == pl.Boolean:
        # As floats, so that integers hash alike once a later row has made their column decimal.
        numbers = column.to_physical() if kind.is_temporal() else column
        yield numbers.cast(pl.Float64).to_numpy().view(np.uint64).byteswap()


@kernel
def _text_hashes(codes: NDArray[np.uint8], lengths: Ints) -> NDArray[np.uint64]:
    hashes = np.empty(len(lengths), np.uint64)
    start = 0
    for row in range(len(lengths)):
        value = np.uint64(lengths[row])
        for i in range(start, start + lengths[row]):
            value = (value ^ np.uint64(codes[i])) * _MULTIPLIER
        hashes[row] = value
        start += lengths[row]
    return hashes

"""Parquet, as tables."""

import contextlib
from collections.abc import Iterator
from typing import IO

import numpy as np
import polars as pl

from streamfit.batches import Table
from streamfit.decoding.paths import ColumnSelection
from streamfit.errors import StreamfitError, needing_extra
from streamfit.sources.files import row_hashes

with needing_extra("arrow", "Parquet"):
    import pyarrow as pa
    import pyarrow.parquet as pq

BATCH_BYTES = 4 * 2**20
FEWEST_ROWS, MOST_ROWS = 1000, 2**16


def read_parquet(
    file: IO[bytes], name: str, wanted: ColumnSelection, hashed: bool
) -> Iterator[tuple[Table, bytes, float]]:
    """Give tables, each with the hashes of its whole rows if asked, and with the share read."""
    # Without a buffer, or with pre_buffer, whole row groups would be held in memory.
    with _explained(name), pq.ParquetFile(file, buffer_size=2**16, pre_buffer=False) as parquet:
        # pandas saves a frame's row numbers under such a name, and they are no feature.
        names = [n for n in parquet.schema_arrow.names if not n.startswith("__index_level_")]
        columns = list(wanted.among(names) or names)
        rows_read = 0
        for frame in _frames(parquet, None if hashed else columns):
            table = Table(frame[:, columns], name, np.arange(frame.height) + rows_read + 1)
            rows_read += frame.height
            content = row_hashes.of_frame(frame) if hashed else b""
            yield table, content, rows_read / max(parquet.metadata.num_rows, 1)


def _frames(parquet: pq.ParquetFile, columns: list[str] | None) -> Iterator[pl.DataFrame]:
    metadata = parquet.metadata
    size = sum(metadata.row_group(i).total_byte_size for i in range(metadata.num_row_groups))
    row_size = max(size // max(metadata.num_rows, 1), 8 * metadata.num_columns, 1)
    batch_size = min(max(BATCH_BYTES // row_size, FEWEST_ROWS), MOST_ROWS)
    frames = []
    for batch in parquet.iter_batches(batch_size, columns=columns, use_threads=False):
        frames.append(pl.DataFrame(batch))
        # Categories end a batch with each row group, however small.
        if sum(map(len, frames)) >= min(FEWEST_ROWS, batch_size):
            yield pl.concat(frames)
            frames = []
    if frames:
        yield pl.concat(frames)


@contextlib.contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, pl.exceptions.PolarsError, OSError, UnicodeError) as error:
        cause = " ".join(str(error).split()).rstrip(".")
        raise StreamfitError(f"{name} is no readable Parquet ({cause}): export it again") from None

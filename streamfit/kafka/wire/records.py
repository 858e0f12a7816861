"""Kafka records as rows of a table, with their bytes as spans of one buffer.

A span is a start and a length, and the length is `NULL` for an absent key, value or headers.
Spans are trusted here: whoever reads bytes from outside checks them first.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from streamfit.events import Ints
from streamfit.native.jit import kernel, subroutine

Bytes = NDArray[np.uint8]

# Columns of `Records.table`. KEY, VALUE and HEADERS are each a start and then a length.
OFFSET, TIMESTAMP, KEY, VALUE, HEADERS, COLUMNS = 0, 1, 2, 4, 6, 8


@dataclass(frozen=True)
class Records:
    data: Bytes
    """Read-only, since numba would compile each kernel again for a writable buffer."""
    table: Ints

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, rows: slice | Ints) -> "Records":
        return Records(self.data, self.table[rows])

    def extent(self) -> slice:
        """Where in `data` these records lie, if they lie in order, as fetched ones do."""
        start, length = self.table[-1, HEADERS:].tolist()
        return slice(int(self.table[0, KEY]), start + max(length, 0))

    def size(self) -> int:
        """The memory that records in order take."""
        extent = self.extent()
        return int(extent.stop - extent.start + self.table.nbytes)

    def packed(self) -> "Records":
        """The same records in order in a new buffer, with nothing between them."""
        data, bounds = gathered(self.data, self.table[:, KEY:].reshape(-1, 2))
        table = self.table.copy()
        table[:, KEY::2] = bounds[:-1].reshape(-1, 3)
        return Records(data, table)


def joined(pieces: Sequence[Records]) -> Records:
    """Pieces that each lie in order, in one new buffer that holds nothing else."""
    # Python's joins keep the GIL, where NumPy would give it up for each piece.
    extents = [piece.extent() for piece in pieces]
    data = b"".join(piece.data[extent].data for piece, extent in zip(pieces, extents, strict=True))
    tables = bytearray().join(piece.table.data for piece in pieces)
    table = np.frombuffer(tables, np.int64).reshape(-1, COLUMNS)
    ends = np.cumsum([extent.stop - extent.start for extent in extents])
    shifts = np.repeat(ends - [extent.stop for extent in extents], list(map(len, pieces)))
    for column in (KEY, VALUE, HEADERS):
        table[:, column] += shifts
    return Records(np.frombuffer(data, np.uint8), table)


def gathered(data: Bytes, spans: Ints) -> tuple[Bytes, Ints]:
    """The spans' bytes end to end, and where each begins, followed by where the last ends."""
    bounds = np.concatenate([[0], spans[:, 1].clip(0).cumsum()])
    out = np.empty(bounds[-1], np.uint8)
    _gather(data, np.ascontiguousarray(spans), out)
    out.flags.writeable = False
    return out, bounds


@subroutine
def copy_span(out: Bytes, at: int, data: Bytes, start: int, length: int) -> int:
    # Unsigned indices spare the test for negative ones, which would keep this from being a memcpy.
    for i in range(length):
        out[np.uint64(at + i)] = data[np.uint64(start + i)]
    return at + max(length, 0)


@kernel
def _gather(data: Bytes, spans: Ints, out: Bytes) -> None:
    at = 0
    for row in range(len(spans)):
        at = copy_span(out, at, data, spans[row, 0], spans[row, 1])

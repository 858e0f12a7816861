"""The content of a binary file, by which it is remembered: eight bytes of hash for each row.

A Parquet file or a recording that has grown was written anew, and need share no bytes with the
old one. Its rows are the same, though. The hash is written out here, since saved states depend on
it and the libraries' own change between releases.
"""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from streamfit.batches import Messages
from streamfit.events import Ints
from streamfit.native.jit import kernel

if TYPE_CHECKING:
    import polars as pl

Words = NDArray[np.uint64]

HASH_BYTES = 8
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def of_messages(messages: Messages) -> bytes:
    places = (messages.partitions, messages.offsets, messages.timestamps)
    parts = (_of_spans(messages.data, spans) for spans in (messages.keys, messages.values))
    return _mixed(len(messages), [*(p.astype(np.uint64) for p in places), *parts])


def of_frame(frame: "pl.DataFrame") -> bytes:
    return _mixed(frame.height, (words for column in frame for words in _words(column)))


def _mixed(rows: int, columns: Iterable[Words]) -> bytes:
    hashes = np.zeros(rows, np.uint64)
    for words in columns:
        hashes ^= words
        hashes *= _MULTIPLIER
    return hashes.tobytes()


def _words(column: "pl.Series") -> Iterator[Words]:
    """A column's values as words. Of a list, only the first item counts."""
    import polars as pl

    kind = column.dtype
    if isinstance(kind, pl.Struct):
        for field in column.struct.unnest():
            yield from _words(field)
    elif isinstance(kind, pl.List | pl.Array):
        items = column.list if isinstance(kind, pl.List) else column.arr
        yield from _words(items.first())
    elif kind in (pl.String, pl.Categorical, pl.Enum):
        texts = column.cast(pl.String).fill_null("")
        lengths = texts.str.len_bytes().to_numpy().astype(np.int64)
        spans = np.column_stack((np.cumsum(lengths) - lengths, lengths))
        yield _of_spans(np.frombuffer(texts.str.join().item().encode(), np.uint8), spans)
    elif kind.is_numeric() or kind.is_temporal() or kind == pl.Boolean:
        # As floats, so that integers hash alike once a later row has made their column decimal.
        # The bytes are swapped since a product carries a difference only towards the high bits.
        numbers = column.to_physical() if kind.is_temporal() else column
        yield numbers.cast(pl.Float64).to_numpy().view(np.uint64).byteswap()


@kernel
def _of_spans(data: NDArray[np.uint8], spans: Ints) -> Words:
    hashes = np.empty(len(spans), np.uint64)
    for row in range(len(spans)):
        start, length = spans[row, 0], spans[row, 1]
        value = np.uint64(length)
        for i in range(start, start + length):
            value = (value ^ np.uint64(data[i])) * _MULTIPLIER
        hashes[row] = value
    return hashes

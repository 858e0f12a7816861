"""A column of text with no Python object for each row, which a kernel can read as it is."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import polars as pl

ERRORS = "surrogatepass"
"""A Python string may hold lone surrogates, which come back as they were."""


@dataclass(frozen=True)
class Texts:
    """Each row's text in UTF-8, as a span of one buffer."""

    data: NDArray[np.uint8]
    """Read-only, since numba would compile each kernel again for a writable buffer."""
    spans: NDArray[np.int64]
    """Shape (rows, 2), contiguous: start and length. Spans may repeat, and be in any order."""

    @classmethod
    def of(cls, strings: Sequence[str]) -> "Texts":
        # Finding separators afterwards takes a third of the time of asking for each length.
        data = "\0".join([*strings, ""]).encode(errors=ERRORS)
        if len(texts := cls.split(data, b"\0")) == len(strings):
            return texts
        return cls._packed(data, [len(s.encode(errors=ERRORS)) for s in strings], gap=1)

    @classmethod
    def split(cls, data: bytes, end: bytes) -> "Texts":
        """From texts that are each followed by one byte."""
        ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord(end))
        spans = np.zeros((len(ends), 2), np.int64)
        spans[1:, 0] = ends[:-1] + 1
        spans[:, 1] = ends - spans[:, 0]
        return cls(np.frombuffer(data, np.uint8), spans)

    @classmethod
    def of_series(cls, series: "pl.Series") -> "Texts":
        """From polars' strings, and so by `pl.Series(array)` from Arrow's. A null is empty."""
        joined = series.str.join("").item().encode()
        return cls._packed(joined, series.str.len_bytes().fill_null(0).to_numpy())

    @classmethod
    def _packed(cls, data: bytes, lengths: Any, gap: int = 0) -> "Texts":
        spans = np.zeros((len(lengths), 2), np.int64)
        spans[:, 1] = lengths
        np.cumsum(spans[:-1, 1] + gap, out=spans[1:, 0])
        return cls(np.frombuffer(data, np.uint8), spans)

    @classmethod
    def concatenate(cls, columns: Sequence["Texts"]) -> "Texts":
        starts = np.cumsum([0, *(len(column.data) for column in columns)])
        spans = [c.spans + np.array([start, 0]) for c, start in zip(columns, starts, strict=False)]
        data = b"".join(column.data.data for column in columns)
        return cls(np.frombuffer(data, np.uint8), np.concatenate(spans))

    def __len__(self) -> int:
        return len(self.spans)

    def __getitem__(self, rows: slice | NDArray[Any]) -> "Texts":
        """Some rows, by a slice, their numbers or a mask. They share the whole buffer."""
        if isinstance(rows, slice):
            return Texts(self.data, np.ascontiguousarray(self.spans[rows]))
        # `take` is several times as fast as indexing with an array.
        places = rows.nonzero()[0] if rows.dtype == np.bool_ else rows
        return Texts(self.data, self.spans.take(places, axis=0))

    def text(self, row: int) -> str:
        start, length = self.spans[row].tolist()
        return str(self.data.data[start : start + length], "utf-8", ERRORS)

    def tolist(self) -> list[str]:
        data, spans = self.data.data, self.spans.tolist()
        return [str(data[start : start + length], "utf-8", ERRORS) for start, length in spans]

    def distinct(self) -> tuple[NDArray[np.int32], list[str]]:
        """Each row's index among the texts, and those without repeats, in order of first use."""
        from streamfit.native.hashing import number_texts

        codes, firsts = np.empty(len(self), np.int32), np.empty(len(self), np.int64)
        count = number_texts(self.data, self.spans, codes, firsts)
        return codes, self[firsts[:count]].tolist()

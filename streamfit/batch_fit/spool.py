"""Rows of numbers kept on disk, for fits that read them more than once."""

import tempfile
from collections.abc import Iterator

import numpy as np

from streamfit.events import Floats

BLOCK_BYTES = 8 * 2**20


class Spool:
    """Gives rows back in blocks of one size, however they were added."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(BLOCK_BYTES)  # noqa: SIM115
        self._rows = self._width = 0

    def close(self) -> None:
        self._file.close()

    def add(self, rows: Floats) -> None:
        self._file.write(rows.data)
        self._rows, self._width = self._rows + len(rows), rows.shape[1]

    def blocks(self, random: np.random.Generator | None = None) -> Iterator[Floats]:
        """The blocks in order or, given a generator, shuffled."""
        row_bytes = 8 * self._width
        length = max(BLOCK_BYTES // row_bytes, 1)
        starts = list(range(0, self._rows, length))
        if random:
            random.shuffle(starts)
        for start in starts:
            rows = np.empty((min(length, self._rows - start), self._width))
            self._file.seek(start * row_bytes)
            self._file.readinto(rows.data)
            yield rows

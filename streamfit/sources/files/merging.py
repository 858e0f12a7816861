"""Merging a stream of features with a stream of labels, by the rule that merges partitions."""

from collections.abc import Generator, Iterator

import numpy as np

from streamfit.batches import Merged, Messages, Payload, Table
from streamfit.events import Ints
from streamfit.sources.files.unread import Rows


class _Stream:
    def __init__(self, pieces: Iterator[Rows | None]) -> None:
        self._pieces = pieces
        self._rows: Rows | None = None
        self._taken = 0
        self.ranks = np.empty(0, np.int64)
        """Of the rows that are still to be taken from the present piece. They never fall."""
        self.partitions = 1

    def fill(self) -> Iterator[Payload | None]:
        """Read on until there are ranked rows or no more, and give what has no rank meanwhile."""
        for rows in () if len(self.ranks) else self._pieces:
            if rows is None or rows.ranks is None:
                yield None if rows is None else rows.hand_out()
                continue
            self._rows, self._taken, self.ranks = rows, 0, np.maximum.accumulate(rows.ranks)
            if isinstance(rows.payload, Messages):
                self.partitions = rows.payload.partition_counts[0]
            return

    def take(self, count: int) -> tuple[Messages | Table, Ints]:
        assert self._rows is not None
        start, self._taken = self._taken, self._taken + count
        ranks, self.ranks = self.ranks[:count], self.ranks[count:]
        return self._rows.hand_out(slice(start, self._taken)), ranks


def merge(
    features: Iterator[Rows | None], labels: Iterator[Rows | None]
) -> Generator[Payload | None]:
    """Features come before labels of the same rank."""
    first, second = streams = _Stream(features), _Stream(labels)
    while True:
        for stream in streams:
            yield from stream.fill()
        counts = [len(first.ranks), len(second.ranks)]
        if not any(counts):
            return
        # The piece that ends first is used up, since the one after it may bring any rank.
        if all(counts) and first.ranks[-1] <= second.ranks[-1]:
            counts[1] = int(second.ranks.searchsorted(first.ranks[-1], "left"))
        elif all(counts):
            counts[0] = int(first.ranks.searchsorted(second.ranks[-1], "right"))
        parts, ranks = zip(
            *(s.take(n) for s, n in zip(streams, counts, strict=True) if n), strict=True
        )
        order = np.concatenate(ranks).argsort(kind="stable")
        yield Merged(parts, order, (first.partitions, second.partitions))

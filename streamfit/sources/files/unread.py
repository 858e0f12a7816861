"""The rows of one file that its bookmark has not seen handed out."""

from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from streamfit.batches import Messages, Table
from streamfit.events import Ints
from streamfit.sources.files.fingerprints import Bookmark
from streamfit.sources.files.formats import OpenFile
from streamfit.sources.files.inputs import Input
from streamfit.sources.files.row_hashes import HASH_BYTES
from streamfit.sources.order import LOOKAHEAD, JoinOrder

if TYPE_CHECKING:
    from streamfit.sources.files.recording import Recording

_ROWS, _BROKEN = 0, -1
"""In place of partitions, what a bookmark counts of a file that is no recording."""


@dataclass(frozen=True)
class Rows:
    payload: Messages | Table
    bookmark: Bookmark
    by_partition: bool = False
    ranks: Ints | None = None

    def hand_out(self, rows: slice | None = None) -> Messages | Table:
        """Give some of them or all, and count them as used."""
        payload = self.payload if rows is None else self.payload[rows]
        self.bookmark.handed_out += _counted(payload, self.by_partition)
        return payload


def in_file_order(file: OpenFile, bookmark: Bookmark, remember: bool) -> Iterator[Rows | None]:
    to_skip = bookmark.handed_out.copy()
    for payload, content in file.pieces(bookmark.start):
        if remember:
            bookmark.extend(content)
        if payload is None:
            yield None
            continue
        bookmark.read += (counts := _counted(payload, by_partition=False))
        if to_skip:
            broken = payload.broken[to_skip[_BROKEN] :] if isinstance(payload, Table) else []
            payload = payload[to_skip[_ROWS] :]
            payload = replace(payload, broken=broken) if isinstance(payload, Table) else payload
            to_skip -= counts
        yield Rows(payload, bookmark) if _counted(payload, by_partition=False) else None


def ranked(pieces: Iterator[Rows | None], order: JoinOrder) -> Iterator[Rows | None]:
    """Hold each piece until enough rows have followed to rank it. Broken rows go ahead alone."""
    held: deque[Rows] = deque()
    times = np.empty(0, np.int64)

    def release(lookahead: int) -> Iterator[Rows]:
        nonlocal times
        while held and (count := len(held[0].payload)) + lookahead <= len(times):
            ranks, times = order.ranks(times, count), times[count:]
            yield replace(held.popleft(), ranks=ranks)

    for rows in pieces:
        if rows and isinstance(table := rows.payload, Table) and table.broken:
            yield replace(rows, payload=replace(table[:0], broken=table.broken))
        if rows and len(rows.payload):
            held.append(replace(rows, payload=rows.payload[:]))
            times = np.concatenate([times, order.times(rows.payload)])
        yield None
        yield from release(LOOKAHEAD)
    yield from release(0)


def of_recording(
    recording: "Recording", file: Input, bookmark: Bookmark, remember: bool, order: JoinOrder
) -> Iterator[Rows | None]:
    """Its rows in the join's order. Its fingerprint is of the plain order, which never changes."""
    known, bookmark.start = bookmark.start // HASH_BYTES, 0
    for messages, content, _ in recording.read(hashed=True) if remember else ():
        bookmark.extend(content)
        bookmark.read += _counted(messages, by_partition=True)
        bookmark.handed_out += _counted(messages[:known], by_partition=True)
        known = max(known - len(messages), 0)
        yield None
    if bookmark.is_settled:
        return
    to_skip = bookmark.handed_out.copy()
    for messages, ranks, file.share_read in recording.ranked(order):
        if to_skip:
            is_new = np.ones(len(messages), bool)
            for partition, count in to_skip.items():
                is_new[np.flatnonzero(messages.partitions == partition)[:count]] = False
            to_skip -= _counted(messages, by_partition=True)
            messages, ranks = messages[is_new], ranks[is_new]
        yield Rows(messages, bookmark, True, ranks) if len(messages) else None


def _counted(payload: Messages | Table, by_partition: bool) -> Counter[int]:
    if isinstance(payload, Table):
        return +Counter({_ROWS: len(payload), _BROKEN: len(payload.broken)})
    if not by_partition:
        return +Counter({_ROWS: len(payload)})
    partitions, counts = np.unique(payload.partitions, return_counts=True)
    return Counter(dict(zip(partitions.tolist(), counts.tolist(), strict=True)))

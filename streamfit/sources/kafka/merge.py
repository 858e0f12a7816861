"""The one order in which the records of several partitions are learned, live or recorded.

The rule is to take the head with the least (timestamp, partition), and never to reorder a
partition. A record that is older than one before it in its partition is then taken straight after
that one. So the rule is the same as a stable sort by *rank*, the latest timestamp so far in the
record's partition, and whole columns can be merged at once.

A partition that has more to come may yet bring any rank from its last one on. The least such last
rank is the watermark, and only records up to it are taken. To bound the copy that a merge makes, a
partition that holds many records shows only its first ones, as if the rest were still to come.

With late labels, a `JoinOrder` corrects the timestamps first.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from streamfit.batches import Messages
from streamfit.events import Ints
from streamfit.kafka.wire.records import HEADERS, KEY, OFFSET, TIMESTAMP, VALUE, Records, joined
from streamfit.sources.order import HELD_BACK, LOOKAHEAD, JoinOrder

STEP_MESSAGES = 16_384
STEP_BYTES = 4 << 20


def queue_bytes(queues: int) -> int:
    """How much each queue should hold before a merge."""
    return max(1, min(2 << 20, (24 << 20) // max(queues, 1)))


class RecordQueue:
    """The records of one partition that wait for their turn."""

    def __init__(
        self, source: int, partition: int, offset: int = 0, looks_ahead: bool = False
    ) -> None:
        self.source = source
        self.partition = partition
        self.offset = offset
        """The offset after the last record that has been handed out."""
        self.more = True
        """Whether the partition is known to have records beyond those held."""
        self.held_bytes = 0
        self.has_times: bool | None = None
        """Whether its records have the `--time` field, once that is known."""
        self._held: deque[tuple[Records, Ints]] = deque()
        self._looks_ahead = looks_ahead
        self._unranked: list[Records] = []

    def __bool__(self) -> bool:
        return bool(self._held or self._unranked)

    @property
    def is_short(self) -> bool:
        """Whether it can give no record until it has more, however many bytes it holds."""
        return not self._held and sum(map(len, self._unranked)) <= HELD_BACK

    @property
    def last_rank(self) -> int:
        return int(self._held[-1][1][-1])

    def watermark(self, rows: int) -> int | None:
        """The rank after `rows` records, or else the last. None if that ends the partition."""
        for _, ranks in self._held:
            if rows < len(ranks):
                return int(ranks[rows])
            rows -= len(ranks)
        return self.last_rank if self.more else None

    def add(self, records: Records) -> None:
        if len(records):
            self.held_bytes += records.size()
            if self._looks_ahead:
                self._unranked.append(records)
            else:
                self._hold(records, records.table[:, TIMESTAMP].copy())

    def look_for_times(self, order: JoinOrder) -> None:
        if self.has_times is None and self._unranked:
            first = joined([records[:LOOKAHEAD] for records in self._unranked[:LOOKAHEAD]])
            if order.has_times(self._messages(first[:LOOKAHEAD])):
                self.has_times = True
            elif len(first) >= LOOKAHEAD:
                self.has_times = False

    def rank(self, order: JoinOrder) -> None:
        """Rank the records that have enough others behind them, or all that will come."""
        pieces = self._unranked
        if (count := sum(map(len, pieces)) - HELD_BACK * self.more) <= 0:
            return
        records = pieces[0] if len(pieces) == 1 else joined(pieces)
        times = order.times_of_partition(self._messages(records))
        self._hold(records[:count], order.ranks(times, count))
        self._unranked = [records[count:]] if self.more else []
        self.held_bytes -= sum(piece.size() for piece in pieces)
        self.held_bytes += sum(piece.size() for piece in (records[:count], *self._unranked))

    def _hold(self, records: Records, times: Ints) -> None:
        if self._held:
            times[0] = max(times[0], self.last_rank)
        self._held.append((records, np.maximum.accumulate(times)))

    def _messages(self, records: Records) -> Messages:
        partitions = np.full(len(records), self.partition)
        return _messages(records, partitions, np.zeros_like(partitions), ("",))

    def take(self, rank: int | None) -> Iterator[tuple[Records, Ints]]:
        """Remove the records up to a rank, or all."""
        while self._held and (rank is None or int(self._held[0][1][0]) <= rank):
            records, ranks = self._held.popleft()
            self.held_bytes -= records.size()
            if rank is not None and int(ranks[-1]) > rank:
                cut = int(ranks.searchsorted(rank, "right"))
                self._held.appendleft((records[cut:], ranks[cut:]))
                self.held_bytes += records[cut:].size()
                records, ranks = records[:cut], ranks[:cut]
            yield records, ranks


def merge(
    queues: Sequence[RecordQueue], source_names: tuple[str, ...], order: JoinOrder | None = None
) -> Iterator[tuple[Messages, Ints]]:
    """Hand out a few steps' worth of what can be put in order now, with their ranks.

    Ties go to the earlier queue. With an `order`, the queues must be ones that look ahead.
    """
    if any(queue.more and queue.is_short for queue in queues):
        return
    if order:
        _rank(queues, order)
    # Producers fill one partition at a time, so the rows that one shows may be all that is taken.
    each = 2 * STEP_MESSAGES // max(sum(map(bool, queues)), 1)
    shown = max(each, min(6 * each, STEP_MESSAGES // 2), 256)
    limits = ((queue.watermark(shown), i) for i, queue in enumerate(queues))
    watermark = min(((rank, i) for rank, i in limits if rank is not None), default=None)
    taken = [
        (i, records, ranks)
        for i, queue in enumerate(queues)
        for records, ranks in queue.take(watermark and watermark[0] - (i > watermark[1]))
    ]
    if not taken:
        return
    indices, pieces, ranks = zip(*taken, strict=True)
    whole = pieces[0] if len(pieces) == 1 else joined(pieces)
    queue_of = np.repeat(indices, [len(piece) for piece in pieces])
    all_ranks = np.frombuffer(b"".join(ranks), np.int64)
    merged = all_ranks.argsort(kind="stable")
    sources = np.array([queue.source for queue in queues], np.int64)
    partitions = np.array([queue.partition for queue in queues], np.int64)
    counts = tuple(np.bincount(sources).tolist())
    steps = max(-(-len(merged) // STEP_MESSAGES), -(-whole.size() // STEP_BYTES))
    for rows in np.array_split(merged, min(steps, len(merged))):
        table, where = whole.table.take(rows, axis=0), queue_of[rows]
        last = np.full(len(queues), -1)
        np.maximum.at(last, where, table[:, OFFSET])
        for i in np.flatnonzero(last >= 0).tolist():
            queues[i].offset = int(last[i]) + 1
        step = _messages(
            Records(whole.data, table), partitions[where], sources[where], source_names
        )
        yield replace(step, partition_counts=counts), all_ranks[rows]


def _rank(queues: Sequence[RecordQueue], order: JoinOrder) -> None:
    for queue in queues:
        queue.look_for_times(order)
    # Labels need no time. If they have none, only the timestamps compare them with the features.
    if any(queue.has_times is False for queue in queues):
        order = replace(order, read_times=None)
    for queue in queues:
        queue.rank(order)


def _messages(
    records: Records, partitions: Ints, sources: Ints, source_names: tuple[str, ...]
) -> Messages:
    table = records.table
    return Messages(
        data=records.data,
        values=table[:, VALUE : VALUE + 2].copy(),
        keys=table[:, KEY : KEY + 2].copy(),
        headers=table[:, HEADERS : HEADERS + 2].copy(),
        timestamps=table[:, TIMESTAMP].copy(),
        partitions=partitions,
        offsets=table[:, OFFSET].copy(),
        sources=sources,
        source_names=source_names,
    )

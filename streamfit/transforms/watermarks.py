"""How far in event time the join's two inputs, features and labels, have come.

Times may be wrong, and one input or partition may lag, so nothing here only rises. Each partition
of each input keeps its latest few times, and three figures come from them:

- An input's *clock* is the median of the last three times of the partition that spoke last.
- The *watermark* is the least recent time of any partition of either input. Wrong times can drag it
  ahead only by filling a whole block in all of them, and one right time brings it back.
- The *latest* time is the greatest recent time.

Messages are counted in blocks, and a partition's recent times are those of its unfinished block and
the one before. In a slow stream that would reach back for days, so a message counts as several if
it is well after all the recent ones. In a burst of wrong times only the first is.

A partition is idle, and counts for nothing, once its input has brought many messages without it.
An input as a whole is never idle: while it is silent, the watermark stays.
"""

from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamfit.events import Ints
from streamfit.native.jit import subroutine

FEATURES, LABEL = range(2)
BEGINNING, END = -(2**62), 2**62
BLOCK = 32

_BLOCKS_PER_TIMEOUT = 8
_SHORTEST_BLOCK = 4
"""A block of rising times ends after that share of the timeout, but has about so many messages."""
_MOST_PARTITIONS = 2**14
"""Higher numbers, which only a dump can hold, share a row with lower ones."""
_INPUT = np.dtype([("messages", np.int64), ("clock", np.int64)])
_FIELDS = "counted", "heard", "last", "before_last", "low", "low_before", "high", "high_before"
_PARTITION = np.dtype([(name, np.int64) for name in _FIELDS])
"""`heard` is the input's count of messages at the partition's last one."""


class Progress(NamedTuple):
    """What a kernel needs of `Watermarks`."""

    inputs: NDArray[Any]
    partitions: NDArray[Any]
    """Shape (rows, inputs)."""
    exists: NDArray[np.bool_]
    """Of the same shape: whether the input's topic has the row's partition."""
    idle_after: int


class SavedWatermarks(msgspec.Struct):
    inputs: tuple[tuple[int, int], tuple[int, int]]
    partitions: dict[int, tuple[tuple[int, ...], tuple[int, ...]]]


class Watermarks:
    def __init__(self, clock: int = BEGINNING) -> None:
        self._inputs = np.array([(0, clock)] * 2, _INPUT)
        self._partitions = np.zeros((0, 2), _PARTITION)
        self._numbers = np.zeros(0, np.int64)
        """The partition of each row, in rising order."""

    def progress(
        self, partitions: Ints, counts: tuple[int, int], idle_after: int
    ) -> tuple[Progress, Ints]:
        """Make ready for messages of these partitions, and give the row of each.

        `counts` are the numbers of partitions that the inputs are known to have.
        """
        numbers = np.maximum(partitions, 0) & (_MOST_PARTITIONS - 1)
        present = np.bincount(numbers, minlength=min(max(counts), _MOST_PARTITIONS))
        present[: max(counts)] = 1
        self._add(np.flatnonzero(present))
        exists = self._numbers[:, None] < np.array(counts)
        progress = Progress(self._inputs, self._partitions, exists, idle_after)
        return progress, self._numbers.searchsorted(numbers)

    @property
    def clock(self) -> int:
        """That of the input which is further on."""
        return int(self._inputs["clock"].max())

    def _add(self, numbers: Ints) -> None:
        if new := sorted(set(numbers.tolist()).difference(self._numbers.tolist())):
            places = self._numbers.searchsorted(new)
            self._numbers = np.insert(self._numbers, places, new)
            self._partitions = np.insert(self._partitions, places, np.zeros((), _PARTITION), axis=0)

    def saved(self) -> SavedWatermarks:
        used = self._partitions["counted"].any(axis=1)
        rows = zip(self._numbers[used].tolist(), self._partitions[used].tolist(), strict=True)
        return SavedWatermarks(self._inputs.tolist(), dict(rows))

    def restore(self, saved: SavedWatermarks) -> None:
        numbers = sorted(saved.partitions)
        rows = [list(saved.partitions[number]) for number in numbers]
        self._inputs = np.array(list(saved.inputs), _INPUT)
        self._numbers = np.array(numbers, np.int64)
        self._partitions = np.array(rows, _PARTITION).reshape(len(numbers), 2)


@subroutine
def advance(whole: Any, partition: Any, time: int, timeout: int) -> int:
    """Note a message in the records of its input and its partition. Return what it counts as."""
    if not partition.counted:
        partition.last = partition.before_last = partition.low = partition.high = time
        partition.high_before = time
    gap, filled = time - max(partition.high, partition.high_before), partition.counted % BLOCK
    step = max(1, timeout // (BLOCK * _BLOCKS_PER_TIMEOUT))
    count = 1 if gap <= step else min(gap // step, BLOCK // _SHORTEST_BLOCK, BLOCK - filled)
    if not filled:
        partition.low_before, partition.high_before = partition.low, partition.high
        partition.low = partition.high = time
    partition.low, partition.high = min(partition.low, time), max(partition.high, time)
    last, before_last = partition.last, partition.before_last
    whole.clock = max(min(last, before_last), min(max(last, before_last), time))
    partition.last, partition.before_last = time, last
    partition.counted += count
    whole.messages += 1
    partition.heard = whole.messages
    return int(count)


@subroutine
def watermark(progress: Progress, side: int) -> int:
    """That of one input."""
    messages, least, counted = progress.inputs[side].messages, END, 0
    for row in range(len(progress.partitions)):
        partition = progress.partitions[row, side]
        if messages - partition.heard >= progress.idle_after:
            continue
        if partition.counted:
            least = min(least, partition.low, partition.low_before)
            counted += partition.counted
        elif progress.exists[row, side] and (
            # A partition that is empty in both topics is one that no key leads to.
            progress.partitions[row, 1 - side].counted or not progress.exists[row, 1 - side]
        ):
            return BEGINNING
    return least if counted >= BLOCK else BEGINNING


@subroutine
def latest(progress: Progress) -> int:
    greatest = BEGINNING
    for row in range(len(progress.partitions)):
        for side in (FEATURES, LABEL):
            partition = progress.partitions[row, side]
            silence = progress.inputs[side].messages - partition.heard
            if partition.counted and silence < progress.idle_after:
                greatest = max(greatest, partition.high, partition.high_before)
    return greatest

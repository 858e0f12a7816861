"""Pairing features with labels that come apart from them.

The join rewrites a batch as steps for the models: features become a request for a prediction,
whose record is kept, and their label becomes an event that is learned and scored by that record.
Whichever of the two comes first waits for the other, and the id of a finished pair is
remembered, so that a repeat teaches nothing.

With a default label, every event is learned when its timeout has passed, whether or not its own
label came. Were those with a label learned sooner, the models would see them in a crowd.

Time comes only from the messages, and no decision depends on how they were batched.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace

import msgspec
import numpy as np
import xxhash
from numpy.typing import NDArray

from streamfit.events import NO_MODEL, NO_TIME, Events, Floats, Ints, Schema
from streamfit.model.categories import OVERFLOW
from streamfit.model.state import MODEL_EVENTS, RECORD_SIZE
from streamfit.native.migration import Reader
from streamfit.texts import Texts
from streamfit.transforms import pairing
from streamfit.transforms.entries import ENTRY, SCHEDULE, Entries, Index, JoinState, index_of
from streamfit.transforms.pairing import Inputs, Steps
from streamfit.transforms.slots import PAGE, SlotTable
from streamfit.transforms.stored import coded, rearranged, strings
from streamfit.transforms.watermarks import BEGINNING, FEATURES, LABEL, SavedWatermarks, Watermarks

OUTCOMES = ("expired", "orphan", "forgotten", "repeat")
"""The first three are what becomes of each kind of entry that is dropped."""

_FURTHEST_TIME = 2**59
"""Kafka takes any timestamp, and sums of times must not overflow."""
_LEAST_SILENCE = 100_000
"""A partition is idle after as many messages of its input as may wait, or after this many."""


@dataclass(frozen=True)
class JoinLimits:
    timeout: int
    """Milliseconds of event time."""
    waiting: int


@dataclass(frozen=True)
class Joined:
    events: Events
    records: Floats
    slots: Ints
    """Each step's row of `records`."""
    rows: Ints
    """The row of the batch that caused each step."""
    outcomes: dict[str, int]
    evicted: int
    """How many of the expired and orphaned were dropped for their room."""
    verdicts: Ints
    """For each row of the batch, as are the two that follow."""
    hashes: Ints
    times: Ints

    @property
    def refused(self) -> Ints:
        """Rows for which there was no room to wait."""
        return np.flatnonzero(self.verdicts == pairing.REFUSED)


class _SavedClock(msgspec.Struct):
    counts: list[int]
    schedule: tuple[int, ...]
    watermarks: SavedWatermarks


class Join:
    def __init__(self, schema: Schema | None, lags: tuple[str, ...] = ()) -> None:
        self._entries = SlotTable(entry=np.empty(0, ENTRY))
        self._index: Index | None = None
        self._counts = np.zeros(3, np.int64)
        self._schedule = np.array([(0, BEGINNING, 0, 0, 0)], SCHEDULE)
        self._watermarks = Watermarks()
        self.expect(schema or Schema(()), lags)

    def expect(self, schema: Schema, lags: tuple[str, ...] = ()) -> None:
        """Make room for features. Labels can come, and wait, before any event has named them."""
        self._schema, self._lags = schema, lags
        self._features = SlotTable(
            {"time": NO_TIME, "lags": np.nan, "id": None},
            x=np.empty((0, len(schema.features))),
            weight=np.empty(0),
            record=np.empty((0, RECORD_SIZE)),
            texts=np.empty((0, 1 + len(schema.categoricals)), object),
            time=np.empty(0, np.int64),
            lags=np.empty((0, len(lags))),
            id=np.empty(0, object),
        )
        self._tables = {"entries": self._entries, "features": self._features}

    def carry(self, schema: Schema, lags: tuple[str, ...], new_names: Mapping[str, str]) -> None:
        """Go on under other options. What the waiting features lack is NaN, or the overflow."""
        columns, old, levels = self._features.columns, self._schema, schema.categoricals
        columns["x"] = rearranged(columns["x"], old.features, schema.features, new_names, np.nan)
        columns["lags"] = rearranged(columns["lags"], self._lags, lags, new_names, np.nan)
        keys, texts = np.hsplit(columns["texts"], [1])
        texts = rearranged(texts, old.categoricals, levels, new_names, OVERFLOW)
        columns["texts"] = np.hstack([keys, texts])
        self._schema, self._lags, self._features.slots.changed[:] = schema, lags, True

    @property
    def records(self) -> Floats:
        """The prediction record of each slot."""
        return self._features.columns["record"]

    @property
    def lags(self) -> Floats:
        """The lags that each slot's features were predicted with."""
        return self._features.columns["lags"]

    def __len__(self) -> int:
        return int(self._counts[FEATURES] + self._counts[LABEL])

    def overdue(self) -> dict[str, int]:
        """The waiting events that one input has left behind, by their outcome if no pair comes."""
        entries = self._entries.columns["entry"]
        is_overdue = self._entries.slots.used & (entries["deadline"] < self._watermarks.clock)
        counts = np.bincount(entries["kind"][is_overdue], minlength=2).tolist()
        return {OUTCOMES[kind]: counts[kind] for kind in (FEATURES, LABEL) if counts[kind]}

    def pair(
        self,
        events: Events,
        limits: JoinLimits,
        partitions: Ints | None = None,
        partition_counts: tuple[int, int] = (1, 1),
        default: float | None = None,
    ) -> Joined:
        """The steps for a batch. Learn them before the next call, which reuses their records.

        `partitions` are those of the events, and the counts those of the features and the labels.
        """
        assert events.time is not None and events.id is not None
        count, entries = len(events), self._entries.columns["entry"]
        progress, partitions = self._watermarks.progress(
            np.zeros(count, np.int64) if partitions is None else partitions,
            partition_counts,
            idle_after=max(limits.waiting, _LEAST_SILENCE),
        )
        only = np.zeros(count, bool) if events.label_only is None else events.label_only.copy()
        times = np.minimum(events.time, _FURTHEST_TIME)
        inputs = Inputs(_hashes(events.id), events.y.copy(), only, times, partitions)
        tables = self._entries.reserve(count), self._features.reserve(count)
        if self._index is None:
            self._index, _ = index_of(entries, tables[0].used)
        dropped = np.zeros(4, np.int64)
        expired = np.empty(0 if default is None else len(self) + count + 1, np.int64)
        counts, schedule = self._counts, self._schedule
        state = JoinState(
            entries, *tables, counts, schedule, dropped, limits.timeout, limits.waiting, expired
        )
        steps = Steps(
            rows=np.empty(2 * count, np.int64),
            slots=np.empty(2 * count, np.int64),
            labels=np.empty(2 * count),
            verdicts=np.empty(count, np.int64),
            expired_before=np.empty(count, np.int64),
        )
        end = pairing.pair(self._index, state, progress, inputs, steps)
        rows, slots, labels = steps.rows[:end], steps.slots[:end], steps.labels[:end]
        asked = np.isnan(labels)
        self._store(events, times, rows[asked], slots[asked])
        repeats = int(np.count_nonzero(steps.verdicts == pairing.REPEAT))
        outcomes = dict(zip(OUTCOMES, [*dropped[:-1].tolist(), repeats], strict=True))
        if default is None:
            found = self._fetch(slots, labels, events.key is not None, events.weight is not None)
            time, own = times[rows], self._features.columns["time"][slots]
            own = np.where(own == NO_TIME, time, own)
            found = replace(found, time=time, feature_time=own, id=events.id[rows])
        else:
            self._features.columns["id"][slots] = events.id[rows]
            due = entries[expired[: outcomes.pop("expired")]]
            causes = steps.expired_before.searchsorted(np.arange(len(due)), "right") - 1
            # Each message's features come after the events that it has shown to be due.
            ranks = np.concatenate([_ranks(due), np.full(end, len(due))])
            order = np.lexsort((ranks, rows := np.concatenate([causes, rows])))
            rows, slots = rows[order], np.concatenate([due["slot"], slots])[order]
            labels = np.concatenate([np.nan_to_num(due["y"], nan=default), labels])[order]
            found = self._fetch_with_ids(slots, labels, events.key is not None)
            outcomes["defaulted"] = int(np.isnan(due["y"]).sum())
        return Joined(
            found,
            self.records,
            slots,
            rows,
            outcomes,
            int(dropped[-1]),
            steps.verdicts,
            inputs.hashes[:, 0],
            times,
        )

    def settle(self, default: float, is_keyed: bool) -> tuple[Events, Ints, int]:
        """No more input comes, so give up the features that are overdue.

        Returns them with their labels, their slots, and how many have the default label.
        """
        entries, used = self._entries.columns["entry"], self._entries.slots.used
        is_due = (
            used & (entries["kind"] == FEATURES) & (entries["deadline"] < self._watermarks.clock)
        )
        due = entries[is_due][_ranks(entries[is_due]).argsort()]
        slots, labels = due["slot"].astype(np.int64), np.nan_to_num(due["y"], nan=default)
        used[is_due] = self._features.slots.used[slots] = False
        self._counts[FEATURES], self._index = self._counts[FEATURES] - len(due), None
        return self._fetch_with_ids(slots, labels, is_keyed), slots, int(np.isnan(due["y"]).sum())

    def void_records(self, keys: Collection[str | None]) -> None:
        """Have these keys' waiting events scored afresh when their labels come."""
        columns, (used, changed, _) = self._features.columns, self._features.slots
        # Not only the used slots: `pair` frees a label's slot before the label is learned.
        slots = np.flatnonzero(np.fromiter((key in keys for key in columns["texts"][:, 0]), bool))
        columns["record"][slots, MODEL_EVENTS], changed[slots[used[slots]] // PAGE] = NO_MODEL, True

    def _store(self, events: Events, times: Ints, rows: Ints, slots: Ints) -> None:
        columns = self._features.columns
        columns["time"][slots] = times[rows]
        columns["x"][slots] = events.x[rows]
        columns["weight"][slots] = 1 if events.weight is None else events.weight[rows]
        for place, text in enumerate((events.key, *events.categories)):
            columns["texts"][slots, place] = None if text is None else strings(text[rows])

    def _fetch(self, slots: Ints, labels: Floats, is_keyed: bool, is_weighted: bool) -> Events:
        columns = self._features.columns
        return Events(
            x=columns["x"].take(slots, axis=0),
            y=labels,
            weight=columns["weight"][slots] if is_weighted else None,
            key=coded(columns["texts"][slots, 0]) if is_keyed else None,
            categories=tuple(map(Texts.of, columns["texts"][slots, 1:].T.tolist())),
        )

    def _fetch_with_ids(self, slots: Ints, labels: Floats, is_keyed: bool) -> Events:
        events = self._fetch(slots, labels, is_keyed, is_weighted=True)
        columns = self._features.columns
        return replace(events, time=columns["time"][slots], id=columns["id"][slots])

    def parts(self, changed_only: bool) -> Iterator[tuple[str, bytes]]:
        [schedule] = self._schedule.tolist()
        clock = _SavedClock(self._counts.tolist(), schedule, self._watermarks.saved())
        yield "clock/0", msgspec.json.encode(clock)
        for kind, table in self._tables.items():
            for page, data in table.pages(changed_only):
                yield f"{kind}/{page}", data

    def restore(self, name: str, data: bytes, readers: Mapping[str, Reader]) -> None:
        """Take back a part. `readers` are for the structs in the columns `entry` and `record`."""
        kind, _, page = name.partition("/")
        if kind == "clock":
            self._restore_clock(data)
        else:
            self._tables[kind].restore(int(page), data, readers)

    def _restore_clock(self, data: bytes) -> None:
        saved = msgspec.json.decode(data, type=_SavedClock | list[int])
        if isinstance(saved, _SavedClock):
            self._counts[:], self._schedule[0] = np.reshape(saved.counts, 3), saved.schedule
            self._watermarks.restore(saved.watermarks)
        else:  # The single clock of earlier releases.
            clock, last_time, _, *self._counts[:] = saved
            self._watermarks = Watermarks(min(clock, last_time))
            self._schedule["inherited"] = 1

    def is_sound(self) -> bool:
        """Whether the restored parts agree with each other, as the kernel takes for granted."""
        entries, used = self._entries.columns["entry"], self._entries.slots.used
        kinds, waiting = entries["kind"][used], np.flatnonzero(self._features.slots.used)
        self._index, ids = index_of(entries, used)
        return (
            ids == len(kinds) == self._counts.sum()
            and not (self._entries.early_pages or self._features.early_pages)
            and all(np.count_nonzero(kinds == kind) == n for kind, n in enumerate(self._counts))
            and np.array_equal(np.sort(entries["slot"][used][kinds == FEATURES]), waiting)
            and None not in self._features.columns["texts"][waiting, 1:]
        )


def _ranks(entries: Entries) -> Ints:
    """Each entry's place in order of deadline. Slots depend on batches, so hashes break ties."""
    return np.lexsort((entries["high"], entries["deadline"])).argsort()


def _hashes(ids: NDArray[np.object_]) -> Ints:
    """128 bits for each id: so many that two ids will never share them."""
    digests = bytearray().join(map(xxhash.xxh3_128_digest, map(str.encode, ids.tolist())))
    return np.frombuffer(digests, np.int64).reshape(-1, 2)

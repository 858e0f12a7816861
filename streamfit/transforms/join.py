"""Pairing features with labels that come apart from them.

The join rewrites a batch as steps for the models: features become a request for a prediction,
whose record is kept, and their label becomes an event that is learned and scored by that record.
Whichever of the two comes first waits for the other, and the id of a finished pair is
remembered, so that a repeat teaches nothing.

The clock is the latest time that two events in a row have reached, so one stray timestamp moves
nothing. It is read for each event, and no decision depends on how events were batched.
"""

import json
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace

import msgspec
import numpy as np
import xxhash
from numpy.typing import NDArray

from streamfit.events import NO_MODEL, NO_TIME, Coded, Events, Floats, Ints, Schema
from streamfit.model.state import MODEL_EVENTS, RECORD_SIZE
from streamfit.native.migration import Reader
from streamfit.transforms import pairing
from streamfit.transforms.pairing import ENTRY, FEATURES, LABEL, Inputs, JoinState, Steps
from streamfit.transforms.slots import PAGE, SlotTable

_BEGINNING, _END = -(2**62), 2**62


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
    refused: Ints
    """Rows for which there was no room to wait."""
    outcomes: dict[str, int]


class Join:
    def __init__(self, schema: Schema | None) -> None:
        self._entries = SlotTable(entry=np.empty(0, ENTRY))
        self._index: pairing.Index | None = None
        self._counts = np.zeros(3, np.int64)
        self._clock = self._last_time = _BEGINNING
        self._swept = np.array([_BEGINNING])
        self.expect(schema or Schema(()))

    def expect(self, schema: Schema) -> None:
        """Make room for features. Labels can come, and wait, before any event has named them."""
        self._features = SlotTable(
            x=np.empty((0, len(schema.features))),
            weight=np.empty(0),
            record=np.empty((0, RECORD_SIZE)),
            texts=np.empty((0, 1 + len(schema.categoricals)), object),
        )
        self._tables = {"entries": self._entries, "features": self._features}

    def __len__(self) -> int:
        return int(self._counts[FEATURES] + self._counts[LABEL])

    def pair(self, events: Events, limits: JoinLimits) -> Joined:
        """The steps for a batch. Learn them before the next call, which reuses their records."""
        assert events.time is not None and events.id is not None
        count, clocks = len(events), self._tick(events.time)
        arrivals = np.maximum(clocks, events.time)
        deadlines = np.where(arrivals == _BEGINNING, _END, arrivals + limits.timeout)
        only = np.zeros(count, bool) if events.label_only is None else events.label_only.copy()
        inputs = Inputs(_hashes(events.id), events.y.copy(), only, clocks, deadlines)
        steps, end = self._steps(inputs, limits)
        rows, slots, labels = steps.rows[:end], steps.slots[:end], steps.labels[:end]
        asked = np.isnan(labels)
        self._store(events, rows[asked], slots[asked])
        times = np.where(events.time == NO_TIME, clocks, events.time)
        return Joined(
            replace(self._fetch(events, slots, labels), time=times[rows], id=events.id[rows]),
            self._features.columns["record"],
            slots,
            rows,
            np.flatnonzero(steps.refused),
            dict(zip(pairing.OUTCOMES, steps.outcomes.tolist(), strict=True)),
        )

    def void_records(self, keys: Collection[str | None]) -> None:
        """Have these keys' waiting events scored afresh when their labels come."""
        columns, (used, changed, _) = self._features.columns, self._features.slots
        slots = np.flatnonzero(used)
        slots = slots[np.fromiter((key in keys for key in columns["texts"][slots, 0]), bool)]
        columns["record"][slots, MODEL_EVENTS], changed[slots // PAGE] = NO_MODEL, True

    def _tick(self, times: Ints) -> Ints:
        """The clock at each event."""
        timed = times != NO_TIME
        known = np.concatenate([[self._last_time], times[timed]])
        agreed = np.full(len(times), self._clock)
        agreed[timed] = np.minimum(known[1:], known[:-1])
        clocks: Ints = np.maximum(np.maximum.accumulate(agreed), self._clock)
        self._clock, self._last_time = int(clocks[-1]), int(known[-1])
        return clocks

    def _steps(self, inputs: Inputs, limits: JoinLimits) -> tuple[Steps, int]:
        count, entries = len(inputs.y), self._entries.columns["entry"]
        slots = self._entries.reserve(count), self._features.reserve(count)
        if self._index is None:
            self._index, _ = pairing.index_of(entries, slots[0].used)
        state = JoinState(
            entries, *slots, self._counts, self._swept, limits.timeout, limits.waiting
        )
        steps = Steps(
            rows=np.empty(2 * count, np.int64),
            slots=np.empty(2 * count, np.int64),
            labels=np.empty(2 * count),
            refused=np.zeros(count, bool),
            outcomes=np.zeros(len(pairing.OUTCOMES), np.int64),
        )
        return steps, pairing.pair(self._index, state, inputs, steps)

    def _store(self, events: Events, rows: Ints, slots: Ints) -> None:
        columns = self._features.columns
        columns["x"][slots] = events.x[rows]
        columns["weight"][slots] = 1 if events.weight is None else events.weight[rows]
        for place, text in enumerate((events.key, *events.categories)):
            names = None if text is None else np.array(text.names, object)[text.codes[rows]]
            columns["texts"][slots, place] = names

    def _fetch(self, like: Events, slots: Ints, labels: Floats) -> Events:
        columns = self._features.columns
        return Events(
            x=columns["x"].take(slots, axis=0),
            y=labels,
            weight=None if like.weight is None else columns["weight"][slots],
            key=None if like.key is None else _coded(columns["texts"][slots, 0]),
            categories=tuple(_coded(texts) for texts in columns["texts"][slots, 1:].T),
        )

    def parts(self, changed_only: bool) -> Iterator[tuple[str, bytes]]:
        numbers = [self._clock, self._last_time, *self._swept.tolist(), *self._counts.tolist()]
        yield "clock/0", json.dumps(numbers).encode()
        for kind, table in self._tables.items():
            for page, data in table.pages(changed_only):
                yield f"{kind}/{page}", data

    def restore(self, name: str, data: bytes, readers: Mapping[str, Reader]) -> None:
        """Take back a part. `readers` are for the structs in the columns `entry` and `record`."""
        kind, _, page = name.partition("/")
        if kind == "clock":
            numbers = np.array(msgspec.json.decode(data, type=list[int]), np.int64).tolist()
            self._clock, self._last_time, self._swept[0], *self._counts[:] = numbers
        else:
            self._tables[kind].restore(int(page), data, readers)

    def is_sound(self) -> bool:
        """Whether the restored parts agree with each other, as the kernel takes for granted."""
        entries, used = self._entries.columns["entry"], self._entries.slots.used
        kinds, waiting = entries["kind"][used], np.flatnonzero(self._features.slots.used)
        self._index, ids = pairing.index_of(entries, used)
        return (
            ids == len(kinds) == self._counts.sum()
            and not (self._entries.early_pages or self._features.early_pages)
            and all(np.count_nonzero(kinds == kind) == n for kind, n in enumerate(self._counts))
            and np.array_equal(np.sort(entries["slot"][used][kinds == FEATURES]), waiting)
            and None not in self._features.columns["texts"][waiting, 1:]
        )


def _hashes(ids: NDArray[np.object_]) -> Ints:
    """128 bits for each id: so many that two ids will never share them."""
    digests = bytearray().join(map(xxhash.xxh3_128_digest, map(str.encode, ids.tolist())))
    return np.frombuffer(digests, np.int64).reshape(-1, 2)


def _coded(texts: NDArray[np.object_]) -> Coded:
    codes: dict[str, int] = {}
    column = [codes.setdefault(text, len(codes)) for text in texts.tolist()]
    return Coded(np.array(column, np.int32), list(codes))

"""Each key's past: its clock, a series for each lagged field, and its held events.

A key gets its past and its model together. A series starts small, and grows as its lags require,
up to a bound and while the limit on memory leaves room. After that it is thinned.
"""

import ctypes
import json
import logging
from collections.abc import Container, Iterable, Iterator, Mapping
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamfit.config.fields import FieldOptions
from streamfit.config.lags import Lag, has_past, lags_of, last_period
from streamfit.config.terms import DAY, WEEK, TermOptions
from streamfit.events import Ints, Schema, natural_key
from streamfit.model.models import Models, Outcome
from streamfit.model.table import Key
from streamfit.native.migration import Reader
from streamfit.throttle import Throttle
from streamfit.transforms.clock import Clock
from streamfit.transforms.held import HeldEvents, SavedEvents
from streamfit.transforms.lagging import FURTHEST_TIME, Shared
from streamfit.transforms.lookups import SLACK, Hints, Lookup, Lookups
from streamfit.transforms.series import SAMPLE, Series

Samples = NDArray[Any]

_FIRST_ROOM, _MOST_ROOM = 16, 32_768
"""In samples. Only a lag by a larger count has more."""
_RELEASED_AT_ONCE = 10_000
_LATE_TO_JUDGE = 20
_DISORDER = (
    "events come long after later ones: sort them by time, or give each series its own --key"
)
_CLOCK, _SERIES = np.dtype(Clock), np.dtype(Series)


class _SavedPast(msgspec.Struct):
    """What keeps its length comes first, so that it keeps its pages in a state topic."""

    series: dict[str, bytes]
    held: SavedEvents | None
    clock: dict[str, int]


def _next_room(room: int) -> int:
    return room * (4 if room < 256 else 2)


def _own_features(schema: Schema) -> tuple[str, ...]:
    return schema.features[: len(schema.features) - len(schema.past_only)]


def _lags(terms: TermOptions, fields: FieldOptions, schema: Schema) -> tuple[Lag, ...]:
    return lags_of(terms, fields, sorted(_own_features(schema), key=natural_key))


def model_schema(terms: TermOptions, fields: FieldOptions, schema: Schema) -> Schema:
    """The models' inputs, for events that have this schema."""
    names = (lag.name for lag in _lags(terms, fields, schema))
    return Schema((*_own_features(schema), *names), schema.categoricals)


class Past:
    """`schema` is that of the events, and the models have its `model_schema`."""

    def __init__(self, models: Models, fields: FieldOptions, schema: Schema) -> None:
        self.models, self.horizon = models, models.options.horizon_ms
        baseline, lags = last_period(models.options, fields), _lags(models.options, fields, schema)
        self.has_baseline = baseline is not None
        self.is_timed = bool(baseline or fields.time or fields.id)
        self.names = (*(lag.name for lag in lags), *(["(last period)"] if baseline else []))
        """Of what is looked up for each event."""
        self.held = HeldEvents(models.schema)
        self.spare_models: Models | None = None
        """An empty table like `models`, for copies that learn ahead of their clocks."""
        self.log = Throttle(logging.getLogger(__name__))
        self.indices: dict[Key, int] = {}
        """In order of index."""
        lags = (*lags, baseline) if baseline else lags
        self._fields = list(dict.fromkeys(lag.field for lag in lags))
        read = list(dict.fromkeys(side for lag in lags for side in lag.sides))
        self._lookups = np.array([*map(self._lookup, read)], np.dtype(Lookup))
        self._sides = np.array([[*map(read.index, lag.sides), -1][:2] for lag in lags])
        self._values = np.empty(len(read))
        columns = [-1 if f == fields.target else schema.features.index(f) for f in self._fields]
        rooms = [self._most_room([lag for lag in read if lag.field == f]) for f in self._fields]
        self._columns, self._most = np.array(columns), np.array(rooms)
        self._samples: list[list[Samples]] = []
        """For each key, the memory of its series and then of its queue."""
        series, hints = (_SERIES, (len(self._fields) + 1,)), (np.dtype(Hints), (len(read),))
        head = np.dtype([("clock", _CLOCK), ("series", series), ("hints", hints)])
        self.shared = Shared(
            lookups=Lookups(self._lookups.ctypes.data, len(read), self.horizon),
            lags=len(lags),
            has_baseline=self.has_baseline,
            fields=len(self._fields),
            features=len(_own_features(schema)),
            head_bytes=head.itemsize,
        )
        self.shared.point("columns", self._columns).point("most_room", self._most)
        self.shared.point("sides", self._sides).point("values", self._values)
        self.address = ctypes.addressof(self.shared)
        self._set_heads(np.zeros(0, head))
        models.new_past_bytes = len(self._fields) * _FIRST_ROOM * SAMPLE.itemsize + head.itemsize

    @classmethod
    def if_needed(cls, models: Models, fields: FieldOptions, schema: Schema) -> "Past | None":
        return cls(models, fields, schema) if has_past(models.options, fields) else None

    @property
    def waiting(self) -> int:
        """How many events are held."""
        return self.shared.held

    def keys(self) -> list[Key]:
        return list(self.indices)

    def add(self, key: Key, time: int) -> int:
        """Begin the past of a key that has a model, and give its index."""
        index = self.indices[key] = self.shared.keys
        if index == len(self._heads):
            self._set_heads(np.concatenate([self._heads, np.zeros(index + 16, self._heads.dtype)]))
        self.shared.keys += 1
        self._samples.append([np.zeros(_FIRST_ROOM, SAMPLE) for _ in range(len(self._fields) + 1)])
        self._heads["series"][index] = [(s.ctypes.data, 0, 0, len(s)) for s in self._samples[-1]]
        self._heads["clock"][index] = 0
        clock = self._heads["clock"][index]
        for name in "time", "now", "last", "before_last", "recent":
            clock[name] = max(-FURTHEST_TIME, min(time, FURTHEST_TIME))
        self.models.past_bytes += self._bytes(index)
        return index

    def growth(self, index: int, number: int) -> int:
        """The bytes that growing would add. A queue counts towards the limit on waiting instead."""
        room = len(self._samples[index][number])
        return (_next_room(room) - room) * SAMPLE.itemsize if number < len(self._fields) else 0

    def grow(self, index: int, number: int) -> None:
        self.models.past_bytes += self.growth(index, number)
        old = self._samples[index][number]
        self._put(index, number, self._live(index, number), _next_room(len(old)))

    def queue(self, key: Key) -> tuple[Ints, Ints]:
        """The slots of a key's held events, and the times from which their horizons count."""
        queue = self._live(self.indices[key], -1)
        return queue["value"].astype(np.int64), queue["time"]

    def release_all(self, paused: Container[Key]) -> Iterator[Outcome]:
        """Learn every held event now, as if its horizon had passed."""
        keys = self.keys() if self.waiting else []
        queues = [self._empty_queue(key) for key in keys]
        codes = np.repeat(np.arange(len(keys)), [*map(len, queues)]) if keys else np.arange(0)
        slots = np.concatenate([codes[:0], *queues])
        for start in range(0, len(slots), _RELEASED_AT_ONCE):
            rows = slice(start, start + _RELEASED_AT_ONCE)
            events = self.held.fetch(slots[rows], keys, codes[rows])
            yield self.models.learn(events, self.held.records, slots[rows], paused)

    def review_order(self) -> None:
        """Warn if more than one in a hundred of the recent events came far too late."""
        if (shared := self.shared).late >= _LATE_TO_JUDGE:
            if 100 * shared.late > shared.taken:
                self.log.warn("some predictions have seen later labels than they should", _DISORDER)
            shared.late = shared.taken = 0

    def usual_gap(self, key: Key) -> int:
        """The time between a key's events, or 0 if that is not known yet."""
        return int(self._heads["clock"]["usual_gap"][self.indices[key]])

    def delete(self, keys: Iterable[Key]) -> int:
        """Drop these keys' pasts, if they have any. Say how many held events go with them."""
        kept, waiting = np.ones(len(self.indices), bool), self.waiting
        for key in keys:
            if key in self.indices:
                self._empty_queue(key)
                index = self.indices.pop(key)
                self.models.past_bytes -= self._bytes(index)
                kept[index] = False
        if not kept.all():
            self._samples = [self._samples[index] for index in self.indices.values()]
            self.indices = {key: index for index, key in enumerate(self.indices)}
            self.shared.keys = len(self.indices)
            self._set_heads(self._heads[np.flatnonzero(kept)])
        return waiting - self.waiting

    def parts(self, changed: Iterable[Key] | None) -> Iterator[tuple[str, bytes | None]]:
        """Every part or, given the keys of the models that changed, only the changed parts."""
        keys = self.keys()
        if changed is not None:
            flags = self._heads["clock"]["has_changed"][: len(keys)]
            keys, flags[:] = [keys[index] for index in np.flatnonzero(flags).tolist()], False
            deleted = (key for key in changed if key not in self.indices)
            yield from ((f"past/{json.dumps(key)}", None) for key in deleted)
        yield from ((f"past/{json.dumps(key)}", self.export(key)) for key in keys)

    def export(self, key: Key) -> bytes:
        index, series = self.indices[key], {}
        for number, field in enumerate(self._fields):
            room = self._samples[index][number].nbytes
            series[field] = self._live(index, number).tobytes().ljust(room, b"\0")
        clock = dict(zip(_CLOCK.names or (), self._heads["clock"][index].item(), strict=True))
        del clock["has_changed"]
        slots, due = self.queue(key)
        held = self.held.saved(slots, due, clock["released"]) if len(slots) else None
        return msgspec.msgpack.encode(_SavedPast(series, held, clock))

    def restore(
        self, key: Key, data: bytes, records: Reader, new_names: Mapping[str, str] | None = None
    ) -> None:
        """Take back what `export` gave, in place of any past that the key has.

        It may have been saved under other options: fields and features are found by name. The
        series of a field that is no longer lagged is dropped, and a new one starts empty.
        """
        saved, new_names = msgspec.msgpack.decode(data, type=_SavedPast), new_names or {}
        if saved.held and not self.horizon:
            raise ValueError("it holds events for a horizon, and there is none")
        if key in self.indices:
            self.delete([key])
        index = self.add(key, 0)
        self.models.past_bytes -= self._bytes(index)
        for name, value in (saved.clock | {"has_changed": True}).items():
            self._heads["clock"][name][index] = value
        for field, content in saved.series.items():
            if (field := new_names.get(field, field)) in self._fields:
                samples = np.frombuffer(content, SAMPLE)
                live = samples[: np.count_nonzero(samples["count"])]
                counts = np.diff(live["count"], prepend=0)
                if len(samples) < _FIRST_ROOM or (counts <= 0).any():
                    raise ValueError("a count is out of range")
                self._put(index, self._fields.index(field), live, len(samples))
        self.models.past_bytes += self._bytes(index)
        if saved.held:
            slots, due = self.held.restore(saved.held, records, new_names)
            queue = np.zeros(len(slots), SAMPLE)
            queue["value"], queue["time"] = slots, due
            self._put(index, -1, queue, max(2 * len(queue), _FIRST_ROOM))
            self.shared.held += len(queue)

    def _lookup(self, lag: Lag) -> tuple[int, ...]:
        is_mean = lag.kind == "rolling"
        age, span = (self.horizon, lag.age) if is_mean else (max(lag.age, self.horizon), 0)
        periods = (WEEK, DAY) if lag.age and not is_mean else ()
        period = next((period for period in periods if age % period == 0), 0)
        return self._fields.index(lag.field), lag.count, age, is_mean, span, period

    def _most_room(self, lags: list[Lag]) -> int:
        room = 4 * (max(lag.count for lag in lags) + SLACK)
        return max(room, _MOST_ROOM) if self.horizon or any(lag.age for lag in lags) else room

    def _empty_queue(self, key: Key) -> Ints:
        """Stop holding a key's events, and give their slots."""
        slots, _ = self.queue(key)
        series = self._heads["series"][self.indices[key], -1]
        series["first"] = series["end"]
        self.held.mark(slots, False)
        self.shared.held -= len(slots)
        return slots

    def _bytes(self, index: int) -> int:
        return self._heads.itemsize + sum(samples.nbytes for samples in self._samples[index][:-1])

    def _live(self, index: int, number: int) -> Samples:
        _, first, end, _ = self._heads["series"][index, number].item()
        return self._samples[index][number][first:end]

    def _put(self, index: int, number: int, live: Samples, room: int) -> None:
        samples = self._samples[index][number] = np.zeros(room, SAMPLE)
        samples[: len(live)] = live
        self._heads["series"][index, number] = samples.ctypes.data, 0, len(live), room

    def _set_heads(self, heads: NDArray[Any]) -> None:
        self._heads, self.shared.heads = heads, heads.ctypes.data

"""Pairing features with labels that come apart from them.

The join rewrites a batch as steps for the models: features become a request for a prediction,
whose ticket is kept, and their label becomes an event that is learned and scored by that ticket.
Whichever half comes first waits for the other, and the id of a finished pair is remembered, so
that a repeat teaches nothing.

The clock is the latest time that two events in a row have reached, so one wild timestamp moves
nothing. It is read for each event, and no decision depends on how events were batched.
"""

import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from streamfit.core.events import NO_TIME, Coded, Events, Floats, Ints, Schema
from streamfit.core.models import Models
from streamfit.core.shelf import NEVER, Shelf

_BEGINNING = -(2**62)
_SWEEPS_PER_TIMEOUT = 64
_FINISHED_PER_WAITING = 2
_NO_LABEL = float("nan")


@dataclass(frozen=True)
class Limits:
    timeout: int
    """Milliseconds of event time."""
    waiting: int


@dataclass(frozen=True)
class Joined:
    events: Events
    tickets: Floats
    slots: Ints
    rows: Ints
    """The row of the batch that caused each step."""
    refused: list[int]
    """Rows for which there was no room to wait."""
    outcomes: Counter[str]


@dataclass
class _Plan:
    rows: list[int] = field(default_factory=list)
    slots: list[int] = field(default_factory=list)
    labels: list[float] = field(default_factory=list)
    refused: list[int] = field(default_factory=list)
    outcomes: Counter[str] = field(default_factory=Counter)


class Join:
    def __init__(self, schema: Schema | None) -> None:
        self._labels = Shelf({"y": 1})
        self._finished = Shelf({})
        self._clock = self._last_time = self._swept = _BEGINNING
        self.expect(schema or Schema(()))

    def expect(self, schema: Schema) -> None:
        """Make room for features. Labels can come, and wait, before any event has named them."""
        widths = {"x": len(schema.features), "weight": 1, "ticket": Models.TICKET_SIZE}
        self._features = Shelf(widths, texts=1 + len(schema.categoricals))
        self._shelves = {"features": self._features, "labels": self._labels, "done": self._finished}

    def __len__(self) -> int:
        return len(self._features) + len(self._labels)

    def pair(self, events: Events, limits: Limits) -> Joined:
        """The steps for a batch. Learn them before the next call, which reuses their tickets."""
        assert events.time is not None
        clocks = self._tick(events.time)
        events = replace(events, time=np.where(events.time == NO_TIME, clocks, events.time))
        plan = self._plan(events, clocks, limits)
        rows, slots = np.array(plan.rows, np.int64), np.array(plan.slots, np.int64)
        labels = np.array(plan.labels, np.float64)
        asked = np.isnan(labels)
        self._store(events[rows[asked]], slots[asked])
        steps = self._fetch(events[rows], slots, labels)
        tickets = self._features.numbers["ticket"]
        return Joined(steps, tickets, slots, rows, plan.refused, plan.outcomes)

    def _tick(self, times: Ints) -> Ints:
        """The clock at each event."""
        timed = times != NO_TIME
        known = np.concatenate([[self._last_time], times[timed]])
        agreed = np.full(len(times), self._clock)
        agreed[timed] = np.minimum(known[1:], known[:-1])
        clocks: Ints = np.maximum(np.maximum.accumulate(agreed), self._clock)
        self._clock, self._last_time = int(clocks[-1]), int(known[-1])
        return clocks

    def _plan(self, events: Events, clocks: Ints, limits: Limits) -> _Plan:
        assert events.id is not None and events.time is not None
        arrivals = np.maximum(clocks, events.time)
        deadlines = np.where(arrivals == _BEGINNING, NEVER - 1, arrivals + limits.timeout)
        bare = np.zeros(len(events), bool) if events.label_only is None else events.label_only
        for shelf in self._shelves.values():
            shelf.reserve(len(events))
        plan = _Plan()
        waiting, early, finished = self._features.slots, self._labels.slots, self._finished.slots
        columns = (events.id, events.y, bare, clocks, deadlines)
        for row, (name, y, label_only, clock, deadline) in enumerate(
            zip(*(column.tolist() for column in columns), strict=True)
        ):
            slot = waiting.get(name)
            if slot is not None and self._features.is_overdue(slot, clock):
                self._features.take(name)
                plan.outcomes["expired"] += 1
                slot = None
            if slot is not None:
                if y != y:
                    plan.outcomes["repeat"] += 1
                    continue
            else:
                if name in finished or name in early:
                    y = self._recall(name, y, label_only, clock, plan)
                    if y is None:
                        plan.outcomes["repeat"] += 1
                        continue
                half = label_only or y != y
                if half and len(waiting) + len(early) >= limits.waiting:
                    self._sweep(clock, limits, plan)
                    if len(self) >= limits.waiting:
                        plan.refused.append(row)
                        continue
                if label_only:
                    self._labels.numbers["y"][self._labels.put(name, deadline)] = y
                    continue
                slot = self._features.put(name, deadline)
                plan.rows.append(row)
                plan.slots.append(slot)
                plan.labels.append(_NO_LABEL)
                if half:
                    continue
            plan.rows.append(row)
            plan.slots.append(slot)
            plan.labels.append(y)
            self._features.take(name)
            if len(finished) >= limits.waiting * _FINISHED_PER_WAITING:
                self._forget_oldest(clock, limits, plan)
            self._finished.put(name, deadline)
        self._sweep(self._clock, limits, plan)
        return plan

    def _recall(
        self, name: str, y: float, label_only: bool, clock: int, plan: _Plan
    ) -> float | None:
        """The label for an id that is finished or has an early label; None for a repeat."""
        if (slot := self._finished.slots.get(name)) is not None:
            if not self._finished.is_overdue(slot, clock):
                return None
            self._finished.take(name)
            return y
        slot = self._labels.slots[name]
        if self._labels.is_overdue(slot, clock):
            plan.outcomes["orphan"] += 1
        elif label_only:
            return None
        else:
            y = float(self._labels.numbers["y"][slot, 0])
        self._labels.take(name)
        return y

    def _sweep(self, clock: int, limits: Limits, plan: _Plan) -> None:
        """Drop what is overdue. That reads every slot, so it is done at round times only."""
        until = clock - clock % max(1, limits.timeout // _SWEEPS_PER_TIMEOUT)
        if until > self._swept:
            self._swept = until
            self._finished.expire(until)
            for outcome, shelf in (("expired", self._features), ("orphan", self._labels)):
                if count := len(shelf.expire(until)):
                    plan.outcomes[outcome] += count

    def _forget_oldest(self, clock: int, limits: Limits, plan: _Plan) -> None:
        self._sweep(clock, limits, plan)
        if (count := len(self._finished)) >= limits.waiting * _FINISHED_PER_WAITING:
            cut = np.partition(self._finished.deadlines, count // 8)[count // 8]
            plan.outcomes["forgotten"] += len(self._finished.expire(cut + 1))

    def _store(self, events: Events, slots: Ints) -> None:
        shelf = self._features
        shelf.numbers["x"][slots] = events.x
        shelf.numbers["weight"][slots, 0] = 1 if events.weight is None else events.weight
        for place, text in enumerate((events.key, *events.categories)):
            if text is not None:
                shelf.texts[slots, place] = np.array(text.names, object)[text.codes]

    def _fetch(self, causes: Events, slots: Ints, labels: Floats) -> Events:
        """Events with the time and id of their causes, and the features that are in their slots."""
        shelf = self._features
        return Events(
            x=shelf.numbers["x"].take(slots, axis=0),
            y=labels,
            weight=None if causes.weight is None else shelf.numbers["weight"][slots, 0],
            time=causes.time,
            key=None if causes.key is None else _coded(shelf.texts[slots, 0]),
            categories=tuple(_coded(texts) for texts in shelf.texts[slots, 1:].T),
            id=causes.id,
        )

    def parts(self, changed_only: bool) -> Iterator[tuple[str, bytes]]:
        yield "clock/0", json.dumps([self._clock, self._last_time, self._swept]).encode()
        for kind, shelf in self._shelves.items():
            for page, data in shelf.pages(changed_only):
                yield f"{kind}/{page}", data

    def restore(self, name: str, data: bytes) -> None:
        kind, _, page = name.partition("/")
        if kind == "clock":
            self._clock, self._last_time, self._swept = json.loads(data)
        else:
            self._shelves[kind].restore(int(page), data)


def _coded(texts: NDArray[np.object_]) -> Coded:
    codes: dict[str, int] = {}
    column = [codes.setdefault(text, len(codes)) for text in texts.tolist()]
    return Coded(np.array(column, np.int32), list(codes))

"""When each key and level was last seen, so that `--expire-after` can drop the idle ones.

Time comes only from the events. A batch is cut wherever the clock passes a sixteenth of the limit,
and that is when the idle are dropped. So batches and restarts change nothing.

One wrong timestamp must not drop every model. The clock therefore follows the earliest of three
events in a row, and a leap beyond the limit must be confirmed by many more.
"""

import json
from collections.abc import Iterable, Iterator
from typing import Annotated, NamedTuple

import msgspec
import numpy as np

from streamfit.errors import StreamfitError
from streamfit.events import NO_TIME, Coded, Events, Ints
from streamfit.model.carrying import without_levels
from streamfit.model.categories import OVERFLOW
from streamfit.model.models import Models
from streamfit.model.table import Key
from streamfit.model.terms.packing import header_of
from streamfit.native.jit import kernel

KIND = "seen"
"""Its parts are `seen/<key as JSON>`."""
TICKS = 16
LEAP_EVENTS = 50
_FURTHEST = 2**59
"""Kafka takes any timestamp, and sums of times must not overflow."""
_NOW, _LATEST, _LAST, _BEFORE_LAST, _STRAYS = range(5)
_UNSET = -4 * _FURTHEST

_Time = Annotated[int, msgspec.Meta(ge=_UNSET, le=2 * _FURTHEST)]
Clock = tuple[_Time, _Time, _Time, _Time, _Time]
"""Its time, the latest that it has had, the last two events' times, and a count of the events in
a row that were far ahead of it or, below 0, far behind."""
NEW_CLOCK = _UNSET, _UNSET, _UNSET, _UNSET, 0
_Levels = dict[str, dict[str, _Time]]
"""When each level was last seen, by category."""
_Counts = list[tuple[_Time, int]]
"""How many events a model's terms had learned at some times, oldest first. A level in a table
knows only the count at which it was last learned."""


class Step(NamedTuple):
    """Some events, up to the one that takes the clock to another tick if any does."""

    rows: slice
    clock: Clock
    before: int
    limit: int
    tick: int
    is_return: bool
    """Whether the clock has just begun, or leapt back from old events to where it had been."""

    @property
    def now(self) -> int:
        return self.clock[_NOW]

    @property
    def ends_tick(self) -> bool:
        return self.now // self.tick != self.before // self.tick

    @property
    def oldest(self) -> int:
        """What was last seen before this is idle."""
        return self.now // self.tick * self.tick - self.limit

    @property
    def furthest(self) -> int:
        """A later time is a mistake, and must not keep a key for ever."""
        return self.clock[_LATEST] + self.limit + self.tick


def steps(clock: Clock, times: Ints | None, limit: int) -> Iterator[Step]:
    if times is None:
        raise StreamfitError("--expire-after needs the events' times: give --time")
    start, tick, words = 0, max(1, limit // TICKS), np.array(clock)
    times = np.require(times, np.int64, ["C", "W"])
    while start < len(times):
        before, latest = words[[_NOW, _LATEST]].tolist()
        stop = start + _advance(words, times[start:], limit, tick)
        now = int(words[_NOW])
        has_leapt = now // tick - before // tick > limit // tick
        is_return = before == _UNSET or (has_leapt and now // tick <= (latest + limit) // tick)
        yield Step(slice(start, stop), tuple(words.tolist()), before, limit, tick, is_return)
        start = stop


class LastSeen:
    def __init__(self) -> None:
        self._keys: dict[Key, int] = {}
        self._levels: dict[Key, _Levels] = {}
        """Of the levels that had a column when their key was last looked at."""
        self._counts: dict[Key, _Counts] = {}
        self._changed: dict[Key, None] = {}
        self._unsaved: set[Key] = set()
        """The keys that have no part yet, so that deleting one is no change."""

    def note(self, events: Events, categories: Iterable[str], step: Step) -> None:
        """Take those events of a step that found a model. A late one counts as on time."""
        assert events.time is not None
        now, tick = step.before, step.tick
        # Rounded up, a key's time changes seldom, and so does its part.
        times = np.maximum(np.minimum(events.time, _FURTHEST), now) // tick * tick + tick - 1
        names: list[Key] = [None] if events.key is None else [*events.key.names]
        codes = np.zeros(len(events), int) if events.key is None else events.key.codes.astype(int)
        for code, time in _latest(codes, times):
            if time > self._keys.get(key := names[code], _UNSET):
                self._set(key, time)
        if self._levels:
            for category, column in zip(categories, events.categories, strict=True):
                self._note_levels(category, Coded(*column.distinct()), names, codes, times)

    def _set(self, key: Key, time: int) -> None:
        if key not in self._keys and key not in self._changed:
            self._unsaved.add(key)
        self._keys[key], self._changed[key] = time, None

    def _note_levels(
        self, category: str, column: Coded, keys: list[Key], codes: Ints, times: Ints
    ) -> None:
        width = len(column.names)
        for pair, time in _latest(codes * width + column.codes, times):
            key, name = keys[pair // width], column.names[pair % width]
            known = self._levels.get(key, {}).get(category, {})
            if time > known.get(name, time):
                known[name], self._changed[key] = time, None

    def idle_keys(self, keys: Iterable[Key], step: Step) -> list[Key]:
        """The keys to drop. Any of `keys` that has never been seen counts as seen now."""
        times, oldest, furthest = self._keys, step.oldest, step.furthest
        if step.is_return:
            self._renew(step.now)
        for key in [key for key in keys if key not in times]:
            self._set(key, step.now)
        for key in [key for key, time in times.items() if time > furthest]:
            self._set(key, furthest)
        return [key for key, time in times.items() if time < oldest and key is not None]

    def drop_idle_levels(self, models: Models, step: Step) -> int:
        """Look at the models of the keys that were seen in a step. Say how many levels went."""
        since = min(step.before, step.now) // step.tick * step.tick
        return sum(
            self._drop_columns(models, key, step) + self._drop_cells(models, key, step)
            for key, time in (self._keys.items() if models.schema.categoricals else ())
            if time >= since and models.index(key) is not None
        )

    def _drop_columns(self, models: Models, key: Key, step: Step) -> int:
        time, before, now = self._keys[key], self._levels.get(key, {}), dict[str, dict[str, int]]()
        idle, oldest = set(), step.oldest
        for level in models.levels(key):
            seen = min(time, before.get(level.category, {}).get(level.name, time))
            if seen < oldest and level.name != OVERFLOW:
                idle.add(level)
            else:
                now.setdefault(level.category, {})[level.name] = seen
        if now != before:
            self._levels[key], self._changed[key] = now, None
        if idle:
            models.replace(key, without_levels(models.entry(key), idle))
        return len(idle)

    def _drop_cells(self, models: Models, key: Key, step: Step) -> int:
        counts, now = self._counts.get(key, []), step.now
        if (terms := models.entry(key).terms) is None or (counts and now <= counts[-1][0]):
            return 0
        events = header_of(terms).events
        if not counts or events < counts[-1][1]:  # The model may have started again.
            counts = [(now, events)]
        elif events == counts[-1][1]:  # While it is paused or gets no labels, no level ages.
            counts = [(time + now - counts[-1][0], count) for time, count in counts]
        else:
            counts = [*counts, (now, events)]
        old = [count for time, count in counts if time < step.oldest]
        self._counts[key], self._changed[key] = counts[len(old) :], None
        if not old:
            return 0
        fewer, dropped = models.effects.without_idle_levels(terms, old[-1])
        if fewer is not terms:
            models.set_terms(key, fewer)
        return dropped

    def _renew(self, time: int) -> None:
        """Have nothing be older than this."""
        self._keys |= {key: time for key, seen in self._keys.items() if seen < time}
        for levels in self._levels.values():
            for times in levels.values():
                times |= {name: time for name, seen in times.items() if seen < time}
        self._counts = {}
        self._changed |= dict.fromkeys(self._keys)

    def carry(self, names: dict[str, str]) -> None:
        """Go on after a migration, which may have given the models new terms."""
        self._counts = {}
        for key, levels in self._levels.items():
            self._levels[key] = {names.get(name, name): own for name, own in levels.items()}

    def delete(self, keys: Iterable[Key]) -> None:
        for key in keys:
            self._levels.pop(key, None)
            self._counts.pop(key, None)
            if self._keys.pop(key, None) is not None:
                self._changed[key] = None
            if key in self._unsaved:
                self._unsaved.remove(key)
                del self._changed[key]

    def parts(self, changed_only: bool) -> Iterator[tuple[str, bytes | None]]:
        changed, self._changed, self._unsaved = self._changed, {}, set()
        for key in changed if changed_only else self._keys:
            seen = self._keys.get(key), self._levels.get(key, {}), self._counts.get(key, [])
            data = None if seen[0] is None else json.dumps(seen).encode()
            yield f"{KIND}/{json.dumps(key)}", data

    def restore(self, key: Key, data: bytes) -> None:
        saved = json.loads(bytes(data))
        self._keys[key], levels, counts = msgspec.convert(saved, tuple[_Time, _Levels, _Counts])
        if levels:
            self._levels[key] = levels
        if counts:
            self._counts[key] = counts


def _latest(codes: Ints, times: Ints) -> Iterator[tuple[int, int]]:
    """Each code with its latest time."""
    distinct, places = np.unique(codes, return_inverse=True)
    latest = np.full(len(distinct), _UNSET)
    np.maximum.at(latest, places, times)
    return zip(distinct.tolist(), latest.tolist(), strict=True)


@kernel
def _advance(clock: Ints, times: Ints, limit: int, tick: int) -> int:
    """Move a clock until it is in another tick, and say how many events that took."""
    began = clock[_NOW] // tick
    for row in range(len(times)):
        if times[row] == NO_TIME:
            continue
        time = max(-_FURTHEST, min(times[row], _FURTHEST))
        agreed = min(time, clock[_LAST], clock[_BEFORE_LAST])
        clock[_BEFORE_LAST], clock[_LAST] = clock[_LAST], time
        if clock[_NOW] != _UNSET and abs(agreed - clock[_NOW]) > limit:
            side = 1 if agreed > clock[_NOW] else -1
            clock[_STRAYS] = side * (max(side * clock[_STRAYS], 0) + 1)
            if abs(clock[_STRAYS]) == LEAP_EVENTS:
                clock[_NOW], clock[_STRAYS] = agreed, 0
        else:
            clock[_NOW], clock[_STRAYS] = max(clock[_NOW], agreed), 0
        clock[_LATEST] = max(clock[_LATEST], clock[_NOW])
        if clock[_NOW] // tick != began:
            return row + 1
    return len(times)

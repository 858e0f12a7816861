"""The traces and the journal of one state, within a budget of bytes.

All traces have an equal share of the budget, so many keys mean few points for each.
"""

import json
import struct
from collections.abc import Iterable, Iterator

import msgspec
import numpy as np

from streamfit.events import Floats
from streamfit.model.table import Key
from streamfit.state.history import trace
from streamfit.state.history.journal import Journal
from streamfit.state.history.trace import EVENTS, Columns

KINDS = "history", "journal"
"""Its parts are `history/<key as JSON>` and `journal`."""

MAX_POINTS = 400
_FEWEST_POINTS = 4
_OVERHEAD = 150
"""What a trace costs beside its bytes: its object and its place in a dict, or its part's frame."""


class SavedHistory:
    def __init__(self) -> None:
        self.journal = Journal()
        self._traces: dict[Key, bytearray] = {}
        self._unsent: set[Key] = set()
        self._share = 0

    def keys(self) -> list[Key]:
        return list(self._traces)

    def points(self, key: Key, columns: Columns, events: float) -> Floats:
        """The trace of a model that has learned this many events."""
        if key not in self._traces:
            return np.empty((0, columns.width))
        return trace.before(self._traces[key], columns, events)

    def add(self, points: Iterable[tuple[Key, Columns, bytes]], budget: int, evenly: bool) -> None:
        """Append a point to each of some traces. A key for which there is no room gets none."""
        for key, columns, point in points:
            header, own = trace.header(columns), self._traces.get(key)
            if own is None:
                if len(header) + _FEWEST_POINTS * len(point) > _share(
                    budget, len(self._traces) + 1
                ):
                    continue
                own = bytearray(header)
            elif not own.startswith(header) or _events(own[-len(point) :]) > _events(point):
                own = trace.encode(columns, trace.before(own, columns, _events(point) - 1))
            own += point
            self._traces[key] = own
            self._unsent.add(key)
            if len(own) > min(self._share or budget, len(header) + MAX_POINTS * len(point)):
                self._thin(key, _share(budget, len(self._traces)), evenly)
        before, self._share = self._share, _share(budget, len(self._traces))
        if self._share != before:
            for key in [key for key, own in self._traces.items() if len(own) > self._share]:
                self._thin(key, self._share, evenly)

    def _thin(self, key: Key, share: int, evenly: bool) -> None:
        """Leave room for some more points, so that thinning is rare."""
        columns, points = trace.decode(self._traces[key])
        room = min(MAX_POINTS, (share - len(trace.header(columns))) // points[0].nbytes)
        if room < 2:
            del self._traces[key]
        else:
            self._traces[key] = trace.encode(columns, trace.thinned(points, room * 3 // 4, evenly))
        self._unsent.add(key)

    def forget(self, keys: Iterable[Key]) -> None:
        """These keys' models are gone."""
        gone = set(keys)
        for key in gone:
            self._traces.pop(key, None)
        self._unsent -= gone
        self.journal.forget(gone)

    def parts(self, changed: Iterable[Key] | None) -> Iterator[tuple[str, bytes | None]]:
        """Every part or, given the keys of the models that changed, those that may have changed."""
        keys: Iterable[Key] = self._traces
        if changed is not None:
            keys = self._unsent | {key for key in changed if key not in self._traces}
            self._unsent = set()
        for key in keys:
            own = self._traces.get(key)
            yield f"history/{json.dumps(key)}", None if own is None else bytes(own)
        if self.journal != Journal():
            yield "journal", json.dumps(msgspec.to_builtins(self.journal)).encode()

    def restore(self, name: str, data: bytes) -> None:
        own = bytearray(data)
        if name == "journal":
            self.journal = msgspec.convert(json.loads(own), Journal)
            return
        key = json.loads(name.removeprefix("history/"))
        if not isinstance(key, Key) or not trace.decode(own)[1].size:
            raise ValueError("it is no trace")
        self._traces[key] = own


def _share(budget: int, traces: int) -> int:
    """It falls in steps of an eighth at most, so that a new key seldom disturbs the others."""
    step = 1 << max(0, traces.bit_length() - 4)
    return budget // max(1, -(-traces // step) * step) - _OVERHEAD


def _events(point: bytes | bytearray) -> float:
    return float(struct.unpack_from("d", point, 8 * EVENTS)[0])

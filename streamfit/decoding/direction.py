"""Noticing a file that lists its newest rows first, which a window of time cannot follow.

A model's clock only goes forward, so such a file would leave all its rows in the window. Only a
file's beginning is judged: late rows further on are ordinary. What has been seen of it is kept with
the conventions, which are all text, so that neither batches nor a restart change the verdict.
"""

import json
from typing import Any

import numpy as np

from streamfit.batches import NULL, Decoded, Messages, Table
from streamfit.errors import StreamfitError
from streamfit.events import Ints

_NAME = "direction"
_RISE = 3
"""A step forward in time outweighs this many steps back."""
_SURE = 8
"""The lead of steps back, or forward, that settles the direction."""
_FEWEST_OUTSIDE = 3
"""Fewer times than this before the first row's window may be slips."""


class DirectionCheck:
    def __init__(self, window_ms: int) -> None:
        self._window_ms = window_ms
        self._source: str | None = None

    def review(self, payload: Messages | Table, decoded: Decoded) -> dict[str, str]:
        """Give the conventions after a batch, or raise `StreamfitError`."""
        events, conventions = decoded.events, decoded.conventions
        if events.time is None or not len(events) or payload.are_labels:
            return conventions
        if isinstance(payload, Table):
            source, line = payload.source, int(payload.lines[decoded.rows[0]])
        elif payload.partitions[0] == NULL:
            source, line = payload.source_names[0], int(payload.offsets[decoded.rows[0]])
        else:
            return conventions  # A topic's partitions have no common order.
        seen = json.loads(conventions.get(_NAME, "null"))
        if seen is None or line <= seen["line"] or self._source not in (None, source):
            # Each model has its own clock, so the rows of one key are followed.
            key = None if events.key is None else events.key.names[events.key.codes[0]]
            first = int(events.time[0])
            seen = {"line": line, "key": key, "first": first, "last": first, "lead": 0, "out": 0}
        self._source = source
        if "lead" in seen:
            own = np.ones(len(events), bool) if events.label_only is None else ~events.label_only
            if events.key is not None:
                is_key = np.array([name == seen["key"] for name in events.key.names])
                own &= is_key[events.key.codes]
            if own.any():
                seen = self._followed(seen, events.time[own], source)
        return conventions | {_NAME: json.dumps(seen)}

    def _followed(self, seen: dict[str, Any], times: Ints, source: str) -> dict[str, Any]:
        steps = np.diff(times, prepend=seen["last"])
        lead = seen["lead"] + np.cumsum((steps < 0) - _RISE * (steps > 0))
        outside = seen["out"] + np.cumsum(times < seen["first"] - self._window_ms)
        is_forward = np.logical_or.accumulate(lead <= -_SURE)
        if (~is_forward & (lead >= _SURE) & (outside >= _FEWEST_OUTSIDE)).any():
            raise StreamfitError(
                f"{source} has its newest rows first, and lags, a horizon or a --window of time "
                "need the oldest first: sort the file by its time"
            )
        if is_forward[-1]:
            return {"line": seen["line"]}
        return seen | {"last": int(times[-1]), "lead": int(lead[-1]), "out": int(outside[-1])}

"""One model's past as bytes: a line of JSON that names the columns, and then rows of doubles.

A row is a *point*: the model's figures at one moment, and then three numbers for each coefficient,
which are SGD's value, the window fit's and its standard error. Points are only ever appended until
the trace is thinned, so a state topic is mostly sent just the last page.
"""

import functools
import json
from typing import NamedTuple

import msgspec
import numpy as np

from streamfit.events import Floats

EVENTS = 0
"""The first figure is always the model's count of events, which rises along a trace."""
PER_COEFFICIENT = 3


class Columns(NamedTuple):
    figures: tuple[str, ...]
    coefficients: tuple[str, ...]

    @property
    def width(self) -> int:
        return len(self.figures) + PER_COEFFICIENT * len(self.coefficients)

    def labels(self) -> list[tuple[str, int | None]]:
        estimates = ((name, i) for name in self.coefficients for i in range(PER_COEFFICIENT))
        return [*((name, None) for name in self.figures), *estimates]


@functools.lru_cache(maxsize=256)
def header(columns: Columns) -> bytes:
    return json.dumps(columns, separators=(",", ":")).encode() + b"\n"


def encode(columns: Columns, points: Floats) -> bytearray:
    return bytearray(header(columns) + points.tobytes())


def decode(trace: bytes | bytearray) -> tuple[Columns, Floats]:
    start = trace.index(b"\n")
    columns = _columns(bytes(trace[:start]))
    return columns, np.frombuffer(trace[start + 1 :]).reshape(-1, columns.width)


@functools.lru_cache(maxsize=256)
def _columns(line: bytes) -> Columns:
    return msgspec.convert(json.loads(line), Columns)


def before(trace: bytes | bytearray, columns: Columns, events: float) -> Floats:
    """The points up to a count of events, in these columns. A column that is new has NaN.

    Later points are those of a model that has since been reset or rolled back.
    """
    saved, points = decode(trace)
    points = points[points[:, EVENTS] <= events]
    if saved == columns:
        return points
    places = {label: place for place, label in enumerate(saved.labels())}
    padded = np.column_stack([points, np.full(len(points), np.nan)])
    return padded[:, [places.get(label, -1) for label in columns.labels()]]


def thinned(points: Floats, count: int, evenly: bool) -> Floats:
    """Keep the first and last points, and drop those that leave the smallest holes.

    Unless `evenly`, an old hole counts less, so that recent points stay close together.
    """
    while len(points) > max(count, 2):
        events = points[:, EVENTS]
        holes = events[2::2] - events[:-2:2]
        if not evenly:
            holes /= 1 + 2 * events[-1] - events[3 * len(events) // 4] - events[1:-1:2]
        dropped = holes.argsort(kind="stable")[: min(len(points) - count, len(points) // 4 or 1)]
        kept = np.ones(len(points), bool)
        kept[1 + 2 * dropped] = False
        points = points[kept]
    return points

"""Events that have their label and their prediction, and are held until the horizon has passed.

All keys share one table, so that the models find every prediction record in one array.
"""

from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamfit.events import Coded, Events, Floats, Ints, Schema
from streamfit.model.categories import OVERFLOW
from streamfit.model.state import RECORD_SIZE
from streamfit.native.migration import Reader
from streamfit.texts import Texts
from streamfit.transforms.slots import SlotTable
from streamfit.transforms.stored import rearranged, strings

_NUMBERS = "x", "y", "weight", "time", "last_period", "record"


class SavedEvents(msgspec.Struct):
    """One key's. The rows form a ring, so that a state topic is sent only those that are new."""

    numbers: dict[str, bytes]
    levels: list[str]
    features: tuple[str, ...]
    categoricals: tuple[str, ...]
    first: int
    count: int


class HeldEvents:
    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._table = SlotTable(
            x=np.empty((0, len(schema.features))),
            y=np.empty(0),
            weight=np.empty(0),
            time=np.empty(0, np.int64),
            last_period=np.empty(0),
            record=np.empty((0, RECORD_SIZE)),
            levels=np.empty((0, len(schema.categoricals)), object),
        )

    @property
    def records(self) -> Floats:
        return self._table.columns["record"]

    def spare(self, count: int) -> Ints:
        """Slots to write to. They stay spare unless they are marked."""
        return self._table.reserve(count).spare[:count]

    def mark(self, slots: Ints, used: bool) -> None:
        self._table.slots.used[slots] = used

    def store(self, events: Events, slots: Ints) -> None:
        columns = self._table.columns
        columns["x"][slots], columns["y"][slots] = events.x, events.y
        columns["weight"][slots] = 1 if events.weight is None else events.weight
        columns["time"][slots] = events.time if events.feature_time is None else events.feature_time
        columns["last_period"][slots] = events.last_period
        for place, levels in enumerate(events.categories):
            columns["levels"][slots, place] = strings(levels)

    def fetch(self, slots: Ints, keys: list[Any], codes: Ints, roles: Ints | None = None) -> Events:
        """The events in these slots, whose keys are `keys[codes[i]]`."""
        columns = self._table.columns
        return Events(
            **{name: columns[name].take(slots, axis=0) for name in _NUMBERS[:-1]},
            categories=tuple(map(Texts.of, columns["levels"][slots].T.tolist())),
            key=None if keys == [None] else Coded(codes.astype(np.int32), keys),
            role=roles,
        )

    def saved(self, slots: Ints, due: Ints, released: int) -> SavedEvents:
        """`due` are the times by which they are queued, and `released` how many went before."""
        columns, count = self._table.columns, len(slots)
        grain = 1 << max(0, count.bit_length() - 4)
        size = -(-count // grain) * grain
        places, numbers = (released + np.arange(count)) % size, {}
        for name in (*_NUMBERS, "due"):
            rows = due if name == "due" else columns[name][slots]
            ring = np.zeros((size, *rows.shape[1:]), rows.dtype)
            ring[places] = rows
            numbers[name] = ring.tobytes()
        levels, schema = columns["levels"][slots].ravel().tolist(), self._schema
        first = released % size
        return SavedEvents(numbers, levels, schema.features, schema.categoricals, first, count)

    def restore(
        self, saved: SavedEvents, records: Reader, new_names: Mapping[str, str]
    ) -> tuple[Ints, Ints]:
        """Take back what `saved` gave, and give its slots and their times in the queue."""
        due = np.frombuffer(saved.numbers["due"], np.int64)
        if not 0 < saved.count <= len(due):
            raise ValueError("a count is out of range")
        places = (saved.first + np.arange(saved.count)) % len(due)
        slots, columns, schema = self.spare(saved.count), self._table.columns, self._schema

        def rows(name: str, dtype: type, *shape: int) -> NDArray[Any]:
            return np.frombuffer(saved.numbers[name], dtype).reshape(len(due), *shape)[places]

        for name in _NUMBERS[1:-1]:
            columns[name][slots] = rows(name, columns[name].dtype.type)
        read = records.read(rows("record", np.uint8, records.bytes))
        columns["record"][slots] = np.frombuffer(read, np.float64).reshape(-1, RECORD_SIZE)
        x = rows("x", np.float64, len(saved.features))
        columns["x"][slots] = rearranged(x, saved.features, schema.features, new_names, np.nan)
        levels = np.array(saved.levels, object).reshape(saved.count, len(saved.categoricals))
        columns["levels"][slots] = rearranged(
            levels, saved.categoricals, schema.categoricals, new_names, OVERFLOW
        )
        self.mark(slots, True)
        return slots, due[places]

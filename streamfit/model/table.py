"""Where the models are kept, and how much memory they may take.

Each model is counted at the size that it will have with a full window, so the limit holds however
long the models go on learning. It only ever refuses growth: a trained model is never dropped.
"""

import itertools
import json
import struct
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from streamfit.config.model import ModelOptions
from streamfit.errors import StreamfitError
from streamfit.events import Floats, Ints
from streamfit.model import buffers
from streamfit.model.alarms import Alarm
from streamfit.model.categories import CategoryLevel
from streamfit.model.context import KernelContext
from streamfit.model.shapes import Dimensions
from streamfit.model.state import VERSION, Model
from streamfit.native.structs import address

MEGABYTE = 10**6
_HEADER = struct.Struct("<II")
"""The version, and the length of the JSON that comes before the slab."""


@dataclass(slots=True)
class ModelEntry:
    """One model: its numbers, and the text that goes with them."""

    buffer: Floats
    levels: list[CategoryLevel] = field(default_factory=list)
    alarms: list[Alarm] = field(default_factory=list)

    @property
    def model(self) -> Model:
        return Model.from_buffer(self.buffer.data)

    def to_bytes(self) -> bytes:
        text = json.dumps([self.levels, [alarm.as_dict() for alarm in self.alarms]]).encode()
        return b"".join((_HEADER.pack(VERSION, len(text)), text, self.buffer.data))

    @classmethod
    def from_bytes(cls, saved: bytes, features: int) -> "ModelEntry":
        try:
            version, length = _HEADER.unpack_from(saved)
            if version > VERSION:
                raise StreamfitError("a newer release saved this model: upgrade streamfit")
            start = _HEADER.size + length
            levels, alarms = json.loads(bytes(saved[_HEADER.size : start]))
            numbers = np.frombuffer(saved, np.float64, offset=start)
            buffer = buffers.copied(numbers, len(numbers))
            if not buffers.is_sound(buffer) or buffers.dimensions_of(
                buffer
            ).size != 1 + features + len(levels):
                raise ValueError("the numbers do not fit the features")
            return cls(
                buffer, [CategoryLevel(*pair) for pair in levels], [*map(Alarm.from_dict, alarms)]
            )
        except StreamfitError:
            raise
        except (struct.error, ValueError, TypeError, KeyError) as error:
            raise StreamfitError(
                "a saved model is damaged or was made for other features: use an earlier checkpoint"
            ) from error


class ModelTable:
    """The models by key and by index, with the table of addresses that kernels read."""

    def __init__(self, options: ModelOptions, context: KernelContext) -> None:
        self._options, self._context = options, context
        self.keys: list[str | None] = []
        self.indices: dict[str | None, int] = {}
        self.entries: list[ModelEntry] = []
        self._set_columns(np.zeros((3, 0), np.int64))
        self._serials = itertools.count()
        self._deleted: dict[str | None, None] = {}
        self.reserved = 0
        self.smallest = 1 + len(context.features)
        if (needed := self._full_bytes(self.smallest)) > options.max_memory * MEGABYTE:
            raise StreamfitError(
                f"a model with {self.smallest - 1} features and this window needs "
                f"{needed // MEGABYTE + 1} MB: raise --refit-every or --max-memory"
            )

    def has_room_for_model(self, sharing: "set[ModelTable]") -> bool:
        """Whether one more model fits. The stores in `sharing` have the limits in common."""
        few_enough = sum(len(store.entries) for store in sharing) < self._options.max_models
        return few_enough and self._fits(self._full_bytes(self.smallest), sharing)

    def has_room_for_level(self, index: int, sharing: "set[ModelTable]") -> bool:
        size = self.smallest + len(self.entries[index].levels)
        return self._fits(self._full_bytes(size + 1) - self._full_bytes(size), sharing)

    def _fits(self, more: int, sharing: "set[ModelTable]") -> bool:
        reserved = sum(store.reserved for store in sharing)
        return reserved + more <= self._options.max_memory * MEGABYTE

    def put(self, key: str | None, entry: ModelEntry) -> int:
        """Add a key's model, or replace it, and give its index."""
        index = self.indices.setdefault(key, len(self.keys))
        if index == len(self.keys):
            self.keys.append(key)
            self.entries.append(entry)
            if index == len(self.addresses):
                self._set_columns(np.pad(self._columns, ((0, 0), (0, index + 16))))
            self.serials[index] = next(self._serials)
        else:
            self.reserved -= self._full_bytes(self.smallest + len(self.entries[index].levels))
            self.entries[index] = entry
        size = self.smallest + len(entry.levels)
        self.reserved += self._full_bytes(size)
        self._context.make_room(size)
        self.addresses[index] = address(entry.buffer)
        return index

    def delete(self, keys: Iterable[str | None]) -> None:
        kept = np.ones(len(self.keys), bool)
        for key in keys:
            if (index := self.indices.pop(key, None)) is not None:
                kept[index], self._deleted[key] = False, None
                self.reserved -= self._full_bytes(self.smallest + len(self.entries[index].levels))
        if not kept.all():
            self.keys = list(itertools.compress(self.keys, kept))
            self.entries = list(itertools.compress(self.entries, kept))
            self.indices = {key: index for index, key in enumerate(self.keys)}
            self._set_columns(self._columns.take(np.flatnonzero(kept), axis=1))

    def take_changed(self) -> list[str | None]:
        changed = np.flatnonzero(self.changed)
        self.changed[changed] = False
        keys, self._deleted = self._deleted, {}
        return list(keys | dict.fromkeys(self.keys[index] for index in changed.tolist()))

    def _set_columns(self, columns: Ints) -> None:
        self._columns = columns
        self.serials: Ints
        self.addresses, self.changed, self.serials = columns
        self._context.shared.point("addresses", self.addresses).point("changed", self.changed)

    def _full_bytes(self, size: int) -> int:
        return 8 * buffers.layout(Model, Dimensions(size, self._options.window_blocks)).length

"""Where the models are kept, and how much memory they may take.

Each model is counted at the size that it will have with a full window, so the limit holds however
long the models go on learning. It only ever refuses growth: it never drops a trained model.
"""

import dataclasses
import itertools
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from streamfit.config.model import ModelOptions
from streamfit.errors import StreamfitError
from streamfit.events import Floats, Ints, Schema
from streamfit.model import buffers
from streamfit.model.context import KernelContext
from streamfit.model.entry import ModelEntry
from streamfit.model.shapes import Dimensions
from streamfit.model.state import Model
from streamfit.native.layouts import arrangement
from streamfit.native.memory import release_free_memory
from streamfit.native.migration import Reader
from streamfit.native.structs import address

Key = str | None
MEGABYTE = 10**6
_COLUMNS = 5


class ModelTable:
    """The models by key and by index, with the table of addresses that kernels read."""

    def __init__(self, options: ModelOptions, schema: Schema, target: str = "y") -> None:
        self.options, self.schema, self.target = options, schema, target
        self.context = KernelContext(options, schema)
        self.neighbours: Sequence[ModelTable] = []
        """Others whose models count towards the limits on models and memory."""
        self.past_bytes = self.new_past_bytes = 0
        """What the keys' pasts count for in the limit on memory, and what one more will."""
        self._indices: dict[Key, int] = {}
        """In order of index."""
        self._entries: list[ModelEntry] = []
        self._deleted: dict[Key, None] = {}
        self._set_columns(np.zeros((_COLUMNS, 0), np.int64))
        self._next_serial = self._reserved = 0
        self._smallest, self._most_blocks = 1 + len(schema.features), options.window_blocks
        if (needed := self._full_bytes(0)) > options.max_memory * MEGABYTE:
            raise StreamfitError(
                f"a model with {len(schema.features)} features and this window needs "
                f"{needed // MEGABYTE + 1} MB: raise --refit-every or --max-memory"
            )
        self._blank = buffers.new_model(self._smallest)
        self.context.shared.blank = address(self._blank)

    def __len__(self) -> int:
        return len(self._entries)

    def keys(self) -> list[Key]:
        """The keys, in order of index."""
        return list(self._indices)

    def index(self, key: Key) -> int | None:
        return self._indices.get(key)

    @property
    def serials(self) -> Ints:
        """A number for each model, by index. They rise, and no later model gets one again."""
        return np.asarray(self._serials[: len(self)])

    def export(self, key: Key) -> bytes:
        """The whole state of one model."""
        return self._entries[self._indices[key]].to_bytes()

    def restore(self, key: Key, saved: bytes, readers: Mapping[int, Reader]) -> None:
        """Take back what `export` gave. The limits on models and memory never refuse it."""
        self._put(key, ModelEntry.from_bytes(saved, readers, self.schema, self._most_blocks))

    def delete(self, keys: Iterable[Key]) -> None:
        """Drop these keys' models, if they have any. The others keep their order."""
        kept = np.ones(len(self), bool)
        for key in keys:
            if (index := self._indices.pop(key, None)) is not None:
                kept[index], self._deleted[key] = False, None
                self._reserved -= int(self._sizes[index])
        if not kept.all():
            self._entries = list(itertools.compress(self._entries, kept))
            self._indices = {key: index for index, key in enumerate(self._indices)}
            self._set_columns(self._columns.take(np.flatnonzero(kept), axis=1))

    def mark_changed(self, keys: Iterable[Key]) -> None:
        """Have `take_changed` report these keys, whether or not they have models."""
        self._deleted |= dict.fromkeys(keys)

    def take_changed(self) -> list[Key]:
        """The keys whose models have changed, or were deleted, since the last call."""
        changed, keys = np.flatnonzero(self._changed).tolist(), self.keys()
        self._changed[:] = False
        deleted, self._deleted = self._deleted, {}
        return list(deleted | dict.fromkeys(keys[index] for index in changed))

    def may_grow(self, more_bytes: int) -> bool:
        """Whether the limit on memory leaves room for this much more."""
        return self._has_room(0, more_bytes)

    def set_terms(self, key: Key, terms: Floats | None) -> None:
        """Give a model another buffer of terms. The limit on memory counts it, and is not asked."""
        index = self._put(key, dataclasses.replace(self._entries[self._indices[key]], terms=terms))
        self._changed[index] = True

    def _has_room(self, more_models: int, more_bytes: int) -> bool:
        sharing = {self, *self.neighbours}
        if more_models and sum(map(len, sharing)) + more_models > self.options.max_models:
            return False
        reserved = sum(table._reserved + table.past_bytes for table in sharing)
        more_bytes += more_models * self.new_past_bytes
        return reserved + more_bytes <= self.options.max_memory * MEGABYTE

    def _full_bytes(self, levels: int) -> int:
        return arrangement(Model, Dimensions(self._smallest + levels, self._most_blocks)).bytes

    def _put(self, key: Key, entry: ModelEntry) -> int:
        """Add a key's model, or replace it, and give its index."""
        index, levels = self._indices.setdefault(key, len(self._entries)), len(entry.levels)
        if index == len(self._addresses):
            self._set_columns(np.pad(self._columns, [(0, 0), (0, index + 16)]))
        if index == len(self._entries):
            self._entries.append(entry)
            self._serials[index], self._next_serial = self._next_serial, self._next_serial + 1
        else:
            self._entries[index] = entry
        size = self._full_bytes(levels) + entry.terms_bytes
        self._reserved += size - int(self._sizes[index])
        self._sizes[index] = size
        self.context.make_room(self._smallest + levels)
        self._addresses[index] = address(entry.buffer)
        self._term_addresses[index] = 0 if entry.terms is None else address(entry.terms)
        release_free_memory()
        return index

    def _set_columns(self, columns: Ints) -> None:
        self._columns = columns
        self._addresses, self._term_addresses, self._changed, self._serials, self._sizes = columns
        self.context.shared.point("addresses", self._addresses).point("changed", self._changed)

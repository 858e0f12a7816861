"""Reading a struct that was saved in another layout.

Fields are copied by name, so adding, removing or reordering them needs no code: a new field takes
its default. To rename a field or change its meaning, add a `Migration` to its struct.
"""

import functools
import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from streamfit.errors import StreamfitError
from streamfit.native.layouts import Arrangement, Bytes, Layout, Place, arrangement, declaration
from streamfit.native.structs import Struct, aligned_copy

Source = Place | Callable[[NDArray[Any]], NDArray[Any]]
"""Gives a field's values from an old buffer."""
T = TypeVar("T")


class Copier:
    """Fills new buffers from old ones. An array that has another shape keeps its first corner."""

    def __init__(self, pairs: Iterable[tuple[Source, Place]], new: Arrangement) -> None:
        self._new = new
        self._runs: list[list[int]] = []
        """Start, stop and shift of bytes that are copied as they are."""
        self._others: list[tuple[Source, Place]] = []
        for source, target in sorted(pairs, key=lambda pair: pair[1].start):
            if not (isinstance(source, Place) and _starts_with(target, source)):
                self._others.append((source, target))
            elif self._runs and self._runs[-1][1:] == [source.start, target.start - source.start]:
                self._runs[-1][1] = source.stop
            else:
                self._runs.append([source.start, source.stop, target.start - source.start])

    def __call__(self, old: NDArray[Any]) -> NDArray[np.float64]:
        new = self._new.blank(*old.shape[:-1])
        old_bytes, new_bytes = old.view(np.uint8).T, new.view(np.uint8).T
        for start, stop, shift in self._runs:
            new_bytes[start + shift : stop + shift] = old_bytes[start:stop]
        for source, target in self._others:
            values, (rows, columns) = source(old), target.shape
            corner = target(new)[..., : values.shape[-2], : values.shape[-1]]
            corner[...] = values[..., :rows, :columns]
        return self._new.linked(new)


def _starts_with(target: Place, source: Place) -> bool:
    """Whether the source's bytes belong at the start of the target's, just as they are."""
    (rows, columns), (new_rows, new_columns) = source.shape, target.shape
    aligned = columns == new_columns or (rows == 1 and columns < new_columns)
    return source.type == target.type and rows <= new_rows and aligned


class Reader:
    """Reads buffers of a saved layout as a struct of today. Damage raises `ValueError`."""

    def __init__(self, cls: type[Struct], layout: Layout) -> None:
        self._cls, self._layout = cls, layout
        self.bytes, self._matches = layout.bytes, layout == declaration(cls).layout
        self._arrays = [field for field in layout.fields if field.type == "array"]
        self._pointers = np.array([field.offset // 8 for field in self._arrays], np.int64)
        self._scalars = {f.path: f.place() for f in layout.fields if f.type != "array"}
        self.scalars = self._migrated(self._scalars)
        """By today's paths. They tell a buffer's dimensions."""
        self._copiers: dict[tuple[Any, int, bytes], Copier] = {}

    def read(self, data: Bytes, dimensions: Any = None) -> NDArray[np.float64]:
        new, words, length = arrangement(self._cls, dimensions), data.view(np.int64), data.shape[-1]
        same_size = self._matches and length == new.bytes
        if same_size and words.take(new.pointers, -1).tobytes() == new.distances.tobytes():
            return aligned_copy(data.view(np.float64))
        distances = words[..., self._pointers].ravel()
        key = dimensions, length, distances.tobytes()
        if key not in self._copiers:
            arrays = zip(self._arrays, distances.tolist(), strict=True)
            places = self._scalars | {f.path: f.place(dimensions, d) for f, d in arrays}
            edges = [0, *itertools.chain(*sorted(place[2:] for place in places.values())), length]
            if edges != sorted(edges) or max(edges[-2], self.bytes) != length:
                raise ValueError("its numbers do not fit their layout")
            sources = self._migrated(places)
            pairs = ((sources[path], new.places[path]) for path in new.places if path in sources)
            self._copiers[key] = Copier(pairs, new)
        return self._copiers[key](data)

    def _migrated(self, places: Mapping[str, Source]) -> Mapping[str, Source]:
        """Bring each component up to its version, the outer ones first."""
        versions = self._layout.versions
        for path, migrations in declaration(self._cls).migrations.items():
            prefix, done = path and f"{path}.", max(versions.get(path, 1) - 1, 0)
            if done > len(migrations):
                raise StreamfitError("a newer release saved this state: upgrade streamfit")
            for migration in migrations[done:]:
                old = {p.removeprefix(prefix): s for p, s in places.items() if p.startswith(prefix)}
                versions = _renamed(versions, prefix, migration.renamed)
                places = _renamed(places, prefix, migration.renamed)
                for name, compute in migration.computed.items() if old else ():
                    places[prefix + name] = functools.partial(_computed, compute, old)
        return places


def _renamed(by_path: Mapping[str, T], prefix: str, names: Mapping[str, str]) -> dict[str, T]:
    def new_path(path: str) -> str:
        name, dot, rest = path.removeprefix(prefix).partition(".")
        return prefix + names.get(name, name) + dot + rest if path.startswith(prefix) else path

    return {new_path(path): value for path, value in by_path.items()}


def _computed(compute: Callable[..., Any], old: Mapping[str, Source], data: Bytes) -> Any:
    return compute(lambda name: old[name](data))

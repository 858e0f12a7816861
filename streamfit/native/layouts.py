"""Where a struct's fields and arrays lie in one buffer.

A `Layout` is plain data, and is saved beside the buffers that it describes. An array's shape may
name a dimension, as in `("size+3", "stride")`, so one layout serves buffers of all sizes.
"""

import ctypes
import functools
import math
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple, get_type_hints

import msgspec
import numpy as np
from numpy.typing import NDArray

from streamfit.native.bounds import ADDRESSES
from streamfit.native.lanes import LANES, Doubles, Lanes
from streamfit.native.structs import LINE, Struct, aligned_zeros

Bytes = NDArray[np.uint8]
"""One buffer, or a row for each of many."""

HOT, LAST = "hot", "last"
"""Marks for arrays. Those that every event writes lie together, so that it changes few pages of a
saved model. The last can grow and leave the others where they are."""

_TYPES = {int: "int64", np.int32: "int32", float: "float64", Lanes: "float64", Doubles: "array"}


class Place(NamedTuple):
    """The bytes of a field, or of an array. Called with a buffer, it gives a view of them."""

    type: str
    shape: tuple[int, ...]
    start: int
    stop: int

    def __call__(self, data: NDArray[Any]) -> NDArray[Any]:
        if data.ndim == 1:
            return np.ndarray(self.shape, self.type, data, self.start)
        return (
            data.view(np.uint8)[:, self.start : self.stop].view(self.type).reshape(-1, *self.shape)
        )


class Field(NamedTuple):
    path: str
    type: Literal["int32", "int64", "float64", "array"]
    """An `array` is of doubles, and the field holds the distance in bytes from itself to them."""
    shape: tuple[int | str, ...]
    offset: int

    def place(self, dimensions: Any = None, distance: int = 0) -> Place:
        """Its shape is given as rows and columns, however few of them there are."""
        shape = (1, 1, *(_extent(extent, dimensions) for extent in self.shape))[-2:]
        kind, start = self.type.replace("array", "float64"), self.offset + distance
        return Place(kind, shape, start, start + math.prod(shape) * (4 if kind == "int32" else 8))


def _extent(extent: int | str, dimensions: Any) -> int:
    if isinstance(extent, int):
        return extent
    name, _, more = extent.partition("+")
    return int(getattr(dimensions, name)) + int(more or 0)


class Layout(msgspec.Struct, frozen=True):
    bytes: int
    """The size of the struct, without its arrays."""
    fields: tuple[Field, ...]
    versions: dict[str, int] = {}
    """Of each component that has had a migration, by its path."""


class Declaration:
    """What a struct and its components declare, by paths such as `sgd.slopes`."""

    def __init__(self, cls: type[Struct]) -> None:
        self.components: dict[str, type[Struct]] = {}
        self.defaults: dict[str, float] = {}
        self.arrays: dict[Field, list[Any]] = {}
        """With their marks."""
        fields = tuple(self._walk(cls, "", 0))
        versions = {p: 1 + len(c.migrations) for p, c in self.components.items() if c.migrations}
        self.layout = Layout(ctypes.sizeof(cls), fields, versions)
        self.scalars = {field.path: field.place() for field in fields if field.type != "array"}

    def _walk(self, cls: type[Struct], prefix: str, start: int) -> Iterator[Field]:
        self.components[prefix.removesuffix(".")] = cls
        self.defaults |= {prefix + name: value for name, value in cls.defaults.items()}
        for name, hint in get_type_hints(cls, include_extras=True).items():
            kind, offset = getattr(hint, "__origin__", hint), start + getattr(cls, name).offset
            if issubclass(kind, Struct):
                yield from self._walk(kind, f"{prefix}{name}.", offset)
                continue
            shape, *marks = hint.__metadata__ if kind is Doubles else [(LANES,) * (kind is Lanes)]
            field = Field(prefix + name, _TYPES[kind], shape, offset)  # type: ignore[arg-type]
            if kind is Doubles:
                self.arrays[field] = marks
            yield field


declaration = functools.cache(Declaration)


class Arrangement:
    """The buffer of a struct with given dimensions: the struct, and then its arrays."""

    def __init__(self, cls: type[Struct], dimensions: Any = None) -> None:
        declared = declaration(cls)
        self._defaults, self.places = declared.defaults, declared.scalars.copy()
        ranked = []
        for field, marks in declared.arrays.items():
            ragged = _extent(field.shape[-1], dimensions) % LANES > 0
            ranked.append(((LAST in marks, HOT not in marks, ragged), field))
        end, pointers = declared.layout.bytes, {}
        for (*_, ragged), field in sorted(ranked, key=lambda pair: pair[0]):
            # Rows of whole `Lanes` start on a cache line.
            distance = end + (0 if ragged else -end % LINE) - field.offset
            self.places[field.path] = place = field.place(dimensions, distance)
            end = place.stop
            for i, value in enumerate((distance, distance, end - field.offset)[:ADDRESSES]):
                pointers[field.offset // 8 + i] = value
        self.bytes, self.pointers = end, np.fromiter(pointers, np.int64)
        self.distances = np.fromiter(pointers.values(), np.int64)

    def blank(self, *rows: int) -> NDArray[np.float64]:
        """A buffer, or rows of them, in which each field has its default."""
        buffer = aligned_zeros(math.prod(rows) * self.bytes // 8).reshape(*rows, self.bytes // 8)
        buffer.view(np.int64)[..., self.pointers] = self.distances
        for path, value in self._defaults.items():
            self.places[path](buffer)[...] = value
        return buffer


arrangement = functools.lru_cache(maxsize=2048)(Arrangement)

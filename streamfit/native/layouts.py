"""Where a struct's fields and arrays lie in one buffer.

A `Layout` is plain data, and is saved beside the buffers that it describes. An array's shape may
name a dimension, as in `("size+3", "stride")`, so one layout serves buffers of all sizes.
"""

import ctypes
import functools
import math
from collections.abc import Callable, Iterator, Mapping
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


class Migration(NamedTuple):
    """What takes a saved struct from one of its versions to the next.

    A struct lists its `migrations`, oldest first. Its version is 1 more than their number.
    """

    renamed: Mapping[str, str] = {}
    """The new name for each old one."""
    computed: Mapping[str, Callable[[Callable[[str], NDArray[Any]]], NDArray[Any]]] = {}
    """Fields that are worked out from the old ones: `{"variance": lambda old: old("sd") ** 2}`."""


def each(value: float) -> Any:
    """The default of each number in some `Lanes` or `Doubles`, new columns included."""
    return value


class Place(NamedTuple):
    """The bytes of a field, or of an array. Called with a buffer, it gives a view of them."""

    type: str
    shape: tuple[int, int]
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
        rows, columns = shape = _rows_and_columns(self.shape, dimensions)
        kind, start = "float64" if self.type == "array" else self.type, self.offset + distance
        return Place(kind, shape, start, start + rows * columns * (4 if kind == "int32" else 8))

    def is_ragged(self, dimensions: Any) -> bool:
        return _rows_and_columns(self.shape, dimensions)[1] % LANES > 0


@functools.lru_cache(maxsize=256)
def _rows_and_columns(shape: tuple[int | str, ...], dimensions: Any) -> tuple[int, int]:
    if len(shape) > 2:
        raise ValueError(f"an array has only rows and columns, so it cannot have the shape {shape}")
    rows, columns = (_extent(extent, dimensions) for extent in (1, 1, *shape)[-2:])
    return rows, columns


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
        self.migrations: dict[str, tuple[Migration, ...]] = {}
        """Of each component, the outer ones first."""
        self.defaults: dict[str, float] = {}
        self.arrays: dict[Field, list[Any]] = {}
        """With their marks."""
        fields = tuple(self._walk(cls, "", 0))
        versions = {path: 1 + len(steps) for path, steps in self.migrations.items() if steps}
        self.layout = Layout(ctypes.sizeof(cls), fields, versions)
        self.scalars = {field.path: field.place() for field in fields if field.type != "array"}

    def _walk(self, cls: type[Struct], prefix: str, start: int) -> Iterator[Field]:
        self.migrations[prefix.removesuffix(".")] = getattr(cls, "migrations", ())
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
        ranked = sorted(
            (LAST in marks, HOT not in marks, field.is_ragged(dimensions), order, field)
            for order, (field, marks) in enumerate(declared.arrays.items())
        )
        end, pointers = declared.layout.bytes, {}
        for _, _, ragged, _, field in ranked:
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
        for path, value in self._defaults.items():
            self.places[path](buffer)[...] = value
        return self.linked(buffer)

    def linked(self, buffer: NDArray[np.float64]) -> NDArray[np.float64]:
        """Aim the struct's pointers at its arrays."""
        buffer.view(np.int64)[..., self.pointers] = self.distances
        return buffer


arrangement = functools.lru_cache(maxsize=2048)(Arrangement)

"""Making, growing and checking the buffers that hold a struct and its arrays."""

import ctypes
import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple, get_type_hints

import numpy as np

from streamfit.core.events import Floats, Ints
from streamfit.core.lanes import LANES
from streamfit.core.score import FIRST_FACTOR
from streamfit.core.shapes import CHUNK, Shape
from streamfit.core.state import Model
from streamfit.core.structs import Struct, aligned_zeros

FIRST_ROOM = 1
NEW_LEVEL_PRECISION = 100.0


class Layout(NamedTuple):
    length: int
    arrays: dict[str, tuple[slice, tuple[int, int]]]
    """The place and shape of each array, by a path such as `sgd.slopes`."""
    pointers: Ints
    distances: Ints

    def blank(self) -> Floats:
        slab = aligned_zeros(self.length)
        slab.view(np.int64)[self.pointers] = self.distances
        return slab

    def array(self, slab: Floats, path: str) -> Floats:
        place, shape = self.arrays[path]
        return slab[place].reshape(shape)


@functools.cache
def _array_fields(cls: type[Struct]) -> list[tuple[str, int, Any]]:
    """The path, the pointer's place and the shape rule of each array in a struct."""

    def walk(owner: type[Struct], prefix: str, start: int) -> Iterator[tuple[str, int, Any]]:
        for name, hint in get_type_hints(owner, include_extras=True).items():
            place = start + getattr(owner, name).offset // 8
            if hasattr(hint, "__metadata__"):
                yield prefix + name, place, hint.__metadata__[0]
            elif issubclass(hint, Struct):
                yield from walk(hint, f"{prefix}{name}.", place)

    return list(walk(cls, "", 0))


@functools.lru_cache(maxsize=4096)
def layout(cls: type[Struct], shape: Shape) -> Layout:
    end, arrays, pointers, distances = ctypes.sizeof(cls) // 8, {}, [], []
    end += -end % LANES
    # Arrays of whole `Lanes` go first, where they all start on a cache line.
    fields = sorted(_array_fields(cls), key=lambda field: field[2](shape)[1] % LANES > 0)
    for path, pointer, rule in fields:
        start, end = end, end + math.prod(rule(shape))
        arrays[path] = slice(start, end), rule(shape)
        pointers.append(pointer)
        distances.append(8 * (start - pointer))
    return Layout(end, arrays, np.array(pointers), np.array(distances))


def shape_of(slab: Floats) -> Shape:
    model = Model.from_buffer(slab.data)
    return Shape(model.size, model.window.room)


def new_model(size: int) -> Floats:
    shape = Shape(size, FIRST_ROOM)
    plan = layout(Model, shape)
    slab = plan.blank()
    model: Any = Model.from_buffer(slab.data)
    model.size, model.stride, model.window.room = size, shape.stride, shape.blocks
    model.window.next_refit = 1
    model.sgd.shares[:] = [1 / LANES] * LANES
    model.score.quantile = FIRST_FACTOR
    model.fit.cost = model.fit.sgd_cost = model.fit.gap = model.fit.r2 = math.nan
    plan.array(slab, "fit.theta")[:] = plan.array(slab, "fit.errors")[:] = math.nan
    return slab


def grown(slab: Floats, shape: Shape) -> Floats:
    """The same model with more columns, which were 0 so far, or with more room in its queue."""
    old, new = layout(Model, shape_of(slab)), layout(Model, shape)
    bigger = aligned_zeros(new.length)
    head = ctypes.sizeof(Model) // 8
    bigger[:head] = slab[:head]
    bigger.view(np.int64)[new.pointers] = new.distances
    model = Model.from_buffer(bigger.data)
    for path, (_, (rows, columns)) in old.arrays.items():
        values = old.array(slab, path)
        if path == "window.queue" and model.window.first:
            values = np.roll(values, -model.window.first, axis=0)
        new.array(bigger, path)[:rows, :columns] = values
    model.size, model.stride = shape.size, shape.stride
    model.window.room, model.window.first = shape.blocks, 0
    return bigger


def with_columns(slab: Floats, count: int) -> Floats:
    """The same model with more columns, of which the last refit knows nothing."""
    size, blocks = shape_of(slab)
    shape = Shape(size + count, blocks)
    bigger = grown(slab, shape)
    for path in "fit.theta", "fit.errors":
        layout(Model, shape).array(bigger, path)[0, size:] = math.nan
    return bigger


def with_level(slab: Floats, category: int, level_id: float) -> Floats:
    """The same model with a column for one more level."""
    bigger, column = with_columns(slab, 1), shape_of(slab).size
    plan = layout(Model, shape_of(bigger))
    plan.array(bigger, "level_ids")[0, column] = level_id
    plan.array(bigger, "level_categories")[0, column] = category
    # Until its spread has been measured, the level learns as one seen once in a hundred events.
    plan.array(bigger, "spread.inverse")[column, column] = NEW_LEVEL_PRECISION
    return bigger


def is_sound(slab: Floats) -> bool:
    """Whether kernels that are given this slab will stay inside it."""
    if slab.nbytes < ctypes.sizeof(Model):
        return False
    model, shape = Model.from_buffer(slab.data), shape_of(slab)
    if not (0 < shape.size < len(slab) and 0 < shape.blocks < len(slab)):
        return False
    plan, window = layout(Model, shape), model.window
    return (
        len(slab) == plan.length
        and np.array_equal(slab.view(np.int64)[plan.pointers], plan.distances)
        and model.stride == shape.stride
        and model.events >= 0
        and 0 <= model.chunk.count < CHUNK
        and 0 <= window.first < window.room
        and 0 <= window.front <= window.length <= window.room
    )

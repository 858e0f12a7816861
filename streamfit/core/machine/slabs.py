"""Making, growing and checking the buffers that hold a struct and its arrays."""

import ctypes
import functools
import math
from collections.abc import Iterator
from typing import Annotated, Any, NamedTuple, get_origin, get_type_hints

import numpy as np

from streamfit.core.events import Floats, Ints
from streamfit.core.machine.lanes import LANES, Doubles
from streamfit.core.machine.shapes import CHUNK, Shape
from streamfit.core.machine.structs import Struct, aligned_zeros
from streamfit.core.score import FIRST_FACTOR
from streamfit.core.state import Model

QUEUE = "window.queue"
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
            if get_origin(hint) is Annotated and hint.__origin__ is Doubles:
                yield prefix + name, place, hint.__metadata__[0]
            elif isinstance(hint, type) and issubclass(hint, Struct):
                yield from walk(hint, f"{prefix}{name}.", place)

    return list(walk(cls, "", 0))


@functools.lru_cache(maxsize=4096)
def layout(cls: type[Struct], shape: Shape) -> Layout:
    end, arrays, pointers, distances = ctypes.sizeof(cls) // 8, {}, [], []
    end += -end % LANES

    def rank(field: tuple[str, int, Any]) -> tuple[bool, bool]:
        # Arrays of whole `Lanes` go first, where they all start on a cache line. The queue goes
        # last, where it can grow.
        return field[0] == QUEUE, field[2](shape)[1] % LANES > 0

    for path, pointer, rule in sorted(_array_fields(cls), key=rank):
        start, end = end, end + math.prod(rule(shape))
        arrays[path] = slice(start, end), rule(shape)
        pointers.append(pointer)
        distances.append(8 * (start - pointer))
    return Layout(end, arrays, np.array(pointers), np.array(distances))


def shape_of(slab: Floats) -> Shape:
    model = Model.from_buffer(slab.data)
    return Shape(model.size, model.window.room)


def copied(numbers: Floats, length: int) -> Floats:
    """A slab that starts with these numbers."""
    slab = aligned_zeros(length)
    slab[: len(numbers)] = numbers
    return slab


def new_model(size: int) -> Floats:
    return copied(_untrained(size), len(_untrained(size)))


@functools.lru_cache(maxsize=4)
def _untrained(size: int) -> Floats:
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


def with_room(slab: Floats, blocks: int) -> Floats:
    """The same model with room for more blocks in its queue."""
    shape = shape_of(slab)
    plan = layout(Model, Shape(shape.size, blocks))
    longer = copied(slab, plan.length)
    window = Model.from_buffer(longer.data).window
    if window.first:
        ring = plan.array(longer, QUEUE)[: shape.blocks]
        ring[:] = np.roll(ring, -window.first, axis=0)
    window.room, window.first = blocks, 0
    return longer


def with_columns(slab: Floats, count: int) -> Floats:
    """The same model with more columns, which were 0 so far."""
    size, blocks = shape_of(slab)
    shape = Shape(size + count, blocks)
    old, new = layout(Model, Shape(size, blocks)), layout(Model, shape)
    wider = copied(slab[: ctypes.sizeof(Model) // 8], new.length)
    wider.view(np.int64)[new.pointers] = new.distances
    for path, (_, (rows, columns)) in old.arrays.items():
        new.array(wider, path)[:rows, :columns] = old.array(slab, path)
    for path in "fit.theta", "fit.errors":
        new.array(wider, path)[0, size:] = math.nan
    model = Model.from_buffer(wider.data)
    model.size, model.stride = shape.size, shape.stride
    return wider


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

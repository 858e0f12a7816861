"""Making, growing and checking the buffers that hold a struct and its arrays."""

import ctypes
import functools
import math
from collections.abc import Iterator
from typing import Annotated, Any, NamedTuple, get_origin, get_type_hints

import numpy as np

from streamfit.events import Floats, Ints
from streamfit.model.score import FIRST_FACTOR
from streamfit.model.shapes import PANEL, Dimensions
from streamfit.model.state import Model
from streamfit.native.lanes import LANES, Doubles
from streamfit.native.structs import Struct, aligned_zeros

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
        buffer = aligned_zeros(self.length)
        buffer.view(np.int64)[self.pointers] = self.distances
        return buffer

    def array(self, buffer: Floats, path: str) -> Floats:
        place, shape = self.arrays[path]
        return buffer[place].reshape(shape)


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
def layout(cls: type[Struct], shape: Dimensions) -> Layout:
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


def dimensions_of(buffer: Floats) -> Dimensions:
    model = Model.from_buffer(buffer.data)
    return Dimensions(model.size, model.window.room)


def copied(numbers: Floats, length: int) -> Floats:
    """A slab that starts with these numbers."""
    buffer = aligned_zeros(length)
    buffer[: len(numbers)] = numbers
    return buffer


def new_model(size: int) -> Floats:
    return copied(_untrained(size), len(_untrained(size)))


@functools.lru_cache(maxsize=4)
def _untrained(size: int) -> Floats:
    shape = Dimensions(size, FIRST_ROOM)
    plan = layout(Model, shape)
    buffer = plan.blank()
    model: Any = Model.from_buffer(buffer.data)
    model.size, model.stride, model.window.room = size, shape.stride, shape.blocks
    model.window.next_refit = 1
    model.sgd.shares[:] = [1 / LANES] * LANES
    model.score.quantile = FIRST_FACTOR
    model.fit.cost = model.fit.sgd_cost = model.fit.gap = model.fit.r2 = math.nan
    plan.array(buffer, "fit.theta")[:] = plan.array(buffer, "fit.errors")[:] = math.nan
    return buffer


def with_room(buffer: Floats, blocks: int) -> Floats:
    """The same model with room for more blocks in its queue."""
    shape = dimensions_of(buffer)
    plan = layout(Model, Dimensions(shape.size, blocks))
    longer = copied(buffer, plan.length)
    window = Model.from_buffer(longer.data).window
    if window.first:
        ring = plan.array(longer, QUEUE)[: shape.blocks]
        ring[:] = np.roll(ring, -window.first, axis=0)
    window.room, window.first = blocks, 0
    return longer


def with_columns(buffer: Floats, count: int) -> Floats:
    """The same model with more columns, which were 0 so far."""
    size, blocks = dimensions_of(buffer)
    shape = Dimensions(size + count, blocks)
    old, new = layout(Model, Dimensions(size, blocks)), layout(Model, shape)
    wider = copied(buffer[: ctypes.sizeof(Model) // 8], new.length)
    wider.view(np.int64)[new.pointers] = new.distances
    for path, (_, (rows, columns)) in old.arrays.items():
        new.array(wider, path)[:rows, :columns] = old.array(buffer, path)
    for path in "fit.theta", "fit.errors":
        new.array(wider, path)[0, size:] = math.nan
    model = Model.from_buffer(wider.data)
    model.size, model.stride = shape.size, shape.stride
    return wider


def with_level(buffer: Floats, category: int, level_id: float) -> Floats:
    """The same model with a column for one more level."""
    bigger, column = with_columns(buffer, 1), dimensions_of(buffer).size
    plan = layout(Model, dimensions_of(bigger))
    plan.array(bigger, "level_ids")[0, column] = level_id
    plan.array(bigger, "level_categories")[0, column] = category
    # Until its spread has been measured, the level learns as one seen once in a hundred events.
    plan.array(bigger, "preconditioner.inverse")[column, column] = NEW_LEVEL_PRECISION
    return bigger


def is_sound(buffer: Floats) -> bool:
    """Whether kernels that are given this slab will stay inside it."""
    if buffer.nbytes < ctypes.sizeof(Model):
        return False
    model, shape = Model.from_buffer(buffer.data), dimensions_of(buffer)
    if not (0 < shape.size < len(buffer) and 0 < shape.blocks < len(buffer)):
        return False
    plan, window = layout(Model, shape), model.window
    return (
        len(buffer) == plan.length
        and np.array_equal(buffer.view(np.int64)[plan.pointers], plan.distances)
        and model.stride == shape.stride
        and model.events >= 0
        and 0 <= model.pending.count < PANEL
        and 0 <= window.first < window.room
        and 0 <= window.front <= window.length <= window.room
    )

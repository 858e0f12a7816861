"""Making, growing and checking the buffer that holds a model and its arrays."""

import functools

import numpy as np

from streamfit.events import Floats, Ints
from streamfit.model.moments import start_of
from streamfit.model.shapes import PANEL, Dimensions
from streamfit.model.state import EVENTS, Model, as_model
from streamfit.native.jit import brief_stepped_kernel
from streamfit.native.lanes import LANES
from streamfit.native.layouts import Place, arrangement, declaration
from streamfit.native.migration import Copier
from streamfit.native.structs import aligned_copy

NEW_LEVEL_PRECISION = 100.0
_LARGEST_COUNT = 2**53
_INTEGERS = np.array(
    [place.start // 8 for place in declaration(Model).scalars.values() if place.type == "int64"]
)


def dimensions_of(buffer: Floats) -> Dimensions:
    model = Model.from_buffer(buffer.data)
    return Dimensions(model.size, model.window.room)


def array(buffer: Floats, path: str) -> Floats:
    """A view of one of a model's arrays, by a path such as `sgd.slopes`."""
    return arrangement(Model, dimensions_of(buffer)).places[path](buffer)


def new_model(size: int) -> Floats:
    return aligned_copy(_untrained(Dimensions(size, 1)))


@functools.lru_cache(maxsize=4)
def _untrained(shape: Dimensions) -> Floats:
    return _with_dimensions(arrangement(Model, shape).blank(), shape)


def _with_dimensions(buffer: Floats, shape: Dimensions) -> Floats:
    model = Model.from_buffer(buffer.data)
    model.size, model.stride, model.window.room = shape.size, shape.stride, shape.blocks
    return buffer


@functools.lru_cache(maxsize=1024)
def _copier(old: Dimensions, new: Dimensions) -> Copier:
    before, after, declared = arrangement(Model, old), arrangement(Model, new), declaration(Model)
    struct = Place("uint8", (1, declared.layout.bytes), 0, declared.layout.bytes)
    arrays = ((before.places[field.path], after.places[field.path]) for field in declared.arrays)
    return Copier([(struct, struct), *arrays], after)


def with_room(buffer: Floats, blocks: int) -> Floats:
    """The same model with room for more blocks in its queue, which is its last array."""
    old = dimensions_of(buffer)
    new = Dimensions(old.size, blocks)
    plan = arrangement(Model, new)
    longer = _with_dimensions(plan.linked(aligned_copy(buffer, plan.bytes // 8)), new)
    window = Model.from_buffer(longer.data).window
    if window.first:
        ring = array(longer, "window.queue")[: old.blocks]
        ring[:], window.first = np.roll(ring, -window.first, axis=0), 0
    return longer


def with_columns(buffer: Floats, count: int) -> Floats:
    """The same model with more columns, which were 0 so far."""
    old = dimensions_of(buffer)
    new = Dimensions(old.size + count, old.blocks)
    return _with_dimensions(_copier(old, new)(buffer), new)


def with_level(buffer: Floats, category: int, level_id: float) -> Floats:
    """The same model with a column for one more level."""
    bigger, column = with_columns(buffer, 1), dimensions_of(buffer).size
    array(bigger, "level_ids")[0, column] = level_id
    array(bigger, "level_categories")[0, column] = category
    # Until its variance has been measured, the level learns as one seen once in a hundred events.
    array(bigger, "preconditioner.inverse")[column, column] = NEW_LEVEL_PRECISION
    return bigger


@brief_stepped_kernel
def is_sound(words: Ints) -> bool:
    """Whether the indices and counts in a buffer that was saved can be relied on."""
    model = as_model(words.ctypes.data)
    window, test = model.window, model.drift.test
    for place in _INTEGERS:
        if not -_LARGEST_COUNT < words[place] < _LARGEST_COUNT:
            return False
    events = model.fit.events + window.block[EVENTS] + window.back[EVENTS]
    least = min(model.fit.events, window.block[EVENTS], window.back[EVENTS])
    for block in range(window.room):
        count = window.queue[block * start_of(model.size) + EVENTS]
        events, least = events + count, min(least, count)
    return (
        0 <= min(least, model.events, model.steps) <= events < _LARGEST_COUNT
        and model.stride == (model.size + LANES - 1) & -LANES
        and 0 <= model.pending.count < PANEL
        and 0 <= window.first < window.room
        and 0 <= window.front <= window.length <= window.room
        and 0 <= test.trigger < 3 * model.stride
        and 0 <= test.strongest < 3 * model.stride
    )

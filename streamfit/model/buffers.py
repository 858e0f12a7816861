"""Making, rearranging and checking the buffer that holds a model and its arrays."""

import functools
from collections.abc import Sequence

import numpy as np

from streamfit.events import Floats, Ints
from streamfit.model.moments import start_of
from streamfit.model.shapes import HEADER, PANEL, Dimensions
from streamfit.model.state import EVENTS, Model, as_model
from streamfit.native.jit import brief_stepped_kernel
from streamfit.native.lanes import LANES
from streamfit.native.layouts import Place, arrangement, declaration
from streamfit.native.migration import Copier
from streamfit.native.structs import aligned_copy

NEW_LEVEL_PRECISION = 100.0
NEW = -1
"""In place of the column that a column comes from."""
_LARGEST_COUNT = 2**53
_INTEGERS = np.array(
    [place.start // 8 for place in declaration(Model).scalars.values() if place.type == "int64"]
)


def dimensions_of(buffer: Floats) -> Dimensions:
    model = Model.from_buffer(buffer.data)
    return Dimensions(model.size, model.window.room, model.score.bins)


def array(buffer: Floats, path: str) -> Floats:
    """A view of one of a model's arrays, by a path such as `sgd.slopes`."""
    return arrangement(Model, dimensions_of(buffer)).places[path](buffer)


def new_model(size: int, bins: int = 0) -> Floats:
    return aligned_copy(_untrained(Dimensions(size, 1, bins)))


@functools.lru_cache(maxsize=4)
def _untrained(shape: Dimensions) -> Floats:
    return _with_dimensions(arrangement(Model, shape).blank(), shape)


def _with_dimensions(buffer: Floats, shape: Dimensions) -> Floats:
    model = Model.from_buffer(buffer.data)
    model.size, model.stride, model.window.room = shape.size, shape.stride, shape.blocks
    model.score.bins = shape.bins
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
    new = old._replace(blocks=blocks)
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
    new = old._replace(size=old.size + count)
    return _with_dimensions(_copier(old, new)(buffer), new)


def with_level(buffer: Floats, category: int, level_id: float) -> Floats:
    """The same model with a column for one more level."""
    bigger, column = with_columns(buffer, 1), dimensions_of(buffer).size
    array(bigger, "level_ids")[0, column] = level_id
    array(bigger, "level_categories")[0, column] = category
    # Until its variance has been measured, the level learns as one seen once in a hundred events.
    array(bigger, "preconditioner.inverse")[column, column] = NEW_LEVEL_PRECISION
    return bigger


def with_mapped_columns(
    buffer: Floats, sources: Sequence[int], dropped_at: Floats | None = None
) -> Floats:
    """The same model with its columns taken from these, or `NEW` ones that were 0 so far.

    A column that is left out is fixed at its value in `dropped_at`, or at 0, and what it adds to a
    prediction there moves to the intercept.
    """
    old, sources = dimensions_of(buffer), tuple(sources)
    new = old._replace(size=len(sources))
    before, after = arrangement(Model, old).places, arrangement(Model, new)
    mapped, words = after.blank(), declaration(Model).layout.bytes // 8
    mapped[:words] = buffer[:words]
    _with_dimensions(after.linked(mapped), new)
    taken, given, packed_taken, packed_given = _places(old._replace(blocks=1), sources)
    mapped[given] = buffer[taken]
    for field in declaration(Model).arrays:
        if field.shape[-1] == "packed":
            moments = before[field.path](buffer)[:, packed_taken]
            after.places[field.path](mapped)[:, packed_given] = moments

    dropped = [column for column in range(old.size) if column not in sources]
    values = np.zeros(len(dropped)) if dropped_at is None else dropped_at[dropped]
    distances = values - array(buffer, "preconditioner.centre")[0, dropped]
    array(mapped, "sgd.intercepts")[0] += _sum(distances, array(buffer, "sgd.slopes")[dropped])
    centre, theta = (array(buffer, f"drift.reference.{n}")[0, dropped] for n in ("centre", "theta"))
    array(mapped, "drift.reference.centre")[0, :1] += _sum(values - centre, theta[:, None])
    _renumber(Model.from_buffer(mapped.data), {old: new for new, old in enumerate(sources)})
    return mapped


def _sum(factors: Floats, rows: Floats) -> Floats:
    """Not by BLAS, whose rounding may depend on where the numbers lie."""
    return np.asarray((factors[:, None] * rows).sum(axis=0))


def _renumber(model: Model, columns: dict[int, int]) -> None:
    """Mend the numbers that name a column, and the fit that depends on the columns' order."""
    test, run = model.drift.test, model.screen.run
    for name in "trigger", "strongest":
        column, group = divmod(getattr(test, name), 3)
        setattr(test, name, 3 * columns.get(column, 0) + group)
        test.running *= column in columns
    if run.burst_column > 0:
        run.burst_column = columns.get(run.burst_column, -1)
    model.drift.reference.unfitted_leverage = np.inf


@functools.lru_cache(maxsize=16)
def _places(old: Dimensions, sources: tuple[int, ...]) -> tuple[Ints, Ints, Ints, Ints]:
    """Where numbers are taken and given: in a buffer's arrays, and then within packed moments."""
    plans = (arrangement(Model, old._replace(size=n)) for n in (old.size, len(sources)))
    before, after = ((plan.places, np.arange(plan.bytes // 8.0)) for plan in plans)
    given = np.flatnonzero(np.array(sources) != NEW)
    taken = np.array(sources)[given]
    later, earlier = np.tril_indices(len(given))

    def in_triangle(columns: Ints) -> tuple[Ints, Ints]:
        pairs = columns[later], columns[earlier]
        return np.maximum(*pairs), np.minimum(*pairs)

    def in_buffer(places: dict[str, Place], numbers: Floats, columns: Ints) -> Ints:
        found = []
        for field in declaration(Model).arrays:
            own, (height, width) = places[field.path](numbers), field.shape
            if height == "size+3":
                found += [own[0, :HEADER], own[1:3, columns], own[3:][in_triangle(columns)]]
            elif width != "packed":
                own = own[columns] if height == "size" else own
                found.append(own[:, columns] if width in ("size", "stride") else own)
        return np.concatenate(found, axis=None).astype(np.int64)

    def in_packed(columns: Ints) -> Ints:
        row, column = in_triangle(columns)
        means, products = (HEADER + each * (each + 5) // 2 for each in (columns, row))
        return np.concatenate([np.arange(HEADER), means, means + 1, products + 2 + column])

    return in_buffer(*before, taken), in_buffer(*after, given), in_packed(taken), in_packed(given)


def forget(buffer: Floats, *paths: str) -> None:
    """Give their defaults to the fields and arrays whose paths begin so."""
    shape = dimensions_of(buffer)
    defaults = declaration(Model).defaults
    for path, place in arrangement(Model, shape).places.items():
        if path.startswith(paths):
            place(buffer)[...] = defaults.get(path, 0)
    _with_dimensions(buffer, shape)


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

"""Between `EffectTables` and the one buffer that kernels read and that is saved.

The pool has the `Term` structs, the cells of the grids and the axes, which every event touches;
then the sample and the tickets; and last the hash tables with their names.
"""

import copy
import ctypes
from typing import NamedTuple, TypeVar

import numpy as np

from streamfit.events import Floats
from streamfit.model.terms.hashing import NAME_LENGTHS
from streamfit.model.terms.state import (
    GRID_CELL,
    HASHED_CELL,
    NAME,
    NONE,
    OUTSIDERS,
    SAMPLED,
    TERM,
    Axis,
    Term,
    Terms,
)
from streamfit.model.terms.tables import EffectTable, EffectTables, Knots
from streamfit.model.terms.variances import GRADIENTS
from streamfit.native.lanes import LANES
from streamfit.native.layouts import Bytes, arrangement, declaration
from streamfit.native.migration import Reader
from streamfit.native.structs import Struct

S = TypeVar("S", bound=Struct)
STRUCTS = {"terms": Terms, "term": Term, "axis": Axis}
"""Those whose layouts are saved."""


class TermReaders(NamedTuple):
    terms: Reader
    term: Reader
    axis: Reader


class _Dimensions(NamedTuple):
    length: int


CURRENT = TermReaders(*(Reader(cls, declaration(cls).layout) for cls in STRUCTS.values()))


class _Pool:
    """Gives arrays their places, one after the other."""

    def __init__(self, length: int) -> None:
        self.length = length
        self.arrays: list[tuple[int, Floats]] = []

    def add(self, array: Floats) -> int:
        start = self.length + -self.length % LANES
        self.arrays.append((start, array))
        self.length = start + array.size
        return start


def pack(unpacked: EffectTables) -> Floats:
    header, tables = copy.copy(unpacked.header), unpacked.tables
    terms = (Term * len(tables))(*(table.term for table in tables))
    pool = _Pool(len(tables) * TERM)
    numbers: dict[tuple[int, bytes], int] = {}
    axes: list[Axis] = []

    def number_of(knots: Knots) -> int:
        """Terms with the same axis share the search on it."""
        number = numbers.setdefault((knots.source, knots.values.tobytes()), len(axes))
        if number == len(axes):
            count = len(knots.values)
            place = pool.add(np.concatenate([knots.values, np.full(-count % LANES, np.inf)]))
            axes.append(Axis(knots.source, count, place, knots.period, knots.has_slope))
        return number

    for term, table in zip(terms, tables, strict=True):
        term.first_axis, term.second_axis = (*map(number_of, table.axes), NONE, NONE)[:2]
        term.first_category, term.second_category = (*table.categories, NONE, NONE)[:2]
        (term.rows, term.width), term.names_room = table.cells.shape, len(table.names)
        if not table.categories:
            term.cells = pool.add(table.cells)
    header.axis_count, header.term_count = len(axes), len(tables)
    header.axes = pool.add(np.frombuffer(b"".join(map(bytes, axes))))
    header.category_count, header.has_table = len(unpacked.has_table), pool.add(unpacked.has_table)
    header.ranges, header.sample = pool.add(unpacked.ranges), pool.add(unpacked.sample)
    header.sample_width = unpacked.sample.shape[1]
    header.ticket_count, header.tickets = len(unpacked.tickets), pool.add(unpacked.tickets)
    for term, table in zip(terms, tables, strict=True):
        if table.categories:
            term.cells, term.names = pool.add(table.cells), pool.add(table.names)

    header.terms, header.length = 0, pool.length + 1  # An empty array at the end has an address.
    layout = arrangement(Terms, _Dimensions(header.length))
    buffer = layout.blank()
    buffer[: ctypes.sizeof(Terms) // 8] = np.frombuffer(bytes(header))
    words = layout.places["pool"](layout.linked(buffer))[0]
    for start, array in [(0, np.frombuffer(bytes(terms))), *pool.arrays]:
        words[start : start + array.size] = array.ravel()
    return buffer


def header_of(buffer: Floats) -> Terms:
    """A view of it."""
    return Terms.from_buffer(buffer.data)


def unpack(buffer: Floats, readers: TermReaders = CURRENT) -> EffectTables:
    """The structs are copies, and the arrays views. Numbers that do not fit raise `ValueError`."""
    header = copy.copy(header_of(buffer))
    pool = buffer[len(buffer) - header.length :]

    def array(start: int, *shape: int) -> Floats:
        if min(start, *shape) < 0:
            raise ValueError("its terms have a negative place or size")
        return pool[start : start + shape[0] * shape[-1] ** (len(shape) - 1)].reshape(shape)

    def structs(cls: type[S], reader: Reader, start: int, count: int) -> list[S]:
        rows = array(start, count, reader.bytes // 8)
        rows = rows if reader is CURRENT.term or not count else reader.read(rows.view(np.uint8))
        return list((cls * count).from_buffer_copy(rows.data))

    axes = [
        Knots(axis.source, array(axis.knots, axis.count), axis.period, bool(axis.has_slope))
        for axis in structs(Axis, readers.axis, header.axes, header.axis_count)
    ]
    tables = [
        EffectTable(
            tuple(n for n in (term.first_category, term.second_category) if n != NONE),
            tuple(axes[n] for n in (term.first_axis, term.second_axis) if n != NONE),
            array(term.cells, term.rows, term.width),
            array(term.names, term.names_room),
            term,
        )
        for term in structs(Term, readers.term, header.terms, header.term_count)
    ]
    return EffectTables(
        header,
        tables,
        array(header.has_table, header.category_count),
        array(header.sample, SAMPLED + OUTSIDERS, header.sample_width),
        array(header.ranges, 3, header.sample_width),
        array(header.tickets, header.ticket_count, GRADIENTS + 2 * len(tables)),
    )


def read(saved: Bytes, readers: TermReaders) -> Floats:
    """A buffer that was saved in these layouts. Damage raises `ValueError`."""
    length = int(readers.terms.scalars["length"](saved).item())
    unpacked = unpack(readers.terms.read(saved, _Dimensions(length)), readers)
    if not all(map(_is_sound, unpacked.tables)):
        raise ValueError("a term's cells do not fit it")
    return pack(unpacked)


def _is_sound(table: EffectTable) -> bool:
    """Whether a kernel that trusts the term will stay within its arrays."""
    term, (rows, width) = table.term, table.cells.shape
    counts = [len(knots.values) for knots in table.axes]
    if min(counts, default=2) < 2:
        return False
    if not table.categories:
        return bool(counts) and rows == np.prod(counts) and width >= GRID_CELL
    if width != HASHED_CELL or not 0 <= term.names_used <= term.names_room:
        return False
    starts, lengths = np.divmod(table.used_cells[:, NAME], NAME_LENGTHS)
    has_names = np.all((starts >= 0) & (starts + lengths / 8 <= term.names_used))
    return bool(has_names) and len(starts) == term.used <= term.most_used < rows

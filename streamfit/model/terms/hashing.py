"""The hash table of a term with categories: open addressing, with a tag of 52 bits for a key.

Names are only stored to be shown. They lie end to end, eight bytes to a double. A cell's name is
its knot if the term has an axis, then its level, and then any second level after a byte of 0xFF,
which UTF-8 never has.
"""

import numpy as np

from streamfit.events import Floats
from streamfit.model.inputs import Job, level_text
from streamfit.model.terms.state import HASHED_CELL, NAME, NONE, TAG, Term, Terms, Visit
from streamfit.native.jit import inlined_step, kernel, step

TAGS = 2.0**52
NAME_LENGTHS = 2**16
"""A cell's `NAME` is where its name starts times this, plus its length in bytes."""
SEPARATOR = 0xFF


@inlined_step
def mixed(tag: float, other: float) -> float:
    """The tag of a key with one more part, which is a tag or a knot."""
    bits = np.uint64(tag) * np.uint64(0x9E3779B97F4A7C15) ^ np.float64(other).view(np.uint64)
    bits = (bits ^ bits >> np.uint64(32)) * np.uint64(0xD6E8FEB86659FD93)
    bits = (bits ^ bits >> np.uint64(32)) * np.uint64(0xD6E8FEB86659FD93)
    return float(bits >> np.uint64(12)) + 1.0


@inlined_step
def home(tag: float, rows: int) -> int:
    """The row at which the search for a tag begins."""
    return min(int(tag * (1.0 / TAGS) * rows), rows - 1)


@inlined_step
def search(terms: Terms, term: Term, tag: float) -> int:
    """Where in the pool a tag's cell is, or else the empty cell in which it belongs."""
    cell = term.cells + home(tag, term.rows) * HASHED_CELL
    while terms.pool[cell + TAG] != tag and terms.pool[cell + TAG] != 0.0:
        cell += HASHED_CELL
        if cell == term.cells + term.rows * HASHED_CELL:
            cell = term.cells
    return cell


@step
def name_length(term: Term, job: Job) -> int:
    """In bytes, for the job's next event."""
    length = level_text(job, term.first_category)[2] + 8 * (term.first_axis != NONE)
    if term.second_category != NONE:
        length += 1 + level_text(job, term.second_category)[2]
    return length


@step
def has_room(term: Term, job: Job, cells: int) -> bool:
    words = cells * ((name_length(term, job) + 7) // 8)
    return term.used + cells <= term.most_used and term.names_used + words <= term.names_room


@step
def insert(terms: Terms, term: Term, visit: Visit, job: Job) -> int:
    """Add a cell for the job's next event, and say where it is."""
    cell, length = search(terms, term, visit.tag), name_length(term, job)
    terms.pool[cell + TAG] = visit.tag
    terms.pool[cell + NAME] = term.names_used * NAME_LENGTHS + length
    place = 8 * (term.names + term.names_used)
    if term.first_axis != NONE:
        terms.pool[place // 8] = visit.knot
        place += 8
    place = _write_level(terms, place, job, term.first_category)
    if term.second_category != NONE:
        _write_byte(terms, place, SEPARATOR)
        _write_level(terms, place + 1, job, term.second_category)
    term.used += 1
    term.names_used += (length + 7) // 8
    return cell


@step
def _write_level(terms: Terms, place: int, job: Job, category: int) -> int:
    column, start, length = level_text(job, category)
    for i in range(length):
        _write_byte(terms, place + i, column.data[start + i])
    return place + length


@step
def _write_byte(terms: Terms, place: int, byte: int) -> None:
    word = np.float64(terms.pool[place // 8]).view(np.int64) | np.int64(byte) << 8 * (place % 8)
    terms.pool[place // 8] = np.int64(word).view(np.float64)


@kernel
def rehash(cells: Floats, names: Floats, new_cells: Floats, new_names: Floats) -> int:
    """Put cells into an empty table with room for them. Return the length of their names."""
    used = 0
    for cell in cells:
        row = home(cell[TAG], len(new_cells))
        while new_cells[row, TAG]:
            row = (row + 1) % len(new_cells)
        start, length = divmod(int(cell[NAME]), NAME_LENGTHS)
        for j in range(HASHED_CELL):
            new_cells[row, j] = cell[j]
        new_cells[row, NAME] = used * NAME_LENGTHS + length
        for word in names[start : start + (length + 7) // 8]:
            new_names[used] = word
            used += 1
    return used

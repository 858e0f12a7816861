"""The levels in a hash table, seen from Python: their names, their room and their expiry."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from streamfit.events import Floats
from streamfit.model.categories import level_id
from streamfit.model.terms import hashing
from streamfit.model.terms.hashing import NAME_LENGTHS, SEPARATOR
from streamfit.model.terms.state import (
    EVIDENCE,
    HASHED_CELL,
    NAME,
    PRECISION,
    REFERENCE,
    STAMP,
    TAG,
)
from streamfit.model.terms.tables import EffectTable, empty_hash_table
from streamfit.model.terms.variances import FIRST_PRIOR, GREATEST_PRIOR

FULLEST = 0.8
GROWTH = 1.3
"""With these a cell takes 70 to 91 bytes. Small tables grow faster."""
SMALL = 20_000
EVICTED, LEAST_EVICTED = 16, 256
"""A full table drops one level in so many at once. A small one drops more, up to a quarter."""


def names_of(table: EffectTable, cells: Floats) -> list[tuple[str | float, ...]]:
    """The levels of some cells, and then their knot if the term has an axis."""
    data, found = table.names.data.cast("B"), []
    for word in cells[:, NAME].astype(np.int64).tolist():
        start, length = divmod(word, NAME_LENGTHS)
        text = bytes(data[8 * (start + len(table.axes)) : 8 * start + length])
        levels = (part.decode(errors="replace") for part in text.split(bytes([SEPARATOR])))
        found.append((*levels, *table.names[start : start + len(table.axes)].tolist()))
    return found


def with_cells(table: EffectTable, cells: Floats, most: int, words: int) -> EffectTable:
    """A table of just these of its cells, with room for so many, and for so long a text."""
    rows = np.zeros((int(most / FULLEST) + 1, HASHED_CELL))
    names = np.zeros(max(words, _words(cells)))
    used = hashing.rehash(cells, table.names, rows, names)
    table = table.changed(used=len(cells), most_used=most, names_used=used)
    return replace(table, cells=rows, names=names)


def _words(cells: Floats) -> int:
    return int(np.ceil(cells[:, NAME] % NAME_LENGTHS / 8).sum())


def grown(table: EffectTable, most_levels: int, name_words: int) -> EffectTable | None:
    """With room for more, and a name of this length. None if it has all the levels that it may."""
    term, visits = table.term, 1 + len(table.axes)
    limit = most_levels * (len(table.axes[0].values) if table.axes else 1)
    if term.used + visits > limit:
        return None
    most = min(max(8, int(term.used * (4.0 if term.used < SMALL else GROWTH))), limit)
    most = max(most, term.most_used)
    words = int(1.05 * most * (term.names_used + name_words) / (term.used + 1))
    return with_cells(table, table.used_cells, most, words + visits * name_words)


def without_idlest(table: EffectTable) -> EffectTable:
    cells, used = table.used_cells, table.term.used
    count = max(1 + len(table.axes), used // EVICTED, min(used // 4, LEAST_EVICTED))
    kept = np.sort(np.argsort(cells[:, STAMP], kind="stable")[count:])
    return with_cells(table, cells[kept], table.term.most_used, len(table.names))


def only_at(table: EffectTable, knots: Floats) -> EffectTable:
    """Less the cells at any other knots."""
    cells = table.used_cells
    kept = cells[np.isin(table.knots(cells), knots)]
    return with_cells(table, kept, table.term.most_used, len(table.names))


def without_idle(table: EffectTable, stamp: float) -> EffectTable:
    """Less the levels that were last seen before a stamp, and less their room."""
    cells = table.used_cells
    kept = cells[cells[:, STAMP] >= stamp]
    if len(kept) == len(cells):
        return table
    most = min(table.term.most_used, 2 * len(kept) + 8)
    return with_cells(table, kept, most, len(table.names) * most // table.term.most_used)


def from_effects(
    category: int, names: Sequence[str], effects: Floats, events: Floats, noise: float, stamp: float
) -> EffectTable:
    """A table that starts from what θ knew. Its levels are given with the idlest first."""
    encoded = [name.encode() for name in names]
    padded = [name + bytes(-len(name) % 8) for name in encoded]
    cells = np.zeros((len(names), HASHED_CELL))
    cells[:, TAG] = [level_id(name) for name in names]
    starts = np.cumsum([0, *map(len, padded)])[:-1] // 8
    cells[:, NAME] = starts * NAME_LENGTHS + np.array([len(name) for name in encoded])
    cells[:, STAMP] = stamp - 1e-3 * np.arange(len(names), 0, -1)
    cells[:, PRECISION], cells[:, EVIDENCE], cells[:, REFERENCE] = events, effects * events, effects
    with np.errstate(all="ignore"):
        spread = np.sum(effects**2 / noise - 1.0 / events) / len(names) if names else 0.0
    table = empty_hash_table((category,)).changed(
        prior=min(GREATEST_PRIOR, max(FIRST_PRIOR, spread))
    )
    table = replace(table, names=np.frombuffer(b"".join(padded)).copy())
    return with_cells(table, cells, len(names), 0)

"""The changes of shape that the kernel stops for. Each gives a model a new buffer of terms."""

import ctypes
import functools
from collections.abc import Callable

import numpy as np

from streamfit.events import Floats
from streamfit.model.categories import OVERFLOW
from streamfit.model.entry import ModelEntry
from streamfit.model.terms import levels, review, slopes
from streamfit.model.terms.packing import header_of, pack, unpack
from streamfit.model.terms.plan import TermPlan
from streamfit.model.terms.state import (
    CONTRIBUTION,
    GRID_CELL,
    MOST_VISITS,
    NONE,
    POSITION,
    VISIT,
    Lookup,
)
from streamfit.model.terms.tables import EffectTable, EffectTables
from streamfit.native.lanes import LANES
from streamfit.native.structs import aligned_copy

MayGrow = Callable[[int], bool]
"""Whether there is memory for so many more bytes."""
NEARLY_FULL = 0.9
BYTES_PER_EVENT = 500
"""A review copies the buffer, so it waits an event for each so many bytes of it."""
REMEMBERED_EVENTS = 10_000


class Effects:
    """Owns the kernel's `Lookup`, which all models of a plan share."""

    def __init__(self, plan: TermPlan, most_levels: int) -> None:
        self.plan, self._most_levels = plan, most_levels
        self._width = plan.categories.start + -plan.categories.start % LANES
        self.lookup = Lookup(len(plan.dated), len(plan.lags), NONE, 0, NONE)
        self._scratch = {
            "inputs": np.zeros(self._width),
            "lags": np.array(plan.lags, float),
            "lag_slopes": np.zeros(len(plan.lags)),
            "lag_errors": np.zeros(len(plan.lags)),
            "positions": np.zeros(2 * plan.most_terms * POSITION),
            "visits": np.zeros(plan.most_terms * MOST_VISITS * VISIT),
            "contributions": np.zeros(plan.most_terms * CONTRIBUTION),
        }
        for name, array in self._scratch.items():
            self.lookup.point(name, array)
        self.address = ctypes.addressof(self.lookup)

    def untrained(self) -> Floats:
        return aligned_copy(self._untrained)

    @functools.cached_property
    def _untrained(self) -> Floats:
        return pack(self.empty())

    def empty(self, has_table: Floats | float = 0.0) -> EffectTables:
        model = EffectTables.empty(len(self.plan.categories), self._width * self.plan.has_terms)
        model.has_table[:] = has_table
        review.review(model, self.plan, np.zeros(len(self.plan.names)))
        return model

    def suit(self, buffer: Floats) -> bool:
        """Whether some terms stay within this plan's inputs, and the scratch space."""
        model, plan = unpack(buffer), self.plan
        return (
            len(model.tables) <= plan.most_terms
            and len(model.has_table) == len(plan.categories)
            and model.sample.shape[1] in (0, self._width)
            and all(
                all(0 < axis.source < plan.categories.start for axis in table.axes)
                and all(0 <= number < len(plan.categories) for number in table.categories)
                and (
                    bool(table.categories)
                    or table.term.width in (GRID_CELL, GRID_CELL + len(plan.lags))
                )
                for table in model.tables
            )
        )

    def reviewed(self, entry: ModelEntry, may_grow: MayGrow) -> Floats:
        assert entry.terms is not None
        model, buffer = unpack(entry.terms), entry.terms
        if review.review(
            model, self.plan, slopes.importance(entry, slopes.Usual.of(entry), self.plan)
        ):
            changed = pack(model)
            buffer = changed if may_grow(changed.nbytes - buffer.nbytes) else buffer
        header, done = header_of(buffer), model.header
        header.last_review, header.reviewed_noise = done.last_review, done.reviewed_noise
        header.review_wait = done.review_wait
        slowest = done.events + buffer.nbytes // BYTES_PER_EVENT * (done.events > review.YOUNG)
        header.next_review = max(done.next_review, slowest)
        return buffer

    def with_room(self, buffer: Floats, may_grow: MayGrow) -> tuple[Floats, int]:
        """For a level in the table that the kernel found full. Also say how many made way."""
        model, full = unpack(buffer), self.lookup.full_term
        extra = evicted = 0
        # Categories often fill at one pace, and then one copy of the buffer serves them all.
        for index, table in sorted(enumerate(model.tables), key=lambda item: item[0] != full):
            if index != full and table.term.used <= NEARLY_FULL * table.term.most_used:
                continue
            grown = levels.grown(table, self._most_levels, self.lookup.name_words * (index == full))
            more = _bytes(grown) - _bytes(table) if grown else 0
            if grown and (may_grow(extra + more) or not table.term.used):
                model.tables[index], extra = grown, extra + more
            elif index == full:
                model.tables[index] = levels.without_idlest(table)
                evicted = table.term.used - model.tables[index].term.used
        return pack(model), evicted

    def with_category(
        self, entry: ModelEntry, usual: slopes.Usual, category: int, has_intercept: bool
    ) -> Floats:
        """With a table in the place of a category's columns, which the caller then drops."""
        model = self.empty() if entry.terms is None else unpack(entry.terms)
        name = self.plan.category_name(category)
        places, mean, effects, shares = slopes.level_effects(entry, usual, name)
        names = [entry.levels[place].name for place in places]
        order = [i for i in np.argsort(shares, kind="stable").tolist() if names[i] != OVERFLOW]
        events = np.maximum(shares * min(entry.model.events, REMEMBERED_EVENTS), 1.0)[order]
        noise, stamp = entry.model.sgd.error_scale or 1e-280, model.header.events
        table = levels.from_effects(
            category, [names[i] for i in order], effects[order], events, noise, stamp
        ).changed(base=0.0 if has_intercept else mean)
        model.tables = [
            table if old.categories == (category,) and not old.axes else old for old in model.tables
        ]
        model.has_table = np.maximum(model.has_table, np.arange(len(model.has_table)) == category)
        return pack(model)

    def restarted(self, buffer: Floats) -> Floats:
        """With nothing learned, for a model that starts again."""
        return pack(self.empty(unpack(buffer).has_table))

    def without_idle_levels(self, buffer: Floats, events: int) -> tuple[Floats, int]:
        """Less the levels that came last within the terms' first so many events, and their count.

        If no cell goes, it is the same buffer.
        """
        model = unpack(buffer)
        before = model.tables
        model.tables = [levels.without_idle(t, events + 1) if t.categories else t for t in before]
        changed = [(a, b) for a, b in zip(before, model.tables, strict=True) if a is not b]
        count = sum(
            old.term.used - new.term.used
            for old, new in changed
            if len(old.categories) + len(old.axes) == 1 and not old.term.is_transient
        )
        return pack(model) if changed else buffer, count


def _bytes(table: EffectTable) -> int:
    return table.cells.nbytes + table.names.nbytes

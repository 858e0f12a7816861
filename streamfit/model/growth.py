"""Making the room that the kernel stops for: a model, a level, a longer window, other terms."""

from dataclasses import replace

from streamfit.config.model import ModelOptions
from streamfit.events import Floats, Schema
from streamfit.model import buffers, carrying, inputs, queries, summary, unseen
from streamfit.model.categories import MOST_COLUMNS, CategoryLevel, level_id
from streamfit.model.entry import ModelEntry
from streamfit.model.jobs import KernelCall
from streamfit.model.screen import restart
from streamfit.model.table import MEGABYTE, Key, ModelTable
from streamfit.model.terms.effects import Effects, MayGrow
from streamfit.model.terms.packing import header_of
from streamfit.model.terms.plan import TermPlan
from streamfit.model.terms.slopes import Usual
from streamfit.native.structs import address

QUEUE_GROWTH = 4
UNCOUNTED_COPY = 100 * MEGABYTE


class GrowingModels(ModelTable):
    """`is_timed` says that a time or a horizon was given, so `--auto-terms` finds seasons."""

    def __init__(
        self, options: ModelOptions, schema: Schema, target: str = "y", is_timed: bool = False
    ) -> None:
        super().__init__(options, schema, target)
        categories = [schema.categoricals[place] for place in self.context.category_order]
        plan = TermPlan(options, self.context.features, categories, target, is_timed)
        self.effects = Effects(plan, options.max_levels)
        self.context.shared.lookup = self.effects.address
        self._new_terms_bytes = self._untrained().terms_bytes

    def _untrained(self) -> ModelEntry:
        terms = self.effects.untrained() if self.effects.plan.has_terms else None
        return replace(super()._untrained(), terms=terms)

    def _check(self, entry: ModelEntry) -> None:
        if entry.terms is not None and not self.effects.suit(entry.terms):
            raise ValueError("its terms were made for other inputs")

    def admit(self, key: Key) -> bool:
        """Give a key its model ahead of its first label, if it has none. Say if it has one now."""
        return key in self._indices or self._add_model(key) != inputs.REFUSED

    def gather(self, key: Key) -> int:
        """Leave the moments of a model's window in the workspace, and give their size."""
        entry = self.entry(key)
        queries.gather_window(self.context.address, address(entry.buffer))
        return self._smallest + len(entry.levels)

    def _usual(self, key: Key) -> Usual:
        """Where the optimizer measures no centre, the window does."""
        if self.options.optimizer == "auto" and self.options.intercept:
            return Usual.of(self.entry(key))
        return Usual(*summary.means_and_deviations(self.context, self.gather(key)))

    def _add_model(self, key: Key) -> int:
        if not self._has_room(1, self._full_bytes(0) + self._new_terms_bytes):
            return inputs.REFUSED
        index = self._put(key, self._untrained())
        self._changed[index] = True
        return index

    def _lengthen_queue(self, key: Key) -> None:
        entry = self.entry(key)
        blocks = min(QUEUE_GROWTH * entry.model.window.room, self._most_blocks)
        self._put(key, replace(entry, buffer=buffers.with_room(entry.buffer, blocks)))

    def _add_level(self, call: KernelCall, key: Key) -> None:
        """Give the next event's level a column or, if there is no room, its category a table."""
        number, entry = call.job.category, self.entry(key)
        category, count = self.effects.plan.category_name(number), len(entry.levels)
        known = sum(level.category == category for level in entry.levels)
        has_overflow = -1.0 - number in buffers.array(entry.buffer, "level_ids")
        is_full = has_overflow or known >= min(MOST_COLUMNS, self.options.max_levels)
        if is_full or not self.may_grow(self._full_bytes(count + 1) - self._full_bytes(count)):
            self._tabulate(key, number)
            return
        name = call.categories[number].text(call.job.next)
        buffer = buffers.with_level(entry.buffer, number, level_id(name))
        unseen.start_at_average(address(buffer), self._smallest, number)
        levels = [*entry.levels, CategoryLevel(category, name)]
        self._put(key, replace(entry, buffer=buffer, levels=levels))

    def _tabulate(self, key: Key, number: int) -> None:
        entry, category = self.entry(key), self.effects.plan.category_name(number)
        usual, has_intercept = self._usual(key), self.options.intercept
        terms = self.effects.with_category(entry, usual, number, has_intercept)
        columns = enumerate(entry.levels, self._smallest)
        kept = {j: level for j, level in columns if level.category != category}
        means = usual.means if has_intercept else None
        buffer = carrying.without_category(entry.buffer, [*range(self._smallest), *kept], means)
        self._put(key, replace(entry, buffer=buffer, levels=[*kept.values()], terms=terms))

    def _review_terms_if_due(self, key: Key) -> None:
        entry = self.entry(key)
        if entry.terms is not None and (h := header_of(entry.terms)).events >= h.next_review:
            terms = self.effects.reviewed(entry, self._room_for(entry.terms))
            if header_of(terms).moved_at == h.events:  # What is left for θ has changed a little.
                buffers.forget(entry.buffer, "drift.")
            self.replace(key, replace(entry, terms=terms))

    def _make_room_for_level(self, call: KernelCall, key: Key) -> None:
        terms = self.entry(key).terms
        assert terms is not None
        terms, evicted = self.effects.with_room(terms, self._room_for(terms))
        call.job.level_overflows += evicted
        self.set_terms(key, terms)

    def _room_for(self, terms: Floats) -> MayGrow:
        """Terms are copied when they change shape, so a large buffer needs room for its copy."""
        return lambda more: self.may_grow(more + max(terms.nbytes + more - UNCOUNTED_COPY, 0))

    def _restart(self, key: Key) -> None:
        entry = self.entry(key)
        restart.restart(entry.buffer, self.options.intercept)
        if entry.terms is not None:
            self.set_terms(key, self.effects.restarted(entry.terms))

"""Carrying a model over to other features and options, or on without some of its levels.

SGD's coefficients always go on. Whatever was measured on events that lack a new column, or that
were weighed otherwise, starts afresh: the window, the preconditioner's moments and the detector.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from streamfit.events import Floats
from streamfit.model import buffers
from streamfit.model.alarms import Alarm
from streamfit.model.buffers import NEW, array
from streamfit.model.categories import CategoryLevel
from streamfit.model.entry import ModelEntry
from streamfit.model.moments import clear, merge_packed, start_of
from streamfit.model.screen.runs import GRACE
from streamfit.model.state import WEIGHT, Model, as_model
from streamfit.model.summary import column_starts
from streamfit.model.table import ModelTable
from streamfit.model.workspace import as_workspace
from streamfit.native.jit import brief_stepped_kernel
from streamfit.native.layouts import arrangement
from streamfit.native.structs import address, aligned_copy

_LEAST_EVENTS, _EVENTS_PER_COLUMN = 64, 4
"""The preconditioner waits for this many events before it measures the features again."""
_UNMEASURED = 1e-150
"""A new feature's precision until then. With 0 it would be taken for a constant that has moved."""


class Carrier:
    """Takes models from one table to another.

    `names` has the new name of each renamed field. `reweighs` says that weights have changed.
    """

    def __init__(
        self, old: ModelTable, new: ModelTable, names: Mapping[str, str], reweighs: bool
    ) -> None:
        self._old, self._new, self._names, self._reweighs = old, new, names, reweighs
        columns = {names.get(name, name): j for j, name in enumerate(old.context.features, 1)}
        self._sources = [0, *(columns.get(name, NEW) for name in new.context.features)]
        self._added = np.flatnonzero(np.array(self._sources) == NEW)
        in_order = (new.schema.categoricals[place] for place in new.context.category_order)
        self._categories = {name: number for number, name in enumerate(in_order)}

        had = {names.get(name, name) for name in (*old.schema.features, *old.schema.categoricals)}
        has = {*new.schema.features, *new.schema.categoricals}
        categories = {names.get(name, name) for name in old.schema.categoricals}
        adds = len(self._added) > 0 or not categories.issuperset(self._categories)
        before, after = old.options, new.options
        same_blocks = before.window_ms == after.window_ms and (
            after.window_ms > 0 or before.refit_every == after.refit_every
        )
        self.keeps_window = same_blocks and not (adds or reweighs)
        self.keeps_detector = had == has and not (adds or reweighs)

    def __call__(self, entry: ModelEntry) -> ModelEntry:
        """The old entry is of no use afterwards."""
        renamed = (CategoryLevel(self._names.get(c, c), name) for c, name in entry.levels)
        levels = {
            column: level
            for column, level in enumerate(renamed, 1 + len(self._old.schema.features))
            if level.category in self._categories
        }
        buffer, sources = entry.buffer, [*self._sources, *levels]
        usual, columns = _usual_values(buffer), range(entry.model.size)
        if self._new.options.fill == "mean" and self._old.options.fill != "mean":
            array(buffer, "fill_means")[0] = usual
            array(buffer, "fill_counts")[0] = min(entry.events, _LEAST_EVENTS)
        if sources != list(columns):
            _marginalise(buffer, [column for column in columns if column not in sources])
            fixed = usual if self._new.options.intercept else _centre(buffer)
            buffer = buffers.with_mapped_columns(buffer, sources, fixed)
        for column, level in enumerate(levels.values(), len(self._sources)):
            number = array(buffer, "level_categories")[0, column] = self._categories[level.category]
            if (ids := array(buffer, "level_ids")[0])[column] < 0:
                ids[column] = -1.0 - number
        buffer = self._with_window(buffer)
        self._restart_the_rest(buffer)
        alarms = [self._renamed(alarm) for alarm in entry.alarms]
        return replace(entry, buffer=buffer, levels=[*levels.values()], alarms=alarms)

    def _with_window(self, buffer: Floats) -> Floats:
        before, after = self._old.options, self._new.options
        if self.keeps_window:
            self._new.context.make_room(buffers.dimensions_of(buffer).size)
            buffer = _with_at_most(buffer, after.window_blocks, self._new.context.shared.work)
        else:
            buffer = _with_empty_window(buffer)
        model = Model.from_buffer(buffer.data)
        if before.window_ms and after.window_ms and before.window_ms != after.window_ms:
            model.window.clock = model.window.clock * before.window_ms // after.window_ms
        if (before.refit_every, before.window) != (after.refit_every, after.window):
            model.window.next_refit = model.events + 1
        return buffer

    def _restart_the_rest(self, buffer: Floats) -> None:
        model = Model.from_buffer(buffer.data)
        if not self.keeps_detector:
            buffers.forget(buffer, "drift.")
            model.screen.run.graced_until = model.events + GRACE
        if self._reweighs:
            model.weighed_from = model.steps
        if self._reweighs or len(self._added):
            _measure_features_again(buffer)
        if len(self._added):
            array(buffer, "preconditioner.precision")[0, self._added] = _UNMEASURED
            # The screen's ranges and counts are young again, so that the new ones may settle.
            buffers.forget(buffer, "screen.repeats.", "screen.ranges.events")
            for end in "low", "high":
                ends = array(buffer, f"screen.ranges.{end}")[:, : model.size]
                array(buffer, f"screen.ranges.next_{end}")[:] = ends

    def _renamed(self, alarm: Alarm) -> Alarm:
        def new_name(name: str) -> str:
            field, *level = name.split("=", 1)
            return self._names.get(name) or "=".join([self._names.get(field) or field, *level])

        moved = tuple(replace(move, feature=new_name(move.feature)) for move in alarm.moved)
        return replace(alarm, moved=moved)


def without_levels(entry: ModelEntry, dropped: Collection[CategoryLevel]) -> ModelEntry:
    """A model without the columns of some levels. It predicts the others as before."""
    first = entry.model.size - len(entry.levels)
    kept = {j: level for j, level in enumerate(entry.levels, first) if level not in dropped}
    buffer = buffers.with_mapped_columns(entry.buffer, [*range(first), *kept])
    return replace(entry, buffer=buffer, levels=[*kept.values()])


def without_category(buffer: Floats, kept: list[int], dropped_at: Floats | None) -> Floats:
    """A model with only these columns, since a table of effects takes over from the others."""
    _marginalise(buffer, [j for j in range(buffers.dimensions_of(buffer).size) if j not in kept])
    buffer = buffers.with_mapped_columns(buffer, kept, dropped_at)
    buffers.forget(buffer, "drift.")
    return buffer


def _centre(buffer: Floats) -> Floats:
    return array(buffer, "preconditioner.centre").ravel()


def _usual_values(buffer: Floats) -> Floats:
    """Each column's mean over the preconditioner's events, and those that are yet to join them."""
    model = Model.from_buffer(buffer.data)
    size, count = model.size, model.pending.count
    epoch, last = array(buffer, "preconditioner.epoch"), array(buffer, "preconditioner.last_epoch")
    pending = array(buffer, "pending.robust_weights")[0, :count]
    weights = np.array([epoch[0, WEIGHT], last[0, WEIGHT], *pending])
    rows = array(buffer, "pending.rows")[:count, :size]
    means = np.vstack([epoch[1, :size], last[0, column_starts(np.arange(size))], rows])
    return np.asarray(np.average(means, 0, weights)) if weights.any() else _centre(buffer)[:size]


def _marginalise(buffer: Floats, dropped: list[int]) -> None:
    """Make the inverse covariance that of the other columns alone."""
    inverse = array(buffer, "preconditioner.inverse")
    for column in dropped:
        if (pivot := inverse[column, column]) > 0.0:
            row = inverse[column] / np.sqrt(pivot)
            inverse -= np.outer(row[: len(inverse)], row)


def _measure_features_again(buffer: Floats) -> None:
    """Drop the preconditioner's moments. Its centre and inverse serve until there are new ones."""
    model = Model.from_buffer(buffer.data)
    state = model.preconditioner
    array(buffer, "preconditioner.epoch")[:] = 0.0
    array(buffer, "preconditioner.last_epoch")[0, WEIGHT] = 0.0  # Its means still impute.
    state.least_events = min(model.steps, max(_LEAST_EVENTS, _EVENTS_PER_COLUMN * model.size))
    state.next_refresh = state.epoch_end = model.steps + state.least_events


def _with_empty_window(buffer: Floats) -> Floats:
    buffer = _with_queue(buffer, array(buffer, "window.queue")[:0], 1)
    model = Model.from_buffer(buffer.data)
    mean_label = model.fit.mean_label
    buffers.forget(buffer, "fit.", "pending.", "window.block", "window.back", "window.front")
    model.fit.mean_label = mean_label
    return buffer


def _with_at_most(buffer: Floats, blocks: int, work: int) -> Floats:
    """The same model with only the newest blocks of its window."""
    window = Model.from_buffer(buffer.data).window
    if window.room <= blocks:
        return buffer
    queue = np.roll(array(buffer, "window.queue"), -window.first, axis=0)[: window.length]
    shorter = _with_queue(buffer, queue[-blocks:], blocks)
    front = window.front - max(window.length - blocks, 0)
    Model.from_buffer(shorter.data).window.front = max(front, 0)
    if front < 0:
        _merge_back(address(shorter), work)
    return shorter


def _with_queue(buffer: Floats, queue: Floats, room: int) -> Floats:
    plan = arrangement(Model, buffers.dimensions_of(buffer)._replace(blocks=room))
    shorter = plan.linked(aligned_copy(buffer[: plan.bytes // 8]))
    window = Model.from_buffer(shorter.data).window
    window.room, window.first, window.length = room, 0, len(queue)
    own = array(shorter, "window.queue")
    own[: len(queue)], own[len(queue) :] = queue, 0.0
    return shorter


@brief_stepped_kernel
def _merge_back(model_address: int, work_address: int) -> None:
    """Make `back` the merge of the whole queue."""
    model = as_model(model_address)
    window, length = model.window, start_of(model.size)
    clear(window.back, length)
    for block in range(window.length):
        newer = window.queue + block * length
        merge_packed(window.back, newer, model.size, as_workspace(work_address))

"""Cells to events: the one place that decides whether a row may be learned.

Each check looks at whole columns, and spends Python only on the rows that fail it. A row keeps the
first fault found, so its reason does not depend on its neighbours.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamfit.decoding import kernels, times
from streamfit.decoding.plan import Cells, Fault, Plan
from streamfit.decoding.values import (
    LONGEST_TEXT,
    MISSING,
    NOT_A_NUMBER,
    Column,
    Values,
    coded,
    quoted,
)
from streamfit.events import LARGEST_VALUE, NO_TIME, Bools, Coded, Events, Floats, Ints

MISSING_LEVEL = "(missing)"
NO_TIMESTAMP = "the message has no timestamp: name the field with its time with --time"

_WITHOUT_NA = Values()


@dataclass(frozen=True)
class Rules:
    """What a row may lack."""

    fill: bool = False
    requests: bool = False
    need_time: bool = False


def validate(
    plan: Plan, rules: Rules, cells: Cells, conventions: dict[str, Any]
) -> tuple[Events, Ints]:
    """Add the derived fields, and give the valid events and their rows. This uses up the cells."""
    clock = times.Times(plan.values, plan.fields.time_format, conventions)
    for derivation in plan.derivations:
        cells.columns[derivation.name] = derivation.compute(cells, plan.values, clock)
    for column in plan.is_derived.nonzero()[0].tolist():
        cells.put_column(column, cells.columns[plan.matrix[column]], _WITHOUT_NA)
    return _Validation(plan, rules, cells).events(clock)


class _Validation:
    """Checks one batch of cells, and adds the faults that it finds to them."""

    def __init__(self, plan: Plan, rules: Rules, cells: Cells) -> None:
        self._plan = plan
        self._rules = rules
        self._cells = cells
        self._texts: dict[str, Coded] = {}
        suspect = np.empty(len(cells), np.bool_)
        kernels.screen(cells.numbers, plan.values.na_numbers, plan.is_derived, suspect)
        self._suspects = suspect.nonzero()[0]
        self._is_label = self._labels()

    def events(self, clock: times.Times) -> tuple[Events, Ints]:
        fields, cells = self._plan.fields, self._cells
        if len(self._suspects):
            self._check_numbers()
        levels = MISSING_LEVEL if self._rules.fill else None
        categories = [self._text(name, "missing_feature", levels) for name in fields.categorical]
        key = joined([self._text(name, "missing_key") for name in fields.key])
        ids = None if fields.id is None else self._ids(fields.id)
        weight = None if fields.weight is None else self._weights(fields.weight)
        time = self._times(clock)

        rows = np.arange(len(cells))
        if cells.faults:
            rows = np.delete(rows, list(cells.faults))
        kept = rows if cells.faults else slice(None)
        width = len(self._plan.features)
        # The features are packed into the start of the matrix, to spare a second one.
        x = cells.numbers.reshape(-1)[: len(rows) * width].reshape(len(rows), width)
        y = np.empty(len(rows))
        kernels.split(cells.numbers, rows, x, y)
        return Events(
            x,
            y,
            weight=None if weight is None else weight[kept],
            time=None if time is None else time[kept],
            key=None if key is None else key[kept],
            categories=tuple(category[kept] for category in categories),
            id=None if ids is None else np.array(ids.names, object)[ids.codes[kept]],
            label_only=None if fields.id is None else self._is_label[kept],
        ), rows

    def _reject(self, failing: Bools, fault: Callable[[int], Fault]) -> None:
        for row in failing.nonzero()[0].tolist():
            if row not in self._cells.faults:
                self._cells.faults[row] = fault(row)

    def _coded(self, name: str) -> Coded:
        if name not in self._texts:
            self._texts[name] = self._cells.columns[name].texts(self._plan.values)
        return self._texts[name]

    def _labels(self) -> Bools:
        """Find the rows that bring a label and none of the features."""
        plan, numbers = self._plan, self._cells.numbers
        if plan.fields.id is None:
            return np.zeros(len(numbers), np.bool_)
        shared = {*plan.fields.context, plan.fields.target}
        own = [c for c in plan.numbers if c < len(plan.features) and plan.matrix[c] not in shared]
        is_label: Bools = ~np.isnan(numbers[:, -1]) & np.isnan(numbers[:, own]).all(axis=1)
        for name in plan.others.keys() - shared:
            is_label &= self._coded(name).codes == MISSING
        if self._cells.from_labels is not None:
            is_label |= self._cells.from_labels
        numbers[is_label, :-1] = np.nan
        return is_label

    def _check_numbers(self) -> None:
        rows, rules = self._suspects, self._rules
        numbers, is_label = self._cells.numbers[rows], self._is_label[rows]
        missing = np.isnan(numbers)
        failing = np.abs(numbers) > LARGEST_VALUE
        failing[:, -1] |= missing[:, -1] & (is_label | (not rules.requests))
        # Filling makes no request out of a message that holds nothing at all.
        may_lack = is_label | (rules.fill & ~missing.all(axis=1))
        failing[:, :-1] |= missing[:, :-1] & ~may_lack[:, None]
        first = np.where(failing[:, -1], failing.shape[1] - 1, failing.argmax(axis=1))
        failed = failing.any(axis=1)
        cells, target = self._cells, len(self._plan.features)
        for row, column in zip(rows[failed].tolist(), first[failed].tolist(), strict=True):
            if row not in cells.faults:
                name, word = self._plan.matrix[column], cells.words.get((row, column))
                if_missing = "missing_target" if column == target else "missing_feature"
                cells.faults[row] = number_fault(name, cells.numbers[row, column], word, if_missing)

    def _text(self, name: str, reason: str, if_missing: str | None = None) -> Coded:
        """A column of keys or levels. A label needs neither."""
        text, column = self._coded(name), self._cells.columns[name]
        if not (lacks := text.codes < 0).any():
            return text
        excused = self._is_label | ((text.codes == MISSING) & (if_missing is not None))
        self._reject(lacks & ~excused, lambda row: _text_fault(reason, name, text, column, row))
        codes = np.where(lacks, len(text.names), text.codes)
        return coded(codes, [*text.names, if_missing or MISSING_LEVEL])

    def _ids(self, name: str) -> Coded:
        text, column = self._coded(name), self._cells.columns[name]
        self._reject(text.codes < 0, lambda row: _text_fault("missing_id", name, text, column, row))
        return text

    def _weights(self, name: str) -> Floats:
        column = self._cells.columns[name]
        weights = column.numbers(self._plan.values) + 0.0
        is_whole = ~self._is_label & ~np.isnan(self._cells.numbers[:, -1])
        weights[np.isnan(weights) & ~is_whole] = 1.0
        self._reject(np.isnan(weights), lambda _: lacking("bad_weight", name))
        rule = f"and a weight is a number from 0 to {LARGEST_VALUE:g}"
        self._reject(
            (weights < 0) | (weights > LARGEST_VALUE),
            lambda row: Fault("bad_weight", f"{quoted(name)} is {_shown(column[row])}, {rule}"),
        )
        return weights

    def _timestamps(self) -> Ints | None:
        timestamps = self._cells.timestamps
        if timestamps is not None and (lacks := timestamps < 0).any():
            if not self._rules.need_time:
                return None
            self._reject(lacks, lambda _: Fault("bad_time", NO_TIMESTAMP))
        return timestamps

    def _times(self, clock: times.Times) -> Ints | None:
        name = self._plan.fields.time
        if name is None:
            return self._timestamps()
        column = self._cells.columns[name]
        time = clock.read(column)
        self._reject((time == NO_TIME) & ~self._is_label, lambda _: lacking("bad_time", name))
        self._reject(
            (time == times.UNREADABLE) | (time == times.AMBIGUOUS),
            lambda row: Fault("bad_time", times.describe(int(time[row]), name, column[row])),
        )
        return time


def lacking(reason: str, name: str) -> Fault:
    return Fault(reason, f"{quoted(name)} is missing")


def number_fault(name: str, number: float, word: object, if_missing: str) -> Fault:
    if number == NOT_A_NUMBER and word is not None:
        return Fault("not_a_number", f"{quoted(name)} is {quoted(word)}, which is not a number")
    if math.isnan(number):
        return lacking(if_missing, name)
    return Fault("out_of_range", f"{quoted(name)} is infinite or beyond {LARGEST_VALUE:g}")


def _shown(value: object) -> str:
    return quoted(int(value) if isinstance(value, float) and value.is_integer() else value)


def _text_fault(reason: str, name: str, text: Coded, column: Column, row: int) -> Fault:
    if text.codes[row] == MISSING:
        return lacking(reason, name)
    rule = f"not text of at most {LONGEST_TEXT:,} characters"
    return Fault("bad_text", f"{quoted(name)} is {quoted(column[row])}, which is {rule}")


def joined(parts: list[Coded]) -> Coded | None:
    """Join the parts of a composite key with `|`, escaped so that no two keys come out alike."""
    if len(parts) < 2:
        return parts[0] if parts else None
    codes, names = np.zeros(len(parts[0].codes), np.int64), [""]
    for part in parts:
        escaped = [name.replace("\\", "\\\\").replace("|", "\\|") for name in part.names]
        pairs, codes = np.unique(codes * len(escaped) + part.codes, return_inverse=True)
        names = [f"{names[p // len(escaped)]}|{escaped[p % len(escaped)]}" for p in pairs.tolist()]
    return Coded(codes.astype(np.int32), [name[1:] for name in names])

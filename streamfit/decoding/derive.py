"""Derived fields: SQL expressions that polars evaluates, each row by itself.

Events have no declared types, and a type guessed from a batch would let the batching change a
result. So each row takes the first of a formula's typings under which its own values can be read.
"""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from streamfit.decoding import times
from streamfit.decoding.formulas import ERRORS, TYPES, parse
from streamfit.decoding.plan import Cells, Fault
from streamfit.decoding.tables import SeriesColumn
from streamfit.decoding.validation import number_fault
from streamfit.decoding.values import MISSING, UNUSABLE, Column, Values, quoted
from streamfit.errors import StreamfitError
from streamfit.events import LARGEST_VALUE, NO_TIME, Bools, Ints


class Derivation:
    """One `--derive NAME=SQL`."""

    def __init__(self, name: str, sql: str) -> None:
        self.name = name
        try:
            self._formula = parse(sql)
        except StreamfitError as error:
            raise StreamfitError(f"--derive {quoted(name)} {error}") from None
        self.inputs = self._formula.inputs

    def compute(self, cells: Cells, values: Values, clock: times.Times) -> Column:
        """The field's values. Rows for which it cannot be computed get a fault."""
        typed = functools.cache(lambda name, kind: _typed(cells.columns[name], kind, values, clock))
        waiting = np.ones(len(cells), np.bool_)
        waiting[list(cells.faults)] = False
        pieces: list[tuple[Ints, pl.Series]] = []
        for typing in self._formula.typings():
            inputs = list(map(typed, self.inputs, typing))
            rows = np.logical_and.reduce([waiting, *(usable for _, usable in inputs)]).nonzero()[0]
            if len(rows):
                frame = pl.DataFrame(dict(zip(self.inputs, (s for s, _ in inputs), strict=True)))
                pieces += self._evaluate(frame, rows, cells)
                waiting[rows] = False
            if not waiting.any():
                break
        for row in waiting.nonzero()[0].tolist():
            for name, kind in zip(self.inputs, next(self._formula.typings()), strict=True):
                if not typed(name, kind)[1][row]:
                    fault = _unreadable(name, kind, cells.columns[name][row], values, clock)
                    cells.faults.setdefault(row, fault)
        return _assembled(pieces, len(cells))

    def _evaluate(
        self, frame: pl.DataFrame, rows: Ints, cells: Cells
    ) -> Iterator[tuple[Ints, pl.Series]]:
        """Evaluate some rows. If that fails, as a cast can, halve them to find the guilty."""
        try:
            result = self._formula.evaluate(frame[rows])
        except ERRORS:
            if len(rows) == 1:
                detail = f"{quoted(self.name)} cannot be computed from this event's values"
                cells.faults[int(rows[0])] = Fault("bad_derive", detail)
            else:
                for half in np.array_split(rows, 2):
                    yield from self._evaluate(frame, half, cells)
            return
        if result.dtype == pl.Duration:
            result = result.dt.total_milliseconds() / 1000
        # A result such as ln(-1) is wrong, not missing, so it must not be filled.
        yield rows, result.fill_nan(np.inf) if result.dtype.is_float() else result


def derivations(formulas: dict[str, str]) -> list[Derivation]:
    """Parse the formulas, each of which may use those before it."""
    parsed = [Derivation(name, sql) for name, sql in formulas.items()]
    for index, derivation in enumerate(parsed):
        for later in parsed[index:]:
            if later.name in derivation.inputs:
                raise StreamfitError(
                    f"--derive {quoted(derivation.name)} reads {quoted(later.name)} before that is "
                    "computed: give the result a new name, or change the order"
                )
    return parsed


def _typed(
    column: Column, kind: str, values: Values, clock: times.Times
) -> tuple[pl.Series, Bools]:
    """A column as one type, and which of its rows are either readable as that or missing."""
    if kind == "text":
        text = column.texts(values)
        codes = np.where(text.codes <= MISSING, len(text.names), text.codes)
        return pl.Series([*text.names, None], dtype=pl.String)[codes], text.codes != UNUSABLE
    if kind == "time":
        stamps = clock.read(column)
        series = pl.Series(stamps).set(pl.Series(stamps <= times.AMBIGUOUS), None)
        return series.cast(TYPES[kind]), (stamps > times.AMBIGUOUS) | (stamps == NO_TIME)
    numbers = column.numbers(values) + 0.0
    series = pl.Series(numbers, nan_to_null=True).cast(TYPES[kind])
    return series, ~(np.abs(numbers) > LARGEST_VALUE)


def _unreadable(name: str, kind: str, value: Any, values: Values, clock: times.Times) -> Fault:
    if kind == "time":
        return Fault("bad_time", times.describe(int(clock.read(Column([value]))[0]), name, value))
    if kind == "text":
        return Fault("bad_text", f"{quoted(name)} is {quoted(value)}, which is not a short text")
    return number_fault(name, values.number(value), value, "missing_feature")


def _assembled(pieces: list[tuple[Ints, pl.Series]], length: int) -> Column:
    if len({series.dtype for _, series in pieces}) == 1:
        rows = np.concatenate([rows for rows, _ in pieces])
        places = np.full(length, len(rows))
        places[rows] = np.arange(len(rows))
        return SeriesColumn(pl.concat([s for _, s in pieces]).extend_constant(None, 1)[places])
    results: list[Any] = [None] * length
    for rows, series in pieces:
        for row, value in zip(rows.tolist(), series.to_list(), strict=True):
            results[row] = value
    return Column(results)

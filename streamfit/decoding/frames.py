"""Python's tables as events: arrays, pandas and polars frames, and lists of rows.

Values mean what they do in a file or on a topic. But a library has no dead letters, so the first
bad value is an error, raised before any event is learned.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from streamfit.config.fields import FieldOptions
from streamfit.decoding import times
from streamfit.decoding.validation import MISSING_LEVEL, joined
from streamfit.decoding.values import MISSING, Column, Values, coded, marked, quoted
from streamfit.errors import StreamfitError
from streamfit.events import LARGEST_VALUE, Coded, Events, Floats, Ints


class _Array(Column):
    """A NumPy column of numbers or times."""

    def __init__(self, array: Any) -> None:
        self._array = array

    def __getitem__(self, row: int) -> Any:
        return self._array[row]

    def as_array(self) -> Floats:
        return np.asarray(self._array, np.float64)

    def as_times(self, from_text: bool) -> Ints | None:
        is_time = self._array.dtype.kind == "M"
        return self._array.astype("datetime64[ms]").astype(np.int64) if is_time else None

    def distinct(self) -> tuple[Ints, list[Any]]:
        values, codes = np.unique(self._array, return_inverse=True)
        return codes, values.tolist()


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def _column(values: Any, times_too: bool = False) -> Column:
    """One column of any kind. Lists are kept from NumPy, which would turn 1 beside "a" to text."""
    if isinstance(values, list | tuple):
        return Column(list(map(_plain, values)))
    if hasattr(values, "isna") and not isinstance(values.dtype, np.dtype):
        values = values.astype(object).where(values.notna(), None)
    elif hasattr(values, "null_count") and not values.dtype.is_float():
        from streamfit.decoding.tables import SeriesColumn

        return SeriesColumn(values)
    array = np.asarray(values)
    if array.ndim != 1:
        raise StreamfitError(f"a column has the shape {array.shape}: give one value for each event")
    if array.dtype.kind in "biuf" or (array.dtype.kind == "M" and times_too):
        return _Array(array)
    return _column(array.astype(str).tolist() if array.dtype.kind in "mM" else array.tolist())


class FrameReader:
    """Tables without names have the features, and then the other `names`, as their columns."""

    def __init__(self, fields: FieldOptions, fill: bool, conventions: dict[str, Any]) -> None:
        self.fields, self._fill = fields, fill
        self.values = Values(fields.na)
        self._clock = times.Times(self.values, fields.time_format, conventions)
        self.text = functools.lru_cache(1 << 14, typed=True)(self._spell)
        others = (*fields.categorical, *fields.key, fields.weight, fields.time)
        self.names = [*dict.fromkeys(n for n in (*fields.features, *others) if n is not None)]

    def events(self, table: Any, y: Any = None, weights: Any = None) -> Events:
        """Without `y` these are requests for predictions, which need no weight or time."""
        fields = self.fields
        if isinstance(table, Sequence):
            table = self._by_name(table)
        if isinstance(table, np.ndarray):
            table = self._matrix(table)
        x = self._features(table)
        if isinstance(table, np.ndarray):
            table = dict(zip(self.names, table.T, strict=False))
        levels = tuple(self._text(table, name, self._fill) for name in fields.categorical)
        key = joined([self._text(table, name, False) for name in fields.key])
        if y is None:
            return Events(x, np.full(len(x), np.nan), key=key, categories=levels)
        if weights is None and fields.weight:
            weights = self._field(table, fields.weight)
        if weights is not None:
            weights = self._numbers("the weight", weights, len(x))
            if weights.min(initial=0) < 0:
                raise StreamfitError(f"the weight is negative in row {weights.argmin()}")
        time = self._times(table, fields.time) if fields.time else None
        return Events(x, self._numbers("the target", y, len(x)), weights, time, key, levels)

    def _spell(self, value: Any) -> str:
        """One key or level, for the short path, which leaves all explaining to `events`."""
        text = self.values.text(_plain(value))
        if not isinstance(text, str):
            raise TypeError
        return text

    def time(self, event: dict[str, Any]) -> int:
        name = self.fields.time or ""
        return int(self._times({name: [event[name]]}, name)[0])

    def _by_name(self, rows: Sequence[Any]) -> Any:
        if all(hasattr(row, "keys") for row in rows):
            return {name: [row.get(name) for row in rows] for name in self.names}
        if not any(hasattr(row, "__len__") and not isinstance(row, str) for row in rows):
            return np.array(rows, object)
        if len({len(row) if hasattr(row, "__len__") else -1 for row in rows}) > 1:
            raise StreamfitError("the rows differ in length: give each a value for every feature")
        return np.array([list(row) for row in rows], object)

    def _matrix(self, array: Any) -> Any:
        if array.dtype.names:
            return {name: array[name] for name in array.dtype.names}
        if array.ndim == 1 and len(self.names) == 1:
            array = array[:, None]
        if array.ndim != 2 or not len(self.fields.features) <= array.shape[1] <= len(self.names):
            raise StreamfitError(
                f"the events have the shape {array.shape}: give a row for each, with the "
                f"{len(self.names)} values {', '.join(self.names[:20])}"
            )
        return np.ma.filled(array.astype(float), np.nan) if np.ma.isMA(array) else np.asarray(array)

    def _features(self, table: Any) -> Floats:
        features = self.fields.features
        if isinstance(table, np.ndarray):
            if table.dtype.kind in "biuf" and not self.fields.na:
                x = np.asarray(table[:, : len(features)], np.float64)
                if _are_ordinary(x):
                    return x
            table = dict(zip(self.names, table.T, strict=False))
        count = len(self._field(table, self.names[0]))
        x = np.empty((len(features), count))
        for j, name in enumerate(features):
            values = self._field(table, name, count if self._fill else None)
            x[j] = self._numbers(quoted(name), values, count, self._fill)
        return x.T

    def _field(self, table: Any, name: str, missing: int | None = None) -> Any:
        if not isinstance(table, Mapping) and not hasattr(table, "columns"):
            kind = type(table).__name__
            raise StreamfitError(f"a {kind} holds no events: give an array, a frame or a list")
        if name in table:
            return table[name]
        if missing is None:
            raise StreamfitError(f"there is no column {quoted(name)}: columns are matched by name")
        return np.full(missing, np.nan)

    def _numbers(self, what: str, values: Any, count: int, may_lack: bool = False) -> Floats:
        if getattr(values, "shape", None) == (count, 1):
            values = np.asarray(values)[:, 0]
        column = _column(values)
        numbers = column.as_array()
        if numbers is None or self.fields.na or not _are_ordinary(numbers):
            numbers = marked(column.numbers(self.values))
            bad = np.abs(numbers) > LARGEST_VALUE if may_lack else ~(abs(numbers) <= LARGEST_VALUE)
            if bad.any():
                row = int(bad.argmax())
                found = "missing" if np.isnan(numbers[row]) else quoted(column[row])
                raise StreamfitError(
                    f"{what} is {found} in row {row}: give a finite number up to {LARGEST_VALUE:g}"
                )
        if len(numbers) != count:
            raise StreamfitError(f"{what} has {len(numbers)} values for {count} events")
        return numbers

    def _text(self, table: Any, name: str, may_lack: bool) -> Coded:
        text = _column(self._field(table, name)).texts(self.values)
        bad = (text.codes < 0) & ((text.codes != MISSING) | (not may_lack))
        if bad.any():
            raise StreamfitError(
                f"{quoted(name)} is missing or no short text in row {bad.argmax()}"
            )
        codes = np.where(text.codes < 0, len(text.names), text.codes)
        return coded(codes, [*text.names, MISSING_LEVEL])

    def _times(self, table: Any, name: str) -> Ints:
        column = _column(self._field(table, name), times_too=True)
        time = self._clock.read(column)
        if (bad := time <= times.AMBIGUOUS).any():
            row = int(bad.argmax())
            raise StreamfitError(f"in row {row}, {times.describe(time[row], name, column[row])}")
        return time


def _are_ordinary(numbers: Floats) -> bool:
    return bool(
        numbers.min(initial=0) >= -LARGEST_VALUE and numbers.max(initial=0) <= LARGEST_VALUE
    )

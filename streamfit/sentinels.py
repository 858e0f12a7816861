"""Warning of sentinel values: numbers such as -127 or 65535 that a producer sends for "missing".

The models flag values that are far out. One that is flagged again and again in the same field is
a suspect, and the next events with other values in that field are sampled. It is a sentinel if it
keeps coming, lies far from all of those, and does not go with the rest of its events. That leaves
out a rare flag, a heavy tail, a cap, a lasting change, and a large value that has a large effect.
"""

import logging
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from streamfit.config.fields import FieldOptions
from streamfit.config.lags import lagged_field
from streamfit.events import Events, Floats, Predictions, Schema

log = logging.getLogger(__name__)

_FLAGS_OF_A_SUSPECT = 3
"""This doubles for a field with each of its suspects that is cleared."""
_REPEATS = 10
_SAMPLE = 300
_PATIENCE = 2000
"""The events for which a suspect is watched."""
_MOST_COUNTED, _MOST_SUSPECTS, _MOST_JUDGED = 2048, 8, 1000
_FEW_VALUES = 10


@dataclass
class _Suspect:
    """Its rows have the columns of `Predictions.unusual`, and then the prediction."""

    column: int
    value: float
    repeats: int
    labels: int = 0
    """How many of the watched events had it as their target."""
    patience: int = _PATIENCE
    own: list[Floats] = field(default_factory=list)
    others: list[Floats] = field(default_factory=list)
    is_a_name: bool = False
    """Whether some key or level is spelled like it."""

    def is_ready(self, is_lag: bool) -> bool:
        """Many events may get one past value as their lag, so there only the labels count."""
        repeats = min(self.repeats, self.labels) if is_lag else self.repeats
        return repeats >= _REPEATS and len(self.others) >= _SAMPLE

    def watch(self, events: Events, predictions: Predictions, start: int) -> None:
        rows = slice(start, start + self.patience)
        y, x, predicted = events.y[rows], events.x[rows], predictions.value[rows]
        values = x[:, self.column - 1] if self.column else y
        self.patience -= len(y)
        is_known, is_own = ~np.isnan(y + values), values == self.value
        self.repeats += int(np.count_nonzero(is_own & is_known))
        self.labels += int(np.count_nonzero(y == self.value))
        for kept, chosen in (self.own, is_own), (self.others, ~is_own):
            if len(found := np.flatnonzero(chosen & is_known)[: _SAMPLE - len(kept)]):
                kept.extend(np.column_stack([y[found], x[found], predicted[found]]))
        name = _spelled(self.value)
        alike = (texts[texts.spans[:, 1] == len(name)].distinct()[1] for texts in events.categories)
        keys = events.key.names if events.key else []
        self.is_a_name |= any(name in names for names in (keys, *alike))

    def is_explained(self, others: Floats) -> bool:
        """Whether the target follows it, if it is a feature; or the prediction, if the target."""
        own = np.array(self.own)
        if not self.column:
            errors = np.abs(own[:, -1] - self.value)
            return bool(np.median(errors) < abs(np.median(others[:, 0]) - self.value) / 4)
        labels, usual = own[:, 0], others[:, 0]
        is_outside = (labels < usual.min()) | (labels > usual.max())
        # A dead device may send its sentinel in every field.
        return bool(np.mean(is_outside & (labels != self.value)) > 0.5)


class _Batch(NamedTuple):
    fields: FieldOptions
    schema: Schema
    events: Events
    predictions: Predictions


class Sentinels:
    """Logs a warning for each. `advice` is how the user gives one as `--na`."""

    def __init__(self, advice: str = "--na {value}") -> None:
        self._advice = advice
        self._flags: dict[tuple[int, float], tuple[int, int]] = {}
        """By column and value: how often it was flagged, and a hash of the last such event."""
        self._cleared: Counter[int] = Counter()
        self._judged: set[tuple[int, float]] = set()
        self._last_judged = np.full(0, np.nan)
        """By column. A rare 1 is flagged for ever, and is then passed over without any Python."""
        self._advised: set[float] = set()
        self.suspects: dict[int, _Suspect] = {}
        """By column. While there are any, events that have no flag must be observed too."""

    def observe(
        self, fields: FieldOptions, schema: Schema, events: Events, predictions: Predictions
    ) -> None:
        if not self.suspects and not predictions.unusual.any():
            return
        batch, width = _Batch(fields, schema, events, predictions), predictions.unusual.shape[1]
        watched = {c: self._watch(suspect, batch, 0) for c, suspect in list(self.suspects.items())}
        if len(self._last_judged) != width:
            self._last_judged = np.full(width, np.nan)
        rows, columns = np.divmod(np.flatnonzero(predictions.unusual), width)
        labels = values = events.y[rows]
        if width > 1:
            values = np.where(columns, events.x[rows, columns - 1], labels)
        # An event whose label comes late passes twice, and is counted with its label.
        counts = ~np.isnan(labels + values) & (values != self._last_judged[columns])
        cells = (part[counts].tolist() for part in (rows, columns, values))
        for row, column, value in zip(*cells, strict=True):
            if (suspect := self._count(column, value, events, row)) and row >= watched.get(
                column, 0
            ):
                watched[column] = self._watch(suspect, batch, row)

    def observe_one(
        self, fields: FieldOptions, schema: Schema, event: Events, prediction: Predictions
    ) -> None:
        """`observe` for one event that lacks no value, without the fixed cost of NumPy's calls."""
        if self.suspects:
            return self.observe(fields, schema, event, prediction)
        flags, column = prediction.unusual.tobytes(), -1
        while (column := flags.find(1, column + 1)) >= 0:
            value = event.x.item(column - 1) if column else event.y.item()
            if suspect := self._count(column, value, event, 0):
                self._watch(suspect, _Batch(fields, schema, event, prediction), 0)
        return None

    def _count(self, column: int, value: float, events: Events, row: int) -> _Suspect | None:
        """Count a flag, and say whether its value should now be watched."""
        if (flag := (column, value)) not in self._flags:
            if len(self._flags) >= _MOST_COUNTED:
                self._flags.clear()
            self._flags[flag] = 1, 0
            return None
        if flag in self._judged:
            return None
        (count, last), label = self._flags[flag], events.y.item(row)
        event = hash((label, events.x[row].tobytes()))
        # A second pass over the data repeats an honest outlier, and the rest of its event too.
        if event == last and not (column and label == value):
            return None
        self._flags[flag] = (count := count + 1), event
        if count < _FLAGS_OF_A_SUSPECT << self._cleared[column]:
            return None
        if column in self.suspects or value in self._advised:
            return None
        has_room = len(self.suspects) < _MOST_SUSPECTS and len(self._judged) < _MOST_JUDGED
        return _Suspect(column, value, repeats=count - 1) if has_room else None

    def _watch(self, suspect: _Suspect, batch: _Batch, start: int) -> int:
        """Show a suspect the rows from `start`, and give the row at which its patience ends."""
        column, end = suspect.column, start + suspect.patience
        suspect.watch(batch.events, batch.predictions, start)
        self.suspects.pop(column, None)
        name = batch.schema.features[column - 1] if column else batch.fields.target
        if suspect.is_ready(is_lag := bool(column and lagged_field(name))):
            self._judge(suspect, batch.fields, name)
            self._last_judged[column : column + 1] = suspect.value
        elif suspect.patience > 0:
            self.suspects[column] = suspect
        elif is_lag:
            self._cleared[column] += 1
        return end

    def _judge(self, suspect: _Suspect, fields: FieldOptions, name: str) -> None:
        value, others = suspect.value, np.array(suspect.others)
        usual = others[:, suspect.column]
        self._judged.add((suspect.column, value))
        if not _is_far(value, usual) or suspect.is_explained(others):
            self._cleared[suspect.column] += 1
            return
        if source := lagged_field(name):
            # With a horizon, a lag is what shows the target's. Means and differences show nothing.
            if not name.startswith("lag(") or ")-" in name:
                return
            name = source
        if value in self._advised:
            return
        # `--na` holds for every field that is read, and for none that is derived.
        sharing = others[:, :-1].T[(others[:, :-1] == value).any(axis=0)]
        is_honest_elsewhere = suspect.is_a_name or any(_is_among(value, v) for v in sharing)
        low, high = _bulk(_others(value, usual))
        # A sensor may stick at what is an ordinary reading in another season.
        is_a_reading = value % 1 and value * low > 0 and abs(value - low) < 10 * (high - low)
        if name in fields.formulas:
            cure = "If its formula gives that for a missing input, have it give NULL"
        elif value == 0:
            cure = "If that is a dead sensor and no reading, have the producer send null"
        elif is_a_reading:
            cure = "If that is a stuck sensor and no reading, have the producer send null"
        elif is_honest_elsewhere:
            cure = "If it means missing, have the producer send null: other fields hold it too"
        else:
            cure = f"If it means missing, add {self._advice.format(value=_spelled(value))}"
            self._advised.add(value)
        message = "%r is exactly %s again and again, far from its other values (%.4g to %.4g). %s"
        log.warning(message, name, _spelled(value), low, high, cure)


def _bulk(values: Floats) -> Floats:
    """The range of the distinct values, less their tails if there are many."""
    distinct = np.unique(values)
    return np.quantile(distinct, [0.05, 0.95] if len(distinct) >= _FEW_VALUES else [0, 1])


def _is_far(value: float, column: Floats) -> bool:
    """Whether a wide gap lies between a value and all the others of a column."""
    if not len(others := _others(value, column)):
        return False
    low, high = _bulk(others)
    distance = abs(value - (low + high) / 2)
    # A few values, such as codes or steps, say little about where the next one may lie.
    widths = 1.5 if len(np.unique(others)) >= _FEW_VALUES else 10
    return bool(distance > widths * (high - low) > 0 and abs(others - value).min() > distance / 2)


def _is_among(value: float, column: Floats) -> bool:
    """Whether a value is at home in a column: close to its others, or one of a few codes."""
    others = _others(value, column)
    if len(np.unique(others)) >= _FEW_VALUES:
        return bool(abs(others - value).min() <= np.ptp(_bulk(others)) / 10)
    return len(others) > 2 * _FEW_VALUES and not _is_far(value, column)


def _others(value: float, column: Floats) -> Floats:
    others: Floats = column[(column != value) & ~np.isnan(column)]
    return others


def _spelled(value: float) -> str:
    return repr(value + 0.0).removesuffix(".0")

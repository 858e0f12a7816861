"""What goes into the core and what comes out: columns, with a row for each event."""

import re
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from streamfit.texts import Texts

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]
RowIndex = slice | Ints | Bools

LARGEST_VALUE = 1e100
"""No feature, target or weight is beyond this, so that sums of their squares stay finite."""
NO_TIME = -(2**63)
"""The time of a label or a request that names none."""
LEARN, PREDICT, REPORT = range(3)
"""What the models do with a label. The last two give its surprise, and learn nothing: `PREDICT`
writes the event's prediction record, and `REPORT` goes by the one that was written."""


def natural_key(name: str) -> tuple[str, str]:
    """The sort key in which x2 comes before x10. The order of fields must not shape a model."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name), name


@dataclass(frozen=True)
class Coded:
    """A text column: row i is `names[codes[i]]`. Names are distinct; some may be unused."""

    codes: NDArray[np.int32]
    names: list[str]

    def __getitem__(self, rows: RowIndex) -> "Coded":
        return Coded(self.codes[rows], self.names)


class Columns:
    """A dataclass whose fields are columns of one length, tuples of such columns, or None."""

    def __getitem__(self, rows: RowIndex) -> Self:
        return type(self)(**{name: _take(column, rows) for name, column in vars(self).items()})


def _take(column: Any, rows: RowIndex) -> Any:
    if isinstance(column, tuple):
        return tuple(part[rows] for part in column)
    return None if column is None else column[rows]


@dataclass(frozen=True)
class Schema:
    """The names of a model's inputs, in the order of the columns of `Events`."""

    features: tuple[str, ...]
    categoricals: tuple[str, ...] = ()
    past_only: tuple[str, ...] = ()
    """The last of `features`, which only a lag names. Models see their past alone."""


@dataclass(frozen=True)
class Events(Columns):
    """Valid events, in the order in which they are to be learned."""

    x: Floats
    """Shape (events, features). NaN is a missing value, and comes only with `--fill`."""
    y: Floats
    """NaN asks for a prediction alone."""
    weight: Floats | None = None
    time: Ints | None = None
    """Milliseconds since 1970, UTC."""
    key: Coded | None = None
    categories: tuple[Texts, ...] = ()
    id: NDArray[np.object_] | None = None
    label_only: Bools | None = None
    """Rows that bring an id and a target, and no features. They never reach a model as they are."""
    feature_time: Ints | None = None
    """With late labels, the time of each event's features. `time` may be that of its label."""
    last_period: Floats | None = None
    """The label one period earlier, as a baseline."""
    role: Ints | None = None
    """`LEARN`, unless the label must wait for the horizon."""

    def __len__(self) -> int:
        return len(self.y)


@dataclass(frozen=True)
class Predictions(Columns):
    """What the models said of each event, before learning it."""

    value: Floats
    lower: Floats
    """The bounds of the 90% interval: NaN while a model is too young to have one."""
    upper: Floats
    model_events: Ints
    """How many events the model had learned: 0 for an untrained one, `NO_MODEL` for none."""
    surprise: Floats
    """The label less the prediction, in standard deviations of the error that was expected.
    NaN without a label or an interval."""
    unusual: Bools
    """Which fields were far out. Shape (events, 1 + features): the target comes first."""
    baselines: Floats | None = None
    """What each of `BASELINES` predicted, in a column of its own, if the models report that."""
    contributions: NDArray[np.object_] | None = None
    """If asked for, a dict of each term's part in the prediction, on the link's scale."""


NO_MODEL = -1
BASELINES = ("mean", "last_label")

"""What the screen remembers of a model's stream, and what it notes of one event."""

import math
from typing import Annotated

from streamfit.events import LARGEST_VALUE
from streamfit.model.shapes import PerColumn, Vector
from streamfit.native.lanes import LANES, Doubles, Lanes
from streamfit.native.layouts import HOT, each
from streamfit.native.structs import Struct, struct

GOOD, IMPUTED, BAD_FEATURES, BAD_LABEL = range(4)
"""The verdicts on an event. `IMPUTED` is for bad features that the others can stand in for."""


@struct
class Ranges(Struct):
    events: int
    low: Vector = each(LARGEST_VALUE)
    high: Vector = each(-LARGEST_VALUE)
    next_low: PerColumn = each(LARGEST_VALUE)
    next_high: PerColumn = each(-LARGEST_VALUE)
    """The nearest other values to the ends. They are kept up only in a model's youth."""


@struct
class Repeats(Struct):
    events: int
    has_streaks: int
    """Whether any field of the last event was a repeat or 0."""
    may_be_stuck: int
    previous: Annotated[Vector, HOT]
    streaks: Vector
    """How many times in a row each field has just repeated itself."""
    counts: Vector
    zeros: Vector
    long_streaks: PerColumn
    """How many of a field's streaks have had a second repeat."""


@struct
class Evidence(Struct):
    log_odds: PerColumn
    """What labels have added to the log-odds that a feature's unusual values are real."""
    last_bad: PerColumn = each(math.nan)
    """Each field's latest value that was not believed."""
    bursts: PerColumn
    runs: PerColumn
    """How many bursts and runs of bad values each field has had of late."""
    errors: PerColumn
    """The sum of the imputed predictions' errors, at the first event of each of those runs."""


@struct
class Outliers(Struct):
    last_at: int
    huge_at: int
    """The last event whose error was huge."""
    scale: float
    """The mean squared error before that event."""
    familiar_error: float
    """The largest that the model has given way to. Others like it are not held back."""


@struct
class Run(Struct):
    """The latest run of bad events. Events are counted from 1, as `Model.events` does."""

    length: int
    began_at: int
    began_time: float = math.nan
    """Of the first, if several runs came in quick succession."""
    burst_column: int
    """The field that its latest burst was blamed on, or -1."""
    is_followed: int
    """Whether the level is following labels that are held back."""
    is_recurrence: int
    """Whether the target had had a burst of late when this run began."""
    is_label_dead: int
    """Whether the label has stayed at an impossible value for so long that it is predicted."""
    released_at: int
    """The event at which a run was last found to be a lasting change."""
    graced_until: int
    """Up to this event, all is learned."""
    pressure: float
    """Recent bad events, less half the good ones."""
    imputed_error: float
    """What a burst's latest label says to add to the next imputed prediction."""
    mean_error: float
    mean_square: float
    """Of the labels in those events."""
    times: Annotated[Doubles, (1, LANES), HOT]
    """Of the last few events, by their number."""


@struct
class Screen(Struct):
    first_labels: Lanes
    """The latest labels of a model that is only just starting."""
    ranges: Ranges
    repeats: Repeats
    evidence: Evidence
    outliers: Outliers
    run: Run


@struct
class Suspects(Struct):
    """The unusual fields of the event in hand."""

    is_outside: int
    """Whether any feature is outside its range."""
    blamed: int
    """The column of the least believable feature, or 0. The rest is set only if there is one."""
    log_odds: float
    """That its value is real, before any label's evidence."""
    is_stuck: int
    excess: float
    """The most by which one of them is outside its range."""
    has_conflict: int
    skips_level: int
    """Whether the event is learned, though its θ·x would spoil the level's averages."""
    linear: float
    linear_theta: float
    imputed: float
    imputed_theta: float
    """The two predictions, with and without the level."""
    linear_variance: float
    imputed_variance: float
    """What the uncertainty of θ, and that of the imputed values, add to their errors."""
    flags: Vector
    """1 for a field to impute, and a half for one that only shares the blame."""
    expected: Vector
